//! Collectives in two levels: within each host, and between one leader of each (Kielmann et al.,
//! "MagPIe", 1999).
//!
//! Cost: an in-host step or two, and the cheapest message algorithm among the hosts. So a host's
//! traffic does not depend on how many ranks it has.
//!
//! It applies where there are several hosts and one has several ranks. Folding host by host is rank
//! order only if each host's ranks are consecutive; otherwise the operator must be commutative.

mod alltoall;
mod leaders;

use super::message::{self, FAN, Partition};
use super::model::Network;
use super::{Call, Counts, host, select};
use crate::error::Result;
use crate::link::{Host, Link};
use crate::region::Region;
use crate::topology::Hosts;
use crate::wire::Kind;
use leaders::Leaders;

/// Takes far longer to encrypt than a step or the start of a message does.
const SHORTEST_SLICE: usize = 256 << 10;

pub(super) fn applies(call: &Call, hosts: &Hosts, ranks: usize) -> bool {
    use Kind::*;
    (2..ranks).contains(&hosts.count())
        && match call.kind {
            Barrier | Bcast | Reduce | Allreduce | ReduceScatter | Allgather | Allgatherv => true,
            Alltoall => alltoall::pays(call, hosts, ranks),
            _ => false,
        }
        && (hosts.are_contiguous() || !call.is_ordered())
}

pub(super) async fn run(
    link: &impl Link,
    host: &impl Host,
    hosts: &Hosts,
    call: &Call,
) -> Result<()> {
    let leaders = Leaders { link, hosts, root: call.root, place: 0 };
    let (leader, housemates) = (leaders.of(leaders.rank()), hosts.members(leaders.rank()));
    let levels = Levels { link, host, hosts, call, leaders, leader, housemates };
    match call.kind {
        Kind::Barrier | Kind::Bcast => levels.bcast().await,
        Kind::Reduce => levels.reduce().await,
        Kind::Allreduce => levels.allreduce().await,
        Kind::ReduceScatter => levels.reduce_scatter().await,
        Kind::Alltoall => Box::pin(levels.alltoall()).await,
        _ => levels.allgather().await,
    }
}

struct Levels<'a, L, H> {
    link: &'a L,
    host: &'a H,
    hosts: &'a Hosts,
    call: &'a Call,
    leaders: Leaders<'a, L>,
    /// The rank that leads this one's host.
    leader: usize,
    /// The ranks on this one's host, itself too.
    housemates: &'a [usize],
}

