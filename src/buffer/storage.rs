//! The memory behind a [`Buffer`](super::Buffer).

use std::alloc::{self, Layout};
use std::ptr;

use super::pool::{Block, Claimant, Contents, Pool, SMALLEST_PAGE};
use crate::region::Region;

/// Anything shorter is always copied to its readers, so they need no access to it.
const SHARED_FROM: usize = 1024;

/// Initialised bytes, in the pool if that pays and it has room, and else on the heap.
pub(crate) enum Storage {
    Shared(Block),
    Heap(Region, Layout),
}

impl Storage {
    /// `None` if the system has no such memory.
    pub fn new(layout: Layout, contents: Contents) -> Option<Self> {
        if layout.size() >= SHARED_FROM.max(layout.align()) && layout.align() <= SMALLEST_PAGE {
            let block =
                Pool::get().and_then(|pool| pool.allocate(layout.size(), contents, Claimant::User));
            if let Ok(block) = block {
                return Some(Self::Shared(block));
            }
        }
        let layout = Layout::from_size_align(layout.size().max(1), layout.align()).ok()?;
        // SAFETY: the size is not zero. The region lives until `drop` frees it.
        unsafe {
            let start = ptr::NonNull::new(alloc::alloc_zeroed(layout))?;
            Some(Self::Heap(
                Region::new(ptr::slice_from_raw_parts(start.as_ptr(), layout.size())),
                layout,
            ))
        }
    }

    #[inline]
    pub fn region(&self) -> Region {
        match self {
            Self::Shared(block) => block.region(),
            Self::Heap(region, _) => *region,
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Heap(region, layout) = *self {
            // SAFETY: `new` allocated this with this layout.
            unsafe { alloc::dealloc(region.as_ptr(), layout) }
        }
    }
}
