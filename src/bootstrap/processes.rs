//! How ranks that are separate processes meet.
//!
//! They all connect to one of their number, the coordinator, and go through four rounds. What it
//! tells a rank does not grow with the job, but for a few.
//!
//! 1. Each says where it runs, and learns who shares its host.
//! 2. Each opens its sockets, and learns where to get the [`Table`].
//! 3. Each host's lowest rank gets that.
//! 4. Each connects to the lowest rank of its host, and learns that all have. From here on a
//!    host's ranks notice a death among them without the coordinator.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::channel::Credentials;
use super::door::Door;
use super::neighbourhood::Neighbourhood;
use super::placement::{self, Machine};
use super::socket::Sharing;
use super::star::{Deadline, Hub, Seat, Spoke, Star, failure};
use super::table::{self, Table, check_addresses};
use super::venue::Venue;
use super::{Doorway, Meeting, address};
use crate::config::{Config, Secret, Transport};
use crate::error::Result;
use crate::topology::{HostId, Hosts, Incarnation};
use crate::transport::net;

/// Two lanes and a watch, each way.
const DESCRIPTORS_PER_PEER: usize = 6;

/// All that a process needs to find the rest of its job.
pub(super) struct Invitation {
    pub seat: Seat,
    pub venue: Venue,
    /// The coordinator's rank. Where it is chosen by its host, only the coordinator knows it.
    pub coordinator: Option<usize>,
    pub credentials: Credentials,
    /// Shared if a running job's door may be at the same port.
    pub sharing: Sharing,
}

impl Invitation {
    /// To a meeting at rank 0.
    pub fn new(seat: Seat, venue: Venue, credentials: Credentials) -> Self {
        Self { seat, venue, coordinator: Some(0), credentials, sharing: Sharing::Exclusive }
    }
}

/// A rank that has been through the first round.
pub(super) struct Convened<'a> {
    invitation: &'a Invitation,
    deadline: Deadline,
    job: Star,
    plan: Arrangement,
    housemates: Vec<usize>,
    /// The address from which this rank reached the coordinator.
    caller: Option<IpAddr>,
    /// Known only to the coordinator.
    hosts: Option<Vec<HostId>>,
}

#[derive(Serialize, Deserialize)]
struct Introduction {
    machine: Machine,
    /// Those on which ranks must agree, as text.
    settings: String,
    nonce: [u8; 32],
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Arrangement {
    needs_network: bool,
    /// The coordinator, as other machines know it; loopback if there are none.
    coordinator: IpAddr,
    one_machine: bool,
    /// Fresh randomness from every rank, which makes this run's secret unlike any other's.
    nonce: [u8; 32],
}

pub(super) async fn convene<'a>(
    invitation: &'a Invitation,
    config: &Config,
    deadline: Deadline,
) -> Result<Convened<'a>> {
    let seat = invitation.seat;
    let mut job = assemble(invitation, config, deadline).await?;
    let (called, caller) = match &job {
        Star::Hub(hub) => (hub.addresses_called().collect(), None),
        Star::Spoke(spoke) => (Vec::new(), spoke.local_ip()),
    };

    let introduction = Introduction {
        machine: Machine::this()?,
        settings: shared_settings(config),
        nonce: Secret::generate().0,
    };
    let mut hosts = None;
    let arrange = |all: Vec<Introduction>| {
        let (plan, placed) = make_plan(&all, seat.rank, &called, config)?;
        let by_host = Hosts::new(hosts.insert(placed).iter().copied());
        Ok(move |rank| (plan, by_host.members(by_host.host_of(rank)).to_vec()))
    };
    let (plan, housemates) = job.round(introduction, arrange).await?;
    Ok(Convened { invitation, deadline, job, plan, housemates, caller, hosts })
}

