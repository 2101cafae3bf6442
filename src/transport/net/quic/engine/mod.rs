//! All of a rank's connections, and the order in which they get to read and write.

mod meeting;
mod timers;
mod turns;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use quinn_proto::{ConnectionHandle, DatagramEvent, EcnCodepoint, Endpoint, Transmit};
use quinn_udp::RecvMeta;

use self::timers::Timers;
use self::turns::Turns;
use super::connection::{Connection, Farewell};
use super::inbox::{Arrival, Verdict};
use super::outbox::{Blocks, Outbox};
use super::socket::Socket;
use super::tuning::Tuning;
use crate::transport::net::GOODBYE;
use crate::transport::net::burst::Burst;
use crate::transport::net::framing::Lane;
use crate::wire::Frame;

/// The most bytes that one call transmits, and the most that it delivers: some 60 µs of work.
const BUDGET: usize = 128 * 1024;
/// Building a packet takes as long as sending this many more bytes would.
const PACKET_COST: usize = 2 * 1024;

/// How long an acknowledgement or a burst waits for another frame to travel with.
const REPLY_WAIT: Duration = Duration::from_micros(50);
/// An acknowledgement does not wait once it is for this many bytes.
const WORTH_ACKNOWLEDGING: usize = 128 * 1024;

/// The limits on the bytes owed to a peer, between which room follows the congestion window.
const LEAST_ROOM: usize = 256 * 1024;
const MOST_ROOM: usize = 4 << 20;
/// Copying further ahead of the socket than this delays the first bytes, and leaves the cache.
const MOST_AHEAD: usize = BUDGET;

/// Less than this, from any likely number of peers at once, fits a socket.
const MUCH: usize = 8 << 10;
/// A share outlasts its data, or all senders would turn their whole windows on the slowest receiver.
const SHARE_TIME: Duration = Duration::from_millis(500);
/// More than credit lets all peers have in flight.
const MOST_SET_ASIDE: usize = 512 << 20;

/// How long to leave a full socket alone.
const FULL_SOCKET_WAIT: Duration = Duration::from_micros(100);

/// How long a peer that has said goodbye may be silent before it is taken to have closed.
const DEPARTURE_WAIT: Duration = Duration::from_millis(200);

/// Keeps sums of instants in range.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// What is left in the socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::transport::net) enum Unread {
    Nothing,
    Maybe,
}

pub(in crate::transport::net) struct Engine {
    rank: usize,
    addresses: Vec<SocketAddr>,
    timeout: Duration,
    tuning: Tuning,
    socket: Arc<Socket>,
    endpoint: Endpoint,
    peers: Vec<Peer>,
    /// By handle.
    connections: Vec<Option<Box<Connection>>>,
    phase: Phase,

    to_call: Vec<usize>,
    to_read: Turns,
    to_write: Turns,
    /// Connections that will write at `answer_by`, unless a frame gives them cause before.
    to_answer: Turns,
    answer_by: Instant,
    /// Whether one of those has frames of a burst, which the next poll sends.
    holds_frames: bool,
    timers: Timers,
    timers_ran_at: Instant,
    /// What comes ahead of the lanes: news of calls, and what the keeper has set aside.
    pending: Vec<(usize, Arrival)>,
    set_aside_bytes: usize,
    /// The peers that share the socket's capacity, and when each was last owed much.
    shares: HashMap<usize, (Instant, Arc<()>)>,
    shares_checked_at: Instant,
    /// By rank.
    has_met: Vec<bool>,
    /// Whether something has happened that no poll has reported.
    has_news: bool,

    blocks: Blocks,
    packets: Vec<u8>,
    /// The contents of `packets`, if the socket had no room for them.
    refused: Option<Transmit>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    Leaving,
    Closed,
}

enum Peer {
    Unknown,
    Present(Box<Correspondent>),
    /// Its connection has ended, or a call has failed. After a failed call it may yet be reached.
    Gone,
    /// This rank has given up on it, for good.
    Abandoned,
}

#[derive(Default)]
struct Correspondent {
    outbox: Outbox,
    /// The one connection that carries frames, once the two ranks have settled on it.
    chosen: Option<ConnectionHandle>,
    has_departed: bool,
    /// Whether its frames go another way, so that nothing waits for a connection.
    is_spare: bool,
    burst: Burst,
    /// The bytes that wait only for their turn at the socket.
    ahead: usize,
}

