//! Datatypes, and buffers that are described by them.

mod external;
mod layout;
mod predefined;
mod recipe;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub use layout::{Block, Layout};
pub use predefined::{Primitive, matching, pair_of};
pub use recipe::{Combiner, Ingredient, Recipe};

use super::argument::{Address, Array, Integer};
use super::attribute::Attributes;
use super::failure::{Class, Result};
use super::handle::{Handle, Object, object};

pub const BYTE: Handle<Datatype> = Handle::from_bits(0x247);

pub struct Datatype {
    pub layout: Arc<Layout>,
    /// `None` for a named one.
    pub recipe: Option<Arc<Recipe>>,
    pub attributes: Attributes,
    pub is_committed: AtomicBool,
    pub name: Mutex<Vec<u8>>,
}

impl Object for Datatype {
    object!(Datatype, Datatype, "datatype", null: 0x200, class: Type);

    #[inline(always)]
    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        Ok(predefined::ALL.get(handle.wrapping_sub(Self::NULL)).and_then(Option::as_ref))
    }
}

impl Datatype {
    pub fn new(layout: impl Into<Arc<Layout>>, recipe: Option<Arc<Recipe>>) -> Self {
        let (attributes, is_committed, name) = Default::default();
        Self { layout: layout.into(), recipe, attributes, is_committed, name }
    }
}

impl Handle<Datatype> {
    /// The layout of a datatype that is ready for communication.
    #[inline(always)]
    pub fn committed(self) -> Result<&'static Arc<Layout>> {
        let datatype = self.get()?;
        if !datatype.is_committed.load(Relaxed) {
            return Err(Class::Type.because("the datatype has not been committed"));
        }
        Ok(&datatype.layout)
    }
}

/// A buffer of C's: `count` values of one datatype. It must not outlast its call.
#[derive(Clone, Copy)]
pub struct Items {
    pub address: Address,
    pub count: usize,
    pub layout: &'static Arc<Layout>,
}

impl Items {
    #[inline(always)]
    pub fn new(address: Address, count: impl Integer, datatype: Handle<Datatype>) -> Result<Self> {
        Self::blocks(address, 1, count, datatype)
    }

    /// `blocks` times `count` values.
    #[inline(always)]
    pub fn blocks(
        address: Address,
        blocks: usize,
        count: impl Integer,
        datatype: Handle<Datatype>,
    ) -> Result<Self> {
        Self::counted(
            address,
            blocks.saturating_mul(count.length(Class::Count, "a count")?),
            datatype,
        )
    }

    #[inline(always)]
    pub fn counted(address: Address, count: usize, datatype: Handle<Datatype>) -> Result<Self> {
        let layout = if count == 0 && datatype.is_null() { BYTE } else { datatype }.committed()?;
        if layout.bytes_of(count)? > 0 && address.offset(layout.span.start).is_null() {
            return Err(Class::Buffer.because(match address {
                Address::IN_PLACE => "MPI_IN_PLACE is not allowed for this buffer",
                _ => "a buffer is a null pointer",
            }));
        }
        Ok(Self { address, count, layout })
    }

    /// The blocks of a `v` collective, whose displacements count extents.
    pub fn displaced<Count: Integer>(
        address: Address,
        blocks: usize,
        [counts, displacements]: [Array<Count>; 2],
        datatype: Handle<Datatype>,
    ) -> Result<Vec<Self>> {
        let block = |(&count, &displacement): (&Count, &Count)| {
            let extent = datatype.get().map_or(0, |datatype| datatype.layout.extent());
            let start = address.offset((displacement.into() as isize).wrapping_mul(extent));
            Self::new(if address == Address::IN_PLACE { address } else { start }, count, datatype)
        };
        counts.read(blocks)?.iter().zip(displacements.read(blocks)?).map(block).collect()
    }

    /// So many blocks of equal length.
    pub fn split(self, blocks: usize) -> Vec<Self> {
        let count = self.count / blocks.max(1);
        (0..blocks).map(|block| Self { count, ..self.shifted((block * count) as isize) }).collect()
    }

    /// The same, `extents` further on.
    pub fn shifted(self, extents: isize) -> Self {
        Self { address: self.address.offset(extents.wrapping_mul(self.layout.extent())), ..self }
    }

    /// Their length when packed.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.count * self.layout.size
    }
}
