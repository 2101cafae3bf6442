//! Jobs between hosts: their ports, their transports, and news among more ranks than talk to each other.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use unisono::op::Sum;
use unisono::{Builder, ErrorKind, Route, Transport};

use crate::failures::{die, mortal, report_to};
use crate::job::{Job, Outcome, Wiring, assert_fails};

/// More than are all each other's neighbours. Rank 11 is no neighbour of rank 0.
const MANY: usize = 20;
const FAR: usize = 11;

#[tokio::test]
async fn listening_stays_within_the_ports_and_too_few_are_an_error() {
    // Below those that the system hands out.
    const FIRST: u16 = 17_500;
    let job = |ranks, transport| {
        Builder::new().transport(transport).virtual_hosts(2).ports(FIRST..=FIRST + 2).local(
            ranks,
            async |world| {
                world.barrier().await?;
                let taken = (FIRST..=FIRST + 2)
                    .filter(|&port| UdpSocket::bind(("127.0.0.1", port)).is_err());
                Ok(world.iallreduce(taken.count(), Sum).await?)
            },
        )
    };
    assert_eq!(job(3, Transport::Auto).await.unwrap(), [9; 3]);
    let error = job(4, Transport::Tcp).await.unwrap_err().to_string();
    assert!(error.contains("all of ports 17500-17502 (UNISONO_PORTS) are in use"), "{error}");
}

#[test]
fn tcp_alone_is_a_route_of_its_own() {
    Job::new(3).env("UNISONO_TRANSPORT", "TCP").run(async |world| {
        assert_eq!(world.route_to((world.rank() + 1) % 3)?, Route::Tcp);
        assert!(world.iallreduce(vec![1u32; 1 << 20], Sum).await? == vec![3; 1 << 20]);
        Ok(())
    });
}

#[test]
fn the_launcher_tells_of_a_death_that_silence_would_not() {
    let finished = mortal(3, Wiring::Quic).env("UNISONO_PEER_TIMEOUT", "off").run(async |world| {
        report_to(world, 1).await?;
        if world.rank() == 1 {
            world.recv::<u8>(0, 0).await?;
            die();
        }
        let began = std::time::Instant::now();
        (world.rank() == 0).then(|| drop(world.send::<u8>(&[], 1, 0)));
        assert_fails(world.recv::<u8>(1, 0).await, ErrorKind::PeerFailed, &["its process ended"]);
        println!("noticed after {:?}", began.elapsed());
        Ok(())
    });
    print!("{}", finished.stdout);
}

#[test]
fn a_rank_that_leaves_is_missed_by_ranks_that_never_met_it() {
    for transport in ["quic", "tcp"] {
        let job =
            Job::new(MANY).env("UNISONO_TRANSPORT", transport).env("UNISONO_PEER_TIMEOUT", "off");
        let finished = job.try_run(async |world| {
            // A goodbye has two seconds, which an emulator would spend on translating the handshake.
            let partner = world.rank() ^ 1;
            world.sendrecv(&[0u8], partner, 1, partner, 1).await?;
            if world.rank() != FAR {
                // A receive would call it, which may come before the news. This sends nothing.
                while world.try_probe(FAR, 0).await.is_ok() {
                    tokio::time::sleep(Duration::from_millis(10)).await;
                }
                assert_fails(world.recv::<u8>(FAR, 0).await, ErrorKind::PeerLeft, &[]);
                let rest = world.shrink().await?;
                assert_eq!(rest.iallreduce(1, Sum).await?, MANY - 1);
                world.finalize().await?;
            }
            Ok(())
        });
        assert!(finished.status.success() && finished.stderr.is_empty(), "{finished:?}");
    }
}

#[test]
fn ranks_that_leave_together_are_all_known_to_have_left() {
    let job = Job::new(MANY).wiring(Wiring::Quic).env("UNISONO_PEER_TIMEOUT", "60");
    let finished = job.try_run(async |world| {
        // A rank that leaves has only so long to get its last messages out, so no handshake may be due.
        world.barrier().await?;
        world.barrier().await?;
        if world.rank() == 0 {
            assert_fails(world.recv::<u8>(unisono::Any, 0).await, ErrorKind::PeerLeft, &[]);
        }
        Ok(())
    });
    assert!(finished.status.success(), "{finished:?}");
}

