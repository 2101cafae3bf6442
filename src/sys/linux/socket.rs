//! Abstract sockets, and what Linux tells of a socket.

use std::net::UdpSocket;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use rustix::net::{self, RecvFlags, SocketAddrUnix, sockopt};

use crate::sys::socket::Peer;

/// For a message that may bring descriptors, each of which then goes through [`adopt`].
pub(crate) const RECEIVE: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// Sees to it that a descriptor is closed on exec.
pub(crate) fn adopt(descriptor: OwnedFd) -> OwnedFd {
    descriptor
}

/// Tidies a socket's name away. An abstract one goes by itself.
pub(crate) struct Binding;

/// `name` has up to 107 bytes.
pub(crate) fn address(name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

pub(crate) fn bind(socket: BorrowedFd<'_>, name: &str) -> io::Result<Binding> {
    Ok(net::bind(socket, &address(name)?).map(|()| Binding)?)
}

/// Equal for a user's processes if they see the same names. Each network namespace has its own.
pub(crate) fn host_identity() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{} {}", boot.trim(), fs::metadata("/proc/thread-self/ns/net")?.ino()))
}

/// Who connected or made the other end of a Unix socket.
pub(crate) fn peer_of(socket: BorrowedFd<'_>) -> io::Result<Peer> {
    // rustix's wrapper cannot represent the pid 0 of a peer in another namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `length` bytes to `peer`, whose fields are integers.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length)
    } {
        0 => Ok(Peer { user: peer.uid, process: peer.pid as u32 }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// That of a connected socket's route, if the system tells.
pub(crate) fn route_mtu(socket: &UdpSocket) -> Option<usize> {
    let is_ipv4 = socket.local_addr().ok()?.is_ipv4();
    let mtu = if is_ipv4 { sockopt::ip_mtu(socket) } else { sockopt::ipv6_mtu(socket) };
    Some(mtu.ok()? as usize)
}

/// The size of a socket's buffer. Linux reports double, the other half being for its bookkeeping.
pub(crate) fn granted_buffer(reported: usize) -> usize {
    reported / 2
}

/// What `sysctl` takes to allow buffers of `bytes`.
#[cfg(feature = "cli")]
pub(crate) fn buffer_setting(bytes: usize) -> String {
    format!("net.core.rmem_max={bytes} net.core.wmem_max={bytes}")
}
