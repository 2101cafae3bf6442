//! The exchange of the cells around each rank's block of a grid.

use std::fmt;
use std::ops::Range;

use ndarray::{ArrayRef, AxisDescription, Dimension, Slice};
use smallvec::{SmallVec, smallvec};

use super::packing::{pack, unpack};
use crate::buffer::{Buffer, region_of, region_of_mut};
use crate::collective::{Call, Counts};
use crate::comm::{Cart, Request};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::wire::Kind;

/// How far a cell's update reaches, and so which cells a halo needs. The number is the halo's width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stencil {
    /// Along the axes alone. The halo is the faces, without edges or corners.
    Star(usize),
    /// Diagonally too. The halo is faces, edges and corners.
    Box(usize),
}

/// The cells that a [`halo_exchange`](Cart::halo_exchange) has brought, to be written to the array.
#[must_use = "the array has the new cells only after `write_to`"]
pub struct Halo<T> {
    /// One patch after another.
    cells: Buffer<T>,
    patches: Vec<Patch>,
    shape: Vec<usize>,
}

/// A range along each axis of an array.
struct Patch(SmallVec<[Range<usize>; 4]>);

impl Patch {
    fn len(&self) -> usize {
        self.0.iter().map(Range::len).product()
    }

    fn along(&self, axis: AxisDescription) -> Slice {
        self.0[axis.axis.index()].clone().into()
    }
}

/// A step of −1, 0 or 1 along each dimension of the grid.
type Step = SmallVec<[isize; 4]>;

impl Stencil {
    fn width(self) -> usize {
        let (Self::Star(width) | Self::Box(width)) = self;
        width
    }

    /// The steps to all the neighbours, in an order that every rank shares.
    fn steps(self, dimensions: usize) -> Vec<Step> {
        let mut steps: Vec<Step> = Vec::with_capacity(1 + 2 * dimensions);
        steps.push(smallvec![0; dimensions]);
        for dimension in 0..if self.width() > 0 { dimensions } else { 0 } {
            let bases = if let Self::Box(_) = self { steps.len() } else { 1 };
            for (base, sign) in (0..bases).flat_map(|base| [(base, -1), (base, 1)]) {
                let mut step = steps[base].clone();
                step[dimension] = sign;
                steps.push(step);
            }
        }
        steps.remove(0);
        steps
    }

    /// The cells on the side of `step`, `depth` cells in: 0 for the halo, and the width for the rim.
    fn patch(self, shape: &[usize], step: &[isize], depth: usize) -> Patch {
        let width = self.width();
        let along = |(axis, &len): (usize, &usize)| match step.get(axis) {
            None => 0..len,
            Some(0) => width..len - width,
            Some(..0) => depth..depth + width,
            Some(1..) => len - depth - width..len - depth,
        };
        Patch(shape.iter().enumerate().map(along).collect())
    }

    fn check(self, shape: &[usize], dimensions: usize) -> Result<()> {
        let width = self.width();
        let Some(spread) = shape.get(..dimensions) else {
            let axes = shape.len();
            let cause =
                format!("the array has {axes} axes, but the grid has {dimensions} dimensions");
            return Err(Error::invalid(cause));
        };
        spread.iter().position(|&len| len / 3 < width).map_or(Ok(()), |axis| {
            Err(Error::invalid(format!(
                "an array of {shape:?} is too short along axis {axis}: it must hold a halo of {width} \
                 on either side, and as many cells of its own"
            )))
        })
    }
}

impl Cart {
    /// Sends the rim of this rank's block to its neighbours, and gets the cells around it. It is a
    /// collective among neighbours.
    ///
    /// `array` is the [`block`](Self::block) inside a halo of the stencil's width, on both sides of
    /// each of the grid's dimensions. Any further axes, such as a cell's components, have no halo. The
    /// rim is copied within the call, so the array is free while the cells travel. Past an edge that is
    /// not periodic, the halo stays as it is.
    ///
    /// ```
    /// use unisono::{Stencil, ndarray::array};
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let ring = world.cart_create(&[world.size()], &[true]).await?;
    /// let mut cells = array![0, 1, 2, 3, 0];
    /// let halo = ring.halo_exchange(&cells, Stencil::Star(1));
    /// // Update the interior here.
    /// halo.await?.write_to(&mut cells);
    /// assert_eq!(cells, array![3, 1, 2, 3, 1]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](crate::Communicator#errors-of-every-collective).
    /// Also if a block is thinner than the halo, or two neighbours' faces differ in size.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn halo_exchange<T: Element, D: Dimension>(
        &self,
        array: &ArrayRef<T, D>,
        stencil: Stencil,
    ) -> Request<Halo<T>> {
        let (shape, dimensions) = (array.shape().to_vec(), self.dims().len());
        let checked = stencil.check(&shape, dimensions);
        let (mut counts, mut rims, mut patches) = (Counts::default(), Vec::new(), Vec::new());
        // What one rank sends on a step, its neighbour gets from the opposite side. Both take the
        // steps in one order, which pairs the blocks even where two neighbours are the same rank.
        for step in checked.iter().flat_map(|()| stencil.steps(dimensions)) {
            let back: Step = step.iter().map(|sign| -sign).collect();
            if let Some(to) = self.neighbor(&step) {
                counts.neighbors.destinations.push(Some(to));
                rims.push(stencil.patch(&shape, &step, stencil.width()));
            }
            if let Some(from) = self.neighbor(&back) {
                counts.neighbors.sources.push(Some(from));
                patches.push(stencil.patch(&shape, &back, 0));
            }
        }
        [counts.send, counts.recv] =
            [&rims, &patches].map(|it| it.iter().map(Patch::len).collect());
        let mut both = [&counts.send, &counts.recv].map(|lens| Buffer::scratch(lens.iter().sum()));
        rims.iter().fold(0, |at, rim| {
            pack(&array.slice_each_axis(|axis| rim.along(axis)), &mut both[0][at..at + rim.len()]);
            at + rim.len()
        });

        let describe = |[rims, cells]: &mut [Buffer<T>; 2]| {
            // SAFETY: `start_call` keeps the buffers in place and untouched.
            let (input, output) = unsafe { (region_of(rims), region_of_mut(cells)) };
            let call = Call::new(Kind::NeighborAlltoallv, ElementType::of::<T>(), input, output);
            checked.clone().map(|()| Call { counts: Some(Box::new(counts.clone())), ..call })
        };
        self.start_call("halo_exchange", both, describe, |[_, cells]| Halo {
            cells,
            patches,
            shape,
        })
    }
}

impl<T: Element> Halo<T> {
    /// Writes the cells to the halo of `array`.
    ///
    /// # Panics
    /// If `array` has another shape than the one that was exchanged.
    #[track_caller]
    pub fn write_to<D: Dimension>(&self, array: &mut ArrayRef<T, D>) {
        assert_eq!(array.shape(), self.shape, "a halo fits only the shape that was exchanged");
        self.patches.iter().fold(&self.cells[..], |cells, patch| {
            let (ours, rest) = cells.split_at(patch.len());
            unpack(ours, &mut array.slice_each_axis_mut(|axis| patch.along(axis)));
            rest
        });
    }
}

impl<T> fmt::Debug for Halo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Halo").field("shape", &self.shape).finish_non_exhaustive()
    }
}
