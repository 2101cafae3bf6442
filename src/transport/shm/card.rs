//! What a rank hands to the other ranks on its host.

use std::os::fd::OwnedFd;

/// All that is needed to reach a rank through shared memory.
pub(crate) struct Card {
    /// The shared memory of the rank's process.
    pub segment: OwnedFd,
    /// A socket: a byte sent to it wakes the rank, and it hangs up when the rank dies.
    pub doorbell: OwnedFd,
    /// Where in the segment the rank's inbox is.
    pub inbox: u64,
    /// The rank's process, as numbered in the namespace of whoever holds the card; 0 if it has no
    /// number there.
    pub pid: u32,
}
