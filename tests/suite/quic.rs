//! Jobs over QUIC, among strangers, stuck threads and stopped processes.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::FromRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use quinn_proto::crypto::rustls::QuicClientConfig;
use quinn_proto::{
    ClientConfig, ConnectionError, DatagramEvent, Endpoint, Event, TransportErrorCode,
};
use socket2::{Socket, Type};
use unisono::op::Sum;
use unisono::{ErrorKind, World};

use crate::job::{Job, Outcome, Wiring};

const SHORT_TIMEOUT: Duration = Duration::from_secs(3);

fn job(ranks: usize, peer_timeout: Duration) -> Job {
    Job::new(ranks).wiring(Wiring::Quic).env("UNISONO_PEER_TIMEOUT", peer_timeout.as_secs())
}

/// This rank's one UDP socket, which must be on loopback.
fn own_address() -> SocketAddr {
    let address_of = |entry: std::io::Result<fs::DirEntry>| {
        let number = entry.ok()?.file_name().to_str()?.parse().ok()?;
        // SAFETY: a copy of any number is either a new descriptor, which this owns, or an error.
        let socket = unsafe {
            let copy = libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0);
            (copy >= 0).then(|| Socket::from_raw_fd(copy))?
        };
        let address = socket.local_addr().ok()?.as_socket()?;
        // A probe of a route is a UDP socket too, which has no address until it is connected.
        let listens = address.ip() == Ipv4Addr::LOCALHOST && socket.peer_addr().is_err();
        (listens && socket.r#type().ok()? == Type::DGRAM).then_some(address)
    };
    let found = fs::read_dir("/proc/self/fd").unwrap().find_map(address_of);
    found.expect("a one-host job listens on loopback")
}

