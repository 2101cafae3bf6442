//! Where a datatype's bytes are, and how to pack them.

use std::ops::Range;
use std::sync::Arc;

use super::Primitive;
use super::external::External;
use crate::abi::argument::Address;
use crate::abi::failure::{Class, Failure, Result};
use crate::region::Region;
use crate::strided::{Direction, Runs};

/// `repeats` runs of `len` values each, the first at `offset` and each `stride` bytes after the last.
pub struct Block {
    pub offset: isize,
    pub len: usize,
    pub repeats: usize,
    pub stride: isize,
    pub of: Arc<Layout>,
}

/// A type map, as a tree whose size is that of the calls that made it.
pub struct Layout {
    /// The bytes of data in one value.
    pub size: usize,
    /// The lower and upper bound, whose distance is the extent.
    pub bounds: Range<isize>,
    /// From the lowest byte of data to the highest.
    pub span: Range<isize>,
    /// What every element is, if they are all alike.
    pub primitive: Option<Primitive>,
    /// Whether the bounds were set by hand, in which case they override those of the data.
    is_resized: bool,
    /// Whether one value is the same bytes as its packed form.
    is_solid: bool,
    align: usize,
    /// The number of basic elements in one value.
    elements: usize,
    /// For a basic type.
    pub(super) external: Option<External>,
    /// Empty for a basic type.
    blocks: Vec<Block>,
}

impl Block {
    pub fn new(offset: isize, len: usize, of: &Arc<Layout>) -> Self {
        Self { offset, len, repeats: 1, stride: 0, of: of.clone() }
    }

    /// Stretches a range of the first value over all of them.
    fn stretch(&self, first: &Range<isize>) -> Option<Range<isize>> {
        let mut range =
            first.start.checked_add(self.offset)?..first.end.checked_add(self.offset)?;
        for (count, step) in [(self.len, self.of.extent()), (self.repeats, self.stride)] {
            let reach = step.checked_mul(count as isize - 1)?;
            range = range.start.checked_add(reach.min(0))?..range.end.checked_add(reach.max(0))?;
        }
        Some(range)
    }

    fn values(&self) -> usize {
        self.len * self.repeats
    }

    fn is_solid(&self) -> bool {
        self.of.is_dense(self.len)
            && (self.repeats == 1 || self.stride == (self.len * self.of.size) as isize)
    }
}

pub fn too_large() -> Failure {
    Class::Count.because("the datatype or the buffer is larger than any memory")
}

/// The least range that holds them all, unless its length overflows.
fn hull(mut ranges: impl Iterator<Item = Option<Range<isize>>>) -> Option<Range<isize>> {
    let first = ranges.next().unwrap_or(Some(0..0))?;
    let widen = |all: Range<isize>, next: Option<Range<isize>>| {
        next.map(|next| all.start.min(next.start)..all.end.max(next.end))
    };
    ranges.try_fold(first, widen).filter(|all| all.end.checked_sub(all.start).is_some())
}

impl Layout {
    pub(super) fn basic(
        size: usize,
        align: usize,
        primitive: Option<Primitive>,
        external: External,
    ) -> Self {
        let (bounds, blocks) = (0..size as isize, Vec::new());
        let (span, is_resized, is_solid) = (bounds.clone(), false, true);
        Self {
            size,
            bounds,
            span,
            primitive,
            is_resized,
            is_solid,
            align,
            elements: 1,
            external: Some(external),
            blocks,
        }
    }

    pub fn of(blocks: impl IntoIterator<Item = Block>) -> Result<Self> {
        let blocks = blocks.into_iter().filter(|block| block.len > 0 && block.repeats > 0);
        Self::measure(blocks.collect()).ok_or_else(too_large)
    }

    fn measure(mut blocks: Vec<Block>) -> Option<Self> {
        let is_resized = blocks.iter().any(|block| block.of.is_resized);
        let bounding = blocks.iter().filter(|block| block.of.is_resized == is_resized);
        let bounds = hull(bounding.map(|block| block.stretch(&block.of.bounds)))?;

        blocks.retain(|block| block.of.size > 0);
        let add = |size: usize, block: &Block| {
            size.checked_add(block.values().checked_mul(block.of.size)?)
        };
        let size = blocks.iter().try_fold(0, add).filter(|&size| size <= isize::MAX as usize)?;
        let spans: Option<Vec<_>> = blocks.iter().map(|it| it.stretch(&it.of.span)).collect();
        let spans = spans?;
        let primitive = blocks.first().and_then(|first| first.of.primitive);
        Some(Self {
            size,
            bounds,
            span: hull(spans.iter().cloned().map(Some))?,
            primitive: primitive.filter(|_| blocks.iter().all(|it| it.of.primitive == primitive)),
            is_resized,
            is_solid: blocks.iter().all(Block::is_solid)
                && spans.windows(2).all(|pair| pair[0].end == pair[1].start),
            align: blocks.iter().map(|block| block.of.align).max().unwrap_or(1),
            elements: blocks.iter().map(|block| block.values() * block.of.elements).sum(),
            external: None,
            blocks,
        })
    }