impl Peer {
    fn present(&mut self) -> Option<&mut Correspondent> {
        match self {
            Self::Present(correspondent) => Some(correspondent),
            Self::Unknown | Self::Gone | Self::Abandoned => None,
        }
    }
}

/// The peer whose frames `connection` carries.
fn carried_by<'a>(
    peers: &'a mut [Peer],
    handle: ConnectionHandle,
    connection: &Connection,
) -> Option<&'a mut Correspondent> {
    peers[connection.peer?].present().filter(|it| it.chosen == Some(handle))
}

impl Engine {
    pub fn new(
        rank: usize,
        addresses: Vec<SocketAddr>,
        socket: Arc<Socket>,
        tuning: Tuning,
        timeout: Duration,
    ) -> Self {
        let now = Instant::now();
        Self {
            rank,
            peers: addresses.iter().map(|_| Peer::Unknown).collect(),
            has_met: vec![false; addresses.len()],
            addresses,
            timeout: timeout.min(LONGEST_TIMEOUT),
            endpoint: tuning.endpoint(),
            tuning,
            socket,
            connections: Vec::new(),
            phase: Phase::Running,
            to_call: Vec::new(),
            to_read: Turns::default(),
            to_write: Turns::default(),
            to_answer: Turns::default(),
            answer_by: now,
            holds_frames: false,
            timers: Timers::default(),
            timers_ran_at: Instant::now(),
            pending: Vec::new(),
            set_aside_bytes: 0,
            shares: HashMap::new(),
            shares_checked_at: now,
            has_news: false,
            blocks: Blocks::default(),
            packets: Vec::new(),
            refused: None,
        }
    }

    /// True if `peer` is new, and will be called.
    pub fn watch(&mut self, peer: usize) -> bool {
        let is_new = self.make_known(peer);
        if is_new {
            self.to_call.push(peer);
        }
        is_new
    }

    fn make_known(&mut self, peer: usize) -> bool {
        let is_new = matches!(self.peers[peer], Peer::Unknown) && self.phase != Phase::Closed;
        if is_new {
            let mut correspondent = Box::<Correspondent>::default();
            if self.phase == Phase::Leaving {
                correspondent.outbox.push(&GOODBYE, &[], &mut self.blocks);
            }
            self.peers[peer] = Peer::Present(correspondent);
        }
        is_new
    }

    pub fn send(&mut self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.post(peer, |outbox, blocks| outbox.push(frame, payload, blocks));
    }

    pub fn post(&mut self, peer: usize, fill: impl FnOnce(&mut Outbox, &mut Blocks)) {
        self.watch(peer);
        let Some(correspondent) = self.peers[peer].present().filter(|it| !it.has_departed) else {
            return;
        };
        let owed = correspondent.outbox.owed();
        fill(&mut correspondent.outbox, &mut self.blocks);
        if correspondent.outbox.owed() >= MUCH {
            self.shares.insert(peer, (Instant::now(), self.tuning.shares.clone()));
        }
        let Some(handle) = correspondent.chosen else { return };
        let (now, len) = (Instant::now(), correspondent.outbox.owed() - owed);
        correspondent.ahead += len;
        if correspondent.burst.holds(now, len) {
            self.holds_frames = true;
            self.write_soon(now, handle);
        } else {
            self.to_write.push(handle);
        }
    }

    /// The connection that carries the frames of `peer`.
    fn connection_to(&self, peer: usize) -> Option<&Connection> {
        let Peer::Present(correspondent) = &self.peers[peer] else { return None };
        self.connections[correspondent.chosen?.0].as_deref()
    }

    pub fn has_room(&self, peer: usize) -> bool {
        let Peer::Present(correspondent) = &self.peers[peer] else { return true };
        let connection = self.connection_to(peer);
        let window = connection.map_or(0, |it| it.quic.congestion_state().window() as usize);
        let room = window.saturating_mul(2).clamp(LEAST_ROOM, MOST_ROOM);
        correspondent.has_departed
            || correspondent.outbox.owed() < room && correspondent.ahead < MOST_AHEAD
    }

