//! How connections begin and end.
//!
//! Two ranks may call each other at once, but use one connection, so that acknowledgements ride on
//! replies. The lower rank chooses the first that works, and greets on that one alone. The higher
//! rank holds its frames back until it has that greeting.

use std::time::Instant;

use quinn_proto::{ConnectionError, ConnectionHandle, EndpointEvent, Incoming, Transmit};

use super::{Correspondent, Engine, Peer, Phase};
use crate::error::{Error, ErrorKind};
use crate::transport::net::quic::connection::{
    Connection, Farewell, Greeting, Notice, describe, is_during_handshake,
};
use crate::transport::net::quic::inbox::Arrival;
use crate::transport::net::{GIVEN_UP, GOODBYE};
use crate::wire::Frame;

/// Nobody stays to repeat a close, and a peer that misses it waits out its timeout.
const COPIES_OF_CLOSE: usize = 3;

impl Engine {
    pub(super) fn call(&mut self, now: Instant, peer: usize) {
        if self.peers[peer].present().is_none_or(|it| it.chosen.is_some()) {
            return;
        }
        let address = self.socket.spelling_of(self.addresses[peer]);
        match self.endpoint.connect(now, self.tuning.client(address), address, "unisono") {
            Ok((handle, quic)) => self.adopt(handle, Connection::new(quic, Some(peer), now)),
            Err(error) => {
                let cause = format!("cannot connect to rank {peer}: {error}");
                let cause = Error::new(ErrorKind::PeerFailed, cause).blaming(peer);
                self.peers[peer] = Peer::Gone;
                self.pending.push((peer, Arrival::Unreachable(cause)));
                self.has_news = true;
            }
        }
    }

    pub fn abandon(&mut self, peer: usize, reason: &str) {
        self.peers[peer] = Peer::Abandoned;
        for handle in (0..self.connections.len()).map(ConnectionHandle) {
            if self.connections[handle.0].as_ref().is_some_and(|it| it.peer == Some(peer)) {
                self.hang_up(Instant::now(), handle, Farewell::Aborted, reason);
                self.forget(handle);
            }
        }
    }

    /// Until it has greeted, a peer that we have called may not know of us.
    pub fn has_met(&self, peer: usize) -> bool {
        self.has_met[peer] && self.connection_to(peer).is_none_or(Connection::is_greeted)
    }

    /// Gives a peer that has never been reached another chance, unless it has been abandoned.
    fn forgive_failed_calls(&mut self, peer: usize) {
        if !self.has_met[peer] && matches!(self.peers[peer], Peer::Gone) {
            self.peers[peer] = Peer::Unknown;
        }
        self.make_known(peer);
    }

    /// Its calls go on, since the peer may have chosen one of them.
    pub fn withdraw(&mut self, peer: usize, frame: &Frame, payload: &[u8]) -> bool {
        // A call of ours may have timed out, but to refuse the peer's would tell it that we are lost.
        self.forgive_failed_calls(peer);
        if let Some(correspondent) = self.peers[peer].present().filter(|it| it.chosen.is_none()) {
            *correspondent = Correspondent { is_spare: true, ..Correspondent::default() };
            correspondent.outbox.push(frame, payload, &mut self.blocks);
            if self.phase == Phase::Leaving {
                correspondent.outbox.push(&GOODBYE, &[], &mut self.blocks);
            }
        }
        !self.has_met[peer]
    }

    /// Calls a peer that has never been reached, whatever came of earlier calls.
    pub fn call_anew(&mut self, peer: usize) {
        if !self.has_met[peer] && self.phase == Phase::Running {
            self.forgive_failed_calls(peer);
            if let Some(correspondent) = self.peers[peer].present() {
                correspondent.is_spare = false;
                self.to_call.push(peer);
            }
        }
    }

    /// Takes a call, or writes a refusal to `reply`.
    pub(super) fn answer(
        &mut self,
        now: Instant,
        caller: Incoming,
        reply: &mut Vec<u8>,
    ) -> Option<Transmit> {
        let from = caller.remote_address();
        let Some(config) = self.tuning.server(&caller) else {
            tracing::debug!(%from, "refused a caller that does not know this job's secret");
            return Some(self.endpoint.refuse(caller, reply));
        };
        match self.endpoint.accept(caller, now, reply, Some(config)) {
            Ok((handle, quic)) => {
                self.adopt(handle, Connection::new(quic, None, now));
                self.react(now, handle);
                None
            }
            Err(refusal) => {
                tracing::warn!(%from, "refused a caller that {}", describe(&refusal.cause));
                refusal.response
            }
        }
    }

    fn adopt(&mut self, handle: ConnectionHandle, mut connection: Connection) {
        self.timers.bring_forward(handle, connection.deadline(self.timeout));
        if self.connections.len() <= handle.0 {
            self.connections.resize_with(handle.0 + 1, || None);
        }
        self.connections[handle.0] = Some(Box::new(connection));
        self.to_write.push(handle);
    }

    /// Acts on what a datagram or a timer has done to a connection.
    pub(super) fn react(&mut self, now: Instant, handle: ConnectionHandle) {
        while let Some(connection) = &mut self.connections[handle.0]
            && let Some(notice) = connection.next_notice(handle, &mut self.endpoint)
        {
            match (notice, connection.peer) {
                (Notice::Established, None) => {}
                (Notice::Established, Some(peer)) => {
                    if peer < self.rank || self.choose(now, handle, peer) {
                        self.greet(now, handle, peer);
                    }
                }
                (Notice::Greeted(greeting), called) => self.meet(now, handle, greeting, called),
                (Notice::Closed(error), _) => self.on_closed(now, handle, &error),
            }
        }
    }

