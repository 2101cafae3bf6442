//! One-sided communication: memory that other ranks use without its owner's help.

mod claims;
mod memory;
mod parts;
mod update;

mod protocol;
mod raw;

mod atomics;
mod copies;
mod epochs;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) use memory::Action;
pub use raw::WindowLock;
pub(crate) use raw::{Backing, RawWindow, Span};
pub use update::{Atomic, AtomicOperator};
pub(crate) use update::{Number, Update};
#[cfg(feature = "abi")]
pub(crate) use {claims::Mode, update::Rule};

use crate::comm::{Communicator, Request};
use crate::element::{Element, ElementType};
use crate::error::Result;

/// An array with a part on each rank, all of which any rank can read, write and update.
///
/// The *target*, whose part it is, does nothing to help: it may compute, block or finalize. An
/// *origin* on the same host uses the CPU's atomic instructions on the memory itself. For one on
/// another host, the target's progress thread runs those same instructions.
///
/// - An operation starts at its call, and ends once its effect is visible at the target.
/// - One rank's operations on one target take effect in the order of their calls.
/// - No operation needs a lock or a fence. Those are for making several operations into one.
/// - A rank reaches its own part by the same calls. There are no references into a window, and so
///   no data races. Copies that overlap in time may mix their elements, but never tear a number of
///   up to 64 bits.
///
/// Clones are the same window. End with [`free`](Self::free). If it is merely dropped, this rank's
/// part goes on serving until every rank has dropped it, which takes a message between each pair.
///
/// # Errors of every operation
///
/// | kind | when |
/// |---|---|
/// | [`InvalidArgument`] | the rank or the elements are out of range, or the window was freed |
/// | [`PeerFailed`], [`PeerLeft`] | the target died, or left the job; other targets still serve |
/// | [`Limit`] | this rank's unfinished operations hold 1 GiB, counting 1 KiB each and their copies |
/// | [`Mismatch`] | one rank called `fence` where another called `free` |
///
/// [`InvalidArgument`]: crate::ErrorKind::InvalidArgument
/// [`PeerFailed`]: crate::ErrorKind::PeerFailed
/// [`PeerLeft`]: crate::ErrorKind::PeerLeft
/// [`Limit`]: crate::ErrorKind::Limit
/// [`Mismatch`]: crate::ErrorKind::Mismatch
#[derive(Clone)]
pub struct Window<T> {
    raw: Arc<RawWindow>,
    element: PhantomData<T>,
}

impl Communicator {
    /// Makes a [`Window`] in which this rank's part has `len` elements, all zero bytes. It is a
    /// collective, and each rank chooses its own length.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counter = world.win_allocate::<u64>(if world.rank() == 0 { 1 } else { 0 }).await?;
    /// let ticket = counter.fetch_and_op(1, 0, 0, unisono::op::Sum).await?;
    /// assert!(ticket < world.size() as u64);
    /// counter.free().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective), and
    /// [`Limit`](crate::ErrorKind::Limit) if some rank's shared memory has no room for its part.
    ///
    /// # Dropping
    /// It runs to its end, and the window is dropped.
    pub fn win_allocate<T: Element>(&self, len: usize) -> Request<Window<T>> {
        let typed = |raw| Window { raw, element: PhantomData };
        RawWindow::create(self, "win_allocate", ElementType::of::<T>(), Backing::Zeros(len), typed)
    }

    /// As [`win_allocate`](Self::win_allocate), but this rank's part is `buffer`. The window keeps it
    /// for good, so [`get`](Window::get) what you need before you free that.
    ///
    /// The call copies a buffer that is not in shared memory, as a short one is not, or whose ends are
    /// not on 8-byte boundaries.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let squares = world.win_create((0..100_000u64).map(|it| it * it).collect()).await?;
    /// assert_eq!(squares.get(1, 0, 300).await?[0], 90_000);
    /// squares.free().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`win_allocate`](Self::win_allocate).
    ///
    /// # Dropping
    /// It runs to its end, and the window is dropped.
    pub fn win_create<T: Element>(&self, buffer: crate::buffer::Buffer<T>) -> Request<Window<T>> {
        let typed = |raw| Window { raw, element: PhantomData };
        // SAFETY: the backing keeps the buffer, and never looks into it.
        let backing = Backing::Owned(unsafe { buffer.region() }, Box::new(buffer));
        RawWindow::create(self, "win_create", ElementType::of::<T>(), backing, typed)
    }
}

impl<T> Window<T> {
    /// This rank's number, as in the communicator that made the window.
    pub fn rank(&self) -> usize {
        self.raw.comm.rank()
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.raw.comm.size()
    }

    /// The number of elements in `rank`'s part.
    ///
    /// # Errors
    /// If there is no such rank.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        self.raw.len_of(rank)
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
