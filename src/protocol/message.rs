//! Receives, and what they yield.

use super::MAX_MESSAGE;
use super::matching::{Pattern, Queued};
use crate::buffer::Buffer;
use crate::element::{ElementType, TypeCode};
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::wire::Channel;

/// All about a message but its contents.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Envelope {
    /// Its place in the order of arrival.
    pub arrival: u64,
    pub source: usize,
    pub channel: Channel,
    /// In bytes.
    pub len: usize,
}

impl Envelope {
    /// The user's tag, or the collective's sequence number.
    #[inline]
    pub fn tag(&self) -> u64 {
        match self.channel {
            Channel::User { tag, .. } | Channel::Collective { sequence: tag, .. } => tag,
        }
    }

    pub fn element(&self) -> TypeCode {
        match self.channel {
            Channel::User { element, .. } => element,
            Channel::Collective { .. } => TypeCode::UNTYPED,
        }
    }
}

/// Names a receive on its communicator. Later ones have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReceiveId(pub u64);

/// A message that a matched probe has set aside, by its arrival number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claim(pub u64);

/// What a receive does with its message.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Target {
    /// Writes it to the start of the region.
    Within(Region),
    /// The same by MPI's rules. A message that is too long is dropped, and reported as if probed. A
    /// patient receive stays posted when its senders leave, though not when they fail.
    #[cfg_attr(not(feature = "abi"), allow(dead_code))]
    AtMost { room: Region, is_patient: bool },
    /// Writes it to the region, which it must fill.
    Exactly(Region),
    /// Puts it in a new buffer. A message longer than `limit` bytes is an error, and is dropped.
    Fresh { align: usize, limit: usize },
    /// Reports its envelope, and leaves it.
    Probe,
    /// Reports its envelope, and sets it aside.
    Claim,
    /// Drops it.
    Discard,
}

pub(crate) struct Receive<Ticket> {
    pub id: ReceiveId,
    pub pattern: Pattern,
    pub element: ElementType,
    pub target: Target,
    pub ticket: Ticket,
}

impl<Ticket> Queued for Receive<Ticket> {
    const IS_RECEIVE: bool = true;

    #[inline]
    fn pattern(&self) -> Pattern {
        self.pattern
    }

    #[inline]
    fn number(&self) -> u64 {
        self.id.0
    }
}

impl<Ticket> Receive<Ticket> {
    pub(super) fn outlasts(&self, departure: &Error) -> bool {
        matches!(self.target, Target::AtMost { is_patient: true, .. })
            && departure.kind() == ErrorKind::PeerLeft
    }

    /// Whether this receive can take the message.
    #[inline]
    pub(super) fn check(&self, envelope: &Envelope) -> Result<()> {
        let fits = match self.target {
            Target::Within(room) | Target::AtMost { room, .. } => envelope.len <= room.len(),
            Target::Exactly(region) => envelope.len == region.len(),
            Target::Fresh { .. } => true,
            Target::Probe | Target::Claim | Target::Discard => return Ok(()),
        };
        let is_typed = envelope.element() == self.element.code;
        let agrees = envelope.element().agrees_with(self.element.code);
        let is_whole = is_typed && matches!(self.target, Target::Within(_))
            || envelope.len.is_multiple_of(self.element.size);
        if fits && agrees && is_whole {
            Ok(())
        } else {
            Err(self.objection(envelope, agrees && is_whole))
        }
    }

    #[cold]
    fn objection(&self, envelope: &Envelope, types_agree: bool) -> Error {
        let &Envelope { source, len, .. } = envelope;
        let (tag, sent, wanted) = (envelope.tag(), envelope.element(), self.element.code);
        let (kind, cause) = match self.target {
            Target::Exactly(region) => (
                ErrorKind::Mismatch,
                format!(
                    "counts differ: rank {source} sent {len} bytes where {} were expected",
                    region.len()
                ),
            ),
            Target::Within(region) if types_agree => (
                ErrorKind::BufferTooSmall,
                format!(
                    "the message from rank {source} with tag {tag} has {} × {wanted}, but the buffer holds {}",
                    len / self.element.size,
                    region.len() / self.element.size,
                ),
            ),
            _ => (
                ErrorKind::Mismatch,
                format!(
                    "the message from rank {source} with tag {tag} is {len} bytes of {sent}, not of {wanted}"
                ),
            ),
        };
        Error::new(kind, cause).blaming(source)
    }

    /// The memory for a message that passed [`check`](Self::check).
    #[inline]
    pub(super) fn landing(&self, envelope: Envelope) -> Result<Receipt> {
        let Envelope { source, len, .. } = envelope;
        match self.target {
            Target::Within(region)
            | Target::AtMost { room: region, .. }
            | Target::Exactly(region) => {
                Ok(Receipt { envelope, region: region.slice(0..len), fresh: None })
            }
            Target::Fresh { align, limit } if len <= limit.min(MAX_MESSAGE) => {
                let fresh = Buffer::aligned(len, align).map_err(|error| error.blaming(source))?;
                // SAFETY: the receipt keeps the buffer beside the region, which is not used once the
                // buffer has been taken out.
                Ok(Receipt { envelope, region: unsafe { fresh.region() }, fresh: Some(fresh) })
            }
            Target::Fresh { limit, .. } => {
                let limit = limit.min(MAX_MESSAGE);
                let cause =
                    format!("rank {source} sent {len} bytes, which is past the limit of {limit}");
                Err(Error::new(ErrorKind::Limit, cause).blaming(source))
            }
            Target::Probe | Target::Claim | Target::Discard => {
                unreachable!("these take no contents")
            }
        }
    }
}

/// A message, and where its contents are.
pub(crate) struct Receipt {
    pub envelope: Envelope,
    pub(super) region: Region,
    /// The memory of `region`, unless the receive brought its own.
    pub fresh: Option<Buffer<u8>>,
}

impl Receipt {
    /// A message with a copy of its contents.
    pub fn copy(envelope: Envelope, contents: &[u8]) -> Self {
        let fresh = Buffer::from(contents);
        // SAFETY: as in `Receive::landing`.
        Self { envelope, region: unsafe { fresh.region() }, fresh: Some(fresh) }
    }
}

/// How a send or a receive ended well.
pub(crate) enum Delivery {
    /// There is nothing to report.
    Done,
    Received(Receipt),
    Probed(Envelope),
    Claimed(Envelope),
}

/// How much of a receive to undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recall {
    /// All of it: nobody waits any more, so a message that it matched goes back in line.
    Always,
    /// It ends with [`Delivery::Done`] if it has not matched, and otherwise goes on.
    #[cfg(feature = "abi")]
    IfUnmatched,
}
