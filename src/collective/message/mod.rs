//! Collectives made of messages, one algorithm to a file.
//!
//! Each file's heading states its costs in the terms of [`model`](super::model): `p` ranks, a
//! vector of `n` bytes, blocks of `b` bytes, and `L = ⌈log₂ p⌉`. An algorithm may assume two ranks
//! or more, and leaves partial results for [`run`] to finish.

mod blocks;
mod hypercube;
mod tree;

pub(super) mod all_operands;
pub(super) mod binomial;
pub(super) mod bruck;
pub(super) mod circulant;
pub(super) mod dissemination;
pub(super) mod linear;
pub(super) mod neighbors;
pub(super) mod pairwise;
pub(super) mod pipeline;
pub(super) mod rabenseifner;
pub(super) mod recursive_doubling;
pub(super) mod recursive_halving;
pub(super) mod ring;
pub(super) mod scatter_allgather;

pub(super) use blocks::Partition;

use super::{Algorithm, Call};
use crate::error::{Error, ErrorKind, Result};
use crate::link::{Combiner, Link};
use crate::op::OperatorCode;
use crate::region::Region;
use crate::wire::Kind;

/// How many transfers a rank keeps under way when it has one for every other rank: enough to hide
/// their latency, and few enough not to flood a receiver.
pub(super) const FAN: usize = 32;

/// Carries out `call` with `algorithm`, which must apply. The inputs hold the values of `ranks`
/// ranks between them, which is more than the link has if they are sums over hosts.
pub(super) async fn run(
    link: &impl Link,
    call: &Call,
    algorithm: Algorithm,
    ranks: usize,
) -> Result<()> {
    dispatch(link, call, algorithm).await?;
    let folded = match call.kind {
        Kind::Allreduce | Kind::ReduceScatter => ranks,
        Kind::Reduce if link.rank() == call.root => ranks,
        Kind::Scan => link.rank() + 1,
        Kind::Exscan if link.rank() > 0 => link.rank(),
        _ => return Ok(()),
    };
    // Only these take a pass over the data. Pacing the rest would make them pause for nothing.
    if folded == 1 || call.operator().code == OperatorCode::AVERAGE {
        let finish = |part| call.operator().finish(call.output.slice(part), folded);
        link.paced(call.output.len(), call.element.size, finish).await;
    }
    Ok(())
}

async fn dispatch(link: &impl Link, call: &Call, algorithm: Algorithm) -> Result<()> {
    use {Algorithm::*, Kind::*};
    match (call.kind, algorithm) {
        (Exscan, _) if link.size() == 1 => Ok(()),
        _ if link.size() == 1 => keep(link, call.output, call.input).await,
        (Barrier, Dissemination) => dissemination::barrier(link).await,
        (Bcast, Binomial) => binomial::bcast(link, call).await,
        (Bcast, Pipeline) => pipeline::bcast(link, call).await,
        (Bcast, ScatterAllgather) => scatter_allgather::bcast(link, call).await,
        (Reduce, Binomial) => binomial::reduce(link, call).await,
        (Reduce, Pipeline) => pipeline::reduce(link, call).await,
        (Reduce, Rabenseifner) => rabenseifner::reduce(link, call).await,
        (Allreduce, RecursiveDoubling) => recursive_doubling::allreduce(link, call).await,
        (Allreduce, Bruck) => bruck::allreduce(link, call).await,
        (Allreduce, Rabenseifner) => rabenseifner::allreduce(link, call).await,
        (Allreduce, Ring) => ring::allreduce(link, call).await,
        (Allreduce, Circulant) => circulant::allreduce(link, call).await,
        (ReduceScatter, Pairwise) => pairwise::reduce_scatter(link, call).await,
        (ReduceScatter, Circulant) => circulant::reduce_scatter(link, call).await,
        (ReduceScatter, RecursiveHalving) => recursive_halving::reduce_scatter(link, call).await,
        (Scan, RecursiveDoubling) => recursive_doubling::scan(link, call).await,
        (Scan, Pipeline) => pipeline::scan(link, call).await,
        (Exscan, RecursiveDoubling) => recursive_doubling::exscan(link, call).await,
        (Exscan, Pipeline) => pipeline::exscan(link, call).await,
        (Gather, Binomial) => binomial::gather(link, call).await,
        (Gather | Gatherv, Linear) => linear::gather(link, call).await,
        (Scatter, Binomial) => binomial::scatter(link, call).await,
        (Scatter | Scatterv, Linear) => linear::scatter(link, call).await,
        (Allgather | Allgatherv, Ring) => ring::allgather(link, call).await,
        (Allgather | Allgatherv, Bruck) => bruck::allgather(link, call).await,
        (Alltoall, Bruck) => bruck::alltoall(link, call).await,
        (Alltoall | Alltoallv, Pairwise) => pairwise::alltoall(link, call).await,
        (kind, _) => unreachable!("{algorithm} was chosen for {}", kind.name()),
    }
}

/// The operator of `call`, ready for messages of up to `longest` bytes.
fn combiner(link: &impl Link, call: &Call, longest: usize) -> Result<Combiner> {
    Combiner::new(link, call.operator(), call.element.size, longest)
}

/// Delivers the block that a rank sends to itself, checking its length as a message's would be.
async fn keep(link: &impl Link, into: Region, data: Region) -> Result<()> {
    let (sent, expected) = (data.len(), into.len());
    if sent != expected {
        let cause = format!("this rank sends itself {sent} bytes, but expects {expected}");
        return Err(Error::new(ErrorKind::Mismatch, cause));
    }
    link.copy(into, data).await;
    Ok(())
}

/// 1, 2, 4 and so on, below `limit`.
fn doublings(limit: usize) -> impl Iterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|power| 1 << power)
}
