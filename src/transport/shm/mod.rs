//! Frames among the ranks of one host, through a ring for each pair. A rank is its own neighbour.

mod bell;
mod card;
mod chunk;
mod inbox;
mod neighbour;
mod outbox;
mod ready;
mod ring;
mod split;
mod staging;
#[cfg(test)]
mod tests;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

pub(crate) use bell::{Bell, Published};
pub(crate) use card::Card;
pub(crate) use inbox::Home;
use inbox::Inbox;
pub(crate) use neighbour::Neighbour;
use outbox::{Outboxes, Recipient};
use ring::Consumer;
use split::TileCount;
pub(crate) use staging::Staging;

use super::Sink;
use crate::buffer::pool::Pool;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::cpu;
use crate::sys::doorbell::Button;
use crate::wire::Frame;

/// A poll takes about this many bytes from one ring, so that a busy peer starves no other.
const BYTES_PER_POLL: usize = 128 << 10;
/// What handling a frame costs, in bytes copied.
const FRAME_COST: usize = 1024;

pub(crate) struct Shm {
    /// In rank order. A neighbour's index here is its *position*.
    neighbours: Vec<Neighbour>,
    position: usize,
    outboxes: Mutex<Outboxes>,
    /// Set when some outbox may have a backlog.
    backlogged: AtomicBool,
    home: Home,
}

