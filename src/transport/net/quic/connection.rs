//! One QUIC connection: the greeting that names its ends, its lanes, and how long it has been silent.

use std::time::{Duration, Instant};

use bytes::Bytes;
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, Dir, Endpoint, Event, ReadError,
    StreamEvent, StreamId, TransportErrorCode, VarInt,
};
use rustls::AlertDescription;

use super::congestion;
use super::inbox::Arrival;
use crate::error::{Error, ErrorKind};
use crate::transport::net::credentials::{OF_ANOTHER_JOB, of_another_version};
use crate::transport::net::framing::Lane;

/// A quiet peer is asked for a sign of life after this part of the timeout,
const FIRST_PING: u32 = 5;
/// and then this many times in it, so that a cut which ends in time is survived.
const PINGS_PER_TIMEOUT: u32 = 25;

/// A datagram after this long may be a ping, whose answer must not wait for the congestion window.
const LONG_SILENCE: Duration = Duration::from_millis(10);

/// Why a rank closes a connection. It travels as QUIC's application error code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Farewell {
    /// It has said goodbye.
    Left = 0,
    /// It gives up, on the job or on this peer.
    Aborted = 1,
    /// The two ranks use another connection.
    Duplicate = 2,
}

impl Farewell {
    fn code(self) -> VarInt {
        VarInt::from_u32(self as u32)
    }

    pub fn is_cause_of(self, error: &ConnectionError) -> bool {
        matches!(error, ConnectionError::ApplicationClosed(close) if close.error_code == self.code())
    }
}

/// The first eight bytes on each side's ordered lane.
#[derive(Clone, Copy)]
pub(super) struct Greeting {
    pub from: usize,
    pub to: usize,
}

impl Greeting {
    const LEN: usize = 8;

    fn encode(self) -> [u8; Self::LEN] {
        (self.from as u64 | (self.to as u64) << 32).to_le_bytes()
    }

    fn decode(bytes: [u8; Self::LEN]) -> Self {
        let word = u64::from_le_bytes(bytes);
        Self { from: word as u32 as usize, to: (word >> 32) as usize }
    }
}

/// What the engine has to act on.
pub(super) enum Notice {
    Established,
    Greeted(Greeting),
    Closed(ConnectionError),
}

pub(super) struct Connection {
    pub quic: quinn_proto::Connection,
    /// Known from the start to a caller, and from the greeting to the side that answers.
    pub peer: Option<usize>,
    /// What to tell the inbox once the lanes have been read dry.
    pub ending: Option<Arrival>,
    /// The bytes received since this side last had its chance to transmit.
    pub unanswered: usize,
    greeting: Vec<u8>,
    may_be_readable: [bool; Lane::COUNT],
    /// When a datagram last bore this connection's ID, which no outsider can guess.
    heard_at: Instant,
    pinged_at: Instant,
}

impl Connection {
    pub fn new(quic: quinn_proto::Connection, peer: Option<usize>, now: Instant) -> Self {
        Self {
            quic,
            peer,
            ending: None,
            unanswered: 0,
            greeting: Vec::new(),
            may_be_readable: [false; Lane::COUNT],
            heard_at: now,
            pinged_at: now,
        }
    }

    pub fn is_greeted(&self) -> bool {
        self.greeting.len() == Greeting::LEN
    }

    /// Opens the lanes, and greets on the first. False if the peer does not allow that.
    pub fn greet(&mut self, greeting: Greeting) -> bool {
        let id = StreamId::new(self.quic.side(), Dir::Uni, Lane::ORDERED.index() as u64);
        Lane::all().all(|_| self.quic.streams().open(Dir::Uni).is_some())
            && self.quic.send_stream(id).set_priority(1).is_ok()
            && self.quic.send_stream(id).write(&greeting.encode()) == Ok(Greeting::LEN)
    }

    pub fn receive(&mut self, now: Instant, datagram: ConnectionEvent, len: usize) {
        self.quic.handle_event(datagram);
        self.unanswered += len;
        if now > self.heard_at + LONG_SILENCE {
            self.let_a_packet_through();
        }
        self.heard_at = now;
    }

    pub fn next_notice(
        &mut self,
        handle: ConnectionHandle,
        endpoint: &mut Endpoint,
    ) -> Option<Notice> {
        // The endpoint would reuse a drained connection's handle, while its lanes may be unread.
        while let Some(event) = self.quic.poll_endpoint_events() {
            if !event.is_drained()
                && let Some(answer) = endpoint.handle_event(handle, event)
            {
                self.quic.handle_event(answer);
            }
        }
        loop {
            match self.quic.poll()? {
                Event::Connected => return Some(Notice::Established),
                Event::ConnectionLost { reason } => return Some(Notice::Closed(reason)),
                Event::Stream(StreamEvent::Opened { .. }) => self.may_be_readable.fill(true),
                Event::Stream(StreamEvent::Readable { id }) => {
                    if let Some(flag) = self.may_be_readable.get_mut(id.index() as usize) {
                        *flag = true;
                    }
                }
                _ => continue,
            }
            if let Some(greeting) = self.read_greeting() {
                return Some(Notice::Greeted(greeting));
            }
        }
    }

    fn incoming(&self, lane: Lane) -> StreamId {
        StreamId::new(!self.quic.side(), Dir::Uni, lane.index() as u64)
    }

