//! The process's shared segment, and the allocator that carves it up.
//!
//! The segment is sparse, so an untouched page costs nothing, and blocks are powers of two. A freed
//! block is *cached*: it keeps its pages, so that a loop's buffers do not fault each time. The oldest
//! are evicted to a buddy system (Knowlton, 1965), whose blocks hold zeros and have no whole pages.
//! All bookkeeping is in private memory, out of other processes' reach.

use std::collections::{BTreeSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Mutex, OnceLock};

use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::sys::cpu;
use crate::sys::memory::{self, CAN_DISCARD, LARGEST_SEGMENT, Mapping};

/// Room for an inbox, its chunks and some slots.
const SMALLEST_SEGMENT: usize = 4 << 20;
const CLASSES: usize = LARGEST_SEGMENT.ilog2() as usize + 1;
/// Two cache lines, since CPUs fetch them in pairs.
const SMALLEST_BLOCK: usize = 128;
/// No system's pages are smaller, so every mapping is aligned to this.
pub(crate) const SMALLEST_PAGE: usize = 4096;
const MOST_CACHED: usize = 256 << 20;
/// Trimming leaves this much.
const LEAST_CACHED: usize = 512 << 10;
/// One trim evicts about this much, so to fault it all in again costs a busy program little.
const TRIMMED: usize = 8 << 20;

static POOL: OnceLock<Result<Pool>> = OnceLock::new();

/// Who a block is for. An eighth of the segment is kept for the library's own needs.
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

/// A block's *class* is the logarithm of its size.
struct FreeSpace {
    /// By class, oldest first.
    cached: [VecDeque<Cached>; CLASSES],
    cached_bytes: usize,
    /// Offsets, by class.
    buddies: [BTreeSet<usize>; CLASSES],
    /// Those from here up hold zeros. It stays 0 where memory can be discarded.
    clean_from: usize,
    used_bytes: usize,
    /// How many blocks have been freed, in all and by the last trim.
    frees: u64,
    frees_at_trim: u64,
    /// What trims may evict and have not yet, for want of a block that small.
    trim_credit: usize,
}

struct Cached {
    offset: usize,
    /// The count of frees before its own.
    age: u64,
}

/// A piece of the segment, aligned to its size. It returns to the pool when dropped.
pub(crate) struct Block {
    pool: &'static Pool,
    offset: usize,
    size: usize,
}

