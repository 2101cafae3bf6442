//! Messages out of and into views of any strides.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::packing::{pack, unpack};
use crate::buffer::Buffer;
use crate::comm::messages::{Address, Wanted};
use crate::comm::{Communicator, Request, Source, Status, Tag};
use crate::element::Element;
use crate::error::Result;

impl Communicator {
    /// As [`send`](Self::send), for the elements of `view` in row-major order. Any receive of that
    /// element type can take them. They are packed within the call, into memory that the receiver reads.
    ///
    /// ```
    /// use unisono::ndarray::{Array2, array};
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (matrix, mut copy) = (array![[1, 2], [3, 4]], Array2::<i32>::zeros((2, 2)));
    /// let sent = world.send_view(matrix.column(1), world.rank(), 0);
    /// world.recv_view(copy.diag_mut(), world.rank(), 0).await?;
    /// assert_eq!(copy, array![[2, 0], [0, 4]]);
    /// # sent.await?; world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Dropping
    /// The message is still sent.
    pub fn send_view<T: Element, D: Dimension>(
        &self,
        view: ArrayView<'_, T, D>,
        to: impl Into<Option<usize>>,
        tag: u64,
    ) -> Request<()> {
        let address = Address::of::<T>("send_view", to, tag);
        if address.to.is_none() {
            return Request::ready(Ok(()));
        } else if let Some(elements) = view.as_slice() {
            return self.send_copy(elements, address);
        }
        match Buffer::for_overwrite(view.len()) {
            Ok(mut packed) => {
                pack(&view, &mut packed);
                self.send_owned(packed, address.lent(), drop)
            }
            Err(error) => self.fail_send(address, error),
        }
    }

    /// As [`irecv`](Self::irecv), but writes the message to the first elements of `view`, in row-major
    /// order, when it is awaited.
    ///
    /// # Errors
    /// As for [`irecv`](Self::irecv). The view is then left as it was.
    ///
    /// # Dropping
    /// As for [`recv`](Self::recv). The view is left as it was.
    pub fn recv_view<'a, T: Element, D: Dimension>(
        &self,
        view: ArrayViewMut<'a, T, D>,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> IntoView<'a, T, D> {
        let wanted = Wanted::Matching(from.into(), tag.into());
        IntoView {
            request: self.receive_into("recv_view", Buffer::scratch(view.len()), wanted),
            view,
        }
    }
}

/// The future of [`Communicator::recv_view`]. The one poll that ends it writes the view.
#[must_use = "the receive has started, but the view is written only if you await or wait for it"]
pub struct IntoView<'a, T, D> {
    request: Request<(Buffer<T>, Status)>,
    view: ArrayViewMut<'a, T, D>,
}

impl<T: Element, D: Dimension> IntoView<'_, T, D> {
    /// See [`Request::wait`].
    ///
    /// # Errors
    /// Those of the receive.
    pub fn wait(mut self) -> Result<Status> {
        self.request.wait().map(|message| write(message, &mut self.view))
    }

    /// See [`Request::test`].
    pub fn test(&mut self) -> bool {
        self.request.test()
    }
}

fn write<T: Element, D: Dimension>(
    (packed, status): (Buffer<T>, Status),
    view: &mut ArrayViewMut<'_, T, D>,
) -> Status {
    unpack(&packed[..status.count::<T>()], view);
    status
}

impl<T, D> Unpin for IntoView<'_, T, D> {}

impl<T: Element, D: Dimension> Future for IntoView<'_, T, D> {
    type Output = Result<Status>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<Status>> {
        Pin::new(&mut self.request).poll(cx).map_ok(|message| write(message, &mut self.view))
    }
}

impl<T, D> fmt::Debug for IntoView<'_, T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IntoView").field(&self.request).finish()
    }
}
