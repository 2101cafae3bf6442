//! Taking frames off the transports and handing them to actors.

use std::sync::Arc;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::routes::Route;
use super::{Endpoint, Loss};
use crate::actor::{Actor, Budget, Command, Departure, Held, State, Turn};
use crate::error::{Error, ErrorKind};
use crate::failure::gossip::News;
use crate::transport::Sink;
use crate::transport::shm::Receivers;
use crate::wire::{Body, Context, Frame, Offer, ServiceId, Terms};

/// The longest that a dead rank's last frames are read for, if others keep the network busy.
const LAST_FRAMES: Duration = Duration::from_millis(50);

/// The receiving side of an endpoint. It has a baton, so that any thread can drain it.
pub(crate) struct Router {
    /// `None` once the endpoint has stopped.
    receivers: Option<Receivers>,
    /// The actor that got the last frame, which usually gets the next.
    recent: Option<Arc<Actor>>,
    /// By world rank.
    is_gone: Vec<bool>,
}

struct Dispatch<'a> {
    endpoint: &'a Endpoint,
    recent: &'a mut Option<Arc<Actor>>,
    /// The baton of `recent`, which is held for as long as frames come for it.
    batch: Option<Held<'a, State>>,
    is_gone: &'a mut [bool],
    turn: &'a mut Turn,
    afterwards: &'a mut SmallVec<[Afterwards; 2]>,
}

/// Work that may run a user's operator or wait, and so waits until the router is down.
enum Afterwards {
    Turn(Arc<Actor>),
    Departure(usize, Departure),
    /// The position of a neighbour whose process has ended.
    End(usize),
    News(News),
    /// This world rank asks what this one is doing.
    Inquiry(usize),
}

impl Router {
    pub fn new(receivers: Receivers, ranks: usize) -> Self {
        Self { receivers: Some(receivers), recent: None, is_gone: vec![false; ranks] }
    }

    #[inline]
    pub fn receivers(&mut self) -> Option<&mut Receivers> {
        self.receivers.as_mut()
    }

    pub fn stop(&mut self) {
        (self.receivers, self.recent) = (None, None);
    }
}

impl Endpoint {
    /// Delivers what has come, unless another thread is doing so.
    #[inline]
    pub(crate) fn try_drain(&self) -> Turn {
        self.router.try_take().map_or_else(Turn::default, |held| self.drain(held, false))
    }

    /// Makes sure that what has come is delivered, and that neighbours who hung up are buried.
    pub(crate) fn insist_on_drain(&self) -> Turn {
        self.router.take_or_flag().map_or_else(Turn::default, |held| self.drain(held, true))
    }

    /// Ends a hold of the router that was not a drain.
    #[inline]
    pub(crate) fn put_down(&self, held: Held<'_, Router>) {
        if let Err(held) = held.release() {
            self.drain(held, true);
        }
    }

    #[inline(never)]
    fn drain(&self, mut held: Held<'_, Router>, mut was_flagged: bool) -> Turn {
        let (mut turn, mut afterwards) = (Turn::default(), SmallVec::new());
        loop {
            if let Router { receivers: Some(receivers), recent, is_gone } = &mut *held {
                let (turn, afterwards) = (&mut turn, &mut afterwards);
                let mut sink =
                    Dispatch { endpoint: self, recent, batch: None, is_gone, turn, afterwards };
                let mut moved = self.shm.poll(receivers, &mut sink);
                if let Some(network) = &self.network {
                    moved |= network.poll(&mut sink);
                }
                while was_flagged && let Some((peer, loss)) = self.take_loss() {
                    sink.bury(peer, loss, receivers);
                }
                sink.finish_batch();
                sink.turn.moved |= moved;
            }
            let Err(again) = held.release() else { break };
            (held, was_flagged) = (again, true);
        }
        if !afterwards.is_empty() {
            afterwards.into_iter().for_each(|work| turn |= self.follow_up(work));
        }
        // A poll is bounded, so more may have come; and room may have opened for somebody's sends.
        if turn.moved {
            self.progress.rouse();
        }
        turn
    }

