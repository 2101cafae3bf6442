//! Messages among the ranks of one collective call.

use crate::error::Result;
use crate::region::Region;

/// One rank's end of one collective call.
///
/// A transfer starts when it is made, not when it is polled, and an algorithm awaits every one
/// unless it fails first. The messages from one rank to another match its receives in order, and a
/// message's length must equal its receive's. A send may wait for its receive.
pub(crate) trait Link {
    type Transfer: Future<Output = Result<()>> + Unpin;

    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Memory with arbitrary contents that lasts as long as the call.
    fn scratch(&self, bytes: usize) -> Region;

    fn send(&self, data: Region, to: usize) -> Self::Transfer;

    fn recv(&self, into: Region, from: usize) -> Self::Transfer;

    /// Accounts for local work on `bytes`, and pauses if the turn has gone on long enough. Long
    /// copies and reductions call it every 256 KiB or sooner.
    fn pace(&self, bytes: usize) -> impl Future<Output = ()>;
}
