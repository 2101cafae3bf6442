//! What the ranks of a window say to each other: a head of 16 bytes, and then any data.

use bytemuck::{Pod, Zeroable};

use crate::actor::Peers;
use crate::error::{Error, ErrorKind};
use crate::protocol::Wire;
use crate::window::claims::Mode;
use crate::window::memory::Action;
use crate::window::update::{Number, Rule, Update};
use crate::wire::{Body, MAX_PAYLOAD, ServiceId};

/// The most bytes of the window that one request covers. It is a whole number of words.
pub(super) const PIECE: usize = MAX_PAYLOAD - size_of::<Head>();
/// The most that one origin's unanswered requests to one target may [cost](Ask::cost).
pub(super) const CREDIT: usize = 2 << 20;

/// An origin's number for one call that locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::window) struct LockId(pub u64);

/// A request. The target serves one origin's in order, and answers each with [`Note::Done`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ask {
    /// On `len` bytes from byte `at`. The data is the action's input.
    Access { action: Action, at: usize, len: usize },
    /// Joins the queue for the lock.
    Lock(LockId, Mode),
    /// Gives up the lock, or the place in its queue.
    Unlock(LockId),
    /// A claim in shared memory has been withdrawn.
    Look,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Note {
    Ask(Ask),
    /// The data is the output of the oldest unanswered request.
    Done,
    Granted(LockId),
    /// The lock will never be free, since `holder` is no more.
    Denied {
        id: LockId,
        holder: usize,
        has_died: bool,
    },
    /// The sender will never again touch the receiver's part.
    LetGo,
    /// This evicted rank can still write to the sender's part, so the sender serves no more.
    Spoiled(usize),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    /// The kind of note, and two details.
    codes: [u8; 4],
    half: u32,
    word: u64,
}

const PUT: u8 = 1;
const GET: u8 = 2;
const ACCUMULATE: u8 = 3;
const GET_ACCUMULATE: u8 = 4;
const COMPARE_AND_SWAP: u8 = 5;
const LOCK_SHARED: u8 = 6;
const LOCK_EXCLUSIVE: u8 = 7;
const UNLOCK: u8 = 8;
const LOOK: u8 = 9;
const DONE: u8 = 10;
const GRANTED: u8 = 11;
const DENIED: u8 = 12;
const LET_GO: u8 = 13;
const SPOILED: u8 = 14;

impl Ask {
    /// About the memory that it and its answer take, wherever they wait.
    pub fn cost(self) -> usize {
        128 + if let Self::Access { len, .. } = self { len } else { 0 }
    }
}

impl Note {
    pub fn encode(self) -> [u8; size_of::<Head>()] {
        let head = |kind, [first, second]: [u8; 2], half: usize, word| Head {
            codes: [kind, first, second, 0],
            half: half as u32,
            word,
        };
        let plain = |kind, word| head(kind, [0; 2], 0, word);
        bytemuck::cast(match self {
            Self::Ask(Ask::Access { action, at, len }) => {
                let codes = |update: Update| [update.number() as u8, update.rule() as u8];
                let (kind, details) = match action {
                    Action::Put => (PUT, [0; 2]),
                    Action::Get => (GET, [0; 2]),
                    Action::Accumulate(update) => (ACCUMULATE, codes(update)),
                    Action::GetAccumulate(update) => (GET_ACCUMULATE, codes(update)),
                    Action::CompareAndSwap(number) => (COMPARE_AND_SWAP, [number as u8, 0]),
                };
                head(kind, details, len, at as u64)
            }
            Self::Ask(Ask::Lock(id, Mode::Shared)) => plain(LOCK_SHARED, id.0),
            Self::Ask(Ask::Lock(id, Mode::Exclusive)) => plain(LOCK_EXCLUSIVE, id.0),
            Self::Ask(Ask::Unlock(id)) => plain(UNLOCK, id.0),
            Self::Ask(Ask::Look) => plain(LOOK, 0),
            Self::Done => plain(DONE, 0),
            Self::Granted(id) => plain(GRANTED, id.0),
            Self::Denied { id, holder, has_died } => {
                head(DENIED, [has_died.into(), 0], holder, id.0)
            }
            Self::LetGo => plain(LET_GO, 0),
            Self::Spoiled(rank) => plain(SPOILED, rank as u64),
        })
    }

    /// Splits `payload` into a note and its data.
    pub fn decode(payload: &[u8]) -> Option<(Self, &[u8])> {
        let (head, data) = payload.split_first_chunk::<{ size_of::<Head>() }>()?;
        let Head { codes: [kind, first, second, _], half, word } = bytemuck::cast(*head);
        let (id, len) = (LockId(word), half as usize);
        let access = |action| Self::Ask(Ask::Access { action, at: word as usize, len });
        let update = || Update::new(Number::from_code(first)?, Rule::from_code(second)?);
        let note = match kind {
            PUT => access(Action::Put),
            GET => access(Action::Get),
            ACCUMULATE => access(Action::Accumulate(update()?)),
            GET_ACCUMULATE => access(Action::GetAccumulate(update()?)),
            COMPARE_AND_SWAP => access(Action::CompareAndSwap(Number::from_code(first)?)),
            LOCK_SHARED => Self::Ask(Ask::Lock(id, Mode::Shared)),
            LOCK_EXCLUSIVE => Self::Ask(Ask::Lock(id, Mode::Exclusive)),
            UNLOCK => Self::Ask(Ask::Unlock(id)),
            LOOK => Self::Ask(Ask::Look),
            DONE => Self::Done,
            GRANTED => Self::Granted(id),
            DENIED => Self::Denied { id, holder: half as usize, has_died: first != 0 },
            LET_GO => Self::LetGo,
            SPOILED => Self::Spoiled(word as usize),
            _ => return None,
        };
        Some((note, data))
    }

    pub fn send(self, peers: &Peers, to: usize) {
        peers.send(to, Body::Service(ServiceId::WINDOW), &self.encode());
    }
}

/// Where a note and its data are put together.
#[derive(Default)]
pub(super) struct Draft(Vec<u8>);

impl Draft {
    /// Sends `note` with the `len` bytes that `fill` writes.
    pub fn send(
        &mut self,
        peers: &Peers,
        to: usize,
        note: Note,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let end = size_of::<Head>() + len;
        if self.0.len() < end {
            self.0.resize(end, 0);
        }
        let (head, data) = self.0[..end].split_at_mut(size_of::<Head>());
        head.copy_from_slice(&note.encode());
        fill(data);
        peers.send(to, Body::Service(ServiceId::WINDOW), &self.0[..end]);
    }
}

#[cold]
pub(in crate::window) fn offence(rank: usize, what: &str) -> Error {
    Error::new(ErrorKind::Protocol, format!("rank {rank} {what}")).blaming(rank)
}
