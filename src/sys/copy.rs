//! Long copies between cores, where `memcpy` is far from the best.

use std::sync::LazyLock;

use super::os::cores::last_level_cache;
pub(crate) use super::stores::Role;
use super::stores::{self, Stores};
use super::{arch, prefetch};

/// Below this, `memcpy` uses vector loops of its own.
const LONG: usize = 2048;
/// From this length up, bypassing the caches can make up for the trip to memory.
const STREAMABLE: usize = 1 << 10;
/// From this length up, the string instruction can make up for its slow start.
const CONTESTED: usize = 8 << 10;
/// No last-level cache is too small for this many bytes.
const ALWAYS_CACHED: usize = 1 << 20;
/// A larger cache serves so many cores that no one operation can count on more of it.
const LARGEST_SHARE: usize = 32 << 20;

/// Whether work that goes through `footprint` bytes would only push itself out of the caches.
#[inline]
pub(crate) fn overflows_caches(footprint: usize) -> bool {
    // The rest of the program needs some too.
    static MOST: LazyLock<usize> =
        LazyLock::new(|| last_level_cache().unwrap_or(usize::MAX).min(LARGEST_SHARE) / 4 * 3);
    footprint > ALWAYS_CACHED && footprint > *MOST
}

/// `ptr::copy`, except between addresses that slow `memcpy` down, as those of a large `Vec` and a
/// `Buffer` can.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(crate) unsafe fn copy(source: *const u8, target: *mut u8, len: usize) {
    let is_awkward = || arch::slows_memcpy(target.addr().wrapping_sub(source.addr()));
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            _ if overflows_caches(2 * len) => uncached(source, target, len),
            _ if len > LONG && is_awkward() => by_fastest(Role::Shift, source, target, len),
            _ => target.copy_from(source, len),
        }
    }
}

/// As [`copy`], by the kind of store that suits `role` best.
///
/// Which is best depends on the CPU, and on whether the reader's core shares a cache with ours. A
/// virtual machine cannot tell where its cores are, and they move, so each thread times the three kinds.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(crate) unsafe fn by_fastest(role: Role, source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        let role = match len {
            CONTESTED.. => role,
            STREAMABLE.. if role == Role::Publish => Role::PublishShort,
            _ => return by_vectors(source, target, len),
        };
        stores::with_fastest(role, len, |kind| match kind {
            Stores::Vector => by_vectors(source, target, len),
            Stores::String => by_string(source, target, len),
            Stores::Streaming => uncached(source, target, len),
        });
    }
}

/// As [`copy`], by a vector loop. That reads what another core has written faster than the string
/// instruction does.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(crate) unsafe fn by_vectors(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len > LONG && are_apart(source, target, len) {
            true => arch::copy_by_vectors::<false>(source, target, len),
            false => target.copy_from(source, len),
        }
    }
}

/// As [`copy`], past the caches.
///
/// # Safety
/// As for `ptr::copy`.
#[inline]
pub(crate) unsafe fn uncached(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match are_apart(source, target, len) {
            true => arch::copy_by_vectors::<true>(source, target, len),
            false => target.copy_from(source, len),
        }
    }
}

/// As [`copy`], by the string instruction, which not every `memcpy` would use.
///
/// # Safety
/// As for `ptr::copy`.
#[inline]
unsafe fn by_string(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match are_apart(source, target, len) {
            true => arch::copy_by_string(source, target, len),
            false => target.copy_from(source, len),
        }
    }
}

/// Fetches the lines of a short copy in [`Role::Publish`], unless that will bypass the caches.
#[inline]
pub(crate) fn prepare_to_publish(target: *mut u8, len: usize) {
    if len < CONTESTED && stores::winner(Role::PublishShort) != Stores::Streaming {
        prefetch::for_writing(target, len);
    }
}

#[inline(always)]
fn are_apart(source: *const u8, target: *mut u8, len: usize) -> bool {
    target.addr().abs_diff(source.addr()) >= len
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_alignment_and_tail_is_copied_and_nothing_else() {
        let source: Vec<u8> = (0..(1 << 20) + 1000).map(|at| (at % 251) as u8 + 1).collect();
        for (from, to, len) in [
            (0, 0, 2049),
            (3, 70, 5000),
            (64, 1, 16_384),
            (17, 33, 39_001),
            (5, 9, (1 << 20) + 700),
        ] {
            use super::{by_string, by_vectors, copy, uncached};
            for copy in [copy, by_vectors, by_string, uncached] {
                let mut target = vec![0; source.len()];
                // SAFETY: both ranges lie inside their vectors.
                unsafe { copy(source[from..].as_ptr(), target[to..].as_mut_ptr(), len) };
                assert_eq!(target[to..to + len], source[from..from + len]);
                assert!(target[..to].iter().chain(&target[to + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
