//! The result of a collective whose blocks differ in length.

use std::iter::FusedIterator;
use std::ops::{Deref, DerefMut};
use std::{fmt, mem, vec};

use crate::buffer::Buffer;
use crate::element::Element;

/// Blocks end to end, one from each rank or neighbour. It derefs to all their elements, so
/// `iter` yields elements, while `into_iter` yields the blocks.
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
        let starts = counts.iter().scan(0, |at, count| Some(mem::replace(at, *at + count)));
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

/// The blocks of a [`Parts`], by value and without a copy. They share its memory, which is freed
/// with the last of them.
#[derive(Debug)]
pub struct IntoParts<T> {
    rest: Buffer<T>,
    counts: vec::IntoIter<usize>,
}

impl<T: Element> IntoIterator for Parts<T> {
    type Item = Buffer<T>;
    type IntoIter = IntoParts<T>;

    fn into_iter(self) -> Self::IntoIter {
        IntoParts { rest: self.elements, counts: self.counts.into_iter() }
    }
}

impl<T: Element> Iterator for IntoParts<T> {
    type Item = Buffer<T>;

    fn next(&mut self) -> Option<Buffer<T>> {
        self.counts.next().map(|count| self.rest.split_to(count))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.counts.size_hint()
    }
}

impl<T: Element> DoubleEndedIterator for IntoParts<T> {
    fn next_back(&mut self) -> Option<Buffer<T>> {
        let start = self.rest.len() - self.counts.next_back()?;
        let before = self.rest.split_to(start);
        Some(mem::replace(&mut self.rest, before))
    }
}

impl<T: Element> ExactSizeIterator for IntoParts<T> {}
impl<T: Element> FusedIterator for IntoParts<T> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_its_blocks_by_value_from_both_ends() {
        let mut blocks = Parts::new((0..6u8).collect(), vec![1, 0, 2, 3]).into_iter();
        assert_eq!(blocks.next().unwrap(), [0]);
        assert_eq!(blocks.next_back().unwrap(), [3, 4, 5]);
        assert_eq!(blocks.len(), 2);
        assert!(blocks.eq([vec![], vec![1, 2]]));
    }
}
