//! Objects to another rank, as a sink.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_sink::Sink;
use serde::Serialize;

use super::{Communicator, Request};
use crate::error::{Error, Result};

/// One object can be encoded while the one before it travels.
const IN_FLIGHT: usize = 2;

impl Communicator {
    /// A [`Sink`] that sends each object as [`send_object`](Self::send_object) does, so that
    /// [`incoming`](Self::incoming) is its other end. It is not ready while two sends wait, which
    /// they do once the receiver has fallen behind.
    ///
    /// ```
    /// use futures_util::{SinkExt, StreamExt};
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut squares = futures_util::stream::iter(1..4u32).map(|n| Ok(n * n));
    /// world.outgoing(world.rank(), 0).send_all(&mut squares).await?;
    /// # assert_eq!(world.incoming::<u32>(0, 0).take(3).count().await, 3);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`send_object`](Self::send_object), when it is next made ready or flushed.
    ///
    /// # Dropping
    /// What it has taken is still sent. Neither that nor closing it tells the receiver anything.
    pub fn outgoing<T: Serialize>(&self, to: usize, tag: u64) -> Outgoing<T> {
        Outgoing { comm: self.clone(), to, tag, sends: VecDeque::new(), item: PhantomData }
    }
}

/// The sink that [`outgoing`](Communicator::outgoing) returns.
#[must_use = "a sink sends nothing unless it is given something"]
pub struct Outgoing<T> {
    comm: Communicator,
    to: usize,
    tag: u64,
    sends: VecDeque<Request<()>>,
    item: PhantomData<fn(T)>,
}

impl<T> Outgoing<T> {
    fn poll_down_to(&mut self, len: usize, cx: &mut Context<'_>) -> Poll<Result<()>> {
        while self.sends.len() > len {
            let sent = ready!(Pin::new(&mut self.sends[0]).poll(cx));
            self.sends.pop_front();
            sent?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: Serialize> Sink<T> for Outgoing<T> {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_down_to(IN_FLIGHT - 1, cx)
    }

    fn start_send(self: Pin<&mut Self>, item: T) -> Result<()> {
        let Self { comm, to, tag, sends, .. } = self.get_mut();
        sends.push_back(comm.send_object(&item, *to, *tag));
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.get_mut().poll_down_to(0, cx)
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_flush(cx)
    }
}

impl<T> fmt::Debug for Outgoing<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outgoing")
            .field("to", &self.to)
            .field("tag", &self.tag)
            .finish_non_exhaustive()
    }
}
