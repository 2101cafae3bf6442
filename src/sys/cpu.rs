//! Cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, ErrorKind, Result};

/// How many cores the calling thread may run on.
pub(crate) fn available() -> usize {
    sched_getaffinity(None).map_or(1, |cores| cores.count() as usize)
}

/// The core that the calling thread is on, or was a moment ago.
#[inline]
pub(crate) fn current() -> u32 {
    rustix::thread::sched_getcpu() as u32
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
