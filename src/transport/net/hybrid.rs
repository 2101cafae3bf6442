//! QUIC and TCP together: QUIC for short frames and for liveness, and TCP for long payloads. Either
//! carries everything to a peer that the other cannot reach.
//!
//! Each rank chooses for its own frames, and two markers let the receiver follow:
//! - `AFTER(n)`: the next frames here come after the first `n` on the other carrier.
//! - `CARRIERS(set)`: this rank's goodbye will come on each of these.

use std::collections::{HashMap, HashSet, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::framing::violation;
use super::{GOODBYE, Network, Quic, Setup, Tcp, lock, marker};
use crate::config::Transport;
use crate::error::{Error, ErrorKind};
use crate::transport::Sink;
use crate::wire::{Body, Context, Frame, ServiceId, TransferId};

/// About what one packet holds on most networks. QUIC pays for each, and TCP only for each call.
const SHORT: usize = 1400;
/// How long QUIC has to itself at a first contact: many lost handshakes' worth.
const HEAD_START: Duration = Duration::from_secs(1);
/// The same once it has reached some peer, so that a slow one is probably just busy,
const LONG_HEAD_START: Duration = Duration::from_secs(3);
/// and once it has only failed.
const SHORT_HEAD_START: Duration = Duration::from_millis(50);
/// More than credit lets a peer have in flight.
const MOST_EARLY_BYTES: usize = 512 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Carrier {
    #[default]
    Quic,
    Tcp,
}

pub(super) const BOTH: u64 = Carrier::Quic.bit() | Carrier::Tcp.bit();

impl Carrier {
    const fn bit(self) -> u64 {
        1 << self as u64
    }

    fn other(self) -> Self {
        if self == Self::Quic { Self::Tcp } else { Self::Quic }
    }
}

pub(super) struct Hybrid {
    quic: Quic,
    tcp: Tcp,
    setup: Setup,
    /// By rank.
    outgoing: Mutex<Vec<Option<Box<Outgoing>>>>,
    /// Held while a sink runs.
    incoming: Mutex<HashMap<usize, Incoming>>,
    /// Whether QUIC has reached some peer, and whether it has failed to.
    has_udp: AtomicBool,
    has_fallen_back: AtomicBool,
}

/// This rank's frames to one peer.
#[derive(Default)]
struct Outgoing {
    way: Way,
    /// While the way is `Calling`, what has been given to QUIC, in case TCP must carry it.
    copies: Vec<(Frame, Box<[u8]>)>,
    /// The carrier of the last frame that keeps its order, and how many such each has had.
    last: Carrier,
    sent: [u64; 2],
    /// The messages whose pieces stay on QUIC, since they began before TCP was ready.
    begun_on_quic: HashSet<(Context, TransferId)>,
    /// Why each carrier could not reach the peer.
    failures: [Option<Error>; 2],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Way {
    #[default]
    Calling,
    Quic,
    /// Likewise, but TCP has been called.
    QuicForNow,
    Both,
    Tcp,
}

/// One peer's frames to this rank. The arrays are by carrier.
#[derive(Default)]
struct Incoming {
    delivered: [u64; 2],
    /// How many frames the other carrier must deliver before this one goes on.
    awaited: [u64; 2],
    early: [VecDeque<(Frame, Box<[u8]>)>; 2],
    early_bytes: usize,
    /// The carriers that will bring a goodbye, and those that have.
    expected: u64,
    ended: u64,
    /// Whether TCP has brought its goodbye, be it early or not.
    has_left_tcp: bool,
    is_over: bool,
}

/// The sink that a carrier is given.
struct Merge<'a> {
    hybrid: &'a Hybrid,
    incoming: &'a mut HashMap<usize, Incoming>,
    carrier: Carrier,
    sink: &'a mut dyn Sink,
}

impl Hybrid {
    pub fn new(setup: &Setup, quic: Quic, tcp: Tcp) -> Self {
        let outgoing = Mutex::new(setup.addresses.iter().map(|_| None).collect());
        let (incoming, has_udp, has_fallen_back) = Default::default();
        Self { quic, tcp, setup: setup.clone(), outgoing, incoming, has_udp, has_fallen_back }
    }

    /// Calls `peer` if this is the first contact.
    fn contact<'a>(&self, all: &'a mut [Option<Box<Outgoing>>], peer: usize) -> &'a mut Outgoing {
        all[peer].get_or_insert_with(|| {
            let delay = match (self.has_udp.load(Relaxed), self.has_fallen_back.load(Relaxed)) {
                (true, _) => LONG_HEAD_START,
                (false, false) => HEAD_START,
                (false, true) => SHORT_HEAD_START,
            };
            self.tcp.stand_by(peer, delay.min(self.setup.peer_timeout / 4));
            Box::default()
        })
    }

    fn carry(&self, carrier: Carrier, peer: usize, frame: &Frame, payload: &[u8]) {
        match carrier {
            Carrier::Quic => self.quic.send(peer, frame, payload),
            Carrier::Tcp => self.tcp.send_unwatched(peer, frame, payload),
        }
    }

    fn route(&self, outgoing: &mut Outgoing, peer: usize, frame: &Frame, payload: &[u8]) {
        let piece = match frame.body {
            Body::Data { id, offset } => Some(((frame.context, id), offset)),
            _ => None,
        };
        let is_long = match piece {
            Some((message, _)) => !outgoing.begun_on_quic.contains(&message),
            None => payload.len() > SHORT,
        };
        let carrier = match outgoing.way {
            Way::Tcp => Carrier::Tcp,
            Way::Both if is_long => Carrier::Tcp,
            _ => Carrier::Quic,
        };
        match outgoing.way {
            Way::Calling => outgoing.copies.push((*frame, payload.into())),
            Way::Quic if is_long => {
                outgoing.way = Way::QuicForNow;
                self.tcp.call(peer);
            }
            _ => {}
        }
        if let Some((message, offset)) = piece {
            let may_change = outgoing.failures[Carrier::Tcp as usize].is_none();
            if carrier == Carrier::Quic && offset == 0 && may_change {
                outgoing.begun_on_quic.insert(message);
            }
        } else {
            if std::mem::replace(&mut outgoing.last, carrier) != carrier {
                let count = outgoing.sent[carrier.other() as usize];
                self.carry(carrier, peer, &marker(ServiceId::AFTER), &count.to_le_bytes());
            }
            outgoing.sent[carrier as usize] += 1;
        }
        self.carry(carrier, peer, frame, payload);
    }

    /// True if `peer` is left to TCP from now on.
    fn note_reached(&self, carrier: Carrier, peer: usize) -> bool {
        let mut all = lock(&self.outgoing);
        let outgoing = &mut **all[peer].get_or_insert_default();
        let (carriers, only_tcp) = (marker(ServiceId::CARRIERS), Carrier::Tcp.bit().to_le_bytes());
        let copies = std::mem::take(&mut outgoing.copies);
        match (carrier, outgoing.way) {
            (Carrier::Quic, way) => {
                outgoing.way = if way == Way::Calling { Way::Quic } else { way };
                self.has_udp.store(true, Relaxed);
                self.tcp.stand_down(peer);
            }
            (Carrier::Tcp, Way::Calling) if self.quic.withdraw(peer, &carriers, &only_tcp) => {
                *outgoing = Outgoing { way: Way::Tcp, last: carrier, ..Outgoing::default() };
                copies
                    .iter()
                    .for_each(|(frame, payload)| self.route(outgoing, peer, frame, payload));
                self.has_fallen_back.store(true, Relaxed);
                return true;
            }
            (Carrier::Tcp, _) => {
                outgoing.way = Way::Both;
                self.carry(Carrier::Quic, peer, &carriers, &BOTH.to_le_bytes());
                self.carry(Carrier::Tcp, peer, &carriers, &BOTH.to_le_bytes());
            }
        }
        false
    }

    /// Why `peer` is lost, unless the other carrier may yet reach it.
    fn note_failure(&self, carrier: Carrier, peer: usize, cause: Error) -> Option<Error> {
        let mut all = lock(&self.outgoing);
        let outgoing = all[peer].get_or_insert_default();
        outgoing.failures[carrier as usize] = Some(cause);
        let [Some(quic), Some(_)] = &outgoing.failures else { return None };
        let port = self.setup.addresses[peer].port();
        let cause = format!(
            "{quic}, and TCP does not reach it either; if it is running, see whether a firewall blocks port {port}"
        );
        Some(Error::new(ErrorKind::PeerFailed, cause).blaming(peer))
    }
}

