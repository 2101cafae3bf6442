//! What ranks say to each other, on either transport.

mod bounded;
pub(crate) mod codec;
mod frame;
mod signature;
#[cfg(test)]
pub(crate) mod tests;

pub(crate) use frame::{
    Body, Channel, Context, Frame, Head, Offer, Place, ServiceId, Split, Terms, TransferId,
};
pub(crate) use signature::{Kind, Signature};

/// Ranks of different versions refuse each other, and a launcher refuses a rank of another. Raise it
/// with any change to a frame, to a shared-memory layout, to the order of an algorithm's messages or
/// to what a rank and its launcher say.
pub(crate) const VERSION: u32 = 6;

/// The most payload that one frame carries.
pub(crate) const MAX_PAYLOAD: usize = 64 * 1024;

/// The most ranks in a job: a signature has 24 bits for its root.
pub(crate) const MAX_RANKS: usize = 1 << 24;
