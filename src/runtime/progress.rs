//! The threads that advance whatever no caller is advancing.
//!
//! Thread 0 keeps the time and watches the outside. While callers are about it *ticks*: it wakes
//! each millisecond and adopts what they have left, and peers need not ring. After a quiet tick it
//! *arms* the bell and sleeps. Whenever it wakes, it wakes the other threads that have actors.
//!
//! A thread polls its *listed* actors on every pass. If they are many, those that wait only for a
//! frame are just *watched*: checked for stalls, and listed again by the turn that finds work.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, fence};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Endpoint;
use crate::actor::{Actor, Attention, Budget, State, Turn};
use crate::config::Config;
use crate::diagnostics::overdue;
use crate::diagnostics::pending::{Identity, Pending};
use crate::error::{Error, ErrorKind, Result};
use crate::failure::CHECK_PERIOD;
use crate::failure::probe;
use crate::sys::doorbell::Button;
use crate::sys::poller::Poller;
use crate::sys::{Interest, cpu};
use crate::transport::shm::Shm;

const TICK: Duration = Duration::from_millis(1);
/// Ranks that share a core tick less often, so that together they wake no more, down to this rate.
const SLOWEST_TICK: Duration = Duration::from_millis(4);
/// After it has moved something, a thread looks for more for this long: about one wake-up's cost.
const LINGER: Duration = Duration::from_micros(30);
/// After a longer sleep than this, news is too sparse for lingering to catch any.
const NAP: Duration = Duration::from_micros(200);

/// It is cheaper to poll this many actors than to move them between lists.
const FEW: usize = 8;

pub(crate) struct Progress {
    /// Each waiter that sleeps holds a clone.
    pub sleepers: Arc<()>,
    workers: Box<[Worker]>,
    /// Whether a caller has posted or polled since thread 0 last looked.
    attended: AtomicBool,
    /// Whether thread 0 sleeps, or is about to, with no tick due.
    armed: AtomicBool,
    stopped: AtomicBool,
    /// Whether a progress thread can run while a caller computes.
    has_spare_core: bool,
    /// Wakes thread 0.
    button: Button,
    /// Reports the positions of neighbours that have died.
    lifelines: Poller,
    handles: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Worker {
    /// Its actors that may have pending operations.
    listed: Mutex<Vec<Arc<Actor>>>,
    count: AtomicUsize,
    watched: AtomicUsize,
    thread: OnceLock<Thread>,
}

impl Worker {
    fn has_actors(&self) -> bool {
        self.count.load(SeqCst) + self.watched.load(SeqCst) > 0
    }
}

impl Progress {
    pub fn new(config: &Config, shm: &Shm) -> Result<Self> {
        let failed = |error| Error::io("watch the other ranks", error);
        let lifelines = Poller::new().map_err(failed)?;
        for position in 0..shm.neighbours().len() {
            lifelines.add(shm.lifeline(position), position, Interest::Input).map_err(failed)?;
        }
        Ok(Self {
            sleepers: Arc::default(),
            workers: (0..config.progress_threads).map(|_| Worker::default()).collect(),
            attended: AtomicBool::new(false),
            armed: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            has_spare_core: shm.has_spare_core() || !config.progress_cores.is_empty(),
            button: shm.own_button()?,
            lifelines,
            handles: Mutex::default(),
        })
    }

    pub fn spawn(endpoint: &Arc<Endpoint>) -> Result<()> {
        let cores = &endpoint.config.progress_cores;
        for (index, worker) in endpoint.progress.workers.iter().enumerate().rev() {
            let core = (!cores.is_empty()).then(|| cores[index % cores.len()]);
            let (report, pinned) = mpsc::channel();
            let owner = endpoint.clone();
            let run = move || {
                let _ = report.send(core.map_or(Ok(()), pin));
                Driver::new(&owner, index).run();
            };
            let builder = thread::Builder::new().name(format!("unisono-{index}"));
            let handle =
                builder.spawn(run).map_err(|error| Error::io("start a progress thread", error))?;
            worker.thread.get_or_init(|| handle.thread().clone());
            endpoint.progress.handles.lock().unwrap().push(handle);
            if core.is_some() {
                pinned.recv().unwrap_or(Ok(()))?;
            }
        }
        Ok(())
    }