    /// Rounds the extent up, as a C compiler does a struct's size.
    pub fn padded(mut self) -> Result<Self> {
        if !self.is_resized {
            let padding = self.extent().wrapping_neg().rem_euclid(self.align as isize);
            self.bounds.end = self.bounds.end.checked_add(padding).ok_or_else(too_large)?;
        }
        Ok(self)
    }

    pub fn resized(self, lower: isize, extent: isize) -> Result<Self> {
        let bounds = lower..lower.checked_add(extent).ok_or_else(too_large)?;
        Ok(Self { bounds, is_resized: true, ..self })
    }

    #[inline(always)]
    pub fn extent(&self) -> isize {
        self.bounds.end.wrapping_sub(self.bounds.start)
    }

    /// The bytes in `count` extents.
    pub fn extents(&self, count: isize) -> Result<isize> {
        self.extent().checked_mul(count).ok_or_else(too_large)
    }

    /// The packed length of `count` values.
    #[inline(always)]
    pub fn bytes_of(&self, count: usize) -> Result<usize> {
        let bytes = self.size.checked_mul(count).filter(|&bytes| bytes <= isize::MAX as usize);
        bytes.ok_or_else(too_large)
    }

    /// Whether `count` values are the same bytes as their packed form.
    #[inline(always)]
    pub fn is_dense(&self, count: usize) -> bool {
        self.is_solid && (self.extent() == self.size as isize || count <= 1 || self.size == 0)
    }

    /// From the lowest byte of `count` values to the highest. There is at least one.
    pub fn span_of(self: &Arc<Self>, count: usize) -> Result<Range<isize>> {
        Block::new(0, count, self).stretch(&self.span).ok_or_else(too_large)
    }

    /// The basic elements in so many packed bytes, unless these end within one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let Some(values) = bytes.checked_div(self.size) else { return (bytes == 0).then_some(0) };
        let (mut elements, mut rest) = (values * self.elements, bytes % self.size);
        for block in &self.blocks {
            let taken = rest.min(block.values() * block.of.size);
            elements += block.of.elements_in(taken)?;
            rest -= taken;
        }
        (rest == 0).then_some(elements)
    }

    /// The packed bytes of so many basic elements.
    pub fn bytes_in(&self, elements: usize) -> usize {
        let Some(values) = elements.checked_div(self.elements) else { return 0 };
        let (mut bytes, mut rest) = (values.saturating_mul(self.size), elements % self.elements);
        for block in &self.blocks {
            let taken = rest.min(block.values() * block.of.elements);
            (bytes, rest) = (bytes.saturating_add(block.of.bytes_in(taken)), rest - taken);
        }
        bytes
    }

    /// What one value is made of, in packed order.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&Self, usize)> {
        self.blocks.iter().map(|block| (&*block.of, block.values()))
    }

    /// Shows `visit` the unbroken runs of `count` values, in packed order.
    pub fn runs(&self, at: Address, count: usize, visit: &mut impl FnMut(Runs)) {
        let runs = |at: Address, len, count, stride| Runs {
            start: at.bytes(0).cast(),
            len,
            count,
            stride,
        };
        if self.is_dense(count) {
            return visit(runs(at.offset(self.span.start), count * self.size, 1, 0));
        } else if self.is_solid {
            return visit(runs(at.offset(self.span.start), self.size, count, self.extent()));
        }
        for index in 0..count as isize {
            let value = at.offset(index.wrapping_mul(self.extent()));
            for Block { offset, len, repeats, stride, of } in &self.blocks {
                let first = value.offset(*offset);
                if of.is_dense(*len) {
                    visit(runs(first.offset(of.span.start), len * of.size, *repeats, *stride));
                    continue;
                }
                for repeat in 0..*repeats as isize {
                    of.runs(first.offset(repeat * stride), *len, visit);
                }
            }
        }
    }

    /// # Safety
    /// There are `count` values at `from`.
    pub unsafe fn pack(&self, from: Address, count: usize, mut packed: Region) {
        // SAFETY: the caller's promise.
        self.runs(from, count, &mut |runs| packed = unsafe { runs.copy(Direction::Pack, packed) });
    }

    /// `packed` may end early, even within a value.
    ///
    /// # Safety
    /// There is room for `count` values at `to`.
    pub unsafe fn unpack(&self, mut packed: Region, to: Address, count: usize) {
        let count = count.min(packed.len().div_ceil(self.size.max(1)));
        // SAFETY: the caller's promise.
        self.runs(to, count, &mut |runs| packed = unsafe { runs.copy(Direction::Unpack, packed) });
    }
}
