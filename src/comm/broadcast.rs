//! Barrier and broadcast.

use super::{Borrowed, Communicator, Request};
use crate::buffer::{Buffer, DataMut, region_of_mut};
use crate::collective::Call;
use crate::element::{Element, ElementType};
use crate::wire::Kind;

impl Communicator {
    /// Ends once every rank has called it.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// world.barrier().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    #[inline]
    pub fn barrier(&self) -> Request<()> {
        self.start_call("barrier", (), |()| Ok(Call::barrier()), |()| ())
    }

    /// Copies `root`'s `data` to every other rank's, which must be as long.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut shape = if world.rank() == 0 { [640, 480] } else { [0; 2] };
    /// world.bcast(&mut shape, 0).await?;
    /// assert_eq!(shape, [640, 480]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and `data` stays as it was.
    pub fn bcast<'a, T: Element>(&self, data: &'a mut [T], root: usize) -> Borrowed<'a, ()> {
        let is_root = self.rank() == root;
        let copy = if is_root { Buffer::from(&*data) } else { Buffer::scratch(data.len()) };
        let request = self.start_bcast("bcast", copy, root, |copy| (copy.into_bytes(), ()));
        Borrowed::new(request, if is_root { &mut [] } else { data })
    }

    /// As [`bcast`](Self::bcast), but lends `data` and hands it back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// assert_eq!(world.ibcast(100 + world.rank(), 0).await?, 100);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then `data` is dropped.
    #[inline]
    pub fn ibcast<D: DataMut>(&self, data: D, root: usize) -> Request<D> {
        self.start_bcast("ibcast", data, root, |data| data)
    }

    #[inline(always)]
    fn start_bcast<D: DataMut, T>(
        &self,
        operation: &'static str,
        data: D,
        root: usize,
        finish: impl FnOnce(D) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |data: &mut D| {
            self.check_rank("root", root)?;
            // SAFETY: `start_call` keeps the data in place and untouched.
            let region = unsafe { region_of_mut(data) };
            Ok(Call {
                root,
                ..Call::new(Kind::Bcast, ElementType::of::<D::Element>(), region, region)
            })
        };
        self.start_call(operation, data, describe, finish)
    }
}
