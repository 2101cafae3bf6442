//! An actor's unfinished operations, read off its queues, and the words for them.

use std::collections::BTreeSet;

use super::history::Rank;
use crate::actor::{Members, State};
use crate::protocol::{Envelope, Pattern, Send};
use crate::wire::{Channel, Signature};

/// More ranks than this are only counted.
const RANKS_SHOWN: usize = 8;

/// Tells a pending operation from every other that its actor has had, and orders those of a kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Identity {
    /// By how many calls have started and finished.
    Collective(u64, u64),
    Queued(usize),
    Send(u64),
    Arriving(u64),
    Receive(u64),
    /// A service's operations are not told apart: each new one makes them all count as new.
    Service(usize, u64),
}

/// It holds no text, so that taking stock of many is quick.
pub(crate) enum Pending {
    /// A script that is between its calls has no signature.
    Collective(Option<(u64, Signature)>, BTreeSet<usize>),
    Queued(Option<Signature>),
    Send {
        to: usize,
        channel: Channel,
        len: usize,
    },
    Arriving(Envelope),
    /// With a waiting message that differs only in its tag.
    Receive(Pattern, Option<Envelope>),
    /// The receive of a stream, which may well wait for ever.
    Listener(Pattern),
    Service(&'static str, BTreeSet<usize>),
}

/// In no particular order.
pub(crate) fn pending(state: &State) -> impl Iterator<Item = (Identity, Pending)> {
    let (history, calls) = (&state.peers().history, &state.core.calls);
    let running = (!state.collectives.is_idle()).then(|| {
        let call = Pending::Collective(history.unfinished_collective(), holding_up(state));
        (Identity::Collective(calls.started(), calls.finished()), call)
    });
    let queued = state.collectives.queued().enumerate();
    let queued = queued.map(|(at, call)| (Identity::Queued(at), Pending::Queued(call)));
    let sends = state.mail.sender.transfers().map(|(id, send)| (Identity::Send(id.0), send.into()));
    let receiver = &state.mail.receiver;
    let arriving = receiver
        .under_way()
        .map(|&message| (Identity::Arriving(message.arrival), Pending::Arriving(message)));
    let receives = receiver.unmatched().map(|receive| {
        let near_miss = receiver.peek(Pattern { tag: None, ..receive.pattern });
        let pending = match receive.ticket.name {
            "incoming" => Pending::Listener(receive.pattern),
            _ => Pending::Receive(receive.pattern, near_miss),
        };
        (Identity::Receive(receive.id.0), pending)
    });
    let services = state.services.iter().enumerate().filter_map(|(at, service)| {
        let awaited = BTreeSet::from_iter(service.holding_up());
        let identity = Identity::Service(at, history.service_calls.get());
        (service.is_busy() && !awaited.is_empty())
            .then(|| (identity, Pending::Service(service.describe(), awaited)))
    });
    running.into_iter().chain(queued).chain(sends).chain(arriving).chain(receives).chain(services)
}

/// The ranks that the running collective waits for.
fn holding_up(state: &State) -> BTreeSet<usize> {
    let (peers, mail) = (state.peers(), state.core.mail.borrow());
    let absent = state.core.slots.absent(peers).filter(|&rank| rank != peers.members.rank);
    absent
        .chain(mail.sender.pending().map(|send| send.to))
        .chain(mail.receiver.under_way().map(|message| message.source))
        .chain(mail.receiver.unmatched().filter_map(|receive| receive.pattern.source))
        .collect()
}

impl From<&Send> for Pending {
    fn from(send: &Send) -> Self {
        Self::Send { to: send.to, channel: send.channel, len: send.data.len() }
    }
}

impl Pending {
    /// The ranks without which it cannot end.
    pub fn awaited(&self) -> Vec<usize> {
        match self {
            Self::Collective(_, ranks) | Self::Service(_, ranks) => ranks.iter().copied().collect(),
            Self::Send { to: rank, .. } | Self::Arriving(Envelope { source: rank, .. }) => {
                vec![*rank]
            }
            Self::Receive(pattern, _) => pattern.source.into_iter().collect(),
            Self::Queued(_) | Self::Listener(_) => Vec::new(),
        }
    }

    /// What the operation is.
    pub fn title(&self, members: &Members) -> String {
        match *self {
            Self::Collective(Some((sequence, call)), _) => format!("collective {sequence}, {call}"),
            Self::Queued(Some(call)) => call.to_string(),
            Self::Collective(None, _) | Self::Queued(None) => {
                "a collective of several steps".into()
            }
            Self::Send { to, channel, len } => {
                let (Channel::User { tag, .. } | Channel::Collective { sequence: tag, .. }) =
                    channel;
                format!("send of {len} bytes to {} with tag {tag}", Rank(to, members))
            }
            Self::Arriving(message @ Envelope { len, source, .. }) => {
                let (source, tag) = (Rank(source, members), message.tag());
                format!("receive of {len} bytes from {source} with tag {tag}")
            }
            Self::Receive(Pattern { source, tag }, _) | Self::Listener(Pattern { source, tag }) => {
                let source =
                    source.map_or("any rank".into(), |rank| Rank(rank, members).to_string());
                let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
                format!("receive from {source} with {tag}")
            }
            Self::Service(what, _) => what.into(),
        }
    }

    /// What it is, and what it waits for.
    pub fn describe(&self, members: &Members) -> String {
        let state = match self {
            Self::Collective(_, ranks) if ranks.is_empty() => "is under way".into(),
            Self::Collective(_, ranks) | Self::Service(_, ranks) => {
                format!("waits for {}", list(ranks, members))
            }
            Self::Queued(_) => "waits for the collective before it".into(),
            Self::Send { .. } => "waits to be received".into(),
            Self::Arriving(_) => "waits for the rest of its message".into(),
            Self::Listener(_) => "listens".into(),
            Self::Receive(_, None) => "waits for a message".into(),
            Self::Receive(_, Some(other)) => format!(
                "waits for a message, while one from {} with tag {} lies unreceived",
                Rank(other.source, members),
                other.tag()
            ),
        };
        format!("{}: {state}", self.title(members))
    }
}

fn list(ranks: &BTreeSet<usize>, members: &Members) -> String {
    let shown = ranks.iter().take(RANKS_SHOWN).map(|&rank| Rank(rank, members).to_string());
    let hidden = ranks.len().saturating_sub(RANKS_SHOWN);
    let rest = (hidden > 0).then(|| format!("and {hidden} more"));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}
