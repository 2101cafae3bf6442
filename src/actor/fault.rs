//! How a failure reaches every rank of a communicator.
//!
//! A rank that learns of a fault tells the ranks at distances ±1, ±2, ±4… from it. Should all those
//! be dead, a rank that waits too long hears of it in answer to its probe.

use serde::{Deserialize, Serialize};

use super::Allowance;
use super::Peers;
use super::command::Departure;
use super::state::State;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Pattern, Send, Wire};
use crate::wire::{Body, ServiceId, codec};

/// The most bytes of a fault's frame. A panic's message can be of any length, so causes are cut.
const MAX_LEN: usize = 4096;
const MAX_CAUSE_CHARS: usize = 900;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Fault {
    /// The first collective that cannot succeed.
    from_sequence: u64,
    #[serde(with = "FaultKind")]
    kind: ErrorKind,
    cause: String,
    culprit: Option<usize>,
}

/// Keeps [`ErrorKind`]'s encoding out of the public interface.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum FaultKind {
    InvalidArgument,
    BufferTooSmall,
    Mismatch,
    PeerFailed,
    PeerLeft,
    Revoked,
    OperatorPanicked,
    Encoding,
    Limit,
    Config,
    Startup,
    Protocol,
    Finalized,
    Io,
}

impl Fault {
    pub fn decode(from: usize, payload: &[u8], peers: &Peers) -> Result<Self> {
        let mut fault: Self =
            codec::decode::<MAX_LEN, _>(payload).map_err(|error| error.blaming(from))?;
        fault.culprit = fault.culprit.filter(|&rank| rank < peers.members.size());
        Ok(fault)
    }

    /// Whether messages fail as well as collectives. Among the living they go on.
    fn poisons(&self) -> bool {
        !matches!(self.kind, ErrorKind::PeerFailed | ErrorKind::PeerLeft)
    }

    fn error(&self) -> Error {
        let error = Error::new(self.kind, self.cause.clone());
        self.culprit.into_iter().fold(error, Error::blaming)
    }

    fn tell(&self, peers: &Peers, rank: usize) {
        if let Ok(payload) = codec::encode::<MAX_LEN>(self) {
            peers.send(rank, Body::Service(ServiceId::FAULT), &payload);
        }
    }

    fn spread(&self, peers: &Peers) {
        let (rank, size) = (peers.members.rank, peers.members.size());
        let distances = (0..).map(|power| 1usize << power).take_while(|&distance| distance < size);
        let mut targets: Vec<_> =
            distances.flat_map(|d| [(rank + d) % size, (rank + size - d) % size]).collect();
        targets.sort_unstable();
        targets.dedup();
        for target in targets.into_iter().filter(|&target| peers.departure(Some(target)).is_none())
        {
            self.tell(peers, target);
        }
    }
}

impl State {
    /// Fails the running collective with `why`, and with it the communicator.
    #[cold]
    pub fn fail_collectives(&mut self, why: Error) {
        // A poisoned peer refuses our messages, which would look as if it had left.
        let poison = self.fault.as_ref().filter(|fault| fault.poisons());
        let why = poison.filter(|_| why.kind() == ErrorKind::PeerLeft).map_or(why, Fault::error);
        self.collectives.abort(&self.core, &why);
        self.raise(self.core.ledger.finished(), why);
    }

    /// Starts a fault at this rank.
    #[cold]
    pub fn raise(&mut self, from_sequence: u64, why: Error) {
        let rank = self.peers().members.rank;
        let mut cause: String = why.cause().chars().take(MAX_CAUSE_CHARS).collect();
        let culprit = why.rank().unwrap_or(rank);
        let is_own =
            culprit == rank && !matches!(why.kind(), ErrorKind::Mismatch | ErrorKind::Revoked);
        if is_own && self.core.ledger.verdict(from_sequence).is_none() {
            cause = format!("a collective failed on rank {rank}: {cause}");
        }
        self.learn(Fault { from_sequence, kind: why.kind(), cause, culprit: Some(culprit) });
    }