    fn meet(
        &mut self,
        now: Instant,
        handle: ConnectionHandle,
        Greeting { from, to }: Greeting,
        called: Option<usize>,
    ) {
        let is_expected = called.map_or(from < self.peers.len(), |peer| peer == from);
        if to != self.rank || !is_expected {
            let what = format!("rank {from} asked for rank {to}, and reached rank {}", self.rank);
            self.give_up(now, handle, &format!("is not who it should be: {what}"), &what);
            return;
        }
        self.make_known(from);
        if self.choose(now, handle, from) && called.is_none() {
            self.greet(now, handle, from);
        }
    }

    /// Makes this the connection to `peer`, or hangs up if it cannot be.
    fn choose(&mut self, now: Instant, handle: ConnectionHandle, peer: usize) -> bool {
        let (farewell, reason) = match self.peers[peer].present() {
            Some(it) if it.chosen.is_none_or(|chosen| chosen == handle) => {
                it.chosen = Some(handle);
                if !std::mem::replace(&mut self.has_met[peer], true) {
                    self.pending.push((peer, Arrival::Reached));
                    self.has_news = true;
                }
                if let Some(connection) = &mut self.connections[handle.0] {
                    connection.peer = Some(peer);
                }
                self.to_write.push(handle);
                return true;
            }
            Some(_) => (Farewell::Duplicate, ""),
            None => (Farewell::Aborted, GIVEN_UP),
        };
        self.hang_up(now, handle, farewell, reason);
        self.forget(handle);
        false
    }

    fn greet(&mut self, now: Instant, handle: ConnectionHandle, peer: usize) {
        let greeting = Greeting { from: self.rank, to: peer };
        if self.connections[handle.0].as_mut().is_some_and(|it| !it.greet(greeting)) {
            self.give_up(now, handle, "allows too few streams", "it needs more streams");
        }
    }

    fn on_closed(&mut self, now: Instant, handle: ConnectionHandle, error: &ConnectionError) {
        let Some(connection) = &self.connections[handle.0] else { return };
        let is_spare = Farewell::Duplicate.is_cause_of(error) || *error == ConnectionError::Reset;
        let may_have_left = self.phase == Phase::Running
            && (is_during_handshake(error) || Farewell::Left.is_cause_of(error));
        if (is_spare || may_have_left) && connection.peer.is_some() && !connection.is_greeted() {
            // The peer's own call should come soon, or news that it has left. If not, this one times out.
            return;
        }
        if let ConnectionError::TransportError(_) = error {
            // The fault was found here, and quinn has a close ready that says so.
            self.hang_up(now, handle, Farewell::Aborted, "");
        }
        let is_parting = self.phase == Phase::Leaving && Farewell::Left.is_cause_of(error);
        self.end(handle, |connection, peer| match is_parting {
            true => Arrival::Parted,
            false => Arrival::Ended(connection.failure(peer, &describe(error))),
        });
    }

    pub(super) fn time_out(&mut self, now: Instant, handle: ConnectionHandle) {
        let Some(connection) = &self.connections[handle.0] else { return };
        let timeout = humantime::format_duration(self.timeout);
        let what = match connection.is_greeted() {
            true => format!("has been silent for {timeout}"),
            false => format!("did not answer within {timeout}"),
        };
        self.give_up(now, handle, &what, &format!("it heard nothing from this rank for {timeout}"));
    }

    /// Ends a connection because of `what` its peer did, and tells it the `reason`.
    fn give_up(&mut self, now: Instant, handle: ConnectionHandle, what: &str, reason: &str) {
        self.hang_up(now, handle, Farewell::Aborted, reason);
        self.end(handle, |connection, peer| Arrival::Ended(connection.failure(peer, what)));
    }

    /// If a peer depends on this connection, it is gone, and the inbox learns so after all that
    /// the connection has received.
    fn end(
        &mut self,
        handle: ConnectionHandle,
        ending: impl FnOnce(&Connection, usize) -> Arrival,
    ) {
        let Some(connection) = &mut self.connections[handle.0] else { return };
        if connection.ending.is_some() {
            return;
        }
        if let Some(peer) = connection.peer
            && let Some(correspondent) = self.peers[peer].present()
            && correspondent.chosen.map_or(!correspondent.is_spare, |chosen| chosen == handle)
        {
            if correspondent.chosen.is_some() {
                connection.ending = Some(ending(connection, peer));
                self.to_read.push(handle);
            } else {
                self.pending.push(match ending(connection, peer) {
                    Arrival::Ended(cause) => (peer, Arrival::Unreachable(cause)),
                    other => (peer, other),
                });
                self.forget(handle);
            }
            self.peers[peer] = Peer::Gone;
            self.has_news = true;
        } else {
            self.forget(handle);
        }
    }

    pub(super) fn hang_up(
        &mut self,
        now: Instant,
        handle: ConnectionHandle,
        farewell: Farewell,
        reason: &str,
    ) {
        let Some(connection) = &mut self.connections[handle.0] else { return };
        connection.close(now, farewell, reason);
        let mut packet = Vec::new();
        while let Some(close) = connection.quic.poll_transmit(now, 1, &mut packet) {
            for _ in 0..COPIES_OF_CLOSE {
                self.socket.try_send(&close, &packet);
            }
            packet.clear();
        }
    }

    pub(super) fn forget(&mut self, handle: ConnectionHandle) {
        if self.connections[handle.0].take().is_some() {
            self.endpoint.handle_event(handle, EndpointEvent::drained());
            self.timers.remove(handle);
            for turns in [&mut self.to_read, &mut self.to_write, &mut self.to_answer] {
                turns.remove(handle);
            }
        }
    }
}
