//! The neighbour collectives put each block where MPI says.

use bytemuck::cast_slice;

use super::case::elements;
use crate::collective::{Call, Counts, Neighbors, Pairing};
use crate::element::ElementType;
use crate::sim::Simulation;
use crate::sim::clock::scramble;
use crate::sim::rank::Memory;
use crate::wire::Kind::{self, *};

/// A block's sender, and its place among that rank's blocks.
type Label = [usize; 2];

const UNTOUCHED: Label = [usize::MAX; 2];

/// `origins` has, for each rank, the label that each of its blocks should end with.
fn check(kind: Kind, graph: &[Neighbors], origins: &[Vec<Label>]) {
    let block = |[rank, place]: Label| match kind {
        NeighborAllgather if rank != usize::MAX => vec![[rank, 0]; 2],
        NeighborAlltoallv => vec![[rank, place]; (rank ^ place) % 3],
        _ => vec![[rank, place]; 2],
    };
    // Ranks share hosts, but never meet there: a step would stall on the rank that takes no part.
    let placement = (0..=graph.len() as u32).map(|rank| rank % 2).collect();
    let outcome = Simulation { placement, ..Simulation::new(0, 1) }.run(async |rank| {
        let Some(neighbors) = graph.get(rank.number).cloned() else { return Ok(()) };
        let sent = if kind == NeighborAllgather { 1 } else { neighbors.destinations.len() };
        let sent: Vec<_> = (0..sent).map(|place| block([rank.number, place])).collect();
        let expected: Vec<_> = origins[rank.number].iter().map(|&label| block(label)).collect();
        let [input, output] =
            [sent.concat(), vec![UNTOUCHED; expected.concat().len()]].map(|data| {
                let region = rank.allocate(size_of_val(&data[..]), Memory::Private);
                region.write(cast_slice(&data));
                region
            });
        let mut counts = Counts { neighbors, ..Counts::default() };
        if kind == NeighborAlltoallv {
            [counts.send, counts.recv] =
                [&sent, &expected].map(|all| all.iter().map(Vec::len).collect());
        }
        let call = Call::new(kind, ElementType::of::<Label>(), input, output);
        rank.call(&Call { counts: Some(Box::new(counts)), ..call }, None).await?;
        assert_eq!(elements::<Label>(output), expected.concat(), "{kind:?} on {graph:?}");
        Ok(())
    });
    outcome.unwrap();
}

fn check_all_kinds(graph: &[Neighbors], origins: &[Vec<Label>]) {
    for kind in [NeighborAllgather, NeighborAlltoall, NeighborAlltoallv] {
        check(kind, graph, origins);
    }
}

#[test]
fn on_a_grid_what_is_sent_downwards_arrives_from_above() {
    for (rows, columns) in [(1, 1), (1, 2), (2, 2), (2, 3), (4, 1), (3, 4)] {
        for periodic in [false, true] {
            let along = |at: usize, size: usize| {
                [(at > 0, at + size - 1), (at + 1 < size, at + 1)]
                    .map(|(inside, to)| (inside || periodic).then_some(to % size))
            };
            let around = |rank: usize| {
                let (row, column) = (rank / columns, rank % columns);
                let vertical = along(row, rows).map(|row| Some(row? * columns + column));
                let horizontal = along(column, columns).map(|column| Some(row * columns + column?));
                let ranks = [vertical, horizontal].concat();
                Neighbors { sources: ranks.clone(), destinations: ranks, pairing: Pairing::Grid }
            };
            let graph: Vec<_> = (0..rows * columns).map(around).collect();
            let origins = graph.iter().map(|neighbors| {
                let sources = neighbors.sources.iter().enumerate();
                sources
                    .map(|(place, from)| from.map_or(UNTOUCHED, |from| [from, place ^ 1]))
                    .collect()
            });
            check_all_kinds(&graph, &origins.collect::<Vec<_>>());
        }
    }
}

#[test]
fn on_a_graph_repeated_edges_and_loops_pair_in_order() {
    for seed in 0..40 {
        let ranks = 1 + seed % 7;
        let (mut graph, mut origins) = (vec![Neighbors::default(); ranks], vec![Vec::new(); ranks]);
        for edge in 0..4 * seed {
            let random = scramble((seed << 16 | edge) as u64) as usize;
            let (from, to) = (random % ranks, (random >> 32) % ranks);
            origins[to].push([from, graph[from].destinations.len()]);
            graph[from].destinations.push(Some(to));
            graph[to].sources.push(Some(from));
        }
        check_all_kinds(&graph, &origins);
    }
}
