//! The UDP socket, and the memory that datagrams are read into.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use bytes::BytesMut;
use quinn_proto::Transmit;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use rustix::io::Errno;
use rustix::net::sockopt;

use crate::sys::socket::{granted_buffer, route_mtu};

/// The most UDP payload in one IPv4 packet, and so in one batch of segments.
const LARGEST_SEND: usize = 65_507;

pub(in crate::transport::net) struct Socket {
    udp: UdpSocket,
    state: UdpSocketState,
    is_ipv6: bool,
    capacity: usize,
}

impl Socket {
    pub fn new(udp: UdpSocket, buffer: usize) -> io::Result<Self> {
        Ok(Self {
            state: UdpSocketState::new((&udp).into())?,
            is_ipv6: udp.local_addr()?.is_ipv6(),
            capacity: enlarge_buffers(&udp, buffer)?,
            udp,
        })
    }

    /// Frees the port, though handles to this may live on.
    pub fn unbind(&self) {
        if let Ok(unbound) = std::os::unix::net::UnixDatagram::unbound()
            && unbound.set_nonblocking(true).is_ok()
        {
            // SAFETY: the descriptor is ours, and stays an open socket.
            unsafe { libc::dup2(unbound.as_raw_fd(), self.udp.as_raw_fd()) };
            _ = rustix::io::fcntl_setfd(&self.udp, rustix::io::FdFlags::CLOEXEC);
        }
    }

    /// How many bytes the kernel holds for this socket before it drops datagrams.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// `address` as this socket reports the senders of datagrams.
    pub fn spelling_of(&self, address: SocketAddr) -> SocketAddr {
        match address.ip().to_canonical() {
            IpAddr::V4(ip) if self.is_ipv6 => (ip.to_ipv6_mapped(), address.port()).into(),
            IpAddr::V4(ip) => (ip, address.port()).into(),
            IpAddr::V6(_) => address,
        }
    }

    /// How many datagrams of `size` bytes one call can send.
    pub fn batch_len(&self, size: u16) -> usize {
        (LARGEST_SEND / usize::from(size)).clamp(1, self.state.max_gso_segments())
    }

    /// False if the socket is full. Any other failure is a lost packet, which QUIC recovers from.
    pub fn try_send(&self, transmit: &Transmit, contents: &[u8]) -> bool {
        let transmit = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents: &contents[..transmit.size],
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        match self.state.try_send((&self.udp).into(), &transmit) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Err(error) => tracing::debug!(%error, to = %transmit.destination, "cannot send"),
            Ok(()) => {}
        }
        true
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.udp.as_fd()
    }
}

/// Returns the smaller of the sizes granted.
fn enlarge_buffers(socket: impl AsFd, wanted: usize) -> io::Result<usize> {
    let receive = sockopt::set_socket_recv_buffer_size(&socket, wanted);
    match receive.and_then(|()| sockopt::set_socket_send_buffer_size(&socket, wanted)) {
        // Linux grants what it can, but macOS may refuse.
        Err(Errno::NOBUFS) if wanted > LARGEST_SEND => return enlarge_buffers(socket, wanted / 2),
        set => set?,
    }
    let receive = sockopt::socket_recv_buffer_size(&socket)?;
    Ok(granted_buffer(receive.min(sockopt::socket_send_buffer_size(&socket)?)).min(wanted))
}

/// Advice for a host whose limits keep socket buffers small.
#[cfg(feature = "cli")]
pub(crate) fn socket_buffer_warning() -> Option<String> {
    use socket2::{Domain, Type};

    use crate::config::SOCKET_BUFFER;

    let probe = socket2::Socket::new(Domain::IPV4, Type::DGRAM, None);
    let granted = enlarge_buffers(probe.ok()?, SOCKET_BUFFER).ok()?;
    (granted < SOCKET_BUFFER).then(|| {
        format!(
            "socket buffers are limited to {} KiB, which slows large transfers between hosts: \
             run `sysctl -w {}`",
            granted / 1024,
            crate::sys::socket::buffer_setting(SOCKET_BUFFER)
        )
    })
}

/// The most UDP payload that the route to `address` carries in one packet, if known. Sends nothing.
pub(super) fn route_payload(mut address: SocketAddr) -> Option<usize> {
    address.set_ip(address.ip().to_canonical());
    let (any, headers): (IpAddr, _) = match address {
        SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), 20 + 8),
        SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), 40 + 8),
    };
    let probe = UdpSocket::bind((any, 0)).ok()?;
    probe.connect(address).ok()?;
    Some(route_mtu(&probe)?.saturating_sub(headers).min(LARGEST_SEND))
}

/// Reads per poll. Two full buffers take some 60 µs to decrypt and deliver.
const BATCH: usize = 2;
/// Holds any datagram, or any run of them that the kernel has joined.
const BUFFER_LEN: usize = 64 * 1024;
/// A shorter read is copied out, so that a few bytes cannot pin a whole buffer.
const WORTH_LENDING: usize = BUFFER_LEN / 8;

/// Reads datagrams into buffers that it lends to quinn and then uses again.
pub(super) struct Receiver {
    socket: Arc<Socket>,
    buffers: [BytesMut; BATCH],
    metas: [RecvMeta; BATCH],
    filled: usize,
    /// Empty handles on the buffers lent last, oldest first.
    lent: VecDeque<BytesMut>,
}

impl Receiver {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self {
            socket,
            buffers: std::array::from_fn(|_| BytesMut::zeroed(BUFFER_LEN)),
            metas: Default::default(),
            filled: 0,
            lent: VecDeque::new(),
        }
    }

    /// Reads a batch without waiting. True if there is something to drain.
    pub fn fill(&mut self) -> bool {
        let Socket { udp, state, .. } = &*self.socket;
        let mut slices = self.buffers.each_mut().map(|buffer| IoSliceMut::new(buffer));
        self.filled = state.recv(udp.into(), &mut slices, &mut self.metas).unwrap_or(0);
        self.filled > 0
    }

    pub fn drain(&mut self, mut take: impl FnMut(&RecvMeta, BytesMut)) {
        for index in 0..std::mem::take(&mut self.filled) {
            let meta = self.metas[index];
            let mut datagrams = if meta.len < WORTH_LENDING {
                BytesMut::from(&self.buffers[index][..meta.len])
            } else {
                self.lend(index, meta.len)
            };
            while datagrams.len() > meta.stride.max(1) {
                take(&meta, datagrams.split_to(meta.stride.max(1)));
            }
            take(&meta, datagrams);
        }
    }

    fn lend(&mut self, index: usize, len: usize) -> BytesMut {
        let spare = self.reclaim().unwrap_or_else(|| BytesMut::zeroed(BUFFER_LEN));
        let mut buffer = std::mem::replace(&mut self.buffers[index], spare);
        let datagrams = buffer.split_to(len);
        buffer.clear();
        if self.lent.len() == 4 * BATCH {
            self.lent.pop_front();
        }
        self.lent.push_back(buffer);
        datagrams
    }

    fn reclaim(&mut self) -> Option<BytesMut> {
        let newest_free = self.lent.iter_mut().rposition(|lent| lent.try_reclaim(BUFFER_LEN))?;
        let mut buffer = self.lent.remove(newest_free)?;
        // SAFETY: the capacity is now at least `BUFFER_LEN`, without a new allocation. So it is
        // the whole of the original one, which `BytesMut::zeroed` initialised.
        unsafe { buffer.set_len(BUFFER_LEN) };
        Some(buffer)
    }
}
