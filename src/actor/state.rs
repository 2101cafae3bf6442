//! All that an actor owns, and what one turn does with it.

use std::rc::Rc;

use super::collectives::Collectives;
use super::command::{Closure, Command, Departure};
use super::mail::Mail;
use super::service::Services;
use super::session::Core;
use super::{Outcome, Peers, Ticket};
use crate::diagnostics::Ages;
use crate::error::{Error, Result};
use crate::failure::fault;
use crate::failure::probe;
use crate::failure::{Fault, Stall};
use crate::protocol::{Delivery, Pattern, Recall, ReceiveId, Wire};
use crate::wire::{Body, Channel, ServiceId, TransferId};

pub(crate) struct State {
    pub core: Rc<Core>,
    pub collectives: Collectives,
    /// Users' messages.
    pub mail: Mail,
    pub services: Services,
    /// What this rank knows to be wrong with the communicator.
    pub fault: Option<Fault>,
    /// Why no new operation may start.
    pub refusal: Option<Error>,
    pub closure: Option<Closure>,
    /// Whether the actor has finished its own work, and said so.
    pub is_closed: bool,
    pub stall: Stall,
    pub ages: Ages,
}

// SAFETY: every clone of `core` is inside this state, as are the futures that hold them, so they
// all change threads together. Whatever else the futures hold came from a `Send` closure or call.
unsafe impl std::marker::Send for State {}

impl State {
    pub fn new(peers: Peers) -> Self {
        Self {
            core: Rc::new(Core::new(peers)),
            collectives: Collectives::default(),
            mail: Mail::new(0),
            services: Services::default(),
            fault: None,
            refusal: None,
            closure: None,
            is_closed: false,
            stall: Stall::default(),
            ages: Ages::default(),
        }
    }

    #[inline]
    pub fn peers(&self) -> &Peers {
        &self.core.peers
    }

    #[inline]
    pub fn execute(&mut self, command: Command) {
        let peers = &self.core.peers;
        match (command, &self.refusal) {
            (Command::Collective(job, ticket), None) => {
                self.collectives.submit(&self.core, job, ticket)
            }
            (Command::Receive(receive), None) => self.mail.receiver.post(peers, receive),
            (command, _) => self.execute_other(command),
        }
    }

    #[inline(never)]
    fn execute_other(&mut self, command: Command) {
        let peers = &self.core.peers;
        match (command, self.refusal.clone()) {
            // A rank that lags may still owe the collectives that came before the poison.
            (Command::Collective(job, ticket), _) if self.closure.is_none() => {
                self.collectives.submit(&self.core, job, ticket);
            }
            (Command::Collective(_, ticket), why) => {
                peers.finish(ticket, Err(why.unwrap_or_else(|| peers.endpoint.why_closed())))
            }
            (Command::Send(_, ticket) | Command::Peek(_, ticket), Some(why)) => {
                peers.finish(ticket, Err(why))
            }
            (Command::Receive(receive) | Command::ReceiveClaimed(_, receive), Some(why)) => {
                peers.finish(receive.ticket, Err(why));
            }
            (Command::Send(send, ticket), None) => self.mail.send(peers, send, ticket),
            (Command::Receive(receive), None) => self.mail.receiver.post(peers, receive),
            (Command::ReceiveClaimed(claim, receive), None) => {
                self.mail.receiver.post_claimed(peers, claim, receive)
            }
            (Command::Peek(pattern, ticket), None) => {
                self.mail.receiver.pass_over_lost(peers, pattern);
                let found = self.mail.receiver.peek(pattern).map(Delivery::Probed);
                let nothing = || peers.departure(pattern.source).map_or(Ok(Delivery::Done), Err);
                peers.complete(ticket, found.map_or_else(nothing, Ok));
            }
            (Command::Return(receipt), _) => {
                self.mail.receiver.undo(peers, Delivery::Received(receipt), Ticket::new(()));
            }
            (Command::Unclaim(claim), _) => self.mail.receiver.unclaim(peers, claim),
            (Command::Recall(id, how, ticket), _) => self.recall(id, how, ticket),
            (Command::ServiceCall(_, ticket), _) if self.closure.is_some() => {
                peers.finish(ticket, Err(peers.endpoint.why_closed()))
            }
            (Command::ServiceCall(call, ticket), why) => {
                peers.history.service_calls.add(1);
                call(&mut self.services, peers, why.map_or(Ok(()), Err), ticket)
            }
            (Command::Poison(why), _) => fault::raise(self, 0, why),
            (Command::Frame(world_rank, body, payload), _) => {
                self.receive(world_rank, body, &payload)
            }
            (Command::PeerGone(world_rank, how), _) => {
                if let Some(rank) = peers.members.group.rank_of(world_rank) {
                    fault::depart(self, rank, how);
                }
            }
            (Command::PeerEnded(world_rank, lease), _) => {
                // Callers use a window's memory without the baton.
                let is_in_use = |rank| {
                    peers.departure(Some(rank)).is_none()
                        || self.core.calls.verdict(self.core.calls.finished()).is_none()
                        || !self.collectives.is_idle()
                        || self.services.has(ServiceId::WINDOW)
                };
                if let Some(lease) = lease
                    && peers.members.group.rank_of(world_rank).is_some_and(is_in_use)
                {
                    peers.quarantine.borrow_mut().push(Ticket::new(lease));
                }
            }
            (Command::Close(closure), _) => self.close(closure),
        }
    }

