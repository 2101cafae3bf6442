//! Collectives among the neighbours of a grid or a graph.

use super::blocks::moving;
use super::varying::{lengths, start_varying, typed_blocks};
use super::*;
use crate::collective::{Counts, Neighbors};
use crate::wire::Kind;

/// The block from a missing neighbour stays as it was, so the output is lent with its contents.
fn start_neighbors(
    comm: &Communicator,
    kind: Kind,
    neighbors: Neighbors,
    [sent, received]: [&[Items]; 2],
) -> Started {
    let mut loan = Loan::default();
    let call = moving(kind, 0, loan.input(sent)?, loan.update(received)?);
    if kind == Kind::NeighborAlltoallv {
        let counts = Counts { send: lengths(sent), recv: lengths(received), neighbors };
        return start_varying(comm, loan, call, counts);
    }
    let counts = Some(Box::new(Counts { neighbors, ..Counts::default() }));
    start_collective(comm, loan, Call { counts, ..call })
}

export_collective!(
    #[nonblocking(Ineighbor_allgather, comm)]
    fn Neighbor_allgather(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, neighbors) = (comm.get()?, comm.get()?.neighbors()?);
        // Unlike the core's allgather, this needs no agreement among ranks that are not neighbours.
        let sent = vec![Items::new(send, send_count, send_type)?; neighbors.destinations.len()];
        let received = Items::blocks(recv, neighbors.sources.len(), recv_count, recv_type)?;
        start_neighbors(comm, Kind::NeighborAlltoall, neighbors, [&sent, &[received]])
    }

    #[nonblocking(Ineighbor_alltoall, comm)]
    fn Neighbor_alltoall(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, neighbors) = (comm.get()?, comm.get()?.neighbors()?);
        let sent = Items::blocks(send, neighbors.destinations.len(), send_count, send_type)?;
        let received = Items::blocks(recv, neighbors.sources.len(), recv_count, recv_type)?;
        start_neighbors(comm, Kind::NeighborAlltoall, neighbors, [&[sent], &[received]])
    }

    #[nonblocking(Ineighbor_allgatherv, comm)]
    fn Neighbor_allgatherv(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        counts: Array<Count>,
        displacements: Array<Count>,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, neighbors) = (comm.get()?, comm.get()?.neighbors()?);
        let (sources, destinations) = (neighbors.sources.len(), neighbors.destinations.len());
        let sent = vec![Items::new(send, send_count, send_type)?; destinations];
        let received = Items::displaced(recv, sources, [counts, displacements], recv_type)?;
        start_neighbors(comm, Kind::NeighborAlltoallv, neighbors, [&sent, &received])
    }

    #[nonblocking(Ineighbor_alltoallv, comm)]
    fn Neighbor_alltoallv(
        send: Address,
        send_counts: Array<Count>,
        send_places: Array<Count>,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_counts: Array<Count>,
        recv_places: Array<Count>,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, neighbors) = (comm.get()?, comm.get()?.neighbors()?);
        let (sources, destinations) = (neighbors.sources.len(), neighbors.destinations.len());
        let sent = Items::displaced(send, destinations, [send_counts, send_places], send_type)?;
        let received = Items::displaced(recv, sources, [recv_counts, recv_places], recv_type)?;
        start_neighbors(comm, Kind::NeighborAlltoallv, neighbors, [&sent, &received])
    }

    #[nonblocking(Ineighbor_alltoallw, comm)]
    fn Neighbor_alltoallw(
        send: Address,
        send_counts: Array<Count>,
        send_places: Array<i64>,
        send_types: Array<Handle<Datatype>>,
        recv: Address,
        recv_counts: Array<Count>,
        recv_places: Array<i64>,
        recv_types: Array<Handle<Datatype>>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, neighbors) = (comm.get()?, comm.get()?.neighbors()?);
        let sent = typed_blocks(
            send,
            neighbors.destinations.len(),
            (send_counts, send_places),
            send_types,
        )?;
        let received =
            typed_blocks(recv, neighbors.sources.len(), (recv_counts, recv_places), recv_types)?;
        start_neighbors(comm, Kind::NeighborAlltoallv, neighbors, [&sent, &received])
    }
);
