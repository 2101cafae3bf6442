//! One counter, incremented through shared memory and through QUIC at once.
//!
//! Rank 2 holds the counter and takes no part. Rank 0 is on its host, and rank 1 is on another.
//!
//!     cargo run --example atomic_counter
//!     unisono run -n 3 --virtual-hosts 2 target/debug/examples/atomic_counter

use std::collections::HashSet;

use unisono::op::Sum;
use unisono::{BoxError, Builder, Communicator, Window};

const ROUNDS: usize = 15;
const HOLDER: usize = 2;
/// How many fetch-and-adds each rank makes in a round.
const INCREMENTS: [usize; 3] = [1000, 10, 0];
const TAG: u64 = 0;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let world = Builder::new().default_ranks(3).virtual_hosts(2).init().await?;
    if world.size() != 3 {
        return Err(format!("atomic_counter needs 3 ranks, but has {}", world.size()).into());
    }
    let counter = world.win_allocate::<i32>(usize::from(world.rank() == HOLDER)).await?;
    for round in 0..ROUNDS {
        let fetched = count(&counter).await?;
        match world.rank() {
            0 => check(&world, &counter, &fetched)
                .await
                .map_err(|error| format!("round {round}: {error}"))?,
            1 => world.send(&fetched, 0, TAG).await?,
            _ => {}
        }
        // The counter stays as it is until rank 0 has read it.
        world.barrier().await?;
    }
    counter.free().await?;

    let routes = world.gather_object(&world.route_to(HOLDER)?.to_string(), 0).await?;
    if let Some(routes) = routes {
        for (rank, route) in routes.iter().enumerate().take(HOLDER) {
            let increments = INCREMENTS[rank];
            println!("rank {rank}: {ROUNDS} rounds of {increments} fetch-and-adds through {route}");
        }
        println!("OK");
    }
    Ok(world.finalize().await?)
}

/// One round, and the values that this rank fetched in it.
async fn count(counter: &Window<i32>) -> unisono::Result<Vec<i32>> {
    if counter.rank() == HOLDER {
        let lock = counter.lock(HOLDER).await?;
        counter.put(&[0], HOLDER, 0).await?;
        lock.unlock().await?;
    }
    counter.fence().await?;

    let lock = counter.lock_all().await?;
    let mut fetched = Vec::new();
    for _ in 0..INCREMENTS[counter.rank()] {
        fetched.push(counter.fetch_and_op(1, HOLDER, 0, Sum).await?);
    }
    lock.unlock().await?;
    Ok(fetched)
}

async fn check(world: &Communicator, counter: &Window<i32>, own: &[i32]) -> Result<(), BoxError> {
    let (theirs, _) = world.recv::<i32>(1, TAG).await?;
    let mut seen = HashSet::new();
    if let Some(value) = own.iter().chain(&theirs).find(|&&value| !seen.insert(value)) {
        return Err(format!("{value} was fetched twice").into());
    }
    let (total, expected) = (counter.iget(0, HOLDER, 0).await?, INCREMENTS.iter().sum::<usize>());
    if usize::try_from(total) != Ok(expected) {
        return Err(format!("the counter ended at {total}, not at {expected}").into());
    }
    Ok(())
}
