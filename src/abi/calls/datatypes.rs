//! Making datatypes, asking about them, and packing by hand.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::datatype::{BYTE, Block, Layout};
use crate::region::Region;

type New = Out<Handle<Datatype>>;

fn layout_of(datatype: Handle<Datatype>) -> Result<&'static Arc<Layout>> {
    Ok(&datatype.get()?.layout)
}

fn count_of(count: c_int) -> Result<usize> {
    natural(count, Class::Count, "the count")
}

fn block(offset: isize, len: c_int, of: Handle<Datatype>) -> Result<Block> {
    Ok(Block::new(offset, natural(len, Class::Arg, "a block's length")?, layout_of(of)?))
}

fn strided(count: c_int, len: c_int, stride: isize, old: Handle<Datatype>, new: New) -> Result {
    let block = Block { repeats: count_of(count)?, stride, ..block(0, len, old)? };
    new.create(Datatype::new(Layout::of([block])?))
}

/// `block_at` is given each place and its index.
fn listed<Place: Copy>(
    count: c_int,
    places: Array<Place>,
    block_at: impl Fn(Place, usize) -> Result<Block>,
) -> Result<Layout> {
    let blocks = places.read(count_of(count)?)?.iter().zip(0..);
    Layout::of(blocks.map(|(&place, at)| block_at(place, at)).collect::<Result<Vec<_>>>()?)
}

/// Each dimension is the array's size, the part's size and the part's start. The first runs fastest.
fn subarray(
    dimensions: impl Iterator<Item = [c_int; 3]>,
    old: &Arc<Layout>,
) -> Result<Arc<Layout>> {
    let mut layout = old.clone();
    for [size, len, start] in dimensions {
        if size < 1 || len < 0 || start < 0 || len > size || start > size - len {
            let cause = format!("{len} values from {start} on do not fit a dimension of {size}");
            return Err(Class::Arg.because(cause));
        }
        let part =
            Layout::of([Block::new(layout.extents(start as isize)?, len as usize, &layout)])?;
        layout = part.resized(0, layout.extents(size as isize)?)?.into();
    }
    Ok(layout)
}

/// The next `bytes` of a buffer of packed data, past which `position` moves.
fn advance(packed: Address, size: c_int, position: Out<c_int>, bytes: usize) -> Result<Region> {
    let start = natural(position.get(), Class::Arg, "the position")?;
    let whole = Loan::default().input(&[Items::new(packed, size, BYTE)?])?;
    let part = whole.get(start..start + bytes).ok_or_else(|| {
        Class::Truncate.because(format!("{bytes} bytes from {start} on do not fit {size} bytes"))
    })?;
    position.set((start + bytes) as c_int).map(|()| part)
}