    /// Returns the greeting once, when its last byte has come.
    fn read_greeting(&mut self) -> Option<Greeting> {
        if self.is_greeted() {
            return None;
        }
        let mut stream = self.quic.recv_stream(self.incoming(Lane::ORDERED));
        let mut chunks = stream.read(true).ok()?;
        while let missing @ 1.. = Greeting::LEN - self.greeting.len() {
            self.greeting.extend_from_slice(&chunks.next(missing).ok()??.bytes);
        }
        self.greeting.first_chunk().copied().map(Greeting::decode)
    }

    pub fn is_readable(&self) -> bool {
        self.is_greeted() && self.may_be_readable.contains(&true)
    }

    /// Reads the lanes until `budget` bytes are spent. True if that has earned the peer credit.
    pub fn read(
        &mut self,
        lanes: impl Iterator<Item = Lane>,
        budget: &mut usize,
        mut take: impl FnMut(Arrival),
    ) -> bool {
        let mut owes_credit = false;
        for lane in lanes {
            if !self.is_greeted() || !std::mem::take(&mut self.may_be_readable[lane.index()]) {
                continue;
            }
            let mut stream = self.quic.recv_stream(self.incoming(lane));
            let Ok(mut chunks) = stream.read(true) else { continue };
            self.may_be_readable[lane.index()] = loop {
                match chunks.next(usize::MAX) {
                    Ok(Some(chunk)) => {
                        *budget = budget.saturating_sub(chunk.bytes.len());
                        take(Arrival::Chunk(lane, chunk.bytes));
                    }
                    Ok(None) | Err(ReadError::Reset(_)) => {
                        take(Arrival::EndOf(lane));
                        break false;
                    }
                    Err(ReadError::Blocked) => break false,
                }
                // Checked last, so that a busy lane cannot starve the ones after it.
                if *budget == 0 {
                    break true;
                }
            };
            owes_credit |= chunks.finalize().should_transmit();
        }
        owes_credit
    }

    /// Whether a lane has bytes or an end that the peer has not acknowledged, or is still open.
    pub fn has_open_lanes(&mut self) -> bool {
        self.quic.streams().send_streams() > 0
    }

    /// Whether the congestion window may be holding back some of `owed` bytes.
    pub fn may_be_congested(&self, owed: usize) -> bool {
        // Half, since packets' headers count too, and a window must have room for a whole datagram.
        owed as u64 + u64::from(self.quic.current_mtu()) > self.quic.congestion_state().window() / 2
    }

    /// quinn holds pings, acknowledgements and closes behind a full congestion window.
    fn let_a_packet_through(&self) {
        congestion::let_a_packet_through(self.quic.congestion_state());
    }

    pub fn silence(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.heard_at)
    }

    pub fn forgive_silence(&mut self, missed: Duration, now: Instant) {
        self.heard_at = now.min(self.heard_at + missed);
    }

    fn next_ping(&self, timeout: Duration) -> Instant {
        (self.heard_at + timeout / FIRST_PING).max(self.pinged_at + timeout / PINGS_PER_TIMEOUT)
    }

    pub fn deadline(&mut self, timeout: Duration) -> Instant {
        let own = self.next_ping(timeout).min(self.heard_at + timeout);
        self.quic.poll_timeout().map_or(own, |quinn| quinn.min(own))
    }

    pub fn run_timers(&mut self, now: Instant, timeout: Duration) {
        self.quic.handle_timeout(now);
        if now >= self.next_ping(timeout) {
            self.pinged_at = now;
            self.quic.ping();
            self.let_a_packet_through();
        }
    }

    pub fn close(&mut self, now: Instant, farewell: Farewell, reason: &str) {
        self.let_a_packet_through();
        self.quic.close(now, farewell.code(), Bytes::copy_from_slice(reason.as_bytes()));
    }

    /// The error for a `peer` that this connection was to reach, given what became of it.
    pub fn failure(&self, peer: usize, what: &str) -> Error {
        let address = self.quic.remote_address();
        Error::new(ErrorKind::PeerFailed, format!("rank {peer} at {address} {what}")).blaming(peer)
    }
}

/// Whether the other side hung up before QUIC would let it give a [`Farewell`].
pub(super) fn is_during_handshake(error: &ConnectionError) -> bool {
    matches!(error, ConnectionError::ConnectionClosed(close) if close.error_code == TransportErrorCode::APPLICATION_ERROR)
}

/// What the other side did, to follow its name in a sentence.
pub(super) fn describe(error: &ConnectionError) -> String {
    let alert = |alert: AlertDescription| TransportErrorCode::crypto(alert.into());
    let code = match error {
        ConnectionError::ApplicationClosed(close) => {
            return format!("closed the connection: {}", String::from_utf8_lossy(&close.reason));
        }
        ConnectionError::ConnectionClosed(close) => Some(close.error_code),
        ConnectionError::TransportError(error) => Some(error.code),
        _ => None,
    };
    if code == Some(alert(AlertDescription::NoApplicationProtocol)) {
        of_another_version()
    } else if code == Some(TransportErrorCode::CONNECTION_REFUSED)
        || code == Some(alert(AlertDescription::UnknownCA))
    {
        OF_ANOTHER_JOB.to_owned()
    } else {
        format!("is cut off: {error}")
    }
}
