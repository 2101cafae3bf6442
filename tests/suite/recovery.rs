//! `revoke`, `agree`, `shrink` and `next_failure`. The chaos test adds deaths at random moments.

use unisono::op::Sum;
use unisono::{Any, Communicator, ErrorKind};

use crate::failures::{LARGE, die, kill, mortal};
use crate::job::{Job, Outcome, Wiring, assert_fails, everywhere};

async fn assert_members(comm: &Communicator, world_rank: usize, expected: &[usize]) -> Outcome {
    assert_eq!(comm.allgather(&[world_rank]).await?[..], *expected);
    assert_eq!(comm.iallreduce(vec![1; LARGE], Sum).await?, vec![expected.len(); LARGE]);
    Ok(())
}

#[test]
fn the_survivor_example_finishes_without_rank_0() {
    for wiring in Wiring::ALL {
        let finished = mortal(4, wiring).example("survivor", &[]);
        finished.assert_ok();
        assert!(finished.stdout.contains("3 of 4 ranks finished"), "{finished:?}");
    }
    Job::new(1).example("survivor", &[]).assert_ok();
}

#[test]
fn revoking_ends_every_wait_but_not_recovery() {
    everywhere(5, async |world| {
        let (comm, rank) = (world.dup().await?, world.rank());
        let wildcard = comm.recv::<u8>(Any, 0);
        let send = comm.isend(vec![0u64; LARGE], (rank + 1) % 5, 1);
        let barrier = (rank != 3).then(|| comm.barrier());
        world.barrier().await?;
        if rank == 3 {
            comm.revoke();
        }
        assert_eq!(assert_fails(wildcard.await, ErrorKind::Revoked, &[]).rank(), Some(3));
        assert_eq!(assert_fails(send.await, ErrorKind::Revoked, &[]).rank(), Some(3));
        let barrier = barrier.unwrap_or_else(|| comm.barrier());
        assert_eq!(assert_fails(barrier.await, ErrorKind::Revoked, &[]).rank(), Some(3));
        let error = assert_fails(comm.send(&[0u8], 0, 0).await, ErrorKind::Revoked, &[]);
        assert_eq!(error.rank(), Some(3));

        assert!(comm.agree(true).await?);
        assert_members(&comm.shrink().await?, rank, &[0, 1, 2, 3, 4]).await?;
        assert_members(world, rank, &[0, 1, 2, 3, 4]).await
    });
}

#[test]
fn agreements_pair_up_in_call_order() {
    everywhere(4, async |world| {
        for comm in [Communicator::clone(world), world.scope(1)] {
            let rounds: Vec<_> = (0..8).map(|round| comm.agree(round != world.rank())).collect();
            drop(comm.shrink());
            let last = comm.agree(true);
            for (round, agreed) in rounds.into_iter().enumerate().rev() {
                assert_eq!(agreed.await?, round >= 4);
            }
            assert!(last.await?);
        }
        Ok(())
    });
}

#[test]
fn agree_in_place_of_shrink_is_an_error_that_shows_both() {
    everywhere(3, async |world| {
        let error = match world.rank() {
            1 => world.shrink().await.unwrap_err(),
            _ => world.agree(true).await.unwrap_err(),
        };
        assert_eq!(error.kind(), ErrorKind::Mismatch);
        assert!(error.to_string().ends_with("rank 0 called agree, but rank 1 called shrink"));
        assert!(world.agree(true).await?);
        Ok(())
    });
}

#[test]
fn shrink_outlives_its_first_two_leaders() {
    for wiring in Wiring::ALL {
        mortal(5, wiring).run(async |world| {
            // Rank 4 holds it up until both are dead.
            let early = (world.rank() < 4).then(|| world.shrink());
            kill(world, 0).await?;
            assert!(world.next_failure(&[]).await? < 2);
            if world.rank() == 1 {
                die();
            }
            if world.rank() == 4 {
                world.next_failure(&[0]).await?;
            }
            let survivors = early.unwrap_or_else(|| world.shrink()).await?;
            assert_members(&survivors, world.rank(), &[2, 3, 4]).await
        });
    }
}

#[test]
fn ranks_that_have_let_go_are_left_out() {
    everywhere(4, async |world| {
        let comm = world.dup().await?;
        let mut failure = comm.next_failure(&[]);
        match world.rank() {
            0 => {
                drop(comm);
                assert_eq!(failure.await.unwrap_err().kind(), ErrorKind::Finalized);
                Ok(world.recv::<u8>(1, 0).await.map(drop)?)
            }
            // It goes on to finalize.
            3 => Ok(()),
            rank => {
                assert!(!comm.agree(rank == 1).await?);
                assert_members(&comm.shrink().await?, rank, &[1, 2]).await?;
                assert!(!failure.test());
                Ok(world.send::<u8>(&[], (rank == 1).then_some(0), 0).await?)
            }
        }
    });
}

#[test]
fn a_failure_is_not_lost_with_a_dropped_wait() {
    mortal(3, Wiring::Shm).run(async |world| {
        let dropped = world.next_failure(&[]);
        kill(world, 1).await?;
        let error = assert_fails(world.recv::<u8>(1, 0).await, ErrorKind::PeerFailed, &[]);
        assert_eq!(error.rank(), Some(1));
        drop(dropped);
        assert_eq!(world.next_failure(&[]).await?, 1);
        assert!(!world.next_failure(&[1]).test());
        assert_eq!(world.next_failure(&[3]).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
        Ok(())
    });
}

/// Sums until a sum fails, and prints who is left.
#[tokio::test]
#[ignore = "a rank of the partition rig"]
async fn partitioned_rank() -> Outcome {
    let world = unisono::init().await?;
    assert!(world.size() > 1, "this is a rank of tests/rigs/run");
    world.barrier().await?;
    println!("rank {} is running", world.rank());
    let error = loop {
        match world.iallreduce(vec![1; 1000], Sum).await {
            Ok(sum) => assert_eq!(sum, [world.size(); 1000]),
            Err(error) => break error,
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    };
    assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
    let side = world.shrink().await?;
    println!(
        "rank {} goes on with {:?}",
        world.rank(),
        &side.allgather(&[world.rank()]).await?[..]
    );
    Ok(world.finalize().await?)
}
