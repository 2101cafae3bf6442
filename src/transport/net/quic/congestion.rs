//! CUBIC (RFC 9438) under a ceiling.
//!
//! A cluster seldom drops a packet, so a plain window grows without end. The excess only queues in
//! the receiver's socket, ahead of other communicators' frames, and a loss then takes dozens of
//! round trips to have any effect.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, Cubic, CubicConfig};

/// About as fast as one core encrypts and sends.
const BYTES_PER_MICROSECOND: u64 = 2000;

/// A shorter round trip is mostly time in the hosts, where data waits in the socket.
const LOCAL: Duration = Duration::from_millis(1);
/// The most that one peer's bulk data queues in a socket: half a millisecond of a receiver's work.
const QUEUE: u64 = 1 << 20;

#[derive(Clone)]
struct CappedCubic {
    cubic: Cubic,
    factory: Arc<Factory>,
    mtu: u64,
    /// What the path holds.
    path: u64,
    /// At least what quinn counts, but for a probe of the MTU, which it does not report.
    in_flight: u64,
    /// Shared with clones, since quinn lends out no other way to change a controller.
    is_forced_open: Arc<AtomicBool>,
}

pub(super) struct Factory {
    /// Of this rank's socket. The peer's is probably alike.
    pub capacity: u64,
    /// The largest MTU that quinn probes for.
    pub largest: u64,
    /// It has an owner for each peer that has lately been owed much, and one more. A rank that sends to many is
    /// probably one of many that send to each.
    pub shares: Weak<()>,
}

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        let mut config = CubicConfig::default();
        config.initial_window(self.capacity.min(QUEUE).max(3 * u64::from(mtu)));
        let (cubic, is_forced_open) = (Cubic::new(config.into(), now, mtu), Arc::default());
        let mtu = mtu.into();
        Box::new(CappedCubic { cubic, factory: self, mtu, path: 0, in_flight: 0, is_forced_open })
    }
}

/// Opens the window for the next packet.
pub(super) fn let_a_packet_through(controller: &dyn Controller) {
    let clone = controller.clone_box().into_any();
    clone.downcast_ref::<CappedCubic>().inspect(|it| it.is_forced_open.store(true, Relaxed));
}

impl CappedCubic {
    fn senders(&self) -> u64 {
        self.factory.shares.strong_count().max(2) as u64 - 1
    }

    fn ceiling(&self) -> u64 {
        // quinn sends nothing unless the window has room for more than a whole datagram.
        (self.factory.capacity / self.senders()).min(QUEUE).max(3 * self.mtu) + self.path
    }
}

impl Controller for CappedCubic {
    fn on_sent(&mut self, _: Instant, bytes: u64, _: u64) {
        self.in_flight += bytes;
        self.is_forced_open.store(false, Relaxed);
    }

    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        let most = rtt.min().saturating_sub(LOCAL).as_micros() as u64 * BYTES_PER_MICROSECOND;
        // What a round trip takes beyond the shortest is spent in queues (Brakmo and Peterson, "TCP
        // Vegas", 1995). Between busy hosts that is nearly all of it, however long the shortest.
        let unqueued = rtt.min().div_duration_f32(rtt.get()).min(1.0);
        let travelling = self.cubic.window().min(self.ceiling()) as f32 * unqueued;
        self.path = (travelling as u64).min(most / self.senders());
        if self.cubic.window() < self.ceiling() {
            self.cubic.on_ack(now, sent, bytes, idle, rtt);
        }
    }

    fn on_end_acks(&mut self, _: Instant, in_flight: u64, _: bool, _: Option<u64>) {
        self.in_flight = in_flight;
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.mtu = mtu.into();
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        let probe = if self.mtu < self.factory.largest { self.factory.largest } else { 0 };
        let open = self.in_flight + probe + 2 * self.mtu;
        let forced = if self.is_forced_open.load(Relaxed) { open } else { 0 };
        self.cubic.window().min(self.ceiling()).max(forced)
    }

    fn initial_window(&self) -> u64 {
        self.cubic.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
