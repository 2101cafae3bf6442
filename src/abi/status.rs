//! `MPI_Status`.

use std::ffi::c_int;

use super::argument::Argument;
use super::constants::{ANY_SOURCE, ANY_TAG, PROC_NULL};
use crate::protocol::Envelope;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    /// The first of five integers that are the library's own.
    pub is_cancelled: c_int,
    bytes: [u32; 2],
    unused: [c_int; 2],
}

impl Status {
    pub const EMPTY: Self = Self::new(ANY_SOURCE, ANY_TAG, 0);
    pub const FROM_NOBODY: Self = Self::new(PROC_NULL, ANY_TAG, 0);
    pub const CANCELLED: Self = Self { is_cancelled: 1, ..Self::EMPTY };

    #[inline(always)]
    pub const fn new(source: c_int, tag: c_int, bytes: usize) -> Self {
        let bytes = [bytes as u32, (bytes >> 32) as u32];
        Self { source, tag, error: 0, is_cancelled: 0, bytes, unused: [0; 2] }
    }

    #[inline(always)]
    pub fn of(envelope: &Envelope, first_peer: usize) -> Self {
        Self::new(
            envelope.source.wrapping_sub(first_peer) as c_int,
            envelope.tag() as c_int,
            envelope.len,
        )
    }

    pub fn with_bytes(self, bytes: usize) -> Self {
        Self { bytes: Self::new(0, 0, bytes).bytes, ..self }
    }

    pub fn bytes(self) -> usize {
        self.bytes[0] as usize | (self.bytes[1] as usize) << 32
    }
}

/// Room for one status or for an array of them, or null if the caller wants none.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Statuses(*mut Status);

impl Argument for Statuses {}

impl Statuses {
    /// The room for status number `index`, which the call's arguments must cover.
    #[inline(always)]
    pub fn at(self, index: usize) -> Self {
        if self.0.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    /// Leaves the error field alone, as the standard asks.
    #[inline(always)]
    pub fn put(self, status: Status) {
        // SAFETY: by C it is null or points to room for a status.
        if let Some(room) = unsafe { self.0.as_mut() } {
            *room = Status { error: room.error, ..status };
        }
    }

    /// For a request that is null or inactive.
    pub fn put_empty(self) {
        self.put(Status::EMPTY);
        self.put_error(0);
    }

    pub fn put_error(self, code: c_int) {
        // SAFETY: as in `put`.
        if let Some(room) = unsafe { self.0.as_mut() } {
            room.error = code;
        }
    }
}
