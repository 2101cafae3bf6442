//! A view of memory that an operation has on loan.

use std::ops::Range;
use std::ptr::NonNull;

/// Bytes that an operation may read, and write unless they are its input.
///
/// # Invariant R (regions)
///
/// From its creation to its last use, a region's memory stays allocated and initialised, and no
/// Rust reference to it is in use, except shared ones to memory that nobody writes. Whoever makes a
/// region promises this, normally by handing the memory's owner to the same operation. Only the
/// thread that holds the operation's baton uses the region, so its methods are safe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: by R, one thread at a time uses a region, and its memory belongs to no thread.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    pub const EMPTY: Self = Self { start: NonNull::dangling(), len: 0 };

    /// # Safety
    /// The caller upholds invariant R for the bytes of `memory`. It may be null if it is empty.
    #[inline]
    pub unsafe fn new<T>(memory: *const [T]) -> Self {
        let len = memory.len() * size_of::<T>();
        NonNull::new(memory as *mut u8).map_or(Self::EMPTY, |start| Self { start, len })
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The part at `bytes`, if it lies inside: for ranges that another process chose.
    #[inline]
    pub fn get(self, bytes: Range<usize>) -> Option<Self> {
        (bytes.start <= bytes.end && bytes.end <= self.len).then(|| Self {
            // SAFETY: the offset is within the region, which by R is one allocation.
            start: unsafe { self.start.add(bytes.start) },
            len: bytes.end - bytes.start,
        })
    }

    /// The part at `bytes`, which must lie inside.
    #[inline]
    #[track_caller]
    pub fn slice(self, bytes: Range<usize>) -> Self {
        self.get(bytes).expect("a slice lies within its region")
    }

    /// Copies `source`, which must be as long, and may overlap.
    #[inline]
    #[track_caller]
    pub fn copy_from(self, source: Self) {
        assert_eq!(self.len, source.len, "a copy joins regions of one length");
        if self.start != source.start {
            // SAFETY: by R, both are valid for `len` bytes and nothing refers to the destination.
            unsafe { copy(source.as_ptr(), self.as_ptr(), self.len) }
        }
    }

    /// Copies `bytes`, which must be as long.
    #[inline]
    #[track_caller]
    pub fn write(self, bytes: &[u8]) {
        // SAFETY: the source region is only read, and only while `bytes` is borrowed.
        self.copy_from(unsafe { Self::new(bytes) });
    }

    /// Shows the bytes to `look`, which must not write to this memory through another region.
    #[inline]
    pub fn read<R>(self, look: impl FnOnce(&[u8]) -> R) -> R {
        // SAFETY: by R the bytes are initialised, and no other thread writes them meanwhile.
        look(unsafe { std::slice::from_raw_parts(self.as_ptr(), self.len) })
    }
}

/// As `copy_from_slice`, at the speed of [`copy`].
#[inline]
pub(crate) fn copy_bytes(target: &mut [u8], source: &[u8]) {
    // SAFETY: the region is used only while `target` is borrowed.
    unsafe { Region::new(&raw mut *target) }.write(source);
}

/// `ptr::copy`, except where that is slow. On AMD CPUs the string instruction behind a long `memcpy`
/// runs at a third of its speed between addresses that are a few bytes apart modulo a page, as a
/// large `Vec` and a `Buffer` are.
///
/// # Safety
/// As for `ptr::copy`.
#[inline(always)]
pub(crate) unsafe fn copy(source: *const u8, target: *mut u8, len: usize) {
    // SAFETY: the caller's promise. The loop runs only with AVX2, on bytes that do not overlap.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if len > 2048
            && matches!(target.addr().wrapping_sub(source.addr()) % 4096, 1..64 | 4033..)
            && target.addr().abs_diff(source.addr()) >= len
            && std::arch::is_x86_feature_detected!("avx2")
        {
            return copy_with_avx2(source, target, len);
        }
        target.copy_from(source, len);
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn copy_with_avx2(source: *const u8, target: *mut u8, len: usize) {
    type Block = [std::arch::x86_64::__m256i; 4];
    let mut at = target.align_offset(size_of::<Block>()).min(len);
    // SAFETY: every access is within `len` bytes, and the stores are aligned.
    unsafe {
        target.copy_from(source, at);
        while at + size_of::<Block>() <= len {
            let block = source.add(at).cast::<Block>().read_unaligned();
            for (index, vector) in block.into_iter().enumerate() {
                // Volatile, or the compiler would turn the loop back into `memcpy`.
                target
                    .add(at)
                    .cast::<std::arch::x86_64::__m256i>()
                    .add(index)
                    .write_volatile(vector);
            }
            at += size_of::<Block>();
        }
        target.add(at).copy_from(source.add(at), len - at);
    }
}
