//! Memory for messages: pooled buffers, and the containers that operations accept.

mod data;
mod iter;
mod operand;
pub(crate) mod pool;
mod storage;

use std::alloc::Layout;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

pub use data::{Data, DataMut, Tensor};
pub(crate) use data::{in_order, region_of, region_of_mut};
pub use iter::IntoElements;
pub use operand::Operand;
use pool::Contents;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub(crate) use storage::Storage;

use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::region::{Region, copy_bytes};

/// A fixed-length array in pooled shared memory. It derefs to `[T]`.
///
/// Ranks on one host work straight on each other's buffers, which makes them the fastest memory for
/// large operations. When the pool is full, a buffer is ordinary memory.
///
/// ```
/// use unisono::Buffer;
///
/// let mut gradients: Buffer<f32> = (0..1000).map(|i| i as f32).collect();
/// let mut bucket = gradients.split_to(400); // can travel while the rest is still written
/// gradients[0] = -1.0;
/// bucket.unsplit(gradients);
/// assert_eq!((bucket.len(), bucket[400]), (1000, -1.0));
/// ```
pub struct Buffer<T> {
    /// Initialised, aligned, inside `storage`, and disjoint from every other buffer's.
    elements: NonNull<[T]>,
    storage: Arc<Storage>,
}

// SAFETY: a buffer owns its elements as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Element> Buffer<T> {
    /// A buffer of `len` elements whose bytes are all zero.
    ///
    /// # Panics
    /// If there is not that much memory.
    pub fn zeroed(len: usize) -> Self {
        Self::allocate(len, align_of::<T>(), Contents::Zeros)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// A buffer with arbitrary contents, for a length that may have come from another process.
    pub(crate) fn for_overwrite(len: usize) -> Result<Self> {
        Self::allocate(len, align_of::<T>(), Contents::Any)
    }

    /// The same for a length that the program chose, so that it panics as a `Vec` would.
    pub(crate) fn scratch(len: usize) -> Self {
        Self::for_overwrite(len).unwrap_or_else(|error| panic!("{error}"))
    }

    /// The same for the copy of a slice, which gets its pages at once.
    pub(crate) fn for_copy(len: usize) -> Self {
        Self::allocate(len, align_of::<T>(), Contents::Dense)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    pub(crate) fn into_bytes(self) -> Buffer<u8> {
        let len = size_of_val::<[T]>(&self);
        Buffer {
            elements: NonNull::slice_from_raw_parts(self.elements.cast(), len),
            storage: self.storage,
        }
    }

    fn allocate(len: usize, align: usize, contents: Contents) -> Result<Self> {
        let layout = Layout::array::<T>(len).and_then(|layout| layout.align_to(align));
        let storage =
            layout.ok().and_then(|layout| Storage::new(layout, contents)).ok_or_else(|| {
                let size = size_of::<T>();
                Error::new(
                    ErrorKind::Limit,
                    format!("no memory for {len} elements of {size} bytes"),
                )
            })?;
        let start = NonNull::new(storage.region().as_ptr()).expect("a region is not null");
        Ok(Self {
            elements: NonNull::slice_from_raw_parts(start.cast(), len),
            storage: Arc::new(storage),
        })
    }

    /// Splits off the first `at` elements without copying, and keeps the rest.
    ///
    /// # Panics
    /// If `at` is greater than the length.
    #[must_use = "the first part is lost if it is dropped"]
    pub fn split_to(&mut self, at: usize) -> Self {
        let len = self.elements.len();
        assert!(at <= len, "cannot split a buffer of {len} elements at {at}");
        let start = self.elements.cast::<T>();
        // SAFETY: `at` is within the elements, or one past them.
        self.elements = NonNull::slice_from_raw_parts(unsafe { start.add(at) }, len - at);
        Self { elements: NonNull::slice_from_raw_parts(start, at), storage: self.storage.clone() }
    }

    /// Appends `rest`. It copies nothing if the two were split apart at that point.
    pub fn unsplit(&mut self, rest: Self) {
        let len = self.len() + rest.len();
        if self.is_empty() {
            *self = rest;
        } else if Arc::ptr_eq(&self.storage, &rest.storage)
            && self.as_ptr_range().end == rest.as_ptr()
        {
            self.elements = NonNull::slice_from_raw_parts(self.elements.cast(), len);
        } else if !rest.is_empty() {
            let mut joined = Self::zeroed(len);
            joined[..self.len()].copy_from_slice(self);
            joined[self.len()..].copy_from_slice(&rest);
            *self = joined;
        }
    }

    /// Holding this keeps the memory allocated, whatever becomes of the buffer.
    pub(crate) fn storage(&self) -> &Arc<Storage> {
        &self.storage
    }

    /// # Safety
    /// Invariant R: the buffer or its storage outlives the region, and is not dereferenced meanwhile.
    #[inline]
    pub(crate) unsafe fn region(&self) -> Region {
        // SAFETY: the caller's promise.
        unsafe { Region::new(self.elements.as_ptr()) }
    }
}

impl Buffer<u8> {
    /// As [`for_overwrite`](Self::for_overwrite), to be [`cast`](Self::cast) to a type of alignment `align`.
    pub(crate) fn aligned(len: usize, align: usize) -> Result<Self> {
        Self::allocate(len, align, Contents::Any)
    }

    /// The bytes must be aligned for `T`, and a whole number of them.
    pub(crate) fn cast<T: Element>(self) -> Buffer<T> {
        let len = bytemuck::cast_slice::<u8, T>(&self).len();
        Buffer {
            elements: NonNull::slice_from_raw_parts(self.elements.cast(), len),
            storage: self.storage,
        }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: see the field. A lent buffer is out of its user's hands.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> AsRef<[T]> for Buffer<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T> AsMut<[T]> for Buffer<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}

impl<T: Element> From<&[T]> for Buffer<T> {
    fn from(elements: &[T]) -> Self {
        let mut buffer = Self::for_copy(elements.len());
        copy_bytes(bytemuck::cast_slice_mut(&mut buffer), bytemuck::cast_slice(elements));
        buffer
    }
}

impl<T: Element> From<Vec<T>> for Buffer<T> {
    /// Copies the elements.
    fn from(elements: Vec<T>) -> Self {
        Self::from(&elements[..])
    }
}

impl<T: Element> From<Buffer<T>> for Vec<T> {
    /// Copies the elements.
    fn from(elements: Buffer<T>) -> Self {
        elements.to_vec()
    }
}

/// As a `Vec` is.
impl<T: Serialize> Serialize for Buffer<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].serialize(serializer)
    }
}

