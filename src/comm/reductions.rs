//! Reductions whose result is as long as their input.

use std::sync::Arc;

use super::{Borrowed, Communicator, Request};
use crate::buffer::{Buffer, Data, DataMut, Operand, region_of, region_of_mut};
use crate::collective::{Call, Original, PartialCopy, host};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::op::{Accumulator, Float, Operator, Reducer, Sum};
use crate::region::Region;
use crate::wire::Kind;

/// A reduction's name for its errors, its kind, and its root or 0.
#[derive(Clone, Copy)]
struct Reduction(&'static str, Kind, usize);

impl Communicator {
    /// Combines all the ranks' `data`, element by element, and gives every rank the result.
    ///
    /// All ranks get the same bits, and so does a rerun with the same number of ranks, hosts and
    /// version of this crate. Forcing another algorithm may change them, unless the operator is
    /// [`ExactSum`](crate::op::ExactSum).
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut counts = [1, 2];
    /// world.allreduce(&mut counts, Sum).await?;
    /// assert_eq!(counts, [world.size(), 2 * world.size()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and `data` stays as it was.
    pub fn allreduce<'a, T: Element>(
        &self,
        data: &'a mut [T],
        op: impl Operator<T>,
    ) -> Borrowed<'a, ()> {
        let reduction = Reduction("allreduce", Kind::Allreduce, 0);
        match self.partial_copy::<T, _>(size_of_val(data), &op) {
            Some(how) => self.reduce_original(reduction, data, how, op),
            None => self.reduce_copy(reduction, data, op),
        }
    }

    /// As [`allreduce`](Self::allreduce), but lends `data` and hands it back.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let total = world.iallreduce(vec![1.0f64; 32], Sum);
    /// // The sum advances while this rank does other work.
    /// assert_eq!(total.await?[0], world.size() as f64);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iallreduce<D: Operand>(&self, data: D, op: impl Operator<D::Item>) -> Request<D> {
        self.reduce_in_place(
            Reduction("iallreduce", Kind::Allreduce, 0),
            data.into_data(),
            op,
            D::from_data,
        )
    }

    /// As [`iallreduce`](Self::iallreduce), for one value of any [`Element`] type.
    ///
    /// ```
    /// # use unisono::{Communicator, Element, op::*};
    /// async fn total<T: Element>(comm: &Communicator, value: T) -> unisono::Result<T>
    /// where
    ///     Sum: Operator<T>,
    /// {
    ///     comm.allreduce_value(value, Sum).await
    /// }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    #[inline]
    pub fn allreduce_value<T: Element>(&self, value: T, op: impl Operator<T>) -> Request<T> {
        let reduction = Reduction("allreduce_value", Kind::Allreduce, 0);
        self.reduce_in_place(reduction, [value], op, |[value]| value)
    }

    /// The sum of all the ranks' `values`, as if in exact arithmetic and rounded once. So it has the
    /// same bits however the values are ordered and dealt out, over any number of ranks. Each rank
    /// may pass any number of them, which it adds up within the call.
    ///
    /// Infinities, NaN and zeros are as for [`ExactSum`](crate::op::ExactSum).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// assert_eq!(world.sum_exact(&[1e100, 1.0, -1e100]).await?, world.size() as f64);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn sum_exact<T: Float>(&self, values: &[T]) -> Request<T> {
        let words = Accumulator::of(values.iter().copied()).0;
        let reduction = Reduction("sum_exact", Kind::Allreduce, 0);
        self.reduce_in_place(reduction, words, Sum, |words| Accumulator(words).round())
    }

    /// As [`iallreduce`](Self::iallreduce), but leaves `input` as it is and writes the result to `output`,
    /// which must be as long.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (mine, most) = world.iallreduce_into([world.rank()], [0], Max).await?;
    /// assert_eq!((mine, most), ([world.rank()], [world.size() - 1]));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iallreduce_into<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        op: impl Operator<I::Element>,
    ) -> Request<(I, O)> {
        self.reduce_apart(Reduction("iallreduce_into", Kind::Allreduce, 0), input, output, op)
    }

    /// As [`allreduce`](Self::allreduce), but only `root` gets the result. The others' `data` stays as it is.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut hits = [1];
    /// world.reduce(&mut hits, 0, Sum).await?;
    /// assert_eq!(hits, [if world.rank() == 0 { world.size() } else { 1 }]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and `data` stays as it was.
    pub fn reduce<'a, T: Element>(
        &self,
        data: &'a mut [T],
        root: usize,
        op: impl Operator<T>,
    ) -> Borrowed<'a, ()> {
        self.reduce_copy(Reduction("reduce", Kind::Reduce, root), data, op)
    }

    /// As [`reduce`](Self::reduce), but lends `data` and hands it back.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let least = world.ireduce(world.rank() + 5, 0, Min).await?;
    /// assert_eq!(least, world.rank() + 5);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn ireduce<D: Operand>(
        &self,
        data: D,
        root: usize,
        op: impl Operator<D::Item>,
    ) -> Request<D> {
        self.reduce_in_place(
            Reduction("ireduce", Kind::Reduce, root),
            data.into_data(),
            op,
            D::from_data,
        )
    }

    /// As [`ireduce`](Self::ireduce), but leaves `input` as it is and writes the result to `output`,
    /// which must be as long.
    /// Away from the root, `output` is not used and may be empty.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let output = vec![0; usize::from(world.rank() == 0)];
    /// let (_, total) = world.ireduce_into(1usize, output, 0, Sum).await?;
    /// assert!(total.iter().all(|&total| total == world.size()));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn ireduce_into<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        root: usize,
        op: impl Operator<I::Element>,
    ) -> Request<(I, O)> {
        self.reduce_apart(Reduction("ireduce_into", Kind::Reduce, root), input, output, op)
    }

    /// Gives each rank the combination of its own `data` and all the lower ranks'.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut position = [1];
    /// world.scan(&mut position, Sum).await?;
    /// assert_eq!(position, [world.rank() + 1]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and `data` stays as it was.
    pub fn scan<'a, T: Element>(
        &self,
        data: &'a mut [T],
        op: impl Operator<T>,
    ) -> Borrowed<'a, ()> {
        self.reduce_copy(Reduction("scan", Kind::Scan, 0), data, op)
    }

    /// As [`scan`](Self::scan), but lends `data` and hands it back.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// assert_eq!(world.iscan(1usize, Sum).await?, world.rank() + 1);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iscan<D: Operand>(&self, data: D, op: impl Operator<D::Item>) -> Request<D> {
        self.reduce_in_place(Reduction("iscan", Kind::Scan, 0), data.into_data(), op, D::from_data)
    }

    /// Gives each rank the combination of all the lower ranks' `data`. Rank 0's stays as it is.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut offset = [10];
    /// world.exscan(&mut offset, Sum).await?;
    /// assert_eq!(offset, [10 * world.rank().max(1)]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and `data` stays as it was.
    pub fn exscan<'a, T: Element>(
        &self,
        data: &'a mut [T],
        op: impl Operator<T>,
    ) -> Borrowed<'a, ()> {
        self.reduce_copy(Reduction("exscan", Kind::Exscan, 0), data, op)
    }

    /// As [`exscan`](Self::exscan), but lends `data` and hands it back.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let below = world.iexscan(10usize, Sum).await?;
    /// let offset = if world.rank() == 0 { 0 } else { below };
    /// assert_eq!(offset, 10 * world.rank());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iexscan<D: Operand>(&self, data: D, op: impl Operator<D::Item>) -> Request<D> {
        self.reduce_in_place(
            Reduction("iexscan", Kind::Exscan, 0),
            data.into_data(),
            op,
            D::from_data,
        )
    }

    fn reduce_copy<'a, T: Element>(
        &self,
        reduction: Reduction,
        data: &'a mut [T],
        op: impl Operator<T>,
    ) -> Borrowed<'a, ()> {
        let request = self
            .reduce_in_place(reduction, Buffer::from(&*data), op, |copy| (copy.into_bytes(), ()));
        Borrowed::new(request, if self.gets_result(reduction) { data } else { &mut [] })
    }

    /// How to copy the slice of an allreduce that is to fold some of it within the call, if it is to.
    #[inline]
    fn partial_copy<T: Element, Op: Operator<T>>(&self, len: usize, _: &Op) -> Option<PartialCopy> {
        // A user's operator may be slow, and the call must not be.
        let applies = Op::CODE.is_built_in()
            && self.forced.is_none()
            && self.actor.members.hosts.count() == 1;
        applies
            .then(|| host::partial_copy(ElementType::of::<T>(), len, self.rank(), self.size()))?
    }

    #[inline(never)]
    fn reduce_original<'a, T: Element, Op: Operator<T>>(
        &self,
        reduction: Reduction,
        data: &'a mut [T],
        how: PartialCopy,
        op: Op,
    ) -> Borrowed<'a, ()> {
        let start = |original: &Arc<Original>, copy| {
            let describe = |(copy, op): &mut (Buffer<u8>, Op)| {
                // SAFETY: `start_call` keeps the copy and the operator in place and untouched.
                let (copy, reducer) = unsafe { (region_of_mut(copy), Reducer::new::<T, Op>(op)) };
                let call = self.describe::<T>(reduction, copy, copy, reducer)?;
                Ok(Call { original: Some(original.clone()), ..call })
            };
            let request =
                self.start_call(reduction.0, (copy, op), describe, |(copy, _)| (copy, ()));
            self.actor.use_up(original);
            (request, original.clone())
        };
        let copy = Buffer::<T>::for_copy(data.len()).into_bytes();
        // SAFETY: the copy goes to one call, with its original.
        let (request, original) =
            unsafe { Original::read_during(bytemuck::cast_slice(data), copy, how, start) };
        Borrowed::new(request, data).shared_with(original)
    }

    #[inline(always)]
    fn reduce_in_place<D: DataMut, Op: Operator<D::Element>, T>(
        &self,
        reduction: Reduction,
        data: D,
        op: Op,
        finish: impl FnOnce(D) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |(data, op): &mut (D, Op)| {
            // SAFETY: `start_call` keeps the data and the operator in place and untouched.
            let (region, reducer) =
                unsafe { (region_of_mut(data), Reducer::new::<D::Element, Op>(op)) };
            self.describe::<D::Element>(reduction, region, region, reducer)
        };
        self.start_call(reduction.0, (data, op), describe, |(data, _)| finish(data))
    }

    #[inline(always)]
    fn reduce_apart<I: Data, O: DataMut, Op: Operator<I::Element>>(
        &self,
        reduction: Reduction,
        input: I,
        output: O,
        op: Op,
    ) -> Request<(I, O)> {
        let describe = |(input, output, op): &mut (I, O, Op)| {
            // SAFETY: `start_call` keeps the buffers and the operator in place and untouched.
            let (input, output, reducer) = unsafe {
                (region_of(input), region_of_mut(output), Reducer::new::<I::Element, Op>(op))
            };
            self.describe::<I::Element>(reduction, input, output, reducer)
        };
        self.start_call(reduction.0, (input, output, op), describe, |(input, output, _)| {
            (input, output)
        })
    }

    #[inline(always)]
    fn gets_result(&self, Reduction(_, kind, root): Reduction) -> bool {
        kind != Kind::Reduce || root == self.rank()
    }

    #[inline(always)]
    fn describe<T: Element>(
        &self,
        reduction: Reduction,
        input: Region,
        output: Region,
        reducer: Reducer,
    ) -> Result<Call> {
        let Reduction(_, kind, root) = reduction;
        self.check_rank("root", root)?;
        if input.len() != output.len() && self.gets_result(reduction) {
            let [input, output] = [input, output].map(|region| region.len() / size_of::<T>());
            return Err(Error::invalid(format!(
                "the input has {input} elements, but the output has {output}"
            )));
        }
        Ok(Call {
            root,
            reducer: Some(reducer),
            ..Call::new(kind, ElementType::of::<T>(), input, output)
        })
    }
}
