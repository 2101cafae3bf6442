//! The connections that carry this rank's frames.

use std::sync::Arc;
use std::time::Instant;

use super::connector::{Connector, Link, Order};
use super::outbox::Outbox;
use super::{Lane, Token};
use crate::sys::Interest;
use crate::sys::poller::Poller;
use crate::transport::net::burst::Burst;
use crate::transport::net::{GOODBYE, marker};
use crate::wire::{Frame, ServiceId};

/// Enough to make a system call cheap. The receiver decrypts it while the next is encrypted.
const WORTH_WRITING: usize = 48 << 10;
/// The most that waits for one peer's socket, and that is encrypted between two polls.
const ROOM: usize = 256 << 10;

pub(super) struct Sender {
    poller: Arc<Poller>,
    /// `None` once it is closed.
    connector: Option<Connector>,
    peers: Vec<Peer>,
    /// The outboxes that the next flush writes, and those that the next poll does.
    queued: Vec<(usize, Lane)>,
    held: Vec<(usize, Lane)>,
    since_poll: usize,
    is_leaving: bool,
    spare: Vec<u8>,
}

enum Peer {
    Unknown,
    /// It will be watched when a reminder comes.
    OnStandby,
    /// It is not called yet, and never needs watching.
    WatchedElsewhere,
    Called(Box<Callee>),
    Gone,
}

#[derive(Default)]
struct Callee {
    /// By lane.
    outboxes: [Option<Outbox>; 2],
    burst: Burst,
    is_watched: bool,
    is_watched_elsewhere: bool,
    /// Whether the sink knows that it is reached, and has had its chance to send.
    is_reported: bool,
    /// It has said goodbye. The connections stay, or it would count this rank as lost.
    has_departed: bool,
}

impl Sender {
    pub fn new(size: usize, poller: Arc<Poller>, connector: Connector) -> Self {
        let (queued, held, spare) = Default::default();
        let (connector, peers) = (Some(connector), (0..size).map(|_| Peer::Unknown).collect());
        Self { poller, connector, peers, queued, held, since_poll: 0, is_leaving: false, spare }
    }

    pub fn order(&self, peer: usize, order: Order) {
        if let Some(connector) = self.connector.as_ref() {
            connector.order(peer, order);
        }
    }

    fn callee(&mut self, peer: usize) -> Option<&mut Callee> {
        match &mut self.peers[peer] {
            Peer::Called(callee) if !callee.has_departed => Some(callee),
            _ => None,
        }
    }

    /// Connects on `lanes`, unless the peer has been called. It is reached once all of them are up.
    pub fn call(&mut self, peer: usize, lanes: &[Lane]) {
        if let Peer::Unknown | Peer::OnStandby | Peer::WatchedElsewhere = self.peers[peer] {
            let is_watched_elsewhere = matches!(self.peers[peer], Peer::WatchedElsewhere);
            let outboxes =
                [Lane::Ordered, Lane::Bulk].map(|it| lanes.contains(&it).then(Outbox::default));
            self.peers[peer] = Peer::Called(Box::new(Callee {
                outboxes,
                is_watched_elsewhere,
                ..Callee::default()
            }));
            lanes.iter().for_each(|&lane| self.order(peer, Order::Call(lane)));
        }
    }

    pub fn watch(&mut self, peer: usize) {
        if let Peer::Unknown | Peer::OnStandby = self.peers[peer] {
            self.call(peer, &[Lane::Ordered]);
        }
        if let Some(callee) =
            self.callee(peer).filter(|it| !(it.is_watched || it.is_watched_elsewhere))
        {
            callee.is_watched = true;
            self.order(peer, Order::Watch);
        }
    }

    /// Follows up a watch, or a wait for a goodbye, that has ended.
    pub fn watch_anew(&mut self, peer: usize) {
        let is_watched = |it: &mut Callee| it.is_watched && !it.is_watched_elsewhere;
        let watches = self.callee(peer).is_some_and(is_watched);
        self.order(peer, if watches { Order::Watch } else { Order::AwaitGoodbye });
    }

    /// Gives `reminder`, unless the peer has been called.
    pub fn stand_by(&mut self, peer: usize, reminder: Order) {
        if let Peer::Unknown = self.peers[peer] {
            self.peers[peer] = Peer::OnStandby;
            self.order(peer, reminder);
        }
    }

    pub fn is_on_standby(&self, peer: usize) -> bool {
        matches!(self.peers[peer], Peer::OnStandby)
    }

    pub fn stand_down(&mut self, peer: usize) {
        match &mut self.peers[peer] {
            state @ (Peer::Unknown | Peer::OnStandby) => *state = Peer::WatchedElsewhere,
            Peer::Called(callee) => {
                callee.is_watched_elsewhere = true;
                self.order(peer, Order::Unwatch);
            }
            Peer::WatchedElsewhere | Peer::Gone => {}
        }
    }

    pub fn send(&mut self, peer: usize, frame: &Frame, payload: &[u8]) {
        let lane = Lane::of(frame);
        let Some(callee) = self.callee(peer) else { return };
        let [Some(ordered), bulk] = &mut callee.outboxes else { return };
        if ordered.is_sealed() {
            return;
        }
        let is_held = lane == Lane::Ordered && callee.burst.holds(Instant::now(), payload.len());
        if lane == Lane::Bulk && bulk.is_none() {
            *bulk = Some(Outbox::default());
            self.order(peer, Order::Call(lane));
        }
        self.since_poll += payload.len();
        self.push(peer, lane, frame, payload, is_held);
    }

