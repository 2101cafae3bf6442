//! Jobs between hosts: their ports, their transports, and news among more ranks than talk to each other.

use std::net::UdpSocket;
use std::time::Duration;

use unisono::op::Sum;
use unisono::{Builder, ErrorKind, Route, Transport};

use crate::failures::{die, mortal};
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
    mortal(3, Wiring::Quic).env("UNISONO_PEER_TIMEOUT", "off").run(async |world| {
        world.barrier().await?;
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
                tokio::time::sleep(Duration::from_secs(1)).await;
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
        world.barrier().await?;
        if world.rank() == 0 {
            assert_fails(world.recv::<u8>(unisono::Any, 0).await, ErrorKind::PeerLeft, &[]);
        }
        Ok(())
    });
    assert!(finished.status.success(), "{finished:?}");
}

/// It is stopped, so the launcher sees no death.
#[test]
fn one_rank_alone_learns_of_a_far_ranks_silence() {
    mortal(MANY, Wiring::Quic).run(async |world| {
        let pids = world.allgather(&[std::process::id() as i32]).await?;
        world.barrier().await?;
        let signal = |signal| {
            rustix::process::kill_process(
                rustix::process::Pid::from_raw(pids[FAR]).unwrap(),
                signal,
            )
        };
        if world.rank() == 0 {
            signal(rustix::process::Signal::STOP)?;
            assert_eq!(world.next_failure(&[]).await?, FAR);
            signal(rustix::process::Signal::KILL)?;
        }
        assert_eq!(world.shrink().await?.size(), MANY - 1);
        Ok(())
    });
}

#[tokio::test]
async fn an_abort_reaches_every_rank() {
    let job = Builder::new().transport(Transport::Quic).local(MANY, async |world| {
        if world.rank() == 0 {
            world.abort(7);
        }
        // Only the news can end this.
        let waiting = world.scope(1).recv::<u8>(world.rank(), 0);
        assert_fails(waiting.await, ErrorKind::Revoked, &["aborted the job with code 7"]);
        Ok(())
    });
    let ended = tokio::time::timeout(Duration::from_secs(180), job).await.expect("the job hangs");
    assert!(ended.unwrap_err().to_string().contains("code 7"));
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