    fn recall(&mut self, id: ReceiveId, how: Recall, ticket: Ticket) {
        let peers = &self.core.peers;
        if !ticket.is_done() {
            self.mail.receiver.recall(peers, id, how);
        } else if how == Recall::Always
            // SAFETY: the caller gave up the ticket with this command, so by T the result is ours.
            && let Some(Ok(Outcome::Message(delivery))) = unsafe { (*ticket.result()).take() }
        {
            return self.mail.receiver.undo(peers, delivery, ticket);
        }
        peers.release(ticket);
    }

    #[inline]
    pub fn receive(&mut self, world_rank: usize, body: Body, payload: &[u8]) {
        let peers = &self.core.peers;
        match (peers.members.group.rank_of(world_rank), body) {
            (Some(from), Body::Eager(channel @ Channel::User { .. })) if self.refusal.is_none() => {
                self.mail.receiver.eager(peers, from, channel, payload);
            }
            (Some(from), _) if self.closure != Some(Closure::Stopped) => {
                if let Err(why) = self.receive_other(from, body, payload) {
                    fault::raise(self, self.core.calls.finished(), why);
                }
            }
            _ => peers.endpoint.turn_away(world_rank, peers.context, body, payload),
        }
        let peers = &self.core.peers;
        if world_rank == peers.endpoint.rank
            && let Some(why) = peers.note_own_arrival(body)
        {
            let is_vain = |pattern: Pattern| pattern.source.is_none().then(|| why.clone());
            self.mail.receiver.fail_unmatched(peers, is_vain);
        }
    }

