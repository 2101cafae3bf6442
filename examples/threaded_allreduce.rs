//! Blocking reductions from several plain threads, each on a communicator of its own.
//!
//!     cargo run --example threaded_allreduce -- THREADS

use std::thread;
use std::time::{Duration, Instant};

use unisono::op::Max;
use unisono::{BoxError, Communicator};

const MAX_THREADS: usize = 10;
const REDUCTIONS: usize = 50;
const LEN: usize = 512;

fn main() -> Result<(), BoxError> {
    let world = unisono::Builder::new().default_ranks(2).init().wait()?;

    let mut threads = 0;
    if world.rank() == 0 {
        threads = threads_from_arguments().unwrap_or_else(|message| {
            eprintln!("{message}");
            world.abort(2)
        });
    }
    let threads = world.ibcast(threads, 0).wait()?;

    // Every rank must make its duplicates in one order, so they are made before the threads are.
    let comms = (0..threads).map(|_| world.dup().wait()).collect::<Result<Vec<_>, _>>()?;
    let spawn = |(index, comm)| thread::spawn(move || mean_time(&comm, index));
    let threads: Vec<_> = comms.into_iter().enumerate().map(spawn).collect();
    for (index, thread) in threads.into_iter().enumerate() {
        let mean = thread.join().expect("no thread panics")?;
        let slowest = world.iallreduce(mean.as_secs_f64() * 1e6, Max).wait()?;
        if world.rank() == 0 {
            println!("thread {index}: a mean of {slowest:.1} µs on the slowest rank");
        }
    }

    if world.rank() == 0 {
        println!("OK");
    }
    Ok(world.finalize().wait()?)
}

fn threads_from_arguments() -> Result<usize, String> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [text] = &arguments[..] else {
        return Err(format!("usage: threaded_allreduce THREADS (1 to {MAX_THREADS})"));
    };
    let threads = text.to_str().and_then(|text| text.trim().parse().ok());
    threads
        .filter(|threads| (1..=MAX_THREADS).contains(threads))
        .ok_or_else(|| format!("THREADS must be from 1 to {MAX_THREADS}, not {text:?}"))
}

/// The values differ by thread and by round, so a crossed or stale result is a wrong result.
fn mean_time(comm: &Communicator, thread: usize) -> Result<Duration, BoxError> {
    let mut total = Duration::ZERO;
    for round in 0..REDUCTIONS {
        let values_of = |rank: usize| -> [i32; LEN] {
            std::array::from_fn(|at| (rank + at + round * MAX_THREADS + thread) as i32)
        };
        let mut values = values_of(comm.rank());
        let start = Instant::now();
        comm.allreduce(&mut values, Max).wait()?;
        total += start.elapsed();
        if values != values_of(comm.size() - 1) {
            return Err(
                format!("thread {thread} of rank {} got a wrong maximum", comm.rank()).into()
            );
        }
    }
    Ok(total / REDUCTIONS as u32)
}
