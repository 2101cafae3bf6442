//! Promise 2: a started operation finishes while every caller computes, blocks or sleeps.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use unisono::op::Sum;
use unisono::{Buffer, Communicator, Request};

use super::{Board, end, in_every_setting};
use crate::job::{Job, Outcome, Wiring};

const LONG: usize = 150_000;

/// Shows that an operation has ended without a call into the library, which lets go of a dropped
/// request's buffers then.
struct Witness(Arc<[u64]>);

impl Witness {
    fn of<T>(len: usize, start: impl FnOnce(Arc<[u64]>) -> Request<T>) -> Self {
        let data: Arc<[u64]> = vec![7; len].into();
        drop(start(data.clone()));
        Self(data)
    }

    /// Of all the collectives so far, since they end in order.
    fn of_collectives(comm: &Communicator) -> Self {
        Self::of(1, |data| comm.iallreduce_into(data, 0u64, Sum))
    }

    fn has_ended(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

async fn everything_ends_unattended(comm: &Communicator, stay_away: fn(&Witness)) -> Outcome {
    let (rank, size) = (comm.rank(), comm.size());
    let short = comm.iallreduce(1, Sum);
    let private = comm.iallreduce(vec![1; LONG], Sum);
    let shared = comm.iallreduce(Buffer::from(&vec![1; LONG][..]), Sum);
    let received = comm.recv::<u64>((rank + size - 1) % size, 0);
    stay_away(&Witness::of(LONG, |data| comm.issend(data, (rank + 1) % size, 0)));
    stay_away(&Witness::of_collectives(comm));

    assert_eq!(end(short).await?, size);
    assert!(end(private).await? == vec![size; LONG] && end(shared).await? == vec![size; LONG]);
    assert!(end(received).await?.0 == vec![7; LONG]);
    Ok(())
}

fn sleep(witness: &Witness) {
    Board::wait_until(|| witness.has_ended());
}

fn compute(witness: &Witness) {
    while !witness.has_ended() {
        std::hint::spin_loop();
    }
}

#[test]
fn operations_end_while_every_rank_sleeps() {
    in_every_setting(3, async |world, _| everything_ends_unattended(world, sleep).await);
}

#[test]
fn operations_end_while_every_rank_computes() {
    in_every_setting(2, async |world, _| everything_ends_unattended(world, compute).await);
}

#[test]
fn an_operation_that_was_polled_and_left_still_ends() {
    in_every_setting(2, async |world, board| {
        let sum = || world.iallreduce(vec![1u32; LONG], Sum);
        let sum = if world.rank() == 0 {
            let mut sum = sum();
            assert!(futures_util::FutureExt::now_or_never(&mut sum).is_none());
            board.post("polled");
            board.wait_for("summed");
            end(sum).await?
        } else {
            board.wait_for("polled");
            let sum = end(sum()).await?;
            board.post("summed");
            sum
        };
        assert!(sum == vec![2; LONG]);
        Ok(())
    });
}

#[test]
fn every_progress_thread_needs_nobody() {
    for wiring in Wiring::ALL {
        Job::new(3).wiring(wiring).env("UNISONO_PROGRESS_THREADS", 3).run(async |world| {
            for turn in 0..3 {
                world.set_progress_thread((world.rank() + turn) % 3)?;
                everything_ends_unattended(world, sleep).await?;
            }
            Ok(())
        });
    }
}

/// The pauses straddle a waiter's patience and a progress thread's tick, so that news meets each
/// stage of falling asleep.
#[test]
fn no_pause_loses_a_wake_up() {
    for wiring in Wiring::ALL {
        Job::new(3).wiring(wiring).env("UNISONO_PROGRESS_THREADS", 2).run(async |world| {
            let (rank, size) = (world.rank(), world.size());
            for round in 0..300 {
                let dice = |sides| ((round + 1) * 7919 * (rank + 1) + round * round) % sides;
                world.set_progress_thread(dice(7) % 2)?;
                thread::sleep(Duration::from_micros([0, 1, 20][dice(11) % 3] * dice(151) as u64));
                let received = world.recv::<usize>((rank + 1) % size, 0);
                let sent = world.issend(round, (rank + size - 1) % size, 0);
                match dice(13) % 2 {
                    0 => sleep(&Witness::of_collectives(world)),
                    _ => assert_eq!(world.iallreduce_into(7u64, 0u64, Sum).await?.1, 21),
                }
                assert_eq!(received.await?.0, [sent.await?]);
            }
            Ok(())
        });
    }
}