async fn check_a_sum(world: &World, len: usize) -> Outcome {
    let total = world.iallreduce((0..len).collect::<Vec<_>>(), Sum).await?;
    assert!(total.into_iter().eq((0..len).map(|at| at * world.size())));
    Ok(())
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn garbage_datagrams_disturb_no_job() {
    Job::new(3).wiring(Wiring::Quic).run(async |world| {
        let (target, stranger) = (own_address(), UdpSocket::bind("127.0.0.1:0")?);
        let mut noise = (1u64..).map(|at| (at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8);
        // Nothing, and what begins a short header, an Initial and a Handshake packet.
        let starts: [&[u8]; 4] = [&[], &[0x40], &[0xc0, 0, 0, 0, 1, 20], &[0xe0, 0, 0, 0, 1, 20]];
        for start in starts {
            for len in [0, 1, 40, 1200, 9000, 60_000] {
                let datagram: Vec<_> =
                    start.iter().copied().chain(noise.by_ref().take(len)).collect();
                stranger.send_to(&datagram, target)?;
                check_a_sum(world, len).await?;
            }
        }
        Ok(())
    });
}

/// Calls `target` as a sound QUIC client that knows no secret, and returns how that ended.
#[allow(deprecated, reason = "ring is the one provider that the crate builds")]
fn call_as_a_stranger(target: SocketAddr) -> Result<ConnectionError, unisono::BoxError> {
    let tls = rustls::ClientConfig::builder_with_provider(
        rustls::crypto::ring::default_provider().into(),
    )
    .with_safe_default_protocol_versions()?
    .with_root_certificates(rustls::RootCertStore::empty())
    .with_no_client_auth();
    let config = ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    let mut endpoint = Endpoint::new(Arc::default(), None, false, None);
    let (_, mut connection) = endpoint.connect(Instant::now(), config, target, "unisono")?;
    let (socket, mut bytes) = (UdpSocket::bind("127.0.0.1:0")?, Vec::new());
    let hello = connection.poll_transmit(Instant::now(), 1, &mut bytes).ok_or("no hello")?;
    socket.send_to(&bytes[..hello.size], target)?;

    let mut answer = [0; 2000];
    let len = socket.recv(&mut answer)?;
    let answer =
        endpoint.handle(Instant::now(), target, None, None, answer[..len].into(), &mut bytes);
    let Some(DatagramEvent::ConnectionEvent(_, event)) = answer else { Err("no answer")? };
    connection.handle_event(event);
    match connection.poll() {
        Some(Event::ConnectionLost { reason }) => Ok(reason),
        other => Err(format!("not refused: {other:?}").into()),
    }
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn a_caller_without_the_secret_is_refused_and_disturbs_no_job() {
    Job::new(2).wiring(Wiring::Quic).run(async |world| {
        for len in [1, 100_000] {
            let end = call_as_a_stranger(own_address())?;
            let ConnectionError::ConnectionClosed(close) = end else { panic!("{end}") };
            assert_eq!(close.error_code, TransportErrorCode::CONNECTION_REFUSED);
            check_a_sum(world, len).await?;
        }
        Ok(())
    });
}

/// Rank 1 blocks its runtime, and meanwhile its progress thread gets stuck in an operator.
async fn get_stuck(world: &World, time: Duration) -> Outcome {
    world.barrier().await?;
    let is_to_stick = Arc::new(AtomicBool::new(world.rank() == 1));
    let flag = Arc::clone(&is_to_stick);
    let add = move |left: u64, right: u64| {
        if flag.swap(false, Relaxed) {
            thread::sleep(time);
        }
        left + right
    };
    let prefix = world.iscan(1u64, add);
    if world.rank() == 1 {
        thread::sleep(time);
    }
    assert_eq!(prefix.await?, world.rank() as u64 + 1);
    assert!(!is_to_stick.load(Relaxed));
    check_a_sum(world, 100_000).await
}

#[test]
fn a_stuck_rank_stays_connected() {
    job(2, SHORT_TIMEOUT).run(async |world| get_stuck(world, 2 * SHORT_TIMEOUT).await);
}

#[test]
#[ignore = "takes a minute"]
fn a_rank_that_is_stuck_for_a_minute_stays_connected() {
    Job::new(2)
        .wiring(Wiring::Quic)
        .run(async |world| get_stuck(world, Duration::from_secs(60)).await);
}

#[test]
fn a_stopped_rank_fails_its_peer_after_the_timeout() {
    use rustix::process::{Pid, Signal, getpid, kill_process};

    job(2, SHORT_TIMEOUT)
        .try_run(async |world| {
            let sleeper = world.ibcast(getpid().as_raw_nonzero().get(), 1).await?;
            world.barrier().await?;
            if world.rank() == 1 {
                world.recv::<u8>(0, 0).await.expect_err("rank 0 gives up on this rank");
                return Ok(());
            }
            let sleeper = Pid::from_raw(sleeper).ok_or("no process")?;
            kill_process(sleeper, Signal::STOP)?;
            let outcome = world.recv::<u8>(1, 0).await;
            kill_process(sleeper, Signal::CONT)?;
            let error = outcome.expect_err("nothing was sent");
            assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(1)), "{error}");
            assert!(error.to_string().contains("silent for 3s"), "{error}");
            println!("OK");
            Ok(())
        })
        .assert_ok();
}

#[test]
fn closing_loses_nothing() {
    const MESSAGES: u64 = 100;
    let message = |tag: u64| vec![tag; if tag == MESSAGES / 2 { 1 << 20 } else { 100 }];
    let finished = Job::new(2).wiring(Wiring::Quic).try_run(async |world| {
        for tag in 0..MESSAGES {
            if world.rank() == 0 {
                world.isend(message(tag), 1, tag).await?;
            } else {
                assert_eq!(world.recv::<u64>(0, tag).await?.0, message(tag));
            }
        }
        if world.rank() == 1 {
            let error = world.recv::<u64>(0, MESSAGES).await.expect_err("nothing more was sent");
            assert_eq!(error.kind(), ErrorKind::PeerLeft, "{error}");
            println!("OK");
        }
        // With no `finalize`, the sender is gone as soon as its last send has been queued.
        drop(world);
        Ok(())
    });
    finished.assert_ok();
}
