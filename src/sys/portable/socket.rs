//! Sockets with paths, in a folder that only their user can enter.

use std::hash::{BuildHasher, RandomState};
use std::net::UdpSocket;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::{fs, io};

use ring::digest::{SHA256, digest};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{self, RecvFlags, SocketAddrUnix};

use super::folder::Folder;
use crate::sys::socket::Peer;

pub(crate) const RECEIVE: RecvFlags = RecvFlags::empty();

pub(crate) fn adopt(descriptor: OwnedFd) -> OwnedFd {
    // It fails only for a descriptor that is not open.
    _ = fcntl_setfd(&descriptor, FdFlags::CLOEXEC);
    descriptor
}

pub(crate) struct Binding(PathBuf);

impl Drop for Binding {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.0);
    }
}

/// A digest, since macOS allows a path 104 bytes, and a name may hold a slash.
fn path_of(folder: &Folder, name: &str) -> PathBuf {
    let digest = digest(&SHA256, name.as_bytes());
    folder.0.join(String::from_iter(digest.as_ref()[..16].iter().map(|it| format!("{it:02x}"))))
}

pub(crate) fn address(name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(path_of(&Folder::open()?, name))?)
}

pub(crate) fn bind(socket: BorrowedFd<'_>, name: &str) -> io::Result<Binding> {
    let folder = Folder::open()?;
    let path = path_of(&folder, name);
    folder.bind(|| Ok(net::bind(socket, &SocketAddrUnix::new(&path)?)?))?;
    Ok(Binding(path))
}

/// A random word, kept as the target of a link because that is made in one step.
pub(crate) fn host_identity() -> io::Result<String> {
    let link = Folder::open()?.0.join("host");
    _ = std::os::unix::fs::symlink(format!("{:016x}", RandomState::new().hash_one(0)), &link);
    Ok(fs::read_link(link)?.display().to_string())
}

/// No other user can reach the folder.
pub(crate) fn peer_of(_socket: BorrowedFd<'_>) -> io::Result<Peer> {
    Ok(Peer { user: rustix::process::geteuid().as_raw(), process: 0 })
}

pub(crate) fn route_mtu(_socket: &UdpSocket) -> Option<usize> {
    None
}

pub(crate) fn granted_buffer(reported: usize) -> usize {
    reported
}

/// macOS counts an eighth more against its limit.
#[cfg(feature = "cli")]
pub(crate) fn buffer_setting(bytes: usize) -> String {
    format!("kern.ipc.maxsockbuf={}", 2 * bytes)
}
