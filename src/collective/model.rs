//! The α/β/γ model of what an algorithm costs (Hockney, 1994; Chan et al., 2007).
//!
//! A rank sends one message and receives one at a time. A message of `n` bytes takes `α + nβ`, and
//! copying or reducing them takes `nγ`. The model uses only exactly rounded arithmetic, so ranks on
//! different processors reach the same choice.

use std::ops::Add;

/// Seconds to copy or reduce a byte.
const GAMMA: f64 = 1.0 / 10e9;

/// What messages cost, in seconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Network {
    pub alpha: f64,
    pub beta: f64,
}

impl Network {
    pub const SHARED_MEMORY: Self = Self { alpha: 0.3e-6, beta: 1.0 / 10e9 };
    pub const QUIC: Self = Self { alpha: 15e-6, beta: 1.0 / 1.5e9 };

    /// The network as `ranks` ranks see it that are spread over `hosts`, and share their links.
    pub fn joining(ranks: usize, hosts: usize) -> Self {
        match hosts {
            1 => Self::SHARED_MEMORY,
            _ => Self { beta: Self::QUIC.beta * ranks as f64 / hosts as f64, ..Self::QUIC },
        }
    }

    pub fn seconds(self, cost: Cost) -> f64 {
        cost.rounds * self.alpha + cost.bytes * self.beta + cost.work * GAMMA
    }
}

/// The coefficients of α, β and γ along an algorithm's longest path.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub rounds: f64,
    pub bytes: f64,
    pub work: f64,
}

impl Cost {
    /// `rounds` messages that carry `bytes` in all.
    pub fn moving(rounds: f64, bytes: f64) -> Self {
        Self { rounds, bytes, work: 0.0 }
    }

    /// The same, with each byte reduced on arrival.
    pub fn reducing(rounds: f64, bytes: f64) -> Self {
        Self { rounds, bytes, work: bytes }
    }

    pub fn local(work: f64) -> Self {
        Self { work, ..Self::default() }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, next: Self) -> Self {
        Self {
            rounds: self.rounds + next.rounds,
            bytes: self.bytes + next.bytes,
            work: self.work + next.work,
        }
    }
}

/// All that a choice of algorithm may depend on. Every rank of a call sees the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub ranks: usize,
    /// The bytes of the whole vector: all blocks together.
    pub total: f64,
    /// The bytes of the largest block, or a `p`th of a vector that has no blocks.
    pub block: f64,
    /// Whether operands must be folded in rank order.
    pub ordered: bool,
}

impl Shape {
    pub fn of_vector(ranks: usize, total: f64) -> Self {
        Self { ranks, total, block: total / ranks as f64, ordered: false }
    }

    pub fn of_blocks(ranks: usize, block: f64) -> Self {
        Self { ranks, total: block * ranks as f64, block, ordered: false }
    }

    /// `p − 1`
    pub fn others(&self) -> f64 {
        (self.ranks - 1) as f64
    }

    /// `⌈log₂ p⌉`
    pub fn depth(&self) -> f64 {
        f64::from(usize::BITS - (self.ranks - 1).leading_zeros())
    }

    /// The most bytes in `⌈log₂ p⌉` messages that hold `blocks` blocks in all, none of them twice
    /// in one message.
    pub fn in_doubling_messages(&self, blocks: f64) -> f64 {
        (blocks * self.block).min(self.depth() * self.total)
    }
}
