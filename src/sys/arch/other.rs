//! For any other CPU: `memcpy`, and no prefetches.

pub fn prefetch_for_reading(_line: *const u8) {}

pub fn prefetch_for_writing(_line: *mut u8) {}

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
pub unsafe fn copy_by_vectors<const STREAMS: bool>(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { target.copy_from_nonoverlapping(source, len) }
}
