//! The receiving half of a communicator: MPI's two queues, and the transfers under way.
//!
//! No waiting message matches a posted receive. A receive that cannot take its message fails and
//! leaves it for the next, and a receive that is recalled puts its message back in its old place.
//!
//! A message is *lost* if its sender goes before its contents have come. That fails a receive that
//! names the sender. A receive from any rank passes over it.

mod endings;
mod transfers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use transfers::{Assembly, Incoming, Taker, TransferKey};

use super::matching::{Pattern, Queue, Queued};
use super::message::{Claim, Delivery, Envelope, Receipt, Receive, Target};
use super::{Load, Wire};
use crate::error::{Error, ErrorKind};
use crate::wire::{Body, Channel, Offer, Terms, TransferId};

struct Message<Ticket> {
    envelope: Envelope,
    contents: Contents<Ticket>,
}

enum Contents<Ticket> {
    /// Here, holding credit.
    Eager(Box<[u8]>),
    /// Still with the sender.
    Offered(Offer),
    /// On their way into the memory of a recalled receive.
    Arriving(TransferId),
    /// In the memory of a recalled receive, which the ticket keeps alive.
    Recalled(Receipt, Ticket),
}

impl<Ticket> Queued for Message<Ticket> {
    const IS_RECEIVE: bool = false;

    fn pattern(&self) -> Pattern {
        pattern_of(&self.envelope)
    }

    fn number(&self) -> u64 {
        self.envelope.arrival
    }
}

#[inline]
fn pattern_of(envelope: &Envelope) -> Pattern {
    Pattern { source: Some(envelope.source), tag: Some(envelope.tag()) }
}

pub(crate) struct Receiver<Ticket> {
    arrivals: u64,
    posted: Queue<Receive<Ticket>>,
    waiting: Queue<Message<Ticket>>,
    claimed: BTreeMap<u64, Message<Ticket>>,
    incoming: BTreeMap<TransferKey, Incoming<Ticket>>,
    /// The incoming message of each receive that is a taker, by its id.
    takers: BTreeMap<u64, TransferKey>,
    /// The incoming messages that we copy out of their senders' memory.
    pulling: VecDeque<TransferKey>,
    /// The arrival numbers of prepaid messages that found no receive.
    prepaid: VecDeque<u64>,
    /// By source: a streamed message that found no receive. It joins the line once it is whole.
    assembling: BTreeMap<usize, Assembly>,
}

impl<Ticket> Default for Receiver<Ticket> {
    fn default() -> Self {
        Self {
            arrivals: 0,
            posted: Queue::default(),
            waiting: Queue::default(),
            claimed: BTreeMap::new(),
            incoming: BTreeMap::new(),
            takers: BTreeMap::new(),
            pulling: VecDeque::new(),
            prepaid: VecDeque::new(),
            assembling: BTreeMap::new(),
        }
    }
}

