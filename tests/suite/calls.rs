//! Any call on any kind of memory, and what a serial computation says that it gives.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::task::{Context, Waker};

use futures_util::future::{LocalBoxFuture, ready};
use futures_util::{FutureExt, TryFutureExt};
use unisono::op::{Operator, Sum};
use unisono::{Buffer, Communicator, Data, DataMut, Parts, Result};

macro_rules! listed {
    ($(#[$doc:meta])* $name:ident: $($(#[$about:meta])* $variant:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum $name { $($(#[$about])* $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }
    };
}

listed! {
    Call: Barrier Bcast Reduce Allreduce Scan Exscan ReduceScatter ReduceScatterBlock
    Gather Scatter Allgather Alltoall Gatherv Scatterv Allgatherv Alltoallv Sendrecv
    /// `scatter`, which does not pair with `iscatter`.
    ScatterSlice
}

listed! {
    /// How a rank passes its data. Ranks need not agree on it.
    Form: Slice Vec Buffer ArcToBuffer BufferToBox
}

/// What all the ranks agree on.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub call: Call,
    pub len: usize,
    pub root: usize,
    /// Whether a reduction's operator is [`compose`], rather than `Sum`.
    pub is_ordered: bool,
    pub salt: u64,
}

/// A call that has started, and gives its result as [`Case::expected`] does.
pub type Started = LocalBoxFuture<'static, Result<Vec<u64>>>;

/// SplitMix64's output function.
pub fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Composes two maps `x -> a·x + b` on `u32`, which is associative but not commutative.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| (map >> 32, map & 0xffff_ffff));
    (a * c) << 32 | (b * c + d) & 0xffff_ffff
}

/// The counts, and then the elements.
fn flatten(parts: Parts<u64>) -> Vec<u64> {
    parts.counts().iter().map(|&count| count as u64).chain(parts.iter().copied()).collect()
}

/// The same of an output that was lent, and has room to spare.
fn counted<I, O: Deref<Target = [u64]>>((_, output, counts): (I, O, Vec<usize>)) -> Vec<u64> {
    let (filled, spare) = output.split_at(counts.iter().sum());
    assert_eq!(spare, vec![7; counts.len()]);
    counts.iter().map(|&count| count as u64).chain(filled.iter().copied()).collect()
}

fn second<I, O: Deref<Target = [u64]>>((_, output): (I, O)) -> Vec<u64> {
    output.to_vec()
}

fn giving<T>(
    request: impl Future<Output = Result<T>> + 'static,
    result: impl FnOnce(T) -> Vec<u64> + 'static,
) -> Started {
    request.map_ok(result).boxed_local()
}

impl Case {
    /// The length of the block that goes from one rank to another.
    fn count(self, from: usize, to: usize) -> usize {
        let uneven = |rank: usize| (rank + self.root) % 3 * self.len;
        match self.call {
            Call::Barrier => 0,
            Call::Gatherv | Call::Allgatherv => uneven(from),
            Call::Scatterv | Call::ReduceScatter => uneven(to),
            Call::Alltoallv => uneven(from + 2 * to),
            _ => self.len,
        }
    }

    fn is_addressed(self) -> bool {
        use Call::*;
        matches!(self.call, ReduceScatter | ReduceScatterBlock | Alltoall | Alltoallv)
            || matches!(self.call, Scatter | ScatterSlice | Scatterv)
    }

    fn block(self, from: usize, to: usize) -> Vec<u64> {
        let lane = if self.is_addressed() { to } else { 0 };
        let first = mix(self.salt ^ (from << 16 | lane) as u64);
        // The factor of the map is odd, so that no composition forgets an operand.
        (0..self.count(from, to) as u64).map(|at| mix(first.wrapping_add(at)) | 1 << 32).collect()
    }

