//! POSIX tells of other processes only through `ps`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Command;

pub(crate) fn ancestors() -> impl Iterator<Item = u32> {
    let mut parents = None;
    let mut next = Some(std::os::unix::process::parent_id());
    let mut is_first = true;
    // Not `successors`, which would run `ps` for a caller that wants only the parent.
    std::iter::from_fn(move || {
        if !std::mem::take(&mut is_first) {
            next = parents.get_or_insert_with(all_parents).remove(&next?);
        }
        next
    })
}

fn all_parents() -> HashMap<u32, u32> {
    let listing = Command::new("/bin/ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let listing = listing.map(|it| it.stdout).unwrap_or_default();
    let ids =
        Vec::from_iter(String::from_utf8_lossy(&listing).split_whitespace().flat_map(str::parse));
    ids.as_chunks().0.iter().map(|&[pid, parent]| (pid, parent)).collect()
}

pub(crate) fn environment_of(_pid: u32) -> Option<Vec<(OsString, OsString)>> {
    None
}

pub(crate) fn command_of(_pid: u32) -> Option<String> {
    None
}

pub(crate) fn input_of(_pid: u32) -> Option<PathBuf> {
    None
}

pub(crate) fn die_with_parent() -> io::Result<()> {
    Ok(())
}

pub(crate) unsafe fn become_guardian() {
    // A launcher has far fewer open when it makes its guardian.
    for descriptor in 1..1024 {
        // SAFETY: the caller's promise.
        unsafe { libc::close(descriptor) };
    }
}
