//! What each operation does, in what order, and what it refuses.

use std::fmt::Debug;

use half::f16;
use unisono::op::{And, BitAnd, BitOr, BitXor, Max, Min, NoOp, Or, Product, Replace, Sum, Xor};
use unisono::{Atomic, AtomicOperator, Buffer, ErrorKind, World};

use super::{TARGET, mixed};
use crate::job::{Job, Outcome, Wiring, everywhere};

#[test]
fn parts_differ_in_length_and_hold_any_element() {
    everywhere(3, async |world| {
        let len_of = |rank: usize| [0, 5, 100_003][rank];
        let window = world.win_allocate::<[u8; 3]>(len_of(world.rank())).await?;
        let pattern =
            |rank| (0..len_of(rank)).map(|at| [at as u8, (at >> 8) as u8, (at >> 16) as u8]);
        let right = (world.rank() + 1) % 3;
        assert_eq!(window.len_of(right)?, len_of(right));
        assert!(window.get(len_of(right), right, 0).await?.iter().all(|&it| it == [0; 3]));
        let mut rest: Buffer<_> = pattern(right).collect();
        let first = rest.split_to(rest.len().min(3));
        drop(window.put(&first, right, 0));
        drop(window.iput(rest, right, first.len()));
        window.fence().await?;
        for rank in 0..3 {
            let found = window.iget(vec![[9; 3]; len_of(rank)], rank, 0).await?;
            assert!(found.into_iter().eq(pattern(rank)));
        }
        Ok(window.free().await?)
    });
}

/// Checks that `op` turns `old` into `new`, by each call, between neighbours that it leaves alone.
async fn turns<T: Atomic + PartialEq + Debug>(
    world: &World,
    op: impl AtomicOperator<T> + Copy,
    [old, operand, new]: [T; 3],
) -> Outcome {
    let window = world.win_allocate::<T>(18).await?;
    let at = 6 * world.rank();
    window.put(&[old; 6], TARGET, at).await?;
    assert_eq!(window.fetch_and_op(operand, TARGET, at + 1, op).await?, old);
    assert_eq!(window.get_accumulate(&[operand; 2], TARGET, at + 2, op).await?, [old; 2]);
    window.accumulate(&[operand], TARGET, at + 4, op).await?;
    assert_eq!(window.get(6, TARGET, at).await?, [old, new, new, new, new, old]);
    Ok(window.free().await?)
}

#[test]
fn every_operator_gives_its_value_on_every_path() {
    mixed(3).run(async |world| {
        turns(world, Sum, [200u8, 100, 44]).await?;
        turns(world, Sum, [-1i16, 3, 2]).await?;
        turns(world, Sum, [5i64, -7, -2]).await?;
        turns(world, Sum, [1.5, 0.25, 1.75].map(f16::from_f32)).await?;
        turns(world, Product, [-3i32, 5, -15]).await?;
        turns(world, Product, [1.5f64, -2.0, -3.0]).await?;
        turns(world, Min, [1i8, -1, -1]).await?;
        turns(world, Min, [-1.0f32, -2.0, -2.0]).await?;
        turns(world, Max, [1u32, u32::MAX, u32::MAX]).await?;
        turns(world, Max, [-4isize, 3, 3]).await?;
        turns(world, BitAnd, [12u16, 10, 8]).await?;
        turns(world, BitOr, [12u64, 10, 14]).await?;
        turns(world, BitXor, [12i8, -1, -13]).await?;
        turns(world, And, [4u8, 2, 1]).await?;
        turns(world, Or, [0i32, -5, 1]).await?;
        turns(world, Xor, [4usize, 2, 0]).await?;
        turns(world, Replace, [1.0f32, 2.0, 2.0]).await?;
        turns(world, Replace, [1u64, 2, 2]).await?;
        turns(world, NoOp, [1.0f64, 2.0, 1.0]).await
    });
}

