//! The frames for one peer on one lane, from `send` until the kernel has them.

use std::io::{self, Write};
use std::net::TcpStream;

use super::connector::Link;
use crate::transport::net::framing::prefix;
use crate::wire::{Body, Frame};

/// An idle outbox keeps no larger buffer than this.
const KEPT: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Outbox {
    link: Option<Link>,
    /// Records, or plain frames until there is a link.
    bytes: Vec<u8>,
    written: usize,
    /// Nothing follows a goodbye.
    is_sealed: bool,
    /// Whether the socket is full, and the poller waits for room in it.
    pub is_blocked: bool,
}

impl Outbox {
    pub fn socket(&self) -> Option<&TcpStream> {
        self.link.as_ref().map(|link| &link.socket)
    }

    pub fn unwritten(&self) -> usize {
        self.bytes.len() - self.written
    }

    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn connect(&mut self, mut link: Link) {
        let frames = std::mem::take(&mut self.bytes);
        link.session.write(&mut self.bytes, &frames);
        self.link = Some(link);
    }

    /// `spare` is an empty buffer that all outboxes share.
    pub fn push(&mut self, frame: &Frame, payload: &[u8], spare: &mut Vec<u8>) {
        if self.is_sealed {
            return;
        }
        self.is_sealed = frame.body == Body::Goodbye;
        if self.bytes.is_empty() && self.bytes.capacity() < spare.capacity() {
            std::mem::swap(&mut self.bytes, spare);
        }
        let head = frame.encode();
        for part in [&prefix(head.as_bytes().len(), payload.len()), head.as_bytes(), payload] {
            match &mut self.link {
                Some(link) => link.session.write(&mut self.bytes, part),
                None => self.bytes.extend_from_slice(part),
            }
        }
    }

    /// False if the socket is full.
    pub fn write(&mut self, spare: &mut Vec<u8>) -> io::Result<bool> {
        let Some(Link { socket, session }) = &mut self.link else { return Ok(true) };
        session.seal(&mut self.bytes);
        let end = self.bytes.len();
        if self.written < end {
            match socket.write(&self.bytes[self.written..end]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        let is_done = self.written == end;
        if 2 * self.written >= self.bytes.len() {
            self.bytes.drain(..std::mem::take(&mut self.written));
        }
        if self.bytes.is_empty() && self.bytes.capacity() > KEPT {
            *spare = std::mem::take(&mut self.bytes);
        }
        Ok(is_done)
    }
}
