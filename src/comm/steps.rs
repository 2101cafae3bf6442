//! What scripts are made of: telling lengths, making room for them, and filling it.

use crate::actor::Session;
use crate::buffer::Buffer;
use crate::collective::{Algorithm, Call};
use crate::element::{Element, ElementType};
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::wire::Kind;

/// The most bytes that a rank allocates for one collective on the word of its peers.
const MAX_ANNOUNCED: usize = 64 << 30;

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

    /// Runs the call that `describe` makes of `output`, and hands that back.
    pub async fn fill<T: Element>(
        self,
        mut output: Buffer<T>,
        describe: impl FnOnce(Region) -> Call,
    ) -> Result<(Buffer<T>, Algorithm)> {
        // SAFETY: the buffer goes no further unless the call ends well.
        let region = unsafe { self.session.lend(&mut output) };
        let call = Call { root: self.root, ..describe(region) };
        Ok((output, self.session.run(self.kind, &call).await?))
    }

    /// The root's `word`.
    pub async fn bcast_word(self, word: usize) -> Result<usize> {
        let call = |word| Call::new(Kind::Bcast, ElementType::UNTYPED, word, word);
        Ok(self.fill(Buffer::from(&[word][..]), call).await?.0[0])
    }

    /// Room for blocks of `counts` elements. `sender` tells which rank announced each.
    pub fn room_for<T: Element>(
        self,
        counts: &[usize],
        sender: impl Fn(usize) -> usize,
    ) -> Result<Buffer<T>> {
        let len = counts.iter().fold(0, |len: usize, &count| len.saturating_add(count));
        if len <= MAX_ANNOUNCED / size_of::<T>() {
            return Buffer::for_overwrite(len);
        }
        let longest = (0..counts.len()).max_by_key(|&block| counts[block]).unwrap_or(0);
        let (rank, count, limit) = (sender(longest), counts[longest], MAX_ANNOUNCED >> 30);
        let cause = format!(
            "the result would be past the limit of {limit} GiB: rank {rank} sends {count} elements"
        );
        Err(Error::new(ErrorKind::Limit, cause).blaming(rank))
    }
}