/// The receiving ends of the rings, by position; `None` once the sender is lost.
pub(crate) struct Receivers(Vec<Option<Consumer<'static>>>);

impl Receivers {
    #[inline]
    pub fn has_frame(&self, position: usize) -> bool {
        self.0[position].as_ref().and_then(Consumer::peek).is_some()
    }
}

impl Shm {
    /// `cards` has the world rank and the card of each rank on the host, in order.
    pub fn new(
        home: Home,
        world_rank: usize,
        cards: Vec<(usize, Card)>,
        single_copy: bool,
    ) -> Result<(Self, Receivers)> {
        let position = cards.iter().take_while(|(rank, _)| *rank < world_rank).count();
        let count = cards.len();
        let meet = |(rank, card)| Neighbour::new(rank, card, count, single_copy);
        let neighbours = cards.into_iter().map(meet).collect::<Result<Vec<_>>>()?;
        let inbox = neighbours[position].inbox;
        for (port, neighbour) in inbox.ports.iter().zip(&neighbours) {
            port.is_readable.store(neighbour.is_readable().into(), Relaxed);
        }
        // SAFETY: a home is used once, so these are the rings' only consumers.
        let consumers = (0..count).map(|from| Some(unsafe { inbox.ring(from).consumer() }));
        // SAFETY: each rank of the host has its own position, and meets each neighbour once.
        let producers = neighbours.iter().map(|to| unsafe { to.inbox.ring(position).producer() });
        let outboxes = Mutex::new(Outboxes::new(producers, Pool::get()?));
        let shm = Self { neighbours, position, outboxes, backlogged: AtomicBool::new(false), home };
        Ok((shm, Receivers(consumers.collect())))
    }

    #[inline]
    pub fn neighbours(&self) -> &[Neighbour] {
        &self.neighbours
    }

    #[inline]
    fn inbox(&self) -> &Inbox {
        &self.neighbours[self.position].inbox
    }

    #[inline]
    pub fn send(&self, position: usize, frame: &Frame, payload: &[u8]) {
        let mut outboxes = self.outboxes.lock().unwrap();
        if !outboxes.send(position, frame.encode(), payload) {
            // The wake-up for the full ring may have come and gone before the flag was set.
            self.backlogged.store(true, SeqCst);
            outboxes.flush(position);
        }
        outboxes.prepare(payload.len());
        drop(outboxes);
        self.announce(position);
    }

    /// Tells `position` of the records that we have pushed to it.
    #[inline]
    fn announce(&self, position: usize) {
        let neighbour = &self.neighbours[position];
        neighbour.notify(neighbour.inbox.header.ready.mark(self.position, Published::now()));
    }

    /// Whether a payload of `len` bytes would go at once. If not, this rank's bell is rung when it may.
    pub fn has_room(&self, position: usize, len: usize) -> bool {
        self.outboxes.lock().unwrap().has_room(position, len)
    }

    /// Whether `position` can read this rank's private memory.
    pub fn is_readable_by(&self, position: usize) -> bool {
        self.neighbours[position].inbox.ports[self.position].is_readable.load(Relaxed) != 0
    }

    /// The count for split messages that come from `position`.
    pub fn tiles_from(&self, position: usize) -> &TileCount {
        &self.inbox().ports[position].tiles
    }

    /// The count for those that go to it.
    pub fn tiles_to(&self, position: usize) -> &TileCount {
        &self.neighbours[position].inbox.ports[self.position].tiles
    }

    pub fn is_flushed(&self) -> bool {
        let outboxes = self.outboxes.lock().unwrap();
        (0..self.neighbours.len()).all(|position| outboxes.is_flushed(position))
    }

    /// Frees the fragments that have been read. True if many have not.
    pub fn trim(&self) -> bool {
        self.outboxes.lock().unwrap().reclaim()
    }

    /// Delivers what has come, and sends what was held up. True if anything happened.
    #[inline]
    pub fn poll(&self, receivers: &mut Receivers, sink: &mut impl Sink) -> bool {
        let flushed = self.backlogged.load(Relaxed) && self.flush();
        let poll = |position| self.poll_one(position, receivers, sink);
        self.inbox().header.ready.poll(self.neighbours.len(), poll) || flushed
    }

    #[cold]
    fn flush(&self) -> bool {
        self.backlogged.swap(false, SeqCst);
        let (mut outboxes, mut moved) = (self.outboxes.lock().unwrap(), false);
        for position in 0..self.neighbours.len() {
            if outboxes.flush(position) {
                self.announce(position);
                moved = true;
            }
            if !outboxes.is_flushed(position) {
                self.backlogged.store(true, SeqCst);
            }
        }
        moved
    }

    #[inline]
    fn poll_one(&self, position: usize, receivers: &mut Receivers, sink: &mut impl Sink) -> bool {
        let Some(consumer) = &mut receivers.0[position] else { return false };
        let neighbour = &self.neighbours[position];
        let mut taken = 0;
        while taken < BYTES_PER_POLL
            && let Some(record) = consumer.peek()
        {
            match neighbour.decode(record) {
                Ok((frame, _)) if taken > 0 && sink.puts_off(&frame) => break,
                Ok((frame, payload)) => {
                    taken += FRAME_COST + payload.len();
                    sink.frame(neighbour.world_rank, frame, payload);
                }
                Err(cause) => {
                    receivers.0[position] = None;
                    self.stop_sending(position);
                    sink.lost(neighbour.world_rank, cause);
                    return true;
                }
            }
            consumer.pop();
            if consumer.holds_much() {
                release(consumer, neighbour);
            }
        }
        release(consumer, neighbour);
        taken > 0
    }

    /// Shows `take` the next frame from `position`, if it has come, and leaves it unless it says so.
    #[inline]
    pub fn take_if(
        &self,
        position: usize,
        receivers: &mut Receivers,
        take: impl FnOnce(Frame, &[u8]) -> bool,
    ) {
        let Some(consumer) = &mut receivers.0[position] else { return };
        let neighbour = &self.neighbours[position];
        let decoded = consumer.peek().and_then(|record| neighbour.decode(record).ok());
        if decoded.is_some_and(|(frame, payload)| take(frame, payload)) {
            consumer.pop();
            release(consumer, neighbour);
        }
    }

    /// Delivers the last frames of a neighbour whose doorbell hung up, and then its loss.
    pub fn bury(&self, position: usize, receivers: &mut Receivers, sink: &mut impl Sink) {
        while self.poll_one(position, receivers, sink) {}
        receivers.0[position] = None;
        self.outboxes.lock().unwrap().close(position, Recipient::Gone);
        let cause = Error::new(ErrorKind::PeerFailed, "its process ended");
        sink.lost(self.neighbours[position].world_rank, cause);
    }

    /// Reads no more from a neighbour that is evicted, and tells it so.
    pub fn shun(&self, position: usize, receivers: &mut Receivers) {
        receivers.0[position] = None;
        let Neighbour { inbox, button, .. } = &self.neighbours[position];
        inbox.ports[self.position].has_evicted.store(1, SeqCst);
        inbox.header.may_be_evicted.store(1, SeqCst);
        button.press();
    }

    /// The world ranks that count this one as evicted.
    pub fn evictors(&self) -> impl Iterator<Item = usize> {
        let Inbox { header, ports, .. } = self.inbox();
        let ports = if header.may_be_evicted.load(SeqCst) == 0 { &[] } else { *ports };
        let evictors = ports
            .iter()
            .zip(&self.neighbours)
            .filter(|(port, _)| port.has_evicted.load(SeqCst) != 0);
        evictors.map(|(_, neighbour)| neighbour.world_rank)
    }

    pub fn stop_sending(&self, position: usize) {
        self.outboxes.lock().unwrap().close(position, Recipient::Leaving);
    }

    /// Whether this rank may run on more cores than there are ranks that start on them.
    pub fn has_spare_core(&self) -> bool {
        let cores = cpu::allowed();
        let first_cores = self.neighbours.iter().map(|it| it.inbox.header.first_core.load(Relaxed));
        first_cores.filter(|&core| cores.contains(&(core as usize))).count() < cores.len()
    }

    /// Neighbours ring this when they have published a frame or a slot.
    #[inline]
    pub fn bell(&self) -> &Bell {
        &self.inbox().header.bell
    }

    /// Tells the neighbours which core this rank is on, and returns it.
    #[inline]
    pub fn show_core(&self) -> Option<u32> {
        let (own, core) = (&self.neighbours[self.position], cpu::current()?);
        if own.core() != Some(core) {
            own.inbox.header.core.store(core + 1, Relaxed);
        }
        Some(core)
    }

    /// How many ranks were on the core that this one last showed, itself included.
    pub fn ranks_on_own_core(&self) -> usize {
        let Some(core) = self.neighbours[self.position].core() else { return 1 };
        self.neighbours.iter().filter(|neighbour| neighbour.core() == Some(core)).count()
    }

    /// Readable once this rank's bell has been rung, until [`silence`](Self::silence).
    pub fn chime(&self) -> BorrowedFd<'_> {
        self.home.chime.as_fd()
    }

    pub fn silence(&self) {
        self.home.chime.silence();
    }

    /// Makes the chime readable, whether or not the bell is armed.
    pub fn own_button(&self) -> Result<Button> {
        let button = self.neighbours[self.position].button.0.try_clone();
        button.map(Button).map_err(|error| Error::io("duplicate a descriptor", error))
    }

    /// Tells the neighbours that nothing more will come, as this process's death would.
    pub fn hang_up(&self) {
        (0..self.neighbours.len()).for_each(|position| self.stop_sending(position));
        self.home.chime.hang_up();
        self.neighbours.iter().for_each(|neighbour| drop(neighbour.take_lease()));
    }

    /// Whether every neighbour has hung up within the `limit`. A signal may cut it short.
    pub fn await_hang_ups(&self, limit: Option<Duration>) -> bool {
        let began = Instant::now();
        (0..self.neighbours.len()).all(|position| {
            let left =
                limit.and_then(|it| Timespec::try_from(it.saturating_sub(began.elapsed())).ok());
            let mut lifeline = [PollFd::from_borrowed_fd(self.lifeline(position), PollFlags::IN)];
            rustix::event::poll(&mut lifeline, left.as_ref()) == Ok(1)
        })
    }

    /// Becomes readable when the neighbour's process ends.
    pub fn lifeline(&self, position: usize) -> BorrowedFd<'_> {
        self.neighbours[position].button.0.as_fd()
    }
}

#[inline]
fn release(consumer: &mut Consumer<'_>, producer: &Neighbour) {
    if consumer.release() {
        producer.notify(Published::now());
    }
}
