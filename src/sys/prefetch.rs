//! Hints that bring cache lines in before they are needed. They change no memory and never fault.

use super::arch;

/// The shortest cache line. A longer one is merely asked for again.
const STEP: usize = 64;

/// Starts on the lines of a short read ahead of time.
#[inline(always)]
pub(crate) fn for_reading(source: *const u8, len: usize) {
    for at in (0..len).step_by(STEP) {
        arch::prefetch_for_reading(source.wrapping_add(at));
    }
}

/// Takes the lines of a short write back from their last reader ahead of time.
#[inline(always)]
pub(crate) fn for_writing(target: *mut u8, len: usize) {
    for at in (0..len).step_by(STEP) {
        arch::prefetch_for_writing(target.wrapping_add(at));
    }
}
