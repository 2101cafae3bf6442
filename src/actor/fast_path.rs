//! Small operations that end within their call, with no ticket, future or allocation.
//!
//! When ranks run in step, the peer's part is only a cache miss away. So a caller that finds its
//! actor idle does the whole operation in a straight line, and lingers a microsecond or two for the
//! peer if that has paid lately. On a crowded core it may yield instead. Otherwise the operation goes
//! on as any other.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use super::baton::Held;
use super::collectives::panicked;
use super::session::HostView;
use super::state::State;
use super::{Actor, Attention, Budget, Command, Peers, Turn};
use crate::collective::host::FlatRound;
use crate::collective::{Call, Original};
use crate::element::TypeCode;
use crate::error::{Error, Result};
use crate::protocol::{self, Envelope, Wire};
use crate::runtime::backoff::Awaited;
use crate::runtime::{backoff, waiter};
use crate::wire::{Body, Channel, Frame, Offer, Place, Signature};

/// How far a collective got within its call.
pub(crate) enum Flat<'a> {
    NotBegun,
    Done,
    /// It is published, or has failed. The baton is held until it is posted.
    Unfinished(Begun<'a>, Option<Error>),
}

pub(crate) struct Begun<'a>(&'a Arc<Actor>, Held<'a, State>);

impl Begun<'_> {
    /// `command` is the same collective, as [`Work::Published`](super::Work) or as its failure.
    pub fn post(self, command: Command) {
        self.1.peers().begin_turn(Budget::Brief);
        self.0.attend(Attention::Posted);
        self.0.start(self.1, command);
        if self.0.history.unfinished_collective().is_none() {
            backoff::note_near_miss(Awaited::Collective);
        }
    }
}

impl Actor {
    /// Sends a user's message whole, if that can be done at once.
    pub fn try_send(self: &Arc<Self>, send: &protocol::Send) -> bool {
        backoff::note_send();
        if self.is_traced() {
            return false;
        }
        let Some(mut held) = self.state.try_take() else { return false };
        let State { refusal, mail, core, .. } = &mut *held;
        let sent = refusal.is_none() && mail.try_send(&core.peers, send);
        self.put_down(held);
        waiter::help_sleepers(self);
        sent
    }

