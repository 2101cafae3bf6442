//! Breadth-first search of a graph that is spread over the ranks. At each level a rank tells the
//! owners of its frontier's neighbours, with `exchange`. Nobody knows who will send to it.
//!
//!     cargo run --release --example graph_search -- --scale 22

use std::time::Instant;

use clap::Parser;
use unisono::op::Sum;
use unisono::{BoxError, Communicator};

const DEGREE: u32 = 8;

/// Searches a random graph from several roots.
#[derive(Parser)]
struct Flags {
    /// The graph has 2^SCALE vertices
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u32).range(1..=28))]
    scale: u32,
    /// How many roots to search from
    #[arg(long, default_value_t = 16)]
    searches: u32,
    /// Only searches, and leaves out the check by one rank
    #[arg(long)]
    plain: bool,
}

/// The edges are a hash of their origins, so no rank stores any.
fn neighbours(vertex: u32, scale: u32) -> impl Iterator<Item = u32> {
    // 2⁶⁴ over the golden ratio.
    const SPREAD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..DEGREE).map(move |edge| {
        let hash = u64::from(vertex * DEGREE + edge + 1).wrapping_mul(SPREAD);
        ((hash ^ hash >> 32).wrapping_mul(SPREAD) >> (64 - scale)) as u32
    })
}

/// Marks the `vertices` that are new, lists their neighbours by owner, and counts them.
///
/// The hot loop has a function of its own, since an `async fn` keeps its variables in memory.
#[inline(never)]
fn visit(vertices: &[u32], scale: u32, is_reached: &mut [bool], outgoing: &mut [Vec<u32>]) -> u64 {
    let (size, mut found) = (outgoing.len() as u32, 0);
    for &vertex in vertices {
        let is_reached = &mut is_reached[(vertex / size) as usize];
        if !*is_reached {
            (*is_reached, found) = (true, found + 1);
            for next in neighbours(vertex, scale) {
                outgoing[(next % size) as usize].push(next);
            }
        }
    }
    found
}

/// The sum of the distances from `root`. Rank `r` owns the vertices that leave `r` modulo the size.
/// `outgoing` has an empty list for each rank, and lends its memory to one search after another.
async fn search(
    comm: &Communicator,
    scale: u32,
    root: u32,
    outgoing: &mut [Vec<u32>],
) -> unisono::Result<u64> {
    let mut is_reached = vec![false; (1 << scale) / comm.size() + 1];
    outgoing[root as usize % comm.size()].extend((comm.rank() == 0).then_some(root));
    let mut distances = 0;
    for level in 0.. {
        let arrivals = comm.exchange(outgoing.iter().enumerate().filter(|(_, it)| !it.is_empty()));
        outgoing.iter_mut().for_each(Vec::clear);
        let mut found = 0;
        for (_, vertices) in arrivals.await? {
            found += visit(&vertices, scale, &mut is_reached, outgoing);
        }
        match comm.iallreduce(found, Sum).await? {
            0 => break,
            found => distances += level * found,
        }
    }
    Ok(distances)
}

fn search_serially(scale: u32, root: u32) -> u64 {
    let (mut distances, mut queue) = (vec![None; 1 << scale], std::collections::VecDeque::new());
    queue.push_back((root, *distances[root as usize].insert(0u32)));
    while let Some((vertex, distance)) = queue.pop_front() {
        for next in neighbours(vertex, scale) {
            if distances[next as usize].is_none() {
                queue.push_back((next, *distances[next as usize].insert(distance + 1)));
            }
        }
    }
    distances.into_iter().flatten().map(u64::from).sum()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Flags { scale, searches, plain } = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let roots = (0..searches).map(|root| root % (1 << scale));
    let mut outgoing = vec![Vec::new(); world.size()];
    world.barrier().await?;
    let (start, mut sums) = (Instant::now(), Vec::new());
    for root in roots.clone() {
        sums.push(search(&world, scale, root, &mut outgoing).await?);
        if world.rank() == 0 && !plain {
            println!("  the distances from vertex {root} add up to {}", sums[sums.len() - 1]);
        }
    }
    if world.rank() == 0 {
        let (checksum, took) = (sums.iter().sum::<u64>(), start.elapsed());
        println!("checksum {checksum:016x} in {:.4} s", took.as_secs_f64());
        if !plain && !roots.map(|root| search_serially(scale, root)).eq(sums) {
            return Err("the distances differ from those that one rank finds".into());
        }
        println!("OK");
    }
    Ok(world.finalize().await?)
}
