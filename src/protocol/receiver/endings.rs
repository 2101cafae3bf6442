//! How receives and messages end without meeting: recalled, refused, failed or lost.

use std::collections::BTreeMap;

use super::transfers::{Assembly, Incoming, Taker};
use super::{Contents, Message, Receiver, cut_short, discharge, return_credit};
use crate::error::Error;
use crate::protocol::Wire;
use crate::protocol::matching::{Pattern, Queued};
use crate::protocol::message::{Claim, Delivery, Envelope, Recall, Receive, ReceiveId};
use crate::wire::{Body, Terms, TransferId};

impl<Ticket> Receiver<Ticket> {
    /// Recalls a receive that has not ended.
    pub fn recall(&mut self, wire: &impl Wire<Ticket = Ticket>, id: ReceiveId, how: Recall) {
        if let Some(receive) = self.posted.remove(id.0) {
            return wire.complete(receive.ticket, Ok(Delivery::Done));
        }
        let Some(&key @ (source, transfer)) = self.takers.get(&id.0) else { return };
        let Some(incoming) = self.incoming.get_mut(&key) else { return };
        if how != Recall::Always {
            // So that it does not wait for another message if this one is lost.
            let first = &mut incoming.first;
            let taker = if let Taker::Heir(heir) = &mut incoming.taker { heir } else { first };
            taker.pattern.source = Some(source);
        } else {
            self.takers.remove(&id.0);
            if let Taker::Heir(heir) = std::mem::replace(&mut incoming.taker, Taker::Vacant) {
                wire.release(heir.ticket);
            }
            let envelope = incoming.receipt.envelope;
            self.route(wire, Message { envelope, contents: Contents::Arriving(transfer) });
        }
    }

    /// Undoes a receive that ended with `delivery`, which nobody has looked at.
    pub fn undo(&mut self, wire: &impl Wire<Ticket = Ticket>, delivery: Delivery, ticket: Ticket) {
        match delivery {
            Delivery::Received(receipt) => {
                let envelope = receipt.envelope;
                return self.route(
                    wire,
                    Message { envelope, contents: Contents::Recalled(receipt, ticket) },
                );
            }
            Delivery::Claimed(envelope) => self.unclaim(wire, Claim(envelope.arrival)),
            Delivery::Done | Delivery::Probed(_) => {}
        }
        wire.release(ticket);
    }

    /// Lets go of a message. A sender that still waits is told `answer`.
    pub(super) fn discard(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        message: Message<Ticket>,
        answer: fn(TransferId) -> Body,
    ) {
        let source = message.envelope.source;
        match message.contents {
            Contents::Eager(_) => return_credit(wire, &message.envelope),
            Contents::Offered(offer) => {
                discharge(wire, &message.envelope, offer);
                let answer = if offer.terms == Terms::Prepaid { Body::Taken } else { answer };
                wire.send(source, answer(offer.id), &[]);
            }
            Contents::Arriving(id) => {
                if let Some(incoming) = self.incoming.remove(&(source, id)) {
                    wire.send(source, answer(id), &[]);
                    match incoming.is_split() {
                        true => drop(incoming.fail(wire, cut_short(wire, source), |_| false)),
                        false => wire.release(incoming.first.ticket),
                    }
                }
            }
            Contents::Recalled(_, ticket) => wire.release(ticket),
        }
    }

    /// Drops the waiting and claimed messages that `unwanted` picks, and tells their senders.
    pub fn refuse(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        unwanted: impl Fn(&Envelope) -> bool,
    ) {
        self.assembling.retain(|_, Assembly { envelope, .. }| {
            let is_unwanted = unwanted(envelope);
            is_unwanted.then(|| (wire.note_unreceived(envelope), return_credit(wire, envelope)));
            !is_unwanted
        });
        let claimed = std::mem::take(&mut self.claimed).into_iter();
        let (claimed, kept): (BTreeMap<_, _>, _) =
            claimed.partition(|(_, message)| unwanted(&message.envelope));
        self.claimed = kept;
        for message in self
            .waiting
            .extract(|message| unwanted(&message.envelope))
            .into_iter()
            .chain(claimed.into_values())
        {
            wire.note_unreceived(&message.envelope);
            self.discard(wire, message, Body::Refused);
        }
    }

    /// Fails each receive without a message for whose pattern `verdict` gives an error.
    pub fn fail_unmatched(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        verdict: impl Fn(Pattern) -> Option<Error>,
    ) {
        let fails =
            |it: &Receive<Ticket>| verdict(it.pattern).is_some_and(|why| !it.outlasts(&why));
        for receive in self.posted.extract(fails) {
            wire.complete(receive.ticket, verdict(receive.pattern).map_or(Ok(Delivery::Done), Err));
        }
    }

    /// Fails every receive.
    pub fn fail_all(&mut self, wire: &impl Wire<Ticket = Ticket>, error: &Error) {
        self.fail_unmatched(wire, |_| Some(error.clone()));
        for incoming in self.take_unfinished(|_| true) {
            incoming.fail(wire, error.clone(), |_| false);
        }
    }

    /// Gives up on the messages that are on their way from `source`, which has gone for good.
    /// Their receives fail, unless `goes_on` says to post them again.
    pub fn lose(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        source: usize,
        error: &Error,
        goes_on: impl Fn(Pattern) -> bool,
    ) {
        let is_spared = |receive: &Receive<Ticket>| goes_on(receive.pattern);
        let lost = self.take_unfinished(|sender| sender == source).into_iter();
        let mut spared: Vec<_> =
            lost.filter_map(|incoming| incoming.fail(wire, error.clone(), is_spared)).collect();
        spared.sort_unstable_by_key(Queued::number);
        spared.into_iter().for_each(|receive| self.post(wire, receive));
    }

    fn take_unfinished(&mut self, is_from: impl Fn(usize) -> bool) -> Vec<Incoming<Ticket>> {
        let (unfinished, others): (BTreeMap<_, _>, _) = std::mem::take(&mut self.incoming)
            .into_iter()
            .partition(|((source, _), incoming)| is_from(*source) && !incoming.is_whole());
        self.incoming = others;
        for id in unfinished.values().filter_map(Incoming::taker_id) {
            self.takers.remove(&id.0);
        }
        unfinished.into_values().collect()
    }
}