    #[inline(never)]
    fn receive_other(&mut self, from: usize, body: Body, payload: &[u8]) -> Result<()> {
        let Core { peers, calls, slots, mail, .. } = &*self.core;
        peers.moved.set(true);
        match body {
            Body::Eager(channel) | Body::Offer(channel, _) if self.refuses(channel) => {
                if let Err(why) = calls.check(peers, from, channel)
                    && calls.verdict(calls.finished()).is_none()
                {
                    peers.endpoint.unobserved.note_fault(&why);
                }
                fault::explain_to(self, from);
                peers.used_network.set(true);
                peers.endpoint.decline(
                    peers.members.group.world_ranks()[from],
                    peers.context,
                    body,
                    payload,
                );
            }
            Body::Eager(Channel::User { .. }) | Body::Offer(Channel::User { .. }, _) => {
                self.mail.receive(peers, from, body, payload);
            }
            Body::Eager(channel @ Channel::Collective { sequence, .. })
            | Body::Offer(channel @ Channel::Collective { sequence, .. }, _) => {
                if let Err(why) = calls.check(peers, from, channel) {
                    // The call may be over here, but others may still wait in it.
                    fault::raise(self, sequence, why);
                    return self.receive_other(from, body, payload);
                }
                mail.borrow_mut().receive(peers, from, body, payload);
            }
            Body::Accept(TransferId(id))
            | Body::Split(TransferId(id), _)
            | Body::Pushed(TransferId(id))
            | Body::Taken(TransferId(id))
            | Body::Refused(TransferId(id))
            | Body::Data { id: TransferId(id), .. } => match id % 2 {
                0 => self.mail.receive(peers, from, body, payload),
                _ => mail.borrow_mut().receive(peers, from, body, payload),
            },
            Body::Slot(offset) if slots.announced(peers, from, offset) => {}
            Body::Slot(_) => return Err(super::slots::out_of_bounds(from)),
            Body::Closed => fault::depart(self, from, Departure::Closed),
            Body::Service(ServiceId::FAULT) => {
                fault::learn(self, Fault::decode(from, payload, peers)?)
            }
            Body::Service(ServiceId::PROBE) => return probe::answer_probe(self, from, payload),
            Body::Service(id) => return self.services.receive(peers, id, from, payload),
            Body::Credit(_) | Body::Goodbye => {}
        }
        Ok(())
    }

    /// Whether a message on `channel` can never be received.
    fn refuses(&self, channel: Channel) -> bool {
        let calls = &self.core.calls;
        self.is_closed
            || match channel {
                Channel::User { .. } => self.refusal.is_some(),
                Channel::Collective { sequence, .. } => {
                    calls.verdict(sequence.max(calls.finished())).is_some()
                }
            }
    }

    /// Does whatever can be done without waiting, within the turn's budget.
    #[inline]
    pub fn advance(&mut self) {
        self.mail.advance(&self.core.peers);
        if let Err(why) = self.collectives.advance(&self.core) {
            fault::fail_collectives(self, why);
        }
        for service in self.services.iter_mut() {
            service.advance(&self.core.peers);
        }
        if self.closure.is_some() {
            self.wind_down();
        }
    }

    /// Frees what past collectives hold, if it can. False if another look may free more.
    pub fn trim(&self) -> bool {
        // After a fault or closing, the memory stays until the actor retires.
        self.fault.is_some()
            || self.is_closed
            || self.collectives.is_idle() && self.core.slots.trim(self.peers())
    }

    /// Whether this turn leaves nothing to do once the baton is down.
    #[inline]
    pub fn is_uneventful(&self) -> bool {
        let peers = self.peers();
        peers.finished.borrow().is_empty()
            && !(peers.wants_more.get() || peers.used_network.get() || self.closure.is_some())
    }

    /// Whether a turn has nothing to advance but users' messages.
    #[inline]
    pub fn has_only_mail(&self) -> bool {
        self.collectives.is_idle()
            && self.services.iter().next().is_none()
            && self.closure.is_none()
    }

    /// Whether an operation may get further though no frame comes for it.
    pub fn needs_polling(&self) -> bool {
        let mail = self.core.mail.borrow();
        let watches_memory = mail.is_idle() && !self.core.slots.is_parked();
        self.mail.has_work()
            || self.peers().wants_more.get()
            || !self.collectives.is_idle() && (mail.has_work() || watches_memory)
            || self.services.iter().any(|service| service.is_busy())
    }

    /// Whether no operation is unfinished.
    pub fn is_idle(&self) -> bool {
        self.collectives.is_idle()
            && self.mail.is_idle()
            && !self.services.iter().any(|service| service.is_busy())
    }
}
