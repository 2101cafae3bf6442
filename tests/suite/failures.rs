//! What the other ranks see when one dies, leaves or aborts, and when it is merely slow.

use std::fmt::Debug;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use rustix::process::{Signal, getpid, kill_process};
use unisono::op::{Max, Sum};
use unisono::{Any, Buffer, Communicator, ErrorKind, World};

use crate::job::{Finished, Job, Outcome, Wiring, assert_fails};

/// Every death across hosts costs a test this much, and no live rank may be held up for as long.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// In elements: too long to be sent before its receive is known.
pub const LARGE: usize = 300_000;
const READY: u64 = 1000;

/// A job that goes on when a rank dies.
pub fn mortal(ranks: usize, wiring: Wiring) -> Job {
    let job = Job::new(ranks).wiring(wiring).env("UNISONO_ON_FAILURE", "continue");
    job.env("UNISONO_PEER_TIMEOUT", format!("{PEER_TIMEOUT:?}"))
}

pub fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!("a killed process runs no further")
}

/// Returns on `last` once every rank has got here. A barrier would not do before a fault: the ranks
/// that are still in it would fail.
pub async fn report_to(comm: &Communicator, last: usize) -> Outcome {
    if comm.rank() != last {
        return Ok(comm.send::<u8>(&[], last, READY).await?);
    }
    for _ in 1..comm.size() {
        comm.recv::<u8>(Any, READY).await?;
    }
    Ok(())
}

/// Kills `victim` once every rank has got here.
pub async fn kill(comm: &Communicator, victim: usize) -> Outcome {
    report_to(comm, victim).await?;
    if comm.rank() == victim { die() } else { Ok(()) }
}

pub fn parameter<T: std::str::FromStr<Err: Debug>>(name: &str) -> T {
    env::var(name).unwrap().parse().unwrap()
}

#[test]
fn a_death_fails_all_that_needs_the_rank_and_nothing_else() {
    const VICTIM: usize = 2;
    for wiring in Wiring::ALL {
        mortal(4, wiring).run(async |world| {
            let (summing, idle) = (world.dup().await?, world.dup().await?);
            if world.rank() == VICTIM {
                return kill(world, VICTIM).await;
            }
            let (next, previous) = [(1, 3), (3, 0), (0, 0), (0, 1)][world.rank()];
            let from_the_living = world.recv::<u64>(previous, 1);
            let receive = world.recv::<u8>(VICTIM, 0);
            let probe = world.probe(VICTIM, 0);
            let large_send = world.isend(vec![0u64; LARGE], VICTIM, 0);
            let synchronous_send = world.ssend(&[0u8], VICTIM, 0);
            let barrier = world.barrier();
            let queued = world.iallreduce(1, Sum);
            let large_sum = summing.iallreduce(Buffer::<u64>::zeroed(LARGE), Sum);
            let in_scope = world.scope(1).ibcast(0, VICTIM);
            kill(world, VICTIM).await?;

            for result in [
                receive.await.map(drop),
                probe.await.map(drop),
                large_send.await.map(drop),
                synchronous_send.await,
                barrier.await,
                queued.await.map(drop),
                large_sum.await.map(drop),
                in_scope.await.map(drop),
                idle.barrier().await,
                idle.dup().await.map(drop),
                world.scope(2).barrier().await,
                world.send(&[0u8], VICTIM, 0).await,
                world.recv::<u8>(VICTIM, 0).await.map(drop),
            ] {
                assert_eq!(assert_fails(result, ErrorKind::PeerFailed, &[]).rank(), Some(VICTIM));
            }

            world.isend(vec![world.rank() as u64; LARGE], next, 1).await?;
            assert_eq!(from_the_living.await?.0, vec![previous as u64; LARGE]);
            Ok(())
        });
    }
}

