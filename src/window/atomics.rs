//! The operations that change each element atomically.

use bytemuck::{bytes_of_mut, cast_slice};

use super::copies::send_slice;
use super::raw::Access;
use super::{Action, Atomic, AtomicOperator, Number, Span, Update, Window};
use crate::buffer::{Buffer, DataMut, region_of, region_of_mut};
use crate::comm::Request;

impl<T: Atomic> Window<T> {
    /// Combines `value` into element `at` of `rank`'s part, atomically, and gives the old element.
    ///
    /// ```
    /// use unisono::op::{Max, NoOp};
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let best = world.win_allocate::<f32>(1).await?;
    /// best.fetch_and_op(2.5, 0, 0, Max).await?;
    /// assert_eq!(best.fetch_and_op(0.0, 0, 0, NoOp).await?, 2.5);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and a later [`flush`](Self::flush) waits for it.
    #[inline(always)]
    pub fn fetch_and_op(
        &self,
        value: T,
        rank: usize,
        at: usize,
        op: impl AtomicOperator<T>,
    ) -> Request<T> {
        let (action, span) = (Action::GetAccumulate(Update::of(op)), Span { rank, at, len: 1 });
        self.raw.access(
            "fetch_and_op",
            action,
            span,
            #[inline(always)]
            |access| exchange_one(access, [value]),
        )
    }

    /// Replaces element `at` of `rank`'s part with `new` if it is `expected`, atomically, and gives
    /// the old element either way. Floats are compared by their bits.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let leader = world.win_allocate::<usize>(1).await?;
    /// let before = leader.compare_and_swap(0, world.rank() + 1, 0, 0).await?;
    /// let is_leader = before == 0; // on exactly one rank
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and a later [`flush`](Self::flush) waits for it.
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, at: usize) -> Request<T> {
        let (action, span) = (Action::CompareAndSwap(Number::of::<T>()), Span { rank, at, len: 1 });
        self.raw.access(
            "compare_and_swap",
            action,
            span,
            #[inline(always)]
            |access| exchange_one(access, [expected, new]),
        )
    }

    /// Combines `data` into `rank`'s part, from element `at` on. Each element changes atomically,
    /// but not all of them at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let totals = world.win_allocate::<f64>(2).await?;
    /// drop(totals.accumulate(&[1.0, 0.5], 0, 0, unisono::op::Sum));
    /// totals.fence().await?;
    /// assert_eq!(totals.get(1, 0, 0).await?, [world.size() as f64]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and a later [`flush`](Self::flush) waits for it.
    #[inline]
    pub fn accumulate(
        &self,
        data: &[T],
        rank: usize,
        at: usize,
        op: impl AtomicOperator<T>,
    ) -> Request<()> {
        let (action, span) =
            (Action::Accumulate(Update::of(op)), Span { rank, at, len: data.len() });
        self.raw.access(
            "accumulate",
            action,
            span,
            #[inline(always)]
            |access| send_slice(access, data),
        )
    }

    /// As [`accumulate`](Self::accumulate), but gives the old elements.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let inbox = world.win_allocate::<u32>(2).await?;
    /// inbox.put(&[3, 4], world.rank(), 0).await?;
    /// let taken = inbox.get_accumulate(&[0, 0], world.rank(), 0, unisono::op::Replace).await?;
    /// assert_eq!(taken, [3, 4]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and a later [`flush`](Self::flush) waits for it.
    pub fn get_accumulate(
        &self,
        data: &[T],
        rank: usize,
        at: usize,
        op: impl AtomicOperator<T>,
    ) -> Request<Buffer<T>> {
        let (action, span) =
            (Action::GetAccumulate(Update::of(op)), Span { rank, at, len: data.len() });
        self.raw.access(
            "get_accumulate",
            action,
            span,
            #[inline(always)]
            |access| {
                let mut old = Buffer::<T>::scratch(data.len());
                if access.try_now(cast_slice(data), bytemuck::cast_slice_mut(&mut old)) {
                    return Request::ready(Ok(old));
                }
                *exchange(access.keeping(2 * size_of_val(data)), Buffer::from(data), old, |old| old)
            },
        )
    }
}

/// Starts an access to one element. On this host that takes a few instructions.
#[inline(always)]
fn exchange_one<T: Atomic, const N: usize>(access: Access<'_>, operands: [T; N]) -> Request<T> {
    let mut old = T::zeroed();
    if access.try_now(cast_slice(&operands), bytes_of_mut(&mut old)) {
        return Request::ready(Ok(old));
    }
    *exchange(access, operands, [old], |[old]| old)
}

/// Boxed, so that the request of an access within the host can stay in registers.
#[inline(never)]
fn exchange<I: DataMut, O: DataMut, R: 'static>(
    access: Access<'_>,
    input: I,
    output: O,
    finish: fn(O) -> R,
) -> Box<Request<R>> {
    // SAFETY: `start` keeps both in place and untouched.
    let regions =
        |(input, output): &mut (I, O)| unsafe { (region_of(input), region_of_mut(output)) };
    Box::new(access.start((input, output), regions, move |(_, output)| finish(output)))
}
