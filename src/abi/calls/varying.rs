//! Collectives whose blocks have counts and displacements of their own.

use super::blocks::moving;
use super::*;
use crate::collective::Counts;
use crate::comm::varying::with_counts;
use crate::region::Region;
use crate::wire::Kind;

pub(super) fn lengths(blocks: &[Items]) -> Vec<usize> {
    blocks.iter().map(|block| block.bytes()).collect()
}

pub(super) fn start_varying(
    comm: &Communicator,
    loan: Loan,
    call: Call,
    counts: Counts,
) -> Started {
    let call = with_counts(call, counts, comm.rank(), comm.size()).map_err(Class::Truncate.of())?;
    start_collective(comm, loan, call)
}

/// Block number `rank` of `all`, for `MPI_IN_PLACE`.
fn block_of(all: Region, lengths: &[usize], rank: usize) -> Region {
    let start = lengths[..rank].iter().sum();
    all.slice(start..start + lengths[rank])
}

/// `blocks` is empty on a rank that only gives.
fn start_gather(
    comm: &Communicator,
    (kind, root): (Kind, usize),
    (send, count, datatype): (Address, c_int, Handle<Datatype>),
    blocks: &[Items],
) -> Started {
    let (mut loan, recv) = (Loan::default(), lengths(blocks));
    let (input, output) = if send == Address::IN_PLACE && !blocks.is_empty() {
        let all = loan.update(blocks)?;
        (block_of(all, &recv, comm.rank()), all)
    } else {
        (loan.input(&[Items::new(send, count, datatype)?])?, loan.output(blocks)?)
    };
    start_varying(
        comm,
        loan,
        moving(kind, root, input, output),
        Counts { recv, ..Counts::default() },
    )
}

/// `sent` is `None` for `MPI_IN_PLACE`.
fn start_alltoall(comm: &Communicator, sent: Option<Vec<Items>>, received: &[Items]) -> Started {
    let (mut loan, recv) = (Loan::default(), lengths(received));
    let (input, send) = match sent {
        Some(sent) => (loan.input(&sent)?, lengths(&sent)),
        None => (loan.copy(received)?, recv.clone()),
    };
    let call = moving(Kind::Alltoallv, 0, input, loan.output(received)?);
    start_varying(comm, loan, call, Counts { send, recv, ..Counts::default() })
}

/// The blocks of `MPI_Alltoallw`, whose displacements count bytes.
fn typed_blocks(
    address: Address,
    blocks: usize,
    [counts, displacements]: [Array<c_int>; 2],
    datatypes: Array<Handle<Datatype>>,
) -> Result<Vec<Items>> {
    let places = counts.read(blocks)?.iter().zip(displacements.read(blocks)?);
    let block = |((&count, &displacement), &datatype)| {
        // Programs leave the datatype of an empty block unset.
        let datatype = if count == 0 { crate::abi::datatype::BYTE } else { datatype };
        let items = Items::new(address, count, datatype)?;
        Ok(Items { address: address.offset(displacement as isize), ..items })
    };
    places.zip(datatypes.read(blocks)?).map(block).collect()
}

export_both!(
    #[nonblocking(Igatherv, comm)]
    fn Gatherv(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        counts: Array<c_int>,
        displacements: Array<c_int>,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let root = comm.root(root)?;
        let senders = if comm.rank() == root { comm.size() } else { 0 };
        let blocks = Items::displaced(recv, senders, [counts, displacements], recv_type)?;
        start_gather(comm, (Kind::Gatherv, root), (send, send_count, send_type), &blocks)
    }

    #[nonblocking(Iallgatherv, comm)]
    fn Allgatherv(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        counts: Array<c_int>,
        displacements: Array<c_int>,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let blocks = Items::displaced(recv, comm.size(), [counts, displacements], recv_type)?;
        start_gather(comm, (Kind::Allgatherv, 0), (send, send_count, send_type), &blocks)
    }

    #[nonblocking(Iscatterv, comm)]
    fn Scatterv(
        send: Address,
        counts: Array<c_int>,
        displacements: Array<c_int>,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let root = comm.root(root)?;
        let takers = if comm.rank() == root { comm.size() } else { 0 };
        let blocks = Items::displaced(send, takers, [counts, displacements], send_type)?;
        let (input, send) = (loan.input(&blocks)?, lengths(&blocks));
        let output = match comm.rank() == root && recv == Address::IN_PLACE {
            true => block_of(input, &send, root),
            false => loan.output(&[Items::new(recv, recv_count, recv_type)?])?,
        };
        let counts = Counts { send, ..Counts::default() };
        start_varying(comm, loan, moving(Kind::Scatterv, root, input, output), counts)
    }

    #[nonblocking(Ialltoallv, comm)]
    fn Alltoallv(
        send: Address,
        send_counts: Array<c_int>,
        send_places: Array<c_int>,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_counts: Array<c_int>,
        recv_places: Array<c_int>,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let sent = (send != Address::IN_PLACE)
            .then(|| Items::displaced(send, comm.size(), [send_counts, send_places], send_type));
        let received = Items::displaced(recv, comm.size(), [recv_counts, recv_places], recv_type)?;
        start_alltoall(comm, sent.transpose()?, &received)
    }

    #[nonblocking(Ialltoallw, comm)]
    fn Alltoallw(
        send: Address,
        send_counts: Array<c_int>,
        send_places: Array<c_int>,
        send_types: Array<Handle<Datatype>>,
        recv: Address,
        recv_counts: Array<c_int>,
        recv_places: Array<c_int>,
        recv_types: Array<Handle<Datatype>>,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let sent = (send != Address::IN_PLACE)
            .then(|| typed_blocks(send, comm.size(), [send_counts, send_places], send_types));
        let received = typed_blocks(recv, comm.size(), [recv_counts, recv_places], recv_types)?;
        start_alltoall(comm, sent.transpose()?, &received)
    }
);
