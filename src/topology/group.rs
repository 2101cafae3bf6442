//! Ordered sets of ranks.

use std::collections::HashMap;
use std::sync::Arc;

/// An ordered set of the job's ranks. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Group(Arc<Members>);

#[derive(Debug)]
struct Members {
    world_ranks: Vec<usize>,
    /// The inverse of `world_ranks`; `None` if that is `0..len`.
    ranks: Option<HashMap<usize, usize>>,
}

impl Group {
    /// `world_ranks` must be distinct.
    pub(crate) fn new(world_ranks: Vec<usize>) -> Self {
        let pairs = || world_ranks.iter().copied().zip(0..);
        let ranks = pairs().any(|(world, rank)| world != rank).then(|| pairs().collect());
        Self(Arc::new(Members { world_ranks, ranks }))
    }

    /// The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.world_ranks.len()
    }

    /// Each member's rank in the world, in order.
    #[inline]
    pub fn world_ranks(&self) -> &[usize] {
        &self.0.world_ranks
    }

    /// The rank in this group of the world's rank `world_rank`, if it is a member.
    #[inline]
    pub fn rank_of(&self, world_rank: usize) -> Option<usize> {
        match &self.0.ranks {
            None => (world_rank < self.size()).then_some(world_rank),
            Some(ranks) => ranks.get(&world_rank).copied(),
        }
    }
}
