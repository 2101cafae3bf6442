//! The queue for a part's lock, kept by the rank that owns the part.
//!
//! It is first come, first served, so a writer waits only for those ahead of it. What a lost rank
//! held stays held, since it may have left the data half changed: a request that conflicts is denied.

use std::collections::{BTreeMap, VecDeque};

use super::note::{LockId, Note};
use crate::window::claims::{Claims, Mode};

/// A request: its rank, and that rank's number for it.
pub(super) type Claimant = (usize, LockId);

/// A rank that has died or left.
#[derive(Clone, Copy)]
pub(super) struct Lost {
    pub rank: usize,
    /// Its local rank, if it was on this host.
    pub local: Option<usize>,
    pub has_died: bool,
}

#[derive(Default)]
pub(super) struct Keeper {
    /// All of one mode.
    holders: BTreeMap<Claimant, Mode>,
    queue: VecDeque<(Claimant, Mode)>,
    lost: Vec<Lost>,
    /// Verdicts to send, and to whom.
    pub verdicts: Vec<(usize, Note)>,
}

impl Keeper {
    pub fn len(&self) -> usize {
        self.holders.len() + self.queue.len()
    }

    pub fn request(&mut self, claims: Claims<'_>, claimant: Claimant, mode: Mode) {
        self.join_queue(claims, claimant, mode);
        self.grant(claims);
    }

    pub fn release(&mut self, claims: Claims<'_>, claimant: Claimant) {
        if self.holders.remove(&claimant).is_none()
            && let Some(place) = self.queue.iter().position(|&(waiter, _)| waiter == claimant)
        {
            self.queue.remove(place);
        }
        self.grant(claims);
    }

    pub fn lose(&mut self, claims: Claims<'_>, lost: Lost) {
        self.lost.push(lost);
        for (claimant @ (rank, _), mode) in std::mem::take(&mut self.queue) {
            if rank != lost.rank {
                self.join_queue(claims, claimant, mode);
            }
        }
        self.grant(claims);
    }

    /// Grants from the front of the queue, for as long as nothing conflicts.
    pub fn grant(&mut self, claims: Claims<'_>) {
        // Once this is seen, no rank takes the lock unaided, and any that gives it up says so.
        claims.publish(self.granted(), !self.queue.is_empty());
        while let Some(&(claimant @ (rank, id), mode)) = self.queue.front()
            && self.granted().is_none_or(|granted| !granted.excludes(mode))
            && claims.barring(mode).next().is_none()
        {
            self.queue.pop_front();
            self.holders.insert(claimant, mode);
            self.verdicts.push((rank, Note::Granted(id)));
        }
        claims.publish(self.granted(), !self.queue.is_empty());
    }

    fn granted(&self) -> Option<Mode> {
        self.holders.values().next().copied()
    }

    fn join_queue(&mut self, claims: Claims<'_>, claimant @ (rank, id): Claimant, mode: Mode) {
        let is_in_the_way = |lost: &&Lost| {
            let mut held = self.holders.range((lost.rank, LockId(0))..(lost.rank + 1, LockId(0)));
            held.next().is_some_and(|(_, held)| held.excludes(mode))
                || lost.local.is_some_and(|local| claims.is_barring(local, mode))
        };
        match self.lost.iter().find(is_in_the_way) {
            Some(&Lost { rank: holder, has_died, .. }) => {
                self.verdicts.push((rank, Note::Denied { id, holder, has_died }));
            }
            None => self.queue.push_back((claimant, mode)),
        }
    }
}
