//! Asks the cost model what a collective would do on a cluster that you need not have.
//!
//! The cluster has one rank on each host, and a network with 15 µs of latency and 1.5 GB/s in each
//! direction. The model is the one that chooses algorithms in a real job. Its figures, and so
//! its choices, may change between versions.
//!
//! ```
//! use unisono::cost::{Collective, estimate};
//!
//! let small = estimate(Collective::Allreduce, 1024, 8);
//! println!("{} would take {:?}", small.algorithm, small.time);
//! ```

use std::time::Duration;

use super::model::{Network, Shape};
use super::{Algorithm, select};
use crate::wire::Kind;

/// A collective that the model can [`estimate`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Collective {
    /// A barrier, which has no size.
    Barrier,
    /// A broadcast, sized by its vector.
    Bcast,
    /// A reduction to one rank, sized by its vector.
    Reduce,
    /// A reduction to all ranks, sized by its vector.
    Allreduce,
    /// An inclusive scan, sized by its vector.
    Scan,
    /// A reduce-scatter, sized by the block that each rank ends with.
    ReduceScatter,
    /// A gather, sized by the block that each rank gives.
    Gather,
    /// A scatter, sized by the block that each rank gets.
    Scatter,
    /// An allgather, sized by the block that each rank gives.
    Allgather,
    /// An all-to-all, sized by the block that one rank sends to another.
    Alltoall,
}

/// The model's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    /// The algorithm that would be chosen.
    pub algorithm: Algorithm,
    /// How long it would take: modelled, not measured.
    pub time: Duration,
}

/// Models `collective` among `ranks` ranks at a size of `bytes`, with a commutative operator.
/// Fewer than two ranks send nothing, and take no time.
///
/// The answer may change between versions, as the model does.
pub fn estimate(collective: Collective, ranks: usize, bytes: usize) -> Estimate {
    if ranks < 2 {
        return Estimate { algorithm: Algorithm::Flat, time: Duration::ZERO };
    }
    let vector = Shape::of_vector(ranks, bytes as f64);
    let blocks = Shape::of_blocks(ranks, bytes as f64);
    let (kind, shape) = match collective {
        Collective::Barrier => (Kind::Barrier, vector),
        Collective::Bcast => (Kind::Bcast, vector),
        Collective::Reduce => (Kind::Reduce, vector),
        Collective::Allreduce => (Kind::Allreduce, vector),
        Collective::Scan => (Kind::Scan, vector),
        Collective::ReduceScatter => (Kind::ReduceScatter, blocks),
        Collective::Gather => (Kind::Gather, blocks),
        Collective::Scatter => (Kind::Scatter, blocks),
        Collective::Allgather => (Kind::Allgather, blocks),
        Collective::Alltoall => (Kind::Alltoall, blocks),
    };
    let (algorithm, seconds) = select::cheapest(kind, &shape, Network::QUIC);
    Estimate { algorithm, time: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX) }
}

#[cfg(test)]
mod tests {
    use super::Collective::*;
    use super::*;

    const SIZED: [Collective; 9] =
        [Bcast, Reduce, Allreduce, Scan, ReduceScatter, Gather, Scatter, Allgather, Alltoall];

    #[test]
    fn no_step_up_in_size_loses_a_tenth_of_the_throughput() {
        for collective in SIZED {
            for ranks in [2, 3, 4, 7, 16, 33, 64, 100, 128, 1025, 8192] {
                let rate =
                    |bytes| bytes as f64 / estimate(collective, ranks, bytes).time.as_secs_f64();
                let mut bytes = 8;
                while bytes < 1 << 30 {
                    let next = bytes + bytes / 8;
                    assert!(rate(next) > 0.9 * rate(bytes), "{collective:?}, {ranks}, {bytes}");
                    bytes = next;
                }
            }
        }
    }

    #[test]
    fn a_small_allreduce_costs_a_latency_for_each_doubling() {
        let Estimate { algorithm, time } = estimate(Allreduce, 1024, 8);
        assert_eq!((algorithm, time.as_micros()), (Algorithm::RecursiveDoubling, 150));
    }

    #[test]
    fn extreme_questions_get_answers() {
        for collective in SIZED {
            assert_eq!(estimate(collective, 0, 8).time, Duration::ZERO);
            assert!(estimate(collective, 2, 0).time >= Duration::from_micros(15));
            assert!(estimate(collective, usize::MAX, usize::MAX).time > Duration::from_secs(1));
        }
    }
}
