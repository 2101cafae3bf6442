//! The sending half of a communicator.
//!
//! A short message goes at once, if there is credit. Any other is *offered*: its receiver either
//! copies it out of our memory, perhaps with our help, and answers `Taken`, or answers `Accept` and
//! has it streamed.

use std::collections::{BTreeMap, VecDeque};

use super::credit::MAX_OFFERS;
use super::{Delivery, End, MAX_MESSAGE, Wire, split};
use crate::error::{Error, ErrorKind};
use crate::region::Region;
use crate::wire::{Body, Channel, MAX_PAYLOAD, Offer, Place, Split, TransferId};

/// From this length up, a second copy costs more than the answer to an offer. They cost the same at
/// about 4 KiB on an AMD EPYC 9004 and a Skylake Xeon, and at 8 KiB on an EPYC 9005. Measure with
/// freshly written data: on an Ice Lake Xeon it gives 6–8 KiB, where the same data over again gives 2.
const READ_IN_PLACE: usize = 6 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SendMode {
    Standard,
    /// The same, for data that its owner has lent, and which is best read where it is.
    Lent,
    /// Ends only once a receive has matched.
    Synchronous,
}

#[derive(Clone, Copy)]
pub(crate) struct Send {
    pub to: usize,
    pub channel: Channel,
    pub data: Region,
    pub mode: SendMode,
}

struct Outgoing<Ticket> {
    id: TransferId,
    send: Send,
    streamed: usize,
    ticket: Ticket,
}

/// Our share in the copying of an offered message.
struct Help {
    id: TransferId,
    split: Split,
    /// We have copied the message from here on.
    copied_from: usize,
}

pub(crate) struct Sender<Ticket> {
    next_id: u64,
    offered: BTreeMap<TransferId, Outgoing<Ticket>>,
    /// A line for each receiver that has any, so that one without room costs a turn only one look.
    accepted: Vec<VecDeque<Outgoing<Ticket>>>,
    /// By receiver, which splits one message of ours at a time.
    helping: BTreeMap<usize, Help>,
}

impl Send {
    /// Sends the message whole, if that can be done at once.
    #[inline]
    pub fn try_eagerly(&self, wire: &impl Wire) -> bool {
        let Self { to, channel, data, mode } = *self;
        let is_worth_copying = match mode {
            SendMode::Standard => true,
            SendMode::Lent => {
                data.len() < READ_IN_PLACE || !matches!(wire.place(to, data), Place::Segment(_))
            }
            SendMode::Synchronous => false,
        };
        let can = is_worth_copying
            && data.len() <= MAX_PAYLOAD
            && wire.departure(Some(to)).is_none()
            && wire.account(to).try_spend(data.len());
        if can {
            data.read(|bytes| wire.send(to, Body::Eager(channel), bytes));
            wire.note_sent(self);
        }
        can
    }
}

impl<Ticket> Outgoing<Ticket> {
    /// Sends pieces as far as room and the turn allow. True once the last has gone.
    fn stream(&mut self, wire: &impl Wire) -> bool {
        let Send { to, data, .. } = self.send;
        while self.streamed < data.len() {
            let end = data.len().min(self.streamed + wire.piece_len(to));
            if !(wire.has_room(to) && wire.spend(end - self.streamed)) {
                return false;
            }
            let body = Body::Data { id: self.id, offset: self.streamed as u64 };
            data.slice(self.streamed..end).read(|piece| wire.send(to, body, piece));
            self.streamed = end;
        }
        true
    }
}

impl Help {
    /// Copies tiles of `send` as far as the turn allows. True once none is left.
    fn push(&mut self, wire: &impl Wire, &Send { to, data, .. }: &Send) -> bool {
        loop {
            let tile = split::last_tile(self.copied_from);
            if !wire.spend(tile.len()) {
                return false;
            }
            self.copied_from = tile.start;
            let is_ours = !tile.is_empty() && wire.claim_tiles(to, End::Sender, self.split, 1);
            if !(is_ours && wire.push(to, self.split, data, tile)) {
                return true;
            }
            wire.send(to, Body::Pushed(self.id), &[]);
        }
    }
}

impl<Ticket> Sender<Ticket> {
    /// Its transfers' ids are even or odd, as `lane` is.
    pub fn new(lane: u64) -> Self {
        Self {
            next_id: lane,
            offered: BTreeMap::new(),
            accepted: Vec::new(),
            helping: BTreeMap::new(),
        }
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.offered.is_empty() && self.accepted.is_empty()
    }

    #[inline]
    pub fn has_work(&self) -> bool {
        !(self.accepted.is_empty() && self.helping.is_empty())
    }

