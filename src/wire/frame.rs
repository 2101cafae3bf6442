//! Frames. One is a head of little-endian 64-bit words, and then a payload.
//!
//! The first word holds the frame's type in its low byte and an element type, a service or a
//! generation in its high half. The second is the context. The type decides the rest.

use super::{MAX_PAYLOAD, Signature};
use crate::element::TypeCode;
use crate::error::{Error, ErrorKind, Result};

/// Names a communicator on all its ranks. Each derives it from its parent's, so none is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Context(pub u64);

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014), over two words.
pub(super) fn mix(seed: u64, word: u64) -> u64 {
    let scramble = |mut x: u64| {
        x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    };
    scramble(scramble(seed.wrapping_add(0x9e37_79b9_7f4a_7c15)) ^ word)
}

impl Context {
    /// That of the communicator on which ranks meet in `finalize`.
    pub fn farewell() -> Self {
        Self::WORLD.child(u64::MAX)
    }

    pub const WORLD: Self = Self(0x2545_f491_4f6c_dd1c);

    /// The context made by this one's collective number `sequence`.
    pub fn child(self, sequence: u64) -> Self {
        Self(mix(self.0, sequence) & !1)
    }

    /// A context that each rank opens in its own time. `purpose` keeps kinds of key apart.
    pub fn keyed(self, purpose: u8, key: u64) -> Self {
        Self(mix(mix(!self.0, purpose.into()), key) | 1)
    }

    /// Whether frames for this context can arrive before this rank has heard of it.
    pub fn is_keyed(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What a message is matched by, besides its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Channel {
    User { tag: u64, element: TypeCode },
    Collective { sequence: u64, signature: Signature },
}

/// A sender's number for a rendezvous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TransferId(pub u64);

/// Where a rank on the same host can find some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// At this offset in their owner's shared segment.
    Segment(u64),
    /// At this address in their owner's private memory.
    Private(u64),
    /// Nowhere: ask for them.
    Hidden,
}

impl Place {
    #[inline]
    pub fn to_word(self) -> u64 {
        match self {
            Self::Hidden => 0,
            Self::Segment(offset) => 1 << 62 | offset,
            Self::Private(address) => 2 << 62 | address,
        }
    }

    #[inline]
    pub fn from_word(word: u64) -> Self {
        match (word >> 62, word & (u64::MAX >> 2)) {
            (1, offset) => Self::Segment(offset),
            (2, address) => Self::Private(address),
            _ => Self::Hidden,
        }
    }
}

/// A message that stays with its sender until a receive wants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub id: TransferId,
    pub len: u64,
    pub place: Place,
    pub terms: Terms,
}

/// What the sender of an offer expects. The last two spend credit, and so need no posted receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Terms {
    /// It will stream the contents if that is quicker.
    Idle,
    /// It has messages of its own to receive, so the receiver had better copy this one.
    Busy,
    /// The receiver is to copy the contents soon.
    Prepaid,
    /// The contents follow as `Data`, ahead of the sender's next message.
    Streamed,
}

impl Terms {
    const ALL: [Self; 4] = [Self::Idle, Self::Busy, Self::Prepaid, Self::Streamed];

    #[inline]
    pub fn spend_credit(self) -> bool {
        matches!(self, Self::Prepaid | Self::Streamed)
    }
}

/// Where an offered message is going, for a sender that is to share the copying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Split {
    /// In the receiver's segment.
    pub offset: u64,
    /// That of the count from which the two claim its tiles.
    pub generation: u32,
}

/// Which part of an actor a [`Body::Service`] frame is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServiceId(pub u32);

