//! Both paths hammer one word, while its owner sits in a loop that never calls the library.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::Duration;

use unisono::op::{NoOp, Sum};
use unisono::{Atomic, Route, Window, World};

use super::{TARGET, mixed};
use crate::job::Outcome;

/// The remote origin goes on until the local one has got in between its steps this many times.
const INTERLEAVINGS: usize = 100;
const SIGNALS: &str = "WINDOW_SIGNALS";

trait Count: Atomic {
    fn to_f64(self) -> f64;
}

macro_rules! counts {
    ($($ty:ty)*) => {$(
        impl Count for $ty {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

counts!(i32 u32 u64 f64);

/// Has ranks 0 and 1 repeat `increment`, which gives a value that the counter had during it.
fn hammer<T: Count>(
    values_are_tickets: bool,
    increment: impl AsyncFn(&Window<T>) -> unisono::Result<T>,
) {
    let signals = tempfile::tempdir().unwrap();
    mixed(3).env(SIGNALS, signals.path().display()).run(async |world| {
        let counter = world.win_allocate::<T>(3).await?;
        let stop = world.win_allocate::<u8>(1).await?;
        let done = PathBuf::from(std::env::var(SIGNALS)?).join("done");
        let mut seen: Vec<f64> = Vec::new();
        match world.rank() {
            0 => {
                assert_eq!(world.route_to(TARGET)?, Route::Shm);
                while stop.iget(0u8, 0, 0).await? == 0 {
                    seen.push(increment(&counter).await?.to_f64());
                    // However long the other origin is kept waiting, this stays in memory.
                    if seen.len() > 1 << 20 {
                        std::thread::sleep(Duration::from_micros(20));
                    }
                }
                std::fs::write(done, "")?;
            }
            1 => {
                assert_eq!(world.route_to(TARGET)?, Route::Quic);
                let mut interleavings = 0;
                while interleavings < INTERLEAVINGS {
                    let value = increment(&counter).await?.to_f64();
                    interleavings +=
                        usize::from(seen.last().is_some_and(|last| value > last + 1.0));
                    seen.push(value);
                }
                stop.put(&[1], 0, 0).await?;
            }
            _ => {
                while !done.exists() {
                    std::thread::sleep(Duration::from_millis(5));
                }
            }
        }
        check(world, &counter, &seen, values_are_tickets).await
    });
}

async fn check<T: Count>(
    world: &World,
    counter: &Window<T>,
    seen: &[f64],
    values_are_tickets: bool,
) -> Outcome {
    let steps = world.iallreduce(seen.len(), Sum).await?;
    let found = counter.iget([T::zeroed(); 3], TARGET, 0).await?;
    assert_eq!(found.map(T::to_f64), [0.0, steps as f64, 0.0]);
    if values_are_tickets {
        let mut takers = vec![0u8; steps];
        seen.iter().for_each(|&ticket| takers[ticket as usize] += 1);
        assert!(world.iallreduce(takers, Sum).await?.iter().all(|&count| count == 1));
    }
    Ok(())
}

#[test]
fn fetch_and_add_of_half_a_word() {
    hammer::<i32>(true, async |counter| counter.fetch_and_op(1, TARGET, 1, Sum).await);
}

#[test]
fn fetch_and_add_of_a_whole_word() {
    hammer::<u64>(true, async |counter| counter.fetch_and_op(1, TARGET, 1, Sum).await);
}

#[test]
fn compare_and_swap() {
    let streak = Cell::new((0, 0));
    hammer::<u32>(true, async |counter| {
        let mut expected = counter.fetch_and_op(0, TARGET, 1, NoOp).await?;
        loop {
            let found = counter.compare_and_swap(expected, expected + 1, TARGET, 1).await?;
            if found == expected {
                // A remote guess wins only if the word stands still for a round trip, however long
                // that is. So a rank that keeps winning pauses for longer and longer.
                let (next, wins) = streak.get();
                let wins = if found == next { wins + 1 } else { 0 };
                streak.set((found + 1, wins));
                std::thread::sleep(wins * wins * Duration::from_micros(20));
                return Ok(found);
            }
            expected = found;
        }
    });
}

#[test]
fn float_accumulate() {
    hammer::<f64>(false, async |counter| {
        drop(counter.accumulate(&[0.0, 1.0, 0.0], TARGET, 0, Sum));
        counter.iget(0.0, TARGET, 1).await
    });
}

#[test]
fn a_plain_read_and_write_under_the_lock() {
    hammer::<u32>(true, async |counter| {
        let _lock = counter.lock(TARGET).await?;
        let value = counter.iget(0u32, TARGET, 1).await?;
        drop(counter.put(&[value + 1], TARGET, 1));
        Ok(value)
    });
}