#[test]
fn a_collective_fails_without_waiting_for_a_rank_that_has_not_called_it() {
    for wiring in Wiring::ALL {
        mortal(4, wiring).run(async |world| {
            kill(world, 3).await?;
            if world.rank() == 1 {
                world.recv::<u8>(0, 0).await?;
                world.recv::<u8>(2, 0).await?;
            } else {
                let error =
                    assert_fails(world.iallreduce(1, Sum).await, ErrorKind::PeerFailed, &[]);
                assert_eq!(error.rank(), Some(3));
                world.send::<u8>(&[], 1, 0).await?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_wildcard_receive_fails_only_when_no_sender_remains() {
    for wiring in Wiring::ALL {
        mortal(3, wiring).run(async |world| match world.rank() {
            0 => {
                let (first, second) = (world.recv::<u8>(Any, 0), world.recv::<u8>(Any, 0));
                assert_eq!(world.next_failure(&[]).await?, 1);
                world.send::<u8>(&[], 2, 0).await?;
                assert_eq!(first.await?.0, [7]);
                world.send::<u8>(&[], 2, 0).await?;
                let error = second.await.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::PeerFailed);
                assert!(error.to_string().contains("no sender remains"), "{error}");
                assert_eq!(world.next_failure(&[1]).await?, 2);
                Ok(())
            }
            1 => die(),
            _ => {
                world.recv::<u8>(0, 0).await?;
                world.send(&[7u8], 0, 0).await?;
                world.recv::<u8>(0, 0).await?;
                die()
            }
        });
    }
}

#[test]
fn what_a_rank_sent_before_it_died_can_still_be_received() {
    mortal(2, Wiring::Shm).run(async |world| {
        if world.rank() == 1 {
            world.send(&[7u8], 0, 0).await?;
        }
        kill(world, 1).await?;
        assert_eq!(world.next_failure(&[]).await?, 1);
        assert_eq!(world.recv::<u8>(1, 0).await?.0, [7]);
        let error = assert_fails(world.recv::<u8>(1, 0).await, ErrorKind::PeerFailed, &[]);
        assert_eq!(error.rank(), Some(1));
        Ok(())
    });
}

#[test]
fn a_dead_lock_holder_fails_its_waiters() {
    const HOLDER: usize = 2;
    for wiring in Wiring::ALL {
        mortal(4, wiring).run(async |world| {
            let window = world.win_allocate::<u64>(1).await?;
            if world.rank() == HOLDER {
                let _lock = window.lock(0).await?;
                world.barrier().await?;
                return kill(world, HOLDER).await;
            }
            world.barrier().await?;
            let waiting = window.lock(0);
            kill(world, HOLDER).await?;
            let error = assert_fails(waiting.await, ErrorKind::PeerFailed, &[]);
            assert_eq!(error.rank(), Some(HOLDER));
            window.lock(1).await?.unlock().await?;
            world.agree(true).await?;
            Ok(())
        });
    }
}

#[test]
fn a_busy_rank_is_never_declared_dead() {
    mortal(4, Wiring::Mixed).run(async |world| {
        let mut failure = world.next_failure(&[]);
        // Neither its runtime nor its progress thread can answer anyone.
        let (rank, began) = (world.rank(), Instant::now());
        let busy_until = move || (began + 3 * PEER_TIMEOUT / 2).duration_since(Instant::now());
        let sum = world.iallreduce(1, move |left: i32, right: i32| {
            thread::sleep(if rank < 2 { busy_until() } else { Duration::ZERO });
            left + right
        });
        thread::sleep(busy_until());
        assert_eq!(sum.await?, 4);
        world.barrier().await?;
        assert!(!failure.test());
        Ok(world.barrier().await?)
    });
}

/// Prints the time from a kill to the error on the slowest survivor.
#[test]
#[ignore = "a measurement"]
fn time_to_notice_a_death_on_one_host() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
    let measure = async |world: &World| {
        world.barrier().await?;
        if world.rank() == 0 {
            thread::sleep(Duration::from_millis(20));
            world.send(&[now()], 1, 0).await?;
            die();
        }
        assert_eq!(assert_fails(world.barrier().await, ErrorKind::PeerFailed, &[]).rank(), Some(0));
        let noticed = now();
        let last = world.shrink().await?.iallreduce(noticed, Max).await?;
        if world.rank() == 1 {
            println!("took {}", last - world.recv::<u64>(0, 0).await?.0[0]);
        }
        Ok(())
    };
    let once = |_| {
        let stdout = mortal(4, Wiring::Shm).run(measure).stdout;
        stdout.lines().find_map(|line| line.strip_prefix("took ")?.parse().ok()).unwrap()
    };
    let mut times: Vec<u64> = (0..50).map(once).collect();
    times.sort_unstable();
    println!("median {} µs, worst {} µs", times[times.len() / 2], times[times.len() - 1]);
}

#[track_caller]
fn assert_ended(finished: &Finished, status: i32, causes: &[&str]) {
    let shows_all = causes.iter().all(|cause| finished.stderr.contains(cause));
    assert!(finished.status.code() == Some(status) && shows_all, "{finished:#?}");
}

/// With no timeout to end it, a job that is not told of the cause hangs.
#[test]
fn a_rank_that_goes_early_ends_the_job_with_its_cause() {
    for wiring in Wiring::ALL {
        for (scene, status, causes) in [
            ("error", 1, ["Error: out of mesh", "unisono: rank 1 exited with status 1"]),
            ("panic", 101, ["index out of mesh", "unisono: rank 1 exited with status 101"]),
            ("no finalize", 1, ["Error: barrier on rank", ": rank 1 has "]),
            ("operator", 1, ["unisono: rank ", "the operator panicked: cannot add meshes"]),
        ] {
            let job = Job::new(3).wiring(wiring).env("UNISONO_PEER_TIMEOUT", "off");
            let finished = job.env("SCENE", scene).try_run(async |world| {
                match (&*parameter::<String>("SCENE"), world.rank()) {
                    ("error", 1) => return Err("out of mesh".into()),
                    ("panic", 1) => panic!("index out of mesh"),
                    ("no finalize", rank) => {
                        // A goodbye has only so long to get out, so the connections must be open.
                        report_to(&world, 1).await?;
                        if rank == 1 {
                            return Ok(());
                        }
                    }
                    ("operator", _) => {
                        world.iallreduce(1u8, |_: u8, _: u8| panic!("cannot add meshes")).await?;
                    }
                    _ => {}
                }
                world.barrier().await?;
                panic!("a barrier ended without rank 1")
            });
            assert_ended(&finished, status, &causes);
        }
    }
}

#[test]
fn a_job_ends_well_when_no_rank_finalizes() {
    for wiring in Wiring::ALL {
        let finished = Job::new(4).wiring(wiring).try_run(async |world| {
            assert_eq!(world.iallreduce(vec![1u64; LARGE], Sum).await?, vec![4; LARGE]);
            Ok(())
        });
        assert_ended(&finished, 0, &[]);
    }
}

#[test]
fn abort_ends_every_rank_with_or_without_the_launchers_help() {
    if env::var_os("UNTETHERED").is_some_and(|flag| flag == "true") {
        // SAFETY: this is a rank that has not started, so no other thread reads the environment.
        unsafe { env::remove_var("UNISONO_INTERNAL_TETHER") };
    }
    for wiring in Wiring::ALL {
        for (is_untethered, code, status) in [(false, 7, 7), (true, 7, 7), (true, 256, 1)] {
            let job = mortal(3, wiring).env("UNTETHERED", is_untethered).env("CODE", code);
            let finished = job.try_run(async |world| {
                report_to(&world, 2).await?;
                if world.rank() == 2 {
                    world.abort(parameter("CODE"));
                }
                loop {
                    thread::park();
                }
            });
            assert_ended(&finished, status, &[&format!("rank 2 aborted the job with code {code}")]);
        }
    }
}

#[tokio::test]
async fn abort_in_a_job_of_threads_is_an_error_and_spares_the_process() {
    let job = unisono::Builder::new().virtual_hosts(2).local::<(), _, _>(3, async |world| {
        report_to(&world, 1).await?;
        if world.rank() == 1 {
            world.abort(7);
        }
        // Not even ranks that would recover from anything go on.
        loop {
            world.shrink().await?;
        }
    });
    let ended = tokio::time::timeout(Duration::from_secs(180), job).await.unwrap();
    assert_eq!(ended.unwrap_err().to_string(), "rank 1 aborted the job with code 7");
}