    pub fn receive(&mut self, now: Instant, meta: &RecvMeta, datagram: BytesMut) {
        if self.phase == Phase::Closed {
            return;
        }
        let (len, mut reply) = (datagram.len(), Vec::new());
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let response =
            match self.endpoint.handle(now, meta.addr, meta.dst_ip, ecn, datagram, &mut reply) {
                Some(DatagramEvent::ConnectionEvent(handle, event)) => {
                    if let Some(connection) = &mut self.connections[handle.0] {
                        connection.receive(now, event, len);
                        self.react(now, handle);
                        self.plan_answer(now, handle);
                    }
                    None
                }
                Some(DatagramEvent::NewConnection(caller)) => self.answer(now, caller, &mut reply),
                Some(DatagramEvent::Response(response)) => Some(response),
                None => None,
            };
        if let Some(response) = response {
            self.socket.try_send(&response, &reply);
        }
    }

    fn plan_answer(&mut self, now: Instant, handle: ConnectionHandle) {
        self.has_news = true;
        let Some(connection) = &self.connections[handle.0] else { return };
        let can_wait = carried_by(&mut self.peers, handle, connection).is_some_and(|it| {
            let was_held_back =
                it.outbox.has_unwritten() || connection.may_be_congested(it.outbox.owed());
            it.outbox.reclaim(&mut self.blocks);
            it.burst.end();
            !was_held_back && connection.unanswered < WORTH_ACKNOWLEDGING
        });
        if connection.is_readable() {
            self.to_read.push(handle);
        }
        if can_wait {
            self.write_soon(now, handle);
        } else {
            self.to_write.push(handle);
        }
    }

    fn write_soon(&mut self, now: Instant, handle: ConnectionHandle) {
        if self.to_answer.is_empty() {
            self.answer_by = now + REPLY_WAIT;
        }
        self.to_answer.push(handle);
    }

    fn stop_waiting(&mut self) {
        self.holds_frames = false;
        self.to_write.extend(std::iter::from_fn(|| self.to_answer.pop()));
    }

    pub fn holds_frames(&self) -> bool {
        self.holds_frames && !self.to_answer.is_empty()
    }

    pub fn release_frames(&mut self) {
        if std::mem::take(&mut self.holds_frames) {
            self.stop_waiting();
        }
    }

    /// Moves a share of what has come to `arrivals`. True if anything has happened lately.
    pub fn collect(&mut self, arrivals: &mut Vec<(usize, Arrival)>) -> bool {
        arrivals.append(&mut self.pending);
        self.set_aside_bytes = 0;
        let mut budget = BUDGET;
        while budget > 0
            && let Some(handle) = self.to_read.pop()
        {
            let Some(connection) = &mut self.connections[handle.0] else { continue };
            let Some(peer) = connection.peer else { continue };
            if connection.read(Lane::all(), &mut budget, |arrival| arrivals.push((peer, arrival))) {
                self.to_write.push(handle);
            }
            if connection.is_readable() {
                self.to_read.push(handle);
            } else if let Some(ending) = connection.ending.take() {
                arrivals.push((peer, ending));
                self.forget(handle);
            }
        }
        std::mem::take(&mut self.has_news) || !arrivals.is_empty()
    }

    /// Reads the ordered lanes for a rank that is stuck. quinn ends a connection whose stream has
    /// many unread chunks that it does not merge, as happens when small and larger frames alternate.
    pub fn set_aside(&mut self) {
        let mut budget = MOST_SET_ASIDE.saturating_sub(self.set_aside_bytes);
        for (handle, connection) in self.connections.iter_mut().enumerate() {
            let Some(connection) = connection.as_mut().filter(|_| budget > 0) else { continue };
            let Some(peer) = connection.peer else { continue };
            let keep = |arrival| self.pending.push((peer, Arrival::detached(arrival)));
            if connection.read(std::iter::once(Lane::ORDERED), &mut budget, keep) {
                self.to_write.push(ConnectionHandle(handle));
            }
        }
        self.set_aside_bytes = MOST_SET_ASIDE - budget;
        self.has_news |= !self.pending.is_empty();
    }

    pub fn abide_by(&mut self, peer: usize, verdict: Verdict<'_>) {
        match (verdict, self.peers[peer].present()) {
            (Verdict::Departed, Some(correspondent)) => correspondent.has_departed = true,
            (Verdict::BrokeProtocol(cause), Some(_)) => self.abandon(peer, cause.cause()),
            (_, None) => {}
        }
    }

