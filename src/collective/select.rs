//! Chooses among the message algorithms: the forced one if it applies, or else the cheapest.

use super::message::{
    binomial, bruck, circulant, dissemination, linear, pairwise, pipeline, rabenseifner,
    recursive_doubling, recursive_halving, ring, scatter_allgather,
};
use super::model::{Cost, Network, Shape};
use super::{Algorithm, Call};
use crate::wire::Kind;

/// An algorithm for some kind of call, and its cost where it applies.
pub(crate) type Candidate = (Algorithm, fn(&Shape) -> Option<Cost>);

/// The first of each list applies to every call. A tie goes to the earlier.
pub(crate) fn candidates(kind: Kind) -> &'static [Candidate] {
    use Algorithm::*;
    match kind {
        Kind::Barrier => &[(Dissemination, dissemination::cost)],
        Kind::Bcast => &[
            (Binomial, binomial::bcast_cost),
            (Pipeline, pipeline::bcast_cost),
            (ScatterAllgather, scatter_allgather::cost),
        ],
        Kind::Reduce => &[
            (Binomial, binomial::reduce_cost),
            (Pipeline, pipeline::reduce_cost),
            (Rabenseifner, rabenseifner::reduce_cost),
        ],
        Kind::Allreduce => &[
            (RecursiveDoubling, recursive_doubling::allreduce_cost),
            (Bruck, bruck::allreduce_cost),
            (Rabenseifner, rabenseifner::allreduce_cost),
            (Ring, ring::allreduce_cost),
            (Circulant, circulant::allreduce_cost),
        ],
        Kind::ReduceScatter => &[
            (Pairwise, pairwise::reduce_scatter_cost),
            (Circulant, circulant::reduce_scatter_cost),
            (RecursiveHalving, recursive_halving::cost),
        ],
        Kind::Scan => {
            &[(RecursiveDoubling, recursive_doubling::scan_cost), (Pipeline, pipeline::scan_cost)]
        }
        Kind::Exscan => {
            &[(RecursiveDoubling, recursive_doubling::exscan_cost), (Pipeline, pipeline::scan_cost)]
        }
        Kind::Gather | Kind::Scatter => {
            &[(Linear, linear::cost), (Binomial, binomial::blocks_cost)]
        }
        Kind::Gatherv | Kind::Scatterv => &[(Linear, linear::cost)],
        Kind::Allgather | Kind::Allgatherv => {
            &[(Ring, ring::allgather_cost), (Bruck, bruck::allgather_cost)]
        }
        Kind::Alltoall => &[(Pairwise, pairwise::alltoall_cost), (Bruck, bruck::alltoall_cost)],
        _ => &[(Pairwise, pairwise::alltoall_cost)],
    }
}

/// What all `ranks` know of `call`.
pub(crate) fn shape(call: &Call, ranks: usize) -> Shape {
    let shape = match (call.kind, &call.counts) {
        (Kind::ReduceScatter | Kind::Allgatherv, Some(counts)) => {
            let bytes = |count: usize| (count * call.element.size) as f64;
            let largest = counts.recv.iter().copied().max().unwrap_or(0);
            Shape {
                total: bytes(counts.recv.iter().sum()),
                ..Shape::of_blocks(ranks, bytes(largest))
            }
        }
        // No rank knows the others' counts.
        (_, Some(_)) => Shape::of_blocks(ranks, 0.0),
        (Kind::Gather | Kind::Allgather, None) => Shape::of_blocks(ranks, call.input.len() as f64),
        (Kind::Scatter, None) => Shape::of_blocks(ranks, call.output.len() as f64),
        (_, None) => Shape::of_vector(ranks, call.input.len() as f64),
    };
    Shape { ordered: call.is_ordered(), ..shape }
}

/// What `algorithm` costs, if it is a message algorithm that applies.
pub(crate) fn cost(algorithm: Algorithm, kind: Kind, shape: &Shape) -> Option<Cost> {
    candidates(kind).iter().find(|(name, _)| *name == algorithm).and_then(|(_, cost)| cost(shape))
}

/// The fastest algorithm in the model, and its time in seconds.
pub(crate) fn cheapest(kind: Kind, shape: &Shape, network: Network) -> (Algorithm, f64) {
    let candidates = candidates(kind).iter();
    candidates
        .filter_map(|(algorithm, cost)| Some((*algorithm, network.seconds(cost(shape)?))))
        .min_by(|(_, first), (_, second)| first.total_cmp(second))
        .expect("the first candidate always applies")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_candidate_wins_somewhere() {
        use Kind::*;
        let kinds =
            [Bcast, Reduce, Allreduce, ReduceScatter, Scan, Exscan, Gather, Allgather, Alltoall];
        for kind in kinds {
            let mut losers: Vec<_> = candidates(kind).iter().map(|(name, _)| *name).collect();
            for ranks in [2, 3, 6, 8, 64, 100] {
                for bytes in (3..30).map(|power| f64::from(1 << power)) {
                    let (winner, _) =
                        cheapest(kind, &Shape::of_vector(ranks, bytes), Network::QUIC);
                    losers.retain(|&name| name != winner);
                }
            }
            assert_eq!(losers, [], "for {kind:?}");
        }
    }
}