impl<Ticket> Receiver<Ticket> {
    /// Whether no receive is unfinished.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.posted.is_empty() && self.incoming.values().all(Incoming::is_whole)
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.pulling.is_empty() && self.prepaid.is_empty())
    }

    #[inline]
    pub fn has_mail(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline]
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    /// Busy if a message is expected from a certain rank. A receive from any may wait for ever.
    #[inline]
    pub fn load(&self) -> Load {
        let expects = self.posted.newest().is_some_and(|it| it.pattern.source.is_some());
        if expects || !self.takers.is_empty() { Load::Busy } else { Load::Idle }
    }

    /// Whether the next message and the next receive would have none ahead of them.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.posted.is_empty() && self.waiting.is_empty()
    }

    /// The receives that have no message yet.
    pub fn unmatched(&self) -> impl Iterator<Item = &Receive<Ticket>> {
        self.posted.iter()
    }

    /// The messages that are on their way.
    pub fn under_way(&self) -> impl Iterator<Item = &Envelope> {
        self.incoming
            .values()
            .filter(|incoming| !incoming.is_whole())
            .map(|incoming| &incoming.receipt.envelope)
    }

    /// The oldest waiting message that `pattern` matches.
    pub fn peek(&self, pattern: Pattern) -> Option<Envelope> {
        self.waiting.peek(pattern).map(|message| message.envelope)
    }

    /// The ranks whose messages are waiting.
    pub fn senders(&self) -> BTreeSet<usize> {
        self.waiting
            .iter()
            .chain(self.claimed.values())
            .map(|message| message.envelope.source)
            .collect()
    }

    /// The waiting messages with `tag`.
    pub fn with_tag(&self, tag: u64) -> impl Iterator<Item = &Envelope> {
        self.waiting
            .matching(Pattern { source: None, tag: Some(tag) })
            .map(|message| &message.envelope)
    }

    #[inline]
    pub fn post(&mut self, wire: &impl Wire<Ticket = Ticket>, receive: Receive<Ticket>) {
        self.pass_over_lost(wire, receive.pattern);
        if let Some(message) = self.waiting.take(receive.pattern) {
            if let Some(left) = self.give(wire, message, receive) {
                self.waiting.insert(left);
            }
        } else if let Some(departure) = wire.departure(receive.pattern.source)
            && !receive.outlasts(&departure)
        {
            wire.complete(receive.ticket, Err(departure));
        } else {
            if let Some(source) = receive.pattern.source {
                wire.watch(source);
            }
            self.posted.insert(receive);
        }
    }

    /// Drops the lost messages that `pattern` would meet first, if it is for any rank.
    #[inline]
    pub fn pass_over_lost(&mut self, wire: &impl Wire<Ticket = Ticket>, pattern: Pattern) {
        self.waiting.index_if_slow();
        while pattern.source.is_none()
            && self.waiting.peek(pattern).is_some_and(|message| self.is_lost(wire, message))
            && let Some(lost) = self.waiting.take(pattern)
        {
            self.discard(wire, lost, Body::Refused);
        }
    }

    fn is_lost(&self, wire: &impl Wire, message: &Message<Ticket>) -> bool {
        let source = message.envelope.source;
        match message.contents {
            Contents::Offered(offer) => offer.len > 0 && wire.departure(Some(source)).is_some(),
            Contents::Arriving(id) => !self.incoming.contains_key(&(source, id)),
            Contents::Eager(_) | Contents::Recalled(..) => false,
        }
    }

    /// Gives a claimed message to `receive`. One that it cannot take goes back in line.
    pub fn post_claimed(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        claim: Claim,
        mut receive: Receive<Ticket>,
    ) {
        let Some(message) = self.claimed.remove(&claim.0) else {
            return wire.complete(receive.ticket, Err(Error::invalid("the message is gone")));
        };
        receive.pattern = message.pattern();
        if let Some(left) = self.give(wire, message, receive) {
            self.route(wire, left);
        }
    }

    pub fn unclaim(&mut self, wire: &impl Wire<Ticket = Ticket>, claim: Claim) {
        if let Some(message) = self.claimed.remove(&claim.0) {
            self.route(wire, message);
        }
    }

    /// Numbers a message that has just come.
    #[inline]
    pub fn envelope(&mut self, source: usize, channel: Channel, len: usize) -> Envelope {
        self.arrivals += 1;
        Envelope { arrival: self.arrivals, source, channel, len }
    }

    #[inline]
    pub fn eager(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        source: usize,
        channel: Channel,
        payload: &[u8],
    ) {
        let envelope = self.envelope(source, channel, payload.len());
        let Some((receive, receipt)) = self.find_landing(envelope) else {
            let contents = Contents::Eager(payload.into());
            return self.route(wire, Message { envelope, contents });
        };
        receipt.region.write(payload);
        return_credit(wire, &envelope);
        wire.complete(receive.ticket, Ok(Delivery::Received(receipt)));
    }

    /// Takes out the receive that a message is for, if that wants its contents and has room for them.
    #[inline(always)]
    fn find_landing(&mut self, envelope: Envelope) -> Option<(Receive<Ticket>, Receipt)> {
        self.posted.take_with(pattern_of(&envelope), |receive| {
            use Target::{AtMost, Exactly, Fresh, Within};
            let wants_contents =
                matches!(receive.target, Within(_) | AtMost { .. } | Exactly(_) | Fresh { .. });
            (wants_contents && receive.check(&envelope).is_ok())
                .then(|| receive.landing(envelope).ok())?
        })
    }

    pub fn offer(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        source: usize,
        channel: Channel,
        offer: Offer,
    ) {
        let envelope = self.envelope(source, channel, offer.len as usize);
        match (self.find_landing(envelope), offer.terms) {
            (Some((receive, receipt)), _) => self.begin_transfer(wire, offer, receipt, receive),
            (None, Terms::Streamed) => self.assemble(envelope, offer.id),
            (None, terms) => {
                self.prepaid.extend((terms == Terms::Prepaid).then_some(envelope.arrival));
                self.route(wire, Message { envelope, contents: Contents::Offered(offer) });
            }
        }
    }

    /// Gives `message` to the oldest receive that takes it, or leaves it waiting.
    fn route(&mut self, wire: &impl Wire<Ticket = Ticket>, mut message: Message<Ticket>) {
        while let Some(receive) = self.posted.take(message.pattern()) {
            if receive.pattern.source.is_none() && self.is_lost(wire, &message) {
                self.posted.insert(receive);
                return self.discard(wire, message, Body::Refused);
            }
            let Some(left) = self.give(wire, message, receive) else { return };
            message = left;
        }
        self.waiting.insert(message);
    }

    /// Returns the message if `receive` ends without taking it.
    fn give(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        message: Message<Ticket>,
        receive: Receive<Ticket>,
    ) -> Option<Message<Ticket>> {
        let envelope = message.envelope;
        let (result, left) = match (receive.check(&envelope), receive.target) {
            (Err(_), Target::AtMost { room, .. }) if envelope.len > room.len() => {
                if let Contents::Eager(payload) = &message.contents {
                    room.write(&payload[..room.len()]);
                }
                self.discard(wire, message, Body::Taken);
                (Ok(Delivery::Probed(envelope)), None)
            }
            (Err(objection), _) => (Err(objection), Some(message)),
            (_, Target::Probe) => (Ok(Delivery::Probed(envelope)), Some(message)),
            (_, Target::Claim) => {
                self.claimed.insert(envelope.arrival, message);
                (Ok(Delivery::Claimed(envelope)), None)
            }
            (_, Target::Discard) => {
                self.discard(wire, message, Body::Taken);
                (Ok(Delivery::Done), None)
            }
            _ => {
                self.fill(wire, message, receive);
                return None;
            }
        };
        wire.complete(receive.ticket, result);
        left
    }

    fn fill(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        message: Message<Ticket>,
        receive: Receive<Ticket>,
    ) {
        let envelope @ Envelope { source, .. } = message.envelope;
        if let Contents::Arriving(id) = message.contents {
            let Some(incoming) = self.incoming.get_mut(&(source, id)) else {
                return wire.complete(receive.ticket, Err(cut_short(wire, source)));
            };
            self.takers.insert(receive.id.0, (source, id));
            incoming.taker = Taker::Heir(receive);
            return self.settle(wire, (source, id));
        }
        let receipt = match receive.landing(envelope) {
            Ok(receipt) => receipt,
            Err(error) => {
                self.discard(wire, message, Body::Taken);
                return wire.complete(receive.ticket, Err(error));
            }
        };
        match &message.contents {
            Contents::Eager(payload) => receipt.region.write(payload),
            Contents::Recalled(earlier, _) => receipt.region.copy_from(earlier.region),
            &Contents::Offered(offer) => return self.begin_transfer(wire, offer, receipt, receive),
            Contents::Arriving(_) => unreachable!("handled above"),
        }
        wire.complete(receive.ticket, Ok(Delivery::Received(receipt)));
        self.discard(wire, message, Body::Taken);
    }
}

#[inline]
fn return_credit(wire: &impl Wire, envelope: &Envelope) {
    if let Some(bytes) = wire.account(envelope.source).discharge(envelope.len) {
        wire.send(envelope.source, Body::Credit(bytes), &[]);
    }
}

/// Notes that an offer is held no longer.
fn discharge(wire: &impl Wire, envelope: &Envelope, offer: Offer) {
    match offer.terms.spend_credit() {
        true => return_credit(wire, envelope),
        false => wire.account(envelope.source).discharge_offer(),
    }
}

#[cold]
fn cut_short(wire: &impl Wire, source: usize) -> Error {
    wire.departure(Some(source)).unwrap_or_else(|| {
        Error::new(ErrorKind::Protocol, format!("the message from rank {source} broke off"))
            .blaming(source)
    })
}
