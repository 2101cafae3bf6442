//! Frames between hosts, encrypted. The book's chapter on the network has the design.

mod burst;
mod credentials;
mod framing;
mod hybrid;
mod quic;
mod tcp;
#[cfg(test)]
mod tests;

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::BorrowedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use credentials::Credentials;
use hybrid::Hybrid;
use quic::Quic;
#[cfg(feature = "cli")]
pub(crate) use quic::socket_buffer_warning;
use tcp::Tcp;

use super::Sink;
use crate::config::{Config, Secret, Transport};
use crate::error::Result;
use crate::wire::{self, Body, Context, Frame, ServiceId};

const GOODBYE: Frame = Frame { context: Context::WORLD, body: Body::Goodbye };
/// What a peer is told once it is abandoned.
const GIVEN_UP: &str = "it has given up on this rank";

/// A rank's sockets, which have one port between them.
pub(crate) struct Sockets {
    pub udp: Option<UdpSocket>,
    pub tcp: Option<TcpListener>,
}

/// What a rank needs to reach the ranks on other hosts.
#[derive(Clone)]
pub(crate) struct Setup {
    pub rank: usize,
    /// Every rank's sockets, by rank.
    pub addresses: Vec<SocketAddr>,
    /// Known to this run of this job alone.
    pub secret: Secret,
    pub peer_timeout: Duration,
    pub socket_buffer: usize,
}

impl Setup {
    pub fn new(rank: usize, addresses: Vec<SocketAddr>, secret: Secret, config: &Config) -> Self {
        let &Config { peer_timeout, socket_buffer, .. } = config;
        Self { rank, addresses, secret, peer_timeout, socket_buffer }
    }
}

/// One rank's end of its connections, driven by whichever thread calls it. No call waits.
/// Dropping it closes them.
pub(crate) trait Network: Send + Sync {
    /// Queues a copy of the frame for the next [`flush`](Self::flush), and connects if need be.
    /// It is dropped if `peer` is lost, or if either side has said goodbye.
    fn send(&self, peer: usize, frame: &Frame, payload: &[u8]);

    /// Transmits what is queued. It may leave much data, or the tail of a rapid burst, to `poll`.
    fn flush(&self);

    /// Whether another piece of a large message would be on its way to `peer` soon.
    fn has_room(&self, peer: usize) -> bool;

    /// Does a bounded share of receiving, delivering and transmitting. True if there may be more.
    /// `sink` may call anything but `poll`.
    fn poll(&self, sink: &mut dyn Sink) -> bool;

    /// Connects to `peer`, so that its death or absence is reported within the peer timeout.
    fn watch(&self, peer: usize);

    /// Whether `peer` has ever been connected. If not, none of its frames has been acknowledged.
    fn has_met(&self, peer: usize) -> bool;

    /// Drops the connections to `peer`, and all that waits for it. If `peer` watches this rank, now
    /// or later, it counts this rank as lost.
    fn abandon(&self, peer: usize);

    /// What carries this rank's frames to `peer` so far.
    fn carriers(&self, peer: usize) -> Transport;

    /// One is readable when `poll` has work. Every wait on them must follow its own `prepare_to_sleep`.
    fn readiness(&self) -> Vec<BorrowedFd<'_>>;

    fn prepare_to_sleep(&self);

    /// Sends `Goodbye` after everything else, on every connection there is or will be.
    fn say_goodbye(&self);

    /// Whether all that was sent to a peer that is still there would survive a `close`.
    fn is_flushed(&self) -> bool;

    /// Ends every connection now. A peer that has not had our goodbye counts this rank as lost.
    fn close(&self);
}

/// The network that uses each of `sockets`.
pub(crate) fn open(setup: Setup, sockets: Sockets) -> Result<Box<dyn Network>> {
    let credentials = Credentials::derive(&setup.secret, wire::VERSION)?;
    open_with(setup, sockets, credentials)
}

fn open_with(setup: Setup, sockets: Sockets, credentials: Credentials) -> Result<Box<dyn Network>> {
    let tcp = sockets.tcp.map(|it| Tcp::new(&setup, it, &credentials)).transpose()?;
    let quic = sockets.udp.map(|it| Quic::new(&setup, it, credentials)).transpose()?;
    Ok(match (quic, tcp) {
        (Some(quic), Some(tcp)) => Box::new(Hybrid::new(&setup, quic, tcp)),
        (Some(quic), None) => Box::new(quic),
        (None, tcp) => {
            let mut tcp = tcp.expect("a rank has a socket");
            tcp.is_alone = true;
            Box::new(tcp)
        }
    })
}

/// A frame that one transport sends to its peer, and no sink sees.
fn marker(id: ServiceId) -> Frame {
    Frame { context: Context::WORLD, body: Body::Service(id) }
}

/// A sink that panics must not keep the connections from closing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
