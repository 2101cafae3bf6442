//! What a rank tells its launcher about its operations.

use serde::{Deserialize, Serialize};

/// What a rank is doing at the moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RankStatus {
    pub rank: usize,
    pub communicators: Vec<CommunicatorStatus>,
}

/// One rank's view of one communicator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CommunicatorStatus {
    pub context: u64,
    pub name: String,
    /// Tells apart the parts of a split, which may share a context.
    pub world_ranks_digest: u64,
    pub collectives_started: u64,
    pub collectives_finished: u64,
    /// A line for each unfinished operation, oldest first.
    pub pending: Vec<String>,
    /// A line for each of the last few finished operations, oldest first.
    pub recent: Vec<String>,
}

/// A finished operation, for the timeline.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TraceEvent {
    pub name: String,
    /// The row of the rank's timeline, such as a communicator's name. Its events may overlap.
    pub track: String,
    pub start_unix_nanos: u64,
    pub nanos: u64,
    pub detail: String,
}
