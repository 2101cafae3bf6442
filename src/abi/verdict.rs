//! Steps of a collective call that may fail on one rank, and must then fail on all.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::failure::Result;
use crate::comm::Communicator;
use crate::op::Min;

/// Has `root` do `work`, and gives every rank the outcome.
pub fn at_root<T: Serialize + DeserializeOwned + Send + 'static>(
    comm: &Communicator,
    root: usize,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let outcome = (comm.rank() == root).then(work);
    comm.bcast_object(outcome.as_ref(), root).wait()?
}

/// This rank's own value, or the failure of the lowest rank that has one.
pub fn unanimous<T>(comm: &Communicator, outcome: Result<T>) -> Result<T> {
    let ours = if outcome.is_ok() { usize::MAX } else { comm.rank() };
    match comm.iallreduce(ours, Min).wait()? {
        usize::MAX => outcome,
        failed => {
            at_root(comm, failed, || outcome.as_ref().map(drop).map_err(Clone::clone)).and(outcome)
        }
    }
}
