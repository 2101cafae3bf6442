//! The future of a plain call that writes its result back to a slice.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Request;
use crate::buffer::Buffer;
use crate::collective::Algorithm;
use crate::element::Element;
use crate::error::Result;
use crate::region::copy_bytes;

/// A [`Request`] that holds a slice, and writes the result to it when it is awaited.
///
/// # Dropping
///
/// The operation works on a copy, so it runs to its end and the slice stays as it was.
#[must_use = "the operation has started, but the slice is written only if you await or wait for it"]
pub struct Borrowed<'a, T> {
    request: Request<(Buffer<u8>, T)>,
    /// Empty on a rank that gets no result.
    slice: &'a mut [u8],
}

impl<'a, T> Borrowed<'a, T> {
    pub(crate) fn new<E: Element>(request: Request<(Buffer<u8>, T)>, slice: &'a mut [E]) -> Self {
        Self { request, slice: bytemuck::cast_slice_mut(slice) }
    }

    /// See [`Request::wait`].
    ///
    /// # Errors
    /// Those of the operation. The slice is then left as it was.
    pub fn wait(self) -> Result<T> {
        self.request.wait().map(|result| write_back(self.slice, result))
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

fn write_back<T>(slice: &mut [u8], (bytes, value): (Buffer<u8>, T)) -> T {
    copy_bytes(slice, &bytes[..slice.len()]);
    value
}

impl<T> Future for Borrowed<'_, T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.request).poll(cx).map_ok(|result| write_back(self.slice, result))
    }
}

impl<T> fmt::Debug for Borrowed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Borrowed").field(&self.request).finish()
    }
}
