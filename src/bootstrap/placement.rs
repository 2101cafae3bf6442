//! Which ranks share memory.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::star::failure;
use crate::config::{Config, Transport};
use crate::error::{Error, Result};
use crate::topology::HostId;

/// Equal for processes that can hand each other memory over a Unix socket.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Machine {
    /// Virtual machines restored from one snapshot differ in nothing else.
    name: String,
    identity: String,
    user: u32,
}

impl Machine {
    pub fn this() -> Result<Self> {
        let unknown = |error| Error::io("identify this host", error);
        Ok(Self {
            name: host_name(),
            identity: crate::sys::socket::host_identity().map_err(unknown)?,
            user: rustix::process::geteuid().as_raw(),
        })
    }
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Each rank's host, given each rank's machine. Hosts are numbered from 0 as they first appear.
pub(super) fn place<M: Eq + Hash>(machines: &[M], config: &Config) -> Result<Vec<HostId>> {
    if config.transport == Transport::Shm
        && let Some(rank) = machines.iter().position(|machine| *machine != machines[0])
    {
        let cause = format!("the transport is shm, but ranks 0 and {rank} are on different hosts");
        return Err(failure(cause).blaming(rank));
    }
    let per_machine = match config.transport {
        Transport::Quic | Transport::Tcp => usize::MAX,
        Transport::Auto | Transport::Shm => config.virtual_hosts,
    };
    let (mut dealt, mut hosts) = (HashMap::new(), HashMap::new());
    let host_of = |machine| {
        let local_rank = *dealt.entry(machine).and_modify(|rank| *rank += 1).or_insert(0);
        let fresh = HostId(hosts.len() as u32);
        *hosts.entry((machine, local_rank % per_machine)).or_insert(fresh)
    };
    Ok(machines.iter().map(host_of).collect())
}

/// The ranks on `rank`'s host, ascending.
pub(super) fn neighbours(hosts: &[HostId], rank: usize) -> Vec<usize> {
    (0..hosts.len()).filter(|&other| hosts[other] == hosts[rank]).collect()
}

pub(super) fn needs_network(hosts: &[HostId]) -> bool {
    hosts.iter().any(|&host| host != hosts[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(machines: &str, transport: Transport, virtual_hosts: usize) -> Result<Vec<u32>> {
        let config = Config { transport, virtual_hosts, ..Config::default() };
        Ok(place(machines.as_bytes(), &config)?.iter().map(|host| host.0).collect())
    }

    #[test]
    fn each_machine_deals_its_own_ranks() {
        assert_eq!(hosts("abba", Transport::Auto, 1).unwrap(), [0, 1, 1, 0]);
        assert_eq!(hosts("aaa", Transport::Auto, 2).unwrap(), [0, 1, 0]);
        assert_eq!(hosts("ababa", Transport::Auto, 2).unwrap(), [0, 1, 2, 3, 0]);
        assert_eq!(hosts("aab", Transport::Quic, 1).unwrap(), [0, 1, 2]);
    }

    #[test]
    fn shared_memory_alone_cannot_span_machines() {
        assert_eq!(hosts("aab", Transport::Shm, 1).unwrap_err().rank(), Some(2));
    }
}
