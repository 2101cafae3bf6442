//! Making datatypes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::*;
use crate::abi::datatype::{BYTE, Block, Combiner, Layout, Recipe, matching};

type Old = Handle<Datatype>;

fn layout_of(datatype: Old) -> Result<&'static Arc<Layout>> {
    Ok(&datatype.get()?.layout)
}

fn count_of(count: impl Integer) -> Result<usize> {
    count.length(Class::Count, "the count")
}

fn extents(datatype: Old, count: impl Integer) -> Result<i64> {
    Ok(layout_of(datatype)?.extents(count.into() as isize)? as i64)
}

fn block(offset: i64, len: impl Integer, of: Old) -> Result<Block> {
    let len = len.length(Class::Arg, "a block's length")?;
    Ok(Block::new(
        offset as isize,
        len,
        layout_of(if len == 0 && of.is_null() { BYTE } else { of })?,
    ))
}

fn strided<Count: Integer>(count: Count, len: Count, stride: i64, old: Old) -> Result<Layout> {
    Layout::of([Block {
        repeats: count_of(count)?,
        stride: stride as isize,
        ..layout_of(old).and(block(0, len, old))?
    }])
}

fn listed(count: usize, block_at: impl Fn(usize) -> Result<Block>) -> Result<Layout> {
    Layout::of((0..count).map(block_at).collect::<Result<Vec<_>>>()?)
}

/// Builds an array from its fastest dimension out. `part` gives a dimension's size and its blocks.
fn array(
    dimensions: usize,
    order: c_int,
    old: Old,
    part: impl Fn(usize, &Arc<Layout>) -> Result<(i64, Vec<Block>)>,
) -> Result<Arc<Layout>> {
    let mut layout = layout_of(old)?.clone();
    for step in 0..dimensions {
        let (size, blocks) = match order {
            ORDER_C => part(dimensions - 1 - step, &layout)?,
            ORDER_FORTRAN => part(step, &layout)?,
            _ => return Err(Class::Arg.because(format!("{order} is no order of an array"))),
        };
        layout = Layout::of(blocks)?.resized(0, layout.extents(size as isize)?)?.into();
    }
    Ok(layout)
}

fn subarray([size, len, start]: [i64; 3], of: &Arc<Layout>) -> Result<(i64, Vec<Block>)> {
    if size < 1 || len < 0 || start < 0 || len > size || start > size - len {
        return Err(Class::Arg
            .because(format!("{len} values from {start} on do not fit a dimension of {size}")));
    }
    Ok((size, vec![Block::new(of.extents(start as isize)?, len as usize, of)]))
}

/// The share of one dimension for the process at `place` of `ranks`. Blocks are dealt round in turn.
fn dealt(
    size: i64,
    [way, argument, ranks, place]: [c_int; 4],
    of: &Arc<Layout>,
) -> Result<(i64, Vec<Block>)> {
    let (ranks, given) =
        (i64::from(ranks), (argument != DISTRIBUTE_DFLT_DARG).then_some(argument.into()));
    let len: i64 = match way {
        DISTRIBUTE_NONE => size,
        DISTRIBUTE_BLOCK => given.unwrap_or((size - 1) / ranks + 1),
        DISTRIBUTE_CYCLIC => given.unwrap_or(1),
        _ => return Err(Class::Arg.because(format!("{way} is no way to distribute"))),
    };
    if size < 1
        || len < 1
        || way == DISTRIBUTE_BLOCK && len.saturating_mul(ranks) < size
        || way == DISTRIBUTE_NONE && ranks > 1
    {
        return Err(Class::Arg.because(format!(
            "blocks of {len} on {ranks} ranks do not suit a dimension of {size}"
        )));
    }
    let (first, round) = (len.saturating_mul(place.into()).min(size), len.saturating_mul(ranks));
    let whole = if size - first < len { 0 } else { (size - first - len) / round + 1 };
    let last = first.saturating_add(whole.saturating_mul(round)).min(size);
    let at = |index: i64| of.extents(index as isize);
    let rounds = Block {
        repeats: whole as usize,
        stride: at(round.min(size))?,
        ..Block::new(at(first)?, len as usize, of)
    };
    Ok((size, vec![rounds, Block::new(at(last)?, (size - last) as usize, of)]))
}