    pub fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.button.press();
        let handles = std::mem::take(&mut *self.handles.lock().unwrap());
        for handle in
            handles.into_iter().filter(|handle| handle.thread().id() != thread::current().id())
        {
            handle.thread().unpark();
            let _ = handle.join();
        }
        for worker in &self.workers {
            drop(std::mem::take(&mut *worker.listed.lock().unwrap()));
        }
    }

    #[inline]
    pub fn attend(&self) {
        if !self.attended.load(Relaxed) {
            self.attended.store(true, Relaxed);
        }
    }

    /// Makes sure that a tick is coming. The caller has just put down a baton.
    #[inline]
    pub fn rouse(&self) {
        // Pairs with the fence in `arm`: we see `armed`, or its last look sees what we left.
        fence(SeqCst);
        if self.armed.load(Relaxed) && self.armed.swap(false, Relaxed) {
            self.button.press();
        }
    }

    pub fn wake(&self) {
        self.button.press();
    }

    /// A post has left work to do. If that can overlap with the caller, it starts now.
    #[cold]
    pub fn hand_over(&self, actor: &Actor) {
        if self.has_spare_core {
            actor.attention.store(Attention::None as u8, Relaxed);
            self.button.press();
        }
    }

    /// A waiter is going to sleep, so there is no tick to spare.
    pub fn stand_in(&self, endpoint: &Endpoint) {
        self.attended.store(false, Relaxed);
        endpoint.shm.bell().arm();
        if endpoint.network.is_some() && !self.armed.load(Relaxed) {
            self.button.press();
        }
    }

    #[inline(never)]
    pub fn enlist(&self, actor: &Arc<Actor>) {
        if self.stopped.load(Relaxed) {
            return;
        }
        let worker = &self.workers[actor.progress_thread()];
        worker.listed.lock().unwrap().push(actor.clone());
        // Thread 0 sleeps without a timer when no actor is listed.
        if worker.count.fetch_add(1, SeqCst) == 0 {
            self.rouse();
        }
    }

    pub fn listed_count(&self) -> usize {
        self.workers.iter().map(|worker| worker.count.load(Relaxed)).sum()
    }

    /// The listed actor at `index`, counting through all the threads' lists, if it is at hand.
    pub fn listed(&self, mut index: usize) -> Option<Arc<Actor>> {
        for worker in &self.workers {
            match index.checked_sub(worker.count.load(Relaxed)) {
                Some(rest) => index = rest,
                None => return worker.listed.try_lock().ok()?.get(index).cloned(),
            }
        }
        None
    }
}

/// The state of one progress thread.
struct Driver<'a> {
    endpoint: &'a Endpoint,
    progress: &'a Progress,
    index: usize,
    /// A copy of the thread's list, so that no lock is held during a turn.
    actors: Vec<Arc<Actor>>,
    watched: Vec<Arc<Actor>>,
    /// Whether the last trim left shared memory to free.
    has_surplus: bool,
    next_stall_check: Instant,
    /// Whether the last pass left an actor to its caller.
    deferred: bool,
    /// Whether its last sleep was no longer than a [`NAP`].
    has_napped: bool,
}

impl<'a> Driver<'a> {
    fn new(endpoint: &'a Endpoint, index: usize) -> Self {
        let (progress, next_stall_check) = (&endpoint.progress, Instant::now() + CHECK_PERIOD);
        Self {
            endpoint,
            progress,
            index,
            actors: Vec::new(),
            watched: Vec::new(),
            has_surplus: false,
            next_stall_check,
            deferred: false,
            has_napped: true,
        }
    }

