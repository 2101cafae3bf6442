//! Another rank on this host: its memory, and the way to send it frames.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use super::Card;
use super::bell::Published;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::buffer::pool::Pool;
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::sys::doorbell::Button;
use crate::sys::memory::{self, Mapping};
use crate::wire::Frame;

pub(crate) struct Neighbour {
    pub world_rank: usize,
    pub(super) inbox: Inbox,
    pub(super) button: Button,
    pub(super) outbox: Mutex<Outbox>,
    segment: Region,
    /// The process whose private memory we may read, if we may.
    readable: Option<u32>,
    /// Keeps `inbox` and `segment` valid. A rank in our own process needs none.
    _mapping: Option<Mapping>,
}

impl Neighbour {
    /// `position` is ours among the `count` ranks of the host.
    pub(super) fn new(
        world_rank: usize,
        card: Card,
        (position, count): (usize, usize),
        single_copy: bool,
    ) -> Result<Self> {
        let pool = Pool::get()?;
        let failed =
            |error| Error::io(&format!("map the shared memory of rank {world_rank}"), error);
        let is_here = memory::is_same_file(&card.segment, pool.file()).map_err(failed)?;
        let mapping =
            (!is_here).then(|| Mapping::new(&card.segment)).transpose().map_err(failed)?;
        let segment = mapping.as_ref().map_or(pool.whole(), Mapping::whole);
        // SAFETY: the mapping is kept beside the inbox, and the pool is never unmapped.
        let inbox = unsafe { Inbox::find(segment, card.inbox, count) }.ok_or_else(|| {
            Error::new(ErrorKind::Protocol, format!("rank {world_rank} has no valid inbox"))
        })?;
        // SAFETY: each rank of the host has its own position, and meets this neighbour once.
        let producer = unsafe { inbox.rings[position].producer() };
        let readable = (single_copy && can_read(card.pid, inbox)).then_some(card.pid);
        let outbox = Mutex::new(Outbox::new(producer, pool));
        let button = Button(card.doorbell);
        Ok(Self { world_rank, inbox, button, outbox, segment, readable, _mapping: mapping })
    }

    /// The `len` bytes at `offset` in the neighbour's segment, if there are such.
    #[inline]
    pub fn memory(&self, offset: u64, len: usize) -> Option<Region> {
        self.segment.get(offset as usize..(offset as usize).checked_add(len)?)
    }

    /// The frame in a record from this neighbour, and its payload.
    #[inline(always)]
    pub(super) fn decode<'a>(&self, record: [&'a [u8]; 2]) -> Result<(Frame, &'a [u8])> {
        let (head, back) = match record {
            [[], whole] | [whole, []] => return Frame::decode(whole),
            [head, back] => (head, back),
        };
        let (frame, place) = Frame::decode(head)?;
        let Ok(offset) = place.try_into().map(u64::from_le_bytes) else { return Ok((frame, back)) };
        let payload = self.memory(offset, back.len()).ok_or_else(|| {
            Error::new(ErrorKind::Protocol, "a payload outside its sender's shared memory")
        })?;
        // SAFETY: it is in bounds, and its sender leaves it alone for as long as it does the back.
        Ok((frame, unsafe { std::slice::from_raw_parts(payload.as_ptr(), payload.len()) }))
    }

    /// Whether none of the neighbour's callers has been at work lately.
    pub fn is_away(&self) -> bool {
        self.inbox.header.bell.is_armed()
    }

    /// Where the neighbour was when it last found its core crowded.
    #[inline]
    pub fn core(&self) -> Option<u32> {
        self.inbox.header.core.load(Relaxed).checked_sub(1)
    }

    #[cfg(feature = "cli")]
    pub fn is_readable(&self) -> bool {
        self.readable.is_some()
    }

    /// Copies from the neighbour's private memory. False if the system refuses.
    pub fn read_private(&self, address: u64, into: Region) -> bool {
        self.readable.is_some_and(|pid| memory::read_process(pid, address, into).is_ok())
    }

    /// Wakes the neighbour if it sleeps.
    #[inline(always)]
    pub fn notify(&self, published: Published) {
        if self.inbox.header.bell.needs_ringing(published) {
            self.button.press();
        }
    }
}

/// Yama, seccomp and pid namespaces can each rule out `process_vm_readv`, so try it.
fn can_read(pid: u32, inbox: Inbox) -> bool {
    let address = inbox.header.own_address.load(Relaxed);
    let mut found = [0u64];
    // SAFETY: the region is used only in this call, while `found` is left alone.
    let into = unsafe { Region::new(&raw mut found[..]) };
    memory::read_process(pid, address, into).is_ok() && found == [address]
}