    /// Carries out `call` if it is one flat round within the host.
    pub fn try_flat(self: &Arc<Self>, signature: Signature, call: &Call) -> Flat<'_> {
        let members = &*self.members;
        let round = FlatRound::of(call, members.local_rank, members.local.len());
        let Some(round) = round.filter(|_| members.hosts.count() == 1 && !self.is_traced()) else {
            return Flat::NotBegun;
        };
        let Some(held) = self.state.try_take() else { return Flat::NotBegun };
        if !held.is_ready_for_a_collective() {
            self.put_down(held);
            return Flat::NotBegun;
        }
        self.attend(Attention::Polled);
        self.enlist();
        let (core, host) = (&*held.core, HostView(&held.core));
        let attempt = || -> Result<bool> {
            core.begin_call(signature)?;
            round.publish(&host)?;
            host.begin_step()?;
            let look = || host.poll_step();
            let is_held_up_elsewhere =
                || core.slots.is_held_up_elsewhere(&core.peers, self.endpoint.shm.show_core());
            let Some(stepped) = backoff::linger(Awaited::Collective, look)
                .or_else(|| backoff::linger_in_crowd(look, is_held_up_elsewhere))
            else {
                return Ok(false);
            };
            stepped
                .and_then(|()| round.collect(&host))
                .and_then(|()| core.end_call(call))
                .map(|()| true)
        };
        match catch_unwind(AssertUnwindSafe(attempt))
            .unwrap_or_else(|panic| Err(panicked(core, &*panic)))
        {
            Ok(true) => {
                self.put_down(held);
                waiter::help_sleepers(self);
                Flat::Done
            }
            unfinished => Flat::Unfinished(Begun(self, held), unfinished.err()),
        }
    }

    /// Has the collective that was just posted read its share from `original`, as far as the other
    /// ranks are ready. While they are not, the share is copied, so this never waits.
    pub fn use_up(self: &Arc<Self>, original: &Original) {
        let mut turn = Turn::default();
        while let unread @ 1.. = original.unread() {
            self.attend(Attention::Polled);
            turn = self.try_turn();
            match original.unread() < unread {
                true => {}
                // That is earlier operations' work, which should overlap with the caller's.
                false if turn.wants_more => break,
                false => original.copy_last(Budget::Brief as usize),
            }
        }
        self.attend(Attention::Posted);
        if turn.wants_more {
            self.endpoint.progress.hand_over(self);
        }
    }

    /// Takes the next frame from `source`, a rank on this host, if it is a whole message with `tag`
    /// and of type `element`, no other receive or message is ahead of it, and `take` accepts it.
    pub fn try_receive(
        self: &Arc<Self>,
        source: usize,
        tag: Option<u64>,
        element: TypeCode,
        take: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Option<Envelope> {
        if self.has_receives.load(Relaxed) {
            return None;
        }
        let endpoint = &*self.endpoint;
        let peer = endpoint.peer(self.members.group.world_ranks()[source]);
        let position = peer.position.filter(|_| !self.is_traced())?;
        // The router comes first, so that no earlier frame can be on its way to our mailbox.
        let mut router = endpoint.router.try_take()?;
        let (mut caught, mut flagged) = (None, None);
        if let Some(mut held) = self.state.try_take() {
            if let Some(receivers) =
                router.receivers().filter(|_| held.is_ready_for_a_message(source))
            {
                endpoint.progress.attend();
                let has_come =
                    || if receivers.has_frame(position) { Poll::Ready(()) } else { Poll::Pending };
                backoff::linger(Awaited::Message, has_come);
                endpoint.shm.take_if(position, receivers, |Frame { context, body }, payload| {
                    let (Body::Eager(channel) | Body::Offer(channel, _)) = body else {
                        return false;
                    };
                    let is_wanted = matches!(channel, Channel::User { tag: sent, element: code }
                        if code == element && tag.is_none_or(|tag| tag == sent));
                    if context == self.context && is_wanted {
                        let len = take_whole(held.peers(), source, body, payload, take);
                        caught = len.map(|len| held.mail.receiver.envelope(source, channel, len));
                    }
                    caught.is_some()
                });
            }
            caught.inspect(|envelope| self.history.note_received(envelope));
            flagged = held.release().err();
        }
        endpoint.put_down(router);
        flagged.map(|held| self.go_round_again(held));
        waiter::help_sleepers(self);
        caught
    }

    /// Whether to give up a crowded core would only let in ranks that wait for the same as we do.
    #[inline]
    pub(crate) fn is_held_up_elsewhere(self: &Arc<Self>) -> bool {
        let core = self.endpoint.shm.show_core();
        let Some(held) = self.state.try_take() else { return false };
        let is =
            !held.collectives.is_idle() && held.core.slots.is_held_up_elsewhere(held.peers(), core);
        self.put_down(held);
        is
    }

    /// Ends a hold of the baton that was not a turn.
    #[inline]
    fn put_down(self: &Arc<Self>, held: Held<'_, State>) {
        let used_network = held.peers().used_network.take();
        if let Err(held) = held.release() {
            self.go_round_again(held);
        }
        if used_network {
            self.endpoint.flush();
        }
    }
}

/// Shows `take` a message that is here or can be read in place, and acknowledges it if it is accepted.
#[inline]
fn take_whole(
    peers: &Peers,
    source: usize,
    body: Body,
    payload: &[u8],
    take: &mut dyn FnMut(&[u8]) -> bool,
) -> Option<usize> {
    let (len, answer) = match body {
        Body::Offer(_, Offer { id, len, place: Place::Segment(offset), terms })
            if len <= Budget::Brief as u64 && !terms.spend_credit() =>
        {
            let contents = peers.neighbour(source)?.memory(offset, len as usize)?;
            contents.read(take).then_some((contents.len(), Some(Body::Taken(id))))?
        }
        Body::Eager(_) if take(payload) => {
            (payload.len(), peers.account(source).pass_through(payload.len()).map(Body::Credit))
        }
        _ => return None,
    };
    if let Some(answer) = answer {
        peers.send(source, answer, &[]);
    }
    Some(len)
}

impl State {
    #[inline]
    fn is_ready_for_a_collective(&self) -> bool {
        self.refusal.is_none()
            && self.fault.is_none()
            && self.collectives.is_idle()
            && !self.core.mail.borrow().receiver.has_mail()
    }

    #[inline]
    fn is_ready_for_a_message(&self, source: usize) -> bool {
        self.refusal.is_none()
            && source != self.peers().members.rank
            && self.mail.receiver.is_clear()
            && self.peers().departure(Some(source)).is_none()
    }
}
