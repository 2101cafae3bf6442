//! One rank's connection to its job: the transports, the routes and the progress threads.

use std::any::Any;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use super::progress::Progress;
use super::router::Router;
use super::routes::Routes;
use crate::actor::{Actor, Baton, Closure, Departure, Stage};
use crate::buffer::pool::Pool;
use crate::config::Config;
use crate::diagnostics::{Inquiries, Recorder};
use crate::error::{Error, ErrorKind, Result};
use crate::failure::Unobserved;
use crate::failure::gossip::{FULL_MESH, Gossip, News};
use crate::protocol::Account;
use crate::topology::{HostId, Incarnation};
use crate::transport::net::Network;
use crate::transport::shm::{Receivers, Shm};
use crate::wire::{Body, Context, Frame, ServiceId};

/// The limits of the pauses in a flush. They grow, since a wait for a dead peer can take seconds.
const SHORTEST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(5);

pub(crate) struct Transports {
    pub shm: Shm,
    pub receivers: Receivers,
    pub network: Option<Box<dyn Network>>,
}

/// A process's membership of a job. Each admission of newcomers begins a *generation* of the job,
/// with an endpoint of its own, in which the ranks are numbered anew.
pub(crate) trait Job: Any + Send + Sync {
    /// Of the generations that this process is still in, oldest first.
    fn endpoints(&self) -> Vec<Arc<Endpoint>>;

    fn stop_admitting(&self);
}

pub(crate) struct Endpoint {
    pub rank: usize,
    pub job: Weak<dyn Job>,
    /// Why its operations were ended, if not by its own `World`.
    pub end: OnceLock<Error>,
    pub inquiries: Inquiries,
    is_severed: AtomicBool,
    pub config: Config,
    pub pool: &'static Pool,
    pub routes: Routes,
    pub unobserved: Unobserved,
    pub gossip: Gossip,
    /// Set if a timeline is wanted.
    pub recorder: OnceLock<Arc<Recorder>>,
    /// Signalled when an actor gets further with closing.
    pub(crate) changed: Signal,
    peers: Box<[Peer]>,
    pub(crate) progress: Progress,
    pub(crate) router: Baton<Router>,
    /// The world ranks that are known to be lost, until they are buried.
    losses: Mutex<Vec<(usize, Loss)>>,
    pub(crate) network: Option<Box<dyn Network>>,
    pub shm: Shm,
}

/// How a rank leaves its job.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Parting {
    /// With all the others, so that none will look for it.
    Together,
    Alone,
    /// As if it had been killed.
    Abruptly,
}

/// How a rank was lost, if no transport found out.
pub(crate) enum Loss {
    Ended,
    Evicted,
    /// For this cause, in another generation.
    Elsewhere(Error),
}

pub(crate) struct Peer {
    pub process: Incarnation,
    pub host: HostId,
    /// Its index among the neighbours, if it is on this host.
    pub position: Option<usize>,
    pub account: Account,
    /// Whether it has answered the ping that this rank sends as it leaves, or has gone.
    has_answered: AtomicBool,
    /// Whether it counts as dead, but may still write to this rank's memory.
    lingers: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Signal(Mutex<()>, Condvar);

impl Signal {
    pub(crate) fn notify(&self) {
        drop(self.0.lock().unwrap());
        self.1.notify_all();
    }

    /// Blocks until each of `items` has been seen to be done, or until the deadline.
    fn wait_for<T>(&self, items: &[T], is_done: impl Fn(&T) -> bool, deadline: Option<Instant>) {
        let limit =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let mut behind = items.iter().peekable();
        drop(self.1.wait_timeout_while(self.0.lock().unwrap(), limit, |()| {
            while behind.next_if(|item| is_done(item)).is_some() {}
            behind.peek().is_some()
        }));
    }
}

impl Endpoint {
    /// `hosts` and `processes` are by rank.
    pub fn new(
        rank: usize,
        (hosts, processes): (&[HostId], &[Incarnation]),
        job: Weak<dyn Job>,
        transports: Transports,
        config: Config,
    ) -> Result<Arc<Self>> {
        let Transports { shm, receivers, network } = transports;
        let peer = |(world_rank, &host)| Peer {
            process: processes[world_rank],
            lingers: AtomicBool::new(false),
            host,
            position: shm
                .neighbours()
                .binary_search_by_key(&world_rank, |neighbour| neighbour.world_rank)
                .ok(),
            account: Account::new(hosts.len()),
            has_answered: AtomicBool::new(false),
        };
        let endpoint = Arc::new(Self {
            rank,
            job,
            end: OnceLock::new(),
            inquiries: Inquiries::default(),
            is_severed: AtomicBool::new(false),
            pool: Pool::get()?,
            routes: Routes::default(),
            unobserved: Unobserved::default(),
            gossip: Gossip::default(),
            recorder: OnceLock::new(),
            changed: Signal::default(),
            peers: hosts.iter().enumerate().map(peer).collect(),
            progress: Progress::new(&config, &shm)?,
            router: Baton::new(Router::new(receivers, hosts.len())),
            losses: Mutex::default(),
            config,
            network,
            shm,
        });
        Ok(endpoint)
    }

