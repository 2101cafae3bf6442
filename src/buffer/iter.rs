//! Iterating over a [`Buffer`].

use std::iter::FusedIterator;
use std::ops::Range;
use std::slice;

use super::Buffer;
use crate::element::Element;

/// The elements of a [`Buffer`], by value.
#[derive(Debug)]
pub struct IntoElements<T> {
    buffer: Buffer<T>,
    left: Range<usize>,
}

impl<T: Element> IntoIterator for Buffer<T> {
    type Item = T;
    type IntoIter = IntoElements<T>;

    fn into_iter(self) -> Self::IntoIter {
        IntoElements { left: 0..self.len(), buffer: self }
    }
}

impl<T: Element> Iterator for IntoElements<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.left.next().map(|at| self.buffer[at])
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.left.size_hint()
    }
}

impl<T: Element> DoubleEndedIterator for IntoElements<T> {
    fn next_back(&mut self) -> Option<T> {
        self.left.next_back().map(|at| self.buffer[at])
    }
}

impl<T: Element> ExactSizeIterator for IntoElements<T> {}
impl<T: Element> FusedIterator for IntoElements<T> {}

impl<'a, T> IntoIterator for &'a Buffer<T> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T> IntoIterator for &'a mut Buffer<T> {
    type Item = &'a mut T;
    type IntoIter = slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}
