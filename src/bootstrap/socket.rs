//! Stream sockets, TCP or Unix, behind one type that can also carry descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
    sockopt,
};
use rustix::process::{self, Resource, Rlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;

/// The most descriptors in one message. The kernel allows 253.
pub(super) const MAX_DESCRIPTORS: usize = 252;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Whether this user's other processes may listen at a port too. The kernel then deals out the calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    Exclusive,
    Shared,
}

pub(super) struct Listener(AsyncFd<OwnedFd>);

impl Listener {
    /// `name` is in the abstract namespace, so it goes when the socket does.
    pub fn unix(name: &str) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        net::bind(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        Self::listen(socket)
    }

    /// Without an `ip`, listens on every address of both families.
    pub fn tcp(ip: Option<IpAddr>, port: u16, sharing: Sharing) -> io::Result<Self> {
        let address = SocketAddr::new(ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = match net::socket_with(family, SocketType::STREAM, FLAGS, None) {
            Err(Errno::AFNOSUPPORT) if ip.is_none() => {
                return Self::tcp(Some(Ipv4Addr::UNSPECIFIED.into()), port, sharing);
            }
            socket => socket?,
        };
        if address.is_ipv6() {
            sockopt::set_ipv6_v6only(&socket, false)?;
        }
        // The last job's connections may still be in TIME_WAIT.
        sockopt::set_socket_reuseaddr(&socket, true)?;
        sockopt::set_socket_reuseport(&socket, sharing == Sharing::Shared)?;
        // Accepted sockets inherit this.
        sockopt::set_tcp_nodelay(&socket, true)?;
        net::bind(&socket, &address)?;
        Self::listen(socket)
    }

    /// Takes calls from `listener` too, for as long as it lives.
    pub fn beside(listener: &std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        register(listener.try_clone()?.into()).map(Self)
    }

    fn listen(socket: OwnedFd) -> io::Result<Self> {
        // The kernel lowers the backlog to its own limit.
        net::listen(&socket, i32::MAX)?;
        register(socket).map(Self)
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        let accept = |listener: &OwnedFd| Ok(net::accept_with(listener, FLAGS)?);
        loop {
            match self.0.async_io(Interest::READABLE, accept).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                accepted => return register(accepted?).map(Stream),
            }
        }
    }
}

pub(super) struct Stream(AsyncFd<OwnedFd>);

impl Stream {
    pub fn unix(name: &str) -> io::Result<Self> {
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        register(socket).map(Self)
    }

    pub async fn tcp(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        // TCP connects a socket to itself if it draws the very port that it is calling.
        if stream.local_addr()? == stream.peer_addr()? {
            sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        register(stream.into_std()?.into()).map(Self)
    }

    /// This end's address, if the stream is TCP.
    pub fn local_ip(&self) -> Option<IpAddr> {
        let address = SocketAddr::try_from(net::getsockname(&self.0).ok()?).ok()?;
        Some(address.ip().to_canonical())
    }

    /// Whether this is a Unix socket with another user at its far end.
    pub fn is_another_users(&self) -> bool {
        let own = process::geteuid().as_raw();
        self.local_ip().is_none() && !peer_of(self.0.as_fd()).is_ok_and(|peer| peer.uid == own)
    }

    /// `descriptors` travel with the first byte.
    pub async fn write(
        &self,
        mut bytes: &[u8],
        mut descriptors: &[BorrowedFd<'_>],
    ) -> io::Result<()> {
        while !bytes.is_empty() {
            let send = |socket: &OwnedFd| send_some(socket, bytes, descriptors);
            match self.0.async_io(Interest::WRITABLE, send).await {
                Ok(sent) => (bytes, descriptors) = (&bytes[sent..], &[]),
                // The limit on descriptors in flight is shared by all of the user's processes,
                // and no event tells when they have been received.
                Err(error) if error.raw_os_error() == Some(libc::ETOOMANYREFS) => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Extends `bytes` to `length`, and `descriptors` by any that come along. `bytes` grows only
    /// as data arrives, so a false length costs nothing.
    pub fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        length: usize,
        bytes: &mut Vec<u8>,
        descriptors: &mut Vec<OwnedFd>,
    ) -> Poll<io::Result<()>> {
        while bytes.len() < length {
            let mut ready = ready!(self.0.poll_read_ready(cx))?;
            let mut piece = [0; 4096];
            let wanted = piece.len().min(length - bytes.len());
            let piece = &mut piece[..wanted];
            match ready.try_io(|socket| receive_some(socket.get_ref(), piece, descriptors)) {
                Ok(Ok(0)) => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                Ok(received) => bytes.extend_from_slice(&piece[..received?]),
                Err(_would_block) => {}
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads exactly `N` bytes, and closes any descriptors that come along.
    pub async fn read<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut bytes = Vec::new();
        std::future::poll_fn(|cx| self.poll_fill(cx, N, &mut bytes, &mut Vec::new())).await?;
        Ok(std::array::from_fn(|at| bytes[at]))
    }
}

fn register(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open under one number, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register(socket) }?)
}

fn send_some(socket: &OwnedFd, bytes: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        let fits = control.push(SendAncillaryMessage::ScmRights(descriptors));
        assert!(fits, "a message carries at most MAX_DESCRIPTORS");
    }
    Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

fn receive_some(
    socket: &OwnedFd,
    bytes: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let received = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    Ok(received.bytes)
}

/// Who connected or made the other end of a Unix socket, as this process's namespaces number them.
pub(super) fn peer_of(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    // rustix's wrapper cannot represent the pid 0 of a peer in another namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut length = size_of_val(&peer) as libc::socklen_t;
    let (socket, place) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the kernel writes at most `length` bytes to `peer`, whose fields are integers.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut length)
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Prepares this process for `count` more descriptors.
pub(super) fn make_room_for_descriptors(count: usize) {
    /// About as many as a starting rank has open anyway.
    const OWN: usize = 16;
    if process::getrlimit(Resource::Nofile).current.is_some_and(|limit| count as u64 > limit / 2) {
        lift_descriptor_limit();
    }
    // In a process with threads, each doubling of the descriptor table waits milliseconds for an
    // RCU grace period. Taking a high number grows it in one step, and before others wait for us.
    let highest = (OWN + count).try_into().unwrap_or(i32::MAX);
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest);
}

/// Lifts the soft limit to the hard one. If that fails, the call that runs out reports it.
pub(super) fn lift_descriptor_limit() {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
