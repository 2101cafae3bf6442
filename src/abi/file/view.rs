//! Which bytes of a file a rank sees.

use std::sync::Arc;

use crate::abi::argument::Address;
use crate::abi::datatype::{BYTE, Datatype, Ingredient, Layout};
use crate::abi::failure::{Class, Result};
use crate::abi::handle::Handle;

/// A view's bytes end to end are its *stream*, and a position counts the elementary types in that.
pub struct View {
    pub displacement: u64,
    /// The elementary type, and the type that tiles the file.
    pub types: [Ingredient; 2],
    pub representation: Vec<u8>,
    pub is_external: bool,
    /// The bytes in the file of an elementary type.
    pub unit: u64,
    /// The runs of one tile. There are none if the file has no holes.
    runs: Vec<Run>,
    /// A tile's bytes in the stream, and in the file.
    size: u64,
    extent: u64,
}

#[derive(Clone, Copy)]
struct Run {
    in_stream: u64,
    in_tile: u64,
    len: u64,
}

impl View {
    pub fn of_bytes() -> Result<Self> {
        Self::new(0, [BYTE; 2], b"native".into(), false)
    }

    pub fn new(
        displacement: u64,
        types: [Handle<Datatype>; 2],
        representation: Vec<u8>,
        is_external: bool,
    ) -> Result<Self> {
        let (elementary, tile) = (types[0].committed()?, types[1].committed()?);
        if elementary.size == 0 || tile.size % elementary.size != 0 || tile.span.start < 0 {
            return Err(
                Class::Type.because("the file type must be made of elementary types, from 0 on")
            );
        }
        let has_holes = !(tile.is_dense(2) && tile.span.start == 0) || tile.size == 0;
        if is_external && has_holes && tile.external_size() != tile.size {
            let cause =
                "a file type with holes needs elements that have the same size in external32";
            return Err(Class::UnsupportedDatarep.because(cause));
        }
        Ok(Self {
            displacement,
            types: [Ingredient::of(types[0])?, Ingredient::of(types[1])?],
            representation,
            is_external,
            unit: if is_external { elementary.external_size() } else { elementary.size } as u64,
            runs: if has_holes { runs_of(tile)? } else { Vec::new() },
            size: tile.size as u64,
            extent: tile.extent().max(0) as u64,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    /// Where byte `at` of the stream is in the file, and how many follow it without a hole.
    pub fn locate(&self, at: u64) -> (u64, u64) {
        if self.runs.is_empty() {
            return (self.displacement.saturating_add(at), u64::MAX);
        }
        let (tile, within) = (at / self.size, at % self.size);
        let run = self.runs[self.runs.partition_point(|run| run.in_stream <= within) - 1];
        let (skipped, tile) = (within - run.in_stream, tile.saturating_mul(self.extent));
        (
            self.displacement.saturating_add(tile).saturating_add(run.in_tile + skipped),
            run.len - skipped,
        )
    }

    pub fn offset_of(&self, position: u64) -> u64 {
        self.locate(position.saturating_mul(self.unit)).0
    }

    /// The first position that lies past a file of `len` bytes.
    pub fn end(&self, len: u64) -> u64 {
        let (mut low, mut high) = (0, len);
        while low < high {
            let middle = low.midpoint(high);
            if self.offset_of(middle) < len { low = middle + 1 } else { high = middle }
        }
        low
    }
}

fn runs_of(tile: &Arc<Layout>) -> Result<Vec<Run>> {
    let (mut runs, mut in_stream) = (Vec::<Run>::new(), 0);
    tile.runs(Address(0), 1, &mut |found| {
        for step in (0..found.count as isize).filter(|_| found.len > 0) {
            let (in_tile, len) =
                (Address::of(found.start).offset(step * found.stride).0 as u64, found.len as u64);
            match runs.last_mut() {
                Some(last) if last.in_tile + last.len == in_tile => last.len += len,
                _ => runs.push(Run { in_stream, in_tile, len }),
            }
            in_stream += len;
        }
    });
    let is_sorted = runs.is_sorted_by_key(|run| run.in_tile);
    is_sorted
        .then_some(runs)
        .ok_or_else(|| Class::Type.because("a file type's displacements must not decrease"))
}
