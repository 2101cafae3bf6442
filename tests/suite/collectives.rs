//! Barrier, broadcast and the reductions, on every transport and kind of memory.

use unisono::Buffer;
use unisono::op::Sum;

use crate::job::everywhere;

#[test]
fn sums_are_right_at_every_length() {
    everywhere(3, async |world| {
        let (rank, size) = (world.rank(), world.size());
        for len in [0, 1, 5, 44, 45, 1024, 1025, 20_001, 100_003] {
            let mine = || (0..len).map(|at| at * size + rank);
            let expected: Vec<_> =
                (0..len).map(|at| at * size * size + size * (size - 1) / 2).collect();
            assert_eq!(world.iallreduce(mine().collect::<Vec<_>>(), Sum).await?, expected);
            assert_eq!(world.iallreduce(mine().collect::<Buffer<_>>(), Sum).await?, expected);
        }
        Ok(())
    });
}
