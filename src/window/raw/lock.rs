//! Taking and giving up locks: unaided if they are on this host and free, or else through the steward.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::RawWindow;
use crate::comm::Request;
use crate::window::claims::{Claims, Mode};
use crate::window::protocol::LockId;

/// A lock on one or all of a [`Window`](crate::Window)'s parts.
///
/// Dropping it unlocks, after the operations that this rank has started on those parts. So whoever
/// gets the lock next sees them all, awaited or not.
#[must_use = "the lock is given up as soon as this is dropped"]
pub struct WindowLock {
    window: Arc<RawWindow>,
    mode: Mode,
    /// Empty once it is given up.
    ranks: Range<usize>,
    /// `None` if it is held by claims in shared memory alone.
    id: Option<LockId>,
}

impl RawWindow {
    pub fn lock(self: &Arc<Self>, rank: usize, mode: Mode) -> Request<WindowLock> {
        let operation = if mode == Mode::Shared { "lock_shared" } else { "lock" };
        match self.parts.reach(rank) {
            Ok(_) => self.lock_parts(operation, rank..rank + 1, mode),
            Err(error) => self.fail(operation, error),
        }
    }

    pub fn lock_all(self: &Arc<Self>) -> Request<WindowLock> {
        self.lock_parts("lock_all", 0..self.comm.size(), Mode::Shared)
    }

    fn lock_parts(
        self: &Arc<Self>,
        operation: &'static str,
        ranks: Range<usize>,
        mode: Mode,
    ) -> Request<WindowLock> {
        if let Some(guard) = self.try_lock(ranks.clone(), mode) {
            return Request::ready(Ok(guard));
        }
        let permit = match self.parts.admit(0) {
            Ok(permit) => permit,
            Err(error) => return self.fail(operation, error),
        };
        let id = LockId(self.locks.fetch_add(1, Relaxed));
        let guard = WindowLock { window: self.clone(), mode, ranks: ranks.clone(), id: Some(id) };
        let granted = self.ask(operation, move |steward, peers, ticket| {
            steward.lock(peers, (id, mode), ranks, ticket, permit);
        });
        // The request holds the guard already, so dropping it withdraws from the queue.
        Request::both(granted, Request::ready(Ok(guard)), |(), guard| guard)
    }

    fn try_lock(self: &Arc<Self>, ranks: Range<usize>, mode: Mode) -> Option<WindowLock> {
        let none = ranks.start..ranks.start;
        let mut guard = WindowLock { window: self.clone(), mode, ranks: none, id: None };
        for rank in ranks {
            self.parts.reach(rank).ok()?;
            let claims = self.claims(rank).filter(|claims| claims.look_free(mode))?;
            guard.ranks.end += 1;
            if !claims.stake(self.comm.actor.members.local_rank, mode) {
                return None;
            }
        }
        Some(guard)
    }

    fn claims(&self, rank: usize) -> Option<Claims<'_>> {
        self.parts.of(rank).near.as_ref().map(|near| near.claims())
    }
}

impl WindowLock {
    /// Unlocks, and ends when this rank's operations on the locked parts have.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u8>(2).await?;
    /// let lock = window.lock(0).await?;
    /// drop(window.put(&[1, 2], 0, 0));
    /// lock.unlock().await?; // the put has arrived
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`flush`](crate::Window::flush). The lock is given up all the same.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn unlock(mut self) -> Request<()> {
        let request = if let Some(id) = self.id.take() {
            self.ranks = 0..0;
            self.window.ask("unlock", move |steward, peers, ticket| {
                steward.unlock(peers, id, Some(ticket));
            })
        } else {
            let health =
                self.ranks.clone().try_for_each(|at| self.window.parts.reach(at).map(drop));
            self.withdraw();
            Request::ready(health.map_err(|error| self.window.comm.refuse("unlock", error)))
        };
        self.window.reporting_unheeded(request)
    }

    fn withdraw(&mut self) {
        let (window, mode) = (&*self.window, self.mode);
        let local = window.comm.actor.members.local_rank;
        for rank in std::mem::take(&mut self.ranks) {
            if window.claims(rank).is_some_and(|claims| claims.withdraw(local, mode)) {
                window.tell(move |steward, _| steward.nudge(rank));
            }
        }
    }
}

impl Drop for WindowLock {
    fn drop(&mut self) {
        match self.id {
            Some(id) => self.window.tell(move |steward, peers| steward.unlock(peers, id, None)),
            None => self.withdraw(),
        }
    }
}

impl fmt::Debug for WindowLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WindowLock")
            .field("mode", &self.mode)
            .field("ranks", &self.ranks)
            .finish_non_exhaustive()
    }
}
