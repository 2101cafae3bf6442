//! Cartesian grids and distributed graphs.

use super::communicators::{Assignment, split};
use super::*;
use crate::abi::comm::{Edges, Topology};
use crate::abi::info::Info;
use crate::topology::{Grid, dims_create};

/// The address of `MPI_UNWEIGHTED`.
const UNWEIGHTED: usize = 10;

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

fn edges(
    comm: &Communicator,
    count: c_int,
    ranks: Array<c_int>,
    weights: Array<c_int>,
) -> Result<Edges> {
    let count = natural(count, Class::Arg, "a degree")?;
    let ranks = ranks.read(count)?.iter().map(|&it| index(it, comm.size(), Class::Rank, "rank"));
    let weights = (weights.addr() != UNWEIGHTED).then(|| weights.read(count).map(<[_]>::to_vec));
    Ok(Edges { ranks: ranks.collect::<Result<_>>()?, weights: weights.transpose()? })
}

fn write_edges(edges: &Edges, room: c_int, ranks: Array<c_int>, weights: Array<c_int>) -> Result {
    let room = natural(room, Class::Arg, "a degree")?;
    ranks.fill(room, edges.ranks.iter().map(|&rank| rank as c_int))?;
    let known = edges.weights.as_ref().filter(|_| weights.addr() != UNWEIGHTED);
    known.map_or(Ok(()), |known| weights.fill(room, known.iter().copied()))
}

export!(
    fn Dims_create(ranks: c_int, count: c_int, dims: Array<c_int>) -> Result {
        let ranks = natural(ranks, Class::Arg, "the number of ranks")?;
        write_all(
            dims,
            count,
            &dims_create(ranks, &lengths(count, dims)?).map_err(Class::Dims.of())?,
        )
    }

    fn Cart_create(
        comm: Handle<Comm>,
        count: c_int,
        dims: Array<c_int>,
        periods: Array<c_int>,
        _may_reorder: c_int,
        new: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm.get()?;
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
        let comm = comm.get()?;
        let (_, places) = grid_within(comm, count, dims, periods)?;
        rank.set(or_undefined(Some(comm.rank()).filter(|&rank| rank < places)))
    }

    fn Cart_sub(comm: Handle<Comm>, keep: Array<c_int>, new: Out<Handle<Comm>>) -> Result {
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
            Topology::Graph { .. } => DIST_GRAPH,
        })
    }

    fn Dist_graph_create_adjacent(
        comm: Handle<Comm>,
        in_degree: c_int,
        sources: Array<c_int>,
        source_weights: Array<c_int>,
        out_degree: c_int,
        destinations: Array<c_int>,
        destination_weights: Array<c_int>,
        info: Handle<Info>,
        _may_reorder: c_int,
        new: Out<Handle<Comm>>,
    ) -> Result {
        let (comm, assignment) = (comm.get()?, Assignment::new(info)?);
        let sources = edges(comm, in_degree, sources, source_weights)?;
        let destinations = edges(comm, out_degree, destinations, destination_weights)?;
        let graph = comm.graph_create(&sources.ranks, &destinations.ranks).wait()?;
        assignment.apply(&graph);
        let child = Communicator::clone(&graph);
        new.set(comm.child(Some(child), Topology::Graph { sources, destinations })?)
    }

    fn Dist_graph_neighbors_count(
        comm: Handle<Comm>,
        in_degree: Out<c_int>,
        out_degree: Out<c_int>,
        is_weighted: Out<c_int>,
    ) -> Result {
        let [sources, destinations] = comm.get()?.graph()?;
        in_degree.set(sources.ranks.len() as c_int)?;
        out_degree.set(destinations.ranks.len() as c_int)?;
        is_weighted.set(sources.weights.is_some().into())
    }

    fn Dist_graph_neighbors(
        comm: Handle<Comm>,
        in_room: c_int,
        sources: Array<c_int>,
        source_weights: Array<c_int>,
        out_room: c_int,
        destinations: Array<c_int>,
        destination_weights: Array<c_int>,
    ) -> Result {
        let [incoming, outgoing] = comm.get()?.graph()?;
        write_edges(incoming, in_room, sources, source_weights)?;
        write_edges(outgoing, out_room, destinations, destination_weights)
    }
);
