//! How a caller waits: it does the work itself, then spins, then yields its core, then sleeps.
//!
//! Patience belongs to the thread, so requests that are awaited together share one helping of it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Actor, Allowance, Attention, Stub, Turn};

/// Looks between two readings of the clock: about a microsecond's worth.
const SPINS: u32 = 32;
/// Fruitless yields before sleeping: about 300 µs of this thread's own time, a few wake-ups' worth.
const YIELDS: u32 = 128;
/// How much longer those looks take when each reads a socket.
const SOCKET_COST: u32 = 8;
/// The longest that one poll keeps its runtime's thread.
const POLL_LIMIT: Duration = Duration::from_micros(50);
/// A yield that took this long let another thread run.
const BUSY_YIELD: Duration = Duration::from_nanos(1500);
/// A yield that took this long lost a time slice to a thread that computes. A sleeper is better off.
const SLOW_YIELD: Duration = Duration::from_millis(2);
/// Such a thread makes one of every few yields slow. Any rarer, and a hypervisor took the core.
const SLOW_YIELDS_APART: u32 = 8;
/// Operations that end without suspending, before one suspends anyway to let other tasks run.
const STREAK: u32 = 256;
/// The most other actors that a waiter turns between yields.
const HELPED: usize = 16;

/// Looks that a call may spend waiting for its peer before it returns: a microsecond or two.
const LINGER: u32 = 96;

/// What a call can linger for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Collective,
    Message,
}

struct Patience {
    /// By [`Awaited`]: whether lingering paid last time, or would have.
    lingers: [Cell<bool>; 2],
    /// What the last call gave up lingering for, unless a send or a wait has come since.
    gave_up_on: Cell<Option<Awaited>>,
    yields: Cell<u32>,
    /// Whether other threads want this core, in which case spinning only delays them.
    is_crowded: Cell<bool>,
    since_slow_yield: Cell<u32>,
    no_yields_until: Cell<Option<Instant>>,
    streak: Cell<u32>,
    /// The next listed actor to help.
    cursor: Cell<usize>,
}

thread_local! {
    static PATIENCE: Patience = const {
        Patience {
            lingers: [const { Cell::new(false) }; 2],
            gave_up_on: Cell::new(None),
            yields: Cell::new(0),
            is_crowded: Cell::new(false),
            since_slow_yield: Cell::new(u32::MAX),
            no_yields_until: Cell::new(None),
            streak: Cell::new(0),
            cursor: Cell::new(0),
        }
    };
}

/// Pending now and then, so that a task whose operations all end at once cannot hog its thread.
#[inline(always)]
pub(crate) fn take_turns(cx: &mut Context<'_>) -> Poll<()> {
    PATIENCE.with(|patience| {
        if patience.streak.replace(patience.streak.get() + 1) < STREAK {
            return Poll::Ready(());
        }
        patience.suspend(cx)
    })
}

/// Looks for a peer's part once, or for a moment if the caller would probably only wait for it.
#[inline(always)]
pub(super) fn linger<T>(awaited: Awaited, mut look: impl FnMut() -> Poll<T>) -> Option<T> {
    let mut patience = None;
    loop {
        if let Poll::Ready(found) = look() {
            return Some(found);
        }
        let looks = patience.get_or_insert_with(|| {
            if PATIENCE.with(|patience| patience.lingers[awaited as usize].get()) {
                LINGER
            } else {
                0
            }
        });
        if *looks == 0 {
            PATIENCE.with(|patience| {
                patience.lingers[awaited as usize].set(false);
                patience.gave_up_on.set(Some(awaited));
            });
            return None;
        }
        *looks -= 1;
        std::hint::spin_loop();
    }
}

/// Notes that a send has started, which a receive that lingered before it would have held up.
#[inline(always)]
pub(super) fn note_send() {
    PATIENCE.with(|patience| patience.gave_up_on.set(None));
}

/// One caller's wait for one operation.
#[derive(Default)]
pub(crate) struct Wait {
    /// A request that is polled again because of another does not spin again.
    has_slept: bool,
}

impl Wait {
    #[inline(always)]
    pub fn poll<O: ?Sized>(
        &mut self,
        actor: &Arc<Actor>,
        ticket: &Stub<O>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        PATIENCE.with(|patience| {
            if !ticket.is_done() {
                std::task::ready!(self.work(patience, actor, ticket, cx));
            }
            patience.yields.set(0);
            Poll::Ready(())
        })
    }

    #[inline(always)]
    fn work<O: ?Sized>(
        &mut self,
        patience: &Patience,
        actor: &Arc<Actor>,
        ticket: &Stub<O>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        actor.attend(Attention::Polled);
        let (mut began, gave_up_on) = (None, patience.gave_up_on.take());
        loop {
            let is_patient = !self.has_slept && patience.yields.get() < YIELDS;
            let is_alone = is_patient && !patience.is_crowded.get();
            let cost = if is_alone && actor.endpoint.quic.is_some() { SOCKET_COST } else { 1 };
            // The call that started the operation may only just have looked.
            let has_looked = is_patient && began.is_none() && gave_up_on.is_some();
            let looks = if is_alone { SPINS } else { u32::from(!has_looked) };
            let mut turn = spin(actor, ticket, looks);
            if is_patient && !is_alone && !turn.is_busy() && actor.is_held_up_elsewhere() {
                turn = spin(actor, ticket, SPINS);
            }
            if ticket.is_done() {
                if let (None, Some(awaited), true) = (began, gave_up_on, is_alone) {
                    patience.lingers[awaited as usize].set(true);
                }
                patience.charge(began);
                return Poll::Ready(());
            }
            let now = Instant::now();
            if now - *began.get_or_insert(now) > POLL_LIMIT {
                return patience.suspend(cx);
            }
            if turn.is_busy() || patience.help_others(actor) {
                patience.yields.set(0);
                self.has_slept &= !turn.wants_more;
            } else if !(is_patient && patience.yield_core(now, cost)) {
                return self.sleep(patience, actor, ticket, cx);
            }
        }
    }

