//! Copies and prefetches for x86-64.

use std::arch::asm;
use std::arch::x86_64::{__m256i, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_stream_si256};

use super::prefetch;

#[inline(always)]
pub fn prefetch_for_reading(line: *const u8) {
    // SAFETY: a prefetch changes no memory and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

#[inline(always)]
pub fn prefetch_for_writing(line: *mut u8) {
    // SAFETY: a prefetch changes no memory and never faults, and older CPUs ignore this one.
    unsafe { asm!("prefetchw [{}]", in(reg) line, options(nostack, preserves_flags)) }
}

/// Whether the string instruction behind `memcpy` may run at a third of its speed over this distance.
/// The CPU tells loads from stores by the low 12 bits of their addresses, whatever the page size.
#[inline(always)]
pub fn slows_memcpy(distance: usize) -> bool {
    matches!(distance % 4096, 1..64 | 4033..)
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline]
pub unsafe fn copy_by_string(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise. Later stores are ordered after all of these.
    unsafe {
        asm!(
            "rep movsb",
            inout("rsi") source => _,
            inout("rdi") target => _,
            inout("rcx") len => _,
            options(nostack, preserves_flags),
        )
    }
}

type Block = [__m256i; 4];

/// How far ahead to prefetch: more than a core copies while one line comes from memory. The
/// hardware's own prefetching stops at each page.
const AHEAD: usize = 2 << 10;

/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(never)]
pub unsafe fn copy_by_vectors<const STREAMS: bool>(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise, and the AVX2 version runs only on a CPU that has it.
    unsafe {
        match is_x86_feature_detected!("avx2") {
            true => copy_with_avx2::<STREAMS>(source, target, len),
            false => target.copy_from(source, len),
        }
    }
}

#[target_feature(enable = "avx2")]
unsafe fn copy_with_avx2<const STREAMS: bool>(source: *const u8, target: *mut u8, len: usize) {
    let mut at = target.align_offset(64).min(len);
    // SAFETY: every access is within `len` bytes, and the vector stores are aligned. The fence
    // orders streaming stores before whatever publishes them.
    unsafe {
        target.copy_from(source, at);
        let copy_block = |at: usize| {
            let [a, b, c, d] = source.add(at).cast::<Block>().read_unaligned();
            let to = target.add(at).cast::<__m256i>();
            store::<STREAMS>(to, a);
            store::<STREAMS>(to.add(1), b);
            store::<STREAMS>(to.add(2), c);
            store::<STREAMS>(to.add(3), d);
        };
        // What lies past the end may be another core's to work on.
        while at + AHEAD + size_of::<Block>() <= len {
            let ahead = at + AHEAD;
            prefetch::for_reading(source.add(ahead), size_of::<Block>());
            if !STREAMS {
                prefetch::for_writing(target.add(ahead), size_of::<Block>());
            }
            copy_block(at);
            at += size_of::<Block>();
        }
        while at + size_of::<Block>() <= len {
            copy_block(at);
            at += size_of::<Block>();
        }
        if STREAMS {
            _mm_sfence();
        }
        target.add(at).copy_from(source.add(at), len - at);
    }
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn store<const STREAMS: bool>(to: *mut __m256i, vector: __m256i) {
    // SAFETY: the caller's promise. Volatile keeps the loop from being turned into `memcpy`.
    unsafe { if STREAMS { _mm256_stream_si256(to, vector) } else { to.write_volatile(vector) } }
}
