//! Reductions that leave each rank one block of the result.

use super::blocks::{block_length, holds_counts};
use super::{Communicator, Request};
use crate::buffer::{Buffer, Data, DataMut, region_of, region_of_mut};
use crate::collective::{Call, Counts};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::op::{Operator, Reducer};
use crate::wire::Kind;

impl Communicator {
    /// Combines all the ranks' `data`, element by element, and gives rank `r` the next `counts[r]`
    /// elements of the result. All ranks pass the same `counts`, which add up to the length.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (1..=world.size()).collect();
    /// let ones = vec![1; counts.iter().sum()];
    /// let mine = world.reduce_scatter(&ones, &counts, Sum).await?;
    /// assert_eq!(mine, vec![world.size(); world.rank() + 1]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn reduce_scatter<T: Element>(
        &self,
        data: &[T],
        counts: &[usize],
        op: impl Operator<T>,
    ) -> Request<Buffer<T>> {
        // Counts that are wrong are refused below, and must not cause an allocation here.
        let len = counts.get(self.rank()).map_or(0, |&count| count.min(data.len()));
        let owner = (Buffer::from(data), Buffer::scratch(len), op);
        self.start_reduce_scatter("reduce_scatter", owner, Some(counts), |_, output| output)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), but lends `input` and `output` and hands them back.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let ones = vec![1usize; world.size()];
    /// let (_, total) = world.ireduce_scatter(ones.clone(), 0usize, &ones, Sum).await?;
    /// assert_eq!(total, world.size());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn ireduce_scatter<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        counts: &[usize],
        op: impl Operator<I::Element>,
    ) -> Request<(I, O)> {
        let finish = |input, output| (input, output);
        self.start_reduce_scatter("ireduce_scatter", (input, output, op), Some(counts), finish)
    }

    /// As [`reduce_scatter`](Self::reduce_scatter), with equal counts.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mine = world.reduce_scatter_block(&vec![1; 2 * world.size()], Sum).await?;
    /// assert_eq!(mine, [world.size(); 2]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn reduce_scatter_block<T: Element>(
        &self,
        data: &[T],
        op: impl Operator<T>,
    ) -> Request<Buffer<T>> {
        let owner = (Buffer::from(data), Buffer::scratch(data.len() / self.size()), op);
        self.start_reduce_scatter("reduce_scatter_block", owner, None, |_, output| output)
    }

    /// As [`ireduce_scatter`](Self::ireduce_scatter), with equal counts.
    ///
    /// ```
    /// # use unisono::op::*;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (_, mine) = world.ireduce_scatter_block(vec![1; 2 * world.size()], [0; 2], Sum).await?;
    /// assert_eq!(mine, [world.size(); 2]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn ireduce_scatter_block<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        op: impl Operator<I::Element>,
    ) -> Request<(I, O)> {
        let finish = |input, output| (input, output);
        self.start_reduce_scatter("ireduce_scatter_block", (input, output, op), None, finish)
    }

    #[inline(always)]
    fn start_reduce_scatter<I: Data, O: DataMut, Op: Operator<I::Element>, T>(
        &self,
        operation: &'static str,
        owner: (I, O, Op),
        counts: Option<&[usize]>,
        finish: impl FnOnce(I, O) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |(input, output, op): &mut (I, O, Op)| {
            // SAFETY: `start_call` keeps the buffers and the operator in place and untouched.
            let (input, output, reducer) = unsafe {
                (region_of(input), region_of_mut(output), Reducer::new::<I::Element, Op>(op))
            };
            let call =
                Call::new(Kind::ReduceScatter, ElementType::of::<I::Element>(), input, output);
            self.check_reduce_scatter(Call { reducer: Some(reducer), ..call }, counts)
        };
        self.start_call(operation, owner, describe, |(input, output, _)| finish(input, output))
    }

    /// Checks the lengths of a reduce-scatter, and gives it its counts. Equal counts are left out,
    /// so that they cost no allocation and match a call that has none.
    #[inline(always)]
    pub(crate) fn check_reduce_scatter(
        &self,
        mut call: Call,
        counts: Option<&[usize]>,
    ) -> Result<Call> {
        let [input, output] = [call.input, call.output].map(|all| all.len() / call.element.size);
        let mine = match counts {
            None => block_length(input, self.size())?,
            Some(counts) => {
                holds_counts("input", input, self.size(), counts)?;
                if counts.iter().any(|&count| count != counts[0]) {
                    call.counts =
                        Some(Box::new(Counts { recv: counts.into(), ..Counts::default() }));
                }
                counts[self.rank()]
            }
        };
        if output != mine {
            let cause =
                format!("the output has {output} elements, but this rank's block has {mine}");
            return Err(Error::invalid(cause));
        }
        Ok(call)
    }
}
