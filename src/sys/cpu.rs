//! Cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, ErrorKind, Result};

/// How many cores the calling thread may run on.
pub(crate) fn available() -> usize {
    sched_getaffinity(None).map_or(1, |cores| cores.count() as usize)
}

/// Confines the calling thread to `core`.
pub(crate) fn pin(core: usize) -> Result<()> {
    let mut cores = CpuSet::new();
    if core < CpuSet::MAX_CPU {
        cores.set(core);
    }
    sched_setaffinity(None, &cores).map_err(|error| {
        Error::new(
            ErrorKind::Config,
            format!("cannot pin a progress thread to core {core}: {error}"),
        )
    })
}
