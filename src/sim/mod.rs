//! A simulated job, for running the algorithms at any size: seeded, on one thread, in virtual time.
//!
//! It is as unkind as the contracts of `Link` and `Host` allow. Bytes move at the last moment, new
//! memory holds rubbish, and a slot is wiped as soon as nobody may read it.

mod clock;
mod host;
mod memory;
mod network;
mod rank;
mod tests;

use std::cell::RefCell;
use std::fmt;
use std::task::{Context, Poll, Waker};

use crate::error::{Error, Result};
use crate::topology::{HostId, Hosts};
use clock::{Clock, Event, Timing};
use host::Board;
use network::{Network, Traffic};
use rank::Rank;

/// How a job is laid out and how its network behaves.
#[derive(Clone, Debug)]
struct Simulation {
    /// Each rank's host.
    placement: Vec<u32>,
    seed: u64,
    /// Whether a send completes at once, rather than with its receive.
    buffered: bool,
    timing: Timing,
}

/// All that the ranks share.
struct World {
    clock: Clock,
    network: Network,
    boards: Vec<Board>,
}

#[derive(Debug)]
struct Outcome<T> {
    results: Vec<T>,
    /// When the last rank finished.
    ticks: u64,
    traffic: Vec<Traffic>,
}

struct Failure {
    seed: u64,
    cause: Cause,
}

enum Cause {
    /// What each unfinished rank waits for.
    Deadlock(Vec<String>),
    Error {
        rank: usize,
        error: Error,
    },
    /// A send or receive that was never matched, or never awaited.
    Leftover(String),
}

impl Simulation {
    /// One rank on each host, with no buffering and erratic delays.
    fn new(ranks: usize, seed: u64) -> Self {
        let placement = (0..ranks as u32).collect();
        Self { placement, seed, buffered: false, timing: Timing::Erratic }
    }

    /// Runs `program` on every rank, until all finish or one fails.
    fn run<T>(&self, program: impl AsyncFn(&Rank) -> Result<T>) -> Result<Outcome<T>, Failure> {
        let (size, hosts) =
            (self.placement.len(), Hosts::new(self.placement.iter().map(|&id| HostId(id))));
        let world = RefCell::new(World {
            clock: Clock::new(self.seed, self.timing),
            network: Network::new(size, self.buffered),
            boards: (0..hosts.count()).map(|host| Board::new(hosts.members(host).len())).collect(),
        });
        let ranks: Vec<_> = (0..size).map(|rank| Rank::new(rank, size, &hosts, &world)).collect();
        let mut running: Vec<_> = ranks.iter().map(|rank| Box::pin(program(rank))).collect();
        let mut results: Vec<_> = ranks.iter().map(|_| None).collect();
        let fail = |cause| Err(Failure { seed: self.seed, cause });

        (0..size).for_each(|rank| world.borrow_mut().clock.wake(rank));
        while let Some(rank) = { world.borrow_mut().next_to_run() } {
            if results[rank].is_none() {
                match running[rank].as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                    Poll::Ready(Ok(result)) => results[rank] = Some(result),
                    Poll::Ready(Err(error)) => return fail(Cause::Error { rank, error }),
                    Poll::Pending => {}
                }
            }
        }

        let stuck = (0..size).filter(|&rank| results[rank].is_none());
        let waits: Vec<_> = stuck.map(|rank| ranks[rank].describe_wait()).collect();
        let mut world = world.borrow_mut();
        match world.network.leftover() {
            _ if !waits.is_empty() => fail(Cause::Deadlock(waits)),
            Some(transfer) => fail(Cause::Leftover(transfer)),
            None => Ok(Outcome {
                results: results.into_iter().flatten().collect(),
                ticks: world.clock.now(),
                traffic: std::mem::take(&mut world.network.traffic),
            }),
        }
    }
}

impl World {
    /// Lets time pass until some rank has a reason to run.
    fn next_to_run(&mut self) -> Option<usize> {
        loop {
            match self.clock.next()? {
                Event::Wake(rank) => return Some(rank),
                Event::Depart(message) => self.network.depart(message, &mut self.clock),
                Event::Arrive(message) => self.network.arrive(message, &mut self.clock),
            }
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "with seed {}, ", self.seed)?;
        match &self.cause {
            Cause::Deadlock(waits) => write!(f, "deadlock:\n  {}", waits.join("\n  ")),
            Cause::Error { rank, error } => write!(f, "rank {rank} failed: {error}"),
            Cause::Leftover(transfer) => write!(f, "all finished, but left {transfer}"),
        }
    }
}
