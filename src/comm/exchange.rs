//! The sparse exchange, in which a rank does not know who will send to it.

use super::steps::{Steps, room_for};
use super::varying::{Input, Varying};
use super::{Communicator, Parts, Request};
use crate::buffer::Buffer;
use crate::collective::sparse;
use crate::element::Element;
use crate::error::Result;
use crate::wire::Kind;

impl Communicator {
    /// Sends each of `blocks` to its rank, and gives what was sent here, by ascending sender. No rank
    /// need know who will send to it. It is a collective, so a rank with no blocks calls it too.
    ///
    /// An empty block arrives as one. Blocks for the same rank arrive as one, joined in their order.
    /// A rank sends a message to each partner, and O(log p) more.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let arrivals = world.exchange([(0, vec![world.rank(); 3])]).await?;
    /// assert_eq!(arrivals.len(), if world.rank() == 0 { world.size() } else { 0 });
    /// for (sender, block) in arrivals {
    ///     assert_eq!(block, [sender; 3]);
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn exchange<T: Element>(
        &self,
        blocks: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
    ) -> Request<Vec<(usize, Buffer<T>)>> {
        self.start_exchange(Varying("exchange", Kind::Exchange, 0), blocks, Ok)
    }

    pub(super) fn start_exchange<T: Element, R>(
        &self,
        call: Varying,
        blocks: impl IntoIterator<Item = (usize, impl AsRef<[T]>)>,
        finish: impl FnOnce(Vec<(usize, Buffer<T>)>) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let mut blocks: Vec<_> = blocks.into_iter().collect();
        blocks.sort_by_key(|(to, _)| *to);
        let (destinations, send): (Vec<_>, Vec<usize>) = blocks
            .chunk_by(|(first, _), (second, _)| first == second)
            .map(|same| (same[0].0, same.iter().map(|(_, it)| it.as_ref().len()).sum::<usize>()))
            .unzip();
        let mut data = Buffer::<T>::for_copy(send.iter().sum());
        blocks.iter().map(|(_, block)| block.as_ref()).fold(0, |at, block| {
            data[at..at + block.len()].copy_from_slice(block);
            at + block.len()
        });

        let checked = destinations.last().map_or(Ok(()), |&to| self.check_rank("destination", to));
        let script = async move |steps: Steps<'_>, input: Input| {
            let place = (steps.rank(), steps.size());
            let counts = sparse::route(&steps, place, destinations, send).await?;
            let senders: Vec<_> = counts.neighbors.sources.iter().flatten().copied().collect();
            let (room, lengths) = (room_for(&counts.recv, |at| senders[at])?, counts.recv.clone());
            let call = |output| input.call(steps, Kind::NeighborAlltoallv, counts, output);
            let (elements, algorithm) = steps.fill(room, call).await?;
            Ok((senders.into_iter().zip(Parts::new(elements, lengths)).collect(), algorithm))
        };
        self.start_varying(call, data, checked.map(|()| script), |_, arrivals| finish(arrivals))
    }
}
