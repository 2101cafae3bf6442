//! Counting a living rank as dead.
//!
//! The news spreads as gossip. On its own host the rank is also told through shared memory, which
//! no full ring can hold up. It may be in the middle of a write, so it *lingers*: whatever memory it
//! was lent stays out of use until it has hung up.

use super::gossip::News;
use crate::actor::Closure;
use crate::error::{Error, ErrorKind};
use crate::launch::tether;
use crate::runtime::{Endpoint, Loss};

impl Endpoint {
    /// Acts on fresh news that `world_rank` is evicted, in each of this process's generations.
    pub(super) fn evict(&self, world_rank: usize) {
        if world_rank == self.rank {
            let why = Error::new(ErrorKind::Evicted, "this rank has been evicted from its job");
            self.sever();
            self.end_operations(why);
            self.job.upgrade().inspect(|job| job.stop_admitting());
        } else {
            self.note_loss(world_rank, Loss::Evicted);
        }
        let process = self.peer(world_rank).process;
        // Every rank tells, since the one that evicted may be none of the launcher's.
        if !self.config.is_guest && world_rank != self.rank {
            tether::evicted(process);
        }
        for endpoint in self.generations() {
            endpoint.rank_of(process).inspect(|&rank| endpoint.pass_on(News::Evicted(rank)));
        }
    }

    /// Heeds the word of a neighbour that is not evicted itself.
    pub fn look_for_own_eviction(&self) {
        if self.shm.evictors().any(|rank| !self.gossip.knows_evicted(rank)) {
            self.pass_on(News::Evicted(self.rank));
        }
    }

    /// Fails every operation, pending or yet to come, for `why`.
    pub fn end_operations(&self, why: Error) {
        self.end.get_or_init(|| why);
        self.routes.close_all(Closure::Stopped, None);
    }
}
