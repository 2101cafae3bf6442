//! Lending C's buffers to the core: as they are if they have no gaps, and else as packed copies.

use std::sync::Arc;

use super::argument::Address;
use super::datatype::{Items, Layout};
use super::failure::{Class, Result};
use crate::buffer::Buffer;
use crate::region::Region;

/// What an operation must own while it runs, which for buffers without gaps is nothing. The regions
/// that it gives stay valid when it moves, until it is settled or dropped.
#[derive(Default)]
pub struct Loan(Option<Box<Staging>>);

#[derive(Default)]
struct Staging {
    kept: Vec<Box<dyn Send>>,
    output: Option<(Region, Vec<Landing>)>,
}

/// [`Items`] that outlast their call, and perhaps their datatype's handle.
struct Landing(Address, usize, Arc<Layout>);

/// The parts as one region, if they follow each other without gaps.
#[inline(always)]
pub fn unbroken(parts: &[Items]) -> Option<Region> {
    let (mut start, mut len) = (None, 0);
    for part in parts.iter().filter(|part| part.bytes() > 0) {
        let first = part.address.offset(part.layout.span.start);
        let follows = start.get_or_insert(first).offset(len as isize) == first;
        if !(follows && part.layout.is_dense(part.count)) {
            return None;
        }
        len += part.bytes();
    }
    // SAFETY: by C these bytes are the operation's until it has completed.
    Some(start.map_or(Region::EMPTY, |start| unsafe { Region::new(start.bytes(len)) }))
}

/// Refuses an input and an output that overlap.
#[inline(always)]
pub fn distinct(input: Region, output: Region) -> Result<(Region, Region)> {
    let [first, second] =
        [input, output].map(|it| it.as_ptr().addr()..it.as_ptr().addr() + it.len());
    if first.start.max(second.start) < first.end.min(second.end) {
        return Err(Class::Buffer.because("the send and receive buffers overlap: use MPI_IN_PLACE"));
    }
    Ok((input, output))
}

impl Loan {
    /// The parts end to end, to be read.
    #[inline(always)]
    pub fn input(&mut self, parts: &[Items]) -> Result<Region> {
        unbroken(parts).map_or_else(|| self.copy(parts), Ok)
    }

    /// Room for the parts end to end, which the operation fills.
    #[inline(always)]
    pub fn output(&mut self, parts: &[Items]) -> Result<Region> {
        unbroken(parts).map_or_else(|| self.room(parts).map(|room| self.land(room, parts)), Ok)
    }

    /// As [`output`](Self::output), for an operation that reads them too, or leaves some alone.
    #[inline(always)]
    pub fn update(&mut self, parts: &[Items]) -> Result<Region> {
        unbroken(parts).map_or_else(|| self.copy(parts).map(|copy| self.land(copy, parts)), Ok)
    }

    /// As [`input`](Self::input), for parts that the operation overwrites.
    #[inline(never)]
    pub fn copy(&mut self, parts: &[Items]) -> Result<Region> {
        let (copy, mut done) = (self.room(parts)?, 0);
        for part in parts {
            let packed = copy.slice(done..done + part.bytes());
            // SAFETY: by C the values are there.
            unsafe { part.layout.pack(part.address, part.count, packed) };
            done += packed.len();
        }
        Ok(copy)
    }

    /// Arbitrary bytes, as many as the parts have.
    #[inline(never)]
    pub fn room(&mut self, parts: &[Items]) -> Result<Region> {
        self.scratch(parts.iter().fold(0, |len: usize, part| len.saturating_add(part.bytes())))
    }

    pub fn scratch(&mut self, len: usize) -> Result<Region> {
        let buffer = Buffer::<u8>::for_overwrite(len)?;
        // SAFETY: the loan keeps the buffer, and never looks into it.
        let region = unsafe { buffer.region() };
        self.keep(buffer);
        Ok(region)
    }

    pub fn keep(&mut self, anything: impl Send + 'static) {
        self.0.get_or_insert_default().kept.push(Box::new(anything));
    }

    #[inline(never)]
    fn land(&mut self, packed: Region, parts: &[Items]) -> Region {
        let landings = parts.iter().map(|it| Landing(it.address, it.count, it.layout.clone()));
        self.0.get_or_insert_default().output = Some((packed, landings.collect()));
        packed
    }

    #[inline(always)]
    pub fn owns_nothing(&self) -> bool {
        self.0.is_none()
    }

    /// Ends the loan of an operation that has ended well.
    #[inline(always)]
    pub fn settle(self) {
        self.settle_first(usize::MAX);
    }

    /// The same, if it wrote only the first `bytes` of its output.
    #[inline(always)]
    pub fn settle_first(self, bytes: usize) {
        if let Some(staging) = self.0 {
            staging.unpack(bytes);
        }
    }
}

impl Staging {
    #[inline(never)]
    fn unpack(&self, bytes: usize) {
        let Some((packed, landings)) = &self.output else { return };
        let mut done = 0;
        for Landing(address, count, layout) in landings {
            let end = bytes.min(done + count * layout.size);
            // SAFETY: by C the room is there until the operation has completed, which is now.
            unsafe { layout.unpack(packed.slice(done..end), *address, *count) };
            done = end;
        }
    }
}
