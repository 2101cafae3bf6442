//! Promise 6: all ranks and all reruns get the same bits, whatever memory each rank passes.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hasher};

use unisono::op::Sum;
use unisono::{Buffer, World};

use super::end;
use crate::job::{Job, Outcome, Runtime, Wiring};

const RANKS: usize = 5;

/// Values so far apart that their sum depends on the order of its terms.
fn values(rank: usize, len: usize) -> Vec<f32> {
    let value = |at: usize| {
        let dice = (at * 31 + rank * 17 + at * rank) % 97;
        (dice as f32 - 48.3) * 1.7f32.powi((dice % 23) as i32)
    };
    (0..len).map(value).collect()
}

#[test]
fn the_values_are_sensitive_to_order() {
    let all: Vec<_> = (0..RANKS).map(|rank| values(rank, 7)).collect();
    let terms = |at: usize| all.iter().map(move |values| values[at]);
    assert!((0..7).any(|at| terms(at).sum::<f32>() != terms(at).rev().sum::<f32>()));
}

async fn print_digest(world: &World) -> Outcome {
    let mut digest = DefaultHasher::new();
    for len in [7, 1500, 40_003] {
        let mine = values(world.rank(), len);
        let mut expected = mine.clone();
        world.allreduce(&mut expected, Sum).await?;
        let expected: &[u8] = bytemuck::cast_slice(&expected);
        for ranks_with_buffers in [0b00000, 0b00100, 0b11011, 0b11111] {
            let sum = match ranks_with_buffers >> world.rank() & 1 {
                0 => end(world.iallreduce(mine.clone(), Sum)).await?,
                _ => end(world.iallreduce(Buffer::from(&mine[..]), Sum)).await?.to_vec(),
            };
            assert!(bytemuck::cast_slice::<_, u8>(&sum) == expected, "{ranks_with_buffers:b}");
        }
        digest.write(expected);
    }
    println!("digest {:x}", digest.finish());
    Ok(())
}

#[test]
fn ranks_reruns_and_kinds_of_memory_agree() {
    for wiring in Wiring::ALL {
        let run = |runtime| Job::new(RANKS).wiring(wiring).runtime(runtime).run(print_digest);
        let output = Runtime::ALL.map(|runtime| run(runtime).stdout).concat();
        let digests: Vec<_> = output.lines().filter(|line| line.starts_with("digest")).collect();
        assert_eq!(digests.len(), RANKS * Runtime::ALL.len());
        assert_eq!(BTreeSet::from_iter(&digests).len(), 1, "{wiring:?}: {digests:?}");
    }
}