    #[cold]
    fn sleep<O: ?Sized>(
        &mut self,
        patience: &Patience,
        actor: &Arc<Actor>,
        ticket: &Stub<O>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        ticket.await_with(cx.waker());
        actor.attention.store(Attention::None as u8, Relaxed);
        actor.endpoint.progress.stand_in(&actor.endpoint);
        let mut last_look = actor.endpoint.insist_on_drain();
        last_look |= actor.insist(Allowance::Brief, |_| {});
        if ticket.is_done() {
            return Poll::Ready(());
        }
        if last_look.is_busy() {
            return patience.suspend(cx);
        }
        self.has_slept = true;
        patience.streak.set(0);
        Poll::Pending
    }
}

/// Blocks the calling thread until `poll` is ready.
#[inline]
pub(crate) fn block(mut poll: impl FnMut(&mut Context<'_>) -> Poll<()>) {
    thread_local!(static UNPARK: Waker = Unpark::current());
    let mut wait = |waker: &Waker| {
        while poll(&mut Context::from_waker(waker)).is_pending() {
            thread::park();
        }
    };
    // The thread-local is gone while a thread runs its destructors.
    if UNPARK.try_with(&mut wait).is_err() {
        wait(&Unpark::current());
    }
}

/// Looks until something happens, but at most `looks` times.
#[inline(always)]
fn spin<O: ?Sized>(actor: &Arc<Actor>, ticket: &Stub<O>, looks: u32) -> Turn {
    for _ in 0..looks {
        let turn = look(actor, ticket);
        if turn.is_busy() || ticket.is_done() {
            return Turn { moved: turn.moved || ticket.is_done(), ..turn };
        }
        std::hint::spin_loop();
    }
    Turn::default()
}

/// One round of work towards `ticket`, which never waits.
#[inline(always)]
fn look<O: ?Sized>(actor: &Arc<Actor>, ticket: &Stub<O>) -> Turn {
    let mut turn = actor.try_turn();
    if !ticket.is_done() {
        turn |= actor.endpoint.try_drain();
    }
    turn
}

/// Does one round of work towards `ticket`, and tells whether it has ended.
pub(crate) fn test<O: ?Sized>(actor: &Arc<Actor>, ticket: &Stub<O>) -> bool {
    if !ticket.is_done() {
        actor.attend(Attention::Posted);
        look(actor, ticket);
    }
    ticket.is_done()
}

/// Delivers what has come, for a caller that is about to look at its mail.
pub(crate) fn collect_mail(actor: &Actor) {
    actor.endpoint.progress.attend();
    actor.endpoint.try_drain();
}

impl Patience {
    fn suspend(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.streak.set(0);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Counts a wait that read the clock as one operation per microsecond.
    #[inline(always)]
    fn charge(&self, began: Option<Instant>) {
        if let Some(began) = began {
            self.streak.set(
                self.streak.get().saturating_add(began.elapsed().as_micros() as u32).min(STREAK),
            );
        }
    }

    /// Turns some actors that nobody else is waiting on. True if any moved.
    fn help_others(&self, own: &Arc<Actor>) -> bool {
        let progress = &own.endpoint.progress;
        let listed = progress.listed_count();
        let mut moved = false;
        for _ in 0..if listed > 1 { listed.min(HELPED) } else { 0 } {
            self.cursor.set((self.cursor.get() + 1) % listed);
            let Some(other) = progress.listed(self.cursor.get()) else { continue };
            if other.attention.load(Relaxed) != Attention::Polled as u8 {
                let turn = other.try_turn();
                moved |= turn.moved;
                if turn.wants_more {
                    return true;
                }
            }
        }
        moved
    }

    /// Uses up `cost` of the thread's yields. False if it should sleep instead.
    fn yield_core(&self, now: Instant, cost: u32) -> bool {
        if self.no_yields_until.get().is_some_and(|until| now < until) {
            self.is_crowded.set(false);
            self.yields.set(self.yields.get() + YIELDS / 8);
            return self.yields.get() < YIELDS;
        }
        thread::yield_now();
        let took = now.elapsed();
        self.is_crowded.set(took > BUSY_YIELD);
        self.yields.set(self.yields.get() + cost);
        let quick = self.since_slow_yield.get();
        self.since_slow_yield.set(if took > SLOW_YIELD { 0 } else { quick.saturating_add(1) });
        if took > SLOW_YIELD && quick < SLOW_YIELDS_APART {
            self.no_yields_until.set(Some(now + 4 * took));
        }
        true
    }
}

struct Unpark(Thread);

impl Unpark {
    fn current() -> Waker {
        Arc::new(Self(thread::current())).into()
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}
