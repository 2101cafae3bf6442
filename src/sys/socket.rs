//! Unix sockets that a user's processes on one host find by name.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::net::{self, SendFlags};
use socket2::{Domain, Socket, Type};

#[cfg(feature = "cli")]
pub(crate) use super::os::socket::buffer_setting;
pub(crate) use super::os::socket::{
    Binding, RECEIVE, adopt, granted_buffer, host_identity, peer_of, route_mtu,
};
use super::os::socket::{address, bind};

/// rustix does not name it for macOS, which has had it since version 11.
pub(crate) const NO_SIGNAL: SendFlags = SendFlags::from_bits_retain(libc::MSG_NOSIGNAL as u32);

/// The other end of a Unix socket, as this process's namespaces number it.
pub(crate) struct Peer {
    pub user: u32,
    /// 0 if it is not known.
    pub process: u32,
}

/// A listener that does not block. The binding must be dropped before it is.
pub(crate) fn listen_at(name: &str) -> io::Result<(Binding, Socket)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    let binding = bind(socket.as_fd(), name)?;
    socket.set_nonblocking(true)?;
    // The kernel lowers the backlog to its own limit.
    socket.listen(i32::MAX)?;
    Ok((binding, socket))
}

pub(crate) fn connect_to(socket: impl AsFd, name: &str) -> io::Result<()> {
    Ok(net::connect(socket, &address(name)?)?)
}

/// A stream that blocks.
pub(crate) fn stream_to(name: &str) -> io::Result<UnixStream> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    connect_to(&socket, name).map(|()| socket.into())
}

/// A name that others can see to be taken, until this is dropped or its process ends.
pub(crate) struct Mark {
    _binding: Binding,
    _socket: Socket,
}

impl Mark {
    pub fn new(name: &str) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        Ok(Self { _binding: bind(socket.as_fd(), name)?, _socket: socket })
    }

    pub fn exists(name: &str) -> bool {
        Socket::new(Domain::UNIX, Type::DGRAM, None).and_then(|it| connect_to(it, name)).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_free_again_once_its_socket_has_closed() {
        let name = format!("unisono-test-{}-{}", std::process::id(), "long".repeat(15));
        let (binding, listener) = listen_at(&name).unwrap();
        assert_eq!(listen_at(&name).err().unwrap().kind(), io::ErrorKind::AddrInUse);
        // As when its process is killed. Another test's child may hold a copy until it execs.
        let _never_dropped = std::mem::ManuallyDrop::new(binding);
        drop(listener);
        let mut tries = (0..1000).map(|_| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            Mark::new(&name)
        });
        let _mark = tries.find_map(Result::ok).unwrap();
        assert!(Mark::exists(&name) && !Mark::exists(&name[1..]));
    }
}
