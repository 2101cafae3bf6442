//! A power of two of the ranks, for the algorithms that pair ranks by the bits of their numbers.
//!
//! With `q` the largest power of two that fits, the first `2(p − q)` ranks form twins. One of each
//! takes a corner of the cube for both. Twins are adjacent, so corners are in rank order.

use crate::collective::model::{Cost, Shape};
use crate::error::Result;
use crate::link::{Combiner, Link};
use crate::region::Region;

pub(super) struct Hypercube {
    pub dimensions: u32,
    twins: usize,
    /// A rank that is sure to have a corner.
    root: usize,
    /// The corner that this rank or its twin takes.
    pub corner: usize,
    pub twin: Option<usize>,
}

impl Hypercube {
    pub fn new(link: &impl Link, root: usize) -> Self {
        let (rank, dimensions) = (link.rank(), link.size().ilog2());
        let twins = link.size() - (1 << dimensions);
        let twin = (rank < 2 * twins).then_some(rank ^ 1);
        let cube = Self { dimensions, twins, root, corner: 0, twin };
        Self { corner: cube.corner_of(rank), ..cube }
    }

    pub fn corner_of(&self, rank: usize) -> usize {
        if rank < 2 * self.twins { rank / 2 } else { rank - self.twins }
    }

    pub fn rank_at(&self, corner: usize) -> usize {
        match corner {
            _ if corner >= self.twins => corner + self.twins,
            _ if corner == self.root / 2 => self.root,
            _ => 2 * corner,
        }
    }

    /// The rank across `dimension` from this one.
    pub fn partner(&self, dimension: u32) -> usize {
        self.rank_at(self.corner ^ 1 << dimension)
    }

    /// Combines twins' inputs in `work`. A rank with a corner learns where its operand now is.
    pub async fn enter(
        &self,
        link: &impl Link,
        combiner: &Combiner,
        input: Region,
        work: Region,
    ) -> Result<Option<Region>> {
        let Some(twin) = self.twin else { return Ok(Some(input)) };
        if self.rank_at(self.corner) == twin {
            link.send_to_reduce(combiner, input, twin).await.map(|()| None)
        } else {
            link.recv_reduce(combiner, link.merge(twin, input, work)).await.map(|()| Some(work))
        }
    }

    /// Hands `result` from each corner to its twin.
    pub async fn leave(&self, link: &impl Link, result: Region) -> Result<()> {
        match self.twin {
            Some(twin) if self.rank_at(self.corner) == twin => link.recv(result, twin).await,
            Some(twin) => link.send(result, twin).await,
            None => Ok(()),
        }
    }
}

/// `log₂ q`
pub(super) fn dimensions(shape: &Shape) -> f64 {
    f64::from(shape.ranks.ilog2())
}

pub(super) fn enter_cost(shape: &Shape) -> Cost {
    if shape.ranks.is_power_of_two() { Cost::default() } else { Cost::reducing(1.0, shape.total) }
}

pub(super) fn leave_cost(shape: &Shape) -> Cost {
    Cost { work: 0.0, ..enter_cost(shape) }
}
