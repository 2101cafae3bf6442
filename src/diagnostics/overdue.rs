//! The warning about an operation that has waited long.
//!
//! Operations carry no time, since reading the clock would slow each of them. Instead a progress
//! thread takes stock now and then, and an operation's age counts from when it was first seen.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use tracing::subscriber::NoSubscriber;

use super::history::Rank;
use super::pending;
use super::pending::{Identity, Pending};
use crate::actor::{Actor, State};

/// How often stock is taken within the time that an operation may wait.
const ROUNDS: u32 = 16;
/// Of operations that fall due together, more than this are only counted.
const SHOWN: usize = 8;

#[derive(Default)]
pub(crate) struct Ages {
    last_round: Option<Instant>,
    /// When each was first seen, or `None` once it has been reported.
    first_seen: BTreeMap<Identity, Option<Instant>>,
}

/// The operations that have now waited too long, and had not before.
pub(crate) fn newly_overdue(state: &mut State) -> Vec<(Identity, Pending)> {
    let (now, mut overdue) = (Instant::now(), Vec::new());
    let Some(limit) = state.peers().endpoint.config.stall_warning else { return overdue };
    if state.ages.last_round.is_some_and(|last| now - last < limit / ROUNDS) {
        return overdue;
    }
    let mut first_seen = BTreeMap::new();
    // The collective at the head of the queue speaks for those behind it.
    for (identity, pending) in pending::pending(state)
        .filter(|(_, it)| !matches!(it, Pending::Queued(_) | Pending::Listener(_)))
    {
        let since = state.ages.first_seen.get(&identity).copied().unwrap_or(Some(now));
        let is_due = since.is_some_and(|since| now - since >= limit);
        first_seen.insert(identity, since.filter(|_| !is_due));
        if is_due {
            overdue.push((identity, pending));
        }
    }
    // Counted from its end, or a long round on a busy machine would be followed by the next at once.
    state.ages = Ages { last_round: Some(Instant::now()), first_seen };
    overdue
}

impl Actor {
    /// A subscriber is a user's code, so the baton must be down.
    #[cold]
    pub(crate) fn warn_of(&self, mut overdue: Vec<(Identity, Pending)>) {
        overdue.sort_unstable_by_key(|&(identity, _)| identity);
        let limit = self.endpoint.config.stall_warning.unwrap_or(Duration::ZERO);
        let (rank, communicator) = (Rank(self.members.rank, &self.members), self.name());
        let limit = humantime::format_duration(limit);
        let shown = overdue.iter().take(SHOWN).map(|(_, pending)| pending.describe(&self.members));
        let hidden = overdue.len().saturating_sub(SHOWN);
        for what in shown.chain((hidden > 0).then(|| format!("{hidden} more operations"))) {
            let text = format!("{rank} has waited over {limit} on {communicator}: {what}");
            warn(self.endpoint.rank, Some(&communicator), &text);
        }
    }
}

/// Gives a warning to the `tracing` subscriber, or without one to standard error.
pub(crate) fn warn(rank: usize, communicator: Option<&str>, text: &str) {
    if tracing::dispatcher::get_default(|dispatch| dispatch.is::<NoSubscriber>()) {
        // One write, so that the lines of several ranks do not mix.
        _ = io::stderr().write_all(format!("unisono: {text}\n").as_bytes());
    } else {
        tracing::warn!(target: "unisono", rank, communicator, "{text}");
    }
}
