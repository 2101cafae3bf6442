//! What is left over when a rank, or one of its communicators, has gone.

use std::time::Duration;

use futures_util::StreamExt;
use unisono::op::Sum;
use unisono::{Any, Buffer, Communicator, ErrorKind};

use crate::failures::{LARGE, die, kill, mortal};
use crate::gauges::{MIB, memory};
use crate::job::{Job, Outcome, Wiring, assert_fails, everywhere};

#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    mortal(2, Wiring::Shm).run(async |world| {
        if world.rank() == 0 {
            let child = world.irecv(0i32, 1, 0).await?.0;
            assert_fails(world.recv::<u8>(1, 0).await, ErrorKind::PeerFailed, &[]);
            // SAFETY: it only sends a signal, to a process that this test started.
            assert_eq!(unsafe { libc::kill(child, libc::SIGKILL) }, 0, "the child had ended");
            return Ok(());
        }
        // SAFETY: the child makes only async-signal-safe calls.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::sleep(60);
                libc::_exit(0);
            }
            child
        };
        world.issend(child, 0, 0).await?;
        die()
    });
}

#[test]
fn receives_from_any_pass_over_what_a_dead_rank_had_on_offer() {
    for wiring in Wiring::ALL {
        mortal(3, wiring).run(async |world| {
            if world.rank() == 1 {
                let _offers = (
                    [0, 1, 3].map(|tag| world.isend(vec![1u64; LARGE], 0, tag)),
                    world.send_object(&vec![u64::MAX; LARGE], 0, 2),
                );
                world.recv::<u8>(0, 9).await?;
                die();
            }
            if world.rank() == 2 {
                world.recv::<u8>(0, 9).await?;
                world.send(&[2u64], 0, 0).await?;
                return Ok(world.send_object(&vec![2u64], 0, 2).await?);
            }
            world.probe(1, 2).await?;
            world.send::<u8>(&[], 1, 9).await?;
            assert_eq!(world.next_failure(&[]).await?, 1);
            assert_eq!(world.try_probe(Any, 1).await?, None);
            assert_fails(world.recv::<u64>(1, 3).await, ErrorKind::PeerFailed, &[]);
            let (receive, mut objects) =
                (world.recv::<u64>(Any, 0), world.incoming::<Vec<u64>>(Any, 2));
            world.send::<u8>(&[], 2, 9).await?;
            assert_eq!(receive.await?.0, [2]);
            assert_eq!(objects.next().await.unwrap()?.0, [2]);
            Ok(())
        });
    }
}

#[test]
fn a_receive_from_any_outlives_a_sender_that_dies_in_mid_transfer() {
    for wiring in [Wiring::Shm, Wiring::Quic] {
        mortal(3, wiring).env("UNISONO_SINGLE_COPY", "off").run(async |world| {
            if world.rank() == 1 {
                let _offer = world.isend(vec![1u8; 256 * MIB], 0, 0);
                return kill(world, 1).await;
            }
            if world.rank() == 2 {
                kill(world, 1).await?;
                world.recv::<u8>(0, 9).await?;
                return Ok(world.send(&[2u8], 0, 0).await?);
            }
            world.probe(1, 0).await?;
            let receive = world.irecv(Buffer::<u8>::zeroed(256 * MIB), Any, 0);
            kill(world, 1).await?;
            world.next_failure(&[]).await?;
            world.send::<u8>(&[], 2, 9).await?;
            let (buffer, status) = receive.await?;
            assert_eq!(usize::from(buffer[0]), status.source());
            // The whole message may have come in time.
            if status.source() == 1 {
                world.recv::<u8>(2, 0).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn the_last_rank_receives_its_own_messages_from_any() {
    everywhere(2, async |world| {
        let alone = world.dup().await?;
        if world.rank() == 0 {
            assert_fails(alone.recv::<u8>(Any, 0).await, ErrorKind::PeerLeft, &["no sender"]);
            for len in [1, LARGE] {
                let sent = alone.isend(vec![7u64; len], 0, 0);
                let (first, second) = (alone.recv::<u64>(Any, 0), alone.recv::<u64>(Any, 0));
                assert_eq!(first.await?.0, sent.await?);
                assert_fails(second.await, ErrorKind::PeerLeft, &["no sender"]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_mismatch_in_the_last_call_is_reported_by_finalize_at_the_latest() {
    async fn mismatch(comm: Communicator) -> unisono::Result<()> {
        let root = (comm.rank() + 1) % comm.size();
        comm.ireduce(1, root, Sum).await.map(drop)
    }
    for (ranks, is_dropped) in [(2, false), (2, true), (5, false), (5, true)] {
        for wiring in Wiring::ALL {
            let job = Job::new(ranks).wiring(wiring).env("IS_DROPPED", is_dropped);
            let finished = job.try_run(async |world| {
                let is_dropped = crate::failures::parameter("IS_DROPPED");
                mismatch(if is_dropped { world.dup().await? } else { world.clone() }).await?;
                Ok(world.finalize().await?)
            });
            assert!(finished.stderr.contains("mismatched collective"), "{finished:?}");
        }
    }
}

#[test]
fn finalize_warns_once_of_each_sender_whose_messages_were_never_received() {
    for wiring in Wiring::ALL {
        let finished = Job::new(5).wiring(wiring).run(async |world| {
            match world.rank() {
                1 => world.send(&[1u8], 0, 0).await?,
                2 => world.send(&[1u8], 0, 1).await?,
                3 => {
                    world.send(&[1u8], 0, 0).await?;
                    world.scope(1).send(&[1u8], 0, 0).await?;
                }
                4 => {}
                _ => drop(world.recv::<u8>(2, 1).await?),
            }
            Ok(world.barrier().await?)
        });
        let expected = "unisono: rank 0 never received 1 of rank 1's messages\n\
                        unisono: rank 0 never received 2 of rank 3's messages\n";
        assert_eq!(finished.stderr, expected);
    }
}

/// Rank 1 writes to a scope that rank 0 never opens, before or after rank 0 drops its root.
async fn write_to_unopened_scopes(world: &Communicator, rounds: usize) -> Outcome {
    for round in 0..rounds {
        let root = world.dup().await?;
        if world.rank() == 1 {
            // Once the credit has run out, this waits for a receive, and fails for want of one.
            match root.scope(0).send(&[0u8; 30_000], 0, 0).await {
                Err(error) => assert!(error.to_string().contains("dropped this"), "{error}"),
                Ok(()) => root.scope(0).revoke(),
            }
        }
        if round % 2 == 0 {
            world.barrier().await?;
        }
    }
    Ok(())
}

#[test]
fn nothing_is_kept_for_the_scopes_of_a_dropped_communicator() {
    everywhere(2, async |world| {
        write_to_unopened_scopes(world, 300).await?;
        let before = memory("RssAnon");
        write_to_unopened_scopes(world, 3000).await?;
        let growth = memory("RssAnon").saturating_sub(before);
        assert!(growth < MIB, "rank {} grew by {growth} bytes", world.rank());
        Ok(())
    });
}

#[test]
fn a_collective_in_a_scope_fails_once_a_peer_has_dropped_its_root() {
    everywhere(2, async |world| {
        let root = world.dup().await?;
        if world.rank() == 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        } else {
            assert_fails(root.scope(3).barrier().await, ErrorKind::PeerLeft, &[]);
        }
        drop(root);
        Ok(world.barrier().await?)
    });
}
