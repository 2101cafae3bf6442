//! The limit on this process's descriptors.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Prepares this process for `count` more descriptors.
pub(crate) fn make_room_for(count: usize) {
    /// About as many as a starting rank has open anyway.
    const OWN: usize = 16;
    if getrlimit(Resource::Nofile).current.is_some_and(|limit| count as u64 > limit / 2) {
        lift_limit();
    }
    // In a process with threads, each doubling of the descriptor table waits milliseconds for an
    // RCU grace period. Taking a high number grows it in one step, and before others wait for us.
    let highest = (OWN + count).try_into().unwrap_or(i32::MAX);
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest);
}

/// Lifts the soft limit to the hard one. If that fails, the call that runs out reports it.
pub(crate) fn lift_limit() {
    /// macOS's `OPEN_MAX`. It may refuse more, though its hard limit is infinite.
    const SURELY_ALLOWED: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let lift = |to| setrlimit(Resource::Nofile, Rlimit { current: to, maximum });
    _ = lift(maximum).or_else(|_| lift(current.map(|limit| limit.max(SURELY_ALLOWED))));
}
