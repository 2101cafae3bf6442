//! QUIC, driven by whichever thread calls it.
//!
//! quinn-proto does no I/O, so a waiter that spins on [`Network::poll`] takes a datagram from the
//! socket to its sink with no other thread involved.

mod alarm;
mod congestion;
mod connection;
pub(super) mod driver;
pub(super) mod engine;
mod inbox;
mod keeper;
mod outbox;
mod socket;
mod tuning;

use std::net::UdpSocket;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use self::driver::Driver;
use self::inbox::Inbox;
use self::keeper::Keeper;
#[cfg(feature = "cli")]
pub(crate) use self::socket::socket_buffer_warning;
use super::{Credentials, GIVEN_UP, Network, Setup, lock};
use crate::config::Transport;
use crate::error::Result;
use crate::transport::Sink;
use crate::wire::Frame;

pub(super) struct Quic {
    pub(super) driver: Arc<Driver>,
    /// The only lock that is held while a sink runs.
    inbox: Mutex<Inbox>,
    keeper: Mutex<Option<Keeper>>,
}

impl Quic {
    pub fn new(setup: &Setup, socket: UdpSocket, credentials: Credentials) -> Result<Self> {
        let inbox = Mutex::new(Inbox::new(setup.addresses.len()));
        let driver = Arc::new(Driver::new(setup, socket, credentials)?);
        let keeper = Keeper::start(Arc::clone(&driver), setup.peer_timeout)?;
        Ok(Self { driver, inbox, keeper: Mutex::new(Some(keeper)) })
    }

    /// Puts one frame in the place of all that wait for `peer`. False if it has been reached.
    pub fn withdraw(&self, peer: usize, frame: &Frame, payload: &[u8]) -> bool {
        self.driver.engine().withdraw(peer, frame, payload)
    }

    /// Reports `peer` as unreachable or lost unless it is heard from, even if it was withdrawn.
    pub fn await_goodbye(&self, peer: usize) {
        let mut engine = self.driver.engine();
        engine.call_anew(peer);
        self.driver.transmit(engine);
    }
}

impl Network for Quic {
    fn send(&self, peer: usize, frame: &Frame, payload: &[u8]) {
        self.driver.queue(|engine| engine.send(peer, frame, payload));
    }

    fn flush(&self) {
        self.driver.flush();
    }

    fn has_room(&self, peer: usize) -> bool {
        self.driver.engine().has_room(peer)
    }

    fn poll(&self, sink: &mut dyn Sink) -> bool {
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

    fn watch(&self, peer: usize) {
        let mut engine = self.driver.engine();
        if engine.watch(peer) {
            self.driver.transmit(engine);
        }
    }

    fn has_met(&self, peer: usize) -> bool {
        self.driver.engine().has_met(peer)
    }

    fn abandon(&self, peer: usize) {
        self.driver.engine().abandon(peer, GIVEN_UP);
    }

    fn carriers(&self, _: usize) -> Transport {
        Transport::Quic
    }

    fn readiness(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.driver.as_fd()]
    }

    fn prepare_to_sleep(&self) {
        self.driver.prepare_to_sleep();
    }

    fn say_goodbye(&self) {
        let mut engine = self.driver.engine();
        engine.say_goodbye();
        self.driver.transmit(engine);
    }

    fn is_flushed(&self) -> bool {
        self.driver.engine().is_flushed()
    }

    fn close(&self) {
        drop(lock(&self.keeper).take());
        self.driver.engine().close();
    }
}

impl Drop for Quic {
    fn drop(&mut self) {
        self.close();
    }
}
