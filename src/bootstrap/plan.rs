//! The members of a job's next generation, and how each connects to the others.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::neighbourhood::Neighbourhood;
use super::placement::{self, Machine};
use super::star::{Deadline, Seat, failure};
use super::table::Table;
use super::{Doorway, Meeting, address};
use crate::config::{Config, Secret};
use crate::error::Result;
use crate::topology::{HostId, Incarnation};
use crate::transport::net::{Setup, Sockets};

/// A process that is to be in a generation.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub process: Incarnation,
    pub(super) machine: Machine,
    /// An address on its way to other machines, if it knows of one.
    pub(super) outside: Option<IpAddr>,
    nonce: [u8; 32],
}

impl Member {
    pub fn this(process: Incarnation, address: Option<IpAddr>) -> Result<Self> {
        let (outside, nonce) = (address.filter(|ip| !ip.is_loopback()), Secret::generate().0);
        Ok(Self { process, machine: Machine::this()?, outside, nonce })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// This and the next are by rank.
    processes: Vec<Incarnation>,
    hosts: Vec<u32>,
    /// An address that all can route to; `None` if they are on one machine.
    beacon: Option<IpAddr>,
    nonce: [u8; 32],
    doorway: Doorway,
    pub generation: u64,
    /// The name of the algorithm that the new communicator is forced to use.
    pub forced: Option<String>,
}

/// One member's part in a plan, once it is listening.
pub(crate) struct Site {
    rank: usize,
    pub plan: Plan,
    job_secret: Secret,
    run_secret: Secret,
    neighbourhood: Neighbourhood,
    bound: Option<(Sockets, SocketAddr)>,
}

impl Plan {
    pub fn new(
        members: &[Member],
        doorway: Doorway,
        generation: u64,
        config: &Config,
    ) -> Result<Self> {
        let machines: Vec<_> = members.iter().map(|member| &member.machine).collect();
        let is_spread = machines.iter().any(|&machine| machine != machines[0]);
        Ok(Self {
            processes: members.iter().map(|member| member.process).collect(),
            hosts: placement::place(&machines, config)?.iter().map(|host| host.0).collect(),
            beacon: members.iter().find_map(|member| member.outside).filter(|_| is_spread),
            nonce: std::array::from_fn(|at| members.iter().fold(0, |sum, it| sum ^ it.nonce[at])),
            doorway,
            generation,
            forced: None,
        })
    }

    /// `address` is one that this process has had on its way to the others.
    pub fn prepare(
        self,
        rank: usize,
        address: Option<IpAddr>,
        secret: &Secret,
        config: &Config,
    ) -> Result<Site> {
        let size = self.processes.len();
        if rank >= size || self.hosts.len() != size {
            return Err(failure("the job broke the protocol of joining"));
        }
        let hosts: Vec<_> = self.hosts.iter().copied().map(HostId).collect();
        let run_secret = secret.derive("run", &self.nonce);
        let housemates = placement::neighbours(&hosts, rank);
        let neighbourhood = Neighbourhood::open(Seat { rank, size }, housemates, &run_secret)?;
        let bind = || match self.beacon {
            None => address::bind(address::LOOPBACK, config),
            Some(beacon) => address::bind_facing(beacon, address, config),
        };
        let bound = placement::needs_network(&hosts).then(bind).transpose()?;
        Ok(Site { rank, plan: self, job_secret: secret.clone(), run_secret, neighbourhood, bound })
    }
}

impl Site {
    pub fn address(&self) -> Option<SocketAddr> {
        self.bound.as_ref().map(|&(_, address)| address)
    }

    /// Connects to the other members on this host. `addresses` are all the members', by rank.
    pub async fn meet(self, addresses: Vec<SocketAddr>, config: &Config) -> Result<Meeting> {
        let Self { rank, plan, job_secret, run_secret, neighbourhood, bound } = self;
        let Table { hosts, addresses } =
            Table { hosts: plan.hosts, addresses }.check(plan.processes.len())?;
        let neighbours = neighbourhood.connect(Deadline::after(config.patience())).await?;
        let setup = |(sockets, _)| (Setup::new(rank, addresses, run_secret, config), sockets);
        Ok(Meeting {
            rank,
            hosts: hosts.into_iter().map(HostId).collect(),
            processes: plan.processes,
            network: bound.map(setup),
            entrance: Some((plan.doorway, job_secret)),
            generation: plan.generation,
            neighbours: Some(Box::new(neighbours)),
        })
    }
}
