//! Which processors there are, and binding to them.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The processors that the calling thread may run on.
pub(crate) fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&processor| set.is_set(processor)).collect()
}

/// The one that the calling thread is on, or was a moment ago, if the system tells.
#[inline]
pub(crate) fn current() -> Option<u32> {
    Some(sched_getcpu() as u32)
}

/// Confines the calling thread to `processors`. It neither allocates nor locks.
pub(crate) fn bind(processors: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    processors.iter().filter(|&&it| it < CpuSet::MAX_CPU).for_each(|&it| set.set(it));
    Ok(sched_setaffinity(None, &set)?)
}

/// The hardware threads of each core that can be bound to, with a socket's cores next to each other.
pub(crate) fn bindable() -> Vec<Vec<usize>> {
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for processor in allowed() {
        // The first number of a file that holds one, or a list such as `0,64` or `0-1`.
        let first_in = |file: &str| {
            let path = format!("/sys/devices/system/cpu/cpu{processor}/topology/{file}");
            fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse::<usize>().ok()
        };
        let core = first_in("thread_siblings_list").unwrap_or(processor);
        cores.entry((first_in("physical_package_id"), core)).or_default().push(processor);
    }
    cores.into_values().collect()
}

/// In bytes.
pub(crate) fn last_level_cache() -> Option<usize> {
    let size = fs::read_to_string("/sys/devices/system/cpu/cpu0/cache/index3/size").ok()?;
    size.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
}
