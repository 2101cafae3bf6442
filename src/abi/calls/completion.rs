//! Waiting for requests, and testing and cancelling them.

use std::cell::Cell;
use std::task::Poll;

use super::*;
use crate::abi::export::code_of;
use crate::abi::receive::Ending;
use crate::abi::request::complete;
use crate::runtime::waiter;

type Requests = Array<Handle<Pending>>;

/// What becomes of a request that has ended.
#[derive(Clone, Copy)]
enum Then {
    Free,
    Keep,
}

/// An array of requests, all of them valid or null.
#[derive(Clone, Copy)]
struct Batch<'call>(&'call [Cell<Handle<Pending>>], Then);

impl Batch<'_> {
    fn new(count: c_int, requests: Requests, then: Then) -> Result<Self> {
        let requests = requests.cells(natural(count, Class::Count, "the count")?)?;
        let mut active = requests.iter().map(Cell::get).filter(|request| !request.is_null());
        active.try_for_each(|request| request.get().map(drop))?;
        Ok(Self(requests, then))
    }

    fn active(self) -> impl Iterator<Item = (usize, &'static Pending)> {
        let requests = self.0.iter().map(Cell::get).enumerate();
        let requests = requests.filter(|(_, it)| !it.is_null());
        requests.filter_map(|(at, it)| Some((at, it.get().ok().filter(|it| it.is_active())?)))
    }

    fn ended(self) -> impl Iterator<Item = usize> {
        self.active().filter(|(_, pending)| pending.operation().test()).map(|(at, _)| at)
    }

    /// Returns once some request has ended, or at once if all are null.
    fn await_any(self) -> Self {
        if self.active().next().is_some() && self.ended().next().is_none() {
            waiter::block(|cx| {
                let has_ended = |(_, it): (_, &Pending)| it.operation().poll_end(cx).is_ready();
                if self.active().any(has_ended) { Poll::Ready(()) } else { Poll::Pending }
            });
        }
        self
    }

    fn finish(self, at: usize, status: Statuses) -> Result {
        let request = self.0[at].get();
        let ending = match self.1 {
            Then::Keep if !request.is_null() => request.get()?.peek(),
            Then::Keep => None,
            Then::Free => complete(&self.0[at])?,
        };
        report(ending, status)
    }

    /// Finishes the `chosen` requests. If any failed, every status gets an error code.
    fn finish_each(self, chosen: impl Iterator<Item = usize>, statuses: Statuses) -> Result {
        let mut first_failure = None;
        for (place, at) in chosen.enumerate() {
            let failure = self.finish(at, statuses.at(place)).err();
            if failure.is_some() && first_failure.is_none() {
                (0..place).for_each(|earlier| statuses.at(earlier).put_error(0));
            }
            if failure.is_some() || first_failure.is_some() {
                let code = failure.as_ref().map_or(0, |failure| code_of("MPI_Request", failure));
                statuses.at(place).put_error(code);
            }
            first_failure = first_failure.or(failure.map(|failure| (at, failure)));
        }
        let Some((at, failure)) = first_failure else { return Ok(()) };
        let summary = Class::InStatus.because(format!("request {at}: {}", failure.cause()));
        Err(failure.route().into_iter().fold(summary, |summary, route| summary.routed(route)))
    }

    fn test_all(self, flag: Out<c_int>, statuses: Statuses) -> Result {
        let have_ended = self.ended().count() == self.active().count();
        flag.set(have_ended.into())?;
        if have_ended { self.finish_each(0..self.0.len(), statuses) } else { Ok(()) }
    }

    fn test_any(self, index: Out<c_int>, flag: Option<Out<c_int>>, status: Statuses) -> Result {
        let (ended, are_all_null) = (self.ended().next(), self.active().next().is_none());
        index.set(or_undefined(ended))?;
        flag.map_or(Ok(()), |flag| flag.set((ended.is_some() || are_all_null).into()))?;
        if are_all_null {
            status.put_empty();
        }
        ended.map_or(Ok(()), |at| self.finish(at, status))
    }

    fn test_some(self, count: Out<c_int>, indices: Array<c_int>, statuses: Statuses) -> Result {
        let ended: Vec<_> = self.ended().collect();
        indices.fill(ended.len(), ended.iter().map(|&at| at as c_int))?;
        count.set(or_undefined(self.active().next().map(|_| ended.len())))?;
        self.finish_each(ended.into_iter(), statuses)
    }
}

