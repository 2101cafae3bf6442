//! The choice among three kinds of store, by how long each has taken lately.

use std::cell::Cell;
use std::time::Instant;

/// One in this many copies is timed, since the clock costs as much as 2 KiB do.
const TIMED: u32 = 5;
/// A loser runs once in this many copies. At seven times the winner's cost, that adds 5%.
const REMATCH: u32 = 25 * TIMED;

/// What sets a copy apart from those that `memcpy` does well. Each role has its own winner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Another core reads its lines next.
    Publish,
    /// The same, and this core has just read them.
    Refill,
    /// Its ends are a few bytes apart modulo a page.
    Shift,
}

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

    fn choose(&self, role: Role) -> Stores {
        use Stores::*;
        let [vector, string, streaming] = self.costs;
        let (cached, other) = if vector <= string { (Vector, String) } else { (String, Vector) };
        let (winner, losers) = match role {
            Role::Refill | Role::Shift => (cached, [other; 2]),
            // Streaming slows the reader too, and keeps the lines in its cache, which slows a rematch.
            Role::Publish if vector.min(string) / 3 <= streaming => (cached, [other, Streaming]),
            Role::Publish => (Streaming, [String, Vector]),
        };
        let (round, copy) = (self.copies / REMATCH, self.copies % REMATCH);
        if copy == REMATCH - 1 { losers[round as usize % 2] } else { winner }
    }

    /// Counts a copy, and tells whether to time it.
    fn count(&mut self) -> bool {
        self.copies = self.copies.wrapping_add(1);
        self.copies.is_multiple_of(TIMED)
    }

    fn record(&mut self, stores: Stores, cost: u32) {
        let known = &mut self.costs[stores as usize];
        // One page fault or interrupt must not decide the choice, so a cost rises only by steps.
        *known = cost.min(known.saturating_add(*known / 4 + 1));
    }
}

/// Has `copy` write `len` bytes with the kind of store that this thread has found the fastest.
#[inline(never)]
pub(super) fn with_fastest(role: Role, len: usize, copy: impl FnOnce(Stores)) {
    thread_local!(static TIMINGS: [Cell<Timings>; 3] = const { [const { Cell::new(Timings::START) }; 3] });
    let mut timings = TIMINGS.with(|all| all[role as usize].get());
    let stores = timings.choose(role);
    let start = timings.count().then(Instant::now);
    copy(stores);
    if let Some(start) = start {
        let cost = start.elapsed().as_nanos() as u64 * 1024 / len as u64;
        timings.record(stores, cost.try_into().unwrap_or(u32::MAX));
    }
    TIMINGS.with(|all| all[role as usize].set(timings));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `copies` use each kind of store, when the kinds cost what `costs` says.
    fn uses(timings: &mut Timings, role: Role, copies: u32, costs: [u32; 3]) -> [u32; 3] {
        let mut uses = [0; 3];
        for _ in 0..copies {
            let stores = timings.choose(role);
            if timings.count() {
                timings.record(stores, costs[stores as usize]);
            }
            uses[stores as usize] += 1;
        }
        uses
    }

    const MOST: u32 = 10 * (REMATCH - 1);

    #[test]
    fn the_choice_follows_the_cores_apart_and_back() {
        let (mut timings, near, far) = (Timings::START, [33, 90, 60], [450, 450, 60]);
        let mut uses = |rounds, costs| uses(&mut timings, Role::Publish, rounds * REMATCH, costs);
        assert_eq!(uses(10, near), [MOST, 5, 5]);
        assert!(uses(1, far)[2] > REMATCH / 3);
        assert_eq!(uses(10, far), [5, 5, MOST]);
        uses(2, near);
        assert_eq!(uses(10, near), [MOST, 5, 5]);
    }

    #[test]
    fn a_string_instruction_that_is_faster_is_found_and_kept() {
        let (mut timings, near, far) = (Timings::START, [28, 19, 26], [100, 25, 27]);
        uses(&mut timings, Role::Publish, REMATCH, near);
        for costs in [near, far] {
            assert_eq!(uses(&mut timings, Role::Publish, 10 * REMATCH, costs), [5, MOST, 5]);
        }
    }

    #[test]
    fn lines_that_are_at_hand_are_never_streamed() {
        let (mut timings, costs) = (Timings::START, [450, 300, 1]);
        assert_eq!(uses(&mut timings, Role::Refill, 2 * REMATCH, costs)[2], 0);
        assert_eq!(uses(&mut timings, Role::Refill, 10 * REMATCH, costs), [10, MOST, 0]);
    }

    #[test]
    fn one_slow_copy_changes_nothing() {
        let mut timings = Timings::START;
        timings.record(Stores::Vector, u32::MAX);
        assert_eq!(timings.choose(Role::Publish), Stores::Vector);
    }
}
