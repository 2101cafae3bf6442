//! What grids and graphs share: the collectives among neighbours, and copies that keep the topology.

use super::blocks::{block_length, holds_blocks, holds_counts};
use super::varying::Routing;
use super::{Communicator, Request};
use crate::buffer::{Buffer, Data, DataMut, in_order, region_of, region_of_mut};
use crate::collective::{Call, Counts, Neighbors};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::wire::Kind;

/// A communicator, and this rank's edges in it.
#[derive(Clone, Debug)]
pub(super) struct Neighborhood {
    pub comm: Communicator,
    pub neighbors: Neighbors,
}

impl Neighborhood {
    /// The plain form of a call with equal blocks.
    pub fn copy<T: Element>(
        &self,
        operation: &'static str,
        kind: Kind,
        data: &[T],
    ) -> Request<Buffer<T>> {
        let (sources, destinations) =
            (self.neighbors.sources.len(), self.neighbors.destinations.len());
        let blocks = if kind == Kind::NeighborAllgather { 1 } else { destinations };
        if blocks == 0 && sources > 0 {
            let cause = "a rank without destinations cannot tell the length of a block: \
                         use ineighbor_alltoall or neighbor_alltoallv";
            let refuse = |(): &mut ()| Err(Error::invalid(cause));
            return self.comm.start_call(operation, (), refuse, |()| Buffer::default());
        }
        let output = Buffer::zeroed(sources * data.len().checked_div(blocks).unwrap_or(0));
        self.lend(operation, kind, (Buffer::from(data), output), |(_, output)| output)
    }

    /// A call with equal blocks.
    pub fn lend<I: Data, O: DataMut<Element = I::Element>, T>(
        &self,
        operation: &'static str,
        kind: Kind,
        both: (I, O),
        finish: impl FnOnce((I, O)) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |(input, output): &mut (I, O)| {
            self.check_blocks(kind, in_order(input).len(), in_order(output).len())?;
            // SAFETY: `start_call` keeps the buffers in place and untouched.
            let (input, output) = unsafe { (region_of(input), region_of_mut(output)) };
            let counts =
                Some(Box::new(Counts { neighbors: self.neighbors.clone(), ..Counts::default() }));
            Ok(Call { counts, ..Call::new(kind, ElementType::of::<I::Element>(), input, output) })
        };
        self.comm.start_call(operation, both, describe, finish)
    }

    fn check_blocks(&self, kind: Kind, input: usize, output: usize) -> Result<()> {
        let sources = self.neighbors.sources.len();
        let block = match (kind, self.neighbors.destinations.len()) {
            (Kind::NeighborAllgather, _) => input,
            (_, 0) if input == 0 => output.checked_div(sources).unwrap_or(0),
            (_, destinations) => block_length(input, destinations)?,
        };
        holds_blocks("output", output, sources, block)
    }

    /// For an input of `len` elements, whose blocks have the lengths `send`.
    pub fn plan(&self, len: usize, send: &[usize]) -> Result<Routing> {
        holds_counts("input", len, self.neighbors.destinations.len(), send)?;
        Ok(Routing::Neighbors(send.into(), self.neighbors.clone()))
    }
}

