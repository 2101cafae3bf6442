//! QUIC.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use crate::config::Secret;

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
