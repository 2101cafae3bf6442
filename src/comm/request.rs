//! The future that every operation returns.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use super::compound::Compound;
use crate::actor::{Actor, Command, Outcome, Ticket};
use crate::collective::Algorithm;
use crate::error::{Error, Result};
use crate::protocol::{Recall, Receipt, ReceiveId};
use crate::runtime::waiter::Wait;
use crate::runtime::{ActorId, backoff, waiter};

/// An operation that has started. It advances whether or not it is polled.
///
/// Await it, or [`wait`](Self::wait) for it on a plain thread. To stop waiting without losing it,
/// await `&mut request`:
///
/// ```
/// use std::time::Duration;
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let mut barrier = world.barrier();
/// while tokio::time::timeout(Duration::from_secs(1), &mut barrier).await.is_err() {
///     println!("still waiting");
/// }
/// # world.finalize().await }
/// ```
///
/// # Dropping
///
/// Dropping or forgetting a request is always sound. A collective or a send runs to its end, and
/// [`finalize`](crate::World::finalize) reports it if it fails. A receive is withdrawn, and a
/// message that it had matched goes back to its place in line.
#[must_use = "the operation has started, but its result is lost unless you await or wait for it"]
pub struct Request<T> {
    state: State<T>,
    algorithm: Option<Algorithm>,
}

enum State<T> {
    /// The result is `None` once it has been taken.
    Ready(Option<Result<T>>, Option<Caught<T>>),
    Running(Running<T>),
    /// The mutex is never locked. It makes the request `Sync`.
    Compound(Mutex<Box<dyn Compound<T>>>),
}

/// How to give back a message that was received within its call. It is short, so that a request is
/// cheap to move.
struct Caught<T> {
    /// Makes the message again, out of the result and its place in the order of arrival.
    remake: fn(&T, u64) -> Receipt,
    arrival: u64,
    actor: ActorId,
}

struct Running<T> {
    actor: Arc<Actor>,
    ticket: Ticket<dyn Finish<T>>,
    receive: Option<ReceiveId>,
    wait: Wait,
}

/// Turns an operation's memory and outcome into its result.
trait Finish<T>: Send {
    fn finish(&mut self, outcome: Outcome) -> Result<T>;
}

impl<Owner: Send, T, F: FnOnce(Owner, Outcome) -> Result<T> + Send> Finish<T>
    for Option<(Owner, F)>
{
    #[inline]
    fn finish(&mut self, outcome: Outcome) -> Result<T> {
        let (owner, finish) = self.take().expect("a request finishes once");
        finish(owner, outcome)
    }
}

impl<T> Request<T> {
    #[inline]
    pub(crate) fn ready(result: Result<T>) -> Self {
        Self { state: State::Ready(Some(result), None), algorithm: None }
    }

    /// A collective that ended within its call.
    #[inline]
    pub(crate) fn done(result: T, algorithm: Algorithm) -> Self {
        Self { state: State::Ready(Some(Ok(result)), None), algorithm: Some(algorithm) }
    }

    /// A receive that ended within its call.
    #[inline]
    pub(crate) fn caught(
        actor: ActorId,
        arrival: u64,
        result: T,
        remake: fn(&T, u64) -> Receipt,
    ) -> Self {
        let caught = Caught { remake, arrival, actor };
        Self { state: State::Ready(Some(Ok(result)), Some(caught)), algorithm: None }
    }

    pub(crate) fn compound(compound: impl Compound<T> + 'static) -> Self {
        Self { state: State::Compound(Mutex::new(Box::new(compound))), algorithm: None }
    }

