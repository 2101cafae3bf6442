//! The locks that a rank could not take at once, from their call to their release.
//!
//! Several parts are locked one by one, in rank order. Asking for all at once could deadlock two
//! such callers, each queued behind a writer that waits for the other.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::note::{Ask, LockId};
use super::origin::{Ending, Order, Origin};
use crate::actor::{Peers, Ticket};
use crate::error::{Error, Result};
use crate::protocol::{Delivery, Wire};
use crate::window::claims::Mode;
use crate::window::parts::{Parts, Permit};

/// How a lock is held on one part, or is being asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    InMemory,
    AtKeeper,
}

pub(super) struct Acquisition {
    mode: Mode,
    ranks: Range<usize>,
    /// One for each of the first ranks. Until `ticket` has ended, the last awaits its verdict.
    holds: Vec<Hold>,
    ticket: Option<Ticket>,
    permit: Permit,
}

impl Acquisition {
    pub fn new(mode: Mode, ranks: Range<usize>, ticket: Ticket, permit: Permit) -> Self {
        Self { mode, ranks, holds: Vec::new(), ticket: Some(ticket), permit }
    }

    fn awaited(&self) -> Option<usize> {
        self.ticket.as_ref().and_then(|_| self.ranks.clone().take(self.holds.len()).next_back())
    }
}

pub(super) struct Locker {
    parts: Arc<Parts>,
    acquisitions: BTreeMap<LockId, Acquisition>,
}

impl Locker {
    pub fn new(parts: Arc<Parts>) -> Self {
        Self { parts, acquisitions: BTreeMap::new() }
    }

    /// The ranks whose verdicts are awaited.
    pub fn awaited(&self) -> impl Iterator<Item = usize> {
        self.acquisitions.values().filter_map(Acquisition::awaited)
    }

    pub fn awaits(&self, id: LockId, rank: usize) -> bool {
        self.acquisitions.get(&id).is_some_and(|acquisition| acquisition.awaited() == Some(rank))
    }

    pub fn start(&mut self, peers: &Peers, origin: &mut Origin, id: LockId, new: Acquisition) {
        self.acquisitions.insert(id, new);
        self.go_on(peers, origin, id);
    }

    /// Takes the next parts' locks, up to one that must be asked for.
    pub fn go_on(&mut self, peers: &Peers, origin: &mut Origin, id: LockId) {
        let Some(acquisition) = self.acquisitions.get_mut(&id) else { return };
        let (mode, local) = (acquisition.mode, peers.members.local_rank);
        for rank in acquisition.ranks.clone().skip(acquisition.holds.len()) {
            let claims = match self.parts.reach(rank) {
                Ok(part) => part.near.as_ref().map(|near| near.claims()),
                Err(why) => return self.release(peers, origin, id, Err(why), None),
            };
            if let Some(claims) = claims.filter(|claims| claims.look_free(mode)) {
                if claims.stake(local, mode) {
                    acquisition.holds.push(Hold::InMemory);
                    continue;
                }
                // The request that follows makes the keeper look.
                let _ = claims.withdraw(local, mode);
            }
            acquisition.holds.push(Hold::AtKeeper);
            return origin.push(rank, Order::Ask(Ask::Lock(id, mode)));
        }
        if let Some(ticket) = acquisition.ticket.take() {
            peers.complete(ticket, Ok(Delivery::Done));
        }
    }

    /// Gives up what `id` holds or waits for. If it still waits, it ends with `outcome`. `unlocked`
    /// ends when the targets have heard, and so have served all that came before.
    pub fn release(
        &mut self,
        peers: &Peers,
        origin: &mut Origin,
        id: LockId,
        outcome: Result<()>,
        unlocked: Option<Ticket>,
    ) {
        let Some(Acquisition { mode, ranks, holds, ticket, permit }) =
            self.acquisitions.remove(&id)
        else {
            return Ending::new(unlocked, None).end(peers, self.parts.check());
        };
        Ending::new(ticket, None).end(peers, outcome);
        let ending = Ending::new(unlocked, Some(permit));
        for (rank, hold) in ranks.zip(holds) {
            let part = self.parts.of(rank);
            if let Some(why) = part.loss.get() {
                ending.end(peers, Err(why.clone()));
                continue;
            }
            let ask = match (hold, &part.near) {
                (Hold::InMemory, Some(near)) => {
                    near.claims().withdraw(peers.members.local_rank, mode).then_some(Ask::Look)
                }
                _ => Some(Ask::Unlock(id)),
            };
            if let Some(ask) = ask {
                origin.push(rank, Order::Ask(ask));
                origin.push(rank, Order::End(ending.clone()));
            }
        }
        ending.reach(peers);
    }

    /// Fails the acquisitions that have yet to get `rank`'s lock, or that hold it and still wait.
    pub fn lose(&mut self, peers: &Peers, origin: &mut Origin, rank: usize, why: &Error) {
        self.release_where(peers, origin, why, |it| {
            it.ticket.is_some() && it.ranks.contains(&rank)
        });
    }

    pub fn release_all(&mut self, peers: &Peers, origin: &mut Origin, why: &Error) {
        self.release_where(peers, origin, why, |_| true);
    }

    fn release_where(
        &mut self,
        peers: &Peers,
        origin: &mut Origin,
        why: &Error,
        is_doomed: impl Fn(&Acquisition) -> bool,
    ) {
        let doomed = self.acquisitions.iter().filter(|(_, acquisition)| is_doomed(acquisition));
        for id in doomed.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.release(peers, origin, id, Err(why.clone()), None);
        }
    }
}