/// The same arguments give the same handle. `limits` has what each size can hold.
fn parameterized<const N: usize>(
    combiner: Combiner,
    class: c_int,
    asked: [c_int; N],
    limits: &[([c_int; N], c_int)],
) -> Result<Old> {
    static MADE: Mutex<BTreeMap<(Combiner, Vec<c_int>), Old>> = Mutex::new(BTreeMap::new());
    let fitting =
        limits.iter().find(|(most, _)| asked.iter().zip(most).all(|(asked, most)| asked <= most));
    let size = fitting.filter(|_| asked != [UNDEFINED; N]).map(|&(_, size)| size);
    let basic = size
        .and_then(|size| matching(class, if class == TYPECLASS_COMPLEX { 2 * size } else { size }));
    let basic = basic.ok_or_else(|| {
        Class::Arg.because(format!("no type has the precision and range {asked:?}"))
    })?;
    let (mut made, key) = (MADE.lock().unwrap(), (combiner, asked.into()));
    if !made.contains_key(&key) {
        let datatype =
            Recipe::new::<c_int>(combiner).integers(&asked).make(&[], layout_of(basic)?.clone())?;
        made.insert(key.clone(), Handle::new(Datatype { is_committed: true.into(), ..datatype })?);
    }
    Ok(made[&key])
}

/// Decimal digits and exponents.
const REALS: [([c_int; 2], c_int); 2] = [([6, 37], 4), ([15, 307], 8)];
const INTEGERS: [([c_int; 1], c_int); 4] = [([2], 1), ([4], 2), ([9], 4), ([18], 8)];