#[inline(always)]
fn wait(request: Out<Handle<Pending>>, status: Statuses) -> Result {
    report(complete(request.cell())?, status)
}

#[inline(always)]
fn report(ending: Option<Ending>, status: Statuses) -> Result {
    let Some((outcome, result)) = ending else {
        status.put_empty();
        return Ok(());
    };
    status.put(outcome);
    result
}

/// Sets `flag` to whether the request has ended, and tells the same.
fn has_ended(request: Handle<Pending>, flag: Out<c_int>) -> Result<bool> {
    let has_ended = request.is_null() || request.get()?.operation().test();
    flag.set(has_ended.into()).map(|()| has_ended)
}

export!(
    fn Wait(request: Out<Handle<Pending>>, status: Statuses) -> Result {
        wait(request, status)
    }

    fn Waitall(count: c_int, requests: Requests, statuses: Statuses) -> Result {
        let batch = Batch::new(count, requests, Then::Free)?;
        batch.finish_each(0..batch.0.len(), statuses)
    }

    fn Waitany(count: c_int, requests: Requests, index: Out<c_int>, status: Statuses) -> Result {
        Batch::new(count, requests, Then::Free)?.await_any().test_any(index, None, status)
    }

    fn Waitsome(
        count: c_int,
        requests: Requests,
        ended: Out<c_int>,
        indices: Array<c_int>,
        statuses: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Free)?.await_any().test_some(ended, indices, statuses)
    }

    fn Test(request: Out<Handle<Pending>>, flag: Out<c_int>, status: Statuses) -> Result {
        if has_ended(request.get(), flag)? { wait(request, status) } else { Ok(()) }
    }

    fn Testall(count: c_int, requests: Requests, flag: Out<c_int>, statuses: Statuses) -> Result {
        Batch::new(count, requests, Then::Free)?.test_all(flag, statuses)
    }

    fn Testany(
        count: c_int,
        requests: Requests,
        index: Out<c_int>,
        flag: Out<c_int>,
        status: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Free)?.test_any(index, Some(flag), status)
    }

    fn Testsome(
        count: c_int,
        requests: Requests,
        ended: Out<c_int>,
        indices: Array<c_int>,
        statuses: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Free)?.test_some(ended, indices, statuses)
    }

    fn Request_get_status(request: Handle<Pending>, flag: Out<c_int>, status: Statuses) -> Result {
        let alone = [Cell::new(request)];
        if has_ended(request, flag)? { Batch(&alone, Then::Keep).finish(0, status) } else { Ok(()) }
    }

    fn Request_get_status_all(
        count: c_int,
        requests: Requests,
        flag: Out<c_int>,
        statuses: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Keep)?.test_all(flag, statuses)
    }

    fn Request_get_status_any(
        count: c_int,
        requests: Requests,
        index: Out<c_int>,
        flag: Out<c_int>,
        status: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Keep)?.test_any(index, Some(flag), status)
    }

    fn Request_get_status_some(
        count: c_int,
        requests: Requests,
        ended: Out<c_int>,
        indices: Array<c_int>,
        statuses: Statuses,
    ) -> Result {
        Batch::new(count, requests, Then::Keep)?.test_some(ended, indices, statuses)
    }

    fn Request_free(request: Out<Handle<Pending>>) -> Result {
        request.get().detach().and_then(|()| request.set(Handle::NULL))
    }

    fn Cancel(request: Out<Handle<Pending>>) -> Result {
        request.get().get()?.cancel()
    }
);
