//! Frames among the ranks of one host, through a ring for each pair. A rank is its own neighbour.

mod bell;
mod card;
mod inbox;
mod neighbour;
mod outbox;
mod ring;
mod split;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub(crate) use bell::{Bell, Published};
pub(crate) use card::Card;
use inbox::Consumer;
pub(crate) use inbox::Home;
pub(crate) use neighbour::Neighbour;
use split::TileCount;

use super::Sink;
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
    /// Set when some outbox may have a backlog.
    backlogged: AtomicBool,
    home: Home,
}

/// The receiving ends of the rings, by position; `None` once the sender is lost.
pub(crate) struct Receivers(Vec<Option<Consumer>>);

impl Receivers {
    #[inline(always)]
    pub fn has_frame(&self, position: usize) -> bool {
        self.0[position].as_ref().is_some_and(Consumer::has_record)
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
        let among = (position, cards.len());
        let meet = |(rank, card)| Neighbour::new(rank, card, among, single_copy);
        let neighbours = cards.into_iter().map(meet).collect::<Result<Vec<_>>>()?;
        let rings = neighbours[position].inbox.rings;
        // SAFETY: a home is used once, so these are the rings' only consumers.
        let receivers =
            Receivers(rings.iter().map(|ring| Some(unsafe { ring.consumer() })).collect());
        Ok((Self { neighbours, position, backlogged: AtomicBool::new(false), home }, receivers))
    }

    #[inline]
    pub fn neighbours(&self) -> &[Neighbour] {
        &self.neighbours
    }

    #[inline(always)]
    pub fn send(&self, position: usize, frame: &Frame, payload: &[u8]) {
        let neighbour = &self.neighbours[position];
        let mut outbox = neighbour.outbox.lock().unwrap();
        if !outbox.is_open {
            return;
        }
        if !outbox.send(frame.encode(), payload) {
            // The wake-up for the full ring may have come and gone before the flag was set.
            self.backlogged.store(true, SeqCst);
            outbox.flush();
        }
        neighbour.notify(Published::now());
        outbox.prepare(payload.len());
    }

    /// If not, this rank's bell is rung when there may be.
    pub fn has_room(&self, position: usize) -> bool {
        self.neighbours[position].outbox.lock().unwrap().has_room()
    }

    /// The count for split messages that come from `position`.
    pub fn tiles_from(&self, position: usize) -> &TileCount {
        &self.neighbours[self.position].inbox.tile_counts[position]
    }

    /// The count for those that go to it.
    pub fn tiles_to(&self, position: usize) -> &TileCount {
        &self.neighbours[position].inbox.tile_counts[self.position]
    }

    pub fn is_flushed(&self) -> bool {
        self.neighbours.iter().all(|neighbour| neighbour.outbox.lock().unwrap().is_flushed())
    }

    /// Delivers what has come, and sends what was held up. True if anything happened.
    #[inline]
    pub fn poll(&self, receivers: &mut Receivers, sink: &mut impl Sink) -> bool {
        let mut happened = self.backlogged.load(Relaxed) && self.flush();
        for position in 0..self.neighbours.len() {
            happened |= self.poll_one(position, receivers, sink);
        }
        happened
    }

    #[cold]
    fn flush(&self) -> bool {
        self.backlogged.swap(false, SeqCst);
        let mut moved = false;
        for neighbour in &self.neighbours {
            let mut outbox = neighbour.outbox.lock().unwrap();
            if outbox.flush() {
                neighbour.notify(Published::now());
                moved = true;
            }
            if !outbox.is_flushed() {
                self.backlogged.store(true, SeqCst);
            }
        }
        moved
    }

    #[inline(always)]
    fn poll_one(&self, position: usize, receivers: &mut Receivers, sink: &mut impl Sink) -> bool {
        let Some(consumer) = &mut receivers.0[position] else { return false };
        let neighbour = &self.neighbours[position];
        let mut taken = 0;
        while taken < BYTES_PER_POLL
            && let Some(record) = consumer.pop()
        {
            let record = record.map_err(|_| Error::new(ErrorKind::Protocol, "a corrupt ring"));
            match record.and_then(|record| neighbour.decode(record)) {
                Ok((frame, payload)) => {
                    taken += FRAME_COST + payload.len();
                    sink.frame(neighbour.world_rank, frame, payload);
                }
                Err(cause) => {
                    self.cut_off(position, receivers);
                    sink.lost(neighbour.world_rank, cause);
                    return true;
                }
            }
            if consumer.release() {
                neighbour.notify(Published::now());
            }
        }
        taken > 0
    }

    /// Shows `take` the next frame from `position`, if it has come, and leaves it unless it says so.
    #[inline(always)]
    pub fn take_if(
        &self,
        position: usize,
        receivers: &mut Receivers,
        take: impl FnOnce(Frame, &[u8]) -> bool,
    ) {
        let Some(consumer) = &mut receivers.0[position] else { return };
        let neighbour = &self.neighbours[position];
        consumer.pop_if(|record| {
            neighbour.decode(record).is_ok_and(|(frame, payload)| take(frame, payload))
        });
        if consumer.release() {
            neighbour.notify(Published::now());
        }
    }

    /// Delivers the last frames of a neighbour whose doorbell hung up, and then its loss.
    pub fn bury(&self, position: usize, receivers: &mut Receivers, sink: &mut impl Sink) {
        while self.poll_one(position, receivers, sink) {}
        self.cut_off(position, receivers);
        let cause = Error::new(ErrorKind::PeerFailed, "its process ended");
        sink.lost(self.neighbours[position].world_rank, cause);
    }

    fn cut_off(&self, position: usize, receivers: &mut Receivers) {
        receivers.0[position] = None;
        self.stop_sending(position);
    }

    pub fn stop_sending(&self, position: usize) {
        self.neighbours[position].outbox.lock().unwrap().close();
    }

    /// Neighbours ring this when they have published a frame or a slot.
    #[inline]
    pub fn bell(&self) -> &Bell {
        &self.neighbours[self.position].inbox.header.bell
    }

    /// Tells the neighbours which core this rank is on, and returns it.
    #[inline]
    pub fn show_core(&self) -> u32 {
        let (own, core) = (&self.neighbours[self.position], cpu::current());
        if own.core() != Some(core) {
            own.inbox.header.core.store(core + 1, Relaxed);
        }
        core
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
    }

    /// Hangs up when the neighbour's process ends.
    pub fn lifeline(&self, position: usize) -> BorrowedFd<'_> {
        self.neighbours[position].button.0.as_fd()
    }
}