    fn follow_up(&self, work: Afterwards) -> Turn {
        match work {
            Afterwards::Turn(actor) => return actor.insist(Budget::Brief, |_| {}),
            Afterwards::Departure(peer, how) => {
                let has_failed = matches!(how, Departure::Failed(_));
                self.routes.announce(peer, how);
                self.note_gone(peer, has_failed);
                self.note_pong(peer);
            }
            Afterwards::News(news) => self.pass_on(news),
            Afterwards::Inquiry(asker) => self.answer(asker),
            Afterwards::End(position) => {
                let neighbour = &self.shm.neighbours()[position];
                self.routes.announce_end(neighbour.world_rank, neighbour.take_lease());
            }
        }
        Turn::default()
    }

    /// Lets go of a message that nobody will receive.
    pub(crate) fn decline(&self, world_rank: usize, context: Context, body: Body, payload: &[u8]) {
        body.channel().inspect(|&channel| self.unobserved.note_unreceived(world_rank, channel));
        let account = &self.peer(world_rank).account;
        let answer = |body| self.send(world_rank, &Frame { context, body }, &[]);
        match (body.credited_len(payload), body) {
            (Some(len), _) => account.discharge(len).map(Body::Credit).into_iter().for_each(answer),
            (None, Body::Offer(..)) => account.discharge_offer(),
            (None, _) => {}
        }
        match body {
            Body::Offer(_, Offer { id, terms: Terms::Prepaid, .. }) => answer(Body::Taken(id)),
            Body::Offer(_, Offer { id, .. }) => answer(Body::Refused(id)),
            _ => {}
        }
    }

    /// Turns away what has come for the scopes of `root` that this rank has not opened, and now never will.
    pub(crate) fn close_root(&self, root: Context) {
        for (scope, frames) in self.routes.close_root(root) {
            for frame in frames {
                if let Command::Frame(world_rank, body, payload) = frame {
                    self.turn_away(world_rank, scope, body, &payload);
                }
            }
            self.flush();
        }
    }

    /// Answers a frame for a communicator that is not here.
    #[cold]
    pub(crate) fn turn_away(
        &self,
        world_rank: usize,
        context: Context,
        body: Body,
        payload: &[u8],
    ) {
        self.decline(world_rank, context, body, payload);
        let says_closed = match body {
            Body::Service(service) => !matches!(service, ServiceId::FAULT | ServiceId::SCOPE),
            Body::Slot(_) => true,
            _ => false,
        };
        if says_closed {
            self.send(world_rank, &Frame { context, body: Body::Closed }, &[]);
        }
    }
}

impl Dispatch<'_> {
    #[inline]
    fn forward(&mut self, peer: usize, Frame { context, body }: Frame, payload: &[u8]) {
        if self.recent.as_ref().is_none_or(|actor| actor.context != context) {
            self.finish_batch();
            match self.endpoint.routes.route(peer, context, body, payload) {
                Route::To(actor) => *self.recent = Some(actor),
                Route::Early => return,
                Route::Nowhere => return self.endpoint.turn_away(peer, context, body, payload),
                Route::Overflow => {
                    return self.reject(peer, "it sent too much to scopes that are not open here");
                }
            }
        }
        let Some(actor) = &*self.recent else { return };
        if self.batch.is_none() {
            // SAFETY: `recent` keeps the actor alive, and changes only once the batch is finished.
            self.batch = unsafe { &*Arc::as_ptr(actor) }.state.try_take();
            self.batch.iter().for_each(|held| held.peers().begin_turn(Budget::Brief));
        }
        match &mut self.batch {
            Some(held) => held.receive(peer, body, payload),
            None => {
                actor.leave_mail(Command::Frame(peer, body, payload.into()));
                insist_afterwards(self.afterwards, actor);
            }
        }
    }

    #[inline]
    fn finish_batch(&mut self) {
        if let (Some(held), Some(actor)) = (self.batch.take(), &*self.recent)
            && actor.finish_batch(held, self.turn)
        {
            insist_afterwards(self.afterwards, actor);
        }
    }

    #[cold]
    fn bury(&mut self, peer: usize, loss: Loss, receivers: &mut Receivers) {
        let Endpoint { shm, network, .. } = self.endpoint;
        let cause = match &loss {
            Loss::Ended => Error::new(ErrorKind::PeerFailed, "its process ended"),
            Loss::Evicted => Error::new(ErrorKind::Evicted, "it has been evicted"),
            Loss::Elsewhere(cause) => cause.clone(),
        };
        match (self.endpoint.peer(peer).position, loss, network) {
            (Some(position), Loss::Ended, _) => {
                shm.bury(position, receivers, self);
                self.endpoint.set_lingering(peer, false);
                self.afterwards.push(Afterwards::End(position));
            }
            (Some(position), ..) => shm.shun(position, receivers),
            (None, loss, Some(network)) => {
                let deadline = Instant::now() + LAST_FRAMES;
                let has_ended = matches!(loss, Loss::Ended);
                while network.poll(self) && has_ended && Instant::now() < deadline {}
            }
            (None, _, None) => {}
        }
        self.lost(peer, cause);
    }

    fn hear(&mut self, news: News) {
        // A rank that has met this one says goodbye itself.
        if let (News::Left(rank), Some(network)) = (&news, &self.endpoint.network)
            && !(self.is_gone[*rank]
                || self.endpoint.peer(*rank).position.is_some()
                || network.has_met(*rank))
        {
            network.abandon(*rank);
            self.depart(*rank, Departure::Left);
        }
        self.afterwards.push(Afterwards::News(news));
    }

    #[cold]
    fn reject(&mut self, peer: usize, offence: &str) {
        self.lost(peer, Error::new(ErrorKind::Protocol, offence));
    }

    #[cold]
    fn depart(&mut self, peer: usize, how: Departure) {
        if std::mem::replace(&mut self.is_gone[peer], true) {
            return;
        }
        if let Some(position) = self.endpoint.peer(peer).position {
            self.endpoint.shm.stop_sending(position);
            self.endpoint.set_lingering(peer, how.leaves_it_alive());
        }
        self.afterwards.push(Afterwards::Departure(peer, how));
        self.turn.moved = true;
    }
}

