//! A distributed sort, by regular sampling (Shi and Schaeffer, 1992).
//!
//!     cargo run --release --example sample_sort -- --keys 5000000

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Instant;

use clap::Parser;
use unisono::op::Max;
use unisono::{BoxError, Buffer, Communicator};

/// Sorts generated keys across the ranks.
#[derive(Parser)]
struct Flags {
    /// Keys on each rank
    #[arg(long, default_value_t = 20_000)]
    keys: usize,
}

fn key(number: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    number.hash(&mut hasher);
    hasher.finish()
}

/// Afterwards each rank's keys are in order, and none is above any of a higher rank's.
async fn sort(world: &Communicator, mut keys: Buffer<u64>) -> unisono::Result<Buffer<u64>> {
    let size = world.size();
    keys.sort_unstable();

    let samples: Vec<u64> =
        (0..size).filter_map(|at| keys.get(at * keys.len() / size).copied()).collect();
    let mut samples = world.allgatherv(&samples).await?;
    samples.sort_unstable();

    // Rank r gets the keys below splitter r + 1, and the last rank all that are left.
    let end_of = |rank: usize| match samples.get((rank + 1) * samples.len() / size) {
        Some(splitter) => keys.partition_point(|key| key < splitter),
        None => keys.len(),
    };
    let counts: Vec<usize> =
        (0..size).map(|rank| end_of(rank) - rank.checked_sub(1).map_or(0, end_of)).collect();

    let mut keys = world.alltoallv(&keys, &counts).await?.into_buffer();
    // A stable sort merges the runs that it finds.
    keys.sort();
    Ok(keys)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Flags { keys } = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let mine = (world.rank() * keys..(world.rank() + 1) * keys).map(key).collect();

    world.barrier().await?;
    let start = Instant::now();
    let sorted = sort(&world, mine).await?;
    let (took, largest) = (start.elapsed(), world.iallreduce(sorted.len(), Max).await?);

    if let Some(all) = world.gatherv(&sorted, 0).await? {
        println!("{} keys in {took:.1?}; the largest share is {largest}", all.len());
        let mut expected: Vec<u64> = (0..world.size() * keys).map(key).collect();
        expected.sort_unstable();
        if all[..] != expected {
            return Err("the order differs from a serial sort's".into());
        }
        println!("OK");
    }
    Ok(world.finalize().await?)
}