export!(
    fn Type_contiguous(count: c_int, old: Handle<Datatype>, new: New) -> Result {
        new.create(Datatype::new(Layout::of([Block::new(0, count_of(count)?, layout_of(old)?)])?))
    }

    fn Type_vector(
        count: c_int,
        len: c_int,
        stride: c_int,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        strided(count, len, layout_of(old)?.extents(stride as isize)?, old, new)
    }

    fn Type_create_hvector(
        count: c_int,
        len: c_int,
        stride: isize,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        strided(count, len, stride, old, new)
    }

    fn Type_indexed(
        count: c_int,
        lens: Array<c_int>,
        places: Array<c_int>,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        let (lens, layout) = (lens.read(count_of(count)?)?, layout_of(old)?);
        let block_at = |place, at: usize| block(layout.extents(place as isize)?, lens[at], old);
        new.create(Datatype::new(listed(count, places, block_at)?))
    }

    fn Type_create_hindexed(
        count: c_int,
        lens: Array<c_int>,
        places: Array<isize>,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        let lens = lens.read(count_of(count)?)?;
        new.create(Datatype::new(listed(count, places, |place, at| block(place, lens[at], old))?))
    }

    fn Type_create_indexed_block(
        count: c_int,
        len: c_int,
        places: Array<c_int>,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        let layout = layout_of(old)?;
        let block_at = |place, _| block(layout.extents(place as isize)?, len, old);
        new.create(Datatype::new(listed(count, places, block_at)?))
    }

    fn Type_create_hindexed_block(
        count: c_int,
        len: c_int,
        places: Array<isize>,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        new.create(Datatype::new(listed(count, places, |place, _| block(place, len, old))?))
    }

    fn Type_create_struct(
        count: c_int,
        lens: Array<c_int>,
        places: Array<isize>,
        types: Array<Handle<Datatype>>,
        new: New,
    ) -> Result {
        let (lens, types) = (lens.read(count_of(count)?)?, types.read(count_of(count)?)?);
        let fields = listed(count, places, |place, at| block(place, lens[at], types[at]))?;
        new.create(Datatype::new(fields.padded()?))
    }

    fn Type_create_subarray(
        count: c_int,
        sizes: Array<c_int>,
        lens: Array<c_int>,
        starts: Array<c_int>,
        order: c_int,
        old: Handle<Datatype>,
        new: New,
    ) -> Result {
        let count = natural(count, Class::Dims, "the number of dimensions")?;
        let (sizes, lens, starts) = (sizes.read(count)?, lens.read(count)?, starts.read(count)?);
        let dimensions = (0..count).map(|at| [sizes[at], lens[at], starts[at]]);
        new.create(Datatype::new(match order {
            ORDER_C => subarray(dimensions.rev(), layout_of(old)?)?,
            ORDER_FORTRAN => subarray(dimensions, layout_of(old)?)?,
            _ => return Err(Class::Arg.because(format!("{order} is no order of an array"))),
        }))
    }

    fn Type_create_resized(old: Handle<Datatype>, lower: isize, extent: isize, new: New) -> Result {
        new.create(Datatype::new(Layout::of([block(0, 1, old)?])?.resized(lower, extent)?))
    }

    fn Type_dup(old: Handle<Datatype>, new: New) -> Result {
        let is_committed = old.get()?.is_committed.load(Relaxed).into();
        new.create(Datatype { is_committed, ..Datatype::new(layout_of(old)?.clone()) })
    }

    fn Type_commit(datatype: Out<Handle<Datatype>>) -> Result {
        datatype.get().get().map(|datatype| datatype.is_committed.store(true, Relaxed))
    }

    fn Type_free(datatype: Out<Handle<Datatype>>) -> Result {
        datatype.free().map(drop)
    }

    fn Type_size(datatype: Handle<Datatype>, size: Out<c_int>) -> Result {
        size.set(or_undefined(layout_of(datatype)?.size))
    }

    fn Type_get_extent(
        datatype: Handle<Datatype>,
        lower: Out<isize>,
        extent: Out<isize>,
    ) -> Result {
        let layout = layout_of(datatype)?;
        lower.set(layout.bounds.start)?;
        extent.set(layout.extent())
    }

    fn Type_get_true_extent(
        datatype: Handle<Datatype>,
        lower: Out<isize>,
        extent: Out<isize>,
    ) -> Result {
        let span = &layout_of(datatype)?.span;
        lower.set(span.start)?;
        extent.set(span.end - span.start)
    }

    fn Type_set_name(datatype: Handle<Datatype>, name: Text) -> Result {
        set_name(&datatype.get()?.name, name)
    }

    fn Type_get_name(datatype: Handle<Datatype>, name: Text, len: Out<c_int>) -> Result {
        get_name(&datatype.get()?.name, name, len)
    }

    fn Get_address(location: Address, address: Out<Address>) -> Result {
        address.set(location)
    }

    fn Pack(
        data: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        packed: Address,
        size: c_int,
        position: Out<c_int>,
        comm: Handle<Comm>,
    ) -> Result {
        let items = comm.get().and(Items::new(data, count, datatype))?;
        let packed = advance(packed, size, position, items.bytes())?;
        // SAFETY: by C the values are there.
        unsafe { items.layout.pack(data, items.count, packed) };
        Ok(())
    }

    fn Unpack(
        packed: Address,
        size: c_int,
        position: Out<c_int>,
        data: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Result {
        let items = comm.get().and(Items::new(data, count, datatype))?;
        let packed = advance(packed, size, position, items.bytes())?;
        // SAFETY: by C the room is there.
        unsafe { items.layout.unpack(packed, data, items.count) };
        Ok(())
    }

    fn Pack_size(
        count: c_int,
        datatype: Handle<Datatype>,
        comm: Handle<Comm>,
        size: Out<c_int>,
    ) -> Result {
        let layout = comm.get().and(layout_of(datatype))?;
        size.set(or_undefined(layout.bytes_of(count_of(count)?)?))
    }
);