    fn run(mut self) {
        let (mut leave_from, mut last_tick) = (Some(Attention::Posted), Instant::now());
        while !self.progress.stopped.load(SeqCst) {
            if self.index > 0 {
                thread::park();
                let is_armed = self.progress.armed.load(SeqCst);
                self.work((!is_armed).then_some(Attention::Polled));
                // Only thread 0 can make sure of another look.
                if self.deferred {
                    self.progress.rouse();
                }
                continue;
            }
            self.endpoint.look_for_own_eviction();
            let done = self.work(leave_from);
            // A caller that was just woken is likely to post again.
            let expects_caller = done.woke_caller && !self.anyone_has_actors();
            let tick = self.tick();
            let timeout = if done.wants_more {
                Some(Duration::ZERO)
            } else if self.progress.attended.swap(false, Relaxed) || self.deferred || expects_caller
            {
                Some(tick)
            } else if self.arm() {
                self.has_surplus |= self.endpoint.pool.has_surplus() || self.endpoint.shm.trim();
                (self.anyone_has_actors() || self.has_surplus).then_some(CHECK_PERIOD)
            } else {
                Some(Duration::ZERO)
            };
            let fell_asleep = Instant::now();
            self.sleep(timeout, tick);
            self.has_napped = fell_asleep.elapsed() <= NAP;
            self.progress.armed.store(false, Relaxed);
            if timeout.is_none_or(|timeout| timeout > tick) {
                last_tick = Instant::now();
            }
            // A ring can come within microseconds of a post, which is too soon to take over.
            leave_from = Some(Attention::Posted);
            if last_tick.elapsed() >= tick {
                (leave_from, last_tick) = (Some(Attention::Polled), Instant::now());
            }
        }
    }

    fn anyone_has_actors(&self) -> bool {
        self.progress.workers.iter().any(Worker::has_actors)
    }

    fn tick(&self) -> Duration {
        let ranks =
            if self.progress.has_spare_core { 1 } else { self.endpoint.shm.ranks_on_own_core() };
        SLOWEST_TICK.min(TICK * ranks.max(1) as u32)
    }

    /// Passes until nothing moves; thread 0 stops after a tick's time, to look outside. Actors with
    /// at least `leave_from` are left to their callers.
    fn work(&mut self, leave_from: Option<Attention>) -> Turn {
        let began = Instant::now();
        let (mut all, mut last_move) = (Turn::default(), None);
        self.relay();
        loop {
            let turn = self.pass(leave_from, last_move.is_none());
            all |= turn;
            let now = Instant::now();
            if turn.is_busy() {
                last_move = Some(now);
            }
            // A caller may need this very core.
            let may_linger =
                self.has_napped && !all.woke_caller && !self.progress.attended.load(Relaxed);
            let goes_on = turn.wants_more
                || last_move.is_some_and(|at| at == now || may_linger && now - at < LINGER);
            if !goes_on || self.progress.stopped.load(Relaxed) {
                return Turn { wants_more: false, ..all };
            }
            if self.index == 0 && now - began > TICK {
                return Turn { wants_more: true, ..all };
            }
        }
    }

    fn relay(&self) {
        let busy = self.progress.workers[1..]
            .iter()
            .filter(|worker| self.index == 0 && worker.has_actors());
        busy.filter_map(|worker| worker.thread.get()).for_each(Thread::unpark);
    }

    /// Arms the bell and takes a last look. False if that found something.
    fn arm(&mut self) -> bool {
        self.progress.armed.store(true, Relaxed);
        self.endpoint.shm.bell().arm();
        self.relay();
        !self.pass(None, true).is_busy()
    }

