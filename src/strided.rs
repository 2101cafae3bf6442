//! Packs and unpacks data with gaps, for Rust's views and C's datatypes alike.

use crate::region::Region;

/// `count` runs of `len` bytes, each `stride` bytes after the last.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub start: *mut u8,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Pack,
    Unpack,
}

impl Runs {
    /// Copies between the runs and the start of `packed`, which may end early, even within a run.
    /// It gives the rest of `packed`.
    ///
    /// # Safety
    /// The runs may be read or written, as `direction` needs, and lie apart from `packed`.
    #[inline]
    pub unsafe fn copy(self, direction: Direction, packed: Region) -> Region {
        let Self { start, len, count, stride } = self;
        let taken = packed.len().min(len * count);
        let (whole, part) =
            if taken == len * count { (count, 0) } else { (taken / len, taken % len) };
        let copy = |first: usize, len, count| {
            let ours = (start.wrapping_offset(stride.wrapping_mul(first as isize)), stride);
            let theirs = (packed.as_ptr().wrapping_add(first * self.len), self.len as isize);
            let (from, to) =
                if direction == Direction::Pack { (ours, theirs) } else { (theirs, ours) };
            // SAFETY: the caller's promise for the runs, and invariant R for `taken` packed bytes.
            unsafe { copy_runs(from, to, len, count) };
        };
        if taken > 0 {
            copy(0, len, whole);
        }
        if part > 0 {
            copy(whole, part, 1);
        }
        packed.slice(taken..packed.len())
    }
}

/// The first run, and the stride.
type Side = (*mut u8, isize);

/// A run as long as a number is one load and one store, where any other length is a call.
unsafe fn copy_runs(from: Side, to: Side, len: usize, count: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            1 => copy_each(from, to, 1, count),
            2 => copy_each(from, to, 2, count),
            4 => copy_each(from, to, 4, count),
            8 => copy_each(from, to, 8, count),
            16 => copy_each(from, to, 16, count),
            _ => copy_each(from, to, len, count),
        }
    }
}

#[inline(always)]
unsafe fn copy_each((mut from, step): Side, (mut to, stride): Side, len: usize, count: usize) {
    for _ in 0..count {
        // SAFETY: the caller's promise.
        unsafe { to.copy_from_nonoverlapping(from, len) };
        (from, to) = (from.wrapping_offset(step), to.wrapping_offset(stride));
    }
}
