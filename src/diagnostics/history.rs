//! What an actor has done so far, kept where it can be read without the baton.
//!
//! Only the baton's holder writes, so plain loads and stores do, at about a nanosecond an operation.
//! A reader may see an entry half written, which can only garble a line of a report.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::actor::Members;
use crate::protocol::{Envelope, Send};
use crate::wire::{Channel, Context, Signature};

/// How many finished operations are remembered.
const RECENT: u64 = 4;
/// Names grow with each generation of communicators, so they are cut to this many characters.
const LONGEST_NAME: usize = 80;

/// The kinds of entry, in the low byte of an entry's first word.
const COLLECTIVE: u64 = 0;
const SENT: u64 = 1;
const RECEIVED: u64 = 2;

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Returns the old value.
    #[inline]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        let old = self.get();
        self.set(old.wrapping_add(amount));
        old
    }
}

/// Users' messages in one direction.
#[derive(Default)]
pub(crate) struct Traffic {
    pub messages: Count,
    pub bytes: Count,
}

#[derive(Default)]
pub(crate) struct History {
    pub collectives_started: Count,
    pub collectives_finished: Count,
    pub collective_bytes: Count,
    pub sent: Traffic,
    pub received: Traffic,
    /// How many operations the services have been given.
    pub(crate) service_calls: Count,
    /// The signature of the collective that started last.
    latest: [Count; 2],
    written: Count,
    recent: [[Count; 3]; RECENT as usize],
    name: OnceLock<Box<str>>,
}

impl History {
    #[inline]
    pub(crate) fn begin_collective(&self, Signature([first, second]): Signature) {
        self.latest[0].set(first);
        self.latest[1].set(second);
        self.collectives_started.add(1);
    }

    #[inline]
    pub(crate) fn end_collective(&self, bytes: usize) {
        self.collective_bytes.add(bytes as u64);
        let sequence = self.collectives_finished.add(1);
        self.write([sequence << 8 | COLLECTIVE, self.latest[0].get(), self.latest[1].get()]);
    }

    #[inline]
    pub(crate) fn note_sent(&self, send: &Send) {
        self.note_message(&self.sent, SENT, send.to, send.channel, send.data.len());
    }

    #[inline]
    pub(crate) fn note_received(&self, message: &Envelope) {
        self.note_message(&self.received, RECEIVED, message.source, message.channel, message.len);
    }

    #[inline]
    fn note_message(&self, all: &Traffic, kind: u64, peer: usize, channel: Channel, len: usize) {
        if let Channel::User { tag, .. } = channel {
            all.messages.add(1);
            all.bytes.add(len as u64);
            self.write([(peer as u64) << 8 | kind, tag, len as u64]);
        }
    }

    #[inline]
    fn write(&self, [head, first, second]: [u64; 3]) {
        let entry = &self.recent[(self.written.add(1) % RECENT) as usize];
        entry[0].set(head);
        entry[1].set(first);
        entry[2].set(second);
    }

    /// The collective that has begun and not ended well, if any.
    pub(crate) fn unfinished_collective(&self) -> Option<(u64, Signature)> {
        let sequence = self.collectives_finished.get();
        (self.collectives_started.get() > sequence)
            .then(|| (sequence, Signature(self.latest.each_ref().map(Count::get))))
    }

    /// A line for each of the last few operations that ended well, oldest first.
    pub(crate) fn recent(&self, members: &Members) -> Vec<String> {
        let written = self.written.get();
        let describe = |at: u64| {
            let [head, first, second] =
                self.recent[(at % RECENT) as usize].each_ref().map(Count::get);
            let (number, peer) = (head >> 8, Rank((head >> 8) as usize, members));
            match head & 0xff {
                SENT => format!("send of {second} bytes to {peer} with tag {first}"),
                RECEIVED => format!("receive of {second} bytes from {peer} with tag {first}"),
                _ => format!("collective {number}, {}", Signature([first, second])),
            }
        };
        (written.saturating_sub(RECENT)..written).map(describe).collect()
    }

    /// Names the communicator for its descent, as in `world/split#3/scope(7)`. The first name stays.
    pub fn set_name(&self, parent: &str, origin: fmt::Arguments<'_>) {
        let name = format!("{parent}/{origin}");
        let cut = name.char_indices().rev().nth(LONGEST_NAME).map(|(at, _)| at);
        _ = self
            .name
            .set(cut.map_or(name.as_str().into(), |at| format!("…{}", &name[at..]).into()));
    }

    /// `context` is the communicator's own.
    pub fn name(&self, context: Context) -> String {
        match self.name.get() {
            Some(name) => name.to_string(),
            None if context == Context::WORLD => "world".into(),
            None if context == Context::farewell() => "finalize".into(),
            None => format!("communicator {:08x}", context.0 >> 32),
        }
    }
}

/// A rank of a communicator, shown with its number in the world if that differs.
pub(crate) struct Rank<'a>(pub usize, pub &'a Members);

impl fmt::Display for Rank<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(rank, members) = *self;
        match members.group.world_ranks().get(rank) {
            Some(&in_world) if in_world != rank => write!(f, "rank {rank} (world rank {in_world})"),
            _ => write!(f, "rank {rank}"),
        }
    }
}
