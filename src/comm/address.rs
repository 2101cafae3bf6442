//! Which messages a receive takes, and what it learns of the one it got.

use crate::element::Element;
use crate::protocol::Envelope;

/// The wildcard: any sender, or any tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Any;

/// Whom to receive from: a rank, [`Any`], or `None` for no neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source(pub(super) Sender);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sender {
    Rank(usize),
    Anyone,
    Nobody,
}

impl From<usize> for Source {
    #[inline]
    fn from(rank: usize) -> Self {
        Self(Sender::Rank(rank))
    }
}

impl From<Any> for Source {
    #[inline]
    fn from(_: Any) -> Self {
        Self(Sender::Anyone)
    }
}

impl From<Option<usize>> for Source {
    #[inline]
    fn from(neighbour: Option<usize>) -> Self {
        Self(neighbour.map_or(Sender::Nobody, Sender::Rank))
    }
}

/// Which tag to receive: a `u64`, or [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub(super) Option<u64>);

impl From<u64> for Tag {
    #[inline]
    fn from(tag: u64) -> Self {
        Self(Some(tag))
    }
}

impl From<Any> for Tag {
    #[inline]
    fn from(_: Any) -> Self {
        Self(None)
    }
}

/// A message's sender, tag and length.
///
/// A receive or probe from no neighbour reports an empty message from its own rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Status {
    pub(super) source: usize,
    pub(super) tag: u64,
    pub(super) bytes: usize,
}

impl Status {
    #[inline]
    pub(crate) fn of(envelope: &Envelope) -> Self {
        Self { source: envelope.source, tag: envelope.tag(), bytes: envelope.len }
    }

    /// The message that `rank` gets from no neighbour.
    #[inline]
    pub(super) fn empty(rank: usize, tag: Tag) -> Self {
        Self { source: rank, tag: tag.0.unwrap_or(0), bytes: 0 }
    }

    /// The rank that sent it.
    pub fn source(&self) -> usize {
        self.source
    }

    /// The tag that it was sent with.
    pub fn tag(&self) -> u64 {
        self.tag
    }

    /// Its length in elements of type `T`; with `u8`, in bytes.
    pub fn count<T: Element>(&self) -> usize {
        self.bytes / size_of::<T>()
    }
}
