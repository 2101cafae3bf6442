//! Which rank runs on which host.

use std::collections::HashMap;
use std::net::IpAddr;

use super::hostfile::{Entry, Login};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::MAX_RANKS;

pub(crate) struct Placement {
    /// In order of their lowest rank.
    hosts: Vec<PlacedHost>,
    /// Each rank's index in `hosts`.
    host_of: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct PlacedHost {
    pub name: String,
    /// `None` for the launcher's own host.
    pub login: Option<Login>,
    pub ranks: Vec<usize>,
}

impl Placement {
    pub(crate) fn local(ranks: usize) -> Result<Self> {
        check_size(ranks)?;
        let host = PlacedHost { name: own_name(), login: None, ranks: (0..ranks).collect() };
        Ok(Self { hosts: vec![host], host_of: vec![0; ranks] })
    }

    /// Fills the entries' slots in order, and goes round again while ranks are left.
    pub(crate) fn deal(entries: &[Entry], ranks: Option<usize>) -> Result<Self> {
        let size = ranks.unwrap_or_else(|| entries.iter().map(|entry| entry.slots).sum());
        check_size(size)?;
        let own_name = own_name();
        let (mut hosts, mut host_of) = (Vec::new(), Vec::new());
        let mut indices = HashMap::new();
        let mut room: Vec<_> =
            entries.iter().map(|entry| entry.max_slots.unwrap_or(size)).collect();
        while host_of.len() < size {
            let placed = host_of.len();
            for (entry, room) in entries.iter().zip(&mut room) {
                let count = entry.slots.min(*room).min(size - host_of.len());
                if count == 0 {
                    continue;
                }
                *room -= count;
                let login = Some(&entry.login).filter(|login| !is_local(login, &own_name));
                let key =
                    login.map(|login| (login.host.to_ascii_lowercase(), &login.user, login.port));
                let index = *indices.entry(key).or_insert_with(|| {
                    let name = entry.login.host.clone();
                    hosts.push(PlacedHost { name, login: login.cloned(), ranks: Vec::new() });
                    hosts.len() - 1
                });
                hosts[index].ranks.extend(host_of.len()..host_of.len() + count);
                host_of.resize(host_of.len() + count, index);
            }
            if host_of.len() == placed {
                let cause = format!("the hosts take at most {placed} ranks, not {size}");
                return Err(Error::new(ErrorKind::Config, cause));
            }
        }
        Ok(Self { hosts, host_of })
    }

    pub(crate) fn size(&self) -> usize {
        self.host_of.len()
    }

    pub(super) fn hosts(&self) -> &[PlacedHost] {
        &self.hosts
    }

    pub(crate) fn has_local_ranks(&self) -> bool {
        self.hosts.iter().any(|host| host.login.is_none())
    }

    pub(super) fn host_of(&self, rank: usize) -> usize {
        self.host_of[rank]
    }

    /// How messages name a rank: with its host, unless the whole job is local.
    pub(crate) fn title(&self, rank: usize) -> String {
        match &self.hosts[..] {
            [PlacedHost { login: None, .. }] => format!("rank {rank}"),
            hosts => format!("rank {rank} on {}", hosts[self.host_of[rank]].name),
        }
    }

    /// What the other hosts can call one, which `localhost` is not.
    pub(super) fn host_name(&self, index: usize) -> String {
        let name = &self.hosts[index].name;
        let spread = self.hosts.iter().any(|host| !is_loopback(&host.name));
        if spread && is_loopback(name) { own_name() } else { name.clone() }
    }
}

pub(crate) fn own_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn check_size(ranks: usize) -> Result<()> {
    if (1..=MAX_RANKS).contains(&ranks) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Config, format!("a job has 1 to {MAX_RANKS} ranks, not {ranks}")))
}

fn is_local(login: &Login, own_name: &str) -> bool {
    let short_name = own_name.split('.').next().unwrap_or_default();
    let names = ["localhost", "127.0.0.1", "::1", own_name, short_name];
    let plain = login.user.is_none() && login.port.is_none();
    plain && names.iter().any(|name| name.eq_ignore_ascii_case(&login.host))
}

fn is_loopback(name: &str) -> bool {
    name.eq_ignore_ascii_case("localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::hostfile::parse_entry;

    fn deal(list: &str, ranks: Option<usize>) -> Result<Placement> {
        let entries: Vec<_> = list.split(',').map(|entry| parse_entry(entry).unwrap()).collect();
        Placement::deal(&entries, ranks)
    }

    fn hosts(list: &str, ranks: Option<usize>) -> String {
        let hosts = deal(list, ranks).unwrap().hosts.into_iter();
        hosts.map(|host| format!("{}{:?}", host.name, host.ranks)).collect()
    }

    #[test]
    fn slots_are_filled_in_order_and_then_again() {
        assert_eq!(hosts("n1,n2:2", None), "n1[0]n2[1, 2]");
        assert_eq!(hosts("n1:2,n2:2", Some(2)), "n1[0, 1]");
        assert_eq!(hosts("n1,n2:2", Some(5)), "n1[0, 3]n2[1, 2, 4]");
        assert_eq!(hosts("head:0,n1 max_slots=1,n2", Some(4)), "n1[0]n2[1, 2, 3]");
    }

    #[test]
    fn a_host_that_is_named_twice_is_one_host() {
        assert_eq!(hosts("n1,n2,N1", None), "n1[0, 2]n2[1]");
        assert_eq!(hosts("GPU-Box,gpu-box", None), "GPU-Box[0, 1]");
        assert_eq!(hosts("localhost,127.0.0.1", None), "localhost[0, 1]");
    }

    #[test]
    fn more_ranks_than_the_hosts_allow_are_refused() {
        let error = deal("n1 max_slots=2,n2:0", Some(3)).err().unwrap();
        assert_eq!(error.to_string(), "the hosts take at most 2 ranks, not 3");
    }

    #[test]
    fn other_hosts_are_not_told_to_call_localhost() {
        assert_eq!(deal("LocalHost,n2", None).unwrap().host_name(0), own_name());
        assert_eq!(deal("me@n1,localhost", None).unwrap().host_name(0), "n1");
    }
}
