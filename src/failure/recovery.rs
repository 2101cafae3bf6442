//! The service behind `agree`, `shrink` and `next_failure`. It outlives poison.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::gossip::{FULL_MESH, News};
use crate::actor::{Members, Outcome, Peers, Service, Services, Ticket};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Wire;
use crate::protocol::agreement::{self, Agreement, Decision, RankSet, Vote};
use crate::topology::Group;
use crate::wire::{Body, Context, MAX_PAYLOAD, ServiceId, codec};

/// A frame holds two sets, with a bit for each rank.
const MAX_RANKS: usize = 250_000;
/// [`Context::keyed`]'s purpose for shrunken communicators.
const SHRINK: u8 = b's';

/// A communicator, which this layer cannot name.
type Child = Box<dyn Any + Send>;
pub(crate) type Opener = Box<dyn Fn(&Peers, Arc<Members>, Context) -> Child + Send>;

pub(crate) enum Proposal {
    Agree(bool),
    /// One round settles the members, and each opens their communicator. A second with the same
    /// members shows that all have; with fewer, they try again. So members that disagree, as
    /// invariant A allows, never get to use one.
    Shrink(Opener),
}

/// The result of [`Proposal::Agree`].
pub(crate) struct Agreed {
    pub flag: bool,
    /// The ranks that took no part.
    #[cfg_attr(not(feature = "abi"), expect(dead_code))]
    pub absent: RankSet,
}

pub(crate) struct Recovery {
    agreement: Box<dyn Agreement>,
    /// In call order. This rank has voted for the first.
    proposals: VecDeque<(Proposal, Ticket)>,
    /// What the running shrink has opened, and without whom.
    trial: Option<(Child, RankSet)>,
    /// How many of the dead have had their hosts watched.
    hosts_watched: usize,
    /// The dead, in the order that this rank learnt of them.
    failed: Vec<usize>,
    /// Each waits for a failure other than those that it knows of.
    watchers: Vec<(RankSet, Ticket)>,
}

impl Proposal {
    fn vote(&self) -> Vote {
        match self {
            Self::Agree(true) => Vote::Yes,
            Self::Agree(false) => Vote::No,
            Self::Shrink(_) => Vote::Shrink,
        }
    }
}

impl Recovery {
    pub fn of<'a>(services: &'a mut Services, peers: &Peers) -> &'a mut Self {
        services.get(ServiceId::AGREEMENT, || {
            let mut recovery = Self {
                agreement: agreement::among(peers.members.rank, peers.members.size()),
                proposals: VecDeque::new(),
                trial: None,
                hosts_watched: 0,
                failed: Vec::new(),
                watchers: Vec::new(),
            };
            for rank in 0..peers.members.size() {
                peers.departure(Some(rank)).inspect(|why| recovery.departed(peers, rank, why));
            }
            recovery
        })
    }

    pub fn submit(&mut self, peers: &Peers, proposal: Proposal, ticket: Ticket) {
        if peers.members.size() > MAX_RANKS {
            let cause = format!("at most {MAX_RANKS} ranks can come to an agreement");
            return peers.finish(ticket, Err(Error::new(ErrorKind::Limit, cause)));
        }
        self.proposals.push_back((proposal, ticket));
        if self.proposals.len() == 1 {
            let decision = self.vote();
            self.follow_up(peers, decision);
        }
    }

    pub fn watch(&mut self, peers: &Peers, known: RankSet, ticket: Ticket) {
        match peers.members.size() {
            size @ ..=FULL_MESH => (0..size).for_each(|rank| peers.watch(rank)),
            _ => peers.endpoint.spread(News::Monitor),
        }
        // A call inside `select!` is made and dropped on every pass.
        if self.watchers.len() == self.watchers.capacity() {
            self.watchers.retain(|(_, ticket)| !ticket.is_unshared());
            self.watchers.reserve(self.watchers.len());
        }
        self.tell_watcher(peers, known, ticket);
    }

    fn tell_watcher(&mut self, peers: &Peers, known: RankSet, ticket: Ticket) {
        match self.failed.iter().find(|&&rank| !known.contains(rank)) {
            Some(&rank) => peers.finish(ticket, Ok(Outcome::Value(Box::new(rank), None))),
            None => self.watchers.push((known, ticket)),
        }
    }

    fn vote(&mut self) -> Option<Decision> {
        self.agreement.vote(self.proposals.front()?.0.vote())
    }

    /// Acts on a decision and on those that follow at once, and sends what there is to send.
    fn follow_up(&mut self, peers: &Peers, mut decided: Option<Decision>) {
        while let Some(decision) = decided {
            if let Some(result) = self.conclude(peers, decision).transpose()
                && let Some((_, ticket)) = self.proposals.pop_front()
            {
                peers.finish(ticket, result.map(|value| Outcome::Value(value, None)));
            }
            decided = self.vote();
        }
        if self.is_busy() {
            // A whole host may be gone, and its ranks should time out together, not one by one.
            let hosts = &peers.members.hosts;
            let fresh =
                &self.failed[std::mem::replace(&mut self.hosts_watched, self.failed.len())..];
            let suspects = fresh.iter().flat_map(|&dead| hosts.members(hosts.host_of(dead)));
            suspects.for_each(|&rank| peers.watch(rank));
            // So may the next leaders. Among many ranks, twice as many are tried each time.
            let (rank, size) = (peers.members.rank, peers.members.size());
            let mut leaders = (0..rank).filter(|&it| !self.agreement.shunned().contains(it));
            if leaders.next().is_some_and(|it| it > 0 && self.agreement.awaited().contains(&it)) {
                let count = if size <= FULL_MESH { size } else { self.failed.len() };
                leaders.take(count).for_each(|rank| peers.watch(rank));
            }
        }
        for (to, message) in self.agreement.outbox().drain(..) {
            if peers.departure(Some(to)).is_none()
                && let Ok(payload) = codec::encode::<MAX_PAYLOAD>(&message)
            {
                peers.send(to, Body::Service(ServiceId::AGREEMENT), &payload);
            }
        }
    }

    /// The result of the first proposal, unless it needs another round.
    fn conclude(
        &mut self,
        peers: &Peers,
        decision: Decision,
    ) -> Result<Option<Box<dyn Any + Send>>> {
        let (Decision { absent, votes }, trial) = (decision, self.trial.take());
        let agreeing = votes.get(&Vote::Yes).or(votes.get(&Vote::No));
        if let (Some(&agreeing), Some(&shrinking)) = (agreeing, votes.get(&Vote::Shrink)) {
            let cause = format!(
                "mismatched recovery: rank {agreeing} called agree, but rank {shrinking} called shrink"
            );
            let is_shrinking = matches!(self.proposals.front(), Some((Proposal::Shrink(_), _)));
            let other = if is_shrinking { agreeing } else { shrinking };
            return Err(Error::new(ErrorKind::Mismatch, cause).blaming(other));
        }
        match (self.proposals.front(), trial) {
            (_, Some((child, without))) if without == absent => Ok(Some(child)),
            (Some((Proposal::Shrink(open), _)), _) => {
                let round = self.agreement.rounds_decided();
                // Its child is not keyed: the second round lets no frame come early.
                let context = peers.context.keyed(SHRINK, round).child(0);
                self.trial = Some((open(peers, survivors(peers, &absent)?, context), absent));
                Ok(None)
            }
            _ => Ok(Some(Box::new(Agreed { flag: !votes.contains_key(&Vote::No), absent }))),
        }
    }
}