    /// Starts the progress threads. Until then nothing is received, so the first actors miss nothing.
    pub fn run(self: &Arc<Self>) -> Result<()> {
        Progress::spawn(self)
    }

    #[inline]
    pub fn peer(&self, world_rank: usize) -> &Peer {
        &self.peers[world_rank]
    }

    pub(crate) fn world_size(&self) -> usize {
        self.peers.len()
    }

    pub fn rank_of(&self, process: Incarnation) -> Option<usize> {
        self.peers.iter().position(|peer| peer.process == process)
    }

    /// The endpoints of this process in this job, this one included.
    pub fn generations(&self) -> Vec<Arc<Self>> {
        self.job.upgrade().map_or_else(Vec::new, |job| job.endpoints())
    }

    #[cold]
    pub fn why_closed(&self) -> Error {
        let left =
            || Error::new(ErrorKind::Finalized, "this rank's World has been finalized or dropped");
        self.end.get().cloned().unwrap_or_else(left)
    }

    pub fn lingers(&self, world_rank: usize) -> bool {
        self.peer(world_rank).lingers.load(Relaxed)
    }

    /// Actors are told of the cause afterwards, which orders this.
    pub(super) fn set_lingering(&self, world_rank: usize, lingers: bool) {
        self.peer(world_rank).lingers.store(lingers, Relaxed);
    }

    /// A frame for another host waits for [`flush`](Self::flush).
    #[inline]
    pub(crate) fn send(&self, world_rank: usize, frame: &Frame, payload: &[u8]) {
        match (self.peer(world_rank).position, &self.network) {
            (Some(position), _) => self.shm.send(position, frame, payload),
            (None, Some(network)) => network.send(world_rank, frame, payload),
            (None, None) => unreachable!("a job on several hosts has a network"),
        }
    }

    pub(crate) fn flush(&self) {
        if let Some(network) = &self.network {
            network.flush();
        }
    }

    /// Makes sure that the death of `world_rank` would be noticed.
    pub(crate) fn watch(&self, world_rank: usize) {
        if let (Some(network), None) = (&self.network, self.peer(world_rank).position) {
            network.watch(world_rank);
        }
    }

    /// The launcher has seen the processes of `seat` end without a goodbye, up to that `serial`.
    pub fn note_death(&self, Incarnation { seat, serial }: Incarnation) {
        let is_dead = |peer: &Peer| peer.process.seat == seat && peer.process.serial <= serial;
        if let Some(rank) = self.peers.iter().position(|it| is_dead(it) && it.position.is_none()) {
            self.note_loss(rank, Loss::Ended);
        }
    }