impl<L: Link, H: Host> Levels<'_, L, H> {
    /// A barrier too, which is a broadcast of nothing with a barrier between the leaders.
    async fn bcast(&self) -> Result<()> {
        self.meet().await?;
        if self.leads() {
            self.between_hosts(self.part(self.call.kind, self.call.input, self.call.output))
                .await?;
        }
        self.share_output().await
    }

    async fn reduce(&self) -> Result<()> {
        let is_root = self.link.rank() == self.call.root;
        let sum = self.sum_of_host(is_root.then_some(self.call.output)).await?;
        if self.leads() {
            self.between_hosts(self.part(Kind::Reduce, sum, self.call.output)).await?;
        }
        Ok(())
    }

    async fn allreduce(&self) -> Result<()> {
        let fewest = *self.hosts.sizes().start();
        if let slices @ 2.. = fewest.min(self.call.input.len() / SHORTEST_SLICE) {
            return Box::pin(self.allreduce_in_slices(slices)).await;
        }
        let sum = self.sum_of_host(Some(self.call.output)).await?;
        if self.leads() {
            self.between_hosts(self.part(Kind::Allreduce, sum, self.call.output)).await?;
        }
        self.share_output().await
    }

    /// Each of a host's first ranks leads one slice, so that the host has as many cores to encrypt.
    async fn allreduce_in_slices(&self, slices: usize) -> Result<()> {
        let (call, place, unit) = (self.call, self.host.rank(), self.call.element.size);
        let start = |slice: usize| call.input.len() / unit * slice.min(slices) / slices;
        let slice = |at: usize| call.output.slice(start(at) * unit..start(at + 1) * unit);
        let recv = (0..self.housemates.len()).map(|at| start(at + 1) - start(at)).collect();
        let counts = Some(Box::new(Counts { recv, ..Counts::default() }));
        let sum = self.link.scratch(slice(place).len())?;
        let scatter = Call { counts, ..self.part(Kind::ReduceScatter, call.input, sum) };
        host::run_partial(self.host, &scatter).await?;
        if place < slices {
            let leaders = Leaders { place, ..self.leaders };
            self.among(&leaders, self.part(Kind::Allreduce, sum, slice(place))).await?;
        }
        for root in 0..slices {
            let bcast = Call::new(Kind::Bcast, call.element, slice(root), slice(root));
            host::run(self.host, &Call { root, ..bcast }, None).await?;
        }
        Ok(())
    }

    async fn reduce_scatter(&self) -> Result<()> {
        let (link, call) = (self.link, self.call);
        let sum = self.sum_of_host(None).await?;
        if !self.leads() {
            return link.recv(call.output, self.leader).await;
        }
        let blocks = Partition::received(call, sum, link.size());
        let by_host = self.room_by_host(sum)?;
        for (block, place) in self.places(&blocks, sum, by_host) {
            link.copy(place, block).await;
        }
        let counts = self.counts_by_host(&blocks);
        let ours = link.scratch(counts.recv[self.leaders.rank()] * call.element.size)?;
        let part = self.part(Kind::ReduceScatter, by_host, ours);
        self.between_hosts(Call { counts: Some(counts), ..part }).await?;

        let shares = self.shares(&blocks);
        link.copy(call.output, shares.block(ours, 0)).await;
        link.fan(FAN, self.followers().map(|(at, to)| link.send(shares.block(ours, at), to))).await
    }

    async fn allgather(&self) -> Result<()> {
        let (link, call) = (self.link, self.call);
        self.meet().await?;
        if !self.leads() {
            link.send(call.input, self.leader).await?;
            return self.share_output().await;
        }
        let blocks = Partition::received(call, call.output, link.size());
        let (by_host, counts) = (self.room_by_host(call.output)?, self.counts_by_host(&blocks));
        let hosts = Partition::listed(counts.recv.iter().copied(), call.element.size);
        let (ours, shares) = (hosts.block(by_host, self.leaders.rank()), self.shares(&blocks));
        link.copy(shares.block(ours, 0), call.input).await;
        link.fan(FAN, self.followers().map(|(at, from)| link.recv(shares.block(ours, at), from)))
            .await?;

        let part = self.part(Kind::Allgatherv, ours, by_host);
        self.between_hosts(Call { counts: Some(counts), ..part }).await?;
        for (block, place) in self.places(&blocks, call.output, by_host) {
            link.copy(block, place).await;
        }
        self.share_output().await
    }

    fn leads(&self) -> bool {
        self.link.rank() == self.leader
    }

    fn is_alone(&self) -> bool {
        self.housemates.len() == 1
    }

    /// A call with the element type and operator of the whole.
    fn part(&self, kind: Kind, input: Region, output: Region) -> Call {
        Call { reducer: self.call.reducer, ..Call::new(kind, self.call.element, input, output) }
    }

    /// The leader's number within its host.
    fn leader_in_host(&self) -> usize {
        self.housemates.partition_point(|&rank| rank < self.leader)
    }

    /// The step with which every collective starts, so that housemates compare their calls.
    async fn meet(&self) -> Result<()> {
        if self.is_alone() { Ok(()) } else { self.host.step().await }
    }

    /// Folds the host's inputs on its leader, in `room` or else scratch, and tells it where they are.
    async fn sum_of_host(&self, room: Option<Region>) -> Result<Region> {
        let input = self.call.input;
        if self.is_alone() {
            return Ok(input);
        }
        let room = || room.map_or_else(|| self.link.scratch(input.len()), Ok);
        let sum = if self.leads() { room()? } else { Region::EMPTY };
        let reduce = Call { root: self.leader_in_host(), ..self.part(Kind::Reduce, input, sum) };
        host::run_partial(self.host, &reduce).await.map(|_| sum)
    }

    async fn between_hosts(&self, part: Call) -> Result<()> {
        self.among(&self.leaders, part).await
    }

    async fn among(&self, leaders: &Leaders<'_, L>, part: Call) -> Result<()> {
        let part = Call { root: self.hosts.host_of(self.call.root), ..part };
        let shape = select::shape(&part, self.hosts.count());
        let (algorithm, _) = select::cheapest(part.kind, &shape, Network::QUIC);
        message::run(leaders, &part, algorithm, self.link.size()).await
    }

    /// Copies the leader's output to its housemates'.
    async fn share_output(&self) -> Result<()> {
        if self.is_alone() {
            return Ok(());
        }
        let bcast = Call::new(Kind::Bcast, self.call.element, self.call.output, self.call.output);
        host::run(self.host, &Call { root: self.leader_in_host(), ..bcast }, None).await.map(drop)
    }

    /// The housemates after the first, which leads a call that has no root, and their numbers.
    fn followers(&self) -> impl Iterator<Item = (usize, usize)> {
        self.housemates.iter().copied().enumerate().skip(1)
    }

    /// The housemates' blocks, laid end to end.
    fn shares(&self, blocks: &Partition) -> Partition {
        Partition::listed(self.housemates.iter().map(|&rank| blocks.bytes(rank)), 1)
    }

    fn counts_by_host(&self, blocks: &Partition) -> Box<Counts> {
        let bytes =
            |host| self.hosts.members(host).iter().map(|&rank| blocks.bytes(rank)).sum::<usize>();
        let recv =
            (0..self.hosts.count()).map(|host| bytes(host) / self.call.element.size).collect();
        Box::new(Counts { recv, ..Counts::default() })
    }

    /// Where the blocks of `by_rank` can lie host by host, which is itself if they already do.
    fn room_by_host(&self, by_rank: Region) -> Result<Region> {
        if self.hosts.are_contiguous() { Ok(by_rank) } else { self.link.scratch(by_rank.len()) }
    }

    /// Each block of `by_rank` with its place in `by_host`, unless the two are one.
    fn places(
        &self,
        blocks: &Partition,
        by_rank: Region,
        by_host: Region,
    ) -> impl Iterator<Item = (Region, Region)> {
        let ranks = (by_rank != by_host).then(|| self.hosts.ranks_by_host());
        ranks.into_iter().flatten().scan(0, move |end, rank| {
            let (start, block) = (*end, blocks.block(by_rank, rank));
            *end += block.len();
            Some((block, by_host.slice(start..*end)))
        })
    }
}
