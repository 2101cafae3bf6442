//! The containers whose ownership an `i` call takes.

use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use half::{bf16, f16};
use num_complex::Complex;

use super::Buffer;
use crate::element::Element;
use crate::op::Located;
use crate::region::Region;

/// Owned elements that an operation can read: any [`DataMut`], [`Bytes`], or an [`Arc`] of a slice
/// or of other data.
pub trait Data: Send + 'static + sealed::Sealed {
    /// The type of the elements.
    type Element: Element;

    #[doc(hidden)]
    fn elements(&self) -> &[Self::Element];
}

/// Owned elements that an operation can also write: a number, an array, a [`Vec`], a boxed slice or
/// a [`Buffer`].
pub trait DataMut: Data {
    #[doc(hidden)]
    fn elements_mut(&mut self) -> &mut [Self::Element];
}

mod sealed {
    pub trait Sealed {}
}

/// # Safety
/// Invariant R: `data` stays in place and untouched while the region is in use, which only reads.
#[inline]
pub(crate) unsafe fn region_of(data: &impl Data) -> Region {
    // SAFETY: the caller's promise.
    unsafe { Region::new(data.elements()) }
}

/// # Safety
/// Invariant R: `data` stays in place and untouched while the region is in use.
#[inline]
pub(crate) unsafe fn region_of_mut(data: &mut impl DataMut) -> Region {
    // SAFETY: the caller's promise.
    unsafe { Region::new(&raw mut *data.elements_mut()) }
}

macro_rules! data {
    ([$($generics:tt)*] $container:ty, $element:ty, $read:path $(, $write:path)?) => {
        impl<$($generics)*> sealed::Sealed for $container {}

        impl<$($generics)*> Data for $container {
            type Element = $element;

            #[inline]
            fn elements(&self) -> &[$element] {
                $read(self)
            }
        }

        data!(@write [$($generics)*] $container, $element $(, $write)?);
    };
    (@write [$($generics:tt)*] $container:ty, $element:ty, $write:path) => {
        impl<$($generics)*> DataMut for $container {
            #[inline]
            fn elements_mut(&mut self) -> &mut [$element] {
                $write(self)
            }
        }
    };
    (@write $($read_only:tt)*) => {};
}

macro_rules! scalars {
    ($($ty:ty),*) => {$(data!([] $ty, $ty, slice::from_ref, slice::from_mut);)*};
}

scalars!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize);
scalars!(f16, bf16, f32, f64, Complex<f32>, Complex<f64>);
data!([T: Element] Located<T>, Located<T>, slice::from_ref, slice::from_mut);
data!([T: Element, const N: usize] [T; N], T, AsRef::as_ref, AsMut::as_mut);
data!([T: Element] Vec<T>, T, AsRef::as_ref, AsMut::as_mut);
data!([T: Element] Box<[T]>, T, AsRef::as_ref, AsMut::as_mut);
data!([T: Element] Buffer<T>, T, AsRef::as_ref, AsMut::as_mut);
data!([T: Element] Arc<[T]>, T, AsRef::as_ref);
data!([D: Data + Sync] Arc<D>, D::Element, D::elements);
data!([] Bytes, u8, AsRef::as_ref);
