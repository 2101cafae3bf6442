//! CUBIC (RFC 9438) under a ceiling.
//!
//! A cluster seldom drops a packet, so a plain window grows without end. The excess only queues in
//! the receiver's socket, ahead of other communicators' frames, and a loss then takes dozens of
//! round trips to have any effect.

use std::any::Any;
use std::sync::Arc;
use std::time::Instant;

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, Cubic, CubicConfig};

/// About as fast as one core encrypts and sends.
const BYTES_PER_MICROSECOND: u64 = 2000;

#[derive(Clone)]
pub(super) struct CappedCubic {
    cubic: Cubic,
    /// What may queue at the receiver, on top of what the path holds.
    queue: u64,
    ceiling: u64,
}

/// Starts each connection with a window of `queue` bytes.
pub(super) struct Factory {
    pub queue: u64,
}

impl ControllerFactory for Factory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        // quinn sends nothing unless the window has room for more than a whole datagram.
        let queue = self.queue.max(3 * u64::from(mtu));
        let mut config = CubicConfig::default();
        config.initial_window(queue);
        Box::new(CappedCubic { cubic: Cubic::new(config.into(), now, mtu), queue, ceiling: queue })
    }
}

impl Controller for CappedCubic {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, idle: bool, rtt: &RttEstimator) {
        self.ceiling = self.queue + rtt.min().as_micros() as u64 * BYTES_PER_MICROSECOND;
        if self.cubic.window() < self.ceiling {
            self.cubic.on_ack(now, sent, bytes, idle, rtt);
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.cubic.on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.cubic.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.cubic.window().min(self.ceiling)
    }

    fn initial_window(&self) -> u64 {
        self.queue
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
