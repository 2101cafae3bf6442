//! One-sided windows. With [`Wiring::Mixed`], rank 0 reaches rank 2 through shared memory and
//! rank 1 reaches it through QUIC.

mod atomicity;
mod endings;
mod locks;
mod operations;

use std::time::Duration;

use unisono::op::NoOp;
use unisono::{Atomic, Window};

use crate::job::{Job, Wiring};

const TARGET: usize = 2;

fn mixed(ranks: usize) -> Job {
    Job::new(ranks).wiring(Wiring::Mixed)
}

/// Waits until the element is `wanted`.
async fn until<T: Atomic + PartialEq>(
    window: &Window<T>,
    (rank, at): (usize, usize),
    wanted: T,
) -> unisono::Result<()> {
    while window.fetch_and_op(wanted, rank, at, NoOp).await? != wanted {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

#[test]
fn the_example_takes_both_paths() {
    let finished = Job::new(3).example("atomic_counter", &[]);
    finished.assert_ok();
    let lines: Vec<_> = finished.stdout.lines().collect();
    assert!(lines[0].starts_with("rank 0") && lines[0].ends_with("shared memory"), "{lines:?}");
    assert!(lines[1].starts_with("rank 1") && lines[1].ends_with("QUIC"), "{lines:?}");
}

#[test]
fn the_example_refuses_another_size() {
    let finished = Job::new(2).example("atomic_counter", &[]);
    assert!(!finished.status.success());
    assert!(finished.stderr.contains("needs 3 ranks, but has 2"), "{finished:?}");
}
