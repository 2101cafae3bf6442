//! The part of a rank's segment that its neighbours write to: a header, and a ring for each.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::bell::Bell;
use super::chunk::Chunk;
use super::ready::ReadySet;
use super::ring::{Cell, Ring, Tail};
use super::{Card, TileCount};
use crate::buffer::pool::{Block, Claimant, Contents, Pool};
use crate::error::{Error, Result};
use crate::region::Region;
use crate::sys::cpu;
use crate::sys::doorbell::{self, Button, Chime};

/// The cells of all an inbox's rings together, unless each is down to the fewest.
const ALL_CELLS: usize = 4096;
const FEWEST_CELLS: usize = 16;
const MOST_CELLS: usize = 256;

#[repr(C, align(128))]
pub(super) struct Header {
    pub bell: Bell,
    /// The core on which its owner last gave way to others, plus one.
    pub core: AtomicU32,
    pub ready: ReadySet,
    /// This very field's address in its owner's process. Whoever reads the same number from that
    /// address has proved that it can read the owner's private memory.
    pub own_address: AtomicU64,
    /// The lowest of the cores that its owner may run on.
    pub first_core: AtomicU32,
    /// Set if some port may say that the owner is evicted.
    pub may_be_evicted: AtomicU32,
}

/// What an inbox holds for each neighbour, besides its cells.
#[repr(C)]
pub(super) struct Port {
    tail: Tail,
    pub tiles: TileCount,
    /// Set if the inbox's owner can read that neighbour's private memory.
    pub is_readable: AtomicU32,
    /// Set by that neighbour when it counts the owner as evicted.
    pub has_evicted: AtomicU32,
}

/// Somebody's inbox. Its references last as long as the mapping that it was found in.
#[derive(Clone, Copy)]
pub(super) struct Inbox {
    pub header: &'static Header,
    pub ports: &'static [Port],
    cells: &'static [Cell],
}

impl Inbox {
    fn ring_len(neighbours: usize) -> usize {
        (ALL_CELLS / neighbours.next_power_of_two()).clamp(FEWEST_CELLS, MOST_CELLS)
    }

    fn size(neighbours: usize) -> usize {
        let each = size_of::<Port>() + Self::ring_len(neighbours) * size_of::<Cell>();
        size_of::<Header>() + neighbours * each
    }

    /// `None` if no inbox can be at `offset`.
    ///
    /// # Safety
    /// `segment` stays mapped while the result is in use.
    pub unsafe fn find(segment: Region, offset: u64, neighbours: usize) -> Option<Self> {
        let offset = usize::try_from(offset).ok()?;
        let memory = segment.get(offset..offset.checked_add(Self::size(neighbours))?)?;
        let header = memory.as_ptr().cast::<Header>();
        // SAFETY: in bounds and aligned. All three types are made of atomics and `UnsafeCell`s,
        // for which any bytes are valid.
        header.is_aligned().then(|| unsafe {
            let ports = header.add(1).cast::<Port>();
            let cells = neighbours * Self::ring_len(neighbours);
            Self {
                header: &*header,
                ports: slice::from_raw_parts(ports, neighbours),
                cells: slice::from_raw_parts(ports.add(neighbours).cast(), cells),
            }
        })
    }

    /// The ring from the neighbour at `position`.
    pub fn ring(self, position: usize) -> Ring<'static> {
        let len = Self::ring_len(self.ports.len());
        Ring { cells: &self.cells[position * len..][..len], tail: &self.ports[position].tail }
    }
}

/// This rank's own inbox and doorbell, before it has met its neighbours.
pub(crate) struct Home {
    /// Whoever has its card may write to it.
    pub block: Arc<Block>,
    pub(super) chime: Chime,
    button: Button,
}

impl Home {
    /// `neighbours` counts the ranks on this host, this one included.
    pub fn new(neighbours: usize) -> Result<Self> {
        let pool = Pool::get_among(neighbours)?;
        let block = pool.allocate(Inbox::size(neighbours), Contents::Zeros, Claimant::Library)?;
        // SAFETY: the pool is never unmapped.
        let inbox = unsafe { Inbox::find(pool.whole(), block.offset(), neighbours) };
        let Header { own_address, first_core, .. } = inbox.expect("a block is aligned").header;
        own_address.store(own_address.as_ptr().addr() as u64, Relaxed);
        first_core.store(cpu::allowed().first().map_or(0, |&core| core as u32), Relaxed);
        if neighbours > 1 {
            Chunk::stock(pool)?;
        }
        let (chime, button) =
            doorbell::pair().map_err(|error| Error::io("make a doorbell", error))?;
        Ok(Self { block: Arc::new(block), chime, button })
    }

    pub fn card(&self) -> Result<Card> {
        let failed = |error| Error::io("duplicate a descriptor", error);
        Ok(Card {
            segment: Pool::get()?.file().try_clone_to_owned().map_err(failed)?,
            doorbell: self.button.0.try_clone().map_err(failed)?,
            inbox: self.block.offset(),
            pid: std::process::id(),
        })
    }
}