fn survivors(peers: &Peers, absent: &RankSet) -> Result<Arc<Members>> {
    let ranks = peers.members.group.world_ranks().iter().enumerate();
    let present = ranks.filter(|(rank, _)| !absent.contains(*rank));
    let group = Group::new(present.map(|(_, &world_rank)| world_rank).collect());
    let excluded = || Error::new(ErrorKind::Protocol, "this rank was sent a decision without it");
    Members::new(&peers.endpoint, group).map(Arc::new).ok_or_else(excluded)
}

impl Service for Recovery {
    fn receive(&mut self, peers: &Peers, from: usize, payload: &[u8]) -> Result<()> {
        let message = codec::decode::<MAX_PAYLOAD, _>(payload);
        let (decision, verdict) = match message {
            Ok(message) => (self.agreement.receive(from, message), Ok(())),
            // Poison would not end the wait for it.
            Err(error) => (self.agreement.lose(from), Err(error.blaming(from))),
        };
        self.follow_up(peers, decision);
        verdict
    }

    fn departed(&mut self, peers: &Peers, rank: usize, why: &Error) {
        if why.kind() == ErrorKind::PeerFailed {
            self.failed.push(rank);
            for (known, ticket) in std::mem::take(&mut self.watchers) {
                self.tell_watcher(peers, known, ticket);
            }
        }
        let decision = self.agreement.lose(rank);
        self.follow_up(peers, decision);
    }

    fn poisoned(&mut self, _: &Peers, _: &Error) {}

    fn closed(&mut self, peers: &Peers) {
        let cause = "this rank has dropped the communicator, or is leaving the job";
        for (_, ticket) in self.watchers.drain(..) {
            peers.finish(ticket, Err(Error::new(ErrorKind::Finalized, cause)));
        }
    }

    fn stopped(&mut self, peers: &Peers, why: &Error) {
        self.closed(peers);
        self.trial = None;
        for (_, ticket) in self.proposals.drain(..) {
            peers.finish(ticket, Err(why.clone()));
        }
    }

    fn is_busy(&self) -> bool {
        !self.proposals.is_empty()
    }

    fn awaited(&self) -> Vec<usize> {
        self.agreement.awaited()
    }

    fn describe(&self) -> &'static str {
        "agree or shrink"
    }
}
