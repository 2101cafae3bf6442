//! Staged: long data in private memory passes through the slots, a piece at a time.
//!
//! Each byte that changes hands is copied twice, and there is a step for each piece. An allreduce
//! or reduce is a reduce-scatter and then a gather (Rabenseifner, 2004), pipelined: the step that
//! publishes one piece's operands also publishes the results of the piece before.

use super::plan::{Plan, piece};
use super::{Regions, flat};
use crate::error::Result;
use crate::link::Host;
use crate::wire::Kind;

/// The payload of one step: enough to hide the step, and little enough to fill the pipeline soon.
const SLOT_BYTES: usize = 64 << 10;
/// With many ranks a slot grows instead, so that a step's cost is spread over enough bytes.
const SHORTEST_LANE: usize = 4 << 10;

pub(super) async fn run(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    if matches!(plan.call.kind, Kind::Allreduce | Kind::Reduce) {
        return reduce_in_shares(host, plan).await;
    }
    let len = lane_len(plan, plan.lanes());
    for index in 0..plan.longest.div_ceil(len) {
        host.pace(len * plan.size).await;
        flat::round(host, plan, len, index).await?;
    }
    Ok(())
}

fn lane_len(plan: &Plan<'_>, lanes: usize) -> usize {
    plan.whole_elements((SLOT_BYTES / lanes).max(SHORTEST_LANE).min(plan.longest))
}

/// Lane `r` of a slot holds operands for rank `r` to fold, except in `r`'s own slot, where it holds
/// `r`'s results from the step before.
async fn reduce_in_shares(host: &impl Host, plan: &Plan<'_>) -> Result<()> {
    let &Plan { call, rank, size, longest, .. } = plan;
    let len = lane_len(plan, size).min(plan.even_share());
    let share = |owner, round| piece(&(0..longest), len, round * size + owner);
    let lane = |owner, bytes| owner * len..owner * len + bytes;
    let others = || (0..size).filter(move |&other| other != rank);
    let wants_result = !plan.sources(rank).is_empty();
    let rounds = longest.div_ceil(len * size);

    let mut slot = host.slot(size * len)?;
    for round in 0..=rounds {
        host.pace(2 * size * len).await;
        for owner in others() {
            let operand = call.input.slice(share(owner, round));
            slot.slice(lane(owner, operand.len())).publish_from(operand);
        }
        host.step().await?;
        if round < rounds {
            slot = host.slot(size * len)?;
            let own = share(rank, round);
            let mut operands = Regions::new();
            for source in 0..size {
                operands.push(match source == rank {
                    true => call.input.slice(own.clone()),
                    false => host.published(source, size * len)?.slice(lane(rank, own.len())),
                });
            }
            let shown = slot.slice(lane(rank, own.len()));
            let result = if wants_result { call.output.slice(own) } else { shown };
            plan.fold(&operands, &[result]);
            if call.kind == Kind::Allreduce {
                shown.publish_from(result);
            }
        }
        for owner in others().filter(|_| round > 0 && wants_result) {
            let result = call.output.slice(share(owner, round - 1));
            result
                .collect_from(host.published(owner, size * len)?.slice(lane(owner, result.len())));
        }
    }
    Ok(())
}