impl Incoming {
    fn is_held_up(&self, carrier: Carrier) -> bool {
        self.delivered[carrier.other() as usize] < self.awaited[carrier as usize]
    }

    /// Takes a frame whose turn has come. False for a marker that makes no sense.
    fn take(
        &mut self,
        carrier: Carrier,
        frame: Frame,
        payload: &[u8],
        deliver: impl FnOnce(Frame, &[u8]),
    ) -> bool {
        match (frame.body, payload.try_into().map(u64::from_le_bytes)) {
            (Body::Service(ServiceId::AFTER), Ok(count)) => self.awaited[carrier as usize] = count,
            (Body::Service(ServiceId::CARRIERS), Ok(set @ ..=BOTH)) => self.expected = set,
            (Body::Service(ServiceId::AFTER | ServiceId::CARRIERS), _) => return false,
            (Body::Goodbye, _) => self.ended |= carrier.bit(),
            _ => {
                self.delivered[carrier as usize] += 1;
                deliver(frame, payload);
            }
        }
        true
    }

    fn next_early(&mut self) -> Option<(Carrier, Frame, Box<[u8]>)> {
        let is_due = |&it: &Carrier| !self.early[it as usize].is_empty() && !self.is_held_up(it);
        let carrier = [Carrier::Quic, Carrier::Tcp].into_iter().find(is_due)?;
        let (frame, payload) = self.early[carrier as usize].pop_front()?;
        self.early_bytes -= size_of::<Frame>() + payload.len();
        Some((carrier, frame, payload))
    }
}

