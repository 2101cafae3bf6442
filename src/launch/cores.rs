//! Sharing a host's processors out among its ranks.

use std::collections::BTreeMap;
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity};

/// A disjoint set for each of `ranks`, from those this process may use, or none if they do not fit.
pub(super) fn shares(ranks: usize) -> Vec<CpuSet> {
    let as_set = |share: Vec<usize>| {
        let mut set = CpuSet::new();
        share.into_iter().for_each(|processor| set.set(processor));
        set
    };
    deal(&allowed_cores(), ranks).into_iter().map(as_set).collect()
}

/// The hardware threads of each core, with the cores of a socket next to each other.
fn allowed_cores() -> Vec<Vec<usize>> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    let mut cores = BTreeMap::<_, Vec<usize>>::new();
    for processor in (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)) {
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

/// Deals out whole cores while they last, and otherwise single hardware threads.
fn deal(cores: &[Vec<usize>], ranks: usize) -> Vec<Vec<usize>> {
    let threads: Vec<_> = cores.iter().flatten().map(|&thread| vec![thread]).collect();
    let Some(units) = [cores, &threads].into_iter().find(|units| ranks <= units.len()) else {
        return Vec::new();
    };
    let start = |rank| rank * units.len() / ranks;
    (0..ranks).map(|rank| units[start(rank)..start(rank + 1)].concat()).collect()
}

#[cfg(test)]
mod tests {
    use super::deal;

    #[test]
    fn cores_are_split_only_when_ranks_outnumber_them() {
        let cores = [vec![0, 3], vec![1, 4], vec![2, 5]];
        assert_eq!(deal(&cores, 1), [vec![0, 3, 1, 4, 2, 5]]);
        assert_eq!(deal(&cores, 2), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(deal(&cores, 3), cores);
        assert_eq!(deal(&cores, 4), [vec![0], vec![3, 1], vec![4], vec![2, 5]]);
        assert!(deal(&cores, 7).is_empty());
    }
}
