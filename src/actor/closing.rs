//! The end of an actor's life.
//!
//! It *closes* when its handles are gone and its operations have ended, and tells the ranks on its
//! host. It *retires* when they have all closed too, since until then they may use its memory.

use super::command::Closure;
use super::state::State;
use crate::failure::fault;
use crate::protocol::Wire;
use crate::wire::Body;

/// How far an actor has got with closing.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Open,
    /// It has been told to close, and all its sends have ended.
    Sent,
    Closed,
    /// No peer needs its services either.
    Released,
    Stopped,
}

impl State {
    pub fn stage(&self) -> Stage {
        match self.closure {
            Some(Closure::Stopped) => Stage::Stopped,
            _ if self.is_closed && self.is_needed() => Stage::Closed,
            _ if self.is_closed => Stage::Released,
            Some(_) if self.mail.sender.is_idle() => Stage::Sent,
            _ => Stage::Open,
        }
    }

    pub fn close(&mut self, closure: Closure) {
        self.closure = self.closure.max(Some(closure));
        let (peers, why) = (&self.core.peers, self.peers().endpoint.why_closed());
        peers.endpoint.close_root(peers.context);
        if closure >= Closure::Finalizing {
            self.refusal = Some(why.clone());
            self.mail.receiver.fail_unmatched(peers, |_| Some(why.clone()));
            for service in self.services.iter_mut() {
                service.finalizing(peers, &why);
            }
        }
        if closure == Closure::Stopped {
            self.core.calls.break_from(0, &why);
            self.collectives.abort(&self.core, &why);
            self.mail.fail_all(peers, &why);
            for service in self.services.iter_mut() {
                service.stopped(peers, &why);
            }
            self.is_closed = true;
        }
    }

    /// Goes as far towards closing as the pending operations allow.
    pub fn wind_down(&mut self) {
        let peers = &self.core.peers;
        if self.is_closed || !self.mail.receiver.is_idle() {
            return;
        }
        // Refusing now, rather than on closing, ends the sends of two ranks that wait for each other.
        self.refusal.get_or_insert_with(|| peers.endpoint.why_closed());
        self.mail.receiver.refuse(peers, |_| true);
        if !self.is_idle() {
            return;
        }
        self.is_closed = true;
        self.core.mail.borrow_mut().receiver.refuse(peers, |_| true);
        self.services.iter_mut().for_each(|service| service.closed(peers));
        for member in peers.members.local.iter().filter(|member| member.rank != peers.members.rank)
        {
            // The cause goes first, or the peer would blame us.
            fault::explain_fault_to(self, member.rank);
            peers.send(member.rank, Body::Closed, &[]);
        }
    }

    /// Whether nobody needs this actor or its memory any more.
    pub fn can_retire(&self) -> bool {
        let peers = self.peers();
        let has_let_go = |rank| rank == peers.members.rank || peers.departure(Some(rank)).is_some();
        let has_lent = self.core.slots.exists() || !peers.quarantine.borrow().is_empty();
        let lingers = |rank: usize| peers.endpoint.lingers(peers.members.group.world_ranks()[rank]);
        self.is_closed
            && (!has_lent || peers.members.local.iter().all(|member| has_let_go(member.rank)))
            && !peers.members.local.iter().any(|member| lingers(member.rank))
            && !self.is_needed()
    }

    fn is_needed(&self) -> bool {
        self.services.iter().any(|service| service.is_needed(self.peers()))
    }
}
