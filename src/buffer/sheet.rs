//! Shared memory for data that one core writes and another reads next.
//!
//! To write to a line that another core's private cache holds takes three or four times as long as
//! to write to one that has left it. So such data never goes where it went last time: it is cut from
//! a *sheet*, and a used sheet rests until others have had their turn.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::pool::{Block, Claimant, Contents, Pool};
use crate::error::Result;
use crate::region::Region;
use crate::sys::processor::Processor;
use crate::sys::{copy, memory};

const SHEET_BYTES: usize = 64 << 10;
const LINE: usize = 64;

/// Oldest first.
static RESTING: Mutex<VecDeque<Block>> = Mutex::new(VecDeque::new());

fn resting_sheets() -> usize {
    match Processor::here() {
        // There a long rest only crowds the users' data out of the cache, which costs a tenth.
        Processor::IceLakeXeon => 4,
        // As many as fill a second-level cache of 1 MiB.
        Processor::SkylakeXeon | Processor::Other => 16,
    }
}

pub(crate) struct Sheet {
    /// `None` only while it is dropped.
    block: Option<Block>,
    /// What has not been cut off yet.
    rest: Region,
}

impl Sheet {
    /// A sheet with room for at least `bytes`.
    pub fn new(pool: &'static Pool, bytes: usize) -> Result<Self> {
        let mut resting = RESTING.lock().unwrap();
        let has_rested = bytes <= SHEET_BYTES && resting.len() >= resting_sheets();
        let rested = if has_rested { resting.pop_front() } else { None };
        drop(resting);
        let block = rested.map_or_else(|| Self::fresh(pool, bytes), Ok)?;
        Ok(Self { rest: block.region(), block: Some(block) })
    }

    #[cold]
    fn fresh(pool: &'static Pool, bytes: usize) -> Result<Block> {
        let block = pool.allocate(bytes.max(SHEET_BYTES), Contents::Any, Claimant::Library)?;
        // Or else every piece would cost its writer and each of its readers a page fault.
        memory::populate(block.region().slice(0..SHEET_BYTES));
        Ok(block)
    }

    /// The next `bytes`, if there is room. They must not outlive the sheet.
    #[inline]
    pub fn cut(&mut self, bytes: usize) -> Option<Region> {
        let piece = self.rest.get(0..bytes)?;
        self.rest = self.rest.slice(bytes.next_multiple_of(LINE)..self.rest.len());
        Some(piece)
    }

    /// Gets the next `bytes` ready to be published, if there is room.
    #[inline]
    pub fn prepare(&self, bytes: usize) {
        if let Some(piece) = self.rest.get(0..bytes) {
            copy::prepare_to_publish(piece.as_ptr(), bytes);
        }
    }
}

impl Drop for Sheet {
    fn drop(&mut self) {
        let mut resting = RESTING.lock().unwrap();
        if resting.len() < 2 * resting_sheets() {
            resting.extend(self.block.take_if(|block| block.region().len() == SHEET_BYTES));
        }
    }
}
