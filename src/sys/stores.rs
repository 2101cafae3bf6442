//! The choice among three kinds of store, by how long each has taken lately.

use std::cell::Cell;
use std::time::Instant;

/// A loser runs once in this many copies. At seven times the winner's cost, that adds 5%.
const REMATCH: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stores {
    Vector,
    /// Those of the string instruction, which some CPUs make without first reading the line.
    String,
    /// Past the caches.
    Streaming,
}

#[derive(Clone, Copy)]
struct Timings {
    /// Nanoseconds for a kibibyte, by [`Stores`].
    costs: [u32; 3],
    copies: u32,
}

impl Timings {
    /// Vector stores start ahead, at about their true cost.
    const START: Self = Self { costs: [30, 40, 60], copies: 0 };

    fn choose(&self) -> Stores {
        use Stores::*;
        let [vector, string, streaming] = self.costs;
        // Streaming slows the reader too, and keeps the lines in its cache, which slows a rematch.
        let (winner, losers) = match vector.min(string) / 3 <= streaming {
            true if vector <= string => (Vector, [String, Streaming]),
            true => (String, [Vector, Streaming]),
            false => (Streaming, [String, Vector]),
        };
        let (round, copy) = (self.copies / REMATCH, self.copies % REMATCH);
        if copy == REMATCH - 1 { losers[round as usize % 2] } else { winner }
    }

    fn record(&mut self, stores: Stores, cost: u32) {
        let known = &mut self.costs[stores as usize];
        // One page fault or interrupt must not decide the choice, so a cost rises only by steps.
        *known = cost.min(known.saturating_add(*known / 4 + 1));
        self.copies = self.copies.wrapping_add(1);
    }
}

/// Has `copy` write `len` bytes with the kind of store that this thread has found the fastest.
#[inline(never)]
pub(super) fn with_fastest(len: usize, copy: impl FnOnce(Stores)) {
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

    /// How many of `copies` use each kind of store, when the kinds cost what `costs` says.
    fn uses(timings: &mut Timings, copies: u32, costs: [u32; 3]) -> [u32; 3] {
        let mut uses = [0; 3];
        for _ in 0..copies {
            let stores = timings.choose();
            timings.record(stores, costs[stores as usize]);
            uses[stores as usize] += 1;
        }
        uses
    }

    #[test]
    fn the_choice_follows_the_cores_apart_and_back() {
        let (mut timings, near, far) = (Timings::START, [33, 90, 60], [450, 450, 60]);
        let most = 10 * (REMATCH - 1);
        assert_eq!(uses(&mut timings, 10 * REMATCH, near), [most, 5, 5]);
        assert!(uses(&mut timings, REMATCH, far)[2] > REMATCH - 20);
        assert_eq!(uses(&mut timings, 10 * REMATCH, far), [5, 5, most]);
        uses(&mut timings, 2 * REMATCH, near);
        assert_eq!(uses(&mut timings, 10 * REMATCH, near), [most, 5, 5]);
    }

    #[test]
    fn a_string_instruction_that_is_faster_is_found_and_kept() {
        let (mut timings, near, far) = (Timings::START, [28, 19, 26], [100, 25, 27]);
        uses(&mut timings, REMATCH, near);
        for costs in [near, far] {
            assert_eq!(uses(&mut timings, 10 * REMATCH, costs), [5, 10 * (REMATCH - 1), 5]);
        }
    }

    #[test]
    fn one_slow_copy_changes_nothing() {
        let mut timings = Timings::START;
        timings.record(Stores::Vector, u32::MAX);
        assert_eq!(timings.choose(), Stores::Vector);
    }
}
