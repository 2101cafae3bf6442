//! A binomial tree whose every subtree is a run of consecutive ranks, whichever rank is the root.
//!
//! The head of a run hands the half that it is not in to that half's first rank, and repeats with
//! its own half. So reductions keep rank order, and a subtree's blocks lie side by side.

use std::ops::Range;

use smallvec::SmallVec;

pub(super) struct Child {
    pub rank: usize,
    pub subtree: Range<usize>,
}

/// One rank's place in the tree.
pub(super) struct Tree {
    pub parent: Option<usize>,
    pub subtree: Range<usize>,
    /// The largest subtree first.
    pub children: SmallVec<[Child; 4]>,
}

impl Tree {
    pub fn new(rank: usize, size: usize, root: usize) -> Self {
        let mut tree = Self { parent: None, subtree: 0..size, children: SmallVec::new() };
        let (mut run, mut head) = (0..size, root);
        while run.len() > 1 {
            // The head keeps the larger half, since the other starts a round later.
            let middle = run.start + run.len().div_ceil(2);
            let (kept, given) = if head < middle {
                (run.start..middle, middle..run.end)
            } else {
                let middle = run.start + run.len() / 2;
                (middle..run.end, run.start..middle)
            };
            if rank == head {
                tree.children.push(Child { rank: given.start, subtree: given.clone() });
            } else if rank == given.start {
                (tree.parent, tree.subtree) = (Some(head), given.clone());
            }
            (head, run) = if given.contains(&rank) { (given.start, given) } else { (head, kept) };
        }
        tree
    }
}
