//! The result of a collective whose blocks differ in length.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::buffer::Buffer;
use crate::element::Element;

/// Blocks end to end, one from each rank or neighbour. It derefs to all their elements.
///
/// A collective refuses to allocate more than 256 GiB for them, with [`ErrorKind::Limit`], which
/// fails the communicator.
///
/// ```
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let all = world.allgatherv(&vec![7u8; world.rank()]).await?;
/// for (rank, part) in all.parts().enumerate() {
///     assert_eq!(part.len(), rank);
/// }
/// assert_eq!(all.len(), all.counts().iter().sum::<usize>());
/// # world.finalize().await }
/// ```
///
/// [`ErrorKind::Limit`]: crate::ErrorKind::Limit
pub struct Parts<T> {
    elements: Buffer<T>,
    counts: Vec<usize>,
    starts: Vec<usize>,
}

impl<T> Parts<T> {
    /// `counts` add up to the length of `elements`.
    pub(super) fn new(elements: Buffer<T>, counts: Vec<usize>) -> Self {
        let starts = counts.iter().scan(0, |at, count| Some(std::mem::replace(at, *at + count)));
        Self { elements, starts: starts.collect(), counts }
    }

    /// The length of each block.
    pub fn counts(&self) -> &[usize] {
        &self.counts
    }

    /// The block from rank or neighbour number `index`.
    ///
    /// # Panics
    /// If there is no such block.
    pub fn part(&self, index: usize) -> &[T] {
        &self.elements[self.starts[index]..][..self.counts[index]]
    }

    /// The blocks in order.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &[T]> + ExactSizeIterator {
        (0..self.counts.len()).map(|index| self.part(index))
    }

    /// All the elements, without a copy.
    pub fn into_buffer(self) -> Buffer<T> {
        self.elements
    }
}

impl<T> Deref for Parts<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.elements
    }
}

impl<T> AsRef<[T]> for Parts<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> DerefMut for Parts<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.elements
    }
}

impl<T: Element> Clone for Parts<T> {
    fn clone(&self) -> Self {
        Self::new(self.elements.clone(), self.counts.clone())
    }
}

impl<T: PartialEq> PartialEq for Parts<T> {
    fn eq(&self, other: &Self) -> bool {
        self.parts().eq(other.parts())
    }
}

impl<T: Eq> Eq for Parts<T> {}

impl<T: fmt::Debug> fmt::Debug for Parts<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.parts()).finish()
    }
}
