//! Loom's version of the library's `sys`.

#[path = "../../src/sys/slab.rs"]
pub mod slab;

pub mod sync {
    pub use loom::cell::UnsafeCell;
    pub use loom::sync::Mutex;
    pub use loom::sync::atomic::{AtomicU32, AtomicUsize, fence};
    use std::sync::atomic::Ordering::{self, SeqCst};

    /// Loom takes a `SeqCst` access for no more than acquire or release. These become exchanges, which
    /// see the newest value, as the single order of such accesses demands.
    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn new(value: u64) -> Self {
            Self(loom::sync::atomic::AtomicU64::new(value))
        }

        pub fn load(&self, order: Ordering) -> u64 {
            if order == SeqCst {
                self.0.fetch_add(0, Ordering::Acquire)
            } else {
                self.0.load(order)
            }
        }

        pub fn store(&self, value: u64, order: Ordering) {
            if order == SeqCst {
                _ = self.0.swap(value, Ordering::Release)
            } else {
                self.0.store(value, order)
            }
        }
    }

    impl std::ops::Deref for AtomicU64 {
        type Target = loom::sync::atomic::AtomicU64;

        fn deref(&self) -> &Self::Target {
            &self.0
        }
    }

    pub struct SharedBytes<const N: usize>(UnsafeCell<[u8; N]>);

    // SAFETY: loom runs one thread at a time, and reports any race.
    unsafe impl<const N: usize> Sync for SharedBytes<N> {}

    impl<const N: usize> SharedBytes<N> {
        pub fn new() -> Self {
            Self(UnsafeCell::new([0; N]))
        }

        pub unsafe fn write(&self, at: usize, bytes: &[u8]) {
            // SAFETY: loom has just found no race.
            self.0
                .with_mut(|all| unsafe { (&mut *all)[at..][..bytes.len()].copy_from_slice(bytes) })
        }

        pub unsafe fn read(&self, len: usize) -> &[u8] {
            // SAFETY: loom has just found no race.
            self.0.with(|all| unsafe { &(&*all)[..len] })
        }
    }
}
