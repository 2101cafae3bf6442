//! Joining a job, and leaving it.

mod admission;
mod arrival;
mod builder;
mod generation;
mod growth;
mod join;
mod launcher;
mod local;
mod membership;
mod seating;
#[cfg(test)]
mod tests;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::thread;

pub use builder::{Builder, init};
use generation::Generation;
pub use local::{BoxError, local};
use membership::Membership;

use crate::actor;
use crate::bootstrap::Role;
use crate::comm::{Communicator, Request};
use crate::error::Result;
use crate::launch::tether;
use crate::runtime::Parting;

/// This rank's membership of its job. It derefs to the [`Communicator`] of all the job's ranks.
///
/// End with [`finalize`](Self::finalize). A `World` that is merely dropped gives its sends two
/// seconds, fails its other operations and says goodbye, without waiting for the other ranks. If a waker
/// or an operator drops it, another thread does that, unless the process exits first.
pub struct World {
    comm: Communicator,
    /// `None` once this rank has begun to leave.
    membership: Option<Arc<Membership>>,
    is_newcomer: bool,
}

impl World {
    fn new(
        membership: Arc<Membership>,
        (generation, comm): (Generation, Communicator),
    ) -> Result<Self> {
        let is_newcomer = generation.number > 0;
        membership.enter(generation)?;
        Ok(Self { comm, membership: Some(membership), is_newcomer })
    }

    /// Whether this process came into a job that was already running. Its `World` is then the
    /// communicator that [`grow`](Communicator::grow) or [`repair`](Communicator::repair) gave the others.
    pub fn is_newcomer(&self) -> bool {
        self.is_newcomer
    }

    /// Leaves the job, once every rank that is still alive has called this.
    ///
    /// Collectives and sends run to their end first, and receives without a message are withdrawn.
    /// Later calls on this job's communicators fail. It logs a warning for each rank with messages
    /// that this one never received.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// let world = unisono::init().await?;
    /// world.finalize().await
    /// # }
    /// ```
    ///
    /// # Errors
    /// The first failure of an operation whose request was dropped, unless this rank has seen a
    /// failure of that kind on that communicator. The error is that operation's own: it bears its
    /// name, and numbers ranks as its communicator does. Otherwise a mismatch of collectives that no
    /// call on any rank has reported.
    ///
    /// # Dropping
    /// It goes on for as long as the process lives.
    pub fn finalize(mut self) -> Request<()> {
        let membership = self.membership.take().expect("a rank leaves once");
        let generations = membership.close().into_iter();
        let generations: Vec<_> = generations.map(|it| (it.begin_finalizing(), it)).collect();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        Request::on_thread("unisono-finalize", move || {
            let (_handle, owns_process) = (self, !membership.config.is_guest);
            let newest = generations.last().map(|(_, it)| it.number);
            let outcome = membership.part_from(&generations, |(actors, generation)| {
                let on_meeting = || {
                    _ = (owns_process && Some(generation.number) == newest).then(tether::finalized)
                };
                tracing::dispatcher::with_default(&subscriber, || {
                    generation.finalize(actors, on_meeting)
                })
            });
            owns_process.then(Role::leave_seat);
            outcome
        })
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let Some(membership) = self.membership.take() else { return };
        if actor::is_within_an_actor() {
            let world = Self { comm: self.comm.clone(), membership: Some(membership), ..*self };
            let world = ManuallyDrop::new(world);
            let leave = move || drop(ManuallyDrop::into_inner(world));
            // Without a thread to leave on, the rank stays in its job until the process ends.
            return drop(thread::Builder::new().name("unisono-leave".into()).spawn(leave));
        }
        let owns_process = !membership.config.is_guest;
        owns_process.then(tether::leave);
        membership.leave(Parting::Alone);
        owns_process.then(Role::leave_seat);
    }
}

impl Deref for World {
    type Target = Communicator;

    #[inline]
    fn deref(&self) -> &Communicator {
        &self.comm
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