impl ServiceId {
    /// News that the communicator is broken.
    pub const FAULT: Self = Self(0);
    /// A question from a rank that has waited long. It is asked again, so it may be dropped.
    pub const PROBE: Self = Self(1);
    pub const WINDOW: Self = Self(2);
    pub const AGREEMENT: Self = Self(3);
    /// News for the whole job. The context means nothing.
    pub const NEWS: Self = Self(4);
    /// Comes before a rank's other frames for a keyed context. The payload is the context of its root.
    pub const SCOPE: Self = Self(5);
    /// Asks for a `PONG`, which shows that all earlier messages have arrived. The context means nothing.
    pub const PING: Self = Self(6);
    pub const PONG: Self = Self(7);
    /// These three stay within a network transport.
    pub const AFTER: Self = Self(8);
    pub const CARRIERS: Self = Self(9);
    pub const HAS_BULK: Self = Self(10);
    /// Asks what a rank is doing. The context means nothing.
    pub const INQUIRY: Self = Self(11);
    pub const ANSWER: Self = Self(12);
    pub const CALLS: Self = Self(13);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    /// A whole message, in the payload. It spends credit.
    Eager(Channel),
    /// A message's envelope.
    Offer(Channel, Offer),
    /// Asks for an offered message to be sent as `Data`.
    Accept(TransferId),
    /// A piece of an accepted message. One message's pieces stay in order, but may fall behind
    /// other frames, and a transport may split them further.
    Data { id: TransferId, offset: u64 },
    /// Asks the sender to copy an offered message's tiles, from the last, while the receiver does too.
    Split(TransferId, Split),
    /// The sender has copied one more tile of a split message.
    Pushed(TransferId),
    /// The receiver has copied an offered message out of the sender's memory.
    Taken(TransferId),
    /// The receiver will never take an offered message.
    Refused(TransferId),
    /// Where in its segment the sender keeps its slot for this communicator.
    Slot(u64),
    /// The sender is done with this communicator, and with all memory lent to it there.
    Closed,
    /// The payload is for a service.
    Service(ServiceId),
    /// Returns credit for this many bytes. The context means nothing.
    Credit(u64),
    /// The sender leaves the job. The context means nothing.
    Goodbye,
}

impl Body {
    /// The channel of a frame that begins a message.
    #[inline]
    pub fn channel(self) -> Option<Channel> {
        match self {
            Self::Eager(channel) | Self::Offer(channel, _) => Some(channel),
            _ => None,
        }
    }

    /// The length of the message that this frame spends credit on, if it does.
    #[inline]
    pub fn credited_len(self, payload: &[u8]) -> Option<usize> {
        match self {
            Self::Eager(_) => Some(payload.len()),
            Self::Offer(_, offer) if offer.terms.spend_credit() => Some(offer.len as usize),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub context: Context,
    pub body: Body,
}

/// An encoded frame without its payload.
pub(crate) struct Head {
    words: [u64; Self::MAX_LEN / 8],
    count: usize,
}

impl Head {
    pub const MAX_LEN: usize = 64;

    #[inline(always)]
    fn push(&mut self, word: u64) {
        self.words[self.count] = word.to_le();
        self.count += 1;
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words[..self.count])
    }
}

const EAGER: u8 = 1;
const OFFER: u8 = 2;
const COLLECTIVE_EAGER: u8 = 3;
const COLLECTIVE_OFFER: u8 = 4;
const ACCEPT: u8 = 5;
const DATA: u8 = 6;
const TAKEN: u8 = 7;
const SLOT: u8 = 8;
const CLOSED: u8 = 9;
const SERVICE: u8 = 10;
const CREDIT: u8 = 11;
const GOODBYE: u8 = 12;
const REFUSED: u8 = 13;
const SPLIT: u8 = 14;
const PUSHED: u8 = 15;

impl Frame {
    #[inline(always)]
    pub fn encode(&self) -> Head {
        let (kind, detail) = match self.body {
            Body::Eager(Channel::User { element, .. }) => (EAGER, element.0),
            Body::Offer(Channel::User { element, .. }, _) => (OFFER, element.0),
            Body::Eager(_) => (COLLECTIVE_EAGER, 0),
            Body::Offer(..) => (COLLECTIVE_OFFER, 0),
            Body::Accept(_) => (ACCEPT, 0),
            Body::Data { .. } => (DATA, 0),
            Body::Split(_, split) => (SPLIT, split.generation),
            Body::Pushed(_) => (PUSHED, 0),
            Body::Taken(_) => (TAKEN, 0),
            Body::Refused(_) => (REFUSED, 0),
            Body::Slot(_) => (SLOT, 0),
            Body::Closed => (CLOSED, 0),
            Body::Service(service) => (SERVICE, service.0),
            Body::Credit(_) => (CREDIT, 0),
            Body::Goodbye => (GOODBYE, 0),
        };
        let mut head = Head { words: [0; _], count: 0 };
        head.push(u64::from(kind) | u64::from(detail) << 32);
        head.push(self.context.0);
        if let Body::Eager(channel) | Body::Offer(channel, _) = self.body {
            match channel {
                Channel::User { tag, .. } => head.push(tag),
                Channel::Collective { sequence, signature: Signature([first, second]) } => {
                    head.push(sequence);
                    head.push(first);
                    head.push(second);
                }
            }
        }
        match self.body {
            Body::Offer(_, offer) => {
                head.push(offer.id.0);
                head.push(offer.len | (offer.terms as u64) << 62);
                head.push(offer.place.to_word());
            }
            Body::Data { id, offset } | Body::Split(id, Split { offset, .. }) => {
                head.push(id.0);
                head.push(offset);
            }
            Body::Accept(id) | Body::Pushed(id) | Body::Taken(id) | Body::Refused(id) => {
                head.push(id.0)
            }
            Body::Slot(word) | Body::Credit(word) => head.push(word),
            Body::Eager(_) | Body::Closed | Body::Service(_) | Body::Goodbye => {}
        }
        head
    }

