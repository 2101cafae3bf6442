//! A collective call with its types erased.

use std::sync::Arc;

use super::Original;
use crate::element::ElementType;
use crate::op::{OperatorCode, Reducer};
use crate::region::Region;
use crate::wire::{Kind, Signature};

/// One rank's arguments to a collective, already checked against each other.
///
/// With `p` ranks and blocks of `n` elements, the regions hold:
///
/// | kind | input | output |
/// |---|---|---|
/// | barrier | | |
/// | bcast | `n` | the input |
/// | allreduce, scan, exscan | `n` | `n`, perhaps the input; exscan leaves rank 0's alone |
/// | reduce | `n` | as allreduce at the root; elsewhere unused |
/// | reduce_scatter | `p·n`, or the sum of `counts.recv` | this rank's block |
/// | gather, allgather | `n` | `p·n`; gather's is empty away from the root |
/// | scatter | `p·n` at the root, else empty | `n` |
/// | alltoall | `p·n` | `p·n` |
/// | the `v` kinds | blocks end to end, by `counts.send` | likewise by `counts.recv` |
/// | neighbor_allgather | `n` | `n` for each source |
/// | neighbor_alltoall | `n` for each destination | `n` for each source |
///
/// Allgatherv and reduce_scatter need only `counts.recv`, which all ranks share. Gatherv needs
/// `counts.recv` and scatterv `counts.send`, at the root alone; elsewhere both may be empty. The
/// neighbour kinds need `counts.neighbors`, and neighbor_alltoallv a count for each of them too.
#[derive(Clone)]
pub(crate) struct Call {
    pub kind: Kind,
    /// 0 for a kind that has none.
    pub root: usize,
    pub element: ElementType,
    pub reducer: Option<Reducer>,
    pub input: Region,
    pub output: Region,
    pub counts: Option<Box<Counts>>,
    /// The slice that the input is a copy of, if [`partial_copy`](super::host::partial_copy) gave a way.
    pub original: Option<Arc<Original>>,
}

/// Block lengths in elements, by rank, where they are not all equal.
#[derive(Clone, Default)]
pub(crate) struct Counts {
    pub send: Vec<usize>,
    pub recv: Vec<usize>,
    pub neighbors: Neighbors,
}

/// Whom a neighbour collective's blocks come from and go to, one entry for each block.
///
/// A rank may be listed many times, and may list itself. `None` is no neighbour: its block keeps
/// its place, but is neither sent nor written.
#[derive(Clone, Debug, Default)]
pub(crate) struct Neighbors {
    pub sources: Vec<Option<usize>>,
    pub destinations: Vec<Option<usize>>,
    pub pairing: Pairing,
}

/// Which of several blocks between the same two ranks lands where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Pairing {
    /// The first sent is the first received.
    #[default]
    Graph,
    /// Both lists hold the lower and then the upper neighbour of each dimension. What is sent
    /// downwards arrives from above, even where those two are one rank.
    Grid,
}

impl Call {
    #[inline]
    pub fn new(kind: Kind, element: ElementType, input: Region, output: Region) -> Self {
        Self { kind, root: 0, element, reducer: None, input, output, counts: None, original: None }
    }

    #[inline]
    pub fn barrier() -> Self {
        Self::new(Kind::Barrier, ElementType::UNTYPED, Region::EMPTY, Region::EMPTY)
    }

    /// The operator of a kind that reduces.
    #[inline]
    pub fn operator(&self) -> Reducer {
        self.reducer.expect("a reduction has an operator")
    }

    /// Makes sure that the input holds all of its original.
    pub fn complete_input(&self) {
        self.original.iter().for_each(|original| original.copy_rest());
    }

    /// The longer of the input and the output, unless they are the library's own words.
    #[inline]
    pub fn users_bytes(&self) -> usize {
        if self.element == ElementType::UNTYPED {
            0
        } else {
            self.input.len().max(self.output.len())
        }
    }

    /// Whether operands must be folded in rank order.
    #[inline]
    pub fn is_ordered(&self) -> bool {
        self.reducer.is_some_and(|reducer| !reducer.is_commutative())
    }

    #[inline]
    pub fn signature(&self) -> Signature {
        let length = match (self.kind, &self.counts) {
            (Kind::ReduceScatter | Kind::Allgatherv, Some(counts)) => {
                Signature::digest(&counts.recv)
            }
            (Kind::NeighborAllgather, _) => (self.input.len() / self.element.size) as u64,
            (_, Some(_)) => 0,
            (Kind::Scatter, None) => (self.output.len() / self.element.size) as u64,
            (_, None) => (self.input.len() / self.element.size) as u64,
        };
        let operator = self.reducer.map_or(OperatorCode::NONE, |reducer| reducer.code);
        Signature::new(self.kind, self.root, self.element.code, operator, length)
    }
}
