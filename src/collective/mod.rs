//! The algorithms, and the choice among them. Nothing here does I/O or reads a clock.

mod algorithm;
mod call;
pub(crate) mod host;

pub use algorithm::Algorithm;
pub(crate) use call::{Call, Counts, Neighbors, Pairing};

use crate::error::Result;
use crate::link::{Host, Link};
use crate::topology::Hosts;

/// Whether `call` goes straight to [`host::run`], which spares small calls the larger future of [`run`].
#[inline]
pub(crate) fn stays_in_host(call: &Call, hosts: &Hosts, forced: Option<Algorithm>) -> bool {
    hosts.count() == 1 && forced.is_none() && host::handles(call)
}

/// Carries out `call`, with `forced` if that applies, and tells which algorithm it used.
pub(crate) async fn run(
    _link: &impl Link,
    host: &impl Host,
    _hosts: &Hosts,
    call: &Call,
    forced: Option<Algorithm>,
) -> Result<Algorithm> {
    host::run(host, call, forced).await
}