    /// Splits `bytes` into a frame and its payload. The head alone decodes too.
    #[inline(always)]
    pub fn decode(bytes: &[u8]) -> Result<(Self, &[u8])> {
        Self::parse(bytes).ok_or_else(|| {
            Error::new(ErrorKind::Protocol, format!("a malformed frame of {} bytes", bytes.len()))
        })
    }

    #[inline(always)]
    fn parse(mut bytes: &[u8]) -> Option<(Self, &[u8])> {
        let mut word = || {
            let (first, rest) = bytes.split_first_chunk()?;
            bytes = rest;
            Some(u64::from_le_bytes(*first))
        };
        let (first, context) = (word()?, Context(word()?));
        let (kind, detail) = (u8::try_from(first as u32).ok()?, (first >> 32) as u32);
        let body = match kind {
            EAGER | OFFER | COLLECTIVE_EAGER | COLLECTIVE_OFFER => {
                let channel = if matches!(kind, EAGER | OFFER) {
                    Channel::User { tag: word()?, element: TypeCode(detail) }
                } else {
                    let sequence = word()?;
                    Channel::Collective { sequence, signature: Signature([word()?, word()?]) }
                };
                if matches!(kind, EAGER | COLLECTIVE_EAGER) {
                    Body::Eager(channel)
                } else {
                    let (id, len, place) =
                        (TransferId(word()?), word()?, Place::from_word(word()?));
                    let (terms, len) = (Terms::ALL[(len >> 62) as usize], len & (u64::MAX >> 2));
                    if terms.spend_credit() && !(1..=MAX_PAYLOAD as u64).contains(&len) {
                        return None;
                    }
                    Body::Offer(channel, Offer { id, len, place, terms })
                }
            }
            ACCEPT => Body::Accept(TransferId(word()?)),
            DATA => Body::Data { id: TransferId(word()?), offset: word()? },
            SPLIT => {
                Body::Split(TransferId(word()?), Split { offset: word()?, generation: detail })
            }
            PUSHED => Body::Pushed(TransferId(word()?)),
            TAKEN => Body::Taken(TransferId(word()?)),
            REFUSED => Body::Refused(TransferId(word()?)),
            SLOT => Body::Slot(word()?),
            CLOSED => Body::Closed,
            SERVICE => Body::Service(ServiceId(detail)),
            CREDIT => Body::Credit(word()?),
            GOODBYE => Body::Goodbye,
            _ => return None,
        };
        let has_payload = matches!(body, Body::Eager(_) | Body::Data { .. } | Body::Service(_));
        let most = if has_payload { MAX_PAYLOAD } else { 0 };
        (bytes.len() <= most).then_some((Self { context, body }, bytes))
    }
}
