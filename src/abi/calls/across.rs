//! Collectives between the two groups of an intercommunicator.
//!
//! Each is an exchange among neighbours, in which a rank's neighbours are some of the other group.

use std::ops::Range;

use super::blocks::moving;
use super::varying::lengths;
use super::*;
use crate::abi::op::Op;
use crate::collective::{Counts, Neighbors, Pairing};
use crate::comm::varying::with_counts;
use crate::wire::Kind;

/// Some ranks, and a block for each.
type Side = (Range<usize>, Vec<Items>);

const NOBODY: Side = (0..0, Vec::new());

fn describe(
    comm: &Communicator,
    loan: &mut Loan,
    (to, sent): Side,
    (from, received): &Side,
    output: Region,
) -> Result<Call> {
    let [sources, destinations] = [from.clone(), to].map(|ranks| ranks.map(Some).collect());
    let neighbors = Neighbors { sources, destinations, pairing: Pairing::Graph };
    let counts = Counts { send: lengths(&sent), recv: lengths(received), neighbors };
    let call = moving(Kind::NeighborAlltoallv, 0, loan.input(&sent)?, output);
    Ok(with_counts(call, counts, comm.rank(), comm.size())?)
}

fn exchange(comm: &CommObject, sent: Side, received: Side) -> Started {
    let mut loan = Loan::default();
    let output = loan.output(&received.1)?;
    let call = describe(comm, &mut loan, sent, &received, output)?;
    start_collective(comm, loan, call)
}

/// What this rank sends and receives if data goes to the root. `all` is given the number of blocks.
fn sides(
    comm: &CommObject,
    root: c_int,
    own: impl FnOnce() -> Result<Items>,
    all: impl FnOnce(usize) -> Result<Vec<Items>>,
) -> Result<[Side; 2]> {
    Ok(match root {
        PROC_NULL => [NOBODY; 2],
        ROOT => [NOBODY, (comm.peers.clone(), all(comm.peers.len())?)],
        _ => [(comm.root(root).map(|root| root..root + 1)?, vec![own()?]), NOBODY],
    })
}

#[inline(never)]
pub(super) fn gather(
    comm: &CommObject,
    root: c_int,
    own: impl FnOnce() -> Result<Items>,
    all: impl FnOnce(usize) -> Result<Vec<Items>>,
) -> Started {
    sides(comm, root, own, all).and_then(|[sent, received]| exchange(comm, sent, received))
}

#[inline(never)]
pub(super) fn scatter(
    comm: &CommObject,
    root: c_int,
    own: impl FnOnce() -> Result<Items>,
    all: impl FnOnce(usize) -> Result<Vec<Items>>,
) -> Started {
    sides(comm, root, own, all).and_then(|[received, sent]| exchange(comm, sent, received))
}

/// `blocks` is given their number, and makes those to send and those to receive.
#[inline(never)]
pub(super) fn alltoall(
    comm: &CommObject,
    blocks: impl FnOnce(usize) -> Result<[Vec<Items>; 2]>,
) -> Started {
    let [sent, received] = blocks(comm.peers.len())?.map(|blocks| (comm.peers.clone(), blocks));
    exchange(comm, sent, received)
}

/// So many blocks of `count` values, end to end.
pub(super) fn equal(
    address: Address,
    blocks: usize,
    count: impl Integer,
    datatype: Handle<Datatype>,
) -> Result<Vec<Items>> {
    Ok(Items::blocks(address, blocks, count, datatype)?.split(blocks))
}

/// A rank gets the operands whole, and folds the `wanted` values of each into `recv`.
#[inline(never)]
pub(super) fn reduce(
    comm: &CommObject,
    root: Option<c_int>,
    [send, recv]: [Address; 2],
    (count, wanted): (usize, Range<usize>),
    (datatype, op): (Handle<Datatype>, Handle<Op>),
) -> Started {
    let (operand, result) =
        (|| Items::counted(send, count, datatype), || Items::counted(recv, wanted.len(), datatype));
    let operands = |blocks| Ok(vec![Items { count, ..result()? }; blocks]);
    let [sent, received] = match root {
        Some(root) => sides(comm, root, operand, operands)?,
        None => [vec![operand()?; comm.peers.len()], operands(comm.peers.len())?]
            .map(|it| (comm.peers.clone(), it)),
    };
    let Some(size) = received.1.first().map(|operand| operand.layout.size) else {
        return exchange(comm, sent, received);
    };
    let mut loan = Loan::default();
    let (all, output, (_, reducer)) = (
        loan.room(&received.1)?,
        loan.output(&[result()?])?,
        op.get()?.reducer(datatype, &mut loan)?,
    );
    let part =
        |rank| all.slice((rank * count + wanted.start) * size..(rank * count + wanted.end) * size);
    let (parts, call) = (
        Vec::from_iter((0..received.1.len()).map(part)),
        describe(comm, &mut loan, sent, &received, all)?,
    );
    if rehearsal::is_under_way() {
        return Ok(Request::ready(Ok(())));
    }
    Ok(comm.start_call(
        "reduce",
        loan,
        |_| Ok(call.clone()),
        move |loan| {
            reducer.fold(&parts, &[output], None);
            loan.settle();
        },
    ))
}
