//! The count of tiles by which the two ends of a long message share its copying.

use std::sync::atomic::Ordering::Relaxed;

use crate::sys::sync::AtomicU64;

/// A generation in the high half, and in the low the tiles that nobody has claimed. It orders no
/// memory: frames say when tiles are done. All zeros is a count that is not in use.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct TileCount(AtomicU64);

impl TileCount {
    /// Starts a new generation, unless the last has tiles left.
    pub fn open(&self, tiles: u32) -> Option<u32> {
        let next = |word: u64| ((word >> 32) as u32).wrapping_add(1);
        let open =
            |word| (word as u32 == 0).then(|| u64::from(next(word)) << 32 | u64::from(tiles));
        self.0.fetch_update(Relaxed, Relaxed, open).ok().map(next)
    }

    /// Claims `tiles`, or all that are left of `generation`. False if none was.
    pub fn claim(&self, generation: u32, tiles: u32) -> bool {
        let claim = |word: u64| {
            let left = if (word >> 32) as u32 == generation { word as u32 } else { 0 };
            (left > 0).then(|| word - u64::from(tiles.min(left)))
        };
        self.0.fetch_update(Relaxed, Relaxed, claim).is_ok()
    }
}
