//! Reductions in which one rank folds all the operands of a place at once, as an exact sum needs.
//!
//! | | cost |
//! |---|---|
//! | short: all is gathered on every rank, as by [`bruck`] | `Lα + (p − 1)nβ + pnγ` |
//! | long: each rank folds a share, and hands it out | `2(p − 1)α + 2nβ + nγ`; `pnγ/2` for scans |

use std::ops::Range;

use super::blocks::Rotated;
use super::{FAN, Partition, bruck};
use crate::collective::{Algorithm, Call};
use crate::error::Result;
use crate::link::{Link, SEGMENT};
use crate::region::Region;
use crate::wire::Kind;

/// Up to this much in all, fewer rounds are worth more than fewer bytes.
const GATHERED: usize = 64 << 10;

pub(in crate::collective) async fn reduce(link: &impl Link, call: &Call) -> Result<Algorithm> {
    if call.kind != Kind::ReduceScatter && link.size() * call.input.len() <= GATHERED {
        gather_and_fold(link, call).await.map(|()| Algorithm::Bruck)
    } else {
        fold_in_shares(link, call).await.map(|()| Algorithm::Pairwise)
    }
}

/// The ranks whose operands are in the result of `rank`.
fn sources(call: &Call, rank: usize, size: usize) -> Range<usize> {
    0..match call.kind {
        Kind::Reduce if rank != call.root => 0,
        Kind::Scan => rank + 1,
        Kind::Exscan => rank,
        _ => size,
    }
}

async fn fold(link: &impl Link, call: &Call, operands: &[Region], target: Region) {
    let step =
        (SEGMENT / operands.len()).next_multiple_of(call.element.size).max(call.element.size);
    for start in (0..target.len()).step_by(step) {
        let part = start..target.len().min(start + step);
        let parts: Vec<_> = operands.iter().map(|operand| operand.slice(part.clone())).collect();
        call.operator().fold(&parts, &[target.slice(part)], Some(operands.len()));
        link.pace(step * operands.len()).await;
    }
}

async fn gather_and_fold(link: &impl Link, call: &Call) -> Result<()> {
    let (rank, size) = (link.rank(), link.size());
    let blocks = Partition::even(call.input.len() * size, 1, size);
    let gathered = Rotated::new(link, &blocks, rank)?;
    link.copy(gathered.span(0..1), call.input).await;
    bruck::spread(link, &gathered).await?;
    let distances = sources(call, rank, size).map(|source| (source + size - rank) % size);
    let operands: Vec<_> =
        distances.map(|distance| gathered.span(distance..distance + 1)).collect();
    if !operands.is_empty() {
        fold(link, call, &operands, call.output).await;
    }
    Ok(())
}

async fn fold_in_shares(link: &impl Link, call: &Call) -> Result<()> {
    let (rank, size) = (link.rank(), link.size());
    let shares = Partition::received(call, call.input, size);
    let (len, room) = (shares.bytes(rank), link.scratch(size * shares.bytes(rank))?);
    let lanes: Vec<_> = (0..size).map(|of| room.slice(of * len..(of + 1) * len)).collect();
    let partners = || (1..size).map(|step| (link.after(step), link.before(step)));
    let inbound = partners().flat_map(|(to, from)| {
        [link.recv(lanes[from], from), link.send(shares.block(call.input, to), to)]
    });
    link.fan(FAN, inbound).await?;
    let mut operands = lanes.clone();
    operands[rank] = shares.block(call.input, rank);
    if call.kind == Kind::ReduceScatter {
        fold(link, call, &operands, call.output).await;
        return Ok(());
    }

    // A result takes the lane of its last operand. The longest comes first, so none is needed again.
    let count = |rank| sources(call, rank, size).len();
    let mut counts: Vec<_> = (0..size).map(count).filter(|&count| count > 0).collect();
    counts.dedup();
    for &count in counts.iter().rev() {
        fold(link, call, &operands[..count], lanes[count - 1]).await;
    }
    let result_for = |rank| count(rank).checked_sub(1).map(|last| lanes[last]);
    let outbound = partners().flat_map(|(to, from)| {
        let received = result_for(rank).map(|_| link.recv(shares.block(call.output, from), from));
        received.into_iter().chain(result_for(to).map(|result| link.send(result, to)))
    });
    // No limit: the ranks have different numbers of transfers, so windows would not line up.
    link.fan(usize::MAX, outbound).await?;
    if let Some(result) = result_for(rank) {
        link.copy(shares.block(call.output, rank), result).await;
    }
    Ok(())
}
