//! Staged: long data in private memory passes through shared memory, a piece at a time.
//!
//! Each byte that changes hands is copied twice, and there is a step for each piece. Where data
//! flows both ways between two ranks, each writes only to lines that it has just read: those are in
//! its own cache, while any others would have to be taken back from the other's.

use super::plan::{Plan, piece};
use super::{Regions, flat};
use crate::error::Result;
use crate::link::Host;
use crate::wire::Kind;

/// The payload of one step: enough to hide the step, and little enough to fill the pipeline soon.
const STEP_BYTES: usize = 64 << 10;
/// With many ranks a step grows instead, so that its cost is spread over enough bytes.
const SHORTEST_LANE: usize = 4 << 10;

pub(super) async fn run(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    match plan.call.kind {
        Kind::Allreduce | Kind::Reduce => reduce_in_shares(host, plan).await,
        Kind::Alltoall | Kind::ReduceScatter => trade(host, plan).await,
        _ => pass_on(host, plan).await,
    }
}

fn lane_len(plan: &Plan<'_>, lanes: usize) -> usize {
    plan.whole_elements((STEP_BYTES / lanes).max(SHORTEST_LANE).min(plan.longest))
}

/// A flat round for each piece. Pieces are kept short, since readers idle until the first comes.
async fn pass_on(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    let len = lane_len(plan, plan.lanes().max(2));
    for index in 0..plan.longest.div_ceil(len) {
        host.pace(len * plan.size).await;
        flat::round(host, plan, len, index).await?;
    }
    Ok(())
}

/// Every two ranks have a lane in each other's workspace, and swap them after every piece. The
/// number of pieces is even, so each rank ends with its own.
async fn trade(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    let &Plan { rank, size, longest, .. } = plan;
    let rounds = longest.div_ceil(lane_len(plan, size)).next_multiple_of(2);
    let len = plan.whole_elements(longest.div_ceil(rounds));
    host.open_workspace(size * len)?;
    for round in 0..rounds {
        let lane = |from: usize, to: usize| {
            let (owner, at) = if round % 2 == 0 { (from, to) } else { (to, from) };
            host.workspace(owner, at * len..(at + 1) * len)
        };
        host.pace(2 * size * len).await;
        for to in plan.others() {
            let given = plan.given(to, len, round);
            lane(rank, to)?.slice(0..given.len()).collect_from(given);
        }
        host.step().await?;
        flat::take(plan, len, round, |from| lane(from, rank))?;
    }
    Ok(())
}

/// A reduce-scatter and then a gather (Rabenseifner, 2004), pipelined. A rank puts operands in a
/// lane of its workspace, and the lane's owner overwrites them with the result.
async fn reduce_in_shares(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    let &Plan { call, rank, size, longest, .. } = plan;
    let len = lane_len(plan, size).min(plan.even_share());
    let share = |owner, round| piece(&(0..longest), len, round * size + owner);
    let lane = |of, owner, round: usize| {
        let start = (round % 2 * size + owner) * len;
        host.workspace(of, start..start + share(owner, round).len())
    };
    let wants_result = !plan.sources(rank).is_empty();
    let rounds = longest.div_ceil(len * size);

    host.open_workspace(2 * size * len)?;
    for round in 0..=rounds {
        host.pace(2 * size * len).await;
        for owner in plan.others() {
            lane(rank, owner, round)?.collect_from(call.input.slice(share(owner, round)));
        }
        host.step().await?;
        if round < rounds {
            let lanes = (0..size).map(|of| lane(of, rank, round));
            let mut operands = lanes.collect::<Result<Regions>>()?;
            let mut results = operands.clone();
            operands[rank] = call.input.slice(share(rank, round));
            if wants_result {
                results[rank] = call.output.slice(share(rank, round));
            }
            plan.fold(&operands, &results);
        }
        for owner in plan.others().filter(|_| round > 0 && wants_result) {
            call.output.slice(share(owner, round - 1)).collect_from(lane(rank, owner, round - 1)?);
        }
    }
    Ok(())
}