impl Merge<'_> {
    fn fail(&mut self, peer: usize, cause: Error) {
        self.incoming.insert(peer, Incoming { is_over: true, ..Incoming::default() });
        self.hybrid.abandon(peer);
        self.sink.lost(peer, cause);
    }
}

impl Sink for Merge<'_> {
    fn frame(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
        let (carrier, incoming) = (self.carrier, self.incoming.entry(peer).or_default());
        if incoming.is_over {
            return;
        }
        let mut deliver = |frame, payload: &[u8]| self.sink.frame(peer, frame, payload);
        let mut is_sound = true;
        if let Body::Data { .. } = frame.body {
            return deliver(frame, payload);
        } else if incoming.is_held_up(carrier) {
            incoming.early[carrier as usize].push_back((frame, payload.into()));
            incoming.early_bytes += size_of::<Frame>() + payload.len();
            is_sound = incoming.early_bytes <= MOST_EARLY_BYTES;
        } else {
            is_sound &= incoming.take(carrier, frame, payload, &mut deliver);
            while let Some((carrier, frame, payload)) = incoming.next_early() {
                is_sound &= incoming.take(carrier, frame, &payload, &mut deliver);
            }
        }
        if !is_sound {
            self.fail(
                peer,
                violation(format!("rank {peer} sent frames out of order")).blaming(peer),
            );
        } else if incoming.ended != 0 && incoming.expected & !incoming.ended == 0 {
            incoming.is_over = true;
            lock(&self.hybrid.outgoing)[peer].iter_mut().for_each(|it| it.copies.clear());
            deliver(GOODBYE, &[]);
        } else if frame.body == Body::Goodbye {
            // This carrier watches it no longer.
            incoming.has_left_tcp |= carrier == Carrier::Tcp;
            match carrier {
                Carrier::Quic => self.hybrid.tcp.await_goodbye(peer),
                Carrier::Tcp => self.hybrid.quic.await_goodbye(peer),
            }
        }
    }

    fn lost(&mut self, peer: usize, cause: Error) {
        if !self.incoming.get(&peer).is_some_and(|incoming| incoming.is_over) {
            self.fail(peer, cause);
        }
    }

    fn unreachable(&mut self, peer: usize, cause: Error) {
        let has_left_tcp = self.incoming.get(&peer).is_some_and(|it| it.has_left_tcp);
        let final_cause = match self.carrier {
            Carrier::Quic if has_left_tcp => Some(cause),
            carrier => self.hybrid.note_failure(carrier, peer, cause),
        };
        if let Some(cause) = final_cause {
            self.lost(peer, cause);
        } else if self.incoming.get(&peer).is_some_and(|it| it.ended != 0 && !it.is_over) {
            // The failed call has taken the wait for its other goodbye with it.
            self.hybrid.tcp.await_goodbye(peer);
        }
    }

    fn reached(&mut self, peer: usize) {
        if self.hybrid.note_reached(self.carrier, peer) {
            self.sink.fell_back(peer);
        }
    }
}

