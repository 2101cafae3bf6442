//! POSIX cannot look into a pipe, so what has been written counts as read.

use std::io;
use std::os::fd::AsFd;

pub(crate) const CAN_PEEK: bool = false;

pub(crate) fn peek(_pipe: impl AsFd, _buffer: &mut [u8]) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

pub(crate) fn wake_when_empty(_writer: impl AsFd) {}

pub(crate) fn unread(_writer: impl AsFd) -> usize {
    0
}
