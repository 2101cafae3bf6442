//! Stream sockets, TCP or Unix, behind one type that can also carry descriptors.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, sockopt,
};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;

use crate::sys::socket::{self as local, Binding};

/// The most descriptors in one message. Linux allows 253, and macOS no fewer.
pub(super) const MAX_DESCRIPTORS: usize = 252;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Whether this user's other processes may listen at a port too. The kernel then deals out the calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    Exclusive,
    Shared,
}

pub(super) struct Listener {
    _binding: Option<Binding>,
    socket: AsyncFd<OwnedFd>,
}

impl Listener {
    pub fn unix(name: &str) -> io::Result<Self> {
        let (binding, socket) = local::listen_at(name)?;
        Ok(Self { _binding: Some(binding), socket: register(socket)? })
    }

    /// Without an `ip`, listens on every address of both families.
    pub fn tcp(ip: Option<IpAddr>, port: u16, sharing: Sharing) -> io::Result<Self> {
        let address = SocketAddr::new(ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into()), port);
        let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
            Err(error)
                if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) && ip.is_none() =>
            {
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
        // The kernel lowers the backlog to its own limit.
        socket.listen(i32::MAX)?;
        Ok(Self { _binding: None, socket: register(socket)? })
    }

    /// Takes calls from `listener` too, for as long as it lives.
    pub fn beside(listener: &std::net::TcpListener) -> io::Result<Self> {
        Ok(Self { _binding: None, socket: register(listener.try_clone()?)? })
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        let accept = |listener: &OwnedFd| Ok(SockRef::from(listener).accept()?.0);
        loop {
            match self.socket.async_io(Interest::READABLE, accept).await {
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                accepted => return register(accepted?).map(Stream),
            }
        }
    }
}

pub(super) struct Stream(AsyncFd<OwnedFd>);

impl Stream {
    pub fn unix(name: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        local::connect_to(&socket, name)?;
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
        register(stream.into_std()?).map(Self)
    }

    /// This end's address, if the stream is TCP.
    pub fn local_ip(&self) -> Option<IpAddr> {
        let address = SocketAddr::try_from(net::getsockname(&self.0).ok()?).ok()?;
        Some(address.ip().to_canonical())
    }

    /// Whether this is a Unix socket with another user at its far end.
    pub fn is_another_users(&self) -> bool {
        let own = rustix::process::geteuid().as_raw();
        self.local_ip().is_none()
            && !local::peer_of(self.0.as_fd()).is_ok_and(|peer| peer.user == own)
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
                // and no event tells when they have been received. macOS finds a message too long
                // while the buffer has no room for all of its descriptors.
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::ETOOMANYREFS | libc::EMSGSIZE)
                    ) =>
                {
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

fn register(socket: impl Into<OwnedFd>) -> io::Result<AsyncFd<OwnedFd>> {
    let socket = socket.into();
    rustix::io::ioctl_fionbio(&socket, true)?;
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
    Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, local::NO_SIGNAL)?)
}

fn receive_some(
    socket: &OwnedFd,
    bytes: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = local::RECEIVE;
    let received = net::recvmsg(socket, &mut [IoSliceMut::new(bytes)], &mut control, flags)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights.map(local::adopt));
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    Ok(received.bytes)
}
