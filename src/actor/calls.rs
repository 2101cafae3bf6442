//! The service behind `call` and `requests`.
//!
//! Each letter goes in frames of its own, one letter at a time to each rank. A caller keeps the
//! requests that it has with one callee within a window, so the callee's queue is bounded, and a
//! call that is cancelled takes its request out of that queue.

use std::collections::{BTreeMap, HashMap, VecDeque};

use super::{Outcome, Peers, Service, Services, Ticket};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Wire;
use crate::wire::codec::MAX_OBJECT;
use crate::wire::{Body, ServiceId};

/// The bytes of requests that a rank may have with one other, besides the last.
const WINDOW: usize = 8 << 20;
/// What a request counts for, besides its bytes.
const OVERHEAD: usize = 256;
/// An object, with room for the names of two types.
pub(crate) const LONGEST_LETTER: usize = MAX_OBJECT + (64 << 10);
const PIECE: usize = 32 << 10;
/// A frame ends with the call's number, its kind, and whether the letter is complete.
const TRAILER: usize = 10;
/// A listener asks after this many ranks at a time, to learn when none is left.
const PROBED: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It ends with its tag.
    Request,
    Reply,
    Cancel,
}

struct Letter {
    kind: Kind,
    id: u64,
    bytes: Vec<u8>,
}

/// A request that waits for a listener.
pub(crate) struct Arrived {
    pub from: usize,
    pub id: u64,
    pub bytes: Vec<u8>,
    /// Its tag, and its place in the order of arrival.
    place: (u64, u64),
}

/// All that concerns one other rank.
#[derive(Default)]
struct Line {
    /// This rank's calls, by number, with their share of the window.
    calls: HashMap<u64, (Ticket, usize)>,
    in_flight: usize,
    /// Requests that wait for the window.
    held: VecDeque<Letter>,
    outgoing: VecDeque<Letter>,
    /// How much of the first outgoing letter has gone.
    sent: usize,
    assembly: Vec<u8>,
    /// Its requests in the queue, by number, and their cost.
    places: HashMap<u64, (u64, u64)>,
    queued: usize,
}

#[derive(Default)]
pub(crate) struct Calls {
    lines: BTreeMap<usize, Line>,
    /// The ranks that have letters to be sent.
    due: Vec<usize>,
    queue: BTreeMap<(u64, u64), Arrived>,
    arrivals: u64,
    /// By tag and number.
    listeners: BTreeMap<(u64, u64), Ticket>,
    /// Some of the ranks that could still call.
    callers: Vec<usize>,
}

fn value(value: impl Send + 'static) -> Result<Outcome> {
    Ok(Outcome::Value(Box::new(value), None))
}

fn withdrawn() -> Error {
    Error::new(ErrorKind::Finalized, "it was withdrawn")
}

impl Line {
    /// Sends as far as room and the turn allow. True once nothing more can go until a reply comes.
    fn send(&mut self, peers: &Peers, to: usize) -> bool {
        while self.in_flight < WINDOW
            && let Some(letter) = self.held.pop_front()
        {
            if let Some((_, share)) = self.calls.get_mut(&letter.id) {
                *share = OVERHEAD + letter.bytes.len();
                self.in_flight += *share;
                self.outgoing.push_back(letter);
            }
        }
        while let Some(Letter { kind, id, bytes }) = self.outgoing.front() {
            let piece = &bytes[self.sent..bytes.len().min(self.sent + PIECE)];
            if !(peers.has_room(to, piece.len() + TRAILER) && peers.spend(piece.len())) {
                return false;
            }
            self.sent += piece.len();
            let is_last = self.sent == bytes.len();
            let frame = [piece, &id.to_le_bytes(), &[*kind as u8, is_last.into()]].concat();
            peers.send(to, Body::Service(ServiceId::CALLS), &frame);
            if is_last {
                self.sent = 0;
                self.outgoing.pop_front();
            }
        }
        true
    }

    fn end_call(&mut self, peers: &Peers, id: u64, result: Result<Outcome>) -> bool {
        let Some((ticket, share)) = self.calls.remove(&id) else { return false };
        self.in_flight -= share;
        peers.finish(ticket, result);
        true
    }
}

