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
#[diagnostic::on_unimplemented(
    note = "for one value of any `Element` type, pass `[value]`; a type of your own can be a `Tensor`"
)]
pub trait Data: Send + 'static + sealed::Sealed {
    /// The type of the elements.
    type Element: Element;

    /// It may panic until the data has been through [`in_order`].
    #[doc(hidden)]
    fn elements(&self) -> &[Self::Element];

    /// A copy whose elements lie end to end in their order, if these do not.
    #[doc(hidden)]
    #[inline(always)]
    fn rearranged(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }
}

/// Owned elements that an operation can also write: a number, an array, a [`Vec`], a boxed slice, a
/// [`Buffer`] or a [`Tensor`].
///
/// With the `ndarray` feature, so is an owned `Array`. Its elements count in row-major order. One
/// that is laid out otherwise is copied into that order at the call, and comes back so.
pub trait DataMut: Data {
    #[doc(hidden)]
    fn elements_mut(&mut self) -> &mut [Self::Element];
}

/// Makes a container of your own, or a wrapper of another crate's, [`Data`] and [`DataMut`].
///
/// # Contract
///
/// While an operation has the container, both methods must give the same elements at every call, in
/// the order that the other ranks expect, and must not block or panic. The container may be moved
/// between calls, and dropped on another thread. To break the contract gives wrong results, errors or
/// panics, but is never unsound.
///
/// ```
/// struct Image { width: usize, pixels: Vec<f32> }
///
/// impl unisono::Tensor for Image {
///     type Element = f32;
///     fn as_slice(&self) -> &[f32] { &self.pixels }
///     fn as_mut_slice(&mut self) -> &mut [f32] { &mut self.pixels }
/// }
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let image = Image { width: 2, pixels: vec![0.5; 4] };
/// let mean = world.iallreduce(image, unisono::op::Average).await?;
/// assert_eq!((mean.width, mean.pixels[3]), (2, 0.5));
/// # world.finalize().await }
/// ```
pub trait Tensor: Send + 'static {
    /// The type of the elements.
    type Element: Element;

    /// All the elements.
    fn as_slice(&self) -> &[Self::Element];

    /// The same elements.
    fn as_mut_slice(&mut self) -> &mut [Self::Element];
}

mod sealed {
    pub trait Sealed {}
}

#[inline(always)]
pub(crate) fn in_order<D: Data>(data: &mut D) -> &[D::Element] {
    if let Some(copy) = data.rearranged() {
        *data = copy;
    }
    data.elements()
}

/// # Safety
/// Invariant R: `data` stays in place and untouched while the region is in use, which only reads.
#[inline]
pub(crate) unsafe fn region_of(data: &mut impl Data) -> Region {
    // SAFETY: the caller's promise.
    unsafe { Region::new(in_order(data)) }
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
data!([] Bytes, u8, AsRef::as_ref);
data!([T: Tensor] T, <T as Tensor>::Element, T::as_slice, T::as_mut_slice);

impl<D: Data + Sync> sealed::Sealed for Arc<D> {}

impl<D: Data + Sync> Data for Arc<D> {
    type Element = D::Element;

    #[inline]
    fn elements(&self) -> &[D::Element] {
        D::elements(self)
    }

    #[inline]
    fn rearranged(&self) -> Option<Self> {
        D::rearranged(self).map(Arc::new)
    }
}

#[cfg(feature = "ndarray")]
mod array {
    use ndarray::{Array, Dimension};

    use super::{Data, DataMut, Element, in_order, sealed};

    impl<T: Element, D: Dimension + 'static> sealed::Sealed for Array<T, D> {}

    impl<T: Element, D: Dimension + 'static> Data for Array<T, D> {
        type Element = T;

        fn elements(&self) -> &[T] {
            self.as_slice().expect("it has been put in order")
        }

        fn rearranged(&self) -> Option<Self> {
            (!self.is_standard_layout()).then(|| self.as_standard_layout().into_owned())
        }
    }

    impl<T: Element, D: Dimension + 'static> DataMut for Array<T, D> {
        fn elements_mut(&mut self) -> &mut [T] {
            in_order(self);
            self.as_slice_mut().expect("it has just been put in order")
        }
    }
}
