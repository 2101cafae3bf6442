//! Communicators as actors, and the endpoint and threads that keep them going.
//!
//! An actor has no thread. A turn of its loop runs on whichever thread holds its baton: a caller
//! that posts or waits, a thread that delivers a frame, or else a progress thread.

mod baton;
pub(crate) mod calls;
mod closing;
mod collectives;
mod command;
mod fast_path;
mod mail;
mod members;
mod outcome;
mod peers;
mod sequence;
mod service;
mod session;
mod slot;
mod slots;
mod state;
mod ticket;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

pub(crate) use baton::{Baton, Held};
pub(crate) use calls::Calls;
pub(crate) use closing::Stage;
pub(crate) use collectives::{Job, Work};
pub(crate) use command::{Closure, Command, Departure};
pub(crate) use fast_path::Flat;
pub(crate) use members::Members;
pub(crate) use outcome::{Ending, Outcome};
pub(crate) use peers::{Budget, Peers};
pub(crate) use service::{Service, Services};
pub(crate) use session::Session;
pub(crate) use state::State;
pub(crate) use ticket::{Operation, Ticket};

use crate::diagnostics::{History, Trace};
use crate::protocol::ReceiveId;
use crate::runtime::{ActorId, Endpoint, Entry};
use crate::wire::Context;

/// How often a holder goes round for other threads' commands, before it leaves them to the next.
const ROUNDS: usize = 4;

thread_local!(static RUNS_USERS_CODE: Cell<bool> = const { Cell::new(false) });

/// Whether an actor has called the waker or destructor that is running. This thread may then hold
/// the router or be a progress thread, so it must not wait for either.
pub(crate) fn is_within_an_actor() -> bool {
    RUNS_USERS_CODE.get()
}

/// `None` if it panicked. That has been reported, and must not stop this thread.
#[inline]
pub(crate) fn run_users_code<T>(code: impl FnOnce() -> T) -> Option<T> {
    let was = RUNS_USERS_CODE.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(code));
    RUNS_USERS_CODE.set(was);
    outcome.ok()
}

pub(crate) struct Actor {
    pub state: Baton<State>,
    /// Commands that found the baton taken. The baton is dirty while it has any.
    mailbox: Mutex<Vec<Command>>,
    pub endpoint: Arc<Endpoint>,
    pub members: Arc<Members>,
    pub context: Context,
    pub history: Arc<History>,
    entry: Entry,
    /// The progress thread that looks after it.
    pub thread: AtomicUsize,
    /// Whether it is on a progress thread's list. It changes under the baton.
    pub is_listed: AtomicBool,
    /// Whether a progress thread checks it for stalls, listed or not. Likewise.
    pub is_watched: AtomicBool,
    /// A hint that a new receive would have others ahead of it.
    has_receives: AtomicBool,
    /// An [`Attention`].
    pub attention: AtomicU8,
    /// A [`Stage`]. It changes under the baton.
    stage: AtomicU8,
    receives: AtomicU64,
}

/// How lately a caller has been at an actor, which tells its progress thread how soon to step in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Attention {
    None,
    /// The caller may be about to wait.
    Posted,
    /// The caller is doing the work.
    Polled,
}

/// What came of a turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn {
    pub moved: bool,
    /// Another turn could do more, at once.
    pub wants_more: bool,
    pub woke_caller: bool,
}

/// What a turn leaves to do once the baton is down.
#[derive(Default)]
struct Effects {
    turn: Turn,
    finished: peers::Finished,
    used_network: bool,
    was_enlisted: bool,
}

impl Turn {
    #[inline]
    pub fn is_busy(self) -> bool {
        self.moved || self.wants_more
    }
}

impl std::ops::BitOrAssign for Turn {
    fn bitor_assign(&mut self, other: Self) {
        self.moved |= other.moved;
        self.wants_more |= other.wants_more;
        self.woke_caller |= other.woke_caller;
    }
}

impl Actor {
    /// Starts the actor of communicator `context`. `root` is the same, unless that is a scope.
    pub fn open(
        endpoint: &Arc<Endpoint>,
        members: Arc<Members>,
        context: Context,
        root: Context,
    ) -> Arc<Self> {
        Self::open_hosting(endpoint, members, context, root, Services::default())
    }

