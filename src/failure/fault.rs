//! How a failure reaches every rank of a communicator.
//!
//! A rank that learns of a fault tells the ranks at distances ±1, ±2, ±4… from it. Should all those
//! be dead, a rank that waits too long hears of it in answer to its probe.

use serde::{Deserialize, Serialize};

use super::gossip;
use crate::actor::{Budget, Closure, Departure, Peers, State};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Pattern, Send, Wire};
use crate::wire::{Body, ServiceId, codec};

/// The most bytes of a fault's frame. A panic's message can be of any length, so causes are cut.
const MAX_LEN: usize = 4096;
const MAX_CAUSE_CHARS: usize = 900;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fault {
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
    Evicted,
    TimedOut,
    Unanswered,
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
        let targets = gossip::neighbours(peers.members.rank, peers.members.size());
        for target in targets.into_iter().filter(|&target| peers.departure(Some(target)).is_none())
        {
            self.tell(peers, target);
        }
    }
}

/// Fails the running collective with `why`, and with it the communicator.
#[cold]
pub(crate) fn fail_collectives(state: &mut State, why: Error) {
    // A poisoned peer refuses our messages, which would look as if it had left.
    let poison = state.fault.as_ref().filter(|fault| fault.poisons());
    let why = poison.filter(|_| why.kind() == ErrorKind::PeerLeft).map_or(why, Fault::error);
    state.collectives.abort(&state.core, &why);
    raise(state, state.core.calls.finished(), why);
}

/// Starts a fault at this rank.
#[cold]
pub(crate) fn raise(state: &mut State, from_sequence: u64, why: Error) {
    let rank = state.peers().members.rank;
    let mut cause: String = why.cause().chars().take(MAX_CAUSE_CHARS).collect();
    let culprit = why.rank().unwrap_or(rank);
    let is_own = culprit == rank && !matches!(why.kind(), ErrorKind::Mismatch | ErrorKind::Revoked);
    if is_own && state.core.calls.verdict(from_sequence).is_none() {
        cause = format!("a collective failed on rank {rank}: {cause}");
    }
    learn(state, Fault { from_sequence, kind: why.kind(), cause, culprit: Some(culprit) });
}

#[cold]
pub(crate) fn learn(state: &mut State, fault: Fault) {
    let (core, why) = (state.core.clone(), fault.error());
    core.peers.endpoint.unobserved.note_fault(&why);
    let breaks_more = core.calls.break_from(fault.from_sequence, &why);
    let is_first_poison = fault.poisons() && !state.fault.as_ref().is_some_and(Fault::poisons);
    if !(breaks_more || is_first_poison) || state.is_closed {
        return;
    }
    fault.spread(&core.peers);
    if fault.poisons() || state.fault.as_ref().is_none_or(|known| !known.poisons()) {
        state.fault = Some(fault);
    }
    if let Some(why) = core.calls.verdict(core.calls.finished()) {
        state.collectives.abort(&core, &why);
    }
    core.mail.borrow_mut().receiver.refuse(&core.peers, |message| {
        let is_doomed = core.calls.verdict(message.tag()).is_some();
        is_doomed.then(|| explain_to(state, message.source)).is_some()
    });
    if is_first_poison {
        poison(state, &why);
    }
}

fn poison(state: &mut State, why: &Error) {
    let peers = &state.core.peers;
    state.refusal.get_or_insert_with(|| why.clone());
    state.mail.fail_all(peers, why);
    for source in state.mail.receiver.senders() {
        explain_to(state, source);
    }
    state.mail.receiver.refuse(peers, |_| true);
    for service in state.services.iter_mut() {
        service.poisoned(peers, why);
    }
}

pub(crate) fn explain_fault_to(state: &State, rank: usize) {
    if let Some(fault) = &state.fault {
        fault.tell(state.peers(), rank);
    }
}

/// Tells `rank` why it waits for this one in vain, if it does.
pub(crate) fn explain_to(state: &State, rank: usize) {
    explain_fault_to(state, rank);
    if state.is_closed && !state.services.iter().any(|service| service.hides_closing(state.peers()))
    {
        state.peers().send(rank, Body::Closed, &[]);
    }
}

/// Fails whatever needs `rank`.
#[cold]
pub(crate) fn depart(state: &mut State, rank: usize, how: Departure) {
    let core = state.core.clone();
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
    for mail in [&mut state.mail, &mut core.mail.borrow_mut()] {
        let needs_it = |pattern: Pattern| match pattern.source {
            Some(source) => (source == rank).then(|| why.clone()),
            None => peers.departure(None),
        };
        mail.sender.fail(peers, |send: &Send| (send.to == rank).then(|| why.clone()));
        mail.receiver.fail_unmatched(peers, needs_it);
        // Pieces of its last messages may be behind the news that it has closed.
        if !matches!(how, Departure::Closed) {
            // One that was only cut off may still write to a receive's memory.
            let is_alive = how.leaves_it_alive();
            let may_go_on = !is_alive && state.closure < Some(Closure::Finalizing);
            let goes_on = |pattern: Pattern| may_go_on && pattern.source.is_none();
            mail.receiver.lose(peers, rank, &why, goes_on);
        }
    }
    if is_news {
        for service in state.services.iter_mut() {
            service.departed(peers, rank, &why);
        }
    }
    if !matches!(how, Departure::Closed) {
        for service in state.services.iter_mut() {
            service.gone(peers, rank, &why);
        }
    }
    if is_news && kind == ErrorKind::PeerFailed {
        // Whatever it did before it died still counts. After that, no collective can succeed,
        // and one that waits for a busy rank should not find that out late.
        state.advance();
        if peers.members.local_rank_of(rank).is_some_and(|local| core.slots.has_read(local)) {
            exhaust_collectives(state);
        }
        raise(state, core.calls.finished(), why);
    }
}

/// Does all that the collectives can do without another rank, however much that is. It is for a
/// call that has all it needs.
fn exhaust_collectives(state: &mut State) {
    let had_more = state.peers().wants_more.get();
    while state.peers().wants_more.get() && !state.collectives.is_idle() {
        state.peers().begin_turn(Budget::Full);
        if let Err(why) = state.collectives.advance(&state.core) {
            fail_collectives(state, why);
        }
    }
    state.peers().wants_more.set(had_more);
    state.peers().moved.set(true);
}
