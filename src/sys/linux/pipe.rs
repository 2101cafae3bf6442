//! Looking into pipes.

use std::io::{self, Read};
use std::os::fd::AsFd;

use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};

/// Whether [`peek`] can succeed.
pub(crate) const CAN_PEEK: bool = true;

/// Waits for bytes, and copies them but leaves them in the pipe.
pub(crate) fn peek(pipe: impl AsFd, buffer: &mut [u8]) -> io::Result<usize> {
    let (mut reader, writer) = io::pipe()?;
    let count = tee(pipe, writer, buffer.len(), SpliceFlags::empty())?;
    reader.read_exact(&mut buffer[..count]).map(|()| count)
}

/// A pipe of the least size has one buffer, so it wakes its writer just when it becomes empty.
pub(crate) fn wake_when_empty(writer: impl AsFd) {
    _ = fcntl_setpipe_size(writer, 1);
}

/// What has been written and not yet read, as far as the writer can tell.
pub(crate) fn unread(writer: impl AsFd) -> usize {
    rustix::io::ioctl_fionread(writer).unwrap_or(0) as usize
}
