//! What the lock-free modules are built from. `tests/loom` compiles them against loom's versions.

pub(crate) use std::sync::Mutex;
pub(crate) use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, fence};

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
        unsafe { self.0.get().cast::<u8>().add(at).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    /// # Safety
    /// Nobody writes these bytes while the result is in use.
    #[inline]
    pub unsafe fn read(&self, len: usize) -> &[u8] {
        // SAFETY: they are unchanging by the caller's promise.
        unsafe { &(&*self.0.get())[..len] }
    }
}
