//! Reductions by key, and the values that a reduction takes.

use bytemuck::{Pod, Zeroable};
use unisono::op::{And, Operator, Or, Sum, Xor};
use unisono::{Buffer, Communicator, Element, ErrorKind};

use crate::gauges::{MIB, memory};
use crate::job::{Job, assert_fails, everywhere};

#[test]
fn keys_are_added_in_any_order_from_any_threads() {
    everywhere(3, async |world| {
        let lens = [5, 0, 100_000, 40_000, 7, 300_000, 1, 1];
        let buckets = world.buckets::<u64>(&lens, Sum).await?;
        let mut random = fastrand::Rng::with_seed(world.rank() as u64);
        let mut rounds = Vec::new();
        for round in 0..3 {
            let mut keys = Vec::from_iter(0..lens.len());
            random.shuffle(&mut keys);
            let add =
                |&key: &usize| buckets.add(key, &vec![10 * round + key as u64; lens[key]]).unwrap();
            std::thread::scope(|threads| {
                keys.chunks(3).for_each(|keys| drop(threads.spawn(|| keys.iter().for_each(add))));
            });
            rounds.push(buckets.finish());
        }
        for (sums, round) in rounds.into_iter().zip(0..) {
            for (key, sum) in sums.await?.parts().enumerate() {
                assert!(sum == vec![3 * (10 * round + key as u64); lens[key]]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_mistake_with_a_key_is_named() {
    Job::new(2).run(async |world| {
        let buckets = world.buckets::<u8>(&[1, 2], Sum).await?;
        buckets.add(0, &[1])?;
        for (key, words) in [(0, "already"), (1, "2 elements, not 1"), (2, "no key 2")] {
            assert_fails(buckets.add(key, &[1]), ErrorKind::InvalidArgument, &[words]);
        }
        if world.rank() == 0 {
            buckets.add(1, &[1, 1])?;
        }
        let error = buckets.finish().await.unwrap_err();
        assert!(error.to_string().contains("key 1 was not added"), "{error}");
        // A mismatch poisons its communicator.
        let other = world.dup().await?;
        other.agree(true).await?;
        assert_fails(
            other.buckets::<u8>(&[world.rank()], Sum).await,
            ErrorKind::Mismatch,
            &["lengths"],
        );
        let mixed = match world.rank() {
            0 => world.buckets::<u8>(&[1 << 19; 2], Sum).await.map(drop),
            _ => world.buckets::<f32>(&[1 << 19; 2], Sum).await.map(drop),
        };
        assert_fails(mixed, ErrorKind::Mismatch, &["types"]);
        Ok(())
    });
}

#[test]
fn memory_stays_flat_over_many_rounds() {
    Job::new(2).run(async |world| {
        let (buckets, mut early) = (world.buckets::<f32>(&[3; 10], Sum).await?, 0);
        for round in 0..5000 {
            (0..10).try_for_each(|key| buckets.add(key, &[1.0; 3]))?;
            assert_eq!(buckets.finish().await?.part(9), [2.0; 3]);
            early = if round == 500 { memory("VmRSS") } else { early };
        }
        assert!(memory("VmRSS") < early + MIB);
        Ok(())
    });
}

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Span(i32, i32);

async fn total<T: Element>(comm: &Communicator, value: T) -> unisono::Result<T>
where
    Sum: Operator<T>,
{
    comm.allreduce_value(value, Sum).await
}

#[test]
fn everyday_values_reduce() {
    everywhere(3, async |world| {
        let (rank, is_first) = (world.rank() as i32, world.rank() == 0);
        assert!(!world.iallreduce(is_first, And).await? && world.iallreduce(is_first, Or).await?);
        assert!(!world.iallreduce(!is_first, Xor).await?);
        let cover = |a: Span, b: Span| Span(a.0.min(b.0), a.1.max(b.1));
        assert_eq!(world.allreduce_value(Span(rank, rank), cover).await?, Span(0, 2));
        assert_eq!(total(world, 0.5f32).await?, 1.5);

        let before = world.counters().collective_bytes;
        let forces = world.iallreduce(vec![[1.0f64, 2.0, 3.0]; 4000], Sum).await?;
        assert_eq!(forces, vec![[3.0, 6.0, 9.0]; 4000]);
        assert_eq!(world.counters().collective_bytes - before, 4000 * 24);

        let buffer = world.bcast_object(Some(&Buffer::from(vec![rank; 2])), 1).await?;
        assert_eq!(Vec::from(buffer), [1, 1]);
        Ok(())
    });
}