    pub fn pending(&self) -> impl Iterator<Item = &Send> {
        self.transfers().map(|(_, send)| send)
    }

    pub fn transfers(&self) -> impl Iterator<Item = (TransferId, &Send)> {
        self.offered
            .values()
            .chain(self.accepted.iter().flatten())
            .map(|outgoing| (outgoing.id, &outgoing.send))
    }

    pub fn start(&mut self, wire: &impl Wire<Ticket = Ticket>, send: Send, ticket: Ticket) {
        let Send { to, channel, data, .. } = send;
        let past_limit = |cause| Error::new(ErrorKind::Limit, cause);
        let result = if send.try_eagerly(wire) {
            Ok(Delivery::Done)
        } else if let Some(departure) = wire.departure(Some(to)) {
            Err(departure)
        } else if data.len() > MAX_MESSAGE {
            Err(past_limit(format!(
                "a message of {} bytes is past the limit of {MAX_MESSAGE}",
                data.len()
            )))
        } else if !wire.account(to).try_offer() {
            Err(past_limit(format!("{MAX_OFFERS} sends, the limit, already wait for rank {to}")))
        } else {
            let id = TransferId(self.next_id);
            self.next_id += 2;
            self.offered.insert(id, Outgoing { id, send, streamed: 0, ticket });
            let offer = Offer { id, len: data.len() as u64, place: wire.place(to, data) };
            return wire.send(to, Body::Offer(channel, offer), &[]);
        };
        wire.complete(ticket, result);
    }

    /// Handles `Accept`, `Taken` or `Refused`. An answer to no offer of ours is ignored: we may
    /// have given up on it.
    pub fn answered(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        from: usize,
        id: TransferId,
        answer: Body,
    ) {
        if self.offered.get(&id).is_none_or(|outgoing| outgoing.send.to != from) {
            return;
        }
        let Some(outgoing) = self.offered.remove(&id) else { return };
        wire.account(from).offer_ended();
        match answer {
            Body::Accept(_) => self.line_up(outgoing),
            Body::Taken(_) => {
                wire.note_sent(&outgoing.send);
                wire.complete(outgoing.ticket, Ok(Delivery::Done));
            }
            _ => {
                let cause = format!(
                    "rank {from} is done with this communicator, and never received the message"
                );
                wire.complete(
                    outgoing.ticket,
                    Err(Error::new(ErrorKind::PeerLeft, cause).blaming(from)),
                );
            }
        }
    }

    /// Handles `Split`, or ignores it likewise.
    pub fn split(&mut self, from: usize, id: TransferId, split: Split) {
        if let Some(outgoing) = self.offered.get(&id).filter(|outgoing| outgoing.send.to == from) {
            self.helping.insert(from, Help { id, split, copied_from: outgoing.send.data.len() });
        }
    }

    fn line_up(&mut self, outgoing: Outgoing<Ticket>) {
        match self.accepted.iter_mut().find(|line| line[0].send.to == outgoing.send.to) {
            Some(line) => line.push_back(outgoing),
            None => self.accepted.push(VecDeque::from([outgoing])),
        }
    }

    /// Helps with split messages, and streams each receiver's accepted ones, oldest first, as far as
    /// room and the turn allow.
    pub fn advance(&mut self, wire: &impl Wire<Ticket = Ticket>) {
        self.helping.retain(|_, help| {
            self.offered.get(&help.id).is_some_and(|outgoing| !help.push(wire, &outgoing.send))
        });
        self.accepted.retain_mut(|line| {
            while line.front_mut().is_some_and(|outgoing| outgoing.stream(wire))
                && let Some(sent) = line.pop_front()
            {
                wire.note_sent(&sent.send);
                wire.complete(sent.ticket, Ok(Delivery::Done));
            }
            !line.is_empty()
        });
    }

    /// Fails each send for which `verdict` gives an error.
    pub fn fail(
        &mut self,
        wire: &impl Wire<Ticket = Ticket>,
        verdict: impl Fn(&Send) -> Option<Error>,
    ) {
        for (id, outgoing) in std::mem::take(&mut self.offered) {
            let Some(error) = verdict(&outgoing.send) else {
                self.offered.insert(id, outgoing);
                continue;
            };
            wire.account(outgoing.send.to).offer_ended();
            wire.abandon(outgoing.ticket, error);
        }
        for outgoing in std::mem::take(&mut self.accepted).into_iter().flatten() {
            match verdict(&outgoing.send) {
                Some(error) => wire.complete(outgoing.ticket, Err(error)),
                None => self.line_up(outgoing),
            }
        }
    }
}
