//! Ordering operations among ranks: locks, flushes and fences, and the end of a window.

use super::claims::Mode;
use super::{Window, WindowLock};
use crate::comm::Request;

impl<T> Window<T> {
    /// Locks `rank`'s part, once no other lock on it is held, not even by this rank.
    ///
    /// A lock excludes other locks, not operations. Those who wait are served in order of arrival, so
    /// readers cannot starve a writer. [`free`](Self::free) and [`finalize`](crate::World::finalize)
    /// give up whatever this rank still holds.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u64>(1).await?;
    /// let lock = window.lock(0).await?;
    /// let value = window.iget(0u64, 0, 0).await?;
    /// window.put(&[3 * value + 1], 0, 0).await?;
    /// drop(lock);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation). If a rank dies or leaves while it
    /// holds the lock, that stays held, and every call that it stands in the way of fails and names it.
    ///
    /// # Dropping
    /// It leaves the queue, or unlocks.
    pub fn lock(&self, rank: usize) -> Request<WindowLock> {
        self.raw.lock(rank, Mode::Exclusive)
    }

    /// As [`lock`](Self::lock), but any number of shared locks can be held together. A second one
    /// queues behind a waiting writer, so do not wait for it while you hold the first.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u64>(2).await?;
    /// let _lock = window.lock_shared(0).await?;
    /// let pair = window.get(2, 0, 0).await?; // no holder of `lock` is half-way through
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`lock`](Self::lock).
    ///
    /// # Dropping
    /// It leaves the queue, or unlocks.
    pub fn lock_shared(&self, rank: usize) -> Request<WindowLock> {
        self.raw.lock(rank, Mode::Shared)
    }

    /// Takes a shared lock on every part, in rank order. It is not a collective, and takes a round
    /// trip for each part on another host.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u64>(1).await?;
    /// let all = window.lock_all().await?;
    /// for rank in 0..window.size() {
    ///     drop(window.accumulate(&[1], rank, 0, unisono::op::Sum));
    /// }
    /// all.unlock().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`lock`](Self::lock), for any rank. No lock is then held.
    ///
    /// # Dropping
    /// It leaves the queue, or unlocks.
    pub fn lock_all(&self) -> Request<WindowLock> {
        self.raw.lock_all()
    }

    /// Ends once all the operations that this rank has started on `rank`'s part have.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u8>(100).await?;
    /// for at in 0..100 {
    ///     drop(window.put(&[1], 0, at));
    /// }
    /// window.flush(0).await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation). It also reports, once and without
    /// waiting, the first operation on this window that was refused and whose request was dropped.
    ///
    /// # Dropping
    /// The operations go on.
    #[inline]
    pub fn flush(&self, rank: usize) -> Request<()> {
        self.raw.flush(rank)
    }

    /// As [`flush`](Self::flush), for all parts.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<usize>(world.size()).await?;
    /// for rank in 0..world.size() {
    ///     drop(window.put(&[world.rank()], rank, world.rank()));
    /// }
    /// window.flush_all().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`flush`](Self::flush), for any rank that was lost with operations unfinished.
    ///
    /// # Dropping
    /// The operations go on.
    pub fn flush_all(&self) -> Request<()> {
        self.raw.flush_all()
    }

    /// A collective that ends once every rank's operations from before its own call have.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u32>(1).await?;
    /// drop(window.put(&[7], (world.rank() + 1) % world.size(), 0));
    /// window.fence().await?;
    /// assert_eq!(window.get(1, world.rank(), 0).await?, [7]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`flush_all`](Self::flush_all) and of
    /// [every collective](crate::Communicator#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn fence(&self) -> Request<()> {
        self.raw.fence()
    }

    /// A last [`fence`](Self::fence), which gives up this rank's locks first. Operations on clones
    /// fail from then on. A part's memory is reused once its host has no clone or guard left.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u8>(1 << 20).await?;
    /// window.free().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`fence`](Self::fence). The window is dropped all the same.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn free(self) -> Request<()> {
        self.raw.free()
    }
}
