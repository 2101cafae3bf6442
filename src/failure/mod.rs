//! What a rank does when something goes wrong: faults, probes, recovery and abort.

mod abort;
mod eviction;
pub(crate) mod fault;
pub(crate) mod gossip;
pub(crate) mod probe;
mod recovery;
mod unobserved;

pub(crate) use abort::Abort;
pub(crate) use fault::Fault;
pub(crate) use probe::{CHECK_PERIOD, Stall};
pub(crate) use recovery::{Agreed, Proposal, Recovery};
pub(crate) use unobserved::{Excuses, Unobserved};
