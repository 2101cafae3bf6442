//! Ranks that disagree, and what the simulator says of programs that go wrong.

use super::case::Case;
use super::{KINDS, message_algorithms};
use crate::collective::Call;
use crate::element::ElementType;
use crate::error::ErrorKind;
use crate::link::{Host, Link};
use crate::op::{Reducer, Sum};
use crate::region::Region;
use crate::sim::{Cause, Simulation};
use crate::wire::Kind::*;

#[test]
fn a_deadlock_says_who_waits_for_whom_and_gives_the_seed() {
    let send_first = |job: Simulation| {
        job.run(async |rank| {
            rank.send(Region::EMPTY, rank.after(1)).await?;
            rank.recv(Region::EMPTY, rank.before(1)).await
        })
    };
    assert_eq!(
        format!("{:?}", send_first(Simulation::new(2, 42)).unwrap_err()),
        "with seed 42, deadlock:
  rank 0 waits for a send of 0 bytes to rank 1
  rank 1 waits for a send of 0 bytes to rank 0"
    );
    send_first(Simulation { buffered: true, ..Simulation::new(2, 42) }).unwrap();
}

#[test]
fn a_stalled_step_names_the_missing_ranks() {
    let job = Simulation { placement: vec![0, 1, 0], ..Simulation::new(3, 0) };
    let failure = job.run(async |rank| if rank.number < 2 { rank.step().await } else { Ok(()) });
    assert!(format!("{:?}", failure.unwrap_err()).ends_with("rank 0 waits for ranks [2] to step"));
}

#[test]
fn a_forgotten_transfer_is_reported() {
    let failure = Simulation::new(2, 0).run(async |rank| {
        let _forgotten = rank.send(Region::EMPTY, rank.after(1));
        rank.recv(Region::EMPTY, rank.after(1)).await
    });
    assert!(matches!(failure.unwrap_err().cause, Cause::Leftover(_)));
}

#[test]
fn a_seed_replays_its_schedule_and_another_does_not() {
    let schedule = |seed| Case::new(Alltoall, None, 9, 1, seed).check().traffic;
    assert_eq!(schedule(1), schedule(1));
    assert_ne!(schedule(1), schedule(2));
}

/// The last rank makes the call `odd`, and the rest make `usual`.
fn assert_mismatch(usual: &Case, odd: &Case) {
    // SAFETY: `Sum` is a constant.
    let sum = unsafe { Reducer::new::<u64, _>(&Sum) };
    let failure = usual.job.run(async |rank| {
        let case = if rank.number + 1 == usual.ranks() { odd } else { usual };
        let reducer = case.reduces().then_some(sum);
        rank.call(&Call { reducer, ..case.call(rank, ElementType::of::<u64>()) }, case.forced).await
    });
    let failure = failure.expect_err("the calls differ");
    let found =
        matches!(&failure.cause, Cause::Error { error, .. } if error.kind() == ErrorKind::Mismatch);
    assert!(found, "{failure:?}\nin {usual:?}\nagainst {odd:?}");
}

#[test]
fn an_empty_call_still_meets_a_longer_one() {
    for (kind, algorithm) in message_algorithms().filter(|&(kind, _)| kind != Barrier) {
        let mut cases = (0..).map(|seed| Case::new(kind, Some(algorithm), 3, 50, seed));
        let longer = cases.find(|case| (0..9).all(|at| case.count(at / 3, at % 3) > 0)).unwrap();
        let empty = Case { len: 0, ..longer.clone() };
        assert_mismatch(&empty, &longer);
        assert_mismatch(&longer, &empty);
    }
}

#[test]
fn housemates_find_a_mismatch_whichever_algorithms_they_chose() {
    for placement in [vec![0, 0, 0], vec![0, 1, 0], vec![0, 1, 1]] {
        for (first, second) in
            KINDS.into_iter().flat_map(|first| KINDS.map(|second| (first, second)))
        {
            let mut usual = Case::new(first, None, 3, 1, 0);
            usual.job.placement = placement.clone();
            if first != second {
                assert_mismatch(&usual, &Case::new(second, None, 3, 5000, 0));
            }
        }
    }
}
