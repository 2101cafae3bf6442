//! Gather and scatter with one message between the root and each other rank.
//!
//! Cost: `(p − 1)(α + bβ) + bγ`. It always applies, and alone serves counts that only the root knows.

use super::{FAN, Partition, keep};
use crate::collective::Call;
use crate::collective::model::{Cost, Shape};
use crate::error::Result;
use crate::link::Link;

pub(in crate::collective) fn cost(shape: &Shape) -> Option<Cost> {
    Some(Cost::moving(shape.others(), shape.others() * shape.block) + Cost::local(shape.block))
}

pub(super) async fn gather(link: &impl Link, call: &Call) -> Result<()> {
    if link.rank() != call.root {
        return link.send(call.input, call.root).await;
    }
    let blocks = Partition::received(call, call.output, link.size());
    let others = (1..link.size()).map(|distance| link.after(distance));
    link.fan(FAN, others.map(|from| link.recv(blocks.block(call.output, from), from))).await?;
    keep(link, blocks.block(call.output, call.root), call.input).await
}

pub(super) async fn scatter(link: &impl Link, call: &Call) -> Result<()> {
    if link.rank() != call.root {
        return link.recv(call.output, call.root).await;
    }
    let blocks = Partition::sent(call, link.size());
    let others = (1..link.size()).map(|distance| link.after(distance));
    link.fan(FAN, others.map(|to| link.send(blocks.block(call.input, to), to))).await?;
    keep(link, call.output, blocks.block(call.input, call.root)).await
}
