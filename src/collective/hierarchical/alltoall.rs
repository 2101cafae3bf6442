//! All-to-all of small blocks: each leader gathers its host's, trades them with the other leaders,
//! and deals out what it got (Träff and Rougier, 2014).
//!
//! With `h` hosts of at most `m` ranks, leaders trade blocks of `m²b` bytes, padded where a host has
//! fewer. Cost: that all-to-all, and `2mα` in shared memory, and `4mpbγ`.

use super::Levels;
use crate::collective::message::{FAN, Partition};
use crate::collective::model::{Cost, Network, Shape};
use crate::collective::{Call, select};
use crate::error::Result;
use crate::link::{Host, Link};
use crate::topology::Hosts;
use crate::wire::Kind;

/// The most that a leader holds for its host, besides what its own call takes.
const MOST_GATHERED: f64 = (64 << 20) as f64;

/// Whether it is cheaper than every rank's trading for itself.
pub(super) fn pays(call: &Call, hosts: &Hosts, ranks: usize) -> bool {
    let (flat, most) = (select::shape(call, ranks), *hosts.sizes().end() as f64);
    let leaders = Shape::of_blocks(hosts.count(), most * most * flat.block);
    let within = Cost::moving(2.0 * most, 0.0) + Cost::local(4.0 * most * flat.total);
    let seconds = |shape, network| select::cheapest(Kind::Alltoall, shape, network).1;
    leaders.total <= MOST_GATHERED
        && seconds(&leaders, Network::QUIC) + Network::SHARED_MEMORY.seconds(within)
            < seconds(&flat, Network::joining(ranks, hosts.count()))
}

impl<L: Link, H: Host> Levels<'_, L, H> {
    pub(super) async fn alltoall(&self) -> Result<()> {
        let (link, call, hosts) = (self.link, self.call, self.hosts);
        self.meet().await?;
        if !self.leads() {
            return link.exchange(call.input, self.leader, call.output, self.leader).await;
        }
        // A row for each housemate, with a block for each rank.
        let (mates, len) = (self.housemates.len(), call.input.len());
        let (table, rows) = (link.scratch(mates * len)?, Partition::even(mates * len, 1, mates));
        link.copy(rows.block(table, 0), call.input).await;
        link.fan(FAN, self.followers().map(|(at, from)| link.recv(rows.block(table, at), from)))
            .await?;

        let (most, block) = (*hosts.sizes().end(), len / link.size());
        let nth = |index: usize| index * block..(index + 1) * block;
        let packed = |host, from, to| nth((host * most + from) * most + to);
        let pairs = || {
            let ranks = |host| hosts.members(host).iter().enumerate().map(move |it| (host, it));
            (0..hosts.count()).flat_map(ranks).flat_map(|(host, (theirs, &rank))| {
                (0..mates).map(move |ours| {
                    (table.slice(nth(ours * link.size() + rank)), host, ours, theirs)
                })
            })
        };
        let padded = hosts.count() * most * most * block;
        let (outgoing, incoming) = (link.scratch(padded)?, link.scratch(padded)?);
        for (cell, host, ours, theirs) in pairs() {
            link.copy(outgoing.slice(packed(host, ours, theirs)), cell).await;
        }
        self.between_hosts(self.part(Kind::Alltoall, outgoing, incoming)).await?;
        for (cell, host, ours, theirs) in pairs() {
            link.copy(cell, incoming.slice(packed(host, theirs, ours))).await;
        }

        link.copy(call.output, rows.block(table, 0)).await;
        link.fan(FAN, self.followers().map(|(at, to)| link.send(rows.block(table, at), to))).await
    }
}
