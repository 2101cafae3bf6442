//! A lock-free queue of records from one process to another.
//!
//! A record has a *front*, which shares a cache line with the stamp that announces it, and a *back*
//! in a separate ring of bytes. So a small record costs one cache miss. Each side keeps its own
//! position in private memory, and checks whatever it reads from the other.
//!
//! # Invariant Q (queues)
//!
//! The producer owns a cell and its back from the consumer's release of them (`freed`) to its own
//! store of the stamp. The consumer owns them for the rest of the time.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::bell::{Bell, Published};
use crate::sys::sync::{AtomicU64, SharedBytes};

pub(crate) const FRONT: usize = 56;
const LINE: usize = 64;

/// All zeros is an empty ring. `CELLS` and `BYTES` are powers of two, and `BYTES` is under 2^24.
#[repr(C, align(128))]
pub(crate) struct Ring<const CELLS: usize, const BYTES: usize> {
    pub cells: [Cell; CELLS],
    pub backs: SharedBytes<BYTES>,
    /// The consumer's [`Position`], published now and then.
    pub freed: AtomicU64,
    /// Armed by a producer that found no room.
    pub starved: Bell,
}

#[repr(C, align(64))]
pub(crate) struct Cell {
    /// The record's number plus one (32 bits), its front's length (8) and its back's (24).
    pub stamp: AtomicU64,
    pub front: SharedBytes<FRONT>,
}

/// How many records, and bytes of backs, have gone by. Both counts wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    records: u32,
    bytes: u32,
}

impl Position {
    /// Where a back of `len` bytes starts, and the position after its record. A back never wraps.
    #[inline(always)]
    fn place<const BYTES: usize>(self, len: usize) -> (usize, Self) {
        let (at, padded) = (self.bytes as usize % BYTES, len.next_multiple_of(LINE));
        let (start, skipped) = if at + padded > BYTES { (0, BYTES - at) } else { (at, 0) };
        let bytes = self.bytes.wrapping_add((skipped + padded) as u32);
        (start, Self { records: self.records.wrapping_add(1), bytes })
    }

    #[inline(always)]
    fn is_within(self, records: usize, bytes: usize, of: Self) -> bool {
        self.records.wrapping_sub(of.records) as usize <= records
            && self.bytes.wrapping_sub(of.bytes) as usize <= bytes
    }
}

pub(crate) struct Producer<'a, const CELLS: usize, const BYTES: usize> {
    ring: &'a Ring<CELLS, BYTES>,
    next: Position,
    freed: Position,
}

pub(crate) struct Consumer<'a, const CELLS: usize, const BYTES: usize> {
    ring: &'a Ring<CELLS, BYTES>,
    next: Position,
    freed: Position,
}

/// A stamp gave lengths that no producer would.
#[derive(Debug)]
pub(crate) struct Corrupt;

impl<const CELLS: usize, const BYTES: usize> Ring<CELLS, BYTES> {
    /// The consumer may hold back a quarter of the ring, and wrapping may waste as much as a back.
    pub const MAX_BACK: usize = BYTES / 4;

    /// # Safety
    /// The ring has no other producer, before or after.
    pub unsafe fn producer(&self) -> Producer<'_, CELLS, BYTES> {
        Producer { ring: self, next: Position::default(), freed: Position::default() }
    }

    /// # Safety
    /// The ring has no other consumer, before or after.
    pub unsafe fn consumer(&self) -> Consumer<'_, CELLS, BYTES> {
        Consumer { ring: self, next: Position::default(), freed: Position::default() }
    }
}

