//! Committing and freeing datatypes, and asking about them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::datatype::{Ingredient, Recipe, matching, pair_of};

fn give_range(range: &Range<isize>, lower: Out<i64>, extent: Out<i64>) -> Result {
    lower.set(range.start as i64).and(extent.set(range.end.wrapping_sub(range.start) as i64))
}

/// Only a `_c` form has `counts`.
fn give_envelope<Count: Integer>(
    datatype: Handle<Datatype>,
    [integers, addresses, types]: [Out<Count>; 3],
    counts: Option<Out<Count>>,
    combiner: Out<c_int>,
) -> Result {
    let (named, len) = (Recipe::default(), |len: usize| Count::or_undefined(len));
    let recipe = datatype.get()?.recipe.as_deref().unwrap_or(&named);
    match counts {
        Some(counts) => counts.set(len(recipe.counts.len()))?,
        None if recipe.counts.is_empty() => {}
        None => {
            return Err(Class::Type.because("the datatype was made by a _c form, and needs one"));
        }
    }
    integers.set(len(recipe.integers.len())).and(addresses.set(len(recipe.addresses.len())))?;
    types.set(len(recipe.types.len())).and(combiner.set(recipe.combiner as c_int))
}

fn give_contents(
    datatype: Handle<Datatype>,
    rooms: [i64; 4],
    integers: Array<c_int>,
    [addresses, counts]: [Array<i64>; 2],
    types: Array<Handle<Datatype>>,
) -> Result {
    let recipe = datatype
        .get()?
        .recipe
        .as_ref()
        .ok_or_else(|| Class::Type.because("a named datatype has no contents"))?;
    let lens =
        [recipe.integers.len(), recipe.addresses.len(), recipe.counts.len(), recipe.types.len()];
    if lens.iter().zip(rooms).any(|(&len, room)| len as i64 > room) {
        return Err(
            Class::Arg.because(format!("the contents need room for {lens:?}, not {rooms:?}"))
        );
    }
    integers.fill(lens[0], recipe.integers.iter().copied())?;
    addresses.fill(lens[1], recipe.addresses.iter().copied())?;
    counts.fill(lens[2], recipe.counts.iter().copied())?;
    types.fill(
        lens[3],
        recipe.types.iter().map(Ingredient::handle).collect::<Result<Vec<_>>>()?.into_iter(),
    )
}

export_counted!(
    fn Type_size(datatype: Handle<Datatype>, size: Out<Count>) -> Result {
        size.set(Count::or_undefined(datatype.get()?.layout.size))
    }

    fn Type_get_extent(datatype: Handle<Datatype>, lower: Out<i64>, extent: Out<i64>) -> Result {
        give_range(&datatype.get()?.layout.bounds, lower, extent)
    }

    fn Type_get_true_extent(
        datatype: Handle<Datatype>,
        lower: Out<i64>,
        extent: Out<i64>,
    ) -> Result {
        give_range(&datatype.get()?.layout.span, lower, extent)
    }
);

export!(
    fn Type_size_x(datatype: Handle<Datatype>, size: Out<i64>) -> Result {
        size.set(datatype.get()?.layout.size as i64)
    }

    fn Type_get_extent_x(datatype: Handle<Datatype>, lower: Out<i64>, extent: Out<i64>) -> Result {
        give_range(&datatype.get()?.layout.bounds, lower, extent)
    }

    fn Type_get_true_extent_x(
        datatype: Handle<Datatype>,
        lower: Out<i64>,
        extent: Out<i64>,
    ) -> Result {
        give_range(&datatype.get()?.layout.span, lower, extent)
    }

    fn Type_get_envelope(
        datatype: Handle<Datatype>,
        integers: Out<c_int>,
        addresses: Out<c_int>,
        types: Out<c_int>,
        combiner: Out<c_int>,
    ) -> Result {
        give_envelope(datatype, [integers, addresses, types], None, combiner)
    }

    fn Type_get_envelope_c(
        datatype: Handle<Datatype>,
        integers: Out<i64>,
        addresses: Out<i64>,
        counts: Out<i64>,
        types: Out<i64>,
        combiner: Out<c_int>,
    ) -> Result {
        give_envelope(datatype, [integers, addresses, types], Some(counts), combiner)
    }

    fn Type_get_contents(
        datatype: Handle<Datatype>,
        integer_room: c_int,
        address_room: c_int,
        type_room: c_int,
        integers: Array<c_int>,
        addresses: Array<i64>,
        types: Array<Handle<Datatype>>,
    ) -> Result {
        give_contents(
            datatype,
            [integer_room, address_room, 0, type_room].map(i64::from),
            integers,
            [addresses, Array::NULL],
            types,
        )
    }

    fn Type_get_contents_c(
        datatype: Handle<Datatype>,
        integer_room: i64,
        address_room: i64,
        count_room: i64,
        type_room: i64,
        integers: Array<c_int>,
        addresses: Array<i64>,
        counts: Array<i64>,
        types: Array<Handle<Datatype>>,
    ) -> Result {
        give_contents(
            datatype,
            [integer_room, address_room, count_room, type_room],
            integers,
            [addresses, counts],
            types,
        )
    }

    fn Type_match_size(class: c_int, size: c_int, datatype: New<Datatype>) -> Result {
        let cause = || format!("there is no type of class {class} with {size} bytes");
        datatype.set(matching(class, size).ok_or_else(|| Class::Arg.because(cause()))?)
    }

    fn Type_get_value_index(
        value: Handle<Datatype>,
        index: Handle<Datatype>,
        pair: New<Datatype>,
    ) -> Result {
        value.get().and(index.get())?;
        pair.set(pair_of(value, index).unwrap_or(Handle::NULL))
    }

    fn Type_commit(datatype: Out<Handle<Datatype>>) -> Result {
        datatype.get().get().map(|datatype| datatype.is_committed.store(true, Relaxed))
    }

    fn Type_free(datatype: Out<Handle<Datatype>>) -> Result {
        let Datatype { recipe, attributes, .. } = datatype.get().freeable()?;
        if recipe.as_ref().is_some_and(|recipe| recipe.is_permanent()) {
            return Err(Class::Type.because("a predefined datatype cannot be freed"));
        }
        attributes.clear(datatype.get().0).and_then(|()| datatype.release())
    }

    fn Type_set_name(datatype: Handle<Datatype>, name: Text) -> Result {
        set_name(&datatype.get()?.name, name)
    }

    fn Type_get_name(datatype: Handle<Datatype>, name: Text, len: Out<c_int>) -> Result {
        get_name((datatype, "MPI_DATATYPE_NULL"), |datatype| &datatype.name, name, len)
    }

    fn Get_address(location: Address, address: Out<Address>) -> Result {
        address.set(location)
    }
);
