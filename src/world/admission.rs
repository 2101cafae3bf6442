//! The members' side of letting newcomers in.
//!
//! On a private communicator, the members make attempts until one succeeds:
//!
//! 1. They tell each other who waits at their doors, and each works out the same plan.
//! 2. Members and newcomers open new sockets, and learn each other's addresses.
//! 3. They connect within their hosts, and each makes an endpoint, which stays idle.
//! 4. The members [`agree`](Communicator::agree) on whether all that went well. Only then are the
//!    newcomers told that they are in.
//!
//! A newcomer speaks only to the member at its door, its *sponsor*. Nothing before the last step
//! touches the running job, so an attempt can fail at any point and leave it whole.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::arrival::connect;
use super::generation::Generation;
use super::membership::Membership;
use super::seating::{Goal, Occupant};
use crate::bootstrap::{Answer, Candidate, Entrance, Lobby, Member, Order, Plan, check_addresses};
use crate::comm::Communicator;
use crate::error::{Error, ErrorKind, Result};
use crate::op::Sum;
use crate::runtime::Job;
use crate::topology::Incarnation;

/// Members count those who wait again after a sixteenth of the time so far, but at least this often.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// A newcomer is refused once this many attempts with it have failed.
const MOST_FAILURES: u32 = 8;

pub(super) struct Admission {
    membership: Arc<Membership>,
    /// The communicator that the call was made on.
    origin: Communicator,
    goal: Goal,
    began: Instant,
    /// Those at this rank's door, with their ranks in the current plan.
    candidates: Vec<(Candidate, Option<usize>)>,
}

/// An attempt that has gone well on this rank.
type Prepared = Option<(Generation, Communicator)>;

pub(super) fn processes(comm: &Communicator) -> Vec<Incarnation> {
    let world_ranks = comm.actor.members.group.world_ranks().iter();
    world_ranks.map(|&rank| comm.actor.endpoint.peer(rank).process).collect()
}

fn setback(cause: &str) -> Error {
    Error::new(ErrorKind::Startup, cause)
}

impl Admission {
    pub fn new(membership: Arc<Membership>, origin: Communicator, goal: Goal) -> Self {
        Self { membership, origin, goal, began: Instant::now(), candidates: Vec::new() }
    }

    /// `team` has the members that are left, and nothing else uses it.
    pub async fn run(mut self, mut team: Communicator) -> Result<Communicator> {
        loop {
            if matches!(self.goal, Goal::Repair(_)) && team.size() == self.origin.size() {
                return Ok(team);
            }
            let attempt = self.attempt(&team).await.inspect_err(|_| team.revoke());
            if team.agree(attempt.is_ok()).await? {
                return attempt?
                    .map_or(Ok(self.origin.clone()), |opened| self.commit(opened, &team));
            }
            let lasting = attempt.err().filter(|error| {
                use ErrorKind::{PeerFailed, PeerLeft, Revoked, Startup};
                !matches!(error.kind(), PeerFailed | PeerLeft | Revoked | Startup)
            });
            self.cancel();
            team = team.shrink().await?;
            self.give_up_together(&team, lasting).await?;
        }
    }

    /// An error, on all members alike, if another attempt is of no use.
    async fn give_up_together(&self, team: &Communicator, lasting: Option<Error>) -> Result<()> {
        if matches!(self.goal, Goal::Grow(_)) && team.size() < self.origin.size() {
            let (before, left) = (processes(&self.origin), processes(team));
            let rank = before.iter().zip(&left).take_while(|(before, left)| before == left).count();
            let lost = Error::new(ErrorKind::PeerFailed, format!("rank {rank} has failed or left"));
            return Err(lost.blaming(rank));
        }
        let own =
            lasting.as_ref().map(|it| (it.kind() == ErrorKind::TimedOut, it.cause().to_owned()));
        let causes = team.allgather_object(&own).await.inspect_err(|_| team.revoke());
        if !team.agree(causes.is_ok()).await? {
            return Ok(());
        }
        match (lasting, causes?.into_iter().flatten().next()) {
            (Some(own), _) => Err(own),
            (None, Some((true, cause))) => Err(Error::new(ErrorKind::TimedOut, cause)),
            (None, Some((false, cause))) => {
                Err(setback(&format!("another rank cannot go on: {cause}")))
            }
            (None, None) => Ok(()),
        }
    }

