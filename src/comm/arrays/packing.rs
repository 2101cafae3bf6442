//! A view's elements to and from a slice, in row-major order.

use ndarray::{ArrayRef, Dimension};
use smallvec::SmallVec;

use crate::element::Element;
use crate::region::Region;
use crate::strided::{Direction, Runs};

/// A length, and a stride in bytes.
type Axis = (usize, isize);

/// `packed` is as long as `view`.
pub(super) fn pack<T: Element, D: Dimension>(view: &ArrayRef<T, D>, packed: &mut [T]) {
    let (start, layout) = (view.as_ptr().cast_mut().cast(), (view.shape(), view.strides()));
    // SAFETY: the view is only read, and the slice is ours for this call.
    unsafe { copy(start, layout, size_of::<T>(), Direction::Pack, Region::new(&raw mut *packed)) }
}

/// `packed` may be shorter than `view`.
pub(super) fn unpack<T: Element, D: Dimension>(packed: &[T], view: &mut ArrayRef<T, D>) {
    let (start, layout) = (view.as_mut_ptr().cast(), (view.shape(), view.strides()));
    // SAFETY: the slice is only read, and the view is ours for this call.
    unsafe { copy(start, layout, size_of::<T>(), Direction::Unpack, Region::new(packed)) }
}

/// # Safety
/// As for [`Runs::copy`], for the elements of `size` bytes that the layout describes.
unsafe fn copy(
    start: *mut u8,
    (shape, strides): (&[usize], &[isize]),
    size: usize,
    direction: Direction,
    packed: Region,
) {
    if packed.is_empty() {
        return;
    }
    // Innermost first, from an element's bytes on. An axis that only continues the last joins it.
    let mut axes = SmallVec::<[Axis; 6]>::from_slice(&[(size, 1)]);
    for (&len, &stride) in shape.iter().zip(strides).rev().filter(|(len, _)| **len > 1) {
        let (stride, inner) = (stride * size as isize, axes.last_mut().expect("it began with one"));
        match inner.1.checked_mul(inner.0 as isize) == Some(stride) {
            true => inner.0 *= len,
            false => axes.push((len, stride)),
        }
    }
    let (count, stride) = axes.get(1).copied().unwrap_or((1, 0));
    let runs = Runs { start, len: axes[0].0, count, stride };
    // SAFETY: the caller's promise.
    unsafe { copy_along(runs, axes.get(2..).unwrap_or_default(), direction, packed) };
}

unsafe fn copy_along(runs: Runs, outer: &[Axis], direction: Direction, packed: Region) -> Region {
    // SAFETY: the caller's promise, for each part of the view.
    unsafe {
        let Some((&(len, stride), inner)) = outer.split_last() else {
            return runs.copy(direction, packed);
        };
        (0..len as isize).fold(packed, |rest, at| {
            let start = runs.start.wrapping_offset(at * stride);
            copy_along(Runs { start, ..runs }, inner, direction, rest)
        })
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{ArrayD, Axis, Slice};

    use super::*;

    #[test]
    fn any_view_packs_and_unpacks_in_the_order_of_its_iterator() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..3000 {
            let shape: Vec<_> = (0..random.usize(..5)).map(|_| random.usize(..6)).collect();
            let numbers = (0..shape.iter().product::<usize>() as u16).collect();
            let mut ours = ArrayD::from_shape_vec(&shape[..], numbers).unwrap();
            let (mut theirs, mut order) = (ours.clone(), Vec::from_iter(0..shape.len()));
            if random.bool() {
                random.shuffle(&mut order);
            }
            let mut views =
                [&mut ours, &mut theirs].map(|it| it.view_mut().permuted_axes(&order[..]));
            for (axis, &original) in order.iter().enumerate() {
                let step = random.choice([1, 1, 1, -1, 2, -2]).unwrap();
                let slice =
                    Slice::new(random.usize(..=shape[original].min(1)) as isize, None, step);
                views.iter_mut().for_each(|view| view.slice_axis_inplace(Axis(axis), slice));
            }
            let mut packed = vec![0; views[0].len()];
            pack(&views[0], &mut packed);
            assert!(packed.iter().eq(&views[0]));

            let fresh: Vec<u16> = (1000..).take(random.usize(..=packed.len())).collect();
            unpack(&fresh, &mut views[0]);
            views[1].iter_mut().zip(fresh).for_each(|(place, value)| *place = value);
            assert_eq!(ours, theirs);
        }
    }

    #[test]
    fn a_broadcast_view_repeats_its_elements() {
        let (row, mut packed) = (ndarray::arr1(&[1, 2]), [0; 6]);
        pack(&row.broadcast((3, 2)).unwrap(), &mut packed);
        assert_eq!(packed, [1, 2, 1, 2, 1, 2]);
    }
}
