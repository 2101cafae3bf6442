//! Tells each rank who will send to it, and how much, when only the senders know.
//!
//! Few ranks trade a count with everyone. Many pass notices along a crystal router (Fox and others,
//! 1988): in round `k` a notice moves 2ᵏ ranks on if that bit of its remaining distance is set. That is
//! two messages a round from each rank, and a notice is handled at most `⌈log₂ p⌉` times.

use super::{Counts, Neighbors};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::Kind;

/// Up to here the counts are a few cache lines, which one step or a host's leader moves at once.
const FEW_RANKS: usize = 64;

/// A block's destination, its source and its length.
type Notice = [usize; 3];

/// Runs a collective of some kind on words, and gives the words that it yields, whose number is known.
pub(crate) trait Tell {
    async fn tell_with(
        &self,
        kind: Kind,
        words: &[usize],
        len: usize,
        counts: Option<Box<Counts>>,
    ) -> Result<Vec<usize>>;
}

/// The counts of the neighbour collective that delivers blocks, where this `rank` of `size` has one
/// for each of `destinations`, which are distinct, with the lengths `send`. Its sources ascend.
pub(crate) async fn route(
    words: &impl Tell,
    (rank, size): (usize, usize),
    destinations: Vec<usize>,
    send: Vec<usize>,
) -> Result<Counts> {
    let notices = destinations.iter().zip(&send).map(|(&to, &len)| [to, rank, len]).collect();
    let notices = match size {
        ..=FEW_RANKS => tell_everyone(words, (rank, size), notices).await?,
        _ => pass_along(words, (rank, size), notices).await?,
    };
    let (sources, recv) = notices.into_iter().map(|[_, from, len]| (Some(from), len)).unzip();
    let destinations = destinations.into_iter().map(Some).collect();
    Ok(Counts {
        send,
        recv,
        neighbors: Neighbors { sources, destinations, ..Neighbors::default() },
    })
}

async fn tell_everyone(
    words: &impl Tell,
    (rank, size): (usize, usize),
    notices: Vec<Notice>,
) -> Result<Vec<Notice>> {
    // An empty block is not the same as none, which is 0.
    let mut lengths = vec![0; size];
    notices.iter().for_each(|&[to, _, len]| lengths[to] = len + 1);
    let told = words.tell_with(Kind::Alltoall, &lengths, size, None).await?.into_iter().enumerate();
    Ok(told.filter_map(|(from, len)| Some([rank, from, len.checked_sub(1)?])).collect())
}

async fn pass_along(
    words: &impl Tell,
    (rank, size): (usize, usize),
    mut held: Vec<Notice>,
) -> Result<Vec<Notice>> {
    let distance = |&[to, ..]: &Notice| (to + size - rank) % size;
    for hop in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
        let (next, previous) = ((rank + hop) % size, (rank + size - hop) % size);
        let shift = async |data: &[usize], len: usize| {
            let [sources, destinations] = [previous, next].map(|rank| vec![Some(rank)]);
            let neighbors = Neighbors { sources, destinations, ..Neighbors::default() };
            let counts = Some(Box::new(Counts { neighbors, ..Counts::default() }));
            words.tell_with(Kind::NeighborAlltoall, data, len, counts).await
        };
        let leaving: Vec<Notice> = held.extract_if(.., |it| distance(it) & hop != 0).collect();
        let count = shift(&[leaving.len()], 1).await?[0];
        // They come from `hop` sources, and each has at most one for every `2·hop` ranks.
        if count > 2 * size {
            return Err(misrouted(previous));
        }
        let arrived = shift(leaving.as_flattened(), 3 * count).await?;
        let is_sound = |it: &Notice| it[0].max(it[1]) < size && distance(it) % (2 * hop) == 0;
        let (arrived, _) = arrived.as_chunks();
        if !arrived.iter().all(is_sound) {
            return Err(misrouted(previous));
        }
        held.extend(arrived);
    }
    held.sort_unstable();
    Ok(held)
}

fn misrouted(sender: usize) -> Error {
    let cause = format!("rank {sender} passed on notices that cannot be right");
    Error::new(ErrorKind::Protocol, cause).blaming(sender)
}
