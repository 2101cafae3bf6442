//! The ranks that die, as a stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};

use super::{Communicator, Request};

impl Communicator {
    /// Each rank that has died, cannot be reached or is evicted, once, as
    /// [`next_failure`](Self::next_failure) finds them. It ends when this rank leaves the job.
    ///
    /// ```
    /// use futures_util::StreamExt;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// tokio::spawn(world.failures().for_each(async |rank| eprintln!("rank {rank} is gone")));
    /// # world.finalize().await }
    /// ```
    pub fn failures(&self) -> Failures {
        Failures { comm: self.clone(), known: Vec::new(), next: Some(self.next_failure(&[])) }
    }
}

/// The stream that [`failures`](Communicator::failures) returns.
#[derive(Debug)]
#[must_use = "a stream yields nothing unless it is polled"]
pub struct Failures {
    comm: Communicator,
    known: Vec<usize>,
    /// `None` once it has ended.
    next: Option<Request<usize>>,
}

impl Stream for Failures {
    type Item = usize;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<usize>> {
        let Self { comm, known, next } = self.get_mut();
        let Some(request) = next else { return Poll::Ready(None) };
        let rank = ready!(Pin::new(request).poll(cx)).ok();
        known.extend(rank);
        *next = rank.map(|_| comm.next_failure(known));
        Poll::Ready(rank)
    }
}

impl FusedStream for Failures {
    fn is_terminated(&self) -> bool {
        self.next.is_none()
    }
}
