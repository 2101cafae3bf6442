//! The part of a rank's segment that its neighbours write to: a header, then a ring for each,
//! and then a count of tiles for each.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::bell::Bell;
use super::{Card, TileCount, ring};
use crate::buffer::pool::{Block, Claimant, Contents, Pool};
use crate::error::{Error, Result};
use crate::region::Region;
use crate::sys::doorbell::{self, Button, Chime};
use crate::wire::MAX_PAYLOAD;

const CELLS: usize = 256;
const BYTES: usize = 4 * MAX_PAYLOAD;
pub(super) type Ring = ring::Ring<CELLS, BYTES>;
pub(super) type Producer = ring::Producer<'static, CELLS, BYTES>;
pub(super) type Consumer = ring::Consumer<'static, CELLS, BYTES>;

#[repr(C, align(128))]
pub(super) struct Header {
    pub bell: Bell,
    /// The core on which its owner last gave way to others, plus one.
    pub core: AtomicU32,
    /// This very field's address in its owner's process. Whoever reads the same number from that
    /// address has proved that it can read the owner's private memory.
    pub own_address: AtomicU64,
}

/// Somebody's inbox. Its references last as long as the mapping that it was found in.
#[derive(Clone, Copy)]
pub(super) struct Inbox {
    pub header: &'static Header,
    pub rings: &'static [Ring],
    pub tile_counts: &'static [TileCount],
}

impl Inbox {
    fn size(neighbours: usize) -> usize {
        size_of::<Header>() + neighbours * (size_of::<Ring>() + size_of::<TileCount>())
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
            let rings = header.add(1).cast::<Ring>();
            Self {
                header: &*header,
                rings: slice::from_raw_parts(rings, neighbours),
                tile_counts: slice::from_raw_parts(rings.add(neighbours).cast(), neighbours),
            }
        })
    }
}

/// This rank's own inbox and doorbell, before it has met its neighbours.
pub(crate) struct Home {
    pub(super) block: Block,
    pub(super) chime: Chime,
    button: Button,
}

impl Home {
    /// `neighbours` counts the ranks on this host, this one included.
    pub fn new(neighbours: usize) -> Result<Self> {
        let pool = Pool::get()?;
        let block = pool.allocate(Inbox::size(neighbours), Contents::Zeros, Claimant::Library)?;
        // SAFETY: the pool is never unmapped.
        let inbox = unsafe { Inbox::find(pool.whole(), block.offset(), neighbours) };
        let own_address = &inbox.expect("a block is aligned").header.own_address;
        own_address.store(own_address.as_ptr().addr() as u64, Relaxed);
        let (chime, button) = doorbell::pair()?;
        Ok(Self { block, chime, button })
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
