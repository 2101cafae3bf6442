//! A set of ranks that stays small in a frame.

use serde::{Deserialize, Serialize};

/// A bit for each rank up to the highest in the set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RankSet(Vec<u8>);

impl RankSet {
    pub fn contains(&self, rank: usize) -> bool {
        self.0.get(rank / 8).is_some_and(|byte| byte >> (rank % 8) & 1 == 1)
    }

    /// False if it was there already.
    pub fn insert(&mut self, rank: usize) -> bool {
        let is_new = !self.contains(rank);
        self.0.resize(self.0.len().max(rank / 8 + 1), 0);
        self.0[rank / 8] |= 1 << (rank % 8);
        is_new
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        let bytes = self.0.iter().enumerate().filter(|(_, byte)| **byte != 0);
        bytes.flat_map(|(at, _)| at * 8..at * 8 + 8).filter(|&rank| self.contains(rank))
    }
}
