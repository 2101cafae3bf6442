//! A rank's life in one generation of its job: from a meeting of the ranks to their parting.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::actor::{Actor, Closure, Members, Stage};
use crate::bootstrap::{Entrance, Meeting};
use crate::collective::Algorithm;
use crate::comm::Communicator;
use crate::config::Config;
use crate::diagnostics::warn;
use crate::error::{Error, ErrorKind, Result};
use crate::failure::Excuses;
use crate::op::Max;
use crate::runtime::{Endpoint, Job, Parting, Transports, remains};
use crate::topology::Group;
use crate::transport::net;
use crate::transport::shm::{Home, Shm};
use crate::wire::Context;

/// How long a rank that leaves alone waits for its sends.
pub(super) const FLUSH_LIMIT: Duration = Duration::from_secs(2);
/// How long ranks that leave together wait for each other to hang up, so that nothing outlasts the call.
const HANG_UP_LIMIT: Duration = Duration::from_millis(100);

/// If it is dropped before it has stopped, the others take this rank for dead.
pub(super) struct Generation {
    /// Where the ranks meet in `finalize`, whatever has become of the other communicators.
    farewell: Communicator,
    pub number: u64,
    pub entrance: Option<Entrance>,
    /// Where it listens, if it has a network.
    pub address: Option<IpAddr>,
    has_stopped: AtomicBool,
}

pub(super) fn forced_algorithm(name: Option<&str>) -> Result<Option<Algorithm>> {
    let parsed = name.map(str::parse).transpose();
    parsed.map_err(|error: Error| {
        Error::new(ErrorKind::Config, format!("UNISONO_ALGORITHM: {error}"))
    })
}

impl Generation {
    /// Gives the communicator of all its ranks too. Nothing is received until the endpoint runs.
    pub async fn open(
        meeting: Meeting,
        job: Weak<dyn Job>,
        config: &Config,
        forced: Option<Algorithm>,
    ) -> Result<(Self, Communicator)> {
        let (rank, hosts) = (meeting.rank, &meeting.hosts);
        let neighbours: Vec<_> = (0..hosts.len()).filter(|&it| hosts[it] == hosts[rank]).collect();
        let (number, entrance) = (meeting.generation, meeting.entrance.clone());
        let address = meeting.network.as_ref().map(|(setup, _)| setup.addresses[rank].ip());
        let home = Home::new(neighbours.len())?;
        let inbox = home.block.clone();
        let endpoint = connect(meeting, home, neighbours, job, config).await.inspect_err(|_| {
            // The others may be running by now. In a later generation they wait for this rank's word.
            if number == 0 {
                std::mem::forget(inbox);
            }
        })?;
        let everyone = Members::new(&endpoint, Group::new((0..endpoint.world_size()).collect()));
        let everyone = Arc::new(everyone.expect("a rank is in its world"));
        let comm = Communicator::open(&endpoint, everyone.clone(), Context::WORLD, forced);
        if number > 0 {
            comm.actor.history.set_name("world", format_args!("generation {number}"));
        }
        let farewell = Communicator::open(&endpoint, everyone, Context::farewell(), None);
        Ok((Self { farewell, number, entrance, address, has_stopped: false.into() }, comm))
    }

    pub fn endpoint(&self) -> &Arc<Endpoint> {
        &self.farewell.actor.endpoint
    }

    /// Refuses new operations, and gives the actors that are to end theirs.
    pub fn begin_finalizing(&self) -> Vec<Arc<Actor>> {
        self.endpoint().routes.close_all(Closure::Finalizing, Some(self.farewell.actor.context))
    }

    /// Leaves together with the others. `on_meeting` comes just before the goodbye.
    pub fn finalize(&self, actors: &[Arc<Actor>], on_meeting: impl FnOnce()) -> Result<()> {
        let endpoint = self.endpoint();
        endpoint.wait_for(actors, Stage::Closed, None);
        endpoint.wait_for_arrivals();
        let excuses = self.meet_the_living();
        on_meeting();
        self.stop(Parting::Together, endpoint.config.peer_timeout);
        let Endpoint { unobserved, rank, end, .. } = &**endpoint;
        for (sender, count) in unobserved.unreceived() {
            warn(
                *rank,
                None,
                &format!("rank {rank} never received {count} of rank {sender}'s messages"),
            );
        }
        let evicted = end.get().filter(|why| why.kind() == ErrorKind::Evicted).cloned();
        let own =
            || Some(evicted.or_else(|| unobserved.mismatch(excuses?))?.during("finalize", *rank));
        let failure = unobserved.failure().or_else(own);
        failure.iter().for_each(|error| unobserved.note_seen(Context::WORLD, error.clone()));
        failure.map_or(Ok(()), Err)
    }

    /// Returns once every rank has got here, left or died. If all have got here, it gives their excuses.
    fn meet_the_living(&self) -> Option<Excuses> {
        let Excuses { reported_mismatch, had_fault } = self.endpoint().unobserved.excuses();
        let own = [reported_mismatch, had_fault].map(u8::from);
        let Ok(any) = self.farewell.iallreduce(own, Max).wait() else {
            drop(self.farewell.agree(true).wait());
            return None;
        };
        let [reported_mismatch, had_fault] = any.map(|flag| flag != 0);
        Some(Excuses { reported_mismatch, had_fault })
    }

    /// Blocks until no communicator of this generation is in use, here or as a window by a peer.
    pub fn await_disuse(&self) {
        let in_use = || {
            let mut actors = self.endpoint().routes.all();
            let known: Vec<_> = actors.iter().map(|it| it.context).collect();
            actors
                .retain(|it| it.context != Context::farewell() && !it.has_reached(Stage::Released));
            // One may have opened a child, and been released, since the list was made.
            let is_new = |it: &Arc<Actor>| !known.contains(&it.context);
            let is_disused = actors.is_empty() && !self.endpoint().routes.all().iter().any(is_new);
            (!is_disused).then_some(actors)
        };
        while let Some(actors) = in_use() {
            self.endpoint().wait_for(&actors, Stage::Released, None);
        }
    }

    /// Leaves without waiting for the others.
    pub fn leave(&self) {
        let endpoint = self.endpoint();
        endpoint.watch_neighbours();
        let actors = endpoint.routes.close_all(Closure::Finalizing, None);
        endpoint.wait_for(&actors, Stage::Sent, Some(Instant::now() + FLUSH_LIMIT));
        self.stop(Parting::Alone, FLUSH_LIMIT);
    }

    pub fn stop(&self, parting: Parting, patience: Duration) {
        if !self.has_stopped.swap(true, Ordering::Relaxed) {
            let actors = self.endpoint().stop(parting, Instant::now() + patience);
            let patience =
                if parting == Parting::Together { HANG_UP_LIMIT } else { Duration::ZERO };
            remains::keep(self.endpoint().clone(), actors, patience);
        }
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.stop(Parting::Abruptly, Duration::ZERO);
    }
}

async fn connect(
    mut meeting: Meeting,
    home: Home,
    neighbours: Vec<usize>,
    job: Weak<dyn Job>,
    config: &Config,
) -> Result<Arc<Endpoint>> {
    let network =
        meeting.network.take().map(|(setup, sockets)| net::open(setup, sockets)).transpose()?;
    let cards = neighbours.into_iter().zip(meeting.exchange(home.card()?).await?).collect();
    let Meeting { rank, hosts, processes, .. } = meeting;
    let (shm, receivers) = Shm::new(home, rank, cards, config.single_copy)?;
    Endpoint::new(
        rank,
        (&hosts, &processes),
        job,
        Transports { shm, receivers, network },
        config.clone(),
    )
}