impl Convened<'_> {
    /// The other three rounds.
    pub async fn meet(self, config: &Config) -> Result<Meeting> {
        let Self { invitation, deadline, mut job, plan, housemates, caller, hosts } = self;
        let seat = invitation.seat;
        let secret = invitation.credentials.secret.derive("run", &plan.nonce);

        let host = Neighbourhood::open(seat, housemates, &secret)?;
        let bound = plan.needs_network.then(|| match plan.one_machine {
            true => address::bind(plan.coordinator, config),
            false => address::bind_facing(plan.coordinator, caller, config),
        });
        let (socket, own_address) = bound.transpose()?.unzip();
        let mut at_hand = None;
        let tabulate = |addresses| {
            let hosts = hosts.iter().flatten().map(|host| host.0).collect();
            let table = Table { hosts, addresses: check_addresses(addresses)? };
            let table = at_hand.insert(table.check(seat.size)?);
            Ok(table.sources(config.transport != Transport::Quic))
        };
        let source = job.round(own_address, tabulate).await?;

        let listener = socket.as_ref().and_then(|sockets| sockets.tcp.as_ref());
        if listener.is_some() {
            crate::sys::descriptors::make_room_for(DESCRIPTORS_PER_PEER * seat.size);
        }
        let credentials = Credentials { secret: secret.clone(), job: invitation.credentials.job };
        let table = table::spread(&mut job, source, at_hand, listener, &credentials).await?;

        let mut neighbours = job.unless_it_fails(host.connect(deadline)).await??;
        job.round((), |_| Ok(|_| ())).await?;
        let table: Option<Table> = neighbours.star.round((), |_| Ok(|_| table.clone())).await?;
        let missing = || failure("the coordinator broke the start-up protocol");
        let Table { hosts, addresses } = table.ok_or_else(missing)?.check(seat.size)?;
        let setup = |sockets| (net::Setup::new(seat.rank, addresses, secret, config), sockets);
        Ok(Meeting {
            rank: seat.rank,
            hosts: hosts.into_iter().map(HostId).collect(),
            processes: (0..seat.size).map(Incarnation::founder).collect(),
            generation: 0,
            entrance: Some((
                Doorway::beside(invitation.venue.clone()),
                invitation.credentials.secret.clone(),
            )),
            network: socket.map(setup),
            neighbours: Some(Box::new(neighbours)),
        })
    }
}

async fn assemble(invitation: &Invitation, config: &Config, deadline: Deadline) -> Result<Star> {
    let Invitation { seat, venue, coordinator, credentials, sharing } = invitation;
    let venue = &mut venue.clone();
    venue.keep_within(config.ports.clone());
    if *coordinator != Some(seat.rank) {
        return Spoke::join(venue, credentials, *coordinator, *seat, deadline)
            .await
            .map(Star::Spoke);
    }
    crate::sys::descriptors::make_room_for(seat.size);
    let listener = venue.listen(credentials.job, *sharing).map_err(|error| {
        let (rank, place) = (seat.rank, venue.describe(credentials.job));
        failure(format!("rank {rank} cannot listen at {place} (UNISONO_COORDINATOR): {error}"))
    })?;
    let everyone: Vec<_> = (0..seat.size).collect();
    Hub::convene(Door::new(listener, credentials), *seat, &everyone, deadline).await.map(Star::Hub)
}

pub(super) fn shared_settings(config: &Config) -> String {
    let Config { transport, virtual_hosts, algorithm, .. } = config;
    let algorithm = algorithm.as_deref().unwrap_or("auto");
    format!("transport {transport}, virtual hosts {virtual_hosts}, algorithm {algorithm}")
}

/// `called` has the address at which each rank but the coordinator reached it, if by TCP.
fn make_plan(
    all: &[Introduction],
    coordinator: usize,
    called: &[IpAddr],
    config: &Config,
) -> Result<(Arrangement, Vec<HostId>)> {
    if let Some(rank) = all.iter().position(|other| other.settings != all[0].settings) {
        let (first, other) = (&all[0].settings, &all[rank].settings);
        let cause = format!("settings differ: rank 0 has {first}, but rank {rank} has {other}");
        return Err(failure(cause).blaming(rank));
    }
    let machines: Vec<_> = all.iter().map(|rank| &rank.machine).collect();
    let is_remote = |rank: usize| machines[rank] != machines[coordinator];
    let callers = (0..all.len()).filter(|&rank| rank != coordinator).zip(called);
    let from_afar = callers.filter(|&(rank, _)| is_remote(rank)).map(|(_, &ip)| ip);
    let outside = from_afar.min_by_key(IpAddr::is_loopback);
    let loopback = called.iter().copied().find(IpAddr::is_loopback).unwrap_or(address::LOOPBACK);
    let hosts = placement::place(&machines, config)?;
    let plan = Arrangement {
        needs_network: placement::needs_network(&hosts),
        coordinator: outside.unwrap_or(loopback),
        one_machine: outside.is_none(),
        nonce: std::array::from_fn(|at| all.iter().fold(0, |sum, rank| sum ^ rank.nonce[at])),
    };
    Ok((plan, hosts))
}
