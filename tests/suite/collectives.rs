//! Barrier, broadcast and the reductions, on every transport and kind of memory.

mod communicators;
mod slices;
mod world;

use std::ops::{DerefMut, Range};

use unisono::op::{Average, Commutative, Located, MaxLoc, MinLoc, Or, Sum};
use unisono::{Algorithm, Buffer, Communicator, DataMut};

use crate::job::{Job, Outcome, Wiring, everywhere};
use crate::promises::Board;

/// In `u64`s: about a slot's inline payload, flat's limit, and several tiles and pieces.
const LENGTHS: [usize; 7] = [0, 1, 44, 45, 1024, 1025, 20_001];

trait Memory: DataMut<Element = u64> + DerefMut<Target = [u64]> + for<'a> From<&'a [u64]> {}
impl Memory for Vec<u64> {}
impl Memory for Buffer<u64> {}

/// Composes two maps `x → a·x + b`, with `a` in the high half. The order matters; brackets do not.
fn then(first: u64, second: u64) -> u64 {
    let [a, b, c, d] = [first >> 32, first, second >> 32, second].map(|half| half as u32);
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

/// The values of `ranks`, folded in order.
fn folded(ranks: Range<usize>, len: usize) -> Vec<u64> {
    let value = |rank, at| ((2 * (rank + at % 5) + 3) << 32 | (at + rank * rank)) as u64;
    (0..len).map(|at| ranks.clone().map(|rank| value(rank, at)).reduce(then).unwrap()).collect()
}

async fn owned_forms<M: Memory>(comm: &Communicator, len: usize) -> Outcome {
    let (rank, size, root) = (comm.rank(), comm.size(), len % comm.size());
    let (mine, all) = (folded(rank..rank + 1, len), folded(0..size, len));
    let (input, blank) = (|| M::from(&mine), |len| M::from(&vec![0; len]));
    let check = |call, found: M, expected: &[u64]| assert!(*found == *expected, "{call} of {len}");

    check("ibcast", comm.ibcast(input(), root).await?, &folded(root..root + 1, len));
    check("iallreduce", comm.iallreduce(input(), then).await?, &all);
    let (kept, output) = comm.iallreduce_into(input(), blank(len), then).await?;
    check("iallreduce_into's input", kept, &mine);
    check("iallreduce_into", output, &all);
    let at_root = if rank == root { &all } else { &mine };
    check("ireduce", comm.ireduce(input(), root, then).await?, at_root);
    let wanted = if rank == root { len } else { 0 };
    let (kept, output) = comm.ireduce_into(input(), blank(wanted), root, then).await?;
    check("ireduce_into's input", kept, &mine);
    check("ireduce_into", output, &all[..wanted]);
    check("iscan", comm.iscan(input(), then).await?, &folded(0..rank + 1, len));
    check("iexscan", comm.iexscan(input(), then).await?, &folded(0..rank.max(1), len));
    Ok(())
}

async fn plain_forms(comm: &Communicator, len: usize) -> Outcome {
    let (rank, size, root) = (comm.rank(), comm.size(), (len + 1) % comm.size());
    let mut slices = [(); 5].map(|()| folded(rank..rank + 1, len));
    let [bcast, allreduce, reduce, scan, exscan] = &mut slices;
    tokio::try_join!(
        comm.bcast(bcast, root),
        comm.allreduce(allreduce, then),
        comm.reduce(reduce, root, then),
        comm.scan(scan, then),
        comm.exscan(exscan, then),
    )?;
    let at_root = if rank == root { 0..size } else { rank..rank + 1 };
    let expected = [root..root + 1, 0..size, at_root, 0..rank + 1, 0..rank.max(1)];
    for (call, (slice, ranks)) in slices.iter().zip(expected).enumerate() {
        assert!(*slice == folded(ranks, len), "call {call} of {len}");
    }
    Ok(())
}

async fn every_form(comm: &Communicator) -> Outcome {
    for len in LENGTHS {
        plain_forms(comm, len).await?;
        for has_buffers in [true, false, comm.rank() != 1] {
            match has_buffers {
                true => owned_forms::<Buffer<u64>>(comm, len).await?,
                false => owned_forms::<Vec<u64>>(comm, len).await?,
            }
        }
    }
    Ok(())
}

#[test]
fn every_form_folds_in_rank_order() {
    for ranks in [1, 2, 5] {
        everywhere(ranks, async |world| every_form(world).await);
    }
}

#[test]
fn every_form_is_right_with_each_method_of_a_host() {
    Job::new(3).wiring(Wiring::Shm).run(async |world| {
        for method in [Algorithm::Flat, Algorithm::Staged, Algorithm::Direct] {
            let comm = world.with_algorithm(method);
            let mut sum = comm.iallreduce(Buffer::<u64>::zeroed(2000), Sum);
            (&mut sum).await?;
            assert_eq!(sum.algorithm(), Some(method));
            every_form(&comm).await?;
        }
        Ok(())
    });
}

#[test]
fn one_rank_with_private_memory_makes_all_stage() {
    Job::new(3).wiring(Wiring::Shm).run(async |world| {
        async fn method<M: Memory>(comm: &Communicator) -> unisono::Result<Option<Algorithm>> {
            let mut sum = comm.iallreduce(M::from(&vec![1; 100_000]), Sum);
            (&mut sum).await.map(|_| sum.algorithm())
        }
        assert_eq!(method::<Buffer<u64>>(world).await?, Some(Algorithm::Direct));
        let mixed = match world.rank() {
            2 => method::<Vec<u64>>(world).await?,
            _ => method::<Buffer<u64>>(world).await?,
        };
        assert_eq!(mixed, Some(Algorithm::Staged));
        Ok(())
    });
}

#[test]
fn sums_are_right_at_every_length() {
    everywhere(3, async |world| {
        let (rank, size) = (world.rank(), world.size());
        for len in LENGTHS.into_iter().chain([100_003]) {
            let mine = || (0..len).map(|at| at * size + rank);
            let expected: Vec<_> =
                (0..len).map(|at| at * size * size + size * (size - 1) / 2).collect();
            assert!(world.iallreduce(mine().collect::<Vec<_>>(), Sum).await? == expected);
            assert!(world.iallreduce(mine().collect::<Buffer<_>>(), Sum).await? == expected);
        }
        Ok(())
    });
}

/// An average must be divided once, and a piece must not cut an element of 12 bytes.
#[test]
fn operators_with_a_last_step_or_an_odd_element() {
    for ranks in [1, 4] {
        everywhere(ranks, async |world| {
            let (rank, size) = (world.rank(), world.size());
            for len in [1, 9001] {
                let mean = world.iallreduce(vec![2.0 * rank as f32; len], Average).await?;
                assert!(mean == vec![(size - 1) as f32; len]);
                let mean = world.iscan(vec![2.0 * rank as f32; len], Average).await?;
                assert!(mean == vec![rank as f32; len]);
                assert!(world.iallreduce(vec![6u8; len], Or).await? == vec![1; len]);
                let most = world.iallreduce(vec![rank; len], Commutative(usize::max)).await?;
                assert!(most == vec![size - 1; len]);

                let located = |rank, at| Located::new(((rank + at) % size) as f32, rank);
                let mine = || (0..len).map(|at| located(rank, at));
                let least = world.iallreduce(mine().collect::<Vec<_>>(), MinLoc).await?;
                let most = world.iallreduce(mine().collect::<Buffer<_>>(), MaxLoc).await?;
                for at in 0..len {
                    assert_eq!(least[at], located((size - at % size) % size, at));
                    assert_eq!(most[at], located(size - 1 - at % size, at));
                }
            }
            Ok(())
        });
    }
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_has_come() {
    for wiring in Wiring::ALL {
        Board::run(Job::new(5).wiring(wiring), async |world, board| {
            for last in 0..world.size() {
                if world.rank() == last {
                    std::thread::sleep(std::time::Duration::from_millis(20));
                    board.post(&last.to_string());
                }
                world.barrier().await?;
                assert!(board.has(&last.to_string()));
            }
            Ok(())
        });
    }
}

#[test]
fn a_large_element_fits_the_stack() {
    type Row = [f64; 2048];
    crate::job::Job::new(2).run(async |world| {
        let add = |left: Row, right: Row| std::array::from_fn(|at| left[at] + right[at]);
        assert_eq!(world.iallreduce(vec![[1.0; 2048]; 2], add).await?, [[2.0; 2048]; 2]);
        Ok(())
    });
}

#[test]
fn a_dup_that_fails_on_one_rank_leaves_no_twin_waiting() {
    crate::job::Job::new(2).run(async |world| {
        let parent = world.dup().await?;
        parent.barrier().await?;
        // Or the revocation could end rank 1's barrier.
        world.barrier().await?;
        if world.rank() == 0 {
            let dup = parent.dup();
            parent.revoke();
            drop(dup.await);
        } else if let Ok(twin) = parent.dup().await {
            // Rank 0 has dropped its own, or never got one.
            assert_eq!(twin.barrier().await.unwrap_err().kind(), unisono::ErrorKind::PeerLeft);
        }
        Ok(world.barrier().await?)
    });
}
