//! The words in shared memory through which the ranks of a host take a part's lock unaided.
//!
//! Each has a word for its own claims, and the [keeper](super::protocol) has one for what it has
//! granted. A party writes its word and then reads the others, so of two that conflict at least one
//! sees the other (Dekker). A rank that sees a conflict backs out and joins the keeper's queue. Since
//! no word has two owners, the keeper can tell what a dead rank held.

use std::sync::atomic::Ordering::SeqCst;

use crate::sys::sync::AtomicU64;

/// A word counts shared claims in its low bits, and exclusive ones from here.
const EXCLUSIVE: u64 = 1 << 40;
/// In the keeper's word: it has a queue, which nobody may pass.
const QUEUED: u64 = 1 << 62;
/// In a rank's word: it has given up all its claims, whatever the counts say.
const VOID: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Shared,
    Exclusive,
}

impl Mode {
    pub(super) fn excludes(self, other: Self) -> bool {
        self == Self::Exclusive || other == Self::Exclusive
    }

    fn count(self) -> u64 {
        if self == Self::Shared { 1 } else { EXCLUSIVE }
    }

    fn is_barred_by(self, word: u64) -> bool {
        let least_conflict = if self == Self::Shared { EXCLUSIVE } else { 1 };
        (least_conflict..VOID).contains(&word)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Claims<'a> {
    keeper: &'a AtomicU64,
    /// By local rank.
    ranks: &'a [AtomicU64],
}

impl<'a> Claims<'a> {
    pub fn words_for(local_ranks: usize) -> usize {
        1 + local_ranks
    }

    pub fn new(words: &'a [AtomicU64]) -> Self {
        Self { keeper: &words[0], ranks: &words[1..] }
    }

    /// Whether a claim is worth staking.
    pub fn look_free(self, mode: Mode) -> bool {
        !mode.is_barred_by(self.keeper.load(SeqCst)) && self.barring(mode).next().is_none()
    }

    /// Whether `local` now holds the lock. If not, it must [`withdraw`](Self::withdraw) the claim.
    pub fn stake(self, local: usize, mode: Mode) -> bool {
        let own = self.ranks[local].fetch_add(mode.count(), SeqCst);
        own & VOID == 0
            && !mode.is_barred_by(own)
            && !mode.is_barred_by(self.keeper.load(SeqCst))
            && self.barring(mode).all(|other| other == local)
    }

    /// True if the keeper must be told.
    #[must_use]
    pub fn withdraw(self, local: usize, mode: Mode) -> bool {
        self.ranks[local].fetch_sub(mode.count(), SeqCst);
        self.keeper.load(SeqCst) & QUEUED != 0
    }

    /// Gives up all of `local`'s claims for good. True if the keeper must be told.
    #[must_use]
    pub fn renounce(self, local: usize) -> bool {
        let had_claims = self.ranks[local].fetch_or(VOID, SeqCst) != 0;
        had_claims && self.keeper.load(SeqCst) & QUEUED != 0
    }

    /// The local ranks whose claims conflict with `mode`.
    pub fn barring(self, mode: Mode) -> impl Iterator<Item = usize> {
        (0..self.ranks.len()).filter(move |&local| self.is_barring(local, mode))
    }

    pub fn is_barring(self, local: usize, mode: Mode) -> bool {
        mode.is_barred_by(self.ranks[local].load(SeqCst))
    }

    /// Writes the keeper's word.
    pub fn publish(self, granted: Option<Mode>, has_queue: bool) {
        let queued = if has_queue { QUEUED } else { 0 };
        self.keeper.store(granted.map_or(0, Mode::count) | queued, SeqCst);
    }
}