impl Pool {
    pub fn get() -> Result<&'static Self> {
        // A buffer that is made before the job starts can only guess at its ranks.
        POOL.get_or_init(|| Self::new(cpu::online())).as_ref().map_err(Error::clone)
    }

    /// The same, leaving addresses for the segments of a host's `ranks` if it is the first use.
    pub fn get_among(ranks: usize) -> Result<&'static Self> {
        POOL.get_or_init(|| Self::new(ranks)).as_ref().map_err(Error::clone)
    }

    fn new(ranks: usize) -> Result<Self> {
        // Most of the address space is left to the program.
        let fits = |&len: &usize| len <= memory::largest_file() && memory::can_map(4 * ranks * len);
        let halves = std::iter::successors(Some(LARGEST_SEGMENT), |len| Some(len / 2));
        let len = halves.take_while(|&len| len >= SMALLEST_SEGMENT).find(fits).ok_or_else(|| {
            let cause = format!(
                "no room for {SMALLEST_SEGMENT} bytes of shared memory for each of {ranks} ranks: \
                 see `ulimit -v` and `ulimit -f`"
            );
            Error::new(ErrorKind::Limit, cause)
        })?;
        let refused = |error| Error::io("make shared memory", error);
        let file = memory::create_segment(len).map_err(refused)?;
        let mapping = Mapping::new(&file).map_err(refused)?;
        let mut free = FreeSpace {
            cached: [const { VecDeque::new() }; _],
            cached_bytes: 0,
            buddies: [const { BTreeSet::new() }; _],
            clean_from: 0,
            used_bytes: 0,
            frees: 0,
            frees_at_trim: 0,
            trim_credit: 0,
        };
        free.buddies[len.ilog2() as usize].insert(0);
        // No block is at offset 0, so that 0 can mean "none" in shared memory.
        free.split(SMALLEST_PAGE.ilog2() as usize);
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
        (offset < self.whole().len()).then_some(offset as u64)
    }

    pub fn allocate(&'static self, len: usize, contents: Contents, by: Claimant) -> Result<Block> {
        let exhausted =
            || Error::new(ErrorKind::Limit, format!("shared memory has no room for {len} bytes"));
        let limit = self.whole().len() / 8 * if by == Claimant::User { 7 } else { 8 };
        let size = len.clamp(SMALLEST_BLOCK, limit + 1).next_power_of_two();
        let class = size.ilog2() as usize;
        loop {
            let mut free = self.free.lock().unwrap();
            if free.used_bytes + size > limit {
                return Err(exhausted());
            }
            let cached = free.cached[class].pop_back().map(|cached| cached.offset);
            let Some(offset) = cached.or_else(|| free.split(class)) else {
                drop(free);
                if self.evict(|_, _, _| true) { continue } else { return Err(exhausted()) }
            };
            free.used_bytes += size;
            free.cached_bytes -= cached.map_or(0, |_| size);
            let is_dirty = cached.is_some() || offset < free.clean_from;
            drop(free);
            let block = Block { pool: self, offset, size };
            match (contents, is_dirty) {
                (Contents::Zeros, true) => block.region().slice(0..len).zero(),
                (Contents::Dense, false) => {
                    memory::populate_with_huge_pages(block.region().slice(0..len))
                }
                _ => {}
            }
            return Ok(block);
        }
    }

    /// Evicts some blocks that have lain unused since the last trim. True if later trims may evict more.
    pub fn trim(&self) -> bool {
        if !CAN_DISCARD {
            return false;
        }
        self.free.lock().unwrap().trim_credit += TRIMMED;
        while self.evict(|free, age, size| {
            let is_due = free.cached_bytes > LEAST_CACHED && age < free.frees_at_trim;
            let credit = free.trim_credit.checked_sub(size);
            free.trim_credit = if is_due { credit.unwrap_or(free.trim_credit) } else { 0 };
            is_due && credit.is_some()
        }) {}
        let mut free = self.free.lock().unwrap();
        free.frees_at_trim = free.frees;
        free.cached_bytes > LEAST_CACHED
    }

    pub fn has_surplus(&self) -> bool {
        CAN_DISCARD && self.free.lock().unwrap().cached_bytes > LEAST_CACHED
    }

    /// Evicts the oldest cached block, if there is one and `is_due` says so of its age and size.
    fn evict(&self, is_due: impl FnOnce(&mut FreeSpace, u64, usize) -> bool) -> bool {
        let mut free = self.free.lock().unwrap();
        let fronts =
            free.cached.iter().zip(0..).filter_map(|(all, at)| Some((all.front()?.age, at)));
        let Some((age, class)) = fronts.min() else { return false };
        if !is_due(&mut free, age, 1 << class) {
            return false;
        }
        let Cached { offset, .. } = free.cached[class].pop_front().expect("it was just seen");
        free.cached_bytes -= 1 << class;
        drop(free);
        self.clear(offset, class);
        true
    }

    /// Gives a block that nobody uses to the buddy system.
    fn clear(&self, mut offset: usize, mut class: usize) {
        let page = rustix::param::page_size();
        let wipe = |offset: usize, size: usize| {
            // SAFETY: nobody uses the block, and a block's regions do not outlive it.
            let discard = || unsafe { memory::discard(self.file(), offset, size) };
            if CAN_DISCARD && (size < page || discard().is_err()) {
                self.whole().slice(offset..offset + size).zero();
            }
        };
        wipe(offset, 1 << class);
        let mut free = self.free.lock().unwrap();
        if !CAN_DISCARD {
            // To zero it now would give memory, for good, to pages that were never touched.
            free.clean_from = free.clean_from.max(offset + (1 << class));
        }
        while free.buddies[class].remove(&(offset ^ 1 << class)) {
            (offset, class) = (offset & !(1 << class), class + 1);
            if 1 << class == page {
                wipe(offset, page);
            }
        }
        free.buddies[class].insert(offset);
    }
}

