//! Copies and prefetches for 64-bit ARM. Its `memcpy` stands in for a string instruction.

use std::arch::aarch64::vld1q_u8;
use std::arch::asm;

#[inline(always)]
pub fn prefetch_for_reading(line: *const u8) {
    // SAFETY: a prefetch changes no memory and never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) line, options(nostack, preserves_flags)) }
}

#[inline(always)]
pub fn prefetch_for_writing(line: *mut u8) {
    // SAFETY: a prefetch changes no memory and never faults.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) line, options(nostack, preserves_flags)) }
}

pub fn slows_memcpy(_distance: usize) -> bool {
    false
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline]
pub unsafe fn copy_by_string(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(source, len) }
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(never)]
pub unsafe fn copy_by_vectors<const STREAMS: bool>(source: *const u8, target: *mut u8, len: usize) {
    /// Four NEON registers.
    const BLOCK: usize = 64;
    let mut at = target.align_offset(BLOCK).min(len);
    // SAFETY: every access is within `len` bytes. A release orders `stnp` as it does any store.
    unsafe {
        target.copy_from(source, at);
        while at + BLOCK <= len {
            let load = |offset| vld1q_u8(source.add(at + offset));
            macro_rules! store {
                ($pair:literal) => {
                    asm!(
                        concat!($pair, " {1:q}, {2:q}, [{0}]"),
                        concat!($pair, " {3:q}, {4:q}, [{0}, #32]"),
                        in(reg) target.add(at),
                        in(vreg) load(0), in(vreg) load(16), in(vreg) load(32), in(vreg) load(48),
                        options(nostack, preserves_flags),
                    )
                };
            }
            match STREAMS {
                true => store!("stnp"),
                false => store!("stp"),
            }
            at += BLOCK;
        }
        target.add(at).copy_from(source.add(at), len - at);
    }
}
