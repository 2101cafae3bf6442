//! The algorithms against a serial reference, and against their stated costs.

mod case;
mod costs;
mod failures;
mod hosts;
mod messages;
mod neighbors;
mod sparse;

use crate::collective::{Algorithm, select};
use crate::wire::Kind::{self, *};

const KINDS: [Kind; 15] = [
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Gatherv,
    Scatterv,
    Allgatherv,
    Alltoallv,
];

/// Every message algorithm, with each kind that it serves.
fn message_algorithms() -> impl Iterator<Item = (Kind, Algorithm)> {
    let of_kind =
        |kind| select::candidates(kind).iter().map(move |&(algorithm, _)| (kind, algorithm));
    KINDS.into_iter().flat_map(of_kind)
}