    /// Takes on the losses that another generation has found between hosts, which spares the wait.
    /// It heeds only those among `ranks` of the other.
    pub fn learn_from(&self, other: &Self, ranks: impl Iterator<Item = usize>) {
        for (rank, peer) in ranks.map(|rank| (rank, other.peer(rank))) {
            if let Some(Departure::Failed(cause)) = other.routes.departure(rank)
                && let Some(rank) =
                    self.rank_of(peer.process).filter(|&it| self.routes.departure(it).is_none())
            {
                match cause.kind() {
                    ErrorKind::Evicted => self.pass_on(News::Evicted(rank)),
                    _ if self.peer(rank).position.is_none() => {
                        self.note_loss(rank, Loss::Elsewhere(cause))
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn note_loss(&self, world_rank: usize, loss: Loss) {
        self.losses.lock().unwrap().push((world_rank, loss));
        self.progress.wake();
    }

    pub(crate) fn has_room(&self, world_rank: usize, len: usize) -> bool {
        match self.peer(world_rank).position {
            Some(position) => self.shm.has_room(position, len),
            None => self.network.as_ref().is_some_and(|network| network.has_room(world_rank)),
        }
    }

    pub(crate) fn note_hang_up(&self, position: usize) {
        self.losses.lock().unwrap().push((self.shm.neighbours()[position].world_rank, Loss::Ended));
    }

    pub(super) fn take_loss(&self) -> Option<(usize, Loss)> {
        self.losses.lock().unwrap().pop()
    }

    /// Blocks until all of `actors` have reached `stage`, or until the deadline.
    pub fn wait_for(&self, actors: &[Arc<Actor>], stage: Stage, deadline: Option<Instant>) {
        self.changed.wait_for(actors, |actor| actor.has_reached(stage), deadline);
    }

    /// Blocks until every message that this rank has sent has arrived, or its receiver has gone.
    pub fn wait_for_arrivals(&self) {
        let ping = Frame { context: Context::WORLD, body: Body::Service(ServiceId::PING) };
        let receivers: Vec<_> =
            (0..self.peers.len()).filter(|&rank| self.peer(rank).account.is_drawn()).collect();
        receivers.iter().for_each(|&rank| self.send(rank, &ping, &[]));
        self.flush();
        self.changed.wait_for(&receivers, |&rank| self.peer(rank).has_answered.load(Relaxed), None);
    }

    pub(super) fn note_pong(&self, world_rank: usize) {
        self.peer(world_rank).has_answered.store(true, Relaxed);
        self.changed.notify();
    }

    /// Ends every operation, says goodbye, and stops the threads. It gives the last frames until
    /// `deadline` to get out. Peers may still be using the memory of the actors that it returns.
    pub fn stop(&self, parting: Parting, deadline: Instant) -> Vec<Arc<Actor>> {
        if parting == Parting::Abruptly {
            self.sever();
        }
        let actors = self.routes.close_all(Closure::Stopped, None);
        // A goodbye promises that we touch no peer's memory, so it waits for turns in progress.
        self.wait_for(&actors, Stage::Stopped, None);
        if !self.is_severed.load(Relaxed) {
            self.say_goodbye(parting, deadline);
        }
        self.halt();
        actors
    }

    /// Sends nothing from now on, and expects no answer.
    pub fn sever(&self) {
        self.is_severed.store(true, Relaxed);
        (0..self.shm.neighbours().len()).for_each(|position| self.shm.stop_sending(position));
        self.network.iter().for_each(|network| network.close());
        (0..self.peers.len()).for_each(|rank| self.note_pong(rank));
    }

    fn say_goodbye(&self, parting: Parting, deadline: Instant) {
        if parting == Parting::Alone && self.world_size() > FULL_MESH && self.network.is_some() {
            // Or the news might overtake a frame. Some time is kept for the goodbye.
            let halfway = || deadline - deadline.saturating_duration_since(Instant::now()) / 2;
            self.flush_until(halfway());
            self.spread(News::Left(self.rank));
            self.relay_until_quiet(halfway());
        }
        let goodbye = Frame { context: Context::WORLD, body: Body::Goodbye };
        for (position, neighbour) in self.shm.neighbours().iter().enumerate() {
            if neighbour.world_rank != self.rank {
                self.shm.send(position, &goodbye, &[]);
            }
        }
        if let Some(network) = &self.network {
            network.say_goodbye();
        }
        self.flush_until(deadline);
    }

    /// Blocks until all that was sent has got out, or until the deadline.
    pub(crate) fn flush_until(&self, deadline: Instant) {
        self.flush();
        let began = Instant::now();
        while !(self.shm.is_flushed() && self.network.as_ref().is_none_or(|it| it.is_flushed()))
            && Instant::now() < deadline
        {
            if !self.try_drain().moved {
                std::thread::sleep((began.elapsed() / 8).clamp(SHORTEST_NAP, LONGEST_NAP));
            }
        }
    }

    fn halt(&self) {
        self.progress.stop();
        let mut router = loop {
            match self.router.try_take() {
                Some(router) => break router,
                None => std::thread::yield_now(),
            }
        };
        router.stop();
        while let Err(again) = router.release() {
            router = again;
        }
        if let Some(network) = &self.network {
            network.close();
        }
        self.shm.hang_up();
        self.routes.clear();
    }
}
