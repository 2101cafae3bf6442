//! A process's membership of one job, through all the generations that it is in.
//!
//! It stays in the generation of its `World` and in the newest. It leaves any other as soon as it has
//! dropped that one's communicators.

use std::any::Any;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::generation::Generation;
use crate::bootstrap::{Entrance, Lobby};
use crate::config::Config;
use crate::diagnostics::Recorder;
use crate::error::{Error, Result};
use crate::runtime::{Endpoint, Job, Parting};

pub(super) struct Membership {
    pub config: Config,
    /// Set if a timeline is wanted.
    pub recorder: OnceLock<Arc<Recorder>>,
    pub has_crashed: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    generations: Vec<Arc<Generation>>,
    /// Each waits to leave a generation.
    leavers: Vec<JoinHandle<()>>,
    /// The first that nobody has heard of, from the generations that were left.
    failure: Option<Error>,
    pub lobby: Option<Lobby>,
    is_closed: bool,
}

impl Job for Membership {
    fn endpoints(&self) -> Vec<Arc<Endpoint>> {
        self.state().generations.iter().map(|it| it.endpoint().clone()).collect()
    }

    fn stop_admitting(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.lobby = None;
    }
}

impl Membership {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            config,
            recorder: OnceLock::new(),
            has_crashed: false.into(),
            state: Mutex::default(),
        })
    }

    /// `None` once the `World` has gone.
    pub fn of(endpoint: &Endpoint) -> Option<Arc<Self>> {
        (endpoint.job.upgrade()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    pub fn as_job(self: &Arc<Self>) -> Weak<dyn Job> {
        Arc::downgrade(self) as _
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Where newcomers can come, if anywhere, and the newest generation's number and address.
    pub fn whereabouts(&self) -> Option<(Entrance, u64, Option<IpAddr>)> {
        let state = self.state();
        let newest = state.generations.last()?;
        let address =
            state.generations.iter().filter_map(|it| it.address).min_by_key(IpAddr::is_loopback);
        Some((newest.entrance.clone()?, newest.number, address))
    }

    /// Listens for newcomers from now on, unless it does already.
    pub fn open_lobby(&self, (doorway, secret): &Entrance) -> std::io::Result<()> {
        let mut state = self.state();
        if state.lobby.is_none() && !state.is_closed {
            state.lobby = Some(Lobby::open(doorway, secret, &self.config)?);
        }
        Ok(())
    }

    /// Makes `generation` the newest, and sets it running.
    pub fn enter(self: &Arc<Self>, generation: Generation) -> Result<()> {
        let (generation, mut state) = (Arc::new(generation), self.state());
        let endpoint = generation.endpoint();
        if state.is_closed {
            let why = state.generations.first().map_or(endpoint, |it| it.endpoint()).why_closed();
            drop(state);
            return Err(why);
        }
        self.recorder.get().inspect(|&recorder| _ = endpoint.recorder.set(recorder.clone()));
        // Its progress threads wait for the lock before they look for their own generation.
        if let Err(error) = endpoint.run() {
            drop(state);
            return Err(error);
        }
        if let [_, .., superseded] = &state.generations[..] {
            let (membership, superseded) = (Arc::downgrade(self), superseded.clone());
            let leave = move || {
                superseded.await_disuse();
                membership.upgrade().inspect(|membership| membership.leave_generation(&superseded));
            };
            state.leavers.retain(|leaver| !leaver.is_finished());
            // Without a thread, it stays until the end.
            state.leavers.extend(thread::Builder::new().name("unisono-leave".into()).spawn(leave));
        }
        state.generations.push(generation);
        Ok(())
    }

    fn leave_generation(&self, generation: &Arc<Generation>) {
        let mut state = self.state();
        if state.is_closed {
            return;
        }
        state.generations.retain(|it| !Arc::ptr_eq(it, generation));
        drop(state);
        generation.leave();
        let failure = &mut self.state().failure;
        *failure = failure.take().or(generation.endpoint().unobserved.failure());
    }

    /// Admits nobody more, and gives the generations that it is in for good.
    pub fn close(&self) -> Vec<Arc<Generation>> {
        self.stop_admitting();
        let generations = self.state().generations.clone();
        if let [older @ .., newest] = &generations[..] {
            let newest = newest.endpoint();
            older.iter().for_each(|it| it.endpoint().learn_from(newest, 0..newest.world_size()));
        }
        generations
    }

    /// Does `part` for all `generations` at once, since other processes may have them in another order.
    pub fn part_from<G: Sync>(
        &self,
        generations: &[G],
        part: impl Fn(&G) -> Result<()> + Sync,
    ) -> Result<()> {
        let outcome = thread::scope(|scope| {
            let later: Vec<_> =
                generations.iter().skip(1).map(|it| scope.spawn(|| part(it))).collect();
            let first = generations.first().map_or(Ok(()), &part);
            later
                .into_iter()
                .fold(first, |first, it| first.and(it.join().expect("leaving does not panic")))
        });
        let leavers = std::mem::take(&mut self.state().leavers);
        leavers.into_iter().for_each(|leaver| drop(leaver.join()));
        self.recorder.get().inspect(|recorder| recorder.close());
        let mut state = self.state();
        let (_left, failure) = (std::mem::take(&mut state.generations), state.failure.take());
        drop(state);
        failure.map_or(outcome, Err)
    }

    /// Leaves without waiting for the other ranks.
    pub fn leave(&self, parting: Parting) {
        drop(self.part_from(&self.close(), |generation| {
            match parting {
                Parting::Abruptly => generation.stop(parting, Duration::ZERO),
                Parting::Alone | Parting::Together => generation.leave(),
            }
            Ok(())
        }));
    }
}