#[test]
fn operations_that_nobody_awaits_apply_in_call_order() {
    everywhere(2, async |world| {
        const LEN: usize = 300_000;
        let (window, other) = (world.win_allocate::<u64>(LEN).await?, 1 - world.rank());
        drop(window.put(&vec![1; LEN], other, 0));
        let ones = window.get(LEN, other, 0);
        let mut expected = 1u64;
        for step in 0..2000 {
            drop(window.accumulate(&[3], other, LEN - 1, Product));
            drop(window.fetch_and_op(step, other, LEN - 1, Sum));
            expected = expected.wrapping_mul(3).wrapping_add(step);
        }
        let mut swap = window.compare_and_swap(expected, 7, other, LEN - 1);
        let before = window.get_accumulate(&vec![2; LEN], other, 0, Sum);
        window.flush(other).await?;
        assert!(swap.test());
        assert_eq!(swap.await?, expected);
        assert!(ones.await?.iter().all(|&value| value == 1));
        assert_eq!(before.await?[LEN - 2..], [1, 7]);
        world.barrier().await?;
        assert_eq!(window.get(2, world.rank(), LEN - 2).await?, [3, 9]);
        Ok(())
    });
}

#[test]
fn what_is_out_of_range_is_refused_and_harms_nothing() {
    mixed(3).run(async |world| {
        let window = world.win_allocate::<u32>(2 + world.rank()).await?;
        let error = window.put(&[1, 1], TARGET, 3).await.unwrap_err();
        assert_eq!((error.kind(), error.operation()), (ErrorKind::InvalidArgument, Some("put")));
        assert!(
            error.to_string().ends_with("3..5 are out of range: rank 2's part has 4"),
            "{error}"
        );
        for error in [
            window.get(usize::MAX, TARGET, 1).await.unwrap_err(),
            window.fetch_and_op(1, TARGET, 1 << 62, Sum).await.unwrap_err(),
            window.compare_and_swap(0, 1, 0, 2).await.unwrap_err(),
            window.accumulate(&[], TARGET, 5, Sum).await.unwrap_err(),
            window.put(&[1], 3, 0).await.unwrap_err(),
            window.lock(3).await.unwrap_err(),
            window.flush(3).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        }
        window.flush_all().await?;

        drop(window.put(&[1], TARGET, 4));
        assert_eq!(window.flush(TARGET).await.unwrap_err().operation(), Some("put"));
        window.fence().await?;
        assert_eq!(window.get(4, TARGET, 0).await?, [0; 4]);
        Ok(())
    });
}

#[test]
fn ranks_that_differ_in_type_get_no_window() {
    for wiring in Wiring::ALL {
        Job::new(2).wiring(wiring).run(async |world| {
            let error = match world.rank() {
                0 => world.win_allocate::<f32>(1).await.unwrap_err(),
                _ => world.win_allocate::<u32>(1).await.unwrap_err(),
            };
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            Ok(())
        });
    }
}

#[test]
fn a_part_that_cannot_be_had_fails_every_rank() {
    mixed(3).run(async |world| {
        let len = if world.rank() == 1 { usize::MAX / 2 } else { 1 };
        let error = world.win_allocate::<u64>(len).await.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Limit, Some(1)), "{error}");
        Ok(())
    });
}

#[test]
fn a_buffer_becomes_a_part() {
    everywhere(2, async |world| {
        for (skipped, len) in [(0, 0), (0, 5), (3, 100_000), (8, 100_000)] {
            let value = |rank: usize, at: usize| (at + rank) as u8;
            let mut buffer: unisono::Buffer<u8> =
                (0..skipped + len).map(|at| value(world.rank(), at)).collect();
            let before = buffer.split_to(skipped);
            let (window, peer) = (world.win_create(buffer).await?, 1 - world.rank());
            let found = window.get(window.len_of(peer)?, peer, 0).await?;
            assert!(found.iter().copied().eq((skipped..skipped + len).map(|at| value(peer, at))));
            window.put(&vec![9; len], peer, 0).await?;
            window.fence().await?;
            assert!(*window.get(len, world.rank(), 0).await? == *vec![9; len]);
            assert!(before.iter().copied().eq((0..skipped).map(|at| value(world.rank(), at))));
            window.free().await?;
        }
        Ok(())
    });
}
