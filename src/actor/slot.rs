//! One rank's slot in shared memory: every atomic operation of [invariant S](super::slots).

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::sys::sync::{AtomicU32, AtomicU64, AtomicUsize};

/// What is left of a half's 384 bytes.
pub(super) const INLINE: usize = 352;

/// Marks the payload of a rank that polls this step no longer, and needs a frame when it is over.
const PARKED: u64 = 1 << 63;

/// All zeros is a slot that has taken no step. Methods take the number of the step that they concern.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Slot {
    /// These come first, or a peer that reads a half would prefetch them away from their owner.
    tallies: [Tally; 2],
    halves: [Half; 2],
}

#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Half {
    /// The low 32 bits of the collective's sequence number, and then of the step's.
    stamp: AtomicU64,
    signature: [AtomicU64; 2],
    /// Where in the owner's segment the payload is.
    payload: AtomicU64,
    inline: Inline,
}

#[repr(transparent)]
struct Inline(UnsafeCell<[u8; INLINE]>);

impl Default for Inline {
    fn default() -> Self {
        Self(UnsafeCell::new([0; INLINE]))
    }
}

#[derive(Default)]
#[repr(C, align(128))]
struct Tally {
    claimed: AtomicUsize,
    reported: AtomicUsize,
    /// The last step of this parity whose halves the owner has finished reading.
    read: AtomicU32,
}

impl Slot {
    #[inline]
    pub fn half(&self, step: u32) -> &Half {
        &self.halves[step as usize % 2]
    }

    #[inline]
    fn tally(&self, step: u32) -> &Tally {
        &self.tallies[step as usize % 2]
    }

    #[inline]
    pub fn publish(&self, step: u32, sequence: u32, [first, second]: [u64; 2], payload: u64) {
        let half = self.half(step);
        half.payload.store(payload, Relaxed);
        half.signature[0].store(first, Relaxed);
        half.signature[1].store(second, Relaxed);
        // Release: pairs with the load in `arrived`.
        half.stamp.store(u64::from(sequence) << 32 | u64::from(step), Release);
    }

    /// The half and its sequence number, if the owner has published `step`.
    #[inline]
    pub fn arrived(&self, step: u32) -> Option<(&Half, u32)> {
        let half = self.half(step);
        let stamp = half.stamp.load(Acquire);
        (stamp as u32 == step).then_some((half, (stamp >> 32) as u32))
    }

    /// A full fence must follow, and then a last look at the peers.
    pub fn park(&self, step: u32) {
        self.half(step).payload.fetch_or(PARKED, Relaxed);
    }

    /// Before the owner publishes `step`.
    #[inline]
    pub fn clear_tally(&self, step: u32) {
        self.tally(step).claimed.store(0, Relaxed);
        self.tally(step).reported.store(0, Relaxed);
    }

    #[inline]
    pub fn claim(&self, step: u32, tiles: usize) -> Option<usize> {
        let claimed = &self.tally(step).claimed;
        // Looking first keeps the line shared among the ranks that come too late.
        (claimed.load(Relaxed) < tiles)
            .then(|| claimed.fetch_add(1, Relaxed))
            .filter(|&tile| tile < tiles)
    }

    /// Returns how many tiles are now reported.
    #[inline]
    pub fn report(&self, step: u32) -> usize {
        // Release: pairs with the load in `reported`, which then sees the tiles' results.
        self.tally(step).reported.fetch_add(1, AcqRel).wrapping_add(1)
    }

    #[inline]
    pub fn reported(&self, step: u32) -> usize {
        self.tally(step).reported.load(Acquire)
    }

    #[inline]
    pub fn done_reading(&self, step: u32) {
        self.tally(step).read.store(step, Release);
    }

    pub fn has_read(&self, step: u32) -> bool {
        self.tally(step).read.load(Acquire) == step
    }
}

impl Half {
    #[inline]
    pub fn signature(&self) -> [u64; 2] {
        [self.signature[0].load(Relaxed), self.signature[1].load(Relaxed)]
    }

    #[inline]
    pub fn payload(&self) -> u64 {
        self.payload.load(Relaxed) & !PARKED
    }

    #[inline]
    pub fn is_parked(&self) -> bool {
        self.payload.load(Relaxed) >= PARKED
    }

    #[inline]
    pub fn inline(&self) -> *const [u8] {
        self.inline.0.get()
    }
}
