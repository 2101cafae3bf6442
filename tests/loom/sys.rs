//! Loom's version of the library's `sys::sync`.

pub mod sync {
    use std::ops::Range;

    pub use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

    const LINE: usize = 64;

    /// Plain bytes, and a cell for each cache line through which loom watches for races.
    pub struct SharedBytes<const N: usize> {
        bytes: std::cell::UnsafeCell<[u8; N]>,
        lines: Vec<UnsafeCell<()>>,
    }

    // SAFETY: loom runs one thread at a time.
    unsafe impl<const N: usize> Sync for SharedBytes<N> {}

    impl<const N: usize> SharedBytes<N> {
        pub fn new() -> Self {
            let lines = (0..N.div_ceil(LINE)).map(|_| UnsafeCell::new(())).collect();
            Self { bytes: [0; N].into(), lines }
        }

        fn lines(&self, bytes: &Range<usize>) -> &[UnsafeCell<()>] {
            let lines = bytes.start / LINE..bytes.end.div_ceil(LINE);
            if bytes.is_empty() { &[] } else { &self.lines[lines] }
        }

        pub fn prepare(&self, _: Range<usize>) {}

        pub unsafe fn write(&self, at: usize, bytes: &[u8]) {
            let range = at..at + bytes.len();
            self.lines(&range).iter().for_each(|line| line.with_mut(drop));
            // SAFETY: loom has just found no race.
            unsafe { (&mut *self.bytes.get())[range].copy_from_slice(bytes) }
        }

        pub unsafe fn read(&self, range: Range<usize>) -> &[u8] {
            self.lines(&range).iter().for_each(|line| line.with(drop));
            // SAFETY: loom has just found no race.
            unsafe { &(&*self.bytes.get())[range] }
        }
    }
}
