//! The future of a plain call that writes its result back to a slice.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::Request;
use crate::buffer::Buffer;
use crate::collective::{Algorithm, Original};
use crate::element::Element;
use crate::error::Result;
use crate::region::copy_bytes;

/// A [`Request`] that holds a slice, and writes the result to it when it is awaited.
///
/// The one poll that ends it writes the whole slice. For a long slice that holds up the task's
/// thread, and may hold up the communicator's other operations. The `i` calls never do.
///
/// # Dropping
///
/// The operation works on a copy, so it runs to its end and the slice stays as it was.
#[must_use = "the operation has started, but the slice is written only if you await or wait for it"]
pub struct Borrowed<'a, T> {
    request: Request<(Buffer<u8>, T)>,
    /// Empty on a rank that gets no result.
    slice: &'a mut [u8],
    /// The operation's own way to the slice, if it has one.
    original: Option<Arc<Original>>,
}

impl<'a, T> Borrowed<'a, T> {
    pub(crate) fn new<E: Element>(request: Request<(Buffer<u8>, T)>, slice: &'a mut [E]) -> Self {
        Self { request, slice: bytemuck::cast_slice_mut(slice), original: None }
    }

    pub(crate) fn shared_with(self, original: Arc<Original>) -> Self {
        Self { original: Some(original), ..self }
    }

    /// See [`Request::wait`].
    ///
    /// # Errors
    /// Those of the operation. The slice is then left as it was.
    pub fn wait(self) -> Result<T> {
        let Self { request, slice, original } = self;
        let result = at_hand(slice, &original, || request.wait());
        result.map(|result| write_back(slice, &original, result))
    }

    /// See [`Request::test`].
    pub fn test(&mut self) -> bool {
        self.request.test()
    }

    /// See [`Request::algorithm`].
    pub fn algorithm(&self) -> Option<Algorithm> {
        self.request.algorithm()
    }
}

#[inline(always)]
fn at_hand<R>(slice: &mut [u8], original: &Option<Arc<Original>>, wait: impl FnOnce() -> R) -> R {
    match original {
        Some(original) => original.write_during(slice, wait),
        None => wait(),
    }
}

fn is_written(original: &Option<Arc<Original>>) -> bool {
    original.as_ref().is_some_and(|original| original.is_written())
}

fn write_back<T>(
    slice: &mut [u8],
    original: &Option<Arc<Original>>,
    (copy, value): (Buffer<u8>, T),
) -> T {
    if !is_written(original) {
        copy_bytes(slice, &copy[..slice.len()]);
    }
    value
}

impl<T> Future for Borrowed<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self { request, slice, original } = &mut *self;
        let poll = at_hand(slice, original, || Pin::new(&mut *request).poll(cx));
        // A waker that ran other work within that poll may have ended the operation.
        let poll = match poll {
            Poll::Pending if is_written(original) => Poll::Ready(request.take()),
            poll => poll,
        };
        poll.map_ok(|result| write_back(slice, original, result))
    }
}

impl<T> fmt::Debug for Borrowed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Borrowed").field(&self.request).finish()
    }
}
