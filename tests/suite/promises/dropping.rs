//! Promise 3: dropping or forgetting any future is sound, and loses nothing.

use std::mem::forget;
use std::sync::mpsc;
use std::time::Duration;

use unisono::op::Sum;
use unisono::{Any, Buffer, ErrorKind};

use super::{Board, end, in_every_setting};
use crate::job::{Job, Wiring, assert_fails};

const LENGTHS: [usize; 3] = [3, 1000, 50_000];

fn filled(value: u32, len: usize) -> Buffer<u32> {
    std::iter::repeat_n(value, len).collect()
}

#[test]
fn dropped_operations_keep_their_memory_and_run_to_the_end() {
    in_every_setting(2, async |world, board| {
        if world.rank() == 0 {
            for len in LENGTHS {
                drop(world.iallreduce(filled(1, len), Sum));
                drop(world.iallreduce(vec![1u32; len], Sum));
                drop(world.isend(filled(1, len), 1, 0));
                drop(world.isend(vec![1u32; len], 1, 0));
            }
            // These would take the place of any memory that was freed too soon.
            let bystanders = [LENGTHS; 2].concat().into_iter();
            let bystanders: Vec<_> =
                bystanders.map(|len| (filled(9, len), vec![9u32; len])).collect();
            board.post("dropped");
            end(world.barrier()).await?;
            for (shared, private) in bystanders {
                assert!(shared.iter().chain(&private).all(|&value| value == 9));
            }
        } else {
            board.wait_for("dropped");
            for len in [LENGTHS.map(|len| [len; 2])].concat().concat() {
                assert!(end(world.iallreduce(filled(2, len), Sum)).await? == vec![3; len]);
                assert!(end(world.recv::<u32>(0, 0)).await?.0 == vec![1; len]);
            }
            end(world.barrier()).await?;
        }
        Ok(())
    });
}

#[test]
fn a_slice_is_free_once_its_future_is_dropped_or_forgotten() {
    in_every_setting(2, async |world, board| {
        let mut slices = LENGTHS.map(|len| vec![1u32; len]);
        if world.rank() == 0 {
            for slice in &mut slices {
                drop(world.allreduce(slice, Sum));
                forget(world.allreduce(slice, Sum));
                slice.fill(9);
            }
            board.post("reused");
        } else {
            board.wait_for("reused");
            for slice in &mut slices {
                world.allreduce(slice, Sum).await?;
                world.allreduce(slice, Sum).await?;
            }
        }
        end(world.barrier()).await?;
        assert!(slices.concat().iter().all(|&value| value == [9, 3][world.rank()]));
        Ok(())
    });
}

#[test]
fn forgotten_requests_run_to_the_end() {
    in_every_setting(2, async |world, _| {
        for len in LENGTHS {
            if world.rank() == 0 {
                forget(world.isend(vec![1u32; len], 1, 0));
                forget(world.irecv(vec![0u32; len], 1, 0));
                forget(world.iallreduce(filled(1, len), Sum));
            } else {
                assert!(end(world.recv::<u32>(0, 0)).await?.0 == vec![1; len]);
                end(world.issend(vec![2u32; len], 0, 0)).await?;
                assert!(end(world.iallreduce(filled(2, len), Sum)).await? == vec![3; len]);
            }
        }
        forget(world.recv::<u8>(Any, 1));
        Ok(end(world.barrier()).await?)
    });
}

/// A receive from one rank, whose message has just come, takes it within the call. The lengths are
/// those that travel in a cell, behind it, and in place.
#[test]
fn a_message_that_was_received_within_its_call_goes_back_to_the_head_of_its_line() {
    in_every_setting(2, async |world, _| {
        let us = world.rank();
        for number in 0..90 {
            let len = [3, 1000, 10_000][number as usize % 3];
            let message = |first| (first..first + len).collect::<Buffer<u32>>();
            let sent = [number, number + 1].map(|first| world.isend(message(first), us, 0));
            drop(world.irecv(filled(0, len as usize), us, 0));
            for first in [number, number + 1] {
                assert!(end(world.recv::<u32>(us, 0)).await?.0 == message(first), "{number}");
            }
            for sent in sent {
                end(sent).await?;
            }
        }
        Ok(())
    });
}

/// Receives are dropped after more and more work, and so before, during and after their transfers.
#[test]
fn dropped_receives_neither_lose_nor_double_a_message() {
    const MESSAGES: u32 = 40;
    let message = |number: u32| vec![number; [1, 400_000, 1000, 30_000][number as usize % 4]];
    in_every_setting(2, async |world, _| {
        for number in 0..MESSAGES {
            if world.rank() == 0 {
                end(world.isend(message(number), 1, 0)).await?;
                continue;
            }
            for looks in 0..number % 7 {
                let mut receive = world.irecv(vec![0u32; 400_000], Any, Any);
                (0..looks * looks).for_each(|_| _ = receive.test());
            }
            assert!(end(world.recv::<u32>(0, 0)).await?.0 == message(number), "message {number}");
        }
        if world.rank() == 0 {
            end(world.send::<u32>(&[], 1, 1)).await?;
        } else {
            assert_eq!(end(world.recv::<u32>(0, Any)).await?.1.tag(), 1);
        }
        Ok(())
    });
}

#[test]
fn a_world_may_be_dropped_along_with_a_failed_operator_that_holds_it() {
    let board = Board::open();
    let finished = board.share_with(Job::new(2).wiring(Wiring::Shm)).try_run(async |world| {
        let comm = world.dup().await?;
        if world.rank() == 0 {
            let (is_held, is_dropped) = mpsc::channel::<()>();
            let held = (world, is_held);
            let sum = comm.iallreduce(1usize, move |a: usize, b: usize| {
                let held = &held;
                (a + b) % held.0.size()
            });
            assert_fails(sum.await, ErrorKind::Mismatch, &[]);
            drop(comm);
            board.post("dropped");
            is_dropped.recv().unwrap_err();
            board.wait_for("has left");
        } else {
            assert_fails(comm.barrier().await, ErrorKind::Mismatch, &[]);
            board.wait_for("dropped");
            drop(comm);
            // Until another communicator has a frame, the inflow holds on to the last one's actor.
            loop {
                tokio::time::sleep(Duration::from_millis(50)).await;
                if world.send::<u8>(&[], 0, 0).await.is_err() {
                    break;
                }
            }
            board.post("has left");
        }
        Ok(())
    });
    assert!(finished.status.success() && !finished.stderr.contains("panic"), "{finished:?}");
}

#[test]
fn a_world_may_be_dropped_along_with_the_operator_that_holds_it() {
    for wiring in Wiring::ALL {
        let board = Board::open();
        let finished = board.share_with(Job::new(2).wiring(wiring)).try_run(async |world| {
            if world.rank() == 0 {
                let (comm, (is_held, is_dropped)) = (world.clone(), mpsc::channel::<()>());
                let held = (world, is_held);
                drop(comm.iallreduce(1usize, move |a: usize, b: usize| {
                    let held = &held;
                    (a + b) % (held.0.size() + 1)
                }));
                board.post("dropped");
                is_dropped.recv().unwrap_err();
                board.wait_for("has left");
            } else {
                board.wait_for("dropped");
                assert_eq!(world.iallreduce(1usize, |a: usize, b: usize| (a + b) % 3).await?, 2);
                assert_fails(world.recv::<u8>(0, 0).await, ErrorKind::PeerLeft, &[]);
                board.post("has left");
            }
            Ok(())
        });
        assert!(finished.status.success() && !finished.stderr.contains("panic"), "{finished:?}");
    }
}
