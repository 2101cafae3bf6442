//! The process's shared segment, and the allocator that carves it up.
//!
//! The segment is sparse, so an untouched page costs nothing. Blocks are therefore powers of two
//! and are never merged. All bookkeeping is in private memory, out of other processes' reach.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{LazyLock, Mutex};

use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::sys::memory::{self, HUGE_PAGE, Mapping};

/// Every rank on a host maps every other's segment: 1,024 of these fill half of the address space.
const CAPACITY: usize = 64 << 30;
/// Two cache lines, since CPUs fetch them in pairs.
const SMALLEST: usize = 128;
pub(crate) const PAGE: usize = 4096;
/// Smaller blocks keep their pages when freed. It is a multiple of every page size in use.
const DISCARDABLE: usize = 64 << 10;
/// Free blocks keep this many bytes of pages, so that a loop's buffers do not fault each time.
const KEPT: usize = 256 << 20;

static POOL: LazyLock<Result<Pool>> = LazyLock::new(Pool::new);

/// Who a block is for. The last eighth of the segment is kept for the library's own needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claimant {
    User,
    Library,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Contents {
    Zeros,
    /// Initialised, but with whatever was there.
    Any,
    /// The same, for a copy that is about to be made, which may as well have its pages now.
    Dense,
}

pub(crate) struct Pool {
    file: OwnedFd,
    mapping: Mapping,
    free: Mutex<FreeSpace>,
}

struct FreeSpace {
    /// Offsets of free blocks, by the logarithm of their size: those that still hold old contents,
    /// and those that hold zeros.
    used: [Vec<usize>; usize::BITS as usize],
    zeroed: [Vec<usize>; usize::BITS as usize],
    kept: usize,
    /// Nothing from here on has been handed out yet.
    frontier: usize,
}

/// A piece of the segment, aligned to its size or to a page. It returns to the pool when dropped.
pub(crate) struct Block {
    pool: &'static Pool,
    offset: usize,
    size: usize,
}

impl Pool {
    pub fn get() -> Result<&'static Self> {
        POOL.as_ref().map_err(Error::clone)
    }

    fn new() -> Result<Self> {
        let refused = |error| {
            let doing = "reserve 64 GiB of address space for shared memory (see `ulimit -v`)";
            Error::io(doing, error)
        };
        let file = memory::create_segment(CAPACITY).map_err(refused)?;
        let mapping = Mapping::new(&file).map_err(refused)?;
        let empty = || [const { Vec::new() }; _];
        // No block is at offset 0, so that 0 can mean "none" in shared memory.
        let free = FreeSpace { used: empty(), zeroed: empty(), kept: 0, frontier: PAGE };
        Ok(Self { file, mapping, free: Mutex::new(free) })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    #[inline]
    pub fn whole(&self) -> Region {
        self.mapping.whole()
    }

    /// Where `region` is in the segment, if it is there.
    #[inline]
    pub fn offset_of(&self, region: Region) -> Option<u64> {
        let offset = region.as_ptr().addr().wrapping_sub(self.whole().as_ptr().addr());
        (offset < CAPACITY).then_some(offset as u64)
    }

    pub fn allocate(&'static self, len: usize, contents: Contents, by: Claimant) -> Result<Block> {
        let exhausted =
            || Error::new(ErrorKind::Limit, format!("shared memory has no room for {len} bytes"));
        if len > CAPACITY {
            return Err(exhausted());
        }
        let size = len.max(SMALLEST).next_power_of_two();
        let class = size.ilog2() as usize;
        let mut free = self.free.lock().unwrap();
        if let Some(offset) = free.used[class].pop() {
            free.kept -= if size >= DISCARDABLE { size } else { 0 };
            drop(free);
            let block = Block { pool: self, offset, size };
            if contents == Contents::Zeros {
                // SAFETY: the block is ours alone, and at least `len` long.
                unsafe { block.region().as_ptr().write_bytes(0, len) };
            }
            return Ok(block);
        }
        let offset = free.untouched(size, by).ok_or_else(exhausted)?;
        drop(free);
        let block = Block { pool: self, offset, size };
        if contents == Contents::Dense {
            memory::populate_with_huge_pages(block.region().slice(0..len));
        }
        Ok(block)
    }
}

impl FreeSpace {
    /// The offset of a block of `size` bytes that has no pages.
    fn untouched(&mut self, size: usize, by: Claimant) -> Option<usize> {
        if let Some(offset) = self.zeroed[size.ilog2() as usize].pop() {
            return Some(offset);
        }
        let alignment = if size >= HUGE_PAGE { HUGE_PAGE } else { size.min(DISCARDABLE) };
        let offset = self.frontier.next_multiple_of(alignment);
        let end = if by == Claimant::User { CAPACITY / 8 * 7 } else { CAPACITY };
        (offset + size <= end).then(|| {
            self.frontier = offset + size;
            offset
        })
    }
}

impl Block {
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset as u64
    }

    /// All of the block, which may be more than was asked for. It must not outlive the block.
    #[inline]
    pub fn region(&self) -> Region {
        self.pool.whole().slice(self.offset..self.offset + self.size)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Self { pool, offset, size } = *self;
        let class = size.ilog2() as usize;
        let mut free = pool.free.lock().unwrap();
        if size >= DISCARDABLE {
            if free.kept + size > KEPT {
                drop(free);
                // SAFETY: a block's regions do not outlive it.
                let discarded = unsafe { pool.mapping.discard(offset..offset + size) }.is_ok();
                free = pool.free.lock().unwrap();
                if discarded {
                    return free.zeroed[class].push(offset);
                }
            }
            free.kept += size;
        }
        free.used[class].push(offset);
    }
}
