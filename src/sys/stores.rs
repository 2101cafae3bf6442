//! The choice between two kinds of store, by how long each has taken lately.

use std::cell::Cell;
use std::time::Instant;

/// The loser runs once in this many copies. At seven times the winner's cost, that adds 5%.
const REMATCH: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stores {
    Cached,
    Streaming,
}

#[derive(Clone, Copy)]
struct Timings {
    /// Nanoseconds for a kibibyte, by [`Stores`].
    costs: [u32; 2],
    copies: u32,
}

impl Timings {
    /// Cached stores start ahead, at about their true cost.
    const START: Self = Self { costs: [30, 60], copies: 0 };

    fn choose(&self) -> Stores {
        let [cached, streaming] = self.costs;
        // Streaming slows the reader too, and keeps the lines in its cache, which slows a rematch.
        let caching_wins = cached / 3 <= streaming;
        let is_rematch = self.copies % REMATCH == REMATCH - 1;
        if caching_wins != is_rematch { Stores::Cached } else { Stores::Streaming }
    }

    fn record(&mut self, stores: Stores, cost: u32) {
        let known = &mut self.costs[stores as usize];
        // One page fault or interrupt must not decide the choice, so a cost rises only by steps.
        *known = cost.min(known.saturating_add(*known / 4 + 1));
        self.copies = self.copies.wrapping_add(1);
    }
}

/// Has `copy` write `len` bytes with the kind of store that this thread has found the faster.
#[inline(never)]
pub(super) fn with_faster(len: usize, copy: impl FnOnce(Stores)) {
    thread_local!(static TIMINGS: Cell<Timings> = const { Cell::new(Timings::START) });
    let mut timings = TIMINGS.get();
    let (stores, start) = (timings.choose(), Instant::now());
    copy(stores);
    let cost = start.elapsed().as_nanos() as u64 * 1024 / len as u64;
    timings.record(stores, cost.try_into().unwrap_or(u32::MAX));
    TIMINGS.set(timings);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `copies` use cached stores, when the two kinds cost what `costs` says.
    fn cached(timings: &mut Timings, copies: u32, costs: [u32; 2]) -> u32 {
        let copy = |_| {
            let stores = timings.choose();
            timings.record(stores, costs[stores as usize]);
            u32::from(stores == Stores::Cached)
        };
        (0..copies).map(copy).sum()
    }

    #[test]
    fn the_choice_follows_the_cores_apart_and_back() {
        let (mut timings, near, far) = (Timings::START, [33, 60], [450, 60]);
        assert_eq!(cached(&mut timings, 10 * REMATCH, near), 10 * (REMATCH - 1));
        assert!(cached(&mut timings, REMATCH, far) < 12);
        assert_eq!(cached(&mut timings, 10 * REMATCH, far), 10);
        cached(&mut timings, REMATCH, near);
        assert_eq!(cached(&mut timings, REMATCH, near), REMATCH - 1);
    }

    #[test]
    fn one_slow_copy_changes_nothing() {
        let mut timings = Timings::START;
        timings.record(Stores::Cached, u32::MAX);
        assert_eq!(timings.choose(), Stores::Cached);
    }
}