impl Calls {
    pub fn of(services: &mut Services) -> &mut Self {
        services.get(ServiceId::CALLS, Self::default)
    }

    fn line(&mut self, rank: usize) -> &mut Line {
        if self.due.last() != Some(&rank) && !self.due.contains(&rank) {
            self.due.push(rank);
        }
        self.lines.entry(rank).or_default()
    }

    /// The ticket ends with the bytes of the reply.
    pub fn call(
        &mut self,
        peers: &Peers,
        (to, id): (usize, u64),
        tag: u64,
        mut bytes: Vec<u8>,
        ticket: Ticket,
    ) {
        if let Some(why) = peers.departure(Some(to)) {
            return peers.finish(ticket, Err(why));
        }
        bytes.extend(tag.to_le_bytes());
        let line = self.line(to);
        line.calls.insert(id, (ticket, 0));
        line.held.push_back(Letter { kind: Kind::Request, id, bytes });
    }

    pub fn cancel(&mut self, peers: &Peers, (to, id): (usize, u64)) {
        let line = self.line(to);
        if !line.end_call(peers, id, Err(withdrawn())) {
            return;
        }
        let is_it = |letter: &Letter| (letter.kind, letter.id) == (Kind::Request, id);
        if let Some(at) = line.held.iter().position(is_it) {
            return drop(line.held.remove(at));
        }
        if let Some(at) = line.outgoing.iter().position(is_it) {
            line.outgoing.remove(at);
            if at == 0 && std::mem::take(&mut line.sent) > 0 {
                line.outgoing.push_front(Letter { kind: Kind::Cancel, id, bytes: Vec::new() });
            }
        } else {
            line.outgoing.push_back(Letter { kind: Kind::Cancel, id, bytes: Vec::new() });
        }
    }

    pub fn reply(&mut self, peers: &Peers, (to, id): (usize, u64), bytes: Vec<u8>) {
        if peers.departure(Some(to)).is_none() {
            self.line(to).outgoing.push_back(Letter { kind: Kind::Reply, id, bytes });
        }
    }

    /// The ticket ends with an [`Arrived`].
    pub fn listen(&mut self, peers: &Peers, (tag, id): (u64, u64), ticket: Ticket) {
        let oldest = self.queue.range((tag, 0)..=(tag, u64::MAX)).next().map(|(&place, _)| place);
        match (oldest.and_then(|place| self.dequeue(place)), peers.departure(None)) {
            (Some(request), _) => peers.finish(ticket, value(request)),
            (None, Some(why)) => peers.finish(ticket, Err(why)),
            (None, None) => {
                self.listeners.insert((tag, id), ticket);
                if self.callers.is_empty() {
                    self.find_callers(peers);
                }
            }
        }
    }

    pub fn stop_listening(&mut self, peers: &Peers, listener: (u64, u64)) {
        self.listeners
            .remove(&listener)
            .into_iter()
            .for_each(|it| peers.finish(it, Err(withdrawn())));
    }

    /// Gives `request` to the first listener for its tag, or else its place in the queue.
    pub fn enqueue(&mut self, peers: &Peers, request: Arrived) {
        let tag = request.place.0;
        let first = self.listeners.range((tag, 0)..=(tag, u64::MAX)).next().map(|(&key, _)| key);
        match first.and_then(|key| self.listeners.remove(&key)) {
            Some(ticket) => peers.finish(ticket, value(request)),
            None => {
                let line = self.lines.entry(request.from).or_default();
                line.queued += OVERHEAD + request.bytes.len();
                line.places.insert(request.id, request.place);
                self.queue.insert(request.place, request);
            }
        }
    }

    fn dequeue(&mut self, place: (u64, u64)) -> Option<Arrived> {
        let request = self.queue.remove(&place)?;
        if let Some(line) = self.lines.get_mut(&request.from) {
            line.queued -= OVERHEAD + request.bytes.len();
            line.places.remove(&request.id);
        }
        Some(request)
    }

