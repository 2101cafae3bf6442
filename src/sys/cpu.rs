//! Cores.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use super::os::cores::{allowed, bind, bindable, current};

/// How many cores the host has.
pub(crate) fn online() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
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