    /// One turn for each listed actor. It strikes off those that are idle.
    fn pass(&mut self, leave_from: Option<Attention>, is_first: bool) -> Turn {
        let (drained, mut all) = (self.endpoint.insist_on_drain(), Turn::default());
        let now = Instant::now();
        let checks_stalls = now >= self.next_stall_check;
        if checks_stalls {
            self.next_stall_check = now + CHECK_PERIOD;
            all |= self.check_watched();
            self.has_surplus =
                self.index == 0 && self.endpoint.shm.trim() | self.endpoint.pool.trim();
        }
        let worker = &self.progress.workers[self.index];
        let mut listed = worker.listed.lock().unwrap();
        // Whoever goes first gets the room in a full transport, so they take turns at that.
        let first = listed.len().min(1);
        listed.rotate_left(first);
        self.actors.clone_from(&listed);
        drop(listed);
        self.deferred = false;
        let are_many = self.actors.len() > FEW;
        // From the back, so that striking one off moves none that is still to come.
        while let Some(actor) = self.actors.pop() {
            let attention = actor.attention.load(Relaxed);
            if leave_from.is_some_and(|from| attention >= from as u8) && !checks_stalls {
                if is_first && leave_from == Some(Attention::Polled) {
                    actor.attention.store(Attention::Posted as u8, Relaxed);
                }
                self.deferred = true;
                continue;
            }
            actor.attention.store(Attention::None as u8, Relaxed);
            let at = self.actors.len();
            let mut overdue = Vec::new();
            all |= actor.insist(Budget::Full, |state| {
                state.advance();
                if checks_stalls {
                    overdue = check(state);
                }
                let is_idle = state.trim() && state.is_idle();
                let is_quiet = are_many && !state.is_idle() && !state.needs_polling();
                if is_quiet && !actor.is_watched.swap(true, Relaxed) {
                    self.watched.push(actor.clone());
                    worker.watched.fetch_add(1, SeqCst);
                }
                if is_idle || is_quiet || actor.progress_thread() != self.index {
                    worker.listed.lock().unwrap().swap_remove(at);
                    worker.count.fetch_sub(1, SeqCst);
                    actor.is_listed.store(false, Relaxed);
                    if !(is_idle || is_quiet) {
                        actor.enlist();
                        self.deferred = true;
                    }
                }
            });
            if !overdue.is_empty() {
                actor.warn_of(overdue);
            }
        }
        // A caller that was left an actor drains too, and two threads would only get in each other's way.
        all |= Turn { moved: drained.moved && !self.deferred, ..drained };
        all
    }

    fn check_watched(&mut self) -> Turn {
        let mut all = Turn::default();
        self.watched.retain(|actor| {
            let (mut stays, mut overdue) = (true, Vec::new());
            all |= actor.insist(Budget::Full, |state| {
                stays = !(actor.is_listed.load(Relaxed) || state.is_idle());
                actor.is_watched.store(stays, Relaxed);
                match stays {
                    true => overdue = check(state),
                    // So that it is trimmed.
                    false => actor.enlist(),
                }
            });
            if !overdue.is_empty() {
                actor.warn_of(overdue);
            }
            stays
        });
        self.progress.workers[self.index].watched.store(self.watched.len(), SeqCst);
        all
    }

    fn sleep(&self, timeout: Option<Duration>, tick: Duration) {
        let Endpoint { shm, network, .. } = self.endpoint;
        let network = network.as_ref().filter(|_| timeout != Some(tick));
        network.inspect(|network| network.prepare_to_sleep());
        let (chime, lifelines) = (shm.chime(), self.progress.lifelines.as_fd());
        let sources =
            [chime, lifelines].into_iter().chain(network.into_iter().flat_map(|it| it.readiness()));
        let mut sources =
            Vec::from_iter(sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // A signal only makes this one early wake-up.
        let _ = rustix::event::poll(&mut sources, timeout.as_ref());
        if !sources[0].revents().is_empty() {
            shm.silence();
        }
        if !sources[1].revents().is_empty() {
            self.progress.lifelines.for_each_ready::<64>(|position| {
                _ = self.progress.lifelines.delete(shm.lifeline(position));
                self.endpoint.note_hang_up(position);
            });
        }
    }
}

/// Confines the calling thread to `core`.
fn pin(core: usize) -> Result<()> {
    cpu::bind(&[core]).map_err(|error| {
        let cause = format!("cannot pin a progress thread to core {core}: {error}");
        Error::new(ErrorKind::Config, cause).caused_by(error)
    })
}

/// Checks an actor for a stall, and gives its operations that have become overdue.
fn check(state: &mut State) -> Vec<(Identity, Pending)> {
    probe::check_for_stall(state);
    let overdue = overdue::newly_overdue(state);
    // The last look of a collective that the check has parked.
    state.advance();
    overdue
}
