//! One simulated collective, and what a serial program says it should give.

use std::fmt::Debug;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use crate::collective::model::Shape;
use crate::collective::{Algorithm, Call, Counts, select};
use crate::element::{Element, ElementType};
use crate::op::{Combine, Reducer, Sum};
use crate::region::Region;
use crate::sim::clock::scramble;
use crate::sim::memory::wipe;
use crate::sim::rank::{Memory, Rank};
use crate::sim::{Outcome, Simulation};
use crate::wire::Kind::{self, *};

/// The ranks' kinds of memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum Lending {
    All(Memory),
    Mixed,
}

#[derive(Clone, Debug)]
pub(super) struct Case {
    pub job: Simulation,
    pub kind: Kind,
    pub forced: Option<Algorithm>,
    /// Elements in a vector or a block. Uneven blocks have up to twice as many.
    pub len: usize,
    pub root: usize,
    pub in_place: bool,
    pub uneven: bool,
    pub lending: Lending,
}

/// The product of upper triangular 2 × 2 matrices: associative, but not commutative. Their 12 bytes
/// divide no segment or slot.
fn matrix_product(left: [u32; 3], right: [u32; 3]) -> [u32; 3] {
    let corner = left[0].wrapping_mul(right[1]).wrapping_add(left[1].wrapping_mul(right[2]));
    [left[0].wrapping_mul(right[0]), corner, left[2].wrapping_mul(right[2])]
}

impl Case {
    /// The seed also picks the root, whether to work in place, and the form of a reduce-scatter.
    pub fn new(kind: Kind, forced: Option<Algorithm>, ranks: usize, len: usize, seed: u64) -> Self {
        let seed = scramble(seed ^ (ranks as u64) << 16 ^ (len as u64) << 32);
        let rooted = matches!(kind, Bcast | Reduce | Gather | Scatter | Gatherv | Scatterv);
        Self {
            job: Simulation::new(ranks, seed),
            kind,
            forced,
            len,
            root: if rooted { (seed >> 8) as usize % ranks } else { 0 },
            in_place: seed & 1 == 1,
            uneven: matches!(kind, Gatherv | Scatterv | Allgatherv | Alltoallv)
                || kind == ReduceScatter && seed & 2 == 2,
            lending: Lending::Mixed,
        }
    }

    pub fn ranks(&self) -> usize {
        self.job.placement.len()
    }

    pub fn reduces(&self) -> bool {
        matches!(self.kind, Reduce | Allreduce | ReduceScatter | Scan | Exscan)
    }

    /// Whether the forced algorithm is one made of messages that keeps rank order.
    pub fn keeps_order(&self) -> bool {
        let shape = Shape { ordered: true, ..Shape::of_vector(self.ranks(), 0.0) };
        self.forced.is_some_and(|forced| select::cost(forced, self.kind, &shape).is_some())
    }

    /// Checks the case with a sum of `u64`.
    pub fn check(&self) -> Outcome<Algorithm> {
        self.check_with(Sum, |random| random)
    }

    /// Checks the case with an operator that is not commutative.
    pub fn check_ordered(&self) -> Outcome<Algorithm> {
        // Odd diagonals keep long products from collapsing to zero.
        self.check_with(matrix_product, |x| [x as u32 | 1, (x >> 16) as u32, (x >> 32) as u32 | 1])
    }

    /// Checks every rank's output, and that all name the same algorithm.
    pub fn check_with<T: Element + Debug, O: Combine<T>>(
        &self,
        operator: O,
        value: fn(u64) -> T,
    ) -> Outcome<Algorithm> {
        let inputs = self.inputs(value);
        let Outcome { results, ticks, traffic } = self.run(&operator, &inputs);
        let expected = self.expected(&operator, &inputs);
        for (rank, ((algorithm, output), expected)) in results.iter().zip(&expected).enumerate() {
            let is_right = cast_slice::<T, u8>(output) == cast_slice::<T, u8>(expected);
            let [output, expected] = [output, expected].map(|all| &all[..all.len().min(8)]);
            assert!(is_right, "rank {rank} got {output:?}…, not {expected:?}…, in {self:?}");
            assert_eq!(*algorithm, results[0].0, "on rank {rank} in {self:?}");
        }
        let results = results.into_iter().map(|(algorithm, _)| algorithm).collect();
        Outcome { results, ticks, traffic }
    }

    pub fn inputs<T>(&self, value: fn(u64) -> T) -> Vec<Vec<T>> {
        let input = |rank: usize| {
            let first = scramble(self.job.seed ^ rank as u64);
            (0..self.input_len(rank) as u64).map(|index| value(scramble(first ^ index))).collect()
        };
        (0..self.ranks()).map(input).collect()
    }

    /// Each rank's algorithm and output, as it is at the moment that the rank returns.
    pub fn run<T: Element, O: Combine<T>>(
        &self,
        operator: &O,
        inputs: &[Vec<T>],
    ) -> Outcome<(Algorithm, Vec<T>)> {
        // SAFETY: the operator is borrowed for the whole simulation.
        let reducer = self.reduces().then(|| unsafe { Reducer::new::<T, O>(operator) });
        let outcome = self.job.run(async |rank| {
            let input: &[u8] = cast_slice(&inputs[rank.number]);
            let call = Call { reducer, ..self.call(rank, ElementType::of::<T>()) };
            call.input.write(input);
            let algorithm = rank.call(&call, self.forced).await?;

            let is_intact = call.input.read(|now| now == input);
            assert!(is_intact || call.input == call.output, "an input changed in {self:?}");
            let output = elements(call.output);
            wipe(call.input);
            wipe(call.output);
            Ok((algorithm, output))
        });
        outcome.unwrap_or_else(|failure| panic!("{failure:?}\nin {self:?}"))
    }

