//! POSIX says how many processors there are, and no more.

use std::io;

pub(crate) fn allowed() -> Vec<usize> {
    (0..std::thread::available_parallelism().map_or(1, usize::from)).collect()
}

pub(crate) fn current() -> Option<u32> {
    None
}

pub(crate) fn bind(_processors: &[usize]) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::InvalidInput, "this system binds no thread to a core"))
}

pub(crate) fn bindable() -> Vec<Vec<usize>> {
    Vec::new()
}

pub(crate) fn last_level_cache() -> Option<usize> {
    None
}