    /// The same with `services` in place from the start, so that they miss no frame and no news.
    pub fn open_hosting(
        endpoint: &Arc<Endpoint>,
        members: Arc<Members>,
        context: Context,
        root: Context,
        services: Services,
    ) -> Arc<Self> {
        let peers = Peers::new(endpoint.clone(), members.clone(), context, root);
        let actor = Arc::new_cyclic(|actor| Self {
            entry: Entry::new(actor),
            history: peers.history.clone(),
            state: Baton::new(State { services, ..State::new(peers) }),
            mailbox: Mutex::default(),
            endpoint: endpoint.clone(),
            members,
            context,
            thread: AtomicUsize::new(0),
            is_listed: AtomicBool::new(false),
            is_watched: AtomicBool::new(false),
            has_receives: AtomicBool::new(false),
            attention: AtomicU8::new(Attention::None as u8),
            stage: AtomicU8::new(Stage::Open as u8),
            receives: AtomicU64::new(0),
        });
        // Holding the baton makes new frames queue up behind those that came early.
        let mut held = actor.state.try_take().expect("nobody else knows the actor");
        held.peers().begin_turn(Budget::Brief);
        for command in endpoint.routes.register(&actor) {
            held.execute(command);
        }
        actor.finish_turn(held);
        actor
    }

    /// Starts an operation. It never waits, and does little more than publish.
    pub fn post(self: &Arc<Self>, command: Command) {
        if self.is_traced() { self.post_traced(command) } else { self.post_plainly(command) }
    }

    #[inline]
    pub fn post_plainly(self: &Arc<Self>, command: Command) {
        self.attend(Attention::Posted);
        match self.state.try_take() {
            Some(held) => {
                self.enlist();
                held.peers().begin_turn(Budget::Brief);
                self.start(held, command);
            }
            None => self.tell(command),
        }
    }

    #[inline]
    fn start(self: &Arc<Self>, mut held: Held<'_, State>, command: Command) {
        held.execute(command);
        if self.finish_turn(held).wants_more {
            self.endpoint.progress.hand_over(self);
        }
    }

    /// Tells the actor something that starts no operation.
    #[inline(never)]
    pub fn tell(self: &Arc<Self>, command: Command) {
        self.mailbox.lock().unwrap().push(command);
        self.insist(Budget::Brief, |_| {});
    }

    /// Leaves a command for the next turn, which the caller must [`insist`](Self::insist) on.
    pub fn leave_mail(&self, command: Command) {
        self.mailbox.lock().unwrap().push(command);
        self.state.flag();
    }

    #[inline]
    pub fn next_receive_id(&self) -> ReceiveId {
        ReceiveId(self.receives.fetch_add(1, Relaxed))
    }

    /// Ends a turn that has only received frames. It runs no collective, since an operator may take
    /// any time and the router is held. True if the caller must insist on a turn afterwards.
    pub fn finish_batch(self: &Arc<Self>, mut held: Held<'_, State>, turn: &mut Turn) -> bool {
        let State { mail, core, .. } = &mut *held;
        mail.advance(&core.peers);
        let mut effects = Effects::default();
        self.gather(&held, &mut effects);
        let has_more = !held.has_only_mail() | held.leave();
        *turn |= self.apply(effects);
        has_more
    }

    /// Takes a turn, unless somebody else is at it.
    #[inline]
    pub fn try_turn(self: &Arc<Self>) -> Turn {
        let Some(held) = self.state.try_take() else {
            let is_left = self.state.is_left_dirty();
            return if is_left { self.insist(Budget::Full, |_| {}) } else { Turn::default() };
        };
        held.peers().begin_turn(Budget::Full);
        self.finish_turn(held)
    }

    /// Makes sure that a turn begins after this call did. If it is ours, `first` comes first.
    pub fn insist(self: &Arc<Self>, budget: Budget, first: impl FnOnce(&mut State)) -> Turn {
        let Some(mut held) = self.state.take_or_flag() else { return Turn::default() };
        held.peers().begin_turn(budget);
        self.read_mailbox(&mut held);
        first(&mut held);
        self.finish_turn(held)
    }

    fn read_mailbox(self: &Arc<Self>, state: &mut State) {
        let commands = std::mem::take(&mut *self.mailbox.lock().unwrap());
        if !commands.is_empty() {
            self.enlist();
        }
        for command in commands {
            state.execute(command);
        }
    }

