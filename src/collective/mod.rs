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
pub(crate) mod sparse;
mod widened;

pub use algorithm::Algorithm;
pub(crate) use call::{Call, Counts, Neighbors, Pairing};
pub(crate) use original::{Original, PartialCopy};

use crate::error::Result;
use crate::link::{Host, Link};
use crate::op::OperatorCode;
use crate::topology::Hosts;
use crate::wire::Kind;
use model::Network;
use widened::Widened;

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
    let is_exact = call.reducer.is_some_and(|reducer| reducer.code == OperatorCode::EXACT_SUM);
    let by_messages =
        forced.filter(|&forced| !is_exact && select::cost(forced, call.kind, &shape).is_some());
    if by_messages.is_none() && hosts.count() == 1 && host::handles(call) {
        return host::run(host, call, forced).await;
    }
    if is_exact {
        show_signature(host).await?;
        return message::all_operands::reduce(link, call).await;
    }
    let widened = Widened::new(link, call).await?;
    let call = widened.as_ref().map_or(call, |widened| &widened.call);
    let algorithm = run_by_messages(link, host, hosts, call, by_messages).await?;
    if let Some(widened) = &widened {
        widened.narrow(link).await;
    }
    Ok(algorithm)
}

async fn run_by_messages(
    link: &impl Link,
    host: &impl Host,
    hosts: &Hosts,
    call: &Call,
    forced: Option<Algorithm>,
) -> Result<Algorithm> {
    if forced.is_none() && hierarchical::applies(call, hosts, link.size()) {
        return hierarchical::run(link, host, hosts, call).await.map(|()| Algorithm::Hierarchical);
    }
    let algorithm = forced.unwrap_or_else(|| {
        let network = Network::joining(link.size(), hosts.count());
        select::cheapest(call.kind, &select::shape(call, link.size()), network).0
    });
    show_signature(host).await?;
    message::run(link, call, algorithm, link.size()).await?;
    Ok(algorithm)
}

/// A rank whose call differs may have chosen an in-host method, and looks for the others there.
async fn show_signature(host: &impl Host) -> Result<()> {
    if host.size() > 1 { host.step().await } else { Ok(()) }
}
