//! An epoll.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::sys::Interest;

/// A set of descriptors, itself readable while any of them is ready. To close one removes it.
pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(CreateFlags::CLOEXEC)?))
    }

    /// `key` is below `usize::MAX`.
    pub fn add(&self, source: impl AsFd, key: usize, interest: Interest) -> io::Result<()> {
        let flags = match interest {
            Interest::Input => EventFlags::IN,
            Interest::Room => EventFlags::OUT,
        };
        Ok(epoll::add(&self.0, source, EventData::new_u64(key as u64), flags)?)
    }

    pub fn delete(&self, source: impl AsFd) -> io::Result<()> {
        Ok(epoll::delete(&self.0, source)?)
    }

    /// Stops being readable for the sake of descriptors that are ready no longer. An epoll does so itself.
    pub fn refresh(&self) {}

    /// Shows `visit` the keys of up to `MOST` that are ready. It does not wait.
    #[inline]
    pub fn for_each_ready<const MOST: usize>(&self, mut visit: impl FnMut(usize)) {
        let mut room = [MaybeUninit::uninit(); MOST];
        if let Ok((ready, _)) = epoll::wait(&self.0, &mut room, Some(&Timespec::default())) {
            ready.iter().for_each(|event| visit(event.data.u64() as usize));
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