    async fn attempt(&mut self, team: &Communicator) -> Result<Prepared> {
        let (entrance, number, address) = self.membership.whereabouts().ok_or_else(|| {
            Error::invalid("no newcomer can find this job: it has no coordinator's address")
        })?;
        let Some((plan, rank)) = self.plan(team, &entrance, number, address).await? else {
            return Ok(None);
        };
        let site = plan.clone().prepare(rank, address, &entrance.1, &self.membership.config)?;

        let mut listening = vec![(rank, site.address())];
        for (rank, answer) in self.ask(|rank| Order::Listen(Box::new(plan.clone()), rank)).await? {
            let Answer::Listening(address) = answer else {
                return Err(setback("a newcomer cannot listen"));
            };
            listening.push((rank, address));
        }
        let mut listening: Vec<(usize, Option<SocketAddr>)> =
            team.allgather_object(&listening).await?.concat();
        listening.sort_unstable();
        let addresses =
            check_addresses(listening.into_iter().map(|(_, address)| address).collect());
        let addresses = addresses
            .inspect_err(|error| self.refuse(|_, rank| rank.map(|_| error.cause().to_owned())))?;

        let (membership, connected) =
            (self.membership.clone(), self.ask(|_| Order::Connect(addresses.clone())));
        let all =
            async { tokio::try_join!(connect(site, addresses.clone(), &membership), connected) };
        tokio::select! {
            all = all => all.map(|(opened, _)| Some(opened)),
            // Only a revoke ends this.
            Err(revoked) = team.recv::<u8>(team.rank(), 0) => Err(revoked),
            failed = team.next_failure(&[]) => failed.and(Err(setback("a member has failed"))),
        }
    }

    /// Waits until enough newcomers do, and gives the plan with this rank's number in it.
    async fn plan(
        &mut self,
        team: &Communicator,
        entrance: &Entrance,
        generation: u64,
        address: Option<IpAddr>,
    ) -> Result<Option<(Plan, usize)>> {
        let (members, membership) = (processes(team), self.membership.clone());
        let (needed, config) = (self.goal.needs(members.len()), &membership.config);
        loop {
            let is_doorkeeper = team.actor.members.local_rank == 0;
            let door = if is_doorkeeper { membership.open_lobby(entrance) } else { Ok(()) };
            let arrived = membership.state().lobby.as_ref().map(Lobby::take).unwrap_or_default();
            self.candidates.extend(arrived.into_iter().map(|candidate| (candidate, None)));
            self.candidates.retain(|(candidate, _)| candidate.is_there());
            let is_late = needed > 0 && self.began.elapsed() > config.startup_timeout;
            let [waiting, late] =
                team.iallreduce([self.candidates.len(), is_late.into()], Sum).await?;
            if waiting == 0 && needed == 0 {
                return Ok(None);
            }
            if waiting > 0 {
                let own = Member::this(members[team.rank()], address)?;
                let at_door: Vec<_> =
                    self.candidates.iter().map(|(it, _)| it.member.clone()).collect();
                let roll = team.allgather_object(&(own, at_door, generation)).await?;
                // Each member has been alive since these knocked, or it could not have taken part in both steps.
                self.refuse_seated(&members);
                if let Some(planned) = self.arrange(team, &members, roll, entrance)? {
                    return Ok(Some(planned));
                } else if needed == 0 {
                    return Ok(None);
                }
            }
            if late > 0 {
                let allowed = humantime::format_duration(config.startup_timeout);
                let door = door
                    .err()
                    .map(|error| format!("; this rank cannot listen: {error}"))
                    .unwrap_or_default();
                let cause = format!(
                    "{waiting} of {needed} newcomers came within {allowed} (UNISONO_STARTUP_TIMEOUT){door}"
                );
                return Err(Error::new(ErrorKind::TimedOut, cause));
            }
            sleep((self.began.elapsed() / 16).min(LONGEST_PAUSE)).await;
        }
    }