/// With no timeout, a call to a rank that has left would hang.
#[test]
fn ranks_that_watch_their_neighbours_call_no_others_as_those_finalize() {
    Job::new(MANY).wiring(Wiring::Quic).env("UNISONO_PEER_TIMEOUT", "off").run(async |world| {
        drop(world.next_failure(&[]));
        // Its answer comes once the watch has begun.
        world.try_probe(world.rank(), 0).await?;
        Ok(world.barrier().await?)
    });
}

/// It is stopped, so the launcher sees no death.
#[test]
fn one_rank_alone_learns_of_a_far_ranks_silence() {
    mortal(MANY, Wiring::Quic).run(async |world| {
        let undertaker = FAR + 1;
        let mut far = 0;
        if world.rank() == FAR {
            world.issend(getpid().as_raw_pid(), undertaker, 0).await?;
        } else if world.rank() == undertaker {
            far = world.irecv(0, FAR, 0).await?.0;
        }
        // Unlike a barrier, this ends well for the ranks that are still in it when one stops.
        world.agree(true).await?;
        match world.rank() {
            0 => assert_eq!(world.next_failure(&[]).await?, FAR),
            FAR => kill_process(getpid(), Signal::STOP)?,
            _ => {}
        }
        assert_eq!(world.shrink().await?.size(), MANY - 1);
        Pid::from_raw(far).map(|far| kill_process(far, Signal::KILL)).transpose()?;
        Ok(())
    });
}

#[tokio::test]
async fn an_abort_reaches_every_rank() {
    // The job's error is the abort, which would hide a rank's failed assertion.
    static TOLD: AtomicUsize = AtomicUsize::new(0);
    let job = Builder::new().transport(Transport::Quic).local(MANY, async |world| {
        // The news has only so long to get out, so some connections must be open.
        _ = world.agree(true).await;
        if world.rank() == 0 {
            world.abort(7);
        }
        // Only the news can end this.
        let waiting = world.scope(1).recv::<u8>(world.rank(), 0);
        assert_fails(waiting.await, ErrorKind::Revoked, &["aborted the job with code 7"]);
        TOLD.fetch_add(1, Relaxed);
        Ok(())
    });
    let ended = tokio::time::timeout(Duration::from_secs(180), job).await.expect("the job hangs");
    assert!(ended.unwrap_err().to_string().contains("code 7"));
    assert_eq!(TOLD.load(Relaxed), MANY - 1);
}

/// Sums until a host is lost, shrinks, sums again and fails.
#[tokio::test]
#[ignore = "a rank of the rig of many hosts"]
async fn rank_among_many() -> Outcome {
    let world = unisono::init().await?;
    assert_eq!(world.iallreduce(1, Sum).await?, world.size());
    println!("rank {} is running", world.rank());
    while world.iallreduce(1, Sum).await.is_ok() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let rest = world.shrink().await?;
    println!("rank {} goes on among {}", world.rank(), rest.iallreduce(1, Sum).await?);
    rest.barrier().await?;
    Err("the end".into())
}

/// Sends 8 MiB to the other ranks, again and again for `SECONDS_BUSY`.
#[tokio::test]
#[ignore = "a rank of the rigs of cuts and losses"]
async fn busy_rank() -> Outcome {
    let world = unisono::init().await?;
    world.barrier().await?;
    let (began, seconds) =
        (std::time::Instant::now(), crate::failures::parameter::<u64>("SECONDS_BUSY"));
    let len = (8 << 20) / (world.size() - 1);
    let (mut data, mut rounds) = ((vec![1u8; len * world.size()], vec![0; len * world.size()]), 0);
    println!("rank {} is running", world.rank());
    while world.iallreduce(u8::from(began.elapsed().as_secs() >= seconds), Sum).await? == 0 {
        data = world.ialltoall(data.0, data.1).await?;
        rounds += 8;
    }
    println!(
        "rank {} sent {:.1} MiB/s",
        world.rank(),
        rounds as f64 / began.elapsed().as_secs_f64()
    );
    Ok(world.finalize().await?)
}
