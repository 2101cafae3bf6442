//! Windows whose ranks free them, drop them, finalize, leave or die.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use unisono::op::Sum;
use unisono::{Buffer, ErrorKind, World};

use super::{TARGET, mixed, until};
use crate::job::{Job, Outcome, Wiring, everywhere};

fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Runs `program` in a job that goes on after a death, and checks how many ranks got through it.
fn with_survivors(job: Job, survivors: usize, program: impl AsyncFnOnce(&World) -> Outcome) {
    let finished = job.env("UNISONO_ON_FAILURE", "continue").try_run(async |world| {
        program(&world).await?;
        world.finalize().await?;
        println!("survived");
        Ok(())
    });
    assert_eq!(finished.stdout.matches("survived").count(), survivors, "{finished:?}");
}

#[test]
fn a_target_that_dropped_its_window_serves_from_finalize() {
    everywhere(3, async |world| {
        let window = world.win_allocate::<u64>(512).await?;
        if world.rank() != TARGET {
            // This fails only once the target has closed its side.
            assert_eq!(window.fence().await.unwrap_err().kind(), ErrorKind::PeerLeft);
            for _ in 0..100 {
                let _lock = window.lock(TARGET).await?;
                window.accumulate(&[1], TARGET, 0, Sum).await?;
            }
            until(&window, (TARGET, 0), 200).await?;
        }
        Ok(())
    });
}

#[test]
fn finalize_gives_up_locks_and_ends_the_window() {
    for wiring in Wiring::ALL {
        let finished = Job::new(3).wiring(wiring).try_run(async |world| {
            let window = world.win_allocate::<u64>(1).await?;
            // Each holds this into `finalize`, which waits for the others to get it.
            let _held = window.lock(TARGET).await?;
            let waiting = window.lock(TARGET);
            drop(window.accumulate(&[1], TARGET, 0, Sum));
            world.finalize().await?;
            assert_eq!(waiting.await.unwrap_err().kind(), ErrorKind::Finalized);
            assert_eq!(window.put(&[1], TARGET, 0).await.unwrap_err().kind(), ErrorKind::Finalized);
            Ok(())
        });
        assert!(finished.status.success(), "{finished:?}");
    }
}

#[test]
fn free_gives_up_locks_and_ends_clones() {
    everywhere(3, async |world| {
        let window = world.win_allocate::<u8>(1).await?;
        let (clone, _held) = (window.clone(), window.lock(TARGET).await?);
        window.free().await?;
        let error = clone.put(&[1], TARGET, 0).await.unwrap_err();
        assert!(error.to_string().ends_with("the window has been freed"), "{error}");
        Ok(())
    });
}

#[test]
fn a_part_is_not_reused_under_a_live_origin() {
    Job::new(2).run(async |world| {
        // With the lock's words, this is in the pool's class of 8 KiB.
        let window = world.win_allocate::<u8>(5000).await?;
        if world.rank() == 0 {
            world.barrier().await?;
            window.put(&[1; 5000], 1, 0).await?;
            world.barrier().await?;
        } else {
            drop(window);
            let later: Vec<_> = (0..8).map(|_| Buffer::<u8>::zeroed(8192)).collect();
            world.barrier().await?;
            world.barrier().await?;
            assert!(later.iter().flatten().all(|&byte| byte == 0));
        }
        Ok(())
    });
}

#[test]
#[cfg_attr(unisono_portable, ignore = "a part that is reused has all its pages touched")]
fn parts_return_to_the_pool_freed_or_dropped() {
    everywhere(5, async |world| {
        // These are never touched. Forty of them are more than the pool's 56 GiB.
        for round in 0..80 {
            let window = world.win_allocate::<u8>(3 << 29).await?;
            if round % 2 == 0 {
                window.free().await?;
            }
        }
        Ok(())
    });
}

#[test]
fn a_dead_target_fails_what_needs_it_and_nothing_else() {
    with_survivors(mixed(3).env("UNISONO_PEER_TIMEOUT", "5s"), 2, async |world| {
        let window = world.win_allocate::<u64>(2).await?;
        if world.rank() == TARGET {
            let _held = window.lock(TARGET).await?;
            window.fence().await?;
            until(&window, (TARGET, 1), 2).await?;
            die();
        }
        window.fence().await?;
        let waiting = window.lock_all();
        let mut outcome = window.accumulate(&[1], TARGET, 1, Sum).await;
        while outcome.is_ok() {
            tokio::time::sleep(Duration::from_millis(1)).await;
            outcome = window.put(&[1], TARGET, 0).await;
        }
        for error in [
            outcome.unwrap_err(),
            waiting.await.unwrap_err(),
            window.flush(TARGET).await.unwrap_err(),
            window.fence().await.unwrap_err(),
        ] {
            assert_eq!(
                (error.kind(), error.rank()),
                (ErrorKind::PeerFailed, Some(TARGET)),
                "{error}"
            );
        }
        let _lock = window.lock(1 - world.rank()).await?;
        window.put(&[9], 1 - world.rank(), 0).await?;
        Ok(until(&window, (world.rank(), 0), 9).await?)
    });
}

#[test]
fn a_dead_holder_fails_its_waiters() {
    for victim in [0, 1] {
        let job = mixed(4).env("VICTIM", victim).env("UNISONO_PEER_TIMEOUT", "5s");
        with_survivors(job, 3, async |world| {
            let victim = std::env::var("VICTIM")?.parse()?;
            let window = world.win_allocate::<u64>(1).await?;
            if world.rank() == victim {
                let _held = window.lock(TARGET).await?;
                window.fence().await?;
                until(&window, (TARGET, 0), 3).await?;
                die();
            }
            window.fence().await?;
            let waiting = window.lock(TARGET);
            window.accumulate(&[1], TARGET, 0, Sum).await?;
            for error in [waiting.await.unwrap_err(), window.lock_shared(TARGET).await.unwrap_err()]
            {
                assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(victim)));
                assert!(error.to_string().ends_with("held the lock of rank 2"), "{error}");
            }
            Ok(())
        });
    }
}

#[test]
fn a_target_that_has_left_the_job_is_an_error() {
    let finished = mixed(3).env("UNISONO_ON_FAILURE", "continue").try_run(async |world| {
        let window = world.win_allocate::<u64>(1).await?;
        if world.rank() == TARGET {
            return Ok(until(&window, (TARGET, 0), 2).await?);
        }
        let outcome = window.accumulate(&[1], TARGET, 0, Sum).await;
        let error = outcome.and(until(&window, (TARGET, 0), 3).await).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerLeft, Some(TARGET)), "{error}");
        println!("noticed");
        Ok(world.finalize().await?)
    });
    assert_eq!(finished.stdout.matches("noticed").count(), 2, "{finished:?}");
}

#[test]
fn a_fence_that_meets_a_free_poisons_the_window() {
    everywhere(2, async |world| {
        let window = world.win_allocate::<u8>(1).await?;
        if world.rank() == 0 {
            assert_eq!(window.fence().await.unwrap_err().kind(), ErrorKind::Mismatch);
            assert_eq!(until(&window, (1, 0), 1).await.unwrap_err().kind(), ErrorKind::Mismatch);
        } else {
            assert_eq!(window.free().await.unwrap_err().kind(), ErrorKind::Mismatch);
        }
        Ok(world.barrier().await?)
    });
}
