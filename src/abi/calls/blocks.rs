//! Collectives that move blocks of one length.
//!
//! They move untyped bytes, so ranks agree whenever their type signatures do.

use super::across::equal;
use super::*;
use crate::element::ElementType;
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
    (send, count, datatype): (Address, impl Integer, Handle<Datatype>),
    all: Items,
) -> Result<(Region, Region)> {
    if send == Address::IN_PLACE {
        let all = loan.update(&[all])?;
        return Ok((own_block(comm, all), all));
    }
    distinct(loan.input(&[Items::new(send, count, datatype)?])?, loan.output(&[all])?)
}

const _: () = {
    export_collective!(@form "", Barrier Ibarrier comm (comm: Handle<Comm>) {
        Ok(if rehearsal::is_under_way() { Request::ready(Ok(())) } else { comm.get()?.barrier() })
    });
};

export_collective!(
    #[nonblocking(Ibcast, comm)]
    fn Bcast(
        buffer: Address,
        count: Count,
        datatype: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            let data = || Items::new(buffer, count, datatype);
            return across::scatter(comm.get()?, root, data, |blocks| Ok(vec![data()?; blocks]));
        }
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let (root, data) = (comm.root(root)?, [Items::new(buffer, count, datatype)?]);
        let data = if comm.rank() == root { loan.input(&data)? } else { loan.output(&data)? };
        start_collective(comm, loan, moving(Kind::Bcast, root, data, data))
    }

    #[nonblocking(Igather, comm)]
    fn Gather(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        root: c_int,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::gather(
                comm.get()?,
                root,
                || Items::new(send, send_count, send_type),
                |blocks| equal(recv, blocks, recv_count, recv_type),
            );
        }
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
        send_count: Count,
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
                |blocks| equal(send, blocks, send_count, send_type),
            );
        }
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let root = comm.root(root)?;
        let is_root = comm.rank() == root;
        let input = match is_root {
            true => loan.input(&[Items::blocks(send, comm.size(), send_count, send_type)?])?,
            false => Region::EMPTY,
        };
        let output = match is_root && recv == Address::IN_PLACE {
            true => own_block(comm, input),
            false => distinct(input, loan.output(&[Items::new(recv, recv_count, recv_type)?])?)?.1,
        };
        start_blocks(comm, loan, moving(Kind::Scatter, root, input, output))
    }

    #[nonblocking(Iallgather, comm)]
    fn Allgather(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::alltoall(comm.get()?, |blocks| {
                Ok([
                    vec![Items::new(send, send_count, send_type)?; blocks],
                    equal(recv, blocks, recv_count, recv_type)?,
                ])
            });
        }
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let all = Items::blocks(recv, comm.size(), recv_count, recv_type)?;
        let (input, output) = gathering(comm, &mut loan, (send, send_count, send_type), all)?;
        start_blocks(comm, loan, moving(Kind::Allgather, 0, input, output))
    }

    #[nonblocking(Ialltoall, comm)]
    fn Alltoall(
        send: Address,
        send_count: Count,
        send_type: Handle<Datatype>,
        recv: Address,
        recv_count: Count,
        recv_type: Handle<Datatype>,
        comm: Handle<Comm>,
    ) -> Started {
        if comm.get()?.is_inter() {
            return across::alltoall(comm.get()?, |blocks| {
                Ok([
                    equal(send, blocks, send_count, send_type)?,
                    equal(recv, blocks, recv_count, recv_type)?,
                ])
            });
        }
        let (comm, mut loan) = (comm.get()?, Loan::default());
        let received = [Items::blocks(recv, comm.size(), recv_count, recv_type)?];
        let input = match send {
            Address::IN_PLACE => loan.copy(&received)?,
            _ => loan.input(&[Items::blocks(send, comm.size(), send_count, send_type)?])?,
        };
        let (input, output) = distinct(input, loan.output(&received)?)?;
        start_blocks(comm, loan, moving(Kind::Alltoall, 0, input, output))
    }
);
