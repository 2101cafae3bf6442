//! Ranks in one process, talking over loopback.

mod delivery;
mod failure;
mod framing;
mod relay;

use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Quic, Setup};
use crate::config::Secret;
use crate::element::TypeCode;
use crate::error::{Error, ErrorKind};
use crate::transport::Sink;
use crate::wire::{Body, Channel, Context, Frame, MAX_PAYLOAD, TransferId};

const SECRET: Secret = Secret([7; 32]);
const WATCHDOG: Duration = Duration::from_secs(180);
/// A peer timeout that outlasts the watchdog, so that no test passes by timing out.
const PATIENT: Duration = Duration::from_secs(3600);

fn bind() -> UdpSocket {
    UdpSocket::bind("127.0.0.1:0").unwrap()
}

fn address(socket: &UdpSocket) -> SocketAddr {
    socket.local_addr().unwrap()
}

fn setups<const N: usize>(sockets: [UdpSocket; N], peer_timeout: Duration) -> [Setup; N] {
    let addresses: Vec<_> = sockets.iter().map(address).collect();
    let mut ranks = 0..;
    sockets.map(|socket| {
        let (rank, addresses) = (ranks.next().unwrap(), addresses.clone());
        Setup { rank, socket, addresses, secret: SECRET, peer_timeout }
    })
}

fn job<const N: usize>(peer_timeout: Duration) -> [Rank; N] {
    setups(std::array::from_fn(|_| bind()), peer_timeout).map(Rank::new)
}

fn eager(tag: u64) -> Frame {
    let channel = Channel::User { tag, element: TypeCode::UNTYPED };
    Frame { context: Context::WORLD, body: Body::Eager(channel) }
}

fn data(offset: usize) -> Frame {
    Frame { context: Context::WORLD, body: Body::Data { id: TransferId(1), offset: offset as u64 } }
}

/// Bytes in which a piece that is out of place shows.
fn pattern(len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..=250).collect();
    period.repeat(len / period.len() + 1)[..len].to_vec()
}

/// What a rank has been handed.
#[derive(Default)]
struct Log {
    /// All but `Data`, each with its sender.
    frames: Vec<(usize, Frame, Vec<u8>)>,
    data: Vec<u8>,
    /// How much of `data` had come when the last of `frames` did.
    data_before_last_frame: usize,
    losses: Vec<(usize, Error)>,
}

impl Sink for Log {
    fn frame(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
        assert!(self.losses.iter().all(|(lost, _)| *lost != peer), "a frame from a lost peer");
        if let Body::Data { offset, .. } = frame.body {
            assert_eq!(offset, self.data.len() as u64);
            self.data.extend_from_slice(payload);
        } else {
            self.frames.push((peer, frame, payload.to_vec()));
            self.data_before_last_frame = self.data.len();
        }
    }

    fn lost(&mut self, peer: usize, cause: Error) {
        self.losses.push((peer, cause));
    }
}

struct Rank {
    quic: Quic,
    log: Log,
}

impl Rank {
    fn new(setup: Setup) -> Self {
        Self { quic: Quic::new(setup).unwrap(), log: Log::default() }
    }

    fn say(&self, peer: usize, tag: u64) {
        self.quic.send(peer, &eager(tag), &[]);
        self.quic.flush();
    }

    /// Queues `message` whole, without asking for room.
    fn queue_data(&self, peer: usize, message: &[u8]) {
        for (index, piece) in message.chunks(MAX_PAYLOAD).enumerate() {
            self.quic.send(peer, &data(index * MAX_PAYLOAD), piece);
        }
    }

    fn has_heard(&self, tag: u64) -> bool {
        self.log.frames.iter().any(|(_, frame, _)| *frame == eager(tag))
    }

    fn has_heard_goodbye(&self) -> bool {
        self.log.frames.last().is_some_and(|(_, frame, _)| frame.body == Body::Goodbye)
    }

    fn has_lost_a_peer(&self) -> bool {
        !self.log.losses.is_empty()
    }

    #[track_caller]
    fn assert_lost(&self, peer: usize, kind: ErrorKind, words: &str) {
        let [(lost, cause)] = &self.log.losses[..] else { panic!("{:?}", self.log.losses) };
        assert_eq!((*lost, cause.rank(), cause.kind()), (peer, Some(peer), kind), "{cause}");
        assert!(cause.to_string().contains(words), "{cause}");
    }

    #[track_caller]
    fn assert_lost_nobody(&self) {
        assert!(self.log.losses.is_empty(), "{:?}", self.log.losses);
    }
}

/// Polls `ranks` until `is_done`. It sleeps as a progress thread does, so that a readiness that
/// fails to fire hangs every test.
#[track_caller]
fn drive(ranks: &mut [Rank], mut is_done: impl FnMut(&[Rank]) -> bool) {
    let deadline = Instant::now() + WATCHDOG;
    let mut is_busy = true;
    while !is_done(ranks) {
        if !is_busy {
            ranks.iter().for_each(|rank| rank.quic.prepare_to_sleep());
            sleep_on(ranks.iter().map(|rank| &rank.quic), deadline);
        }
        let losses = || ranks.iter().map(|rank| &rank.log.losses).collect::<Vec<_>>();
        assert!(Instant::now() < deadline, "stuck, with the losses {:?}", losses());
        is_busy = ranks.iter_mut().fold(false, |busy, rank| rank.quic.poll(&mut rank.log) | busy);
    }
}

/// True if one of `sleepers` became ready before `deadline`.
fn sleep_on<'a>(sleepers: impl IntoIterator<Item = &'a Quic>, deadline: Instant) -> bool {
    let to_poll = |quic: &'a Quic| PollFd::from_borrowed_fd(quic.readiness(), PollFlags::IN);
    let mut descriptors: Vec<_> = sleepers.into_iter().map(to_poll).collect();
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap();
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut descriptors, Some(&timeout))).unwrap() > 0
}

/// Has ranks 0 and 1 exchange `tag`.
#[track_caller]
fn converse(ranks: &mut [Rank], tag: u64) {
    ranks[0].say(1, tag);
    ranks[1].say(0, tag);
    drive(ranks, |ranks| {
        ranks[..2].iter().all(|rank| rank.has_heard(tag) && rank.quic.is_flushed())
    });
}
