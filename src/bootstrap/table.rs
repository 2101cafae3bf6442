//! Every rank's host and address, and the tree of hosts that they are passed down.
//!
//! The coordinator gives the table to the first few hosts, and each host serves as many more. A host
//! that cannot get it from its parent, perhaps for a firewall, asks the coordinator.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::channel::{Channel, Credentials, Side};
use super::door::Door;
use super::socket::{Listener, Stream};
use super::star::{Star, decode, encode, failure};
use crate::error::Result;

/// The hosts that get the table from one.
pub(super) const FAN_OUT: usize = 8;
/// Far longer than a handshake takes, unless its packets are dropped.
const PATIENCE: Duration = Duration::from_secs(1);
/// The same for the table, which the parent may be waiting for too.
const TABLE_PATIENCE: Duration = Duration::from_secs(5);

/// Both are by rank. There are no addresses in a job that needs no network.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Table {
    pub hosts: Vec<u32>,
    pub addresses: Vec<SocketAddr>,
}

/// Where a rank gets the table.
#[derive(Serialize, Deserialize)]
pub(super) enum Source {
    Here(Table),
    Parent(SocketAddr),
    /// From the lowest rank of its host.
    Leader,
}

impl Table {
    /// Each rank's source. There is no tree unless ranks `can_serve`.
    pub fn sources(&self, can_serve: bool) -> impl Fn(usize) -> Source + use<> {
        // Hosts are numbered as they first appear.
        let mut leaders = Vec::new();
        for (rank, &host) in self.hosts.iter().enumerate() {
            leaders.extend((host as usize == leaders.len()).then_some(rank));
        }
        let table = self.clone();
        move |rank| match table.hosts[rank] as usize {
            host if leaders[host] != rank => Source::Leader,
            host @ FAN_OUT.. if can_serve => {
                Source::Parent(table.addresses[leaders[host / FAN_OUT - 1]])
            }
            _ => Source::Here(table.clone()),
        }
    }

    pub fn check(self, size: usize) -> Result<Self> {
        let has_network = self.hosts.iter().any(|&host| host != self.hosts[0]);
        let fits =
            self.hosts.len() == size && self.addresses.len() == usize::from(has_network) * size;
        fits.then_some(self).ok_or_else(|| failure("the coordinator broke the start-up protocol"))
    }
}

/// A round of the `job`, at whose end each host's leader has the table. The coordinator has it
/// `at_hand`. Until then this rank serves its children at `listener`.
pub(super) async fn spread(
    job: &mut Star,
    source: Source,
    at_hand: Option<Table>,
    listener: Option<&TcpListener>,
    credentials: &Credentials,
) -> Result<Option<Table>> {
    let is_leader = !matches!(source, Source::Leader);
    let (offer, offered) = watch::channel(None);
    let mut server = JoinSet::new();
    if let Some(Ok(listener)) = listener.filter(|_| is_leader).map(Listener::beside) {
        server.spawn(serve(Door::new(listener, credentials), offered));
    }
    let table = match source {
        Source::Here(table) => Some(table),
        Source::Leader => None,
        Source::Parent(parent) => job.unless_it_fails(fetch(parent, credentials)).await?,
    };
    offer.send_replace(Some(encode(&table)?));
    let make_up =
        |lacks: Vec<bool>| Ok(move |rank| at_hand.as_ref().filter(|_| lacks[rank]).cloned());
    let late: Option<Table> = job.round(is_leader && table.is_none(), make_up).await?;
    server.shutdown().await;
    Ok(table.or(late))
}

async fn serve(mut door: Door, offered: watch::Receiver<Option<Vec<u8>>>) {
    let mut answers = JoinSet::new();
    while let Ok((mut channel, _)) = door.admit().await {
        let mut offered = offered.clone();
        answers.spawn(async move {
            let table = offered.wait_for(Option::is_some).await.ok()?.clone()?;
            channel.send(&table, &[]).await.ok()
        });
    }
}

async fn fetch(parent: SocketAddr, credentials: &Credentials) -> Option<Table> {
    let call = async { Channel::open(Stream::tcp(parent).await?, Side::Caller, credentials).await };
    let mut channel = timeout(PATIENCE, call).await.ok()?.ok()?;
    channel.send(&[], &[]).await.ok()?;
    decode(&timeout(TABLE_PATIENCE, channel.receive()).await.ok()?.ok()?).ok()?
}

/// Empty if the job needs no network.
pub(crate) fn check_addresses(addresses: Vec<Option<SocketAddr>>) -> Result<Vec<SocketAddr>> {
    let addresses: Vec<_> = addresses.into_iter().flatten().collect();
    let reach = |address: &SocketAddr| (address.is_ipv4(), address.ip().is_loopback());
    let Some(rank) = addresses.iter().position(|other| reach(other) != reach(&addresses[0])) else {
        return Ok(addresses);
    };
    let (first, other) = (addresses[0].ip(), addresses[rank].ip());
    let cause = format!(
        "rank 0 at {first} and rank {rank} at {other} cannot reach each other: \
         choose addresses of one kind with UNISONO_ADDRESS"
    );
    Err(failure(cause).blaming(rank))
}
