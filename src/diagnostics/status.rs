//! What a rank tells of its operations when it is asked.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::runtime::Endpoint;
use crate::topology::Incarnation;

/// More than anyone reads, of a communicator's pending operations.
const PENDING_SHOWN: usize = 16;

/// What a rank is doing at the moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RankStatus {
    pub process: Option<Incarnation>,
    /// Those that its operations wait for by name.
    pub waits_for: Vec<Incarnation>,
    pub communicators: Vec<CommunicatorStatus>,
}

/// One rank's view of one communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommunicatorStatus {
    pub context: u64,
    pub name: String,
    /// Tells apart the parts of a split, which may share a context.
    pub members_digest: u64,
    pub collectives_started: u64,
    pub collectives_finished: u64,
    /// A line for each unfinished operation, oldest first.
    pub pending: Vec<String>,
    /// A line for each of the last few finished operations, oldest first.
    pub recent: Vec<String>,
}

impl RankStatus {
    /// Of one process, in all its `generations`. It blocks for a second each at most.
    pub fn of(generations: &[Arc<Endpoint>]) -> Self {
        let process = generations.first().map(|it| it.peer(it.rank).process);
        let mut status = Self { process, ..Self::default() };
        for report in generations.iter().flat_map(|endpoint| endpoint.report()) {
            let Report { actor, awaited, .. } = &report;
            let process = |&rank: &usize| {
                actor.endpoint.peer(actor.members.group.world_ranks()[rank]).process
            };
            status.waits_for.extend(awaited.iter().map(process));
            status.communicators.push(report.into());
        }
        // The place where ranks meet in `finalize` is of no interest until this one is there.
        status.communicators.retain(|view| view.name != "finalize" || view.collectives_started > 0);
        status.communicators.sort_by(|a, b| a.name.cmp(&b.name));
        status
    }
}

impl From<Report> for CommunicatorStatus {
    fn from(Report { actor, mut pending, recent, .. }: Report) -> Self {
        if pending.len() > PENDING_SHOWN {
            let hidden = pending.drain(PENDING_SHOWN..).count();
            pending.push(format!("and {hidden} more"));
        }
        let members = actor.members.group.world_ranks().iter();
        let members: Vec<_> = members.map(|&rank| actor.endpoint.peer(rank).process).collect();
        Self {
            context: actor.context.0,
            name: actor.name(),
            // It has fixed keys, so all ranks get the same digest.
            members_digest: BuildHasherDefault::<DefaultHasher>::default().hash_one(members),
            collectives_started: actor.history.collectives_started.get(),
            collectives_finished: actor.history.collectives_finished.get(),
            pending,
            recent,
        }
    }
}
