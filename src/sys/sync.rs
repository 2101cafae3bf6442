//! What the lock-free modules are built from. `tests/loom` compiles them against loom's versions.

use std::ops::Range;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, fence};

/// An `UnsafeCell` with loom's interface.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}

/// Bytes that two sides take turns to write and read.
#[repr(transparent)]
pub(crate) struct SharedBytes<const N: usize>(std::cell::UnsafeCell<[u8; N]>);

// SAFETY: every access is unsafe, and its caller rules out a race.
unsafe impl<const N: usize> Sync for SharedBytes<N> {}

impl<const N: usize> SharedBytes<N> {
    /// # Safety
    /// Nobody else reads or writes these bytes meanwhile.
    #[inline(always)]
    pub unsafe fn write(&self, at: usize, bytes: &[u8]) {
        assert!(at + bytes.len() <= N);
        // SAFETY: in bounds, and exclusive by the caller's promise.
        unsafe {
            super::copy::by_vectors(bytes.as_ptr(), self.0.get().cast::<u8>().add(at), bytes.len())
        }
    }

    /// A hint that these bytes will be written soon.
    #[inline(always)]
    pub fn prepare(&self, range: Range<usize>) {
        super::prefetch::for_writing(
            self.0.get().cast::<u8>().wrapping_add(range.start),
            range.len(),
        );
    }

    /// # Safety
    /// Nobody writes these bytes while the result is in use.
    #[inline(always)]
    pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
        assert!(range.start <= range.end && range.end <= N);
        // SAFETY: in bounds, and unchanging by the caller's promise.
        unsafe {
            std::slice::from_raw_parts(self.0.get().cast::<u8>().add(range.start), range.len())
        }
    }
}