export_counted!(
    fn Type_contiguous(count: Count, old: Old, new: New<Datatype>) -> Result {
        let layout = Layout::of([Block::new(0, count_of(count)?, layout_of(old)?)])?;
        new.create(
            Recipe::new::<Count>(Combiner::Contiguous).counts(&[count]).make(&[old], layout)?,
        )
    }

    fn Type_vector(
        count: Count,
        len: Count,
        stride: Count,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let recipe = Recipe::new::<Count>(Combiner::Vector).counts(&[count, len, stride]);
        new.create(recipe.make(&[old], strided(count, len, extents(old, stride)?, old)?)?)
    }

    fn Type_create_hvector(
        count: Count,
        len: Count,
        stride: i64,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let recipe =
            Recipe::new::<Count>(Combiner::Hvector).counts(&[count, len]).addresses(&[stride]);
        new.create(recipe.make(&[old], strided(count, len, stride, old)?)?)
    }

    fn Type_indexed(
        count: Count,
        lens: Array<Count>,
        places: Array<Count>,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let (lens, places) = (lens.read(count_of(count)?)?, places.read(count_of(count)?)?);
        let layout = old
            .get()
            .and(listed(lens.len(), |at| block(extents(old, places[at])?, lens[at], old)))?;
        new.create(
            Recipe::new::<Count>(Combiner::Indexed)
                .counts(&[count])
                .counts(lens)
                .counts(places)
                .make(&[old], layout)?,
        )
    }

    fn Type_create_hindexed(
        count: Count,
        lens: Array<Count>,
        places: Array<i64>,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let (lens, places) = (lens.read(count_of(count)?)?, places.read(count_of(count)?)?);
        let layout = old.get().and(listed(lens.len(), |at| block(places[at], lens[at], old)))?;
        new.create(
            Recipe::new::<Count>(Combiner::Hindexed)
                .counts(&[count])
                .counts(lens)
                .addresses(places)
                .make(&[old], layout)?,
        )
    }

    fn Type_create_indexed_block(
        count: Count,
        len: Count,
        places: Array<Count>,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let places = places.read(count_of(count)?)?;
        let layout =
            old.get().and(listed(places.len(), |at| block(extents(old, places[at])?, len, old)))?;
        new.create(
            Recipe::new::<Count>(Combiner::IndexedBlock)
                .counts(&[count, len])
                .counts(places)
                .make(&[old], layout)?,
        )
    }

    fn Type_create_hindexed_block(
        count: Count,
        len: Count,
        places: Array<i64>,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let places = places.read(count_of(count)?)?;
        let layout = old.get().and(listed(places.len(), |at| block(places[at], len, old)))?;
        new.create(
            Recipe::new::<Count>(Combiner::HindexedBlock)
                .counts(&[count, len])
                .addresses(places)
                .make(&[old], layout)?,
        )
    }

    fn Type_create_struct(
        count: Count,
        lens: Array<Count>,
        places: Array<i64>,
        types: Array<Old>,
        new: New<Datatype>,
    ) -> Result {
        let fields = count_of(count)?;
        let (lens, places, types) = (lens.read(fields)?, places.read(fields)?, types.read(fields)?);
        let layout = listed(fields, |at| block(places[at], lens[at], types[at]))?.padded()?;
        new.create(
            Recipe::new::<Count>(Combiner::Struct)
                .counts(&[count])
                .counts(lens)
                .addresses(places)
                .make(types, layout)?,
        )
    }

    fn Type_create_subarray(
        count: c_int,
        sizes: Array<Count>,
        lens: Array<Count>,
        starts: Array<Count>,
        order: c_int,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let dimensions = natural(count, Class::Dims, "the number of dimensions")?;
        let (sizes, lens, starts) =
            (sizes.read(dimensions)?, lens.read(dimensions)?, starts.read(dimensions)?);
        let layout = array(dimensions, order, old, |at, of| {
            subarray([sizes[at], lens[at], starts[at]].map(Into::into), of)
        })?;
        let recipe = Recipe::new::<Count>(Combiner::Subarray)
            .integers(&[count])
            .counts(sizes)
            .counts(lens)
            .counts(starts);
        new.create(recipe.integers(&[order]).make(&[old], layout)?)
    }

    fn Type_create_darray(
        size: c_int,
        rank: c_int,
        count: c_int,
        sizes: Array<Count>,
        ways: Array<c_int>,
        arguments: Array<c_int>,
        ranks: Array<c_int>,
        order: c_int,
        old: Old,
        new: New<Datatype>,
    ) -> Result {
        let dimensions = natural(count, Class::Dims, "the number of dimensions")?;
        let (sizes, ways) = (sizes.read(dimensions)?, ways.read(dimensions)?);
        let (arguments, ranks) = (arguments.read(dimensions)?, ranks.read(dimensions)?);
        let places =
            ranks.iter().try_fold(1, |all: c_int, &it| all.checked_mul(it).filter(|_| it > 0));
        if places != Some(size) || !(0..size).contains(&rank) {
            return Err(
                Class::Arg.because(format!("a grid of {ranks:?} has no rank {rank} of {size}"))
            );
        }
        let place = |at: usize| rank / ranks[at + 1..].iter().product::<c_int>() % ranks[at];
        let layout = array(dimensions, order, old, |at, of| {
            dealt(Into::<i64>::into(sizes[at]), [ways[at], arguments[at], ranks[at], place(at)], of)
        })?;
        let recipe =
            Recipe::new::<Count>(Combiner::Darray).integers(&[size, rank, count]).counts(sizes);
        new.create(
            recipe.integers(&[ways, arguments, ranks, &[order]].concat()).make(&[old], layout)?,
        )
    }

    fn Type_create_resized(old: Old, lower: i64, extent: i64, new: New<Datatype>) -> Result {
        let layout = Layout::of([block(0, 1, old)?])?.resized(lower as isize, extent as isize)?;
        new.create(
            Recipe::new::<Count>(Combiner::Resized)
                .addresses(&[lower, extent])
                .make(&[old], layout)?,
        )
    }
);

export!(
    fn Type_dup(old: Old, new: New<Datatype>) -> Result {
        let Datatype { layout, attributes, is_committed, .. } = old.get()?;
        let is_committed = is_committed.load(std::sync::atomic::Ordering::Relaxed).into();
        let copy = Recipe::new::<c_int>(Combiner::Dup).make(&[old], layout.clone())?;
        new.create(Datatype { is_committed, attributes: attributes.copy(old.0)?, ..copy })
    }

    fn Type_create_f90_integer(range: c_int, new: New<Datatype>) -> Result {
        new.set(parameterized(Combiner::F90Integer, TYPECLASS_INTEGER, [range], &INTEGERS)?)
    }

    fn Type_create_f90_real(precision: c_int, range: c_int, new: New<Datatype>) -> Result {
        new.set(parameterized(Combiner::F90Real, TYPECLASS_REAL, [precision, range], &REALS)?)
    }

    fn Type_create_f90_complex(precision: c_int, range: c_int, new: New<Datatype>) -> Result {
        new.set(parameterized(Combiner::F90Complex, TYPECLASS_COMPLEX, [precision, range], &REALS)?)
    }
);
