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

/// The sum of the distances from `root`. Rank `r` owns the vertices that leave `r` modulo the size.
async fn search(comm: &Communicator, scale: u32, root: u32) -> unisono::Result<u64> {
    let size = comm.size() as u32;
    let mut is_reached = vec![false; (1 << scale) / comm.size() + 1];
    let mut outgoing = vec![Vec::new(); comm.size()];
    outgoing[(root % size) as usize].extend((comm.rank() == 0).then_some(root));
    let mut distances = 0;
    for level in 0.. {
        let arrivals = comm.exchange(outgoing.iter().enumerate().filter(|(_, it)| !it.is_empty()));
        outgoing.iter_mut().for_each(Vec::clear);
        let mut found = 0u64;
        for (_, vertices) in arrivals.await? {
            for &vertex in vertices.iter() {
                if !std::mem::replace(&mut is_reached[(vertex / size) as usize], true) {
                    found += 1;
                    neighbours(vertex, scale)
                        .for_each(|it| outgoing[(it % size) as usize].push(it));
                }
            }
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
    world.barrier().await?;
    let (start, mut sums) = (Instant::now(), Vec::new());
    for root in roots.clone() {
        sums.push(search(&world, scale, root).await?);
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