    /// The input of `comm`'s rank, and the lengths of its blocks.
    fn input(self, comm: &Communicator) -> (Vec<u64>, Vec<usize>) {
        let is_scatter = matches!(self.call, Call::Scatter | Call::ScatterSlice | Call::Scatterv);
        let lanes = match self.is_addressed() {
            true if is_scatter && comm.rank() != self.root => 0,
            true => comm.size(),
            false => 1,
        };
        let blocks: Vec<_> = (0..lanes).map(|to| self.block(comm.rank(), to)).collect();
        (blocks.concat(), blocks.iter().map(Vec::len).collect())
    }

    pub fn expected(self, comm: &Communicator) -> Vec<u64> {
        use Call::*;
        let (rank, size) = (comm.rank(), comm.size());
        let blocks = |from: Range<usize>| from.map(|from| self.block(from, rank));
        let combine = if self.is_ordered { compose } else { u64::wrapping_add };
        let fold = |from| {
            let zip = |left: Vec<u64>, right| {
                left.into_iter().zip(right).map(|(a, b)| combine(a, b)).collect()
            };
            blocks(from).reduce(zip).unwrap()
        };
        match self.call {
            Barrier => Vec::new(),
            Gather | Gatherv if rank != self.root => Vec::new(),
            Reduce if rank != self.root => self.block(rank, rank),
            Bcast | Scatter | ScatterSlice | Scatterv => self.block(self.root, rank),
            Sendrecv => self.block((rank + size - 1) % size, rank),
            Reduce | Allreduce | ReduceScatter | ReduceScatterBlock => fold(0..size),
            Scan => fold(0..rank + 1),
            Exscan => fold(0..rank.max(1)),
            Gather | Allgather | Alltoall => blocks(0..size).flatten().collect(),
            Gatherv | Allgatherv | Alltoallv => {
                let counts = (0..size).map(|from| self.count(from, rank) as u64);
                counts.chain(blocks(0..size).flatten()).collect()
            }
        }
    }

    pub fn start(self, comm: &Communicator, form: Form) -> Started {
        match self.is_ordered {
            true => self.start_with(comm, form, compose),
            false => self.start_with(comm, form, Sum),
        }
    }

    fn start_with(self, comm: &Communicator, form: Form, op: impl Operator<u64>) -> Started {
        match form {
            _ if self.call == Call::ScatterSlice => self.copy(comm, op),
            Form::Slice if self.call != Call::Scatter => self.copy(comm, op),
            Form::Slice | Form::Vec => self.lend::<Vec<_>, Vec<_>>(comm, op),
            Form::Buffer => self.lend::<Buffer<_>, Buffer<_>>(comm, op),
            Form::ArcToBuffer => self.lend::<Arc<[_]>, Buffer<_>>(comm, op),
            Form::BufferToBox => self.lend::<Buffer<_>, Box<[_]>>(comm, op),
        }
    }

    fn copy(self, comm: &Communicator, op: impl Operator<u64>) -> Started {
        let (Self { root, .. }, (data, counts)) = (self, self.input(comm));
        let (to, from) = ring(comm);
        let all = |buffer: Buffer<u64>| buffer.to_vec();
        match self.call {
            Call::Barrier => giving(comm.barrier(), |()| Vec::new()),
            Call::ReduceScatter => giving(comm.reduce_scatter(&data, &counts, op), all),
            // Equal counts must pair with the block form.
            Call::ReduceScatterBlock if comm.rank() % 2 == 1 => {
                giving(comm.reduce_scatter(&data, &counts, op), all)
            }
            Call::ReduceScatterBlock => giving(comm.reduce_scatter_block(&data, op), all),
            Call::Gather => {
                giving(comm.gather(&data, root), move |got| got.map_or(Vec::new(), all))
            }
            Call::ScatterSlice => giving(comm.scatter(&data, root), all),
            Call::Allgather => giving(comm.allgather(&data), all),
            Call::Alltoall => giving(comm.alltoall(&data), all),
            Call::Gatherv => {
                giving(comm.gatherv(&data, root), |got| got.map_or(Vec::new(), flatten))
            }
            Call::Scatterv => giving(comm.scatterv(&data, &counts, root), all),
            Call::Allgatherv => giving(comm.allgatherv(&data), flatten),
            Call::Alltoallv => giving(comm.alltoallv(&data, &counts), flatten),
            Call::Sendrecv => {
                giving(comm.sendrecv(&data, to, self.salt, from, self.salt), move |(got, _)| {
                    all(got)
                })
            }
            _ => self.borrow(comm.clone(), data, op),
        }
    }

