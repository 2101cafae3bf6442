//! A socket pair that wakes its owner when rung, and tells the ringers when the owner is gone.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{self, RecvFlags};
use socket2::{Domain, Socket, Type};

use super::fork::CloseOnFork;
use super::socket::NO_SIGNAL;

/// The end that its owner sleeps on.
pub(crate) struct Chime {
    _not_inherited: CloseOnFork,
    socket: OwnedFd,
}

/// The end that others ring. It hangs up when the [`Chime`] closes.
pub(crate) struct Button(pub OwnedFd);

pub(crate) fn pair() -> io::Result<(Chime, Button)> {
    let (socket, button) = Socket::pair(Domain::UNIX, Type::STREAM, None)?;
    socket.set_nonblocking(true).and(button.set_nonblocking(true))?;
    let chime = Chime { _not_inherited: CloseOnFork::new(socket.as_fd()), socket: socket.into() };
    Ok((chime, Button(button.into())))
}

impl Chime {
    pub fn hang_up(&self) {
        // It fails only on a socket that is not connected.
        let _ = net::shutdown(&self.socket, net::Shutdown::Both);
    }

    /// Forgets the rings so far.
    pub fn silence(&self) {
        // Leftover bytes only cause one more wake-up.
        let _ = net::recv(&self.socket, &mut [0u8; 256], RecvFlags::DONTWAIT);
    }
}

impl AsFd for Chime {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Button {
    #[cold]
    pub fn press(&self) {
        // A full socket is ringing already, and a dead owner is noticed by the hang-up.
        let _ = net::send(&self.0, &[0], NO_SIGNAL | net::SendFlags::DONTWAIT);
    }
}