fn insist_afterwards(afterwards: &mut SmallVec<[Afterwards; 2]>, actor: &Arc<Actor>) {
    if !matches!(afterwards.last(), Some(Afterwards::Turn(last)) if Arc::ptr_eq(last, actor)) {
        afterwards.push(Afterwards::Turn(actor.clone()));
    }
}

impl Sink for Dispatch<'_> {
    #[inline]
    fn frame(&mut self, peer: usize, frame: Frame, payload: &[u8]) {
        if self.is_gone[peer] {
            return;
        }
        let account = &self.endpoint.peer(peer).account;
        match frame.body {
            body if body.credited_len(payload).is_some_and(|len| !account.admit(len)) => {
                self.reject(peer, "it sent beyond its credit")
            }
            Body::Offer(_, offer) if !offer.terms.spend_credit() && !account.admit_offer() => {
                self.reject(peer, "it offered too many messages")
            }
            Body::Credit(bytes) if !account.refund(bytes) => {
                self.reject(peer, "it returned credit that it never had")
            }
            Body::Credit(_) => {}
            Body::Goodbye => self.depart(peer, Departure::Left),
            Body::Service(ServiceId::PING) => {
                self.endpoint.send(
                    peer,
                    &Frame { body: Body::Service(ServiceId::PONG), ..frame },
                    &[],
                );
                self.endpoint.flush();
            }
            Body::Service(ServiceId::PONG) => self.endpoint.note_pong(peer),
            Body::Service(ServiceId::INQUIRY) => self.afterwards.push(Afterwards::Inquiry(peer)),
            Body::Service(ServiceId::ANSWER) => self.endpoint.hear_answer(peer, payload),
            Body::Service(ServiceId::NEWS) => match News::decode(payload, self.is_gone.len()) {
                Some(news) => self.hear(news),
                None => self.reject(peer, "it sent malformed news"),
            },
            _ => self.forward(peer, frame, payload),
        }
    }

    /// A caller whose operation has just ended may post the next receive, which spares its message a copy.
    #[inline]
    fn puts_off(&self, frame: &Frame) -> bool {
        let is_between_receives = |state: &Held<'_, State>| {
            state.peers().has_ended_any.get() && !state.mail.receiver.has_posted()
        };
        frame.body.channel().is_some() && self.batch.as_ref().is_some_and(is_between_receives)
    }

    fn fell_back(&mut self, peer: usize) {
        self.hear(News::NoUdp(self.endpoint.rank, peer));
    }

    fn lost(&mut self, peer: usize, cause: Error) {
        // It may be alive, and must not go on waiting for this rank.
        if let (None, Some(network)) = (self.endpoint.peer(peer).position, &self.endpoint.network) {
            network.abandon(peer);
        }
        self.depart(peer, Departure::Failed(cause));
    }
}