impl Network for Hybrid {
    fn send(&self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.route(self.contact(&mut lock(&self.outgoing), peer), peer, frame, payload);
    }

    fn flush(&self) {
        self.quic.flush();
        self.tcp.flush();
    }

    fn has_room(&self, peer: usize) -> bool {
        self.tcp.has_room(peer) && self.quic.has_room(peer)
    }

    fn poll(&self, sink: &mut dyn Sink) -> bool {
        let incoming = &mut lock(&self.incoming);
        let mut merge = Merge { hybrid: self, incoming, carrier: Carrier::Tcp, sink };
        let moved = self.tcp.poll(&mut merge);
        merge.carrier = Carrier::Quic;
        let moved = self.quic.poll(&mut merge) | moved;
        self.tcp.flush();
        moved
    }

    fn watch(&self, peer: usize) {
        if self.contact(&mut lock(&self.outgoing), peer).way == Way::Calling {
            self.quic.watch(peer);
        }
    }

    fn has_met(&self, peer: usize) -> bool {
        self.quic.has_met(peer) || self.tcp.has_met(peer)
    }

    fn abandon(&self, peer: usize) {
        lock(&self.outgoing)[peer] =
            Some(Box::new(Outgoing { way: Way::Both, ..Outgoing::default() }));
        self.quic.abandon(peer);
        self.tcp.abandon(peer);
    }

    fn carriers(&self, peer: usize) -> Transport {
        match lock(&self.outgoing)[peer].as_ref().map(|outgoing| outgoing.way) {
            Some(Way::Both) => Transport::Auto,
            Some(Way::Tcp) => Transport::Tcp,
            _ => Transport::Quic,
        }
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        [self.quic.readiness(), self.tcp.readiness()].concat()
    }

    fn prepare_to_sleep(&self) {
        self.quic.prepare_to_sleep();
        self.tcp.prepare_to_sleep();
    }

    fn say_goodbye(&self) {
        // So that no marker comes between the two.
        let _outgoing = lock(&self.outgoing);
        self.quic.say_goodbye();
        self.tcp.say_goodbye();
    }

    fn is_flushed(&self) -> bool {
        let has_copies = lock(&self.outgoing).iter().flatten().any(|it| !it.copies.is_empty());
        !has_copies && self.quic.is_flushed() && self.tcp.is_flushed()
    }

    fn close(&self) {
        self.quic.close();
        self.tcp.close();
    }
}
