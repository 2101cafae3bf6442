//! The algorithms, and the choice among them. Nothing here does I/O or reads a clock.

mod algorithm;
mod call;
pub mod cost;
mod hierarchical;
pub(crate) mod host;
mod message;
pub(crate) mod model;
mod original;
pub(crate) mod select;

pub use algorithm::Algorithm;
pub(crate) use call::{Call, Counts, Neighbors, Pairing};
pub(crate) use original::{Original, PartialCopy};

use crate::error::Result;
use crate::link::{Host, Link};
use crate::topology::Hosts;
use crate::wire::Kind;
use model::Network;

/// Whether `call` goes straight to [`host::run`], which spares small calls the larger future of [`run`].
#[inline]
pub(crate) fn stays_in_host(call: &Call, hosts: &Hosts, forced: Option<Algorithm>) -> bool {
    hosts.count() == 1 && forced.is_none() && host::handles(call)
}

/// Carries out `call`, with `forced` if that applies, and tells which algorithm it used.
pub(crate) async fn run(
    link: &impl Link,
    host: &impl Host,
    hosts: &Hosts,
    call: &Call,
    forced: Option<Algorithm>,
) -> Result<Algorithm> {
    use Kind::{NeighborAllgather, NeighborAlltoall, NeighborAlltoallv};
    if matches!(call.kind, NeighborAllgather | NeighborAlltoall | NeighborAlltoallv) {
        return message::neighbors::exchange(link, call).await.map(|()| Algorithm::Pairwise);
    }
    let shape = select::shape(call, link.size());
    let algorithm = match forced {
        Some(forced) if select::cost(forced, call.kind, &shape).is_some() => forced,
        _ if hosts.count() == 1 && host::handles(call) => {
            return host::run(host, call, forced).await;
        }
        _ if hierarchical::applies(call, hosts, link.size()) => {
            return hierarchical::run(link, host, hosts, call)
                .await
                .map(|()| Algorithm::Hierarchical);
        }
        _ => select::cheapest(call.kind, &shape, Network::joining(link.size(), hosts.count())).0,
    };
    // A rank whose call differs may have chosen an in-host method, and looks for the others there.
    if host.size() > 1 {
        host.step().await?;
    }
    message::run(link, call, algorithm, link.size()).await?;
    Ok(algorithm)
}