/// Gives the public calls to a type with a field `neighborhood` and a method `arrange`. `$ring` is
/// the line with which their examples make one.
macro_rules! topology_calls {
    ($topology:ty, $ring:literal) => {
        const _: () = {
            use crate::buffer::in_order;
            use crate::comm::varying::Varying;
            use crate::{Algorithm, Buffer, Data, DataMut, Element, Parts};

            impl $topology {
                /// As [`Communicator::dup`], but the duplicate has the same topology.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let copy = ring.dup().await?;
                /// assert_eq!(copy.neighbor_allgather(&[rank]).await?, [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                ///
                /// # Dropping
                /// It runs to its end, and the new communicator is dropped.
                pub fn dup(&self) -> Request<Self> {
                    self.neighborhood.comm.dup_as(self.arrange())
                }

                /// As [`Communicator::scope`], but the scope has the same topology.
                #[must_use]
                pub fn scope(&self, key: u64) -> Self {
                    self.arrange()(self.neighborhood.comm.scope(key))
                }

                /// As [`Communicator::with_algorithm`], but the clone has the same topology.
                #[must_use]
                pub fn with_algorithm(&self, algorithm: Algorithm) -> Self {
                    self.arrange()(self.neighborhood.comm.with_algorithm(algorithm))
                }

                /// Sends `data` to every destination, and gives a block from each source. All ranks'
                /// must be as long. A block from no neighbour is zeros.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// assert_eq!(ring.neighbor_allgather(&[rank]).await?, [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                ///
                /// # Dropping
                /// It runs to its end.
                pub fn neighbor_allgather<T: Element>(&self, data: &[T]) -> Request<Buffer<T>> {
                    self.neighborhood.copy("neighbor_allgather", Kind::NeighborAllgather, data)
                }

                /// As [`neighbor_allgather`](Self::neighbor_allgather), but lends `input` and
                /// `output` and hands them back.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let (_, ranks) = ring.ineighbor_allgather(rank, [0; 2]).await?;
                /// assert_eq!(ranks, [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                ///
                /// # Dropping
                /// It runs to its end, and then its buffers are dropped.
                pub fn ineighbor_allgather<I: Data, O: DataMut<Element = I::Element>>(
                    &self,
                    input: I,
                    output: O,
                ) -> Request<(I, O)> {
                    let (name, kind) = ("ineighbor_allgather", Kind::NeighborAllgather);
                    self.neighborhood.lend(name, kind, (input, output), |both| both)
                }

                /// Cuts `data` into a block for each destination, and gives a block from each source.
                /// All blocks must be as long. A block from no neighbour is zeros.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let halos = ring.neighbor_alltoall(&[rank, rank, rank, rank]).await?;
                /// assert_eq!(halos, [below, below, above, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                /// Also on a rank with sources but no destinations, which cannot tell the length of a
                /// block: the other two forms serve it.
                ///
                /// # Dropping
                /// It runs to its end.
                pub fn neighbor_alltoall<T: Element>(&self, data: &[T]) -> Request<Buffer<T>> {
                    self.neighborhood.copy("neighbor_alltoall", Kind::NeighborAlltoall, data)
                }

                /// As [`neighbor_alltoall`](Self::neighbor_alltoall), but lends `input` and `output`
                /// and hands them back.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let (_, halos) = ring.ineighbor_alltoall([rank; 2], [0; 2]).await?;
                /// assert_eq!(halos, [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                ///
                /// # Dropping
                /// It runs to its end, and then its buffers are dropped.
                pub fn ineighbor_alltoall<I: Data, O: DataMut<Element = I::Element>>(
                    &self,
                    input: I,
                    output: O,
                ) -> Request<(I, O)> {
                    let (name, kind) = ("ineighbor_alltoall", Kind::NeighborAlltoall);
                    self.neighborhood.lend(name, kind, (input, output), |both| both)
                }

                /// Sends destination number `d` the next `send_counts[d]` elements of `data`, and
                /// gives what each source sent here. The part from no neighbour is empty.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let arrivals = ring.neighbor_alltoallv(&vec![0.5; 2 * rank], &[rank; 2]).await?;
                /// assert_eq!(arrivals.counts(), [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                /// Also if the result is past the limit of [`Parts`].
                ///
                /// # Dropping
                /// It runs to its end.
                pub fn neighbor_alltoallv<T: Element>(
                    &self,
                    data: &[T],
                    send_counts: &[usize],
                ) -> Request<Parts<T>> {
                    let call = Varying("neighbor_alltoallv", Kind::NeighborAlltoallv, 0);
                    let plan = self.neighborhood.plan(data.len(), send_counts);
                    self.vary(call, Buffer::from(data), plan, Ok)
                }

                /// As [`neighbor_alltoallv`](Self::neighbor_alltoallv), but lends `input`, and
                /// writes the blocks to the start of `output`. It hands both back, with the length of
                /// each block.
                ///
                /// ```
                /// # #[tokio::main] async fn main() -> unisono::Result<()> {
                /// # let world = unisono::init().await?;
                /// # let (rank, size) = (world.rank(), world.size());
                /// # let (below, above) = ((rank + size - 1) % size, (rank + 1) % size);
                #[doc = $ring]
                /// let (data, room) = (vec![0.5; 2 * rank], vec![0.0; 2 * size]);
                /// let (_, _halos, counts) = ring.ineighbor_alltoallv(data, room, &[rank; 2]).await?;
                /// assert_eq!(counts, [below, above]);
                /// # world.finalize().await }
                /// ```
                ///
                /// # Errors
                /// Those of [every collective](crate::Communicator#errors-of-every-collective).
                /// Also if `output` is too short, with
                /// [`BufferTooSmall`](crate::ErrorKind::BufferTooSmall).
                ///
                /// # Dropping
                /// It runs to its end, and then its buffers are dropped.
                pub fn ineighbor_alltoallv<I: Data, O: DataMut<Element = I::Element>>(
                    &self,
                    mut input: I,
                    output: O,
                    send_counts: &[usize],
                ) -> Request<(I, O, Vec<usize>)> {
                    let call = Varying("ineighbor_alltoallv", Kind::NeighborAlltoallv, 0);
                    let plan = self.neighborhood.plan(in_order(&mut input).len(), send_counts);
                    self.vary_into(call, (input, output), plan, |counts| counts)
                }
            }
        };
    };
}
pub(super) use topology_calls;
