//! Hints that bring cache lines in before they are needed. They change no memory and never fault.

use super::processor::Processor;

const LINE: usize = 64;

/// Starts on the lines of a short read ahead of time.
#[inline(always)]
pub(crate) fn for_reading(source: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..len).step_by(LINE) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: a prefetch changes no memory and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(source.wrapping_add(at).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (source, len, LINE);
}

/// Takes the lines of a short write back from their last reader ahead of time.
#[inline(always)]
pub(crate) fn for_writing(target: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..len).step_by(LINE) {
        // SAFETY: a prefetch changes no memory and never faults, and older CPUs ignore this one.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) target.wrapping_add(at), options(nostack, preserves_flags));
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (target, len);
}

/// Where a loop over some bytes should prefetch, if at all.
///
/// On a Skylake or Ice Lake Xeon, a long loop that prefetches takes up to a fifth less time than one
/// that leaves it to the hardware. An AMD EPYC gains nothing.
#[derive(Clone, Copy)]
pub(crate) struct Lookahead {
    /// Nothing from here on is fetched, since it may be another core's to work on.
    end: usize,
}

impl Lookahead {
    /// More than a core moves while one line comes from memory.
    const DISTANCE: usize = 2 << 10;
    /// A shorter loop gains nothing.
    const SHORTEST: usize = 16 << 10;

    #[inline(always)]
    pub fn in_copy(len: usize) -> Self {
        Self::over(len, |processor| processor != Processor::Other)
    }

    /// On an Ice Lake Xeon, a fold loses as much by it within the caches as it gains beyond them.
    #[inline(always)]
    pub fn in_fold(len: usize) -> Self {
        Self::over(len, |processor| processor == Processor::SkylakeXeon)
    }

    #[inline(always)]
    fn over(len: usize, pays_on: impl FnOnce(Processor) -> bool) -> Self {
        Self { end: if len >= Self::SHORTEST && pays_on(Processor::here()) { len } else { 0 } }
    }

    /// Whether a copy that prefetches also beats `memcpy`, and stores that bypass the caches. On an Ice
    /// Lake Xeon it takes a tenth longer than the one, and two fifths longer than the other.
    #[inline(always)]
    pub fn is_best_copy(len: usize) -> bool {
        len >= Self::SHORTEST && Processor::here() == Processor::SkylakeXeon
    }

    /// Where the `len` bytes start that should be fetched while those at `at` are worked on.
    #[inline(always)]
    pub fn of(self, at: usize, len: usize) -> Option<usize> {
        (at + Self::DISTANCE + len <= self.end).then_some(at + Self::DISTANCE)
    }
}

#[cfg(test)]
mod tests {
    use super::Lookahead;

    #[test]
    fn a_lookahead_covers_the_rest_of_its_bytes_and_no_others() {
        let lookahead = Lookahead { end: 20_000 };
        let fetched: Vec<_> =
            (0..20_000).step_by(128).filter_map(|at| lookahead.of(at, 128)).collect();
        assert_eq!(fetched, (2048..=20_000 - 128).step_by(128).collect::<Vec<_>>());
        assert_eq!(Lookahead::over(4096, |_| true).of(0, 128), None);
    }
}
