//! QUIC between hosts, driven by whichever thread calls it.
//!
//! quinn-proto does no I/O, so a waiter that spins on [`Quic::poll`] takes a datagram from the
//! socket to its sink with no other thread involved. The book's chapter on QUIC has the design.

mod alarm;
mod congestion;
mod connection;
mod credentials;
mod driver;
mod engine;
mod framing;
mod inbox;
mod keeper;
mod outbox;
mod socket;
#[cfg(test)]
mod tests;
mod tuning;

use std::net::{SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::credentials::Credentials;
use self::driver::Driver;
use self::inbox::Inbox;
use self::keeper::Keeper;
#[cfg(feature = "cli")]
pub(crate) use self::socket::socket_buffer_warning;
use super::Sink;
use crate::config::Secret;
use crate::error::Result;
use crate::wire::{self, Frame};

/// What a rank needs to reach the ranks on other hosts.
pub(crate) struct Setup {
    pub rank: usize,
    /// Already bound.
    pub socket: UdpSocket,
    /// Every rank's socket, by rank.
    pub addresses: Vec<SocketAddr>,
    /// Known to this run of this job alone.
    pub secret: Secret,
    pub peer_timeout: Duration,
}

/// One rank's end of its connections. Dropping it closes them.
pub(crate) struct Quic {
    driver: Arc<Driver>,
    /// The only lock that is held while a sink runs.
    inbox: Mutex<Inbox>,
    keeper: Mutex<Option<Keeper>>,
}

impl Quic {
    pub fn new(setup: Setup) -> Result<Self> {
        let credentials = Credentials::derive(&setup.secret, wire::VERSION)?;
        Self::with_credentials(setup, credentials)
    }

    fn with_credentials(setup: Setup, credentials: Credentials) -> Result<Self> {
        let (inbox, peer_timeout) = (Inbox::new(setup.addresses.len()), setup.peer_timeout);
        let driver = Arc::new(Driver::new(setup, credentials)?);
        let keeper = Keeper::start(Arc::clone(&driver), peer_timeout)?;
        Ok(Self { driver, inbox: Mutex::new(inbox), keeper: Mutex::new(Some(keeper)) })
    }

    /// Queues a copy of the frame for the next [`flush`](Self::flush), which connects if need be.
    /// It is dropped if `peer` is lost, or if either side has said goodbye.
    pub fn send(&self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.driver.queue(|engine| engine.send(peer, frame, payload));
    }

    /// Transmits what is queued. It leaves to `poll` whatever is past a hundred kilobytes or so, and
    /// the tail of a rapid burst of small frames.
    #[inline]
    pub fn flush(&self) {
        self.driver.flush();
    }

    /// Whether another piece of a large message would be on its way to `peer` soon.
    pub fn has_room(&self, peer: usize) -> bool {
        self.driver.engine().has_room(peer)
    }

    /// Does a bounded share of receiving, delivering and transmitting. True if there may be more.
    /// `sink` may call anything but `poll`.
    pub fn poll(&self, sink: &mut impl Sink) -> bool {
        let mut inbox = lock(&self.inbox);
        let Some(mut engine) = self.driver.attend() else { return false };
        let has_news = engine.collect(&mut inbox.arrivals);
        if !inbox.arrivals.is_empty() {
            drop(engine);
            inbox.deliver(sink, |peer, verdict| self.driver.engine().abide_by(peer, verdict));
            engine = self.driver.engine();
        }
        engine.release_frames();
        self.driver.transmit(engine) | has_news
    }

    /// Connects to `peer`, so that its death or absence is reported within the peer timeout.
    pub fn watch(&self, peer: usize) {
        let mut engine = self.driver.engine();
        if engine.watch(peer) {
            self.driver.transmit(engine);
        }
    }

    /// Readable when `poll` has work. Every wait on it must follow its own `prepare_to_sleep`.
    pub fn readiness(&self) -> BorrowedFd<'_> {
        self.driver.as_fd()
    }

    pub fn prepare_to_sleep(&self) {
        self.driver.prepare_to_sleep();
    }

    /// Sends `Goodbye` after everything else, on every connection there is or will be.
    pub fn say_goodbye(&self) {
        let mut engine = self.driver.engine();
        engine.say_goodbye();
        self.driver.transmit(engine);
    }

    /// Whether every peer that is still there has acknowledged all that was sent to it.
    pub fn is_flushed(&self) -> bool {
        self.driver.engine().is_flushed()
    }

    /// Ends every connection now. A peer that has not had our goodbye counts this rank as lost.
    pub fn close(&self) {
        drop(lock(&self.keeper).take());
        self.driver.engine().close();
    }
}

impl Drop for Quic {
    fn drop(&mut self) {
        self.close();
    }
}

/// A sink that panics must not keep the connections from closing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
