//! Long messages between two ranks' shared memory, which both of their cores copy.
//!
//! The receiver takes tiles from the front and asks the sender to take them from the back. Each
//! claims a tile from one count, so a sender that is busy elsewhere holds nothing up.

use std::ops::Range;

/// Long enough to hide a claim and a frame.
const TILE_BYTES: usize = 64 << 10;
/// The memory for a shorter message is probably in the receiver's cache, where it is slow to reach.
pub(super) const SHORTEST: usize = 512 << 10;

/// One end of a split message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Sender,
    Receiver,
}

pub(super) fn tiles(len: usize) -> usize {
    len.div_ceil(TILE_BYTES)
}

/// The first tile of the bytes that are `left`, which start at the edge of one.
pub(super) fn first_tile(left: Range<usize>) -> Range<usize> {
    left.start..left.end.min(left.start + TILE_BYTES)
}

/// The last tile of the first `len` bytes.
pub(super) fn last_tile(len: usize) -> Range<usize> {
    tiles(len).saturating_sub(1) * TILE_BYTES..len
}
