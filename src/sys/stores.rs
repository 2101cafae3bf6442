//! The choice among three kinds of store, by how long each has taken lately.

use std::cell::Cell;
use std::time::Instant;

/// A loser runs once in this many timed copies. At seven times the winner's cost, that adds 5% at most.
const REMATCH: u32 = 25;

/// What sets a copy apart from those that `memcpy` does well. Each role has its own winner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Another core reads its lines next.
    Publish,
    /// The same, for too few bytes to start the string instruction.
    PublishShort,
    /// Another core reads its lines next, and this one has just read them.
    Refill,
    /// Its ends are a few bytes apart modulo a page.
    Shift,
}

impl Role {
    /// One in this many copies is timed, since the clock costs as much as 2 KiB do. They are primes,
    /// so that no one place in a loop gets every timing.
    const fn timed_every(self) -> u32 {
        if matches!(self, Self::PublishShort) { 31 } else { 5 }
    }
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
    timed_copies: u32,
    /// How many copies come before the next that is timed.
    untimed_left: u32,
    winner: Stores,
}

thread_local! {
    /// By [`Role`].
    static TIMINGS: [Cell<Timings>; 4] = const { [const { Cell::new(Timings::START) }; 4] };
}

impl Timings {
    /// Vector stores start ahead, at about their true cost.
    const START: Self =
        Self { costs: [30, 40, 60], timed_copies: 0, untimed_left: 4, winner: Stores::Vector };

    /// The winner, and the two that take turns at a rematch.
    fn ranking(&self, role: Role) -> (Stores, [Stores; 2]) {
        use Stores::*;
        let [vector, string, streaming] = self.costs;
        let (cached, other) = if vector <= string { (Vector, String) } else { (String, Vector) };
        // Streaming slows the reader too, and keeps the lines in its cache, which slows a rematch.
        let beats_streaming = |cost: u32| cost / 3 <= streaming;
        match role {
            Role::Refill | Role::Shift => (cached, [other; 2]),
            Role::Publish if beats_streaming(vector.min(string)) => (cached, [other, Streaming]),
            Role::Publish => (Streaming, [String, Vector]),
            Role::PublishShort if beats_streaming(vector) => (Vector, [Streaming; 2]),
            Role::PublishShort => (Streaming, [Vector; 2]),
        }
    }

    /// Counts a copy, and tells its kind of store unless it is to be timed.
    #[inline(always)]
    fn untimed(&mut self) -> Option<Stores> {
        self.untimed_left = self.untimed_left.checked_sub(1)?;
        Some(self.winner)
    }

    /// Has `copy` use the winner, or now and then a loser, and learns from the cost that it tells.
    fn time(&mut self, role: Role, copy: impl FnOnce(Stores) -> u32) {
        self.timed_copies = self.timed_copies.wrapping_add(1);
        let (winner, losers) = self.ranking(role);
        let (round, turn) = (self.timed_copies / REMATCH, self.timed_copies % REMATCH);
        let stores = if turn == 0 { losers[(round as usize + 1) % 2] } else { winner };
        let known = self.costs[stores as usize];
        // One page fault or interrupt must not decide the choice, so a cost rises only by steps.
        self.costs[stores as usize] = copy(stores).min(known.saturating_add(known / 4 + 1));
        (self.winner, self.untimed_left) = (self.ranking(role).0, role.timed_every() - 1);
    }
}

/// Has `copy` write `len` bytes with the kind of store that this thread has found the fastest.
#[inline(never)]
pub(super) fn with_fastest(role: Role, len: usize, copy: impl FnOnce(Stores)) {
    let mut timings = TIMINGS.with(|all| all[role as usize].get());
    match timings.untimed() {
        Some(stores) => copy(stores),
        None => timings.time(role, |stores| {
            let start = Instant::now();
            copy(stores);
            let cost = start.elapsed().as_nanos() as u64 * 1024 / len as u64;
            cost.try_into().unwrap_or(u32::MAX)
        }),
    }
    TIMINGS.with(|all| all[role as usize].set(timings));
}

/// The kind of store that this thread has found the fastest in `role`.
#[inline]
pub(super) fn winner(role: Role) -> Stores {
    TIMINGS.with(|all| all[role as usize].get().winner)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many copies use each kind of store over `rematches`, when the kinds cost what `costs` says.
    fn uses(timings: &mut Timings, role: Role, rematches: u32, costs: [u32; 3]) -> [u32; 3] {
        let mut uses = [0; 3];
        for _ in 0..rematches * REMATCH * role.timed_every() {
            let mut copy = |stores: Stores| {
                uses[stores as usize] += 1;
                costs[stores as usize]
            };
            match timings.untimed() {
                Some(stores) => _ = copy(stores),
                None => timings.time(role, copy),
            }
        }
        uses
    }

    /// The winner's share of the copies over ten rematches.
    const fn most(role: Role) -> u32 {
        10 * (REMATCH * role.timed_every() - 1)
    }

    #[test]
    fn the_choice_follows_the_cores_apart_and_back() {
        let (mut timings, near, far) = (Timings::START, [33, 90, 60], [450, 450, 60]);
        let most = most(Role::Publish);
        let mut uses = |rematches, costs| uses(&mut timings, Role::Publish, rematches, costs);
        assert_eq!(uses(10, near), [most, 5, 5]);
        assert!(uses(1, far)[2] > most / 30);
        assert_eq!(uses(10, far), [5, 5, most]);
        uses(2, near);
        assert_eq!(uses(10, near), [most, 5, 5]);
    }

    #[test]
    fn short_copies_follow_the_cores_too_but_never_use_the_string_instruction() {
        let (mut timings, near, far) = (Timings::START, [33, 1, 60], [450, 1, 60]);
        let most = most(Role::PublishShort);
        let mut uses = |rematches, costs| uses(&mut timings, Role::PublishShort, rematches, costs);
        assert_eq!(uses(10, near), [most, 0, 10]);
        uses(1, far);
        assert_eq!(uses(10, far), [10, 0, most]);
        uses(1, near);
        assert_eq!(uses(10, near), [most, 0, 10]);
    }

    #[test]
    fn a_string_instruction_that_is_faster_is_found_and_kept() {
        let (mut timings, near, far) = (Timings::START, [28, 19, 26], [100, 25, 27]);
        uses(&mut timings, Role::Publish, 1, near);
        for costs in [near, far] {
            assert_eq!(uses(&mut timings, Role::Publish, 10, costs), [5, most(Role::Publish), 5]);
        }
    }

    #[test]
    fn lines_that_are_at_hand_are_never_streamed() {
        let (mut timings, costs) = (Timings::START, [450, 300, 1]);
        assert_eq!(uses(&mut timings, Role::Refill, 2, costs)[2], 0);
        assert_eq!(uses(&mut timings, Role::Refill, 10, costs), [10, most(Role::Refill), 0]);
    }

    #[test]
    fn one_slow_copy_changes_nothing() {
        let mut timings = Timings::START;
        timings.time(Role::Publish, |_| u32::MAX);
        assert_eq!(timings.winner, Stores::Vector);
    }
}
