//! Datatypes, and buffers that are described by them.

mod layout;
mod predefined;

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

pub use layout::{Block, Layout};
pub use predefined::Primitive;

use super::argument::{Address, Array, natural};
use super::failure::{Class, Result};
use super::handle::{Handle, Object, object};

pub const BYTE: Handle<Datatype> = Handle::from_bits(0x247);

pub struct Datatype {
    pub layout: Arc<Layout>,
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
    pub fn new(layout: impl Into<Arc<Layout>>) -> Self {
        Self { layout: layout.into(), is_committed: false.into(), name: Mutex::default() }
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
    pub fn new(address: Address, count: c_int, datatype: Handle<Datatype>) -> Result<Self> {
        Self::blocks(address, 1, count, datatype)
    }

    /// `blocks` times `count` values.
    #[inline(always)]
    pub fn blocks(
        address: Address,
        blocks: usize,
        count: c_int,
        datatype: Handle<Datatype>,
    ) -> Result<Self> {
        Self::counted(address, blocks * natural(count, Class::Count, "a count")?, datatype)
    }

    #[inline(always)]
    pub fn counted(address: Address, count: usize, datatype: Handle<Datatype>) -> Result<Self> {
        let layout = datatype.committed()?;
        if layout.bytes_of(count)? > 0 && address.offset(layout.span.start).is_null() {
            return Err(Class::Buffer.because(match address {
                Address::IN_PLACE => "MPI_IN_PLACE is not allowed for this buffer",
                _ => "a buffer is a null pointer",
            }));
        }
        Ok(Self { address, count, layout })
    }

    /// The blocks of a `v` collective, whose displacements count extents.
    pub fn displaced(
        address: Address,
        blocks: usize,
        [counts, displacements]: [Array<c_int>; 2],
        datatype: Handle<Datatype>,
    ) -> Result<Vec<Self>> {
        let block = |(&count, &displacement)| {
            Self::new(address, count, datatype).map(|items| items.shifted(displacement as isize))
        };
        counts.read(blocks)?.iter().zip(displacements.read(blocks)?).map(block).collect()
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
