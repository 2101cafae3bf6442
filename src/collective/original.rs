//! The slice of a long plain call, which its operation may use while the caller is there.
//!
//! The operation has a copy, so that it needs nobody. But each byte that it takes straight from the
//! slice, or puts straight into it, is spared a trip through memory.
//!
//! # Invariant O (originals)
//!
//! The slice is touched only within [`Original::read_during`] and [`Original::write_during`], which
//! borrow it. The bytes of the copy that are still unread belong to whoever holds their lock.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use crate::buffer::{Buffer, Storage};
use crate::region::{Owner, Region};

pub(crate) struct Original {
    copy: Region,
    footprint: usize,
    storage: Arc<Storage>,
    unread: Mutex<Unread>,
    target: Mutex<Target>,
}

/// How to copy a slice for an operation that can read some of it in place.
pub(crate) struct PartialCopy {
    /// The bytes to put off.
    pub share: Range<usize>,
    /// See [`Region::fill_part`].
    pub footprint: usize,
}

/// The bytes of the slice that have been neither copied nor used.
struct Unread {
    slice: Region,
    bytes: Range<usize>,
}

enum Target {
    Away,
    /// Only this thread may write it, so a poll that ends with `Pending` has written nothing.
    AtHand(Region, ThreadId),
    Written,
}

/// Runs when a borrow ends, even by a panic.
struct Finally<F: Fn()>(F);

impl<F: Fn()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Original {
    /// Copies `slice` to `copy`, but puts off `share` until `start` has returned.
    ///
    /// # Safety
    /// `start` gives `copy` to one operation, along with the original, and uses it in no other way.
    pub unsafe fn read_during<R>(
        slice: &[u8],
        copy: Buffer<u8>,
        PartialCopy { share, footprint }: PartialCopy,
        start: impl FnOnce(&Arc<Self>, Buffer<u8>) -> R,
    ) -> R {
        // SAFETY: the slice is only read, and by O only while it is borrowed here. We keep the
        // storage of the copy, and the caller vouches for the buffer.
        let (slice, region) = unsafe { (Region::new(slice), copy.region()) };
        let original = Arc::new(Self {
            copy: region,
            footprint,
            storage: copy.storage().clone(),
            unread: Mutex::new(Unread { slice, bytes: share.clone() }),
            target: Mutex::new(Target::Away),
        });
        original.copy(slice, 0..share.start);
        original.copy(slice, share.end..slice.len());
        let _finally = Finally(|| original.copy_rest());
        start(&original, copy)
    }

    pub fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    pub fn unread(&self) -> usize {
        self.unread.lock().unwrap().bytes.len()
    }

    /// Copies the last `len` unread bytes, or as many as there are.
    pub fn copy_last(&self, len: usize) {
        let Unread { slice, bytes } = &mut *self.unread.lock().unwrap();
        let start = bytes.end - len.min(bytes.len());
        self.copy(*slice, start..bytes.end);
        bytes.end = start;
    }

    pub fn copy_rest(&self) {
        self.copy_last(usize::MAX);
    }

    fn copy(&self, slice: Region, bytes: Range<usize>) {
        if !bytes.is_empty() {
            self.copy.slice(bytes.clone()).fill_part(slice.slice(bytes), self.footprint, Owner::Us);
        }
    }

    /// Shows `fold` the next `tile` of the share, wherever that is. It may never reach the copy.
    pub fn read(&self, tile: Range<usize>, fold: impl FnOnce(Region)) {
        let mut unread = self.unread.lock().unwrap();
        if unread.bytes.start == tile.start && tile.end <= unread.bytes.end {
            unread.bytes.start = tile.end;
            return fold(unread.slice.slice(tile));
        }
        drop(unread);
        self.copy_rest();
        fold(self.copy.slice(tile));
    }

    /// Lets the operation write its result to `slice`, in the turns that this thread takes in `wait`.
    pub fn write_during<R>(&self, slice: &mut [u8], wait: impl FnOnce() -> R) -> R {
        // SAFETY: by O it is used only while it is borrowed here.
        let slice = unsafe { Region::new(&raw mut *slice) };
        let unless_written = |next| match &mut *self.target.lock().unwrap() {
            Target::Written => {}
            target => *target = next,
        };
        unless_written(Target::AtHand(slice, thread::current().id()));
        let _finally = Finally(|| unless_written(Target::Away));
        wait()
    }

    /// Has `fill` write the whole result to the slice, if that is at hand.
    pub fn write(&self, fill: impl FnOnce(Region)) -> bool {
        let mut target = self.target.lock().unwrap();
        match *target {
            Target::AtHand(slice, caller) if caller == thread::current().id() => fill(slice),
            _ => return false,
        }
        *target = Target::Written;
        true
    }

    pub fn is_written(&self) -> bool {
        matches!(*self.target.lock().unwrap(), Target::Written)
    }
}
