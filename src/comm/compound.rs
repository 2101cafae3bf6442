//! Requests that are not one operation of one actor.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use super::Request;
use crate::error::{Error, Result};

/// The methods of [`Request`] that bear the same names.
pub(crate) trait Compound<T>: Send {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()>;
    fn test(&mut self) -> bool;
    fn take(self: Box<Self>) -> Result<T>;
}

/// The flags tell which have been polled to their end: see [`All::ended`].
struct Both<A, B, F>(Request<A>, Request<B>, F, [bool; 2]);

impl<A: Send, B: Send, T, F: FnOnce(A, B) -> T + Send> Compound<T> for Both<A, B, F> {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Self(first, second, _, ended) = self;
        ended[0] = ended[0] || first.poll_end(cx).is_ready();
        ended[1] = ended[1] || !first.has_failed() && second.poll_end(cx).is_ready();
        if *ended == [true; 2] || self.has_failed() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn test(&mut self) -> bool {
        self.0.test() & self.1.test() || self.has_failed()
    }

    fn take(mut self: Box<Self>) -> Result<T> {
        // A failure of one leaves the other to be dropped, and so undone if it is a receive.
        if self.1.has_failed() && !self.0.has_failed() {
            self.1.take()?;
        }
        let first = self.0.take()?;
        let second = self.1.take()?;
        Ok((self.2)(first, second))
    }
}

impl<A, B, F> Both<A, B, F> {
    fn has_failed(&self) -> bool {
        self.0.has_failed() || self.1.has_failed()
    }
}

struct All<A, F> {
    requests: Vec<Request<A>>,
    /// How many at the front have ended. To poll them again would count as progress, and keep
    /// the waiter from sleeping.
    ended: usize,
    combine: F,
}

impl<A, F> All<A, F> {
    fn advance(&mut self, has_ended: impl FnMut(&mut Request<A>) -> bool) -> bool {
        let rest = self.requests[self.ended..].iter_mut();
        self.ended += rest.map(has_ended).take_while(|&ended| ended).count();
        self.ended == self.requests.len()
    }
}

impl<A: Send, T, F: FnOnce(Vec<A>) -> T + Send> Compound<T> for All<A, F> {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let all = self.advance(|request| request.poll_end(cx).is_ready());
        if all { Poll::Ready(()) } else { Poll::Pending }
    }

    fn test(&mut self) -> bool {
        self.advance(Request::test)
    }

    fn take(mut self: Box<Self>) -> Result<T> {
        // Every failure is taken, so that `finalize` reports none of them again.
        let results: Vec<_> = self.requests.iter_mut().map(Request::take).collect();
        results.into_iter().collect::<Result<_>>().map(self.combine)
    }
}

/// An operation that ends with another, and then that one.
enum Flatten<T> {
    Outer(Request<Request<T>>),
    Inner(Request<T>),
}

impl<T> Flatten<T> {
    /// `None` while `has_ended` says that the outer one has not.
    fn inner(
        &mut self,
        has_ended: impl FnOnce(&mut Request<Request<T>>) -> bool,
    ) -> Option<&mut Request<T>> {
        if let Self::Outer(outer) = self
            && has_ended(outer)
        {
            *self = Self::Inner(outer.take().unwrap_or_else(|error| Request::ready(Err(error))));
        }
        if let Self::Inner(inner) = self { Some(inner) } else { None }
    }
}

impl<T: Send> Compound<T> for Flatten<T> {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.inner(|outer| outer.poll_end(cx).is_ready())
            .map_or(Poll::Pending, |inner| inner.poll_end(cx))
    }

    fn test(&mut self) -> bool {
        self.inner(Request::test).is_some_and(Request::test)
    }

    fn take(mut self: Box<Self>) -> Result<T> {
        self.inner(|_| false).expect("it has ended").take()
    }
}

/// The result of work on a thread of its own.
struct Elsewhere<T>(Arc<Mutex<(Option<Ending<T>>, Waker)>>);

/// A result, or a panic.
type Ending<T> = std::thread::Result<Result<T>>;

impl<T: Send> Compound<T> for Elsewhere<T> {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (result, waker) = &mut *self.0.lock().unwrap();
        waker.clone_from(cx.waker());
        if result.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn test(&mut self) -> bool {
        self.0.lock().unwrap().0.is_some()
    }

    fn take(self: Box<Self>) -> Result<T> {
        let result = self.0.lock().unwrap().0.take().expect("the work has ended");
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<T: Send + 'static> Request<T> {
    /// Ends when both have, or as soon as one fails.
    pub(crate) fn both<A: Send + 'static, B: Send + 'static>(
        first: Request<A>,
        second: Request<B>,
        combine: impl FnOnce(A, B) -> T + Send + 'static,
    ) -> Self {
        Self::compound(Both(first, second, combine, [false; 2]))
    }

    /// Ends when all have, with the first failure if there is one.
    pub(crate) fn all<A: Send + 'static>(
        requests: Vec<Request<A>>,
        combine: impl FnOnce(Vec<A>) -> T + Send + 'static,
    ) -> Self {
        Self::compound(All { requests, ended: 0, combine })
    }

    pub(crate) fn flatten(outer: Request<Self>) -> Self {
        Self::compound(Flatten::Outer(outer))
    }

    /// Runs `work`, which may block, on a new thread. A panic there reaches whoever awaits it.
    pub(crate) fn on_thread(name: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let shared = Arc::new(Mutex::new((None, Waker::noop().clone())));
        let request = Self::compound(Elsewhere(shared.clone()));
        let run = move || {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            let (_, waker) = std::mem::replace(
                &mut *shared.lock().unwrap(),
                (Some(result), Waker::noop().clone()),
            );
            waker.wake();
        };
        match std::thread::Builder::new().name(name.to_owned()).spawn(run) {
            Ok(_) => request,
            Err(error) => Self::ready(Err(Error::io("start a thread", error))),
        }
    }
}
