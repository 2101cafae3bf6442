//! Both ends of a doorbell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use crate::sys::doorbell::{self, Button, Chime};

pub(crate) struct Flag(Chime, Button);

impl Flag {
    pub fn new() -> io::Result<Self> {
        doorbell::pair().map(|(chime, button)| Self(chime, button))
    }

    pub fn raise(&self) {
        self.1.press();
    }

    pub fn lower(&self) {
        self.0.silence();
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
