//! The neighbour collectives (MPI 4.1, section 8.6): one message along each edge, all at once.
//!
//! Cost: `d(α + bβ)` with `d` neighbours. Only neighbours wait for each other.

use super::{Partition, keep};
use crate::collective::{Call, Neighbors, Pairing};
use crate::error::{Error, ErrorKind, Result};
use crate::link::Link;
use crate::wire::Kind;

/// The listed ranks with their blocks' numbers, in the order in which the receivers expect them.
fn outgoing(neighbors: &Neighbors) -> impl Iterator<Item = (usize, usize)> {
    let swap = usize::from(neighbors.pairing == Pairing::Grid);
    let blocks = (0..neighbors.destinations.len()).map(move |index| index ^ swap);
    blocks.filter_map(|block| Some((block, neighbors.destinations[block]?)))
}

fn incoming(neighbors: &Neighbors) -> impl Iterator<Item = (usize, usize)> {
    neighbors.sources.iter().enumerate().filter_map(|(block, from)| Some((block, (*from)?)))
}

pub(in crate::collective) async fn exchange(link: &impl Link, call: &Call) -> Result<()> {
    let neighbors = &call.counts.as_ref().expect("a neighbour collective has neighbours").neighbors;
    let (sent, received) = match call.kind {
        Kind::NeighborAlltoallv => {
            (Partition::sent(call, 0), Partition::received(call, call.output, 0))
        }
        _ => (
            Partition::even(call.input.len(), 1, neighbors.destinations.len()),
            Partition::even(call.output.len(), 1, neighbors.sources.len()),
        ),
    };
    let into = |block| received.block(call.output, block);
    let data = |block| match call.kind {
        Kind::NeighborAllgather => call.input,
        _ => sent.block(call.input, block),
    };

    let is_loop = |&(_, rank): &(usize, usize)| rank == link.rank();
    let loops_out = || outgoing(neighbors).filter(is_loop);
    let loops_in = || incoming(neighbors).filter(is_loop);
    if loops_out().count() != loops_in().count() {
        let cause = "this rank is not its own source as often as its own destination";
        return Err(Error::new(ErrorKind::Mismatch, cause));
    }
    for ((source, _), (target, _)) in loops_out().zip(loops_in()) {
        keep(link, into(target), data(source)).await?;
    }

    let receives = incoming(neighbors).filter(|edge| !is_loop(edge));
    let sends = outgoing(neighbors).filter(|edge| !is_loop(edge));
    let receives = receives.map(|(block, from)| link.recv(into(block), from));
    let sends = sends.map(|(block, to)| link.send(data(block), to));
    // No limit: in a graph of any shape, holding one transfer back could close a cycle of waits.
    link.fan(usize::MAX, receives.chain(sends)).await
}
