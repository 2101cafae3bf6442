//! Cartesian grids.

use super::communicators::split;
use super::*;
use crate::abi::comm::Topology;
use crate::topology::{Grid, dims_create};

fn lengths(count: c_int, dims: Array<c_int>) -> Result<Vec<usize>> {
    let dims = dims.read(natural(count, Class::Dims, "the number of dimensions")?)?;
    dims.iter().map(|&len| natural(len, Class::Dims, "a dimension")).collect()
}

fn flags(count: usize, flags: Array<c_int>) -> Result<Vec<bool>> {
    Ok(flags.read(count)?.iter().map(|&flag| flag != 0).collect())
}

/// A grid for the first ranks of `comm`, and how many they are.
fn grid_within(
    comm: &Communicator,
    count: c_int,
    dims: Array<c_int>,
    periods: Array<c_int>,
) -> Result<(Grid, usize)> {
    let (dims, size) = (lengths(count, dims)?, comm.size());
    let places = dims.iter().fold(1, |places: usize, &len| places.saturating_mul(len));
    if !(1..=size).contains(&places) {
        return Err(Class::Arg.because(format!("a grid of {dims:?} does not fit {size} ranks")));
    }
    Ok((Grid::new(&dims, &flags(dims.len(), periods)?, places)?, places))
}

/// Writes one value for each dimension.
fn write_all(to: Array<c_int>, room: c_int, values: &[impl Into<usize> + Copy]) -> Result {
    let count = values.len();
    if room < count as c_int {
        return Err(Class::Arg.because(format!("there is room for {room} of {count} dimensions")));
    }
    to.fill(count, values.iter().map(|&value| value.into() as c_int))
}

/// The `count` factors of `number`, largest first, whose largest and smallest are closest. They
/// follow those `chosen`, and replace `best` only if they are closer, or as close and larger.
fn tighten(number: usize, count: usize, chosen: &mut Vec<usize>, best: &mut Vec<usize>) {
    let spread = |factors: &[usize]| factors[0] - factors[factors.len() - 1];
    if !chosen.is_empty() && (spread(chosen), best[0]) >= (spread(best), chosen[0]) {
        return;
    } else if count == 0 {
        return best.clone_from(chosen);
    }
    let most = chosen.last().copied().unwrap_or(best[0] + spread(best));
    let is_enough = |factor: usize| factor.saturating_pow(count as u32) >= number;
    for factor in (best[0].saturating_sub(spread(best)).max(1)..=most)
        .filter(|&it| number.is_multiple_of(it) && is_enough(it))
    {
        chosen.push(factor);
        tighten(number / factor, count - 1, chosen, best);
        chosen.pop();
    }
}

/// The core keeps the largest dimension small. Programs expect the smallest range, as MPICH gives.
fn balanced(ranks: usize, given: &[usize]) -> Result<Vec<usize>> {
    let mut dims = dims_create(ranks, given).map_err(Class::Dims.of())?;
    let free = || (0..given.len()).filter(|&at| given[at] == 0);
    let mut best = Vec::from_iter(free().map(|at| dims[at]));
    // With two the aims agree, and a 1 means that there are too few factors to choose from.
    if best.len() > 2 && !best.contains(&1) {
        tighten(best.iter().product(), best.len(), &mut Vec::new(), &mut best);
    }
    free().zip(best).for_each(|(at, len)| dims[at] = len);
    Ok(dims)
}

export!(
    fn Dims_create(ranks: c_int, count: c_int, dims: Array<c_int>) -> Result {
        let ranks = natural(ranks, Class::Arg, "the number of ranks")?;
        write_all(dims, count, &balanced(ranks, &lengths(count, dims)?)?)
    }

    fn Cart_create(
        comm: Handle<Comm>,
        count: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        _may_reorder: c_int,
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        let (grid, places) = grid_within(comm, count, dims, periods)?;
        let child = split(comm, (comm.rank() < places).then_some(0), 0)?;
        new.set(comm.child(child, Topology::Grid(grid))?)
    }

    fn Cart_map(
        comm: Handle<Comm>,
        count: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        rank: Out<c_int>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        let (_, places) = grid_within(comm, count, dims, periods)?;
        rank.set(or_undefined(Some(comm.rank()).filter(|&rank| rank < places)))
    }

    fn Cart_sub(comm: Handle<Comm>, keep: Array<c_int>, new: New<Comm>) -> Result {
        let (comm, whole) = (comm.get()?, comm.get()?.grid()?);
        let (grid, ranks) = whole.sub(comm.rank(), &flags(whole.dims().len(), keep)?)?;
        new.set(comm.child(split(comm, Some(ranks[0]), 0)?, Topology::Grid(grid))?)
    }

    fn Cartdim_get(comm: Handle<Comm>, count: Out<c_int>) -> Result {
        count.set(comm.get()?.grid()?.dims().len() as c_int)
    }

    fn Cart_get(
        comm: Handle<Comm>,
        room: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        coords: Array<c_int>,
    ) -> Result {
        let (comm, grid) = (comm.get()?, comm.get()?.grid()?);
        write_all(dims, room, grid.dims())?;
        write_all(periods, room, grid.periods())?;
        write_all(coords, room, &grid.coords_of(comm.rank()))
    }

    fn Cart_coords(comm: Handle<Comm>, rank: c_int, room: c_int, coords: Array<c_int>) -> Result {
        let (comm, grid) = (comm.get()?, comm.get()?.grid()?);
        write_all(coords, room, &grid.coords_of(index(rank, comm.size(), Class::Rank, "rank")?))
    }

    fn Cart_rank(comm: Handle<Comm>, coords: Array<c_int>, rank: Out<c_int>) -> Result {
        let grid = comm.get()?.grid()?;
        let place = |(&coord, (&len, &wraps)): (&c_int, (&usize, &bool))| {
            let coord = if wraps { coord.rem_euclid(len as c_int) } else { coord };
            index(coord, len, Class::Arg, "coordinate")
        };
        let coords = coords.read(grid.dims().len())?.iter();
        let coords = coords.zip(grid.dims().iter().zip(grid.periods())).map(place);
        rank.set(grid.rank_at(&coords.collect::<Result<Vec<_>>>()?)? as c_int)
    }

    fn Cart_shift(
        comm: Handle<Comm>,
        dimension: c_int,
        distance: c_int,
        source: Out<c_int>,
        destination: Out<c_int>,
    ) -> Result {
        let (comm, grid) = (comm.get()?, comm.get()?.grid()?);
        let dimension = index(dimension, grid.dims().len(), Class::Arg, "dimension")?;
        let ends = grid.shift(comm.rank(), dimension, distance as isize)?;
        let [below, above] = ends.map(|end| end.map_or(PROC_NULL, |rank| rank as c_int));
        source.set(below)?;
        destination.set(above)
    }

    fn Topo_test(comm: Handle<Comm>, kind: Out<c_int>) -> Result {
        kind.set(match comm.get()?.topology {
            Topology::None => UNDEFINED,
            Topology::Grid(_) => CART,
            Topology::Graph(_) => GRAPH,
            Topology::Distributed { .. } => DIST_GRAPH,
        })
    }
);
