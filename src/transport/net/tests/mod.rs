//! Ranks in one process, talking over loopback.

mod conformance;
mod fallback;
mod framing;
mod quic;
mod relay;

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::{Credentials, GIVEN_UP, GOODBYE, Network, Setup, Sockets, open_with};
use crate::config::{Config, Secret, Transport};
use crate::element::TypeCode;
use crate::error::{Error, ErrorKind};
use crate::transport::Sink;
use crate::wire::{Body, Channel, Context, Frame, MAX_PAYLOAD, TransferId, VERSION};

const SECRET: Secret = Secret([7; 32]);
const WATCHDOG: Duration = Duration::from_secs(180);
/// A peer timeout that outlasts the watchdog, so that no test passes by timing out.
const PATIENT: Duration = Duration::from_secs(3600);

const SHORT: Duration = Duration::from_secs(1);
const OTHER_SECRET: Secret = Secret([8; 32]);

struct Bound {
    udp: UdpSocket,
    tcp: TcpListener,
}

/// A rank that has not started.
struct Seat {
    setup: Setup,
    bound: Bound,
    transport: Transport,
}

impl Deref for Seat {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl DerefMut for Seat {
    fn deref_mut(&mut self) -> &mut Setup {
        &mut self.setup
    }
}

impl Seat {
    fn open(self, credentials: Credentials) -> Box<dyn Network> {
        let udp = (self.transport != Transport::Tcp).then_some(self.bound.udp);
        let tcp = (self.transport != Transport::Quic).then_some(self.bound.tcp);
        open_with(self.setup, Sockets { udp, tcp }, credentials).unwrap()
    }
}

fn bind_on(any_port: &str) -> Bound {
    loop {
        let tcp = TcpListener::bind(any_port).unwrap();
        if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()) {
            return Bound { udp, tcp };
        }
    }
}

fn bind() -> Bound {
    bind_on("127.0.0.1:0")
}

fn address(socket: &UdpSocket) -> SocketAddr {
    socket.local_addr().unwrap()
}

fn setups<const N: usize>(
    transport: Transport,
    all: [Bound; N],
    peer_timeout: Duration,
) -> [Seat; N] {
    let addresses: Vec<_> = all.iter().map(|bound| address(&bound.udp)).collect();
    let mut ranks = 0..;
    all.map(|bound| {
        let (rank, addresses) = (ranks.next().unwrap(), addresses.clone());
        Seat {
            setup: Setup::new(
                rank,
                addresses,
                SECRET,
                &Config { peer_timeout, ..Config::default() },
            ),
            bound,
            transport,
        }
    })
}

fn job<const N: usize>(transport: Transport, peer_timeout: Duration) -> [Rank; N] {
    setups(transport, std::array::from_fn(|_| bind()), peer_timeout).map(Rank::new)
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
    fallbacks: usize,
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

    fn fell_back(&mut self, _: usize) {
        self.fallbacks += 1;
    }
}

struct Rank {
    net: Box<dyn Network>,
    log: Log,
}

impl Rank {
    fn new(seat: Seat) -> Self {
        Self { net: seat.open(Credentials::derive(&SECRET, VERSION).unwrap()), log: Log::default() }
    }

    fn poll_or_nap(&mut self) {
        if !self.net.poll(&mut self.log) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn say(&self, peer: usize, tag: u64) {
        self.net.send(peer, &eager(tag), &[]);
        self.net.flush();
    }

    /// Queues `message` whole, without asking for room.
    fn queue_data(&self, peer: usize, message: &[u8]) {
        for (index, piece) in message.chunks(MAX_PAYLOAD).enumerate() {
            self.net.send(peer, &data(index * MAX_PAYLOAD), piece);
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
            ranks.iter().for_each(|rank| rank.net.prepare_to_sleep());
            sleep_on(ranks.iter().map(|rank| &*rank.net), deadline);
        }
        let losses = || ranks.iter().map(|rank| &rank.log.losses).collect::<Vec<_>>();
        assert!(Instant::now() < deadline, "stuck, with the losses {:?}", losses());
        is_busy = ranks.iter_mut().fold(false, |busy, rank| rank.net.poll(&mut rank.log) | busy);
    }
}

/// True if one of `sleepers` became ready before `deadline`.
fn sleep_on<'a>(sleepers: impl IntoIterator<Item = &'a dyn Network>, deadline: Instant) -> bool {
    let sources = sleepers.into_iter().flat_map(Network::readiness);
    let mut descriptors =
        Vec::from_iter(sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).unwrap();
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut descriptors, Some(&timeout))).unwrap() > 0
}

/// Has ranks 0 and 1 exchange `tag`.
#[track_caller]
fn converse(ranks: &mut [Rank], tag: u64) {
    ranks[0].say(1, tag);
    ranks[1].say(0, tag);
    drive(ranks, |ranks| {
        ranks[..2].iter().all(|rank| rank.has_heard(tag) && rank.net.is_flushed())
    });
}

fn assert_frames_of_all_sizes_arrive_in_order(ranks: &mut [Rank; 2], from: usize) {
    let to = 1 - from;
    let sizes = [0, 1, 8, 1199, 1500, 16_380, 16_400, 40_000, MAX_PAYLOAD, 3];
    let sent: Vec<_> =
        (0..).zip(sizes).map(|(tag, len)| (from, eager(tag), pattern(len))).collect();
    for (_, frame, payload) in &sent {
        ranks[from].net.send(to, frame, payload);
    }
    ranks[from].net.flush();
    drive(ranks, |ranks| ranks[to].log.frames.len() == sent.len());
    assert!(ranks[to].log.frames == sent);
}

/// Has rank 0 make all the connections that it is going to use.
fn warm_up(ranks: &mut [Rank; 2]) {
    converse(ranks, 0);
    let uses_both = ranks[0].net.readiness().len() > 1;
    ranks[0].net.send(1, &eager(100), &[0; 5000]);
    drive(ranks, |ranks| {
        ranks[1].has_heard(100) && (ranks[0].net.carriers(1) == Transport::Auto) == uses_both
    });
}
