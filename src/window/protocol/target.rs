//! Serving other ranks' requests on this rank's part.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::keeper::{Keeper, Lost};
use super::note::{Ask, CREDIT, Draft, Note, PIECE, offence};
use crate::actor::Peers;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Wire;
use crate::window::parts::{MAX_OPERATIONS, Parts};
use crate::wire::MAX_PAYLOAD;

/// One origin's requests that wait until there is room for their answers.
#[derive(Default)]
struct Backlog {
    requests: VecDeque<(Ask, Box<[u8]>)>,
    cost: usize,
}

pub(super) struct Target {
    parts: Arc<Parts>,
    keeper: Keeper,
    /// By origin. None is empty.
    backlogs: BTreeMap<usize, Backlog>,
    draft: Draft,
}

impl Target {
    pub fn new(parts: Arc<Parts>) -> Self {
        Self {
            parts,
            keeper: Keeper::default(),
            backlogs: BTreeMap::new(),
            draft: Draft::default(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.backlogs.is_empty()
    }

    pub fn receive(&mut self, peers: &Peers, from: usize, ask: Ask, data: &[u8]) -> Result<()> {
        let own = self.parts.of(peers.members.rank);
        let is_attached = || match (&self.parts.private, ask) {
            (Some(private), Ask::Access { at, len, .. }) => private.reach(at..at + len, |_, _| ()),
            (None, Ask::Access { at, .. }) => at >= own.start,
            _ => true,
        };
        if !(is_sound(ask, data, own.start + own.len) && is_attached()) {
            return Err(offence(from, "asked for bytes that are not in the window"));
        }
        if matches!(ask, Ask::Lock(..)) && self.keeper.len() > MAX_OPERATIONS * peers.members.size()
        {
            return Err(offence(from, "asked for too many locks"));
        }
        if !self.backlogs.contains_key(&from) && peers.has_room(from, MAX_PAYLOAD) {
            self.serve(peers, from, ask, data);
            return Ok(());
        }
        let backlog = self.backlogs.entry(from).or_default();
        if backlog.cost + ask.cost() > CREDIT {
            return Err(offence(from, "sent requests beyond its credit"));
        }
        backlog.cost += ask.cost();
        backlog.requests.push_back((ask, data.into()));
        Ok(())
    }

    pub fn advance(&mut self, peers: &Peers) {
        let mut backlogs = std::mem::take(&mut self.backlogs);
        backlogs.retain(|&from, Backlog { requests, cost }| {
            while let Some((ask, data)) = requests.front()
                && peers.has_room(from, MAX_PAYLOAD)
                && peers.spend(ask.cost())
            {
                self.serve(peers, from, *ask, data);
                *cost -= ask.cost();
                requests.pop_front();
            }
            !requests.is_empty()
        });
        self.backlogs = backlogs;
    }

    pub fn lose(&mut self, peers: &Peers, rank: usize, why: &Error) {
        // Its last requests may unlock, and must not be parted from those before them.
        for (ask, data) in self.backlogs.remove(&rank).unwrap_or_default().requests {
            self.serve(peers, rank, ask, &data);
        }
        let (local, has_died) =
            (peers.members.local_rank_of(rank), why.kind() == ErrorKind::PeerFailed);
        self.keeper
            .lose(self.parts.own(peers.members.rank).claims(), Lost { rank, local, has_died });
        self.send_verdicts(peers);
    }

    pub fn clear(&mut self) {
        self.backlogs.clear();
    }

    fn serve(&mut self, peers: &Peers, from: usize, ask: Ask, input: &[u8]) {
        let own = self.parts.own(peers.members.rank);
        match ask {
            Ask::Access { action, at, len } => {
                let perform = |output: &mut [u8]| match &self.parts.private {
                    // If it has been detached since it was asked for, the answer is arbitrary.
                    Some(private) => {
                        _ = private.reach(at..at + len, |memory, at| {
                            memory.perform(action, at, input, output)
                        })
                    }
                    None => own.memory().perform(action, at, input, output),
                };
                return self.draft.send(peers, from, Note::Done, action.output_len(len), perform);
            }
            Ask::Lock(id, mode) => self.keeper.request(own.claims(), (from, id), mode),
            Ask::Unlock(id) => self.keeper.release(own.claims(), (from, id)),
            Ask::Look => self.keeper.grant(own.claims()),
        }
        Note::Done.send(peers, from);
        self.send_verdicts(peers);
    }

    fn send_verdicts(&mut self, peers: &Peers) {
        for (rank, verdict) in self.keeper.verdicts.drain(..) {
            verdict.send(peers, rank);
        }
    }
}

/// Whether a part of `part_len` bytes can serve `ask`. The origin has checked, but is not trusted.
pub(super) fn is_sound(ask: Ask, data: &[u8], part_len: usize) -> bool {
    let Ask::Access { action, at, len } = ask else { return data.is_empty() };
    len <= PIECE
        && data.len() == action.input_len(len)
        && at.checked_add(len).is_some_and(|end| end <= part_len && action.fits(&(at..end)))
}
