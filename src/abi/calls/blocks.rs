//! Collectives that move blocks of one length.
//!
//! They move untyped bytes, so ranks agree whenever their type signatures do.

use super::*;
use crate::element::ElementType;
use crate::region::Region;
use crate::wire::Kind;

#[inline(always)]
pub(super) fn moving(kind: Kind, root: usize, input: Region, output: Region) -> Call {
    Call { root, ..Call::new(kind, ElementType::UNTYPED, input, output) }
}

#[inline(always)]
fn start_blocks(comm: &Communicator, loan: Loan, call: Call) -> Started {
    start_collective(comm, loan, comm.check_blocks(call).map_err(Class::Truncate.of())?)
}

/// This rank's block of `all`, for `MPI_IN_PLACE`.
#[inline(always)]
fn own_block(comm: &Communicator, all: Region) -> Region {
    let len = all.len() / comm.size();
    all.slice(comm.rank() * len..(comm.rank() + 1) * len)
}

/// The input and output of a rank that gathers.
#[inline(always)]
fn gathering(
    comm: &Communicator,
    loan: &mut Loan,
    (send, count, datatype): (Address, c_int, Handle<Datatype>),
    all: Items,
) -> Result<(Region, Region)> {
    if send == Address::IN_PLACE {
        let all = loan.update(&[all])?;
        return Ok((own_block(comm, all), all));
    }
    Ok((loan.input(&[Items::new(send, count, datatype)?])?, loan.output(&[all])?))
}

export_both!(
    #[nonblocking(Ibarrier, comm)]
    fn Barrier(comm: Handle<Comm>) -> Started {
        Ok(comm.get()?.barrier())
    }

    #[nonblocking(Ibcast, comm)]
    fn Bcast(
        buffer: Address,
        count: c_int,
        datatype: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let (root, data) = (comm.root(root)?, [Items::new(buffer, count, datatype)?]);
        let data = if comm.rank() == root { loan.input(&data)? } else { loan.output(&data)? };
        start_collective(comm, loan, moving(Kind::Bcast, root, data, data))
    }

    #[nonblocking(Igather, comm)]
    fn Gather(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let root = comm.root(root)?;
        let (input, output) = if comm.rank() == root {
            let all = Items::blocks(recv, comm.size(), recv_count, recv_type)?;
            gathering(comm, &mut loan, (send, send_count, send_type), all)?
        } else {
            (loan.input(&[Items::new(send, send_count, send_type)?])?, Region::EMPTY)
        };
        start_blocks(comm, loan, moving(Kind::Gather, root, input, output))
    }

    #[nonblocking(Iscatter, comm)]
    fn Scatter(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let root = comm.root(root)?;
        let is_root = comm.rank() == root;
        let input = match is_root {
            true => loan.input(&[Items::blocks(send, comm.size(), send_count, send_type)?])?,
            false => Region::EMPTY,
        };
        let output = match is_root && recv == Address::IN_PLACE {
            true => own_block(comm, input),
            false => loan.output(&[Items::new(recv, recv_count, recv_type)?])?,
        };
        start_blocks(comm, loan, moving(Kind::Scatter, root, input, output))
    }

    #[nonblocking(Iallgather, comm)]
    fn Allgather(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let all = Items::blocks(recv, comm.size(), recv_count, recv_type)?;
        let (input, output) = gathering(comm, &mut loan, (send, send_count, send_type), all)?;
        start_blocks(comm, loan, moving(Kind::Allgather, 0, input, output))
    }

    #[nonblocking(Ialltoall, comm)]
    fn Alltoall(
        send: Address,
        send_count: c_int,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: c_int,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let received = [Items::blocks(recv, comm.size(), recv_count, recv_type)?];
        let input = match send {
            Address::IN_PLACE => loan.copy(&received)?,
            _ => loan.input(&[Items::blocks(send, comm.size(), send_count, send_type)?])?,
        };
        let output = loan.output(&received)?;
        start_blocks(comm, loan, moving(Kind::Alltoall, 0, input, output))
    }
);
