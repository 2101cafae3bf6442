//! One array, summed in chunks that are all in flight at once, each on a communicator of its own.
//!
//!     cargo run --example chunked_allreduce

use unisono::op::Sum;
use unisono::{BoxError, Buffer};

const CHUNKS: usize = 16;
const CHUNK: usize = 1024;
const PROGRESS_THREADS: usize = 4;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let world =
        unisono::Builder::new().default_ranks(4).progress_threads(PROGRESS_THREADS).init().await?;

    let mut comms = Vec::new();
    for index in 0..CHUNKS {
        let comm = world.dup().await?;
        comm.set_progress_thread(index % PROGRESS_THREADS)?;
        comms.push(comm);
    }

    let mut input: Buffer<i32> = std::iter::repeat_n(1, CHUNKS * CHUNK).collect();
    let mut output = Buffer::zeroed(CHUNKS * CHUNK);
    // Each sum starts at its call. Splitting and rejoining a buffer copies nothing.
    let sums: Vec<_> = comms
        .iter()
        .map(|comm| comm.iallreduce_into(input.split_to(CHUNK), output.split_to(CHUNK), Sum))
        .collect();
    for sum in sums {
        let (chunk, summed) = sum.await?;
        input.unsplit(chunk);
        output.unsplit(summed);
    }

    let is_right = input == [1; CHUNKS * CHUNK] && output == [world.size() as i32; CHUNKS * CHUNK];
    if !is_right {
        return Err(format!("rank {} has a changed input or a wrong sum", world.rank()).into());
    }
    // Rank 0 speaks for all only once all have checked.
    world.barrier().await?;
    if world.rank() == 0 {
        println!("{} ranks summed {CHUNKS} chunks of {CHUNK} i32", world.size());
        println!("OK");
    }
    Ok(world.finalize().await?)
}
