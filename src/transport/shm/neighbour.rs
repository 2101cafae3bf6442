//! Another rank on this host: its memory and its doorbell.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::Card;
use super::bell::Published;
use super::inbox::Inbox;
use super::ring::Record;
use crate::buffer::pool::Pool;
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::sys::doorbell::Button;
use crate::sys::memory::{self, Lease, Mapping};
use crate::wire::{Frame, MAX_PAYLOAD};

pub(crate) struct Neighbour {
    pub world_rank: usize,
    pub(super) inbox: Inbox,
    pub(super) button: Button,
    #[cfg(test)]
    pub times_rung: std::sync::atomic::AtomicUsize,
    segment: Region,
    /// The process whose private memory we may read, if we may.
    readable: Option<u32>,
    /// Keeps `inbox` and `segment` valid. A rank in our own process needs none.
    _mapping: Option<Arc<Mapping>>,
    lease: Mutex<Option<Arc<Lease>>>,
}

impl Neighbour {
    /// The host has `count` ranks.
    pub(super) fn new(
        world_rank: usize,
        card: Card,
        count: usize,
        single_copy: bool,
    ) -> Result<Self> {
        let pool = Pool::get()?;
        let failed =
            |error| Error::io(&format!("map the shared memory of rank {world_rank}"), error);
        let is_here = memory::is_same_segment(&card.segment, pool.file()).map_err(failed)?;
        let lease = (!is_here).then(|| Lease::of(&card.segment)).transpose().map_err(failed)?;
        let mapping = lease.as_ref().map(|lease| lease.0.clone());
        let segment = mapping.as_deref().map_or(pool.whole(), Mapping::whole);
        // SAFETY: the mapping is kept beside the inbox, and the pool is never unmapped.
        let inbox = unsafe { Inbox::find(segment, card.inbox, count) }.ok_or_else(|| {
            Error::new(ErrorKind::Protocol, format!("rank {world_rank} has no valid inbox"))
        })?;
        let readable = (single_copy && can_read(card.pid, inbox)).then_some(card.pid);
        let button = Button(card.doorbell);
        Ok(Self {
            #[cfg(test)]
            times_rung: Default::default(),
            world_rank,
            inbox,
            button,
            segment,
            readable,
            _mapping: mapping,
            lease: Mutex::new(lease),
        })
    }

    /// The `len` bytes at `offset` in the neighbour's segment, if there are such.
    #[inline]
    pub fn memory(&self, offset: u64, len: usize) -> Option<Region> {
        self.segment.get(offset as usize..(offset as usize).checked_add(len)?)
    }

    /// The frame in a record from this neighbour, and its payload.
    #[inline]
    pub(super) fn decode<'a>(&self, record: Record<'a>) -> Result<(Frame, &'a [u8])> {
        if record.fragment_len == 0 {
            return Frame::decode(record.bytes);
        }
        let found = record.bytes.split_last_chunk().and_then(|(head, &offset)| {
            Some((head, self.memory(u64::from_le_bytes(offset), record.fragment_len)?))
        });
        let (head, fragment) =
            found.filter(|(_, it)| it.len() <= MAX_PAYLOAD).ok_or_else(|| {
                Error::new(ErrorKind::Protocol, "a fragment outside its sender's shared memory")
            })?;
        // SAFETY: it is in bounds, and by invariant Q it is ours for as long as the record is.
        let fragment = unsafe { std::slice::from_raw_parts(fragment.as_ptr(), fragment.len()) };
        if head.is_empty() {
            Frame::decode(fragment)
        } else {
            Ok((Frame::decode(head)?.0, fragment))
        }
    }

    /// While this is held, the neighbour's memory stays readable, whatever becomes of either rank.
    pub fn lease(&self) -> Option<Arc<Lease>> {
        self.lease.lock().unwrap().clone()
    }

    /// Only once the neighbour has been buried, or this rank has stopped.
    pub fn take_lease(&self) -> Option<Arc<Lease>> {
        self.lease.lock().unwrap().take()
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

    pub fn is_readable(&self) -> bool {
        self.readable.is_some()
    }

    /// Copies from the neighbour's private memory. False if the system refuses.
    pub fn read_private(&self, address: u64, into: Region) -> bool {
        self.readable.is_some_and(|pid| memory::read_process(pid, address, into).is_ok())
    }

    /// Wakes the neighbour if it sleeps.
    #[inline]
    pub fn notify(&self, published: Published) {
        if self.inbox.header.bell.needs_ringing(published) {
            #[cfg(test)]
            self.times_rung.fetch_add(1, Relaxed);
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