    #[cold]
    pub fn learn(&mut self, fault: Fault) {
        let (core, why) = (self.core.clone(), fault.error());
        let breaks_more = core.ledger.break_from(fault.from_sequence, &why);
        let is_first_poison = fault.poisons() && !self.fault.as_ref().is_some_and(Fault::poisons);
        if !(breaks_more || is_first_poison) || self.is_closed {
            return;
        }
        fault.spread(&core.peers);
        if fault.poisons() || self.fault.as_ref().is_none_or(|known| !known.poisons()) {
            self.fault = Some(fault);
        }
        if let Some(why) = core.ledger.verdict(core.ledger.finished()) {
            self.collectives.abort(&core, &why);
        }
        core.mail.borrow_mut().receiver.refuse(&core.peers, |message| {
            let is_doomed = core.ledger.verdict(message.tag()).is_some();
            is_doomed.then(|| self.explain_to(message.source)).is_some()
        });
        if is_first_poison {
            self.poison(&why);
        }
    }

    fn poison(&mut self, why: &Error) {
        let peers = &self.core.peers;
        self.refusal.get_or_insert_with(|| why.clone());
        self.mail.fail_all(peers, why);
        for source in self.mail.receiver.senders() {
            self.explain_to(source);
        }
        self.mail.receiver.refuse(peers, |_| true);
        for service in self.services.iter_mut() {
            service.poisoned(peers, why);
        }
    }

    pub fn explain_fault_to(&self, rank: usize) {
        if let Some(fault) = &self.fault {
            fault.tell(self.peers(), rank);
        }
    }

    /// Tells `rank` why it waits for this one in vain, if it does.
    pub fn explain_to(&self, rank: usize) {
        self.explain_fault_to(rank);
        if self.is_closed
            && !self.services.iter().any(|service| service.hides_closing(self.peers()))
        {
            self.peers().send(rank, Body::Closed, &[]);
        }
    }

    /// Fails whatever needs `rank`.
    #[cold]
    pub fn depart(&mut self, rank: usize, how: Departure) {
        let core = self.core.clone();
        let peers = &core.peers;
        let (kind, cause) = match &how {
            Departure::Closed => {
                (ErrorKind::PeerLeft, "has dropped this communicator, or is finalizing".into())
            }
            Departure::Left => (ErrorKind::PeerLeft, "has left the job".into()),
            Departure::Failed(cause) => {
                (ErrorKind::PeerFailed, format!("has failed: {}", cause.cause()))
            }
        };
        let why = Error::new(kind, format!("rank {rank} {cause}")).blaming(rank);
        let is_news = peers.note_departure(rank, why.clone());
        for mail in [&mut self.mail, &mut core.mail.borrow_mut()] {
            let needs_it = |pattern: Pattern| match pattern.source {
                Some(source) => (source == rank).then(|| why.clone()),
                None => peers.departure(None),
            };
            mail.sender.fail(peers, |send: &Send| (send.to == rank).then(|| why.clone()));
            match how {
                // Pieces of its last messages may be behind the news.
                Departure::Closed => mail.receiver.fail_unmatched(peers, needs_it),
                _ => mail.receiver.fail(peers, needs_it),
            }
        }
        if is_news {
            for service in self.services.iter_mut() {
                service.departed(peers, rank, &why);
            }
        }
        if !matches!(how, Departure::Closed) {
            for service in self.services.iter_mut() {
                service.gone(peers, rank, &why);
            }
        }
        if is_news && kind == ErrorKind::PeerFailed {
            // Whatever it did before it died still counts. After that, no collective can succeed,
            // and one that waits for a busy rank should not find that out late.
            self.advance();
            if peers.members.local_rank_of(rank).is_some_and(|local| core.slots.has_read(local)) {
                self.exhaust_collectives();
            }
            self.raise(core.ledger.finished(), why);
        }
    }

    /// Does all that the collectives can do without another rank, however much that is. It is for a
    /// call that has all it needs.
    fn exhaust_collectives(&mut self) {
        let had_more = self.peers().wants_more.get();
        while self.peers().wants_more.get() && !self.collectives.is_idle() {
            self.peers().begin_turn(Allowance::Full);
            if let Err(why) = self.collectives.advance(&self.core) {
                self.fail_collectives(why);
            }
        }
        self.peers().wants_more.set(had_more);
        self.peers().moved.set(true);
    }
}