impl<const CELLS: usize, const BYTES: usize> Producer<'_, CELLS, BYTES> {
    /// Whether a record with a back of `len` bytes fits. If not, the consumer's `release` will tell
    /// it to wake us.
    #[inline(always)]
    pub fn has_room(&mut self, len: usize) -> bool {
        let (_, after) = self.next.place::<BYTES>(len);
        after.is_within(CELLS, BYTES, self.freed) || self.finds_room(after)
    }

    #[cold]
    fn finds_room(&mut self, after: Position) -> bool {
        let ring = self.ring;
        let mut look = || {
            // Acquire: pairs with `release`, so the consumer has finished reading what we reuse.
            let freed = ring.freed.load(Acquire);
            self.freed = Position { records: (freed >> 32) as u32, bytes: freed as u32 };
            after.is_within(CELLS, BYTES, self.freed)
        };
        look() || {
            ring.starved.arm();
            look()
        }
    }

    /// Appends a record whose front is the two parts joined, if there is room.
    #[inline(always)]
    pub fn push(&mut self, front: [&[u8]; 2], back: &[u8]) -> bool {
        self.push_padded(front, back, back.len())
    }

    /// The same for a back that counts as `len` bytes, of which only the first are written.
    #[inline(always)]
    pub fn push_padded(&mut self, front: [&[u8]; 2], back: &[u8], len: usize) -> bool {
        assert!(back.len() <= len && len <= Ring::<CELLS, BYTES>::MAX_BACK);
        if !self.has_room(len) {
            return false;
        }
        let cell = &self.ring.cells[self.next.records as usize % CELLS];
        let (start, after) = self.next.place::<BYTES>(len);
        // SAFETY: there is room, so by Q the cell and the back are ours.
        unsafe {
            if !back.is_empty() {
                self.ring.backs.write(start, back);
            }
            // The consumer spins on the cell, and would take its line away between writes that were
            // far apart. Only the second part can be slow to read, so it goes first.
            if !front[1].is_empty() {
                cell.front.write(front[0].len(), front[1]);
            }
            cell.front.write(0, front[0]);
        }
        let lengths = (front[0].len() + front[1].len()) << 24 | len;
        // Release: pairs with the load in `pop`.
        cell.stamp.store(u64::from(after.records) << 32 | lengths as u64, Release);
        self.next = after;
        true
    }

    /// How many records have been pushed. The count wraps.
    #[inline(always)]
    pub fn pushed(&self) -> u32 {
        self.next.records
    }

    /// Whether the consumer is known to be done with the first `count` records.
    #[inline(always)]
    pub fn is_freed(&self, count: u32) -> bool {
        self.next.records.wrapping_sub(self.freed.records) <= self.next.records.wrapping_sub(count)
    }

    /// Fetches the lines that another back of `len` bytes would take, while nobody waits for them.
    #[inline]
    pub fn prepare(&self, len: usize) {
        let (start, after) = self.next.place::<BYTES>(len);
        if after.is_within(CELLS, BYTES, self.freed) {
            self.ring.backs.prepare(start..start + len);
        }
    }
}

impl<const CELLS: usize, const BYTES: usize> Consumer<'_, CELLS, BYTES> {
    #[inline(always)]
    fn stamp(&self) -> Option<u64> {
        let stamp = self.ring.cells[self.next.records as usize % CELLS].stamp.load(Acquire);
        ((stamp >> 32) as u32 == self.next.records.wrapping_add(1)).then_some(stamp)
    }

    #[inline(always)]
    pub fn has_record(&self) -> bool {
        self.stamp().is_some()
    }

    /// The next record's front and back, if it has come.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<Result<[&[u8]; 2], Corrupt>> {
        self.pop_if(|_| true)
    }

    /// As [`pop`](Self::pop), but leaves a record that is not `wanted`.
    #[inline(always)]
    pub fn pop_if(
        &mut self,
        wanted: impl FnOnce([&[u8]; 2]) -> bool,
    ) -> Option<Result<[&[u8]; 2], Corrupt>> {
        let (cell, stamp) = (&self.ring.cells[self.next.records as usize % CELLS], self.stamp()?);
        let (front, back) = (usize::from((stamp >> 24) as u8), stamp as usize & 0xff_ffff);
        if front > FRONT || back > Ring::<CELLS, BYTES>::MAX_BACK {
            return Some(Err(Corrupt));
        }
        let (start, after) = self.next.place::<BYTES>(back);
        // SAFETY: by Q both are ours until `release`, which the borrow of `self` holds off.
        let record =
            unsafe { [cell.front.read(0..front), self.ring.backs.read(start..start + back)] };
        wanted(record).then(|| {
            self.next = after;
            Ok(record)
        })
    }

    /// Gives back what has been popped, once that is worth a cache miss. True if the producer must
    /// be woken.
    #[inline(always)]
    #[must_use]
    pub fn release(&mut self) -> bool {
        if self.next.is_within(CELLS / 4, BYTES / 4, self.freed) {
            return false;
        }
        self.freed = self.next;
        self.ring
            .freed
            .store(u64::from(self.next.records) << 32 | u64::from(self.next.bytes), Release);
        self.ring.starved.needs_ringing(Published::now())
    }
}
