//! Put and get.

use super::raw::Access;
use super::{Action, Span, Window};
use crate::buffer::{Buffer, Data, DataMut, in_order, region_of, region_of_mut};
use crate::comm::Request;
use crate::element::Element;
use crate::region::Region;

impl<T: Element> Window<T> {
    /// Copies `data` into `rank`'s part, from element `at` on.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<f64>(8).await?;
    /// let right = (world.rank() + 1) % world.size();
    /// window.put(&[1.5, 2.5], right, 6).await?;
    /// assert_eq!(window.get(3, right, 5).await?, [0.0, 1.5, 2.5]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and a later [`flush`](Self::flush) waits for it.
    #[inline]
    pub fn put(&self, data: &[T], rank: usize, at: usize) -> Request<()> {
        let span = Span { rank, at, len: data.len() };
        self.raw.access("put", Action::Put, span, |access| send_slice(access, data))
    }

    /// As [`put`](Self::put), but lends `data` and hands it back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u32>(1000).await?;
    /// let row: Vec<u32> = window.iput(vec![7; 1000], world.rank(), 0).await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and then `data` is dropped.
    pub fn iput<D: Data<Element = T>>(&self, mut data: D, rank: usize, at: usize) -> Request<D> {
        let span = Span { rank, at, len: in_order(&mut data).len() };
        self.raw.access("iput", Action::Put, span, |access| send(access, data, |data| data))
    }

    /// Copies `len` elements out of `rank`'s part, from element `at` on.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<i16>(4).await?;
    /// assert_eq!(window.get(window.len_of(0)?, 0, 0).await?, [0; 4]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn get(&self, len: usize, rank: usize, at: usize) -> Request<Buffer<T>> {
        self.raw.access("get", Action::Get, Span { rank, at, len }, |access| {
            fetch(access.keeping(len * size_of::<T>()), Buffer::scratch(len))
        })
    }

    /// As [`get`](Self::get), but fills all of `into` and hands it back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let window = world.win_allocate::<u64>(3).await?;
    /// let [first, second] = window.iget([9; 2], 0, 1).await?;
    /// assert_eq!((first, second), (0, 0));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every operation](Self#errors-of-every-operation).
    ///
    /// # Dropping
    /// It runs to its end, and then `into` is dropped.
    #[inline]
    pub fn iget<D: DataMut<Element = T>>(&self, mut into: D, rank: usize, at: usize) -> Request<D> {
        let span = Span { rank, at, len: in_order(&mut into).len() };
        self.raw.access("iget", Action::Get, span, |access| fetch(access, into))
    }
}

/// Starts an access that has only input, and copies that only if it must travel.
#[inline(always)]
pub(super) fn send_slice<T: Element>(access: Access<'_>, data: &[T]) -> Request<()> {
    if access.try_now(bytemuck::cast_slice(data), &mut []) {
        return Request::ready(Ok(()));
    }
    send(access.keeping(size_of_val(data)), Buffer::from(data), drop)
}

fn send<D: Data, R: 'static>(access: Access<'_>, data: D, finish: fn(D) -> R) -> Request<R> {
    // SAFETY: `start` keeps the data in place and untouched.
    access.start(data, |data| (unsafe { region_of(data) }, Region::EMPTY), finish)
}

#[inline]
fn fetch<D: DataMut>(access: Access<'_>, into: D) -> Request<D> {
    // SAFETY: `start` keeps the data in place and untouched.
    access.start(into, |into| (Region::EMPTY, unsafe { region_of_mut(into) }), |into| into)
}
