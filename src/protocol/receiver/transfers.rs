//! Offered messages, from their match until their last byte has come.

use super::{Contents, Message, Receiver, cut_short};
use crate::protocol::{Delivery, Receipt, Receive, ReceiveId, Wire};
use crate::region::Region;
use crate::wire::{Body, Offer, Place, TransferId};

/// Long enough to make a system call cheap, and short enough to fit a turn.
const PULL_PIECE: usize = 512 << 10;

pub(super) type TransferKey = (usize, TransferId);

pub(super) struct Incoming<Ticket> {
    pub receipt: Receipt,
    place: Place,
    filled: usize,
    /// Keeps the receipt's memory alive.
    pub ticket: Ticket,
    pub taker: Taker<Ticket>,
}

/// Who gets an incoming message.
pub(super) enum Taker<Ticket> {
    /// The receive that brought the memory.
    First(ReceiveId),
    /// Nobody yet: the first was recalled.
    Vacant,
    Heir(Receive<Ticket>),
}

impl<Ticket> Taker<Ticket> {
    pub fn id(&self) -> Option<ReceiveId> {
        match *self {
            Self::First(id) | Self::Heir(Receive { id, .. }) => Some(id),
            Self::Vacant => None,
        }
    }
}

impl<Ticket> Incoming<Ticket> {
    pub fn is_whole(&self) -> bool {
        self.filled == self.receipt.region.len()
    }

    fn next_piece(&self, most: usize) -> Region {
        let region = self.receipt.region;
        region.slice(self.filled..region.len().min(self.filled + most))
    }
}

impl<Ticket> Receiver<Ticket> {
    pub(super) fn begin_transfer(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        Offer { id, place, .. }: Offer,
        receipt: Receipt,
        receive: Receive<Ticket>,
    ) {
        let key @ (source, _) = (receipt.envelope.source, id);
        wire.account(source).discharge_offer();
        if wire.departure(Some(source)).is_some() || self.incoming.contains_key(&key) {
            return wire.complete(receive.ticket, Err(cut_short(wire, source)));
        }
        if place == Place::Hidden && !receipt.region.is_empty() {
            wire.send(source, Body::Accept(id), &[]);
        } else {
            self.pulling.push_back(key);
        }
        self.takers.insert(receive.id.0, key);
        let (ticket, taker) = (receive.ticket, Taker::First(receive.id));
        self.incoming.insert(key, Incoming { receipt, place, filled: 0, ticket, taker });
    }

    /// Copies messages out of their senders' memory, as far as the turn allows.
    pub fn advance(&mut self, wire: &impl Wire<Ticket = Ticket>) {
        while let Some(&key @ (source, id)) = self.pulling.front() {
            let Some(incoming) = self.incoming.get_mut(&key) else {
                self.pulling.pop_front();
                continue;
            };
            let piece = incoming.next_piece(PULL_PIECE);
            if !wire.spend(piece.len()) {
                return;
            }
            if piece.is_empty() || wire.pull(source, incoming.place, incoming.filled, piece) {
                incoming.filled += piece.len();
                if !incoming.is_whole() {
                    continue;
                }
                wire.send(source, Body::Taken(id), &[]);
                self.settle(wire, key);
            } else {
                incoming.filled = 0;
                wire.send(source, Body::Accept(id), &[]);
            }
            self.pulling.pop_front();
        }
    }

    /// Takes a piece of a streamed message. One that belongs nowhere is ignored: we may have given
    /// up on its message.
    pub fn data(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        source: usize,
        id: TransferId,
        offset: u64,
        payload: &[u8],
    ) {
        let Some(incoming) = self.incoming.get_mut(&(source, id)) else { return };
        let piece = incoming.next_piece(payload.len());
        if offset == incoming.filled as u64 && piece.len() == payload.len() {
            piece.write(payload);
            incoming.filled += payload.len();
            self.settle(wire, (source, id));
        }
    }

    /// Hands over an incoming message, if it is whole and has a taker.
    pub(super) fn settle(&mut self, wire: &impl Wire<Ticket = Ticket>, key: TransferKey) {
        let is_due = |incoming: &Incoming<_>| {
            incoming.is_whole() && !matches!(incoming.taker, Taker::Vacant)
        };
        if !self.incoming.get(&key).is_some_and(is_due) {
            return;
        }
        let Some(Incoming { receipt, ticket, taker, .. }) = self.incoming.remove(&key) else {
            return;
        };
        taker.id().map(|id| self.takers.remove(&id.0));
        if let Taker::Heir(heir) = taker {
            let message = Message {
                envelope: receipt.envelope,
                contents: Contents::Recalled(receipt, ticket),
            };
            self.fill(wire, message, heir);
        } else {
            wire.complete(ticket, Ok(Delivery::Received(receipt)));
        }
    }
}