    fn push(&mut self, peer: usize, lane: Lane, frame: &Frame, payload: &[u8], is_held: bool) {
        let Peer::Called(callee) = &mut self.peers[peer] else { return };
        let Some(outbox) = &mut callee.outboxes[lane as usize] else { return };
        outbox.push(frame, payload, &mut self.spare);
        let list = if is_held { &mut self.held } else { &mut self.queued };
        if list.last() != Some(&(peer, lane)) {
            list.push((peer, lane));
        }
        if outbox.unwritten() >= WORTH_WRITING && !outbox.is_blocked {
            self.write(peer, lane);
        }
    }

    pub fn write(&mut self, peer: usize, lane: Lane) {
        let Peer::Called(callee) = &mut self.peers[peer] else { return };
        let Some(outbox) = &mut callee.outboxes[lane as usize] else { return };
        let outcome = outbox.write(&mut self.spare).and_then(|is_done| {
            match (outbox.socket(), is_done, outbox.is_blocked) {
                (Some(socket), true, true) => self.poller.delete(socket)?,
                (Some(socket), false, false) => {
                    self.poller.add(socket, Token::Room(peer, lane).into(), Interest::Room)?
                }
                _ => {}
            }
            outbox.is_blocked = !is_done;
            Ok(())
        });
        if outcome.is_err() {
            // It has closed, and its goodbye may be yet to read.
            self.peers[peer] = Peer::Gone;
            self.order(peer, Order::AwaitGoodbye);
        }
    }

    pub fn flush(&mut self) {
        while let Some((peer, lane)) = self.queued.pop() {
            self.write(peer, lane);
        }
    }

    /// The same for a poll. True if a sender may have been held back since the last.
    pub fn flush_all(&mut self) -> bool {
        self.queued.append(&mut self.held);
        self.flush();
        std::mem::take(&mut self.since_poll) >= ROOM
    }

    /// Whether the next poll has something to do here.
    pub fn has_work(&self) -> bool {
        !(self.queued.is_empty() && self.held.is_empty()) || self.since_poll >= ROOM
    }

    pub fn has_room(&mut self, peer: usize) -> bool {
        let owed = |it: &mut Callee| it.outboxes.iter().flatten().map(Outbox::unwritten).sum();
        self.since_poll < ROOM && self.callee(peer).map_or(0, owed) < ROOM
    }

    /// The peer has been heard from.
    pub fn end_burst(&mut self, peer: usize) {
        if let Some(callee) = self.callee(peer) {
            callee.burst.end();
        }
    }

    /// True if that makes the peer reached.
    pub fn connect(&mut self, peer: usize, lane: Lane, link: Link) -> bool {
        let Peer::Called(callee) = &mut self.peers[peer] else { return false };
        if let Some(outbox) = callee.outboxes[lane as usize].as_mut() {
            outbox.connect(link);
        }
        self.queued.push((peer, lane));
        !callee.is_reported && callee.outboxes.iter().flatten().all(|it| it.socket().is_some())
    }

    pub fn note_reported(&mut self, peer: usize) {
        if let Some(callee) = self.callee(peer) {
            callee.is_reported = true;
        }
        if self.is_leaving {
            self.part_from(peer);
        }
    }

    pub fn is_calling(&self, peer: usize) -> bool {
        matches!(&self.peers[peer], Peer::Called(callee) if !callee.is_reported)
    }

    pub fn is_reported(&self, peer: usize) -> bool {
        matches!(&self.peers[peer], Peer::Called(callee) if callee.is_reported)
    }

    pub fn say_goodbye(&mut self) {
        self.is_leaving = true;
        (0..self.peers.len()).for_each(|peer| self.part_from(peer));
        self.flush_all();
    }

    fn part_from(&mut self, peer: usize) {
        if self.is_reported(peer) {
            if self.callee(peer).is_some_and(|it| it.outboxes[Lane::Bulk as usize].is_some()) {
                self.push(peer, Lane::Ordered, &marker(ServiceId::HAS_BULK), &[], false);
                self.push(peer, Lane::Bulk, &GOODBYE, &[], false);
            }
            self.push(peer, Lane::Ordered, &GOODBYE, &[], false);
        }
    }

    pub fn is_flushed(&self) -> bool {
        self.peers.iter().all(|peer| match peer {
            Peer::Called(callee) if !callee.has_departed => {
                let owes_goodbye = self.is_leaving && callee.is_watched && !callee.is_reported;
                !owes_goodbye && callee.outboxes.iter().flatten().all(|it| it.unwritten() == 0)
            }
            _ => true,
        })
    }

    pub fn note_departure(&mut self, peer: usize) {
        self.order(peer, Order::Forget);
        match &mut self.peers[peer] {
            Peer::Called(callee) => callee.has_departed = true,
            other => *other = Peer::Gone,
        }
    }

    pub fn abandon(&mut self, peer: usize) {
        self.order(peer, Order::Forget);
        self.peers[peer] = Peer::Gone;
    }

    pub fn close(&mut self) {
        self.peers.fill_with(|| Peer::Gone);
        self.connector = None;
    }
}