impl<'de, T: Element + Deserialize<'de>> Deserialize<'de> for Buffer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<T>::deserialize(deserializer).map(Self::from)
    }
}

impl<T: Element> FromIterator<T> for Buffer<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        let mut elements = elements.into_iter().fuse();
        let mut promised = Self::zeroed(elements.size_hint().0);
        let filled =
            promised.iter_mut().zip(&mut elements).map(|(slot, value)| *slot = value).count();
        let mut buffer = promised.split_to(filled);
        let rest: Vec<T> = elements.collect();
        if !rest.is_empty() {
            buffer.unsplit(Self::from(&rest[..]));
        }
        buffer
    }
}

impl<T: Element> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::from(&self[..])
    }
}

impl<T: Element> Default for Buffer<T> {
    fn default() -> Self {
        Self::zeroed(0)
    }
}

impl<T: fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

macro_rules! compares_with {
    ($([$($generics:tt)*] $other:ty,)*) => {$(
        impl<T: PartialEq, $($generics)*> PartialEq<$other> for Buffer<T> {
            fn eq(&self, other: &$other) -> bool {
                self[..] == other[..]
            }
        }
    )*};
}

compares_with! { [] Buffer<T>, [] Vec<T>, [] [T], [] &[T], [const N: usize] [T; N], }

impl<T: Hash> Hash for Buffer<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self[..].hash(state);
    }
}

impl<T: Eq> Eq for Buffer<T> {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recycled_buffer_is_zeroed() {
        for len in [1, 300, 100_000] {
            Buffer::<u32>::zeroed(len).fill(7);
            assert!(Buffer::<u32>::zeroed(len).iter().all(|&value| value == 0));
        }
    }

    #[test]
    fn huge_pages_hold_a_copy_and_are_zeroed_for_the_next_buffer() {
        let elements: Vec<u32> = (0..(5 << 20) / 4 + 3).collect();
        let copy = Buffer::from(&elements[..]);
        assert!(copy == elements);
        drop(copy);
        assert!(Buffer::<u32>::zeroed(elements.len()).iter().all(|&value| value == 0));
    }

    #[test]
    fn neighbours_rejoin_in_place_and_strangers_by_copy() {
        let mut rest: Buffer<u16> = (0..2000).collect();
        let start = rest.as_ptr();
        let mut whole = rest.split_to(500);
        whole.unsplit(rest);
        assert_eq!((whole.as_ptr(), whole.len()), (start, 2000));

        let first = whole.split_to(1999);
        whole.unsplit(first);
        assert_eq!(whole[..3], [1999, 0, 1]);
    }

    #[test]
    fn collects_an_iterator_of_unknown_length() {
        let odd: Buffer<u8> = [1].into_iter().chain((2..8).filter(|n| n % 2 == 1)).collect();
        assert_eq!(odd, [1, 3, 5, 7]);
    }

    #[test]
    fn gives_its_elements_by_value_from_both_ends() {
        let mut elements = Buffer::from(vec![1u8, 2, 3, 4]).into_iter();
        assert_eq!((elements.next(), elements.next_back(), elements.len()), (Some(1), Some(4), 2));
        assert!(elements.eq([2, 3]));
    }

    #[test]
    fn an_impossible_length_is_an_error() {
        let error = Buffer::<u64>::for_overwrite(usize::MAX / 4).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
    }
}
