//! What scripts are made of: telling lengths, making room for them, and filling it.

use crate::actor::Session;
use crate::buffer::Buffer;
use crate::collective::sparse::Tell;
use crate::collective::{Algorithm, Call, Counts, Neighbors};
use crate::element::{Element, ElementType};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::MAX_MESSAGE;
use crate::region::Region;
use crate::wire::{Kind, Signature};

/// The calls of one compound operation.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    session: &'a Session,
    kind: Kind,
    root: usize,
}

impl<'a> Steps<'a> {
    /// `root` is 0 for a kind that has none.
    pub fn new(session: &'a Session, kind: Kind, root: usize) -> Self {
        Self { session, kind, root }
    }

    pub fn rank(self) -> usize {
        self.session.peers().members.rank
    }

    pub fn size(self) -> usize {
        self.session.peers().members.size()
    }

    pub fn root(self) -> usize {
        self.root
    }

    /// Runs the call that `describe` makes of `output`, and hands that back.
    pub async fn fill<T: Element>(
        self,
        mut output: Buffer<T>,
        describe: impl FnOnce(Region) -> Result<Call>,
    ) -> Result<(Buffer<T>, Algorithm)> {
        // SAFETY: the buffer goes no further unless the call ends well.
        let region = unsafe { self.session.lend(&mut output) };
        let call = Call { root: self.root, ..describe(region)? };
        Ok((output, self.session.run(self.kind, &call).await?))
    }

    /// The root's `word`.
    pub async fn bcast_word(self, word: usize) -> Result<usize> {
        let call = |word| Ok(Call::new(Kind::Bcast, ElementType::UNTYPED, word, word));
        Ok(self.fill(Buffer::from(&[word][..]), call).await?.0[0])
    }

    /// The `len` words that a collective of `kind` makes of every rank's `words`.
    pub async fn tell(self, kind: Kind, words: &[usize], len: usize) -> Result<Vec<usize>> {
        self.tell_with(kind, words, len, None).await
    }

    /// Gives a word to each destination, and gets one from each source, or 0 from no neighbour.
    pub async fn tell_neighbors(
        self,
        words: &[usize],
        neighbors: &Neighbors,
    ) -> Result<Vec<usize>> {
        let counts = Box::new(Counts { neighbors: neighbors.clone(), ..Counts::default() });
        self.tell_with(Kind::NeighborAlltoall, words, neighbors.sources.len(), Some(counts)).await
    }

    /// Checks that the ranks in `among` passed the same `words` as this one. `what` names them.
    pub async fn check_same(
        self,
        what: &str,
        words: &[usize],
        among: impl IntoIterator<Item = usize>,
    ) -> Result<()> {
        let ours = Signature::digest(words) as usize;
        let digests = self.tell(Kind::Allgather, &[ours], self.size()).await?;
        among.into_iter().find(|&rank| digests[rank] != ours).map_or(Ok(()), |other| {
            let cause = format!("ranks {} and {other} passed different {what}", self.rank());
            Err(Error::new(ErrorKind::Mismatch, cause).blaming(other))
        })
    }
}

impl Tell for Steps<'_> {
    async fn tell_with(
        &self,
        kind: Kind,
        words: &[usize],
        len: usize,
        counts: Option<Box<Counts>>,
    ) -> Result<Vec<usize>> {
        // SAFETY: the copy itself goes no further.
        let input = unsafe { self.session.lend(&mut Buffer::from(words)) };
        let call =
            |output| Ok(Call { counts, ..Call::new(kind, ElementType::UNTYPED, input, output) });
        Ok(self.fill(Buffer::zeroed(len), call).await?.0.to_vec())
    }
}

/// Room for blocks of `counts` elements, which together may be as long as one message.
/// `sender` tells which rank announced each.
pub(super) fn room_for<T: Element>(
    counts: &[usize],
    sender: impl Fn(usize) -> usize,
) -> Result<Buffer<T>> {
    let len = total(counts);
    if len <= MAX_MESSAGE / size_of::<T>() {
        return Buffer::for_overwrite(len);
    }
    let longest = (0..counts.len()).max_by_key(|&block| counts[block]).unwrap_or(0);
    let (rank, count, limit) = (sender(longest), counts[longest], MAX_MESSAGE >> 30);
    let cause = format!(
        "the result would be past the limit of {limit} GiB: rank {rank} sends {count} elements"
    );
    Err(Error::new(ErrorKind::Limit, cause).blaming(rank))
}

/// The start of `output` that blocks of `counts` elements of `size` bytes take up.
pub(super) fn room_in(output: Region, counts: &[usize], size: usize) -> Result<Region> {
    let (len, room) = (total(counts), output.len() / size);
    if len > room {
        let cause = format!("the result has {len} elements, but the output holds {room}");
        return Err(Error::new(ErrorKind::BufferTooSmall, cause));
    }
    Ok(output.slice(0..len * size))
}

/// The counts come from other ranks, so their sum may be of any size.
fn total(counts: &[usize]) -> usize {
    counts.iter().fold(0, |len, &count| len.saturating_add(count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_past_the_limit_are_refused_and_name_their_sender() {
        assert_eq!(room_for::<u64>(&[1, 2], |rank| rank).unwrap().len(), 3);
        for count in [MAX_MESSAGE / 8, usize::MAX] {
            let error = room_for::<u64>(&[1, count, 2], |block| 10 + block).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Limit, Some(11)));
        }
    }
}
