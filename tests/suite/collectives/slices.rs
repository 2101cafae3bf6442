//! Long plain allreduces, which work on the caller's slice for as long as the caller is there.

use std::pin::Pin;
use std::sync::{Mutex, mpsc};
use std::task::{Context, Waker};
use std::time::Duration;
use std::{fs, thread};

use unisono::op::{Average, Sum};
use unisono::{Buffer, ErrorKind};

use crate::failures::{die, kill, mortal};
use crate::job::{Job, Wiring, assert_fails};
use crate::promises::Board;

/// A share of 64 KiB and a ragged tile more, for each of `ranks`.
fn long(ranks: usize) -> usize {
    ranks * 9001 + 5
}

fn values(rank: usize, round: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| (at * (rank + 1) + round) as u64).collect()
}

fn sums(ranks: usize, round: usize, len: usize) -> Vec<u64> {
    (0..len).map(|at| (at * ranks * (ranks + 1) / 2 + ranks * round) as u64).collect()
}

#[test]
fn the_sum_is_right_however_each_rank_starts_and_ends_it() {
    const WAYS: usize = 7;
    for ranks in [2, 3] {
        Job::new(ranks).wiring(Wiring::Shm).run(async |world| {
            let (rank, size, len) = (world.rank(), world.size(), long(world.size()));
            for round in 0..2 * WAYS * WAYS {
                let mut data = values(rank, round, len);
                match if rank == 0 { round } else { round / WAYS } % WAYS {
                    0 => world.allreduce(&mut data, Sum).await?,
                    1 => world.allreduce(&mut data, Sum).wait()?,
                    2 => {
                        thread::sleep(Duration::from_micros(30 * round as u64));
                        world.allreduce(&mut data, Sum).await?;
                    }
                    3 => {
                        let sum = world.allreduce(&mut data, Sum);
                        thread::sleep(Duration::from_millis(5));
                        sum.await?;
                    }
                    4 => {
                        let mut sum = world.allreduce(&mut data, Sum);
                        while !sum.test() {}
                        sum.await?;
                    }
                    5 => data = world.iallreduce(Buffer::from(data), Sum).await?.to_vec(),
                    _ => data = world.iallreduce(data, Sum).await?,
                }
                assert!(data == sums(size, round, len), "round {round}");
            }
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_is_done_leaves_the_others_their_result() {
    Job::new(3).wiring(Wiring::Shm).run(async |world| {
        let len = 8 * long(3);
        let expected = sums(3, 0, len);
        for round in 0..30 {
            let mut data = values(world.rank(), 0, len);
            world.allreduce(&mut data, Sum).await?;
            // It would take the place of the copy, if that had been freed.
            drop(Buffer::<u64>::zeroed(len));
            assert!(data == expected, "round {round}");
        }
        Ok(())
    });
}

#[test]
fn a_slice_is_untouched_until_the_poll_that_ends_the_sum() {
    Job::new(2).wiring(Wiring::Shm).run(async |world| {
        let len = 8 * long(2);
        for round in 0..40 {
            let mut data = values(world.rank(), round, len);
            world.barrier().await?;
            let mut sum = world.allreduce(&mut data, Sum);
            let mut poll = || Pin::new(&mut sum).poll(&mut Context::from_waker(Waker::noop()));
            let has_ended = (0..round / 2).any(|_| poll().map(Result::unwrap).is_ready());
            drop(sum);
            world.barrier().await?;
            let expected =
                if has_ended { sums(2, round, len) } else { values(world.rank(), round, len) };
            assert!(data == expected, "round {round}");
        }
        Ok(())
    });
}

#[test]
fn several_sums_run_at_once_and_give_the_bits_of_the_lending_form() {
    Job::new(5).wiring(Wiring::Shm).run(async |world| {
        let fraction = |at: usize| 1.0 / (at % 97 + world.rank() + 1) as f64;
        let input: Vec<_> = (0..long(5)).map(fraction).collect();
        let (mut sum, mut mean) = (input.clone(), input.clone());
        tokio::try_join!(world.allreduce(&mut sum, Sum), world.allreduce(&mut mean, Average))?;
        assert!(sum == world.iallreduce(input.clone(), Sum).await?);
        assert!(mean == world.iallreduce(input, Average).await?);
        Ok(())
    });
}

#[test]
fn a_sum_that_fails_leaves_the_slice_as_it_was() {
    mortal(3, Wiring::Shm).run(async |world| {
        let (mismatched, len) = (world.dup().await?, long(3));
        let mut data = values(world.rank(), 0, len);
        let unequal = &mut data[world.rank()..];
        assert_fails(mismatched.allreduce(unequal, Sum).await, ErrorKind::Mismatch, &[]);
        kill(world, 2).await?;
        assert_fails(world.allreduce(&mut data, Sum).await, ErrorKind::PeerFailed, &[]);
        assert!(data == values(world.rank(), 0, len));
        Ok(())
    });
}

#[test]
fn a_rank_that_dies_with_its_result_has_done_its_part() {
    Board::run(mortal(2, Wiring::Shm), async |world, board| {
        let (other, len) = (world.dup().await?, 2 << 20);
        let mut data = values(world.rank(), 0, len);
        other.barrier().await?;
        if world.rank() == 0 {
            board.wait_for("started");
            other.iallreduce(0u8, |left: u8, _: u8| left).await?;
            world.allreduce(&mut data, Sum).await?;
            board.post("done");
            die();
        }
        // With its progress thread held up, this rank gathers only as fast as it tests.
        let (release, released) = mpsc::channel::<()>();
        let (released, holding) = (Mutex::new(released), board.path().join("holding"));
        let hold = other.iallreduce(0u8, move |left: u8, _: u8| {
            fs::write(&holding, "").unwrap();
            released.lock().unwrap().recv().unwrap_err();
            left
        });
        board.post("started");
        board.wait_for("holding");
        let mut sum = world.allreduce(&mut data, Sum);
        while !board.has("done") {
            sum.test();
            thread::sleep(Duration::from_millis(50));
        }
        // Time for the death to show, and then for the progress thread to hear of it first.
        thread::sleep(Duration::from_millis(200));
        drop(release);
        thread::sleep(Duration::from_millis(200));
        sum.await?;
        assert!(data == sums(2, 0, len));
        Ok(hold.await.map(drop)?)
    });
}
