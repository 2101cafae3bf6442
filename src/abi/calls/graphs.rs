//! Graphs, whole and distributed.

use super::communicators::{create, split};
use super::*;
use crate::abi::comm::{Edges, Topology};
use crate::abi::verdict::unanimous;

/// The address of `MPI_UNWEIGHTED`.
const UNWEIGHTED: usize = 10;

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

/// Each node's neighbours. `ends` says where each one's end among `all`.
fn whole(
    comm: &CommObject,
    nodes: c_int,
    ends: Array<c_int>,
    all: Array<c_int>,
) -> Result<Vec<Vec<usize>>> {
    let nodes = index(nodes, comm.intra()?.size() + 1, Class::Arg, "a number of nodes of")?;
    let mut start = 0;
    let node = |&end: &c_int| {
        let end = natural(end, Class::Arg, "an index")?;
        let own = all.read(end)?.get(std::mem::replace(&mut start, end)..);
        let own = own.ok_or_else(|| Class::Arg.because("the indices must not decrease"))?;
        own.iter().map(|&rank| index(rank, nodes, Class::Arg, "node")).collect()
    };
    ends.read(nodes)?.iter().map(node).collect()
}

fn write_ranks<'a>(
    to: Array<c_int>,
    room: c_int,
    ranks: impl IntoIterator<Item = &'a usize>,
) -> Result {
    to.fill(
        natural(room, Class::Arg, "the room")?,
        Vec::from_iter(ranks).into_iter().map(|&it| it as c_int),
    )
}

fn neighbors_of(comm: Handle<Comm>, rank: c_int) -> Result<&'static [usize]> {
    let graph = comm.get()?.graph()?;
    Ok(&graph[index(rank, graph.len(), Class::Rank, "rank")?])
}

fn distribute(comm: &CommObject, [sources, destinations]: [Edges; 2]) -> Result<Handle<Comm>> {
    // Programs leave one end of an edge out if they only want to store the other.
    comm.child(Some(comm.dup().wait()?), Topology::Distributed { sources, destinations })
}

/// Tells both ends of each edge that this rank knows of, and gives this rank's own.
fn route_edges(comm: &Communicator, known: Result<(Vec<usize>, Edges)>) -> Result<[Edges; 2]> {
    let (sources, Edges { ranks, weights }) = unanimous(comm, known)?;
    let ends = sources.iter().zip(&ranks).enumerate().flat_map(|(at, (&from, &to))| {
        let weight = weights.as_ref().map_or(0, |weights| weights[at]);
        [(to, (false, from, weight)), (from, (true, to, weight))]
    });
    let arrivals = comm.exchange_objects(ends).wait()?;
    Ok([false, true].map(|is_outgoing| {
        let ours = arrivals.iter().filter(|(_, edge)| edge.0 == is_outgoing);
        let (ranks, found) = ours.map(|&(_, (_, rank, weight))| (rank, weight)).unzip();
        Edges { ranks, weights: weights.is_some().then_some(found) }
    }))
}

export!(
    fn Graph_create(
        comm: Handle<Comm>,
        nodes: c_int,
        ends: Array<c_int>,
        all: Array<c_int>,
        _may_reorder: c_int,
        new: New<Comm>,
    ) -> Result {
        let (comm, graph) = (comm.get()?, whole(comm.get()?, nodes, ends, all)?);
        new.set(comm.child(
            split(comm, (comm.rank() < graph.len()).then_some(0), 0)?,
            Topology::Graph(graph),
        )?)
    }

    fn Graph_map(
        comm: Handle<Comm>,
        nodes: c_int,
        ends: Array<c_int>,
        all: Array<c_int>,
        rank: Out<c_int>,
    ) -> Result {
        let (comm, nodes) = (comm.get()?, whole(comm.get()?, nodes, ends, all)?.len());
        rank.set(or_undefined(Some(comm.rank()).filter(|&rank| rank < nodes)))
    }

    fn Graphdims_get(comm: Handle<Comm>, nodes: Out<c_int>, edges: Out<c_int>) -> Result {
        let graph = comm.get()?.graph()?;
        nodes.set(graph.len() as c_int).and(edges.set(graph.iter().flatten().count() as c_int))
    }

    fn Graph_get(
        comm: Handle<Comm>,
        node_room: c_int,
        edge_room: c_int,
        ends: Array<c_int>,
        all: Array<c_int>,
    ) -> Result {
        let graph = comm.get()?.graph()?;
        let sums = graph.iter().scan(0, |end, node| {
            *end += node.len();
            Some(*end)
        });
        write_ranks(ends, node_room, &Vec::from_iter(sums)).and(write_ranks(
            all,
            edge_room,
            graph.iter().flatten(),
        ))
    }

    fn Graph_neighbors_count(comm: Handle<Comm>, rank: c_int, count: Out<c_int>) -> Result {
        count.set(neighbors_of(comm, rank)?.len() as c_int)
    }

    fn Graph_neighbors(
        comm: Handle<Comm>,
        rank: c_int,
        room: c_int,
        ranks: Array<c_int>,
    ) -> Result {
        write_ranks(ranks, room, neighbors_of(comm, rank)?)
    }

    fn Dist_graph_create(
        comm: Handle<Comm>,
        count: c_int,
        sources: Array<c_int>,
        degrees: Array<c_int>,
        destinations: Array<c_int>,
        weights: Array<c_int>,
        info: Handle<Info>,
        _may_reorder: c_int,
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        let known = || {
            let (count, mut from) =
                (natural(count, Class::Arg, "the number of sources")?, Vec::new());
            for (&source, &degree) in sources.read(count)?.iter().zip(degrees.read(count)?) {
                let source = index(source, comm.size(), Class::Rank, "rank")?;
                from.resize(from.len() + natural(degree, Class::Arg, "a degree")?, source);
            }
            edges(comm, or_undefined(from.len()), destinations, weights).map(|to| (from, to))
        };
        create(info, new, || distribute(comm, route_edges(comm, known())?))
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
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        let sources = edges(comm, in_degree, sources, source_weights)?;
        let destinations = edges(comm, out_degree, destinations, destination_weights)?;
        create(info, new, || distribute(comm, [sources, destinations]))
    }

    fn Dist_graph_neighbors_count(
        comm: Handle<Comm>,
        in_degree: Out<c_int>,
        out_degree: Out<c_int>,
        is_weighted: Out<c_int>,
    ) -> Result {
        let [sources, destinations] = comm.get()?.edges()?;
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
        let [incoming, outgoing] = comm.get()?.edges()?;
        write_edges(incoming, in_room, sources, source_weights)?;
        write_edges(outgoing, out_room, destinations, destination_weights)
    }
);
