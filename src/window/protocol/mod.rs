//! The service that a window's actor hosts. It is the origin of this rank's operations on other
//! hosts, the target of theirs, and the keeper of this rank's lock.
//!
//! It goes on serving after its own rank has dropped the window or begun to finalize, until every
//! other rank has let go of it.

mod keeper;
mod locker;
mod note;
mod origin;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use locker::{Acquisition, Locker};
use note::{Ask, Note};
pub(super) use note::{LockId, offence};
pub(super) use origin::Transfer;
use origin::{Ending, Order, Origin};
use target::Target;

use super::claims::Mode;
use super::parts::{Parts, Permit};
use crate::actor::{Members, Peers, Service, Ticket};
use crate::error::{Error, ErrorKind, Result};

/// How far this rank has got with giving up the window.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Held,
    /// Its handles and guards are gone, but some operations may be unfinished.
    Dropped,
    /// It has told the others.
    LetGo,
}

pub(super) struct Steward {
    parts: Arc<Parts>,
    /// This rank's part. It is taken only to be leaked.
    block: Option<Arc<dyn Send + Sync>>,
    origin: Origin,
    locker: Locker,
    target: Target,
    tenure: Tenure,
    /// The other ranks that have not let go: those that can reach its memory, and the rest.
    near_users: BTreeSet<usize>,
    far_users: BTreeSet<usize>,
    /// Why operations were lost with their target, if any were.
    lost: Option<Error>,
    is_poisoned: bool,
}

impl Steward {
    pub fn new(parts: Arc<Parts>, block: Arc<dyn Send + Sync>, members: &Members) -> Self {
        let others = (0..members.size()).filter(|&rank| rank != members.rank);
        let (near_users, far_users) = others
            .partition(|&rank| parts.private.is_none() && members.local_rank_of(rank).is_some());
        Self {
            origin: Origin::default(),
            locker: Locker::new(parts.clone()),
            target: Target::new(parts.clone()),
            parts,
            block: Some(block),
            tenure: Tenure::Held,
            near_users,
            far_users,
            lost: None,
            is_poisoned: false,
        }
    }

    pub fn transfer(
        &mut self,
        peers: &Peers,
        rank: usize,
        transfer: Transfer,
        ticket: Ticket,
        permit: Permit,
    ) {
        let ending = Ending::new(Some(ticket), Some(permit));
        if let Err(why) = self.parts.reach(rank) {
            return ending.end(peers, Err(why));
        }
        self.origin.push(rank, Order::Transfer(transfer));
        self.origin.push(rank, Order::End(ending));
    }

    /// Ends `ticket` after the operations so far on `rank`, or on all ranks.
    pub fn flush(
        &mut self,
        peers: &Peers,
        rank: Option<usize>,
        ticket: Ticket,
        permit: Option<Permit>,
    ) {
        let ending = Ending::new(Some(ticket), permit);
        let (targets, failure) = match rank {
            Some(rank) => (vec![rank], self.parts.of(rank).loss.get()),
            None => (self.origin.targets().collect(), self.lost.as_ref()),
        };
        let poison = self.parts.refusal.get().filter(|_| self.is_poisoned);
        if let Some(why) = poison.or(failure) {
            return ending.end(peers, Err(why.clone()));
        }
        for target in targets {
            self.origin.push(target, Order::End(ending.clone()));
        }
        ending.reach(peers);
    }

    pub fn lock(
        &mut self,
        peers: &Peers,
        (id, mode): (LockId, Mode),
        ranks: Range<usize>,
        ticket: Ticket,
        permit: Permit,
    ) {
        let acquisition = Acquisition::new(mode, ranks, ticket, permit);
        self.locker.start(peers, &mut self.origin, id, acquisition);
    }

    pub fn unlock(&mut self, peers: &Peers, id: LockId, ticket: Option<Ticket>) {
        self.locker.release(peers, &mut self.origin, id, Ok(()), ticket);
    }

    /// Tells `rank`'s keeper that a claim in its memory has been withdrawn.
    pub fn nudge(&mut self, rank: usize) {
        if self.parts.reach(rank).is_ok() {
            self.origin.push(rank, Order::Ask(Ask::Look));
        }
    }

    /// Refuses new operations, and gives up every lock: their guards may never be dropped.
    pub fn retire(&mut self, peers: &Peers, why: &Error) {
        if self.parts.refusal.set(why.clone()).is_err() || self.tenure != Tenure::Held {
            return;
        }
        self.locker.release_all(peers, &mut self.origin, why);
        for member in &peers.members.local {
            let part = self.parts.of(member.rank);
            if let (Some(near), None) = (&part.near, part.loss.get())
                && near.claims().renounce(peers.members.local_rank)
            {
                self.origin.push(member.rank, Order::Ask(Ask::Look));
            }
        }
    }

    /// This rank's last handle or guard is gone.
    pub fn dropped(&mut self) {
        self.tenure = Tenure::Dropped;
    }

    /// After `free` no rank sends requests, so only those that can reach our memory need to be told.
    fn let_go(&mut self, peers: &Peers) {
        self.tenure = Tenure::LetGo;
        let is_freed = self.parts.is_freed.load(Relaxed);
        for rank in (0..peers.members.size()).filter(|&rank| rank != peers.members.rank) {
            let part = self.parts.of(rank);
            if part.loss.get().is_none() && (part.near.is_some() || !is_freed) {
                Note::LetGo.send(peers, rank);
            }
        }
    }

