//! Which ranks of a communicator share memory.

use std::collections::HashMap;
use std::ops::RangeInclusive;

/// Equal for the ranks of a job that share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostId(pub u32);

/// A communicator's ranks by host. Hosts are numbered in the order of their lowest ranks.
#[derive(Debug)]
pub(crate) struct Hosts {
    members: Vec<Vec<usize>>,
    host_of: Vec<usize>,
    contiguous: bool,
    sizes: RangeInclusive<usize>,
}

impl Hosts {
    /// `ids` has each rank's host, in rank order.
    pub fn new(ids: impl IntoIterator<Item = HostId>) -> Self {
        let mut numbers = HashMap::new();
        let (mut members, mut host_of) = (Vec::<Vec<_>>::new(), Vec::new());
        for (rank, id) in ids.into_iter().enumerate() {
            let host = *numbers.entry(id).or_insert_with(|| {
                members.push(Vec::new());
                members.len() - 1
            });
            members[host].push(rank);
            host_of.push(host);
        }
        let lens = || members.iter().map(Vec::len);
        let sizes = lens().min().unwrap_or(0)..=lens().max().unwrap_or(0);
        Self { contiguous: host_of.is_sorted(), sizes, members, host_of }
    }

    /// The fewest ranks that a host has, and the most.
    pub fn sizes(&self) -> &RangeInclusive<usize> {
        &self.sizes
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.members.len()
    }

    /// Whether each host's ranks are consecutive, so that host order is rank order.
    #[inline]
    pub fn are_contiguous(&self) -> bool {
        self.contiguous
    }

    /// Every rank, host by host.
    pub fn ranks_by_host(&self) -> impl Iterator<Item = usize> {
        self.members.iter().flatten().copied()
    }

    #[inline]
    pub fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank]
    }

    /// The ranks on `host`, ascending.
    #[inline]
    pub fn members(&self, host: usize) -> &[usize] {
        &self.members[host]
    }
}
