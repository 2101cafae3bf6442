//! How much a communicator has done.

use super::Communicator;

/// What one rank has done on a communicator, from [`Communicator::counters`].
///
/// Only operations that ended well count. The messages that collectives exchange do not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Collectives. One of several steps, such as `split` or `alltoallv`, counts once for each.
    pub collectives: u64,
    /// The bytes of their data: for each, this rank's input or its output, whichever is longer.
    pub collective_bytes: u64,
    /// Messages sent.
    pub messages_sent: u64,
    /// The bytes of their contents.
    pub bytes_sent: u64,
    /// Messages received. One that a dropped receive gives back counts again when it is next taken.
    pub messages_received: u64,
    /// The bytes of their contents.
    pub bytes_received: u64,
}

impl Communicator {
    /// This rank's counts so far. Clones share them; each scope and duplicate has its own.
    ///
    /// It never waits. While operations are ending, the fields may be from slightly different moments.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// world.sendrecv(&[1u32, 2], world.rank(), 0, world.rank(), 0).await?;
    /// let counters = world.counters();
    /// assert_eq!((counters.messages_sent, counters.bytes_received), (1, 8));
    /// # world.finalize().await }
    /// ```
    pub fn counters(&self) -> Counters {
        let history = &self.actor.history;
        Counters {
            collectives: history.collectives_finished.get(),
            collective_bytes: history.collective_bytes.get(),
            messages_sent: history.sent.messages.get(),
            bytes_sent: history.sent.bytes.get(),
            messages_received: history.received.messages.get(),
            bytes_received: history.received.bytes.get(),
        }
    }
}