    /// One rank's arguments, but for the operator and the input's contents.
    pub fn call(&self, rank: &Rank, element: ElementType) -> Call {
        let (me, everyone) = (rank.number, 0..self.ranks());
        let allocate = |len: usize, which: u64| {
            let memory = match self.lending {
                Lending::All(memory) => memory,
                Lending::Mixed if scramble(self.job.seed ^ me as u64 ^ which << 32) & 3 == 0 => {
                    Memory::Private
                }
                Lending::Mixed => Memory::Shared,
            };
            rank.allocate(len * element.size, memory)
        };
        let input = allocate(self.input_len(me), 0);
        let output = match self.kind {
            Reduce | Gather | Gatherv if me != self.root => Region::EMPTY,
            Barrier | Bcast => input,
            // Rank 0's output is to be left alone, which shows best if it holds the input.
            Exscan if me == 0 => input,
            Reduce | Allreduce | Scan | Exscan if self.in_place => input,
            Reduce | Allreduce | Scan | Exscan => allocate(self.len, 1),
            ReduceScatter | Scatter | Scatterv => allocate(self.count(self.root, me), 1),
            _ => allocate(everyone.clone().map(|from| self.count(from, me)).sum(), 1),
        };
        let counts = self.uneven.then(|| {
            let send = everyone.clone().map(|to| self.count(me, to)).collect();
            let recv = everyone.map(|from| self.count(from, me)).collect();
            Box::new(match self.kind {
                Alltoallv => Counts { send, recv, ..Counts::default() },
                ReduceScatter => Counts { recv: send, ..Counts::default() },
                Gatherv | Scatterv if me != self.root => Counts::default(),
                Scatterv => Counts { send, ..Counts::default() },
                _ => Counts { recv, ..Counts::default() },
            })
        });
        Call { root: self.root, counts, ..Call::new(self.kind, element, input, output) }
    }

    /// The length of the block that goes `from` one rank `to` another.
    pub fn count(&self, from: usize, to: usize) -> usize {
        let key = match self.kind {
            _ if !self.uneven => return self.len,
            Gatherv | Allgatherv => from,
            Scatterv | ReduceScatter => to,
            _ => from << 16 | to,
        };
        // A third of the blocks are empty.
        let random = scramble(self.job.seed.wrapping_add(key as u64)) as usize;
        (random % (3 * self.len + 1)).saturating_sub(self.len)
    }

    fn input_len(&self, rank: usize) -> usize {
        match self.kind {
            Barrier => 0,
            Scatter | Scatterv if rank != self.root => 0,
            Scatter | Scatterv | ReduceScatter | Alltoall | Alltoallv => {
                (0..self.ranks()).map(|to| self.count(rank, to)).sum()
            }
            _ => self.count(rank, rank),
        }
    }

    /// `vector`, which is rank `from`'s, cut into a block for each rank.
    fn split<T: Clone>(&self, from: usize, mut vector: &[T]) -> Vec<Vec<T>> {
        let mut next = |to| vector.split_off(..self.count(from, to)).unwrap().to_vec();
        (0..self.ranks()).map(&mut next).collect()
    }

    fn expected<T: Element, O: Combine<T>>(&self, operator: &O, inputs: &[Vec<T>]) -> Vec<Vec<T>> {
        let ranks = self.ranks();
        let folds = |wanted| prefix_folds(operator, inputs, wanted);
        let total = || folds(ranks..ranks + 1).remove(0);
        let at_root = |output| {
            let mut outputs = vec![Vec::new(); ranks];
            outputs[self.root] = output;
            outputs
        };
        match self.kind {
            Barrier | Bcast => vec![inputs[self.root].clone(); ranks],
            Reduce => at_root(total()),
            Allreduce => vec![total(); ranks],
            ReduceScatter => self.split(0, &total()),
            Scan => folds(1..ranks + 1),
            Exscan => [inputs[0].clone()].into_iter().chain(folds(1..ranks)).collect(),
            Gather | Gatherv => at_root(inputs.concat()),
            Scatter | Scatterv => self.split(self.root, &inputs[self.root]),
            Allgather | Allgatherv => vec![inputs.concat(); ranks],
            _ => {
                let mut outputs = vec![Vec::new(); ranks];
                for (from, input) in inputs.iter().enumerate() {
                    outputs
                        .iter_mut()
                        .zip(self.split(from, input))
                        .for_each(|(all, block)| all.extend(block));
                }
                outputs
            }
        }
    }
}

/// The finished fold of the first `k` inputs, for each `k` that is `wanted`.
fn prefix_folds<T: Element, O: Combine<T>>(
    operator: &O,
    inputs: &[Vec<T>],
    wanted: Range<usize>,
) -> Vec<Vec<T>> {
    let mut partial: Vec<_> = inputs[0].iter().map(|&value| O::widen(value)).collect();
    let mut folds = Vec::new();
    for count in 1..wanted.end {
        if count > 1 {
            for (sum, &value) in partial.iter_mut().zip(&inputs[count - 1]) {
                *sum = operator.combine(*sum, O::widen(value));
            }
        }
        if wanted.contains(&count) {
            folds.push(partial.iter().map(|&sum| O::narrow(O::finish(sum, count))).collect());
        }
    }
    folds
}

pub(super) fn elements<T: Element>(region: Region) -> Vec<T> {
    let mut elements = vec![T::zeroed(); region.len() / size_of::<T>()];
    region.read(|bytes| cast_slice_mut(&mut elements).copy_from_slice(bytes));
    elements
}
