//! Direct, for an allreduce that is a plain call on every rank.
//!
//! A reduce-scatter and then an allgather (Rabenseifner, 2004), made part of the copies that such a
//! call needs anyway. A rank folds its share out of its slice, and gathers the shares into its slice.
//! Between two ranks that moves two thirds of the bytes that copying in, folding and copying out would.

use std::ops::Range;

use super::plan::{Plan, piece};
use super::{Regions, direct};
use crate::collective::Original;
use crate::error::Result;
use crate::link::{Host, Loan};
use crate::region::{Owner, Region};

pub(super) async fn run(
    host: &impl Host,
    plan: &Plan<'_>,
    loans: &[Loan],
    original: &Original,
) -> Result<()> {
    let &Plan { call, rank, size, .. } = plan;
    let tile_len = direct::tile_len(plan);
    let tiles = |owner| {
        let share = plan.share(owner);
        (0..share.len().div_ceil(tile_len)).map(move |tile| piece(&share, tile_len, tile))
    };
    // A result replaces an operand, whose lines have just been read. Its owner's may be missing.
    let result = |owner: usize, bytes| loans[(owner + 1) % size].output.slice(bytes);
    let gather = |into: Region, owner, bytes: Range<usize>| {
        into.slice(bytes.clone()).fill_part(result(owner, bytes), plan.footprint(), Owner::Us);
    };

    for tile in tiles(rank) {
        host.pace(tile.len() * size).await;
        let mut operands: Regions = loans.iter().map(|it| it.input.slice(tile.clone())).collect();
        original.read(tile.clone(), |own| {
            operands[rank] = own;
            plan.fold(&operands, &[result(rank, tile)]);
        });
    }
    host.step().await?;
    host.keep(original.storage().clone());
    // This ends a turn that has folded, which lets a caller get from its call to its wait.
    host.pace(usize::MAX).await;

    let owners = || (rank..size).chain(0..rank);
    let gather_all = |slice| owners().for_each(|owner| gather(slice, owner, plan.share(owner)));
    for (owner, tile) in owners().flat_map(|owner| tiles(owner).map(move |tile| (owner, tile))) {
        if original.write(gather_all) {
            break;
        }
        host.pace(tile.len()).await;
        gather(call.output, owner, tile);
    }
    Ok(())
}
