//! Whatever the system polls with: on macOS, a kqueue.

use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use polling::{Event, Events, PollMode};

use crate::sys::Interest;

pub(crate) struct Poller(polling::Poller);

impl Poller {
    pub fn new() -> io::Result<Self> {
        polling::Poller::new().map(Self)
    }

    pub fn add(&self, source: impl AsFd, key: usize, interest: Interest) -> io::Result<()> {
        let event = match interest {
            Interest::Input => Event::readable(key),
            Interest::Room => Event::writable(key),
        };
        // The crate may remember a closed descriptor that had this number.
        _ = self.delete(&source);
        // SAFETY: the crate asks for a `delete` before the source closes. But epoll and kqueue both
        // forget a descriptor that is closed, and only keys come back, so no closed one is used.
        unsafe { self.0.add_with_mode(&source.as_fd(), event, PollMode::Level) }
    }

    pub fn delete(&self, source: impl AsFd) -> io::Result<()> {
        self.0.delete(source)
    }

    /// A kqueue counts an event that has passed, until it is asked for its events.
    pub fn refresh(&self) {
        self.for_each_ready::<8>(drop);
    }

    pub fn for_each_ready<const MOST: usize>(&self, visit: impl FnMut(usize)) {
        let mut events = Events::with_capacity(const { NonZeroUsize::new(MOST).unwrap() });
        if self.0.wait(&mut events, Some(Duration::ZERO)).is_ok() {
            events.iter().map(|event| event.key).for_each(visit);
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
