//! Cores.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::error::{Error, ErrorKind, Result};

/// How many cores the host has.
pub(crate) fn online() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// The cores that the calling thread may run on.
pub(crate) fn allowed() -> Vec<usize> {
    let cores = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&core| cores.is_set(core)).collect()
}

/// The core that the calling thread is on, or was a moment ago.
#[inline]
pub(crate) fn current() -> u32 {
    rustix::thread::sched_getcpu() as u32
}

/// The time to enter the kernel and leave it. Defences against speculation make it vary tenfold.
pub(crate) fn system_call_time() -> Duration {
    static TIME: LazyLock<Duration> = LazyLock::new(|| {
        let time_one = |_| {
            let start = Instant::now();
            let _ = rustix::process::getppid();
            start.elapsed()
        };
        // The least of a few, since any one may be interrupted.
        (0..16).map(time_one).min().unwrap_or_default()
    });
    *TIME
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
        .caused_by(error)
    })
}