    /// Posts what `command` makes of `owner`, which stays in place and untouched until the actor is
    /// done with it. If the operation ends well, `finish` gets it back.
    #[inline(always)]
    pub(crate) fn start<Owner: Send + 'static>(
        actor: &Arc<Actor>,
        operation: &'static str,
        owner: Owner,
        command: impl FnOnce(&mut Owner, Ticket) -> Command,
        finish: impl FnOnce(Owner, Outcome) -> Result<T> + Send + 'static,
    ) -> Self {
        let post = |owner: &mut Owner, ticket| {
            let command = command(owner, ticket);
            let receive = match &command {
                Command::Receive(receive) | Command::ReceiveClaimed(_, receive) => Some(receive.id),
                _ => None,
            };
            actor.post(command);
            receive
        };
        Self::posted_by(actor, operation, owner, post, finish)
    }

    /// As [`start`](Self::start), but `post` posts the command itself, and names it if it is a receive.
    #[inline(always)]
    pub(crate) fn posted_by<Owner: Send + 'static>(
        actor: &Arc<Actor>,
        operation: &'static str,
        owner: Owner,
        post: impl FnOnce(&mut Owner, Ticket) -> Option<ReceiveId>,
        finish: impl FnOnce(Owner, Outcome) -> Result<T> + Send + 'static,
    ) -> Self {
        let (ticket, actors) =
            Ticket::pair(Some((owner, finish)), operation, actor.trace(operation));
        // SAFETY: nobody else has the ticket yet, and `post` is done with the owner before it posts.
        let (owner, _) = unsafe { &mut *ticket.owner() }.as_mut().expect("just filled");
        let receive = post(owner, actors);
        // SAFETY: it only coerces.
        let ticket = unsafe { ticket.map::<dyn Finish<T>>(|shared| shared) };
        let running = Running { actor: actor.clone(), ticket, receive, wait: Wait::default() };
        Self { state: State::Running(running), algorithm: None }
    }

    /// Blocks this thread until the operation has ended. For threads that run no async tasks.
    ///
    /// ```
    /// # fn main() -> unisono::Result<()> {
    /// let world = unisono::init().wait()?;
    /// world.barrier().wait()?;
    /// # world.finalize().wait() }
    /// ```
    ///
    /// # Errors
    /// Those of the operation.
    ///
    /// # Panics
    /// If the request has been awaited to its end already.
    #[inline]
    pub fn wait(mut self) -> Result<T> {
        backoff::note_wait();
        if !self.has_ended() {
            waiter::block(|cx| self.poll_end(cx));
        }
        self.take()
    }

    /// Whether the operation has ended, so that awaiting it would not wait. This never waits.
    ///
    /// ```
    /// # fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().wait()?;
    /// let mut barrier = world.barrier();
    /// while !barrier.test() {
    ///     // Do a little more work.
    /// }
    /// # barrier.wait()?; world.finalize().wait() }
    /// ```
    pub fn test(&mut self) -> bool {
        match &mut self.state {
            State::Running(running) => waiter::test(&running.actor, &running.ticket),
            State::Compound(compound) => compound.get_mut().unwrap().test(),
            State::Ready(..) => true,
        }
    }

    /// The algorithm that a collective used, once it has ended well.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut sum = world.iallreduce(1.0, unisono::op::Sum);
    /// let _total: f64 = (&mut sum).await?;
    /// assert_eq!(sum.algorithm(), Some(unisono::Algorithm::Flat));
    /// # world.finalize().await }
    /// ```
    pub fn algorithm(&self) -> Option<Algorithm> {
        match &self.state {
            State::Running(running) => running.result()?.as_ref().ok()?.algorithm(),
            _ => self.algorithm,
        }
    }

    #[inline(always)]
    fn has_ended(&self) -> bool {
        match &self.state {
            State::Running(running) => running.ticket.is_done(),
            State::Compound(_) => false,
            State::Ready(..) => true,
        }
    }

    /// Whether it is known to have ended badly.
    pub(crate) fn has_failed(&self) -> bool {
        match &self.state {
            State::Ready(result, _) => matches!(result, Some(Err(_))),
            State::Running(running) => running.result().is_some_and(Result::is_err),
            State::Compound(_) => false,
        }
    }

    /// Waits for the end, but leaves the result where dropping can still undo it.
    #[inline(always)]
    pub(crate) fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match &mut self.state {
            State::Running(Running { actor, ticket, wait, .. }) => wait.poll(actor, ticket, cx),
            State::Compound(compound) => compound.get_mut().unwrap().poll_end(cx),
            State::Ready(..) => Poll::Ready(()),
        }
    }

    fn poll_result(&mut self, cx: &mut Context<'_>) -> Poll<Result<T>> {
        ready!(self.poll_end(cx));
        Poll::Ready(self.take())
    }

    #[cold]
    fn give_way(&self) -> Poll<Result<T>> {
        if let State::Running(running) = &self.state {
            running.ticket.trace().inspect(|trace| trace.note_awaited());
        }
        Poll::Pending
    }

    /// The result of an operation that has ended.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Result<T> {
        match std::mem::replace(&mut self.state, State::Ready(None, None)) {
            State::Running(running) => {
                assert!(running.ticket.is_done());
                // SAFETY: it is done and we have not abandoned it, so by T the result is ours, and
                // so is the owner if the result is good.
                let result = unsafe {
                    (*running.ticket.result())
                        .take()
                        .expect("a ticket that is done has a result")
                        .and_then(|outcome| {
                            self.algorithm = outcome.algorithm();
                            (*running.ticket.owner()).finish(outcome)
                        })
                };
                result.map_err(|error| running.observe(error))
            }
            State::Ready(Some(result), _) => result,
            State::Compound(compound) => compound.into_inner().unwrap().take(),
            State::Ready(None, _) => {
                panic!("a request was awaited again after it had given its result")
            }
        }
    }

    /// Drops it so that nobody hears of its failure.
    pub(crate) fn forsake(mut self) {
        self.state = State::Ready(None, None);
    }

    /// Ends a receive with [`Delivery::Done`](crate::protocol::Delivery::Done), unless it has matched.
    #[cfg(feature = "abi")]
    pub(crate) fn withdraw(&self) {
        if let State::Running(running @ Running { receive: Some(id), .. }) = &self.state {
            running.actor.tell(Command::Recall(*id, Recall::IfUnmatched, running.actors_ticket()));
        }
    }
}

