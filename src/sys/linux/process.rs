//! Other processes, as far as `/proc` shows them, and ties between their lives.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fs, io};

use rustix::process::{Signal, set_parent_process_death_signal};

/// The parent, its parent and so on.
pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    let parent_of = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    std::iter::successors(Some(std::os::unix::process::parent_id()), parent_of)
}

/// The one that it began with.
pub(crate) fn environment_of(pid: u32) -> Option<Vec<(OsString, OsString)>> {
    let entries = fs::read(format!("/proc/{pid}/environ")).ok()?;
    let pairs = entries.split(|&byte| byte == 0).filter_map(|entry| {
        let mut halves =
            entry.splitn(2, |&byte| byte == b'=').map(|it| OsStr::from_bytes(it).into());
        halves.next().zip(halves.next())
    });
    Some(pairs.collect())
}

/// In words that end in NUL.
pub(crate) fn command_of(pid: u32) -> Option<String> {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()
}

pub(crate) fn input_of(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/fd/0")).ok()
}

/// Has this process killed when its parent ends, if the system can. It is async-signal-safe.
pub(crate) fn die_with_parent() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// Closes descriptors from 1 up, as far as it can, and renames the process. It is async-signal-safe.
///
/// # Safety
/// No owner of a descriptor runs again in this process.
pub(crate) unsafe fn become_guardian() {
    // SAFETY: the name is a C string, and the rest is the caller's promise.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, c"unisono-guard".as_ptr());
        // Before Linux 5.9 this fails, and the copies stay open until the job ends.
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
    }
}
