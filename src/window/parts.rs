//! What a window's handles and its service both know: where each part is, and what has gone wrong.
//!
//! # Invariant W (windows)
//!
//! A part's block stays allocated until every rank on its host has died or has said that it lets go.
//! A rank says so only once its last handle and guard are gone, and touches no other's part after
//! that. Its own block, and its mappings of the others, live as long as the window's actor.
//!
//! A part in private memory is touched only by its own rank's service, and only while it is attached.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use super::claims::Claims;
use super::memory::{Memory, WORD};
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;

/// The claims get whole pairs of cache lines, so that locking disturbs no element.
const ALIGN: usize = 128;
/// The most bytes that a rank's unfinished operations on one window may keep.
const MAX_BACKLOG: usize = 1 << 30;
/// What an operation counts for, besides its copy of the data.
const OVERHEAD: usize = 1 << 10;
pub(super) const MAX_OPERATIONS: usize = MAX_BACKLOG / OVERHEAD;

pub(super) struct Parts {
    by_rank: Box<[Part]>,
    pub private: Option<Private>,
    pub are_all_near: bool,
    /// Why no operation may start.
    pub refusal: OnceLock<Error>,
    /// Whether every rank is known to have called `free`.
    pub is_freed: AtomicBool,
    backlog: AtomicUsize,
    /// The first operation since the last flush that was refused, and whose request was dropped.
    unheeded: Mutex<Option<Error>>,
    has_unheeded: AtomicBool,
}

pub(super) struct Part {
    /// In bytes.
    pub len: usize,
    /// Where its first byte is among the words of its [`Memory`], or its address if it is private.
    pub start: usize,
    /// `None` if it is on another host, or private.
    pub near: Option<Near>,
    /// Why its rank is no more.
    pub loss: OnceLock<Error>,
}

/// A part on this host.
pub(super) struct Near {
    claims: NonNull<[AtomicU64]>,
    data: NonNull<[AtomicU64]>,
}

// SAFETY: the pointers stand for shared references to atomics.
unsafe impl Send for Near {}
// SAFETY: as for `Send`.
unsafe impl Sync for Near {}

/// This rank's part, if it is not in shared memory.
pub(super) struct Private {
    /// It has no data, and nobody stakes a claim in it.
    pub header: Near,
    /// The first address of each stretch, and its end.
    pub attached: Mutex<BTreeMap<usize, usize>>,
}

impl Private {
    /// Shows `access` the words that hold `bytes`, and where those start in them, if they are attached.
    pub fn reach(&self, bytes: Range<usize>, access: impl FnOnce(Memory<'_>, usize)) -> bool {
        let attached = self.attached.lock().unwrap();
        let first = attached.range(..=bytes.start).next_back().map(|(_, &end)| end);
        let mut ends =
            std::iter::successors(first, |end| attached.get(end).copied().filter(|it| it > end));
        let is_attached = ends.any(|end| bytes.end <= end);
        if is_attached {
            let (first, count) =
                (bytes.start / WORD, bytes.end.div_ceil(WORD) - bytes.start / WORD);
            // SAFETY: whoever attached the bytes keeps them, and a word lies within one page. The
            // other bytes of a word at the edge are left as they are, atomically.
            let words = unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(first * WORD), count)
            };
            access(Memory(words), bytes.start % WORD);
        }
        is_attached
    }
}

impl Near {
    pub fn header_len(local_ranks: usize) -> usize {
        (Claims::words_for(local_ranks) * WORD).next_multiple_of(ALIGN)
    }

    /// `None` unless both are aligned.
    ///
    /// # Safety
    /// They are a part's header and the whole words of its data, and the result is used as W allows.
    pub unsafe fn new(header: Region, data: Region, local_ranks: usize) -> Option<Self> {
        let words = |bytes: Region, count| {
            let start = NonNull::new(bytes.get(0..count * WORD)?.as_ptr().cast::<AtomicU64>())?;
            start.is_aligned().then(|| NonNull::slice_from_raw_parts(start, count))
        };
        Some(Self {
            claims: words(header, Claims::words_for(local_ranks))?,
            data: words(data, data.len() / WORD)?,
        })
    }

    #[inline(always)]
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: by W the words are allocated, and every access to them is atomic.
        Memory(unsafe { self.data.as_ref() })
    }

    pub fn claims(&self) -> Claims<'_> {
        // SAFETY: as in `memory`.
        Claims::new(unsafe { self.claims.as_ref() })
    }
}

/// An unfinished operation's share of the limit on them.
pub(super) struct Permit(Arc<Parts>, usize);

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.backlog.fetch_sub(self.1, Relaxed);
    }
}

impl Parts {
    pub fn new(by_rank: Box<[Part]>, private: Option<Private>) -> Arc<Self> {
        Arc::new(Self {
            are_all_near: by_rank.iter().all(|part| part.near.is_some()),
            by_rank,
            private,
            refusal: OnceLock::new(),
            is_freed: AtomicBool::new(false),
            backlog: AtomicUsize::new(0),
            unheeded: Mutex::new(None),
            has_unheeded: AtomicBool::new(false),
        })
    }

    #[inline(always)]
    pub fn of(&self, rank: usize) -> &Part {
        &self.by_rank[rank]
    }

    /// The part of this rank, whose number is `rank`.
    pub fn own(&self, rank: usize) -> &Near {
        let private = self.private.as_ref().map(|private| &private.header);
        private.or(self.of(rank).near.as_ref()).expect("a rank is on its own host")
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.refusal.get().map_or(Ok(()), |why| Err(why.clone()))
    }

    /// `rank`'s part, if an operation on it may start.
    #[inline(always)]
    pub fn reach(&self, rank: usize) -> Result<&Part> {
        let part = self.by_rank.get(rank).ok_or_else(|| self.no_such(rank))?;
        self.check()?;
        part.loss.get().map_or(Ok(part), |why| Err(why.clone()))
    }

    #[cold]
    fn no_such(&self, rank: usize) -> Error {
        let size = self.by_rank.len();
        Error::invalid(format!("target {rank} is out of range: the window has {size} ranks"))
    }

    /// Admits an operation that keeps `copied` bytes of its own. The last one in may be of any size.
    pub fn admit(self: &Arc<Self>, copied: usize) -> Result<Permit> {
        let permit = Permit(self.clone(), OVERHEAD + copied);
        if self.backlog.fetch_add(permit.1, Relaxed) >= MAX_BACKLOG {
            let cause = "this rank's unfinished operations on the window are at their limit of \
                         1 GiB, at 1 KiB each and their data: flush more often";
            return Err(Error::new(ErrorKind::Limit, cause));
        }
        Ok(permit)
    }

    pub fn note_unheeded(&self, error: Error) {
        let mut unheeded = self.unheeded.lock().unwrap();
        unheeded.get_or_insert(error);
        self.has_unheeded.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn take_unheeded(&self) -> Option<Error> {
        if !self.has_unheeded.load(Relaxed) {
            return None;
        }
        let mut unheeded = self.unheeded.lock().unwrap();
        self.has_unheeded.store(false, Relaxed);
        unheeded.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_operations_are_refused_until_some_end() {
        let parts = Parts::new(Box::default(), None);
        let huge = parts.admit(4 * MAX_BACKLOG).unwrap();
        assert_eq!(parts.admit(0).err().map(|error| error.kind()), Some(ErrorKind::Limit));
        drop(huge);
        let admitted: Vec<_> = std::iter::from_fn(|| parts.admit(1 << 20).ok()).collect();
        assert_eq!(admitted.len(), 1024);
    }
}
