//! quinn's settings for a cluster. Its defaults suit the internet.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn_proto::{
    AckFrequencyConfig, ClientConfig, Endpoint, EndpointConfig, Incoming, MtuDiscoveryConfig,
    ServerConfig, TransportConfig, VarInt,
};

use super::congestion;
use super::socket::route_payload;
use crate::transport::net::credentials::Credentials;
use crate::transport::net::framing::Lane;

/// Every path that QUIC runs on carries this much (RFC 9000, section 14).
const SMALLEST_DATAGRAM: u16 = 1200;
/// What an MTU of 1,500 leaves under IPv6.
const ETHERNET_DATAGRAM: u16 = 1452;
const LARGEST_DATAGRAM: u16 = 65_507;

/// The most that a peer may send on one lane beyond what this rank has read.
const LANE_WINDOW: u32 = 8 << 20;

/// A guess that only times the first retransmission of a handshake.
const INITIAL_RTT: Duration = Duration::from_millis(2);

/// How late an acknowledgement may be before a probe follows: two ticks of a progress thread.
const ACK_DELAY: Duration = Duration::from_millis(2);

/// How long datagrams stay small after large ones vanished, which congestion can also cause.
const BLACK_HOLE_COOLDOWN: Duration = Duration::from_secs(1);

pub(in crate::transport::net) struct Tuning {
    credentials: Credentials,
    socket_capacity: usize,
    /// See [`congestion::Factory::shares`].
    pub shares: Arc<()>,
}

impl Tuning {
    pub fn new(credentials: Credentials, socket_capacity: usize) -> Self {
        Self { credentials, socket_capacity, shares: Arc::default() }
    }

    pub fn endpoint(&self) -> Endpoint {
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(LARGEST_DATAGRAM).expect("the size is one that QUIC allows");
        Endpoint::new(Arc::new(config), Some(Arc::new(self.any_server())), true, None)
    }

    pub fn client(&self, peer: SocketAddr) -> ClientConfig {
        let tickets = self.credentials.tickets.clone();
        let mut config = ClientConfig::new(self.credentials.client.clone());
        config.transport_config(self.transport(peer));
        config.initial_dst_cid_provider(Arc::new(move || tickets.issue()));
        config
    }

    /// The settings to answer `caller` with, if it belongs to this job.
    pub fn server(&self, caller: &Incoming) -> Option<Arc<ServerConfig>> {
        self.credentials.tickets.admits(caller.orig_dst_cid()).then(|| {
            let mut config = self.any_server();
            config.transport_config(self.transport(caller.remote_address()));
            Arc::new(config)
        })
    }

    fn any_server(&self) -> ServerConfig {
        let mut config = ServerConfig::with_crypto(self.credentials.server.clone());
        config.migration(false);
        config
    }

    fn transport(&self, peer: SocketAddr) -> Arc<TransportConfig> {
        let route = route_payload(peer)
            .map(|it| it.clamp(SMALLEST_DATAGRAM.into(), LARGEST_DATAGRAM.into()) as u16);
        let largest = route.unwrap_or(ETHERNET_DATAGRAM);
        let mut discovery = MtuDiscoveryConfig::default();
        discovery.upper_bound(largest).black_hole_cooldown(BLACK_HOLE_COOLDOWN);

        // Every packet is acknowledged by the next one going the other way. The engine, which
        // knows about bytes and replies, decides how long to wait for that.
        let mut acks = AckFrequencyConfig::default();
        acks.ack_eliciting_threshold(VarInt::from_u32(0)).max_ack_delay(Some(ACK_DELAY));

        let (capacity, shares) = (self.socket_capacity as u64, Arc::downgrade(&self.shares));
        let congestion = congestion::Factory { capacity, largest: largest.into(), shares };

        let mut config = TransportConfig::default();
        config
            .initial_mtu(route.unwrap_or(SMALLEST_DATAGRAM))
            .mtu_discovery_config(Some(discovery))
            .initial_rtt(INITIAL_RTT)
            .ack_frequency_config(Some(acks))
            .congestion_controller_factory(Arc::new(congestion))
            .max_concurrent_bidi_streams(VarInt::from_u32(0))
            .max_concurrent_uni_streams(VarInt::from_u32(Lane::COUNT as u32))
            .datagram_receive_buffer_size(None)
            .stream_receive_window(LANE_WINDOW.into())
            // A limit that lanes shared would let a bulk lane block the ordered one.
            .send_window(u64::MAX)
            // `Connection` times silence itself.
            .max_idle_timeout(None);
        Arc::new(config)
    }
}
