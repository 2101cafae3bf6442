//! The sparse exchange, in which a rank does not know who will send to it.

use smallvec::SmallVec;

use super::steps::{Steps, room_for};
use super::varying::{Input, Varying};
use super::{Communicator, Parts, Request};
use crate::actor::Session;
use crate::buffer::{Buffer, region_of};
use crate::collective::{Algorithm, sparse};
use crate::element::{Element, ElementType};
use crate::error::{Error, ErrorKind, Result};
use crate::link::Link;
use crate::op::OperatorCode;
use crate::region::{Region, copy_bytes};
use crate::wire::{Kind, Signature};

/// Up to here a message to every rank costs less than a round that tells who will send.
const MOST_IN_ONE_ROUND: usize = 8;
/// It follows each block among few ranks, where an empty message means that there is none.
const MARK: &[u8] = &[1];

/// By ascending sender.
type Arrivals<T> = Vec<(usize, Buffer<T>)>;

impl Communicator {
    /// Sends each of `blocks` to its rank, and gives what was sent here, by ascending sender. No rank
    /// need know who will send to it. It is a collective, so a rank with no blocks calls it too.
    ///
    /// An empty block arrives as one. Blocks for the same rank arrive as one, joined in their order.
    /// A rank sends a message to each partner and O(log p) more, or among up to 8 ranks one to each.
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
    /// Also if a block, or among more than 8 ranks the whole result, is past the limit of [`Parts`].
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
        finish: impl FnOnce(Arrivals<T>) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let mut blocks: SmallVec<[_; MOST_IN_ONE_ROUND]> = blocks.into_iter().collect();
        blocks.sort_by_key(|(to, _)| *to);
        let checked = blocks.last().map_or(Ok(()), |(to, _)| self.check_rank("destination", *to));
        match self.size() {
            ..=MOST_IN_ONE_ROUND => self.exchange_with_all(call, &blocks, checked, finish),
            _ => self.exchange_with_partners(call, &blocks, checked, finish),
        }
    }

    /// One round, in which each rank sends to every other.
    fn exchange_with_all<T: Element, R>(
        &self,
        Varying(operation, kind, _): Varying,
        blocks: &[(usize, impl AsRef<[T]>)],
        checked: Result<()>,
        finish: impl FnOnce(Arrivals<T>) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let by_rank = || blocks.chunk_by(|(first, _), (second, _)| first == second);
        let others = by_rank().filter(|same| checked.is_ok() && same[0].0 != self.rank());
        let own = by_rank().find(|same| same[0].0 == self.rank()).map(|it| join(bytes_of(it)));
        let mut lens = [0; MOST_IN_ONE_ROUND];
        for same in others.clone() {
            lens[same[0].0] = bytes_of(same).chain([MARK]).map(<[u8]>::len).sum();
        }
        let data: Buffer<u8> = join(others.flat_map(|same| bytes_of(same).chain([MARK])));
        let signature = Signature::new(kind, 0, ElementType::of::<T>().code, OperatorCode::NONE, 0);

        let describe = |data: &mut Buffer<u8>| {
            checked?;
            // SAFETY: `start_script` keeps the data in place and untouched.
            let data = unsafe { region_of(data) };
            Ok(async move |session: Session| {
                let transfers = async || trade(&session, own, data, lens).await;
                Ok((session.run_transfers(signature, transfers).await?, Algorithm::Pairwise))
            })
        };
        self.start_script(operation, data, describe, |_, arrivals| finish(arrivals))
    }

    /// The ranks first learn who will send to them.
    fn exchange_with_partners<T: Element, R>(
        &self,
        call: Varying,
        blocks: &[(usize, impl AsRef<[T]>)],
        checked: Result<()>,
        finish: impl FnOnce(Arrivals<T>) -> Result<R> + Send + 'static,
    ) -> Request<R> {
        let (destinations, send): (Vec<_>, Vec<usize>) = blocks
            .chunk_by(|(first, _), (second, _)| first == second)
            .map(|same| (same[0].0, same.iter().map(|(_, it)| it.as_ref().len()).sum::<usize>()))
            .unzip();
        let script = async move |steps: Steps<'_>, input: Input| {
            let place = (steps.rank(), steps.size());
            let counts = sparse::route(&steps, place, destinations, send).await?;
            let senders: Vec<_> = counts.neighbors.sources.iter().flatten().copied().collect();
            let (room, lengths) = (room_for(&counts.recv, |at| senders[at])?, counts.recv.clone());
            let call = |output| input.call(steps, Kind::NeighborAlltoallv, counts, output);
            let (elements, algorithm) = steps.fill(room, call).await?;
            Ok((senders.into_iter().zip(Parts::new(elements, lengths)).collect(), algorithm))
        };
        let data: Buffer<T> = join(bytes_of(blocks));
        self.start_varying(call, data, checked.map(|()| script), |_, arrivals| finish(arrivals))
    }
}

fn bytes_of<T: Element>(
    blocks: &[(usize, impl AsRef<[T]>)],
) -> impl Iterator<Item = &[u8]> + Clone {
    blocks.iter().map(|(_, block)| bytemuck::cast_slice(block.as_ref()))
}

fn join<'a, T: Element>(pieces: impl Iterator<Item = &'a [u8]> + Clone) -> Buffer<T> {
    let mut joined =
        Buffer::for_copy(pieces.clone().map(<[u8]>::len).sum::<usize>() / size_of::<T>());
    pieces.fold(bytemuck::cast_slice_mut(&mut joined), |rest, piece| {
        let (place, rest) = rest.split_at_mut(piece.len());
        copy_bytes(place, piece);
        rest
    });
    joined
}

/// Sends each other rank its `lens` bytes of `data`. Also gives the longer of the input and the output.
async fn trade<T: Element>(
    session: &Session,
    own: Option<Buffer<T>>,
    data: Region,
    lens: [usize; MOST_IN_ONE_ROUND],
) -> Result<(Arrivals<T>, usize)> {
    let others = || (0..session.size()).filter(|&rank| rank != session.rank());
    let receives: SmallVec<[_; MOST_IN_ONE_ROUND]> =
        others().map(|from| (from, session.recv_fresh(align_of::<T>(), from))).collect();
    let start = |to: usize| lens[..to].iter().sum();
    let sends: SmallVec<[_; MOST_IN_ONE_ROUND]> =
        others().map(|to| session.send(data.slice(start(to)..start(to + 1)), to)).collect();

    let mut sent = lens.iter().map(|len| len.saturating_sub(MARK.len())).sum::<usize>();
    sent += own.as_deref().map_or(0, size_of_val);
    let mut arrivals = Vec::with_capacity(session.size());
    arrivals.extend(own.map(|own| (session.rank(), own)));
    for (from, receive) in receives {
        let mut message = receive.await?;
        match message.len().checked_sub(MARK.len()) {
            None => {}
            Some(len) if len.is_multiple_of(size_of::<T>()) => {
                arrivals.push((from, message.split_to(len).cast()));
            }
            Some(_) => {
                let cause = format!("rank {from} sent a block that ends within an element");
                return Err(Error::new(ErrorKind::Protocol, cause).blaming(from));
            }
        }
    }
    for send in sends {
        send.await?;
    }
    arrivals.sort_unstable_by_key(|(from, _)| *from);
    let received = arrivals.iter().map(|(_, block)| size_of_val::<[T]>(block)).sum();
    Ok((arrivals, sent.max(received)))
}