    #[inline(never)]
    fn go_round_again(self: &Arc<Self>, mut held: Held<'_, State>) -> Turn {
        held.peers().begin_turn(Budget::Brief);
        self.read_mailbox(&mut held);
        self.finish_turn(held)
    }

    /// Advances, puts the baton down, and then wakes the callers whose operations have ended.
    #[inline(never)]
    pub fn finish_turn(self: &Arc<Self>, mut held: Held<'_, State>) -> Turn {
        held.advance();
        if held.is_uneventful() && self.is_listed.load(Relaxed) {
            self.has_receives.store(!held.mail.receiver.is_clear(), Relaxed);
            let moved = held.peers().moved.get();
            match held.release() {
                Ok(()) => return Turn { moved, ..Turn::default() },
                Err(again) => held = again,
            }
            self.read_mailbox(&mut held);
            held.advance();
        }
        self.finish_eventful_turn(held)
    }

    #[inline(never)]
    fn finish_eventful_turn(self: &Arc<Self>, mut held: Held<'_, State>) -> Turn {
        let mut effects = Effects::default();
        for round in 1.. {
            if held.closure.is_some() {
                self.note_closing(&held);
            }
            self.gather(&held, &mut effects);
            // A progress thread stays away from an actor whose endpoint has stopped.
            if round >= ROUNDS && held.closure.is_none() {
                self.enlist();
                effects.turn.wants_more |= held.leave();
                break;
            }
            let Err(again) = held.release() else { break };
            held = again;
            self.read_mailbox(&mut held);
            held.advance();
        }
        self.apply(effects)
    }

    #[inline]
    fn gather(self: &Arc<Self>, state: &State, effects: &mut Effects) {
        let peers = state.peers();
        (effects.turn.moved, effects.turn.wants_more) = (peers.moved.get(), peers.wants_more.get());
        effects.used_network |= peers.used_network.take();
        let mut ended = peers.finished.borrow_mut();
        while let Some(ticket) = ended.pop() {
            effects.finished.push(ticket);
        }
        self.has_receives.store(!state.mail.receiver.is_clear(), Relaxed);
        if !self.is_listed.load(Relaxed) && state.needs_polling() {
            self.enlist();
            effects.was_enlisted = true;
        }
    }

    #[inline]
    fn apply(&self, mut effects: Effects) -> Turn {
        if effects.used_network {
            self.endpoint.flush();
        }
        while let Some(ticket) = effects.finished.pop() {
            if let Some(trace) = ticket.trace() {
                run_users_code(|| trace.close_span());
            }
            effects.turn.woke_caller |= run_users_code(move || ticket.wake()).unwrap_or(false);
        }
        if effects.turn.wants_more || effects.was_enlisted {
            self.endpoint.progress.rouse();
        }
        effects.turn
    }

    #[cold]
    fn note_closing(&self, state: &State) {
        let stage = state.stage() as u8;
        if self.stage.swap(stage, Release) != stage {
            self.endpoint.changed.notify();
        }
        if state.closure != Some(Closure::Stopped) && state.can_retire() {
            self.endpoint.routes.remove(self);
        }
    }

    /// Puts the actor on its progress thread's list. It comes before the turn that starts an
    /// operation: then either that turn sees a peer's news, or the progress thread's last look does.
    #[inline]
    pub fn enlist(self: &Arc<Self>) {
        if !self.is_listed.load(Relaxed) {
            self.is_listed.store(true, Relaxed);
            self.endpoint.progress.enlist(self);
        }
    }

    #[inline]
    pub fn attend(&self, attention: Attention) {
        self.attention.store(attention as u8, Relaxed);
        self.endpoint.progress.attend();
    }

    #[inline]
    pub fn id(&self) -> ActorId {
        self.entry.0
    }

    pub fn has_reached(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) >= stage as u8
    }

    /// What reports call the communicator.
    pub fn name(&self) -> String {
        self.history.name(self.context)
    }

    pub fn progress_thread(&self) -> usize {
        self.thread.load(Relaxed)
    }

    /// `thread` must exist. The old thread passes the actor on at its next look.
    pub fn assign(&self, thread: usize) {
        self.thread.store(thread, Relaxed);
    }
}
