//! Ordered sets of ranks.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result};

/// An ordered set of the job's ranks. Clones are cheap.
///
/// Take one from [`Communicator::group`](crate::Communicator::group), reshape it without any
/// communication, and give it to [`Communicator::create`](crate::Communicator::create).
///
/// ```
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let (everyone, last) = (world.group(), world.size() - 1);
/// let leader = everyone.include(&[last])?;
/// let leader_first = leader.union(&everyone);
/// assert_eq!(everyone.translate(last, &leader_first), Some(0));
/// assert_eq!(everyone.difference(&leader), everyone.exclude(&[last])?);
/// # world.finalize().await }
/// ```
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

    /// The rank in `other` of this group's `rank`, if it is a member of both.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other.rank_of(*self.world_ranks().get(rank)?)
    }

    /// The members with these `ranks`, in that order.
    ///
    /// # Errors
    /// If a rank is out of range or listed twice.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        let size = self.size();
        let mut is_listed = vec![false; size];
        for &rank in ranks {
            let cause = match is_listed.get_mut(rank).map(|seen| std::mem::replace(seen, true)) {
                Some(false) => continue,
                Some(true) => format!("rank {rank} is listed twice"),
                None => format!("rank {rank} is out of range: the group has {size} ranks"),
            };
            return Err(Error::invalid(cause));
        }
        Ok(self.pick(ranks.iter().copied()))
    }

    /// The members without these `ranks`, in their present order.
    ///
    /// # Errors
    /// If a rank is out of range or listed twice.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// This group's members, and then the rest of `other`'s.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        Self::new([self.world_ranks(), other.difference(self).world_ranks()].concat())
    }

    /// The members that are also in `other`, in this group's order.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.pick((0..self.size()).filter(|&rank| self.translate(rank, other).is_some()))
    }

    /// The members that are not in `other`, in this group's order.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        self.pick((0..self.size()).filter(|&rank| self.translate(rank, other).is_none()))
    }

    /// As [`include`](Self::include), for `ranks` that are known to be in range and distinct.
    pub(crate) fn pick(&self, ranks: impl IntoIterator<Item = usize>) -> Self {
        Self::new(ranks.into_iter().map(|rank| self.world_ranks()[rank]).collect())
    }
}

/// Groups are equal if they have the same members in the same order.
impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.world_ranks() == other.world_ranks()
    }
}

impl Eq for Group {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_operations_keep_the_first_groups_order() {
        let (first, second) = (Group::new(vec![5, 1, 3]), Group::new(vec![3, 0, 5]));
        assert_eq!(first.union(&second).world_ranks(), [5, 1, 3, 0]);
        assert_eq!(first.intersection(&second).world_ranks(), [5, 3]);
        assert_eq!(first.difference(&second).world_ranks(), [1]);
        assert_eq!(first.include(&[2, 0]).unwrap().world_ranks(), [3, 5]);
        assert_eq!(first.exclude(&[1]).unwrap().world_ranks(), [5, 3]);
        let translated = [0, 1, 2, 3].map(|rank| first.translate(rank, &second));
        assert_eq!(translated, [Some(2), None, Some(0), None]);
    }

    #[test]
    fn a_bad_list_of_ranks_is_refused() {
        let group = Group::new(vec![0, 1]);
        assert_eq!(group.include(&[1, 1]).unwrap_err().to_string(), "rank 1 is listed twice");
        assert!(group.exclude(&[2]).unwrap_err().to_string().contains("rank 2 is out of range"));
    }
}