impl<T> Caught<T> {
    #[cold]
    fn give_back(&self, result: &T) {
        if let Some(actor) = self.actor.find() {
            actor.tell(Command::Return((self.remake)(result, self.arrival)));
        }
    }
}

impl<T> Running<T> {
    fn actors_ticket(&self) -> Ticket {
        // SAFETY: it only coerces.
        unsafe { self.ticket.clone().map::<dyn Send>(|shared| shared) }
    }

    fn result(&self) -> Option<&Result<Outcome>> {
        // SAFETY: once it is done, by T only we touch the result.
        self.ticket.is_done().then(|| unsafe { (*self.ticket.result()).as_ref() })?
    }

    #[cold]
    fn observe(&self, error: Error) -> Error {
        let error = self.label(error);
        self.actor.endpoint.unobserved.note_seen(self.actor.context, error.clone());
        error
    }

    fn label(&self, error: Error) -> Error {
        error.during(self.ticket.name, self.actor.members.rank)
    }

    #[cold]
    fn abandon(&self) {
        if let Some(id) = self.receive {
            self.actor.tell(Command::Recall(id, Recall::Always, self.actors_ticket()));
        } else if self.ticket.abandon()
            && let Some(Err(error)) = self.result()
        {
            self.actor.endpoint.unobserved.note(self.actor.context, self.label(error.clone()));
        }
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        if backoff::take_turns(cx).is_pending() {
            return self.give_way();
        }
        // Inlined, this spares a result that was ready at the call two trips through memory.
        if let State::Ready(result, _) = &mut self.state
            && let Some(result) = result.take()
        {
            return Poll::Ready(result);
        }
        self.poll_result(cx)
    }
}

impl<T> Unpin for Request<T> {}

impl<T> Drop for Request<T> {
    #[inline]
    fn drop(&mut self) {
        match &self.state {
            State::Running(running) => running.abandon(),
            State::Ready(Some(Ok(result)), Some(caught)) => caught.give_back(result),
            _ => {}
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        if let State::Running(running) = &self.state {
            request.field("operation", &running.ticket.name).field("has_ended", &self.has_ended());
        }
        request.finish_non_exhaustive()
    }
}