impl FreeSpace {
    /// Takes a block from the buddy system.
    fn split(&mut self, class: usize) -> Option<usize> {
        let (larger, offset) =
            (class..CLASSES).find_map(|at| Some((at, self.buddies[at].pop_first()?)))?;
        for half in class..larger {
            self.buddies[half].insert(offset + (1 << half));
        }
        Some(offset)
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
        let mut free = pool.free.lock().unwrap();
        free.used_bytes -= size;
        if size > MOST_CACHED {
            drop(free);
            return pool.clear(offset, size.ilog2() as usize);
        }
        let age = free.frees;
        free.cached[size.ilog2() as usize].push_back(Cached { offset, age });
        (free.frees, free.cached_bytes) = (age + 1, free.cached_bytes + size);
        let is_full = free.cached_bytes > MOST_CACHED;
        drop(free);
        while is_full && pool.evict(|free, _, _| free.cached_bytes > MOST_CACHED) {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool() -> &'static Pool {
        Box::leak(Box::new(Pool::new(1).unwrap()))
    }

    fn dirty(pool: &'static Pool, len: usize) -> Block {
        let block = pool.allocate(len, Contents::Zeros, Claimant::User).unwrap();
        assert!(block.region().slice(0..len).read(|bytes| bytes.iter().all(|&byte| byte == 0)));
        block.region().slice(0..len).write(&vec![1; len]);
        block
    }

    fn resident(pool: &Pool) -> usize {
        rustix::fs::fstat(pool.file()).unwrap().st_blocks as usize * 512
    }

    #[test]
    fn to_free_a_large_block_touches_none_of_it_and_its_parts_then_hold_zeros() {
        let pool = pool();
        let large = pool.allocate(2 * MOST_CACHED, Contents::Zeros, Claimant::User).unwrap();
        let offset = large.offset;
        large.region().slice(0..100).write(&[1; 100]);
        drop(large);
        assert!(resident(pool) < MOST_CACHED);
        let _below = pool.allocate(MOST_CACHED, Contents::Any, Claimant::User).unwrap();
        let part = pool.allocate(MOST_CACHED / 2 + 1, Contents::Zeros, Claimant::User).unwrap();
        assert_eq!(part.offset, offset);
        assert!(part.region().slice(0..100).read(|bytes| bytes == [0; 100]));
    }

    #[test]
    #[cfg_attr(unisono_portable, ignore = "memory is not given back")]
    fn a_block_in_use_outlasts_an_older_and_larger_one() {
        let pool = pool();
        drop(pool.allocate(200 << 20, Contents::Any, Claimant::User));
        drop(dirty(pool, 1 << 20));
        assert_eq!(resident(pool), 1 << 20);
    }

    #[test]
    #[cfg_attr(unisono_portable, ignore = "memory is not given back")]
    fn trims_return_blocks_of_every_size_and_what_is_reused_holds_zeros() {
        let (pool, mut random) = (pool(), fastrand::Rng::with_seed(1));
        for _ in 0..2 {
            let mut len = || 1 << random.u32(7..17);
            drop(Vec::from_iter((0..1000).map(|_| dirty(pool, len()))));
            assert!(resident(pool) > 8 << 20);
            while pool.trim() {}
            assert!(resident(pool) < 2 * LEAST_CACHED, "{}", resident(pool));
        }
    }
}
