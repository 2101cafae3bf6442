//! A service that hands out jobs, and gives a dead or silent worker's to another.
//!
//! Rank 0 serves, and the others count primes. To show the recovery, the last worker is killed on
//! its first job, if there is another to take over.
//!
//!     cargo run --example work_queue

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use futures_util::StreamExt;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};
use unisono::{Any, BoxError, Communicator, OnFailure};

const JOBS: u64 = 40;
const NUMBERS_PER_JOB: u64 = 1000;
/// How long a worker may take before its job goes to another as well.
const PATIENCE: Duration = Duration::from_secs(5);
const ORDERS: u64 = 0;
const ANSWERS: u64 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    numbers: Range<u64>,
}

#[derive(Serialize, Deserialize)]
struct Answer {
    job: Job,
    primes: usize,
}

fn count_primes(numbers: Range<u64>) -> usize {
    numbers.filter(|&n| n > 1 && (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
}

async fn work(world: &Communicator) -> Result<(), BoxError> {
    while let (Some(job), _) = world.recv_object::<Option<Job>>(0, ORDERS).await? {
        if world.rank() == world.size() - 1 && world.rank() > 1 {
            kill_process(getpid(), Signal::KILL)?;
        }
        let numbers = job.numbers.clone();
        let primes = tokio::task::spawn_blocking(|| count_primes(numbers)).await?;
        world.send_object(&Answer { job, primes }, 0, ANSWERS).await?;
    }
    Ok(())
}

async fn serve(world: &Communicator) -> Result<usize, BoxError> {
    let job = |number| Job { numbers: number * NUMBERS_PER_JOB..(number + 1) * NUMBERS_PER_JOB };
    let mut queue: VecDeque<Job> = (0..JOBS).map(job).collect();
    let mut idle: Vec<usize> = (1..world.size()).collect();
    let mut busy: BTreeMap<usize, (Job, Instant)> = BTreeMap::new();
    let (mut dead, mut counts) = (Vec::new(), BTreeMap::new());
    let mut answers = world.incoming::<Answer>(Any, ANSWERS);

    while counts.len() < JOBS as usize {
        while let (Some(&worker), Some(job)) = (idle.last(), queue.front()) {
            idle.pop();
            // If the worker has just died, the job stays in the queue.
            if world.send_object(&Some(job), worker, ORDERS).await.is_ok() {
                busy.extend(
                    queue.pop_front().map(|job| (worker, (job, Instant::now() + PATIENCE))),
                );
            }
        }
        let first_due = busy.iter().map(|(&worker, &(_, due))| (due, worker)).min();
        let (due, slowest) = first_due.unwrap_or((Instant::now(), 0));
        tokio::select! {
            Some(answer) = answers.next() => {
                let (Answer { job, primes }, status) = answer?;
                counts.insert(job.numbers.start, primes);
                busy.remove(&status.source());
                idle.push(status.source());
            }
            worker = world.next_failure(&dead) => {
                let worker = worker?;
                println!("worker {worker} died; its job goes back in the queue");
                queue.extend(busy.remove(&worker).map(|(job, _)| job));
                dead.push(worker);
            }
            () = sleep_until(due), if first_due.is_some() => {
                println!("worker {slowest} is late; its job goes back in the queue");
                queue.extend(busy.remove(&slowest).map(|(job, _)| job));
            }
        }
    }
    for worker in 1..world.size() {
        // Only a dead worker misses this.
        let _ = world.send_object(&None::<Job>, worker, ORDERS).await;
    }
    Ok(counts.values().sum())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let world =
        unisono::Builder::new().default_ranks(4).on_failure(OnFailure::Continue).init().await?;
    if world.size() < 2 {
        return Err("a work queue needs at least 2 ranks".into());
    }
    if world.rank() > 0 {
        work(&world).await?;
    } else {
        let (primes, below) = (serve(&world).await?, JOBS * NUMBERS_PER_JOB);
        println!("{primes} primes below {below}");
        if primes != count_primes(0..below) {
            return Err("the count differs from the serial one".into());
        }
        println!("OK");
    }
    Ok(world.finalize().await?)
}
