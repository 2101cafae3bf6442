//! The private folder that holds a user's sockets.
//!
//! A socket's file outlives a process that is killed, so whoever binds another removes those that are
//! stale. A file also looks stale while it is being bound, so binders share a lock that removers take.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

pub(super) struct Folder(pub PathBuf);

impl Folder {
    /// It is not under `TMPDIR`, which is long on macOS and differs between logins.
    pub fn open() -> io::Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let path = PathBuf::from(format!("/tmp/unisono-{user}"));
        let made = DirBuilder::new().mode(0o700).create(&path);
        let found = fs::symlink_metadata(&path).map_err(|error| made.err().unwrap_or(error))?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            let cause = format!("{} is not a folder that only this user can enter", path.display());
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
        }
        Ok(Self(path))
    }

    pub fn bind(&self, bind: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let lock = File::open(&self.0)?;
        for entry in fs::read_dir(&self.0)?.flatten() {
            if entry.file_type().is_ok_and(|it| it.is_socket()) && is_stale(&entry.path()) {
                lock.lock()?;
                is_stale(&entry.path()).then(|| fs::remove_file(entry.path()));
                lock.unlock()?;
            }
        }
        lock.lock_shared()?;
        // To close it would not be enough, if another thread has just forked.
        bind().and(lock.unlock())
    }
}

/// A live listener is of the wrong type for a datagram, and so never sees this call.
fn is_stale(path: &Path) -> bool {
    let call = UnixDatagram::unbound().and_then(|socket| socket.connect(path));
    call.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
