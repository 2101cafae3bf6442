//! Which process a rank is.

use serde::{Deserialize, Serialize};

/// Names one life of a process in its job, under whatever ranks it goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Incarnation {
    /// The rank that it was started as, if any.
    pub seat: Option<usize>,
    /// How often our launcher has started that seat again, or else a number that is drawn.
    pub serial: u64,
}

impl Incarnation {
    /// A rank that the job started with.
    pub fn founder(rank: usize) -> Self {
        Self { seat: Some(rank), serial: 0 }
    }
}