    /// Gives the connections that have something to send a batch each, in turn.
    pub fn transmit(&mut self, now: Instant) {
        while let Some(peer) = self.to_call.pop() {
            self.call(now, peer);
        }
        if now > self.shares_checked_at + SHARE_TIME {
            self.shares_checked_at = now;
            self.shares.retain(|&peer, (since, _)| {
                if self.peers[peer].present().is_some_and(|it| it.outbox.owed() >= MUCH) {
                    *since = now;
                }
                now < *since + SHARE_TIME
            });
        }
        if now >= self.answer_by {
            self.stop_waiting();
        }
        self.refused.take_if(|refused| self.socket.try_send(refused, &self.packets));
        let mut budget = BUDGET;
        while budget > 0
            && self.refused.is_none()
            && let Some(handle) = self.to_write.pop()
        {
            let Some(connection) = &mut self.connections[handle.0] else { continue };
            let mut correspondent = carried_by(&mut self.peers, handle, connection);
            if let Some(correspondent) = &mut correspondent {
                correspondent.outbox.write(&mut connection.quic);
            }
            connection.unanswered = 0;
            self.to_answer.remove(handle);
            self.packets.clear();
            let mtu = connection.quic.current_mtu();
            let batch_len = self.socket.batch_len(mtu);
            let batch = connection.quic.poll_transmit(now, batch_len, &mut self.packets);
            if let Some(Correspondent { ahead, .. }) = correspondent {
                let left = batch.as_ref().map_or(0, |batch| ahead.saturating_sub(batch.size));
                self.has_news |= *ahead >= MOST_AHEAD && left < MOST_AHEAD;
                *ahead = left;
            }
            if let Some(batch) = batch {
                let full_packets = batch.size / usize::from(mtu);
                budget = budget.saturating_sub(batch.size + full_packets * PACKET_COST);
                self.refused = (!self.socket.try_send(&batch, &self.packets)).then_some(batch);
                self.to_write.push(handle);
            }
            if connection.ending.is_none() {
                self.timers.bring_forward(handle, connection.deadline(self.timeout));
            }
        }
    }

    /// Does now what would otherwise wake a sleeper in a moment.
    pub fn settle(&mut self, now: Instant) {
        self.stop_waiting();
        self.transmit(now);
        self.correct_first_timer();
    }

    /// When there is next work that no datagram announces.
    pub fn deadline(&self, now: Instant) -> Instant {
        if self.has_news || !self.to_read.is_empty() {
            now
        } else if self.refused.is_some() {
            now + FULL_SOCKET_WAIT
        } else if !self.to_write.is_empty() {
            now
        } else if !self.to_answer.is_empty() {
            self.next_timer(now).min(self.answer_by)
        } else {
            self.next_timer(now)
        }
    }

    pub fn say_goodbye(&mut self) {
        if self.phase == Phase::Running {
            self.phase = Phase::Leaving;
            for correspondent in self.peers.iter_mut().filter_map(Peer::present) {
                correspondent.outbox.push(&GOODBYE, &[], &mut self.blocks);
                self.to_write.extend(correspondent.chosen);
            }
        }
    }

    pub fn is_flushed(&mut self) -> bool {
        let now = Instant::now();
        // A caller that has yet to greet may count the connection as made, and is owed a goodbye.
        let is_greeting = |it: &Connection| it.peer.is_none() && it.silence(now) < DEPARTURE_WAIT;
        if self.phase == Phase::Leaving
            && self.connections.iter().flatten().any(|it| is_greeting(it))
        {
            return false;
        }
        self.peers.iter_mut().filter_map(Peer::present).all(|correspondent| {
            let is_paid = correspondent.outbox.owed() == 0;
            match correspondent.chosen.and_then(|handle| self.connections[handle.0].as_mut()) {
                None => is_paid || correspondent.is_spare,
                Some(it) if correspondent.has_departed && it.silence(now) > DEPARTURE_WAIT => true,
                Some(it) => is_paid && !(self.phase == Phase::Leaving && it.has_open_lanes()),
            }
        })
    }

    pub fn close(&mut self) {
        let (farewell, reason) = match self.phase {
            Phase::Leaving => (Farewell::Left, "it left before all that it sent had arrived"),
            _ => (Farewell::Aborted, "it stopped without a goodbye"),
        };
        self.phase = Phase::Closed;
        self.to_call.clear();
        self.peers.fill_with(|| Peer::Abandoned);
        let now = Instant::now();
        for handle in (0..self.connections.len()).map(ConnectionHandle) {
            self.hang_up(now, handle, farewell, reason);
            self.forget(handle);
        }
        self.socket.unbind();
    }
}