    fn denied(&mut self, peers: &Peers, from: usize, id: LockId, holder: usize, has_died: bool) {
        let (kind, fate) = match has_died {
            true => (ErrorKind::PeerFailed, "failed"),
            false => (ErrorKind::PeerLeft, "left the job"),
        };
        let cause = format!("rank {holder} has {fate} while it held the lock of rank {from}");
        let why = Error::new(kind, cause).blaming(holder);
        self.locker.release(peers, &mut self.origin, id, Err(why), None);
    }
}

impl Service for Steward {
    fn receive(&mut self, peers: &Peers, from: usize, payload: &[u8]) -> Result<()> {
        let malformed = || offence(from, "sent a malformed note about a window");
        match Note::decode(payload).ok_or_else(malformed)? {
            (Note::LetGo, _) => {
                self.near_users.remove(&from);
                self.far_users.remove(&from);
            }
            _ if self.is_poisoned => {}
            (Note::Spoiled(rank), _) if rank >= peers.members.size() => return Err(malformed()),
            (Note::Spoiled(rank), _) => {
                let cause = format!("rank {rank} was evicted, and shares rank {from}'s memory");
                self.poisoned(peers, &Error::new(ErrorKind::PeerFailed, cause).blaming(rank));
            }
            (Note::Ask(ask), data) => self.target.receive(peers, from, ask, data)?,
            (Note::Done, data) => self.origin.answered(peers, from, data)?,
            // The request has been withdrawn meanwhile.
            (Note::Granted(id) | Note::Denied { id, .. }, _) if !self.locker.awaits(id, from) => {}
            (Note::Granted(id), _) => self.locker.go_on(peers, &mut self.origin, id),
            (Note::Denied { holder, .. }, _) if holder >= peers.members.size() => {
                return Err(malformed());
            }
            (Note::Denied { id, holder, has_died }, _) => {
                self.denied(peers, from, id, holder, has_died);
            }
        }
        Ok(())
    }

    fn advance(&mut self, peers: &Peers) {
        if !self.target.is_idle() {
            self.target.advance(peers);
        }
        if !self.origin.is_idle() {
            self.origin.advance(peers);
        }
        if self.tenure == Tenure::Dropped && self.origin.is_idle() {
            self.let_go(peers);
        }
    }

    /// A rank that has only closed the communicator still serves.
    fn departed(&mut self, _: &Peers, _: usize, _: &Error) {}

    fn gone(&mut self, peers: &Peers, rank: usize, why: &Error) {
        if self.parts.of(rank).loss.set(why.clone()).is_err() {
            return;
        }
        self.far_users.remove(&rank);
        // A rank that left may have a thread in the middle of an operation on our memory.
        if why.kind() == ErrorKind::PeerFailed {
            self.near_users.remove(&rank);
        }
        if self.origin.fail(peers, rank, why) {
            self.lost.get_or_insert_with(|| why.clone());
        }
        self.locker.lose(peers, &mut self.origin, rank, why);
        if !self.is_poisoned {
            self.target.lose(peers, rank, why);
        }
        // It can still write to the parts on its host, so nothing there can be trusted.
        let Members { group, hosts, .. } = &*peers.members;
        if peers.endpoint.gossip.knows_evicted(group.world_ranks()[rank])
            && hosts.members(hosts.host_of(rank)).len() > 1
        {
            self.poisoned(peers, why);
            // A far rank may have lost it by silence before, and then takes no notice of the eviction.
            for &user in
                self.far_users.iter().filter(|_| peers.members.local_rank_of(rank).is_some())
            {
                Note::Spoiled(rank).send(peers, user);
            }
        }
    }

    fn finalizing(&mut self, peers: &Peers, why: &Error) {
        self.retire(peers, why);
    }

    fn poisoned(&mut self, peers: &Peers, why: &Error) {
        self.is_poisoned = true;
        self.retire(peers, why);
        for target in self.origin.targets().collect::<Vec<_>>() {
            self.origin.fail(peers, target, why);
        }
        self.target.clear();
    }

    fn stopped(&mut self, peers: &Peers, why: &Error) {
        self.poisoned(peers, why);
    }

    fn is_busy(&self) -> bool {
        !self.origin.is_idle() || !self.target.is_idle() || self.locker.awaited().next().is_some()
    }

    fn is_needed(&self, _: &Peers) -> bool {
        !self.near_users.is_empty()
            || !self.far_users.is_empty() && !self.parts.is_freed.load(Relaxed)
    }

    /// A rank that waits in `fence` must learn that we will never come.
    fn hides_closing(&self, _: &Peers) -> bool {
        false
    }

    fn awaited(&self) -> Vec<usize> {
        self.origin.targets().chain(self.locker.awaited()).collect()
    }
}

impl Drop for Steward {
    fn drop(&mut self) {
        // The job ended with the window still in use, so invariant W never lets this be reused.
        if !self.near_users.is_empty() {
            std::mem::forget(self.block.take());
        }
    }
}