    /// `roll` has each member, those at its door, and its newest generation's number.
    fn arrange(
        &mut self,
        team: &Communicator,
        members: &[Incarnation],
        roll: Vec<(Member, Vec<Member>, u64)>,
        (doorway, _): &Entrance,
    ) -> Result<Option<(Plan, usize)>> {
        let waiting: Vec<_> = roll.iter().flat_map(|(_, at_door, _)| at_door).collect();
        let seating = self.goal.seat(members, &Vec::from_iter(waiting.iter().map(|it| it.process)));
        let Some(seating) = seating.filter(|seating| seating.len() > members.len()) else {
            return Ok(None);
        };
        let seated: Vec<_> = seating
            .iter()
            .map(|&occupant| match occupant {
                Occupant::Member(at) => roll[at].0.clone(),
                Occupant::Candidate(at) => waiting[at].clone(),
            })
            .collect();
        let rank_of = |process| seated.iter().position(|it| it.process == process);
        for (candidate, rank) in &mut self.candidates {
            *rank = rank_of(candidate.member.process);
        }
        let generation =
            roll.iter().map(|&(.., newest)| newest).max().unwrap_or(0).saturating_add(1);
        let mut plan = Plan::new(&seated, doorway.clone(), generation, &self.membership.config)?;
        plan.forced = self.origin.forced().map(|algorithm| algorithm.to_string());
        Ok(rank_of(members[team.rank()]).map(|rank| (plan, rank)))
    }

    /// The answers of the newcomers in the plan, with their ranks. One that stalls is refused.
    fn ask<O: Fn(usize) -> Order>(
        &self,
        order: O,
    ) -> impl Future<Output = Result<Vec<(usize, Answer)>>> + use<O> {
        let (mut asked, patience) = (JoinSet::new(), self.membership.config.patience());
        for (candidate, rank) in &self.candidates {
            let Some(rank) = *rank else { continue };
            let (answer, dismiss) = (candidate.tell(order(rank)), candidate.dismisser());
            asked.spawn(async move {
                let stalled = |_: &_| {
                    dismiss(format!(
                        "it did not answer within {}",
                        humantime::format_duration(patience)
                    ))
                };
                let answer = timeout(patience, answer).await.inspect_err(stalled).ok()?.ok()?;
                (!matches!(answer, Answer::Failed)).then_some((rank, answer))
            });
        }
        async move {
            let mut answers = Vec::new();
            while let Some(answer) = asked.join_next().await {
                answers
                    .push(answer.ok().flatten().ok_or_else(|| setback("a newcomer has failed"))?);
            }
            Ok(answers)
        }
    }

    /// Sends away those for whom there is an `objection`, given their rank in the plan.
    fn refuse(&mut self, objection: impl Fn(&Candidate, Option<usize>) -> Option<String>) {
        self.candidates.retain(|(candidate, rank)| {
            objection(candidate, *rank).map(|cause| candidate.tell(Order::Refuse(cause))).is_none()
        });
    }

    fn refuse_seated(&mut self, members: &[Incarnation]) {
        self.refuse(|candidate, _| {
            let seat = candidate.member.process.seat?;
            let is_taken = members.iter().any(|it| it.seat == Some(seat));
            is_taken.then(|| format!("another process is running as rank {seat}"))
        });
    }

    fn cancel(&mut self) {
        for (candidate, _) in
            self.candidates.iter_mut().filter_map(|(it, rank)| Some((it, rank.take()?)))
        {
            candidate.failures += 1;
            candidate.tell(Order::Cancel);
        }
        let cause =
            || format!("{MOST_FAILURES} attempts to connect it to the other ranks have failed");
        self.refuse(|candidate, _| (candidate.failures >= MOST_FAILURES).then(cause));
    }

    fn commit(
        &mut self,
        (generation, comm): (Generation, Communicator),
        team: &Communicator,
    ) -> Result<Communicator> {
        self.membership.enter(generation)?;
        self.candidates
            .retain(|(candidate, rank)| rank.map(|_| candidate.tell(Order::Commit)).is_none());
        self.refuse_seated(&processes(&comm));
        let (old, new) = (&team.actor.endpoint, &comm.actor.endpoint);
        // A process that was lost as a newcomer once may just have come again.
        new.learn_from(old, team.actor.members.group.world_ranks().iter().copied());
        for endpoint in self.membership.endpoints().iter().filter(|it| !Arc::ptr_eq(it, new)) {
            endpoint.learn_from(old, 0..old.world_size());
        }
        comm.actor.assign(self.origin.progress_thread());
        Ok(comm)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if let Some(lobby) = &self.membership.state().lobby {
            lobby.put_back(self.candidates.drain(..).map(|(candidate, _)| candidate).collect());
        }
    }
}
