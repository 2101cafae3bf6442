//! What a rank does when it has waited long: it probes those it waits for.
//!
//! The answer may be that they have closed the communicator, know of a fault, or are in another
//! collective. Without it, two ranks that each wait for the other's message would wait for ever.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::state::State;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::{Pattern, Wire};
use crate::wire::{Body, Context, ServiceId, Signature, codec};

/// How often an actor with pending operations is checked.
pub(super) const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// Probes go out after 2, 4, 8… checks, and then once in this many.
const SLOWEST: u32 = 32;
/// A wildcard receive needs only one sender, so it asks after this many at a time.
const WILDCARD_PROBES: usize = 32;
const MAX_LEN: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum Probe {
    Waiting {
        /// See [`State::ancestor`].
        ancestor: u64,
        collective: Option<(u64, Signature)>,
    },
    /// An answer: the sender has finished this collective, so all its messages for it have come.
    Passed(u64),
}

impl Probe {
    pub fn decode(payload: &[u8]) -> Result<Self> {
        codec::decode::<MAX_LEN, _>(payload)
    }

    pub fn ancestor(&self) -> Option<Context> {
        match *self {
            Self::Waiting { ancestor, .. } => Some(Context(ancestor)),
            Self::Passed(_) => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Stall {
    /// How many checks in a row have found something pending, and the same collective if any.
    checks: u32,
    sequence: Option<u64>,
}

impl State {
    pub fn check_for_stall(&mut self) {
        let ledger = &self.core.ledger;
        // A script that waits between its calls has no signature to compare.
        let is_in_call = !self.collectives.is_idle() && ledger.started() > ledger.finished();
        let collective = is_in_call.then(|| ledger.current());
        let sequence = collective.map(|(sequence, _)| sequence);
        if self.is_idle()
            || sequence.is_some() && sequence != self.stall.sequence && self.mail.is_idle()
        {
            self.stall.checks = 0;
        }
        self.stall = Stall { checks: self.stall.checks.wrapping_add(1), sequence };
        let checks = self.stall.checks;
        if checks > 1 && (checks.is_power_of_two() || checks.is_multiple_of(SLOWEST)) {
            let probe = Probe::Waiting { ancestor: self.ancestor.0, collective };
            for rank in self.awaited() {
                self.send_probe(rank, &probe);
            }
        }
    }

    /// The ranks that pending operations wait for.
    pub fn awaited(&self) -> BTreeSet<usize> {
        let peers = self.peers();
        let mut ranks: BTreeSet<_> =
            self.services.iter().flat_map(|service| service.awaited()).collect();
        if !self.collectives.is_idle() {
            ranks.extend(self.core.slots.absent(peers));
        }
        let mut has_wildcard = false;
        for mail in [&self.mail, &self.core.mail.borrow()] {
            ranks.extend(mail.sender.pending().map(|send| send.to));
            ranks.extend(mail.receiver.under_way().map(|message| message.source));
            for receive in mail.receiver.unmatched() {
                ranks.extend(receive.pattern.source);
                has_wildcard |= receive.pattern.source.is_none();
            }
        }
        let is_there =
            |&rank: &usize| rank != peers.members.rank && peers.departure(Some(rank)).is_none();
        if has_wildcard {
            ranks.extend((0..peers.members.size()).filter(is_there).take(WILDCARD_PROBES));
        }
        ranks.retain(is_there);
        ranks
    }

    fn send_probe(&self, to: usize, probe: &Probe) {
        // A stopped peer reads nothing, and must not make its queue here grow.
        if self.peers().has_room(to)
            && let Ok(payload) = codec::encode::<MAX_LEN>(probe)
        {
            self.peers().send(to, Body::Service(ServiceId::PROBE), &payload);
        }
    }

    pub fn answer_probe(&mut self, from: usize, payload: &[u8]) -> Result<()> {
        let (peers, ledger) = (self.peers(), &self.core.ledger);
        match Probe::decode(payload).map_err(|error| error.blaming(from))? {
            Probe::Waiting { collective, .. } => {
                self.explain_to(from);
                // A fault that begins at a later collective does not end the one that it waits in.
                let is_open = |&(sequence, _): &(u64, _)| ledger.verdict(sequence).is_none();
                let Some((sequence, theirs)) = collective.filter(is_open) else { return Ok(()) };
                if ledger.signature(sequence).is_some_and(|ours| ours != theirs) {
                    self.raise(sequence, ledger.mismatch(peers, sequence, from, theirs));
                    return Ok(());
                }
                if sequence < ledger.finished() {
                    self.send_probe(from, &Probe::Passed(sequence));
                }
            }
            Probe::Passed(sequence) => {
                let vain = Pattern { source: Some(from), tag: Some(sequence) };
                if self
                    .core
                    .mail
                    .borrow()
                    .receiver
                    .unmatched()
                    .any(|receive| receive.pattern == vain)
                {
                    let (us, ours) = (peers.members.rank, ledger.current().1);
                    let cause = format!(
                        "mismatched collective number {sequence}: rank {us} called {ours}, but rank {from} ended \
                         its own call without sending what that needs"
                    );
                    return Err(Error::new(ErrorKind::Mismatch, cause).blaming(from));
                }
            }
        }
        Ok(())
    }
}