    fn find_callers(&mut self, peers: &Peers) {
        let is_there =
            |&rank: &usize| rank != peers.members.rank && peers.departure(Some(rank)).is_none();
        self.callers = (0..peers.members.size()).filter(is_there).take(PROBED).collect();
    }

    /// `None` if the frame makes no sense.
    fn take_frame(&mut self, peers: &Peers, from: usize, payload: &[u8]) -> Option<()> {
        let (piece, &[id @ .., kind, is_last]) = payload.split_last_chunk::<TRAILER>()?;
        let (id, line) = (u64::from_le_bytes(id), self.line(from));
        let kind = *[Kind::Request, Kind::Reply, Kind::Cancel].get(usize::from(kind))?;
        if line.assembly.len() + piece.len() > LONGEST_LETTER + size_of::<u64>() {
            return None;
        }
        line.assembly.extend_from_slice(piece);
        if is_last == 0 {
            return Some(());
        }
        let mut bytes = std::mem::take(&mut line.assembly);
        match kind {
            Kind::Reply => _ = line.end_call(peers, id, value(bytes)),
            Kind::Cancel => _ = line.places.get(&id).copied().and_then(|place| self.dequeue(place)),
            // Twice, since a request that a listener has put back may have been cancelled.
            Kind::Request if line.queued > 2 * (WINDOW + LONGEST_LETTER) => return None,
            Kind::Request => {
                let tag = u64::from_le_bytes(*bytes.last_chunk()?);
                bytes.truncate(bytes.len() - size_of::<u64>());
                self.arrivals += 1;
                self.enqueue(peers, Arrived { from, id, bytes, place: (tag, self.arrivals) });
            }
        }
        Some(())
    }

    fn fail_listeners(&mut self, peers: &Peers, why: &Error) {
        std::mem::take(&mut self.listeners)
            .into_values()
            .for_each(|it| peers.finish(it, Err(why.clone())));
    }

    fn callees(&self) -> impl Iterator<Item = usize> {
        let is_awaited = |line: &Line| !(line.calls.is_empty() && line.outgoing.is_empty());
        self.lines.iter().filter(move |(_, line)| is_awaited(line)).map(|(&rank, _)| rank)
    }
}

impl Service for Calls {
    fn receive(&mut self, peers: &Peers, from: usize, payload: &[u8]) -> Result<()> {
        let offence =
            || Error::new(ErrorKind::Protocol, format!("rank {from} sent a malformed call"));
        self.take_frame(peers, from, payload).ok_or_else(|| offence().blaming(from))
    }

    fn advance(&mut self, peers: &Peers) {
        self.due.retain(|&to| self.lines.get_mut(&to).is_some_and(|line| !line.send(peers, to)));
    }

    fn departed(&mut self, peers: &Peers, rank: usize, why: &Error) {
        if let Some(line) = self.lines.remove(&rank) {
            line.calls.into_values().for_each(|(ticket, _)| peers.finish(ticket, Err(why.clone())));
            self.queue.retain(|_, request| request.from != rank);
        }
        if self.callers.contains(&rank) {
            self.find_callers(peers);
        }
        peers.departure(None).inspect(|why| self.fail_listeners(peers, why));
    }

    /// Replies that have been given still go.
    fn finalizing(&mut self, peers: &Peers, why: &Error) {
        self.fail_listeners(peers, why);
        for line in self.lines.values_mut() {
            line.calls.drain().for_each(|(_, (ticket, _))| peers.finish(ticket, Err(why.clone())));
            line.in_flight = 0;
        }
    }

    fn poisoned(&mut self, peers: &Peers, why: &Error) {
        self.finalizing(peers, why);
        *self = Self::default();
    }

    fn stopped(&mut self, peers: &Peers, why: &Error) {
        self.poisoned(peers, why);
    }

    fn is_busy(&self) -> bool {
        !self.listeners.is_empty() || self.callees().next().is_some()
    }

    fn awaited(&self) -> Vec<usize> {
        let callers = self.callers.iter().copied().filter(|_| !self.listeners.is_empty());
        self.callees().chain(callers).collect()
    }

    fn holding_up(&self) -> Vec<usize> {
        self.callees().collect()
    }

    fn describe(&self) -> &'static str {
        "a call"
    }
}