    fn borrow(self, comm: Communicator, mut data: Vec<u64>, op: impl Operator<u64>) -> Started {
        let mut owner = Box::pin(async move {
            let borrowed = match self.call {
                Call::Bcast => comm.bcast(&mut data, self.root),
                Call::Reduce => comm.reduce(&mut data, self.root, op),
                Call::Allreduce => comm.allreduce(&mut data, op),
                Call::Scan => comm.scan(&mut data, op),
                Call::Exscan => comm.exscan(&mut data, op),
                call => unreachable!("{call:?} borrows nothing"),
            };
            borrowed.await.map(|()| data)
        });
        // The call is inside the block that owns its slice, so only a poll makes it.
        match owner.poll_unpin(&mut Context::from_waker(Waker::noop())) {
            std::task::Poll::Ready(result) => ready(result).boxed_local(),
            std::task::Poll::Pending => owner,
        }
    }

    fn lend<I, O>(self, comm: &Communicator, op: impl Operator<u64>) -> Started
    where
        I: Data<Element = u64> + FromIterator<u64>,
        O: DataMut<Element = u64> + FromIterator<u64> + Deref<Target = [u64]>,
    {
        let (Self { root, .. }, (data, counts)) = (self, self.input(comm));
        let (to, from) = ring(comm);
        let (input, in_place) = (I::from_iter(data.clone()), O::from_iter(data));
        let output = O::from_iter(vec![7; self.expected(comm).len()]);
        let all = |data: O| data.to_vec();
        match self.call {
            Call::Barrier => giving(comm.barrier(), |()| Vec::new()),
            Call::Bcast => giving(comm.ibcast(in_place, root), all),
            Call::Reduce if comm.rank() == root && self.salt % 2 == 1 => {
                giving(comm.ireduce_into(input, output, root, op), second)
            }
            Call::Reduce => giving(comm.ireduce(in_place, root, op), all),
            Call::Allreduce if comm.rank() % 2 == 1 => {
                giving(comm.iallreduce_into(input, output, op), second)
            }
            Call::Allreduce => giving(comm.iallreduce(in_place, op), all),
            Call::Scan => giving(comm.iscan(in_place, op), all),
            Call::Exscan => giving(comm.iexscan(in_place, op), all),
            Call::ReduceScatter => giving(comm.ireduce_scatter(input, output, &counts, op), second),
            Call::ReduceScatterBlock => {
                giving(comm.ireduce_scatter_block(input, output, op), second)
            }
            Call::Gather => giving(comm.igather(input, output, root), second),
            Call::Scatter | Call::ScatterSlice => {
                giving(comm.iscatter(input, output, root), second)
            }
            Call::Allgather => giving(comm.iallgather(input, output), second),
            Call::Alltoall => giving(comm.ialltoall(input, output), second),
            Call::Gatherv => giving(comm.igatherv(input, output, root), counted),
            Call::Scatterv => {
                let scatter = comm.iscatterv(input, output, &counts, root);
                giving(scatter, |(_, got, count)| got[..count].to_vec())
            }
            Call::Allgatherv => giving(comm.iallgatherv(input, output), counted),
            Call::Alltoallv => giving(comm.ialltoallv(input, output, &counts), counted),
            Call::Sendrecv => giving(
                comm.isendrecv(input, output, to, self.salt, from, self.salt),
                move |(_, got, _)| all(got),
            ),
        }
    }
}

/// The next rank and the previous one.
fn ring(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}
