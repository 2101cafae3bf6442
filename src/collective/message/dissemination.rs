//! The dissemination barrier (Hensgen, Finkel and Manber, 1988).
//!
//! After round `k` a rank has heard, at first or second hand, from the `2^k` ranks up to itself.
//!
//! Cost: `Lα`. It always applies.

use crate::collective::model::{Cost, Shape};
use crate::error::Result;
use crate::link::Link;
use crate::region::Region;

pub(in crate::collective) fn cost(shape: &Shape) -> Option<Cost> {
    Some(Cost::moving(shape.depth(), 0.0))
}

pub(super) async fn barrier(link: &impl Link) -> Result<()> {
    for distance in super::doublings(link.size()) {
        let (to, from) = (link.after(distance), link.before(distance));
        link.exchange(Region::EMPTY, to, Region::EMPTY, from).await?;
    }
    Ok(())
}
