//! Starting an operation on a window's memory: at once on this host, or else through the steward.

use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::{RawWindow, call};
use crate::comm::{Compound, Request};
use crate::error::{Error, Result};
use crate::region::Region;
use crate::window::memory::Action;
use crate::window::parts::{Near, Parts};
use crate::window::protocol::Transfer;

/// `len` elements of `rank`'s part, from element `at` on.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub rank: usize,
    pub at: usize,
    pub len: usize,
}

/// An operation whose arguments have been checked.
pub(crate) struct Access<'a> {
    window: &'a RawWindow,
    operation: &'static str,
    action: Action,
    rank: usize,
    bytes: Range<usize>,
    near: Option<&'a Near>,
    /// The bytes that the call has allocated for it.
    copied: usize,
}

impl RawWindow {
    /// Has `start` start the operation, unless it is refused.
    #[inline(always)]
    pub fn access<T: 'static>(
        &self,
        operation: &'static str,
        action: Action,
        span: Span,
        start: impl FnOnce(Access<'_>) -> Request<T>,
    ) -> Request<T> {
        let part = match self.parts.reach(span.rank) {
            Ok(part) => part,
            Err(error) => return *self.refuse(operation, error),
        };
        let end = span.at.saturating_add(span.len).saturating_mul(self.unit);
        let bytes =
            span.at.wrapping_mul(self.unit).wrapping_add(part.start)..end.wrapping_add(part.start);
        if end > part.len || !action.fits(&bytes) {
            return *self.refuse(operation, self.misfit(span, end > part.len));
        }
        let (rank, near) = (span.rank, part.near.as_ref());
        start(Access { window: self, operation, action, rank, bytes, near, copied: 0 })
    }

    #[cold]
    fn misfit(&self, Span { rank, at, len }: Span, is_out_of_range: bool) -> Error {
        let (end, has) = (at as u128 + len as u128, self.parts.of(rank).len / self.unit);
        Error::invalid(match is_out_of_range {
            true => format!("elements {at}..{end} are out of range: rank {rank}'s part has {has}"),
            false => {
                format!("bytes {at}..{end} of rank {rank}'s part are not whole, aligned numbers")
            }
        })
    }

    /// Boxed, since a request that any path returns in place must go through memory on all of them.
    #[cold]
    fn refuse<T: 'static>(&self, operation: &'static str, error: Error) -> Box<Request<T>> {
        let error = Some(self.comm.refuse(operation, error));
        Box::new(Request::compound(Refusal { error, parts: self.parts.clone() }))
    }
}

impl Access<'_> {
    /// Does it now, if the target is on this host.
    #[inline(always)]
    pub fn try_now(&self, input: &[u8], output: &mut [u8]) -> bool {
        let Some(near) = self.near else { return false };
        self.check_lengths(input.len(), output.len());
        near.memory().perform(self.action, self.bytes.start, input, output);
        true
    }

    /// Counts `bytes`, which the call has allocated, towards the limit on unfinished operations.
    pub fn keeping(self, bytes: usize) -> Self {
        Self { copied: bytes, ..self }
    }

    /// Starts it with the input and output that `regions` finds in `owner`, which stays in place
    /// and untouched while they are in use. They must not overlap each other or the window.
    #[inline]
    pub fn start<Owner: Send + 'static, T: 'static>(
        self,
        mut owner: Owner,
        regions: impl FnOnce(&mut Owner) -> (Region, Region),
        finish: impl FnOnce(Owner) -> T + Send + 'static,
    ) -> Request<T> {
        if self.near.is_some() {
            let (input, output) = regions(&mut owner);
            // SAFETY: by invariant R nothing else refers to the output, nor does the input.
            let output = unsafe { std::slice::from_raw_parts_mut(output.as_ptr(), output.len()) };
            input.read(|input| self.try_now(input, output));
            return Request::ready(Ok(finish(owner)));
        }
        let Self { window, operation, action, rank, .. } = self;
        let permit = match window.parts.admit(self.copied) {
            Ok(permit) => permit,
            Err(error) => return *window.refuse(operation, error),
        };
        let command = |owner: &mut Owner, ticket| {
            let (input, output) = regions(owner);
            self.check_lengths(input.len(), output.len());
            let transfer = Transfer { action, bytes: self.bytes, input, output };
            call(ticket, move |steward, peers, ticket| {
                steward.transfer(peers, rank, transfer, ticket, permit);
            })
        };
        Request::start(&window.comm.actor, operation, owner, command, |owner, _| Ok(finish(owner)))
    }

    #[inline(always)]
    fn check_lengths(&self, input: usize, output: usize) {
        let (action, len) = (self.action, self.bytes.len());
        assert!(input == action.input_len(len) && output == action.output_len(len));
    }
}

/// An operation that never started. If its request is dropped, the next flush reports it.
struct Refusal {
    error: Option<Error>,
    parts: Arc<Parts>,
}

impl<T> Compound<T> for Refusal {
    fn poll_end(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Ready(())
    }

    fn test(&mut self) -> bool {
        true
    }

    fn take(mut self: Box<Self>) -> Result<T> {
        Err(self.error.take().expect("only this takes the error"))
    }
}

impl Drop for Refusal {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.parts.note_unheeded(error);
        }
    }
}
