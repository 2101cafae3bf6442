//! Virtual time, and the chance that orders whatever time leaves open.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::network::Message;

/// How long things take.
#[derive(Clone, Copy, Debug)]
pub(super) enum Timing {
    /// Any time at all, by chance.
    Erratic,
    /// As in the cost model, in ticks for a message, a byte sent and a byte worked on.
    Modelled { alpha: u64, beta: u64, gamma: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Arrive(Message),
    Wake(usize),
    Depart(Message),
}

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
pub(super) fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

pub(super) struct Clock {
    pub timing: Timing,
    now: u64,
    chance: u64,
    /// Each event under its time, in the high half of the key, and its precedence in the low.
    agenda: BinaryHeap<Reverse<(u128, Event)>>,
}

impl Clock {
    pub fn new(seed: u64, timing: Timing) -> Self {
        Self { timing, now: 0, chance: seed, agenda: BinaryHeap::new() }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    fn random(&mut self) -> u64 {
        self.chance = scramble(self.chance);
        self.chance
    }

    /// Mostly short, and now and then long enough for other ranks to get rounds ahead.
    fn erratic_delay(&mut self) -> u64 {
        (1 << (self.random() % 10)) - 1
    }

    pub fn time_to_send(&mut self, bytes: usize) -> u64 {
        match self.timing {
            Timing::Erratic => self.erratic_delay(),
            Timing::Modelled { alpha, beta, .. } => alpha + bytes as u64 * beta,
        }
    }

    pub fn time_to_work(&mut self, bytes: usize) -> u64 {
        match self.timing {
            // One pause in eight is enough to mix the ranks up.
            Timing::Erratic => match self.random() % 8 {
                0 => self.erratic_delay(),
                _ => 0,
            },
            Timing::Modelled { gamma, .. } => bytes as u64 * gamma,
        }
    }

    pub fn wake(&mut self, rank: usize) {
        self.schedule(self.now, Event::Wake(rank));
    }

    /// Within one instant, messages arrive, then ranks run, and then messages depart, oldest first.
    pub fn schedule(&mut self, time: u64, event: Event) {
        let precedence = match event {
            Event::Arrive(_) => 0,
            Event::Wake(_) => 1 << 32 | self.random() >> 32,
            Event::Depart(message) => 2 << 32 | message.seniority,
        };
        self.agenda.push(Reverse((u128::from(time) << 64 | u128::from(precedence), event)));
    }

    pub fn next(&mut self) -> Option<Event> {
        let Reverse((key, event)) = self.agenda.pop()?;
        self.now = (key >> 64) as u64;
        Some(event)
    }
}
