//! Collectives whose blocks have counts and displacements of their own.

use super::blocks::moving;
use super::*;
use crate::collective::Counts;
use crate::comm::varying::with_counts;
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
    (send, count, datatype): (Address, impl Integer, Handle<Datatype>),
    blocks: &[Items],
) -> Started {
    let (mut loan, recv) = (Loan::default(), lengths(blocks));
    let (input, output) = if send == Address::IN_PLACE && !blocks.is_empty() {
        let all = loan.update(blocks)?;
        (block_of(all, &recv, comm.rank()), all)
    } else {
        distinct(loan.input(&[Items::new(send, count, datatype)?])?, loan.output(blocks)?)?
    };
    start_varying(
        comm,
        loan,
        moving(kind, root, input, output),
        Counts { recv, ..Counts::default() },
    )
}

/// `sent` is `None` for `MPI_IN_PLACE`.
fn start_alltoall(comm: &CommObject, sent: Option<Vec<Items>>, received: &[Items]) -> Started {
    if comm.is_inter() {
        let sent =
            sent.ok_or_else(|| Class::Buffer.because("MPI_IN_PLACE needs an intracommunicator"))?;
        return across::alltoall(comm, |_| Ok([sent, received.into()]));
    }
    let (mut loan, recv) = (Loan::default(), lengths(received));
    let (input, send) = match sent {
        Some(sent) => (loan.input(&sent)?, lengths(&sent)),
        None => (loan.copy(received)?, recv.clone()),
    };
    let (input, output) = distinct(input, loan.output(received)?)?;
    let call = moving(Kind::Alltoallv, 0, input, output);
    start_varying(comm, loan, call, Counts { send, recv, ..Counts::default() })
}

/// The blocks of `MPI_Alltoallw`, whose displacements count bytes.
pub(super) fn typed_blocks<Count: Integer, Place: Integer>(
    address: Address,
    blocks: usize,
    (counts, displacements): (Array<Count>, Array<Place>),
    datatypes: Array<Handle<Datatype>>,
) -> Result<Vec<Items>> {
    let places = counts.read(blocks)?.iter().zip(displacements.read(blocks)?);
    let block = |((&count, &displacement), &datatype): ((&Count, &Place), _)| {
        // Programs leave the datatype of an empty block unset.
        let datatype = if count.into() == 0 { crate::abi::datatype::BYTE } else { datatype };
        Items::new(address.offset(displacement.into() as isize), count, datatype)
    };
    places.zip(datatypes.read(blocks)?).map(block).collect()
}

export_collective!(
    #[nonblocking(Igatherv, comm)]
    fn Gatherv(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        counts: Array<Count>,
        displacements: Array<Count>,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::gather(
                comm.get()?,
                root,
                || Items::new(send, send_count, send_type),
                |blocks| Items::displaced(recv, blocks, [counts, displacements], recv_type),
            );
        }
        let comm = comm.get()?;
        let root = comm.root(root)?;
        let senders = if comm.rank() == root { comm.size() } else { 0 };
        let blocks = Items::displaced(recv, senders, [counts, displacements], recv_type)?;
        start_gather(comm, (Kind::Gatherv, root), (send, send_count, send_type), &blocks)
    }

    #[nonblocking(Iallgatherv, comm)]
    fn Allgatherv(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        counts: Array<Count>,
        displacements: Array<Count>,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::alltoall(comm.get()?, |blocks| {
                Ok([
                    vec![Items::new(send, send_count, send_type)?; blocks],
                    Items::displaced(recv, blocks, [counts, displacements], recv_type)?,
                ])
            });
        }
        let comm = comm.get()?;
        let blocks = Items::displaced(recv, comm.size(), [counts, displacements], recv_type)?;
        start_gather(comm, (Kind::Allgatherv, 0), (send, send_count, send_type), &blocks)
    }

    #[nonblocking(Iscatterv, comm)]
    fn Scatterv(
        send: Address,
        counts: Array<Count>,
        displacements: Array<Count>,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::scatter(
                comm.get()?,
                root,
                || Items::new(recv, recv_count, recv_type),
                |blocks| Items::displaced(send, blocks, [counts, displacements], send_type),
            );
        }
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let root = comm.root(root)?;
        let takers = if comm.rank() == root { comm.size() } else { 0 };
        let blocks = Items::displaced(send, takers, [counts, displacements], send_type)?;
        let (input, send) = (loan.input(&blocks)?, lengths(&blocks));
        let output = match comm.rank() == root && recv == Address::IN_PLACE {
            true => block_of(input, &send, root),
            false => distinct(input, loan.output(&[Items::new(recv, recv_count, recv_type)?])?)?.1,
        };
        let counts = Counts { send, ..Counts::default() };
        start_varying(comm, loan, moving(Kind::Scatterv, root, input, output), counts)
    }

    #[nonblocking(Ialltoallv, comm)]
    fn Alltoallv(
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
        let comm = comm.get()?;
        let sent = (send != Address::IN_PLACE).then(|| {
            Items::displaced(send, comm.peers.len(), [send_counts, send_places], send_type)
        });
        let received =
            Items::displaced(recv, comm.peers.len(), [recv_counts, recv_places], recv_type)?;
        start_alltoall(comm, sent.transpose()?, &received)
    }

    #[nonblocking(Ialltoallw, comm)]
    fn Alltoallw(
        send: Address,
        send_counts: Array<Count>,
        send_places: Array<Count>,
        send_types: Array<Handle<Datatype>>,
        recv: Address,
        recv_counts: Array<Count>,
        recv_places: Array<Count>,
        recv_types: Array<Handle<Datatype>>,
        comm: Handle<Comm>,
    ) -> Started {
        let comm = comm.get()?;
        let sent = (send != Address::IN_PLACE)
            .then(|| typed_blocks(send, comm.peers.len(), (send_counts, send_places), send_types));
        let received =
            typed_blocks(recv, comm.peers.len(), (recv_counts, recv_places), recv_types)?;
        start_alltoall(comm, sent.transpose()?, &received)
    }
);
