//! Each message algorithm, forced, gives what a serial program does.

use super::case::Case;
use super::{KINDS, message_algorithms};
use crate::collective::Algorithm::{self, *};
use crate::collective::Call;
use crate::link::SEGMENT;
use crate::op::{And, Average, Commutative, Sum};
use crate::sim::Simulation;
use crate::sim::clock::{Timing, scramble};
use crate::wire::Kind::{self, *};

/// With an operator that is not commutative, where the algorithm takes one.
fn check_forced(case: &Case) {
    let outcome =
        if case.reduces() && case.keeps_order() { case.check_ordered() } else { case.check() };
    assert_eq!(Some(outcome.results[0]), case.forced, "in {case:?}");
}

fn check_up_to_33_ranks(kinds: &[Kind]) {
    for (kind, algorithm) in message_algorithms().filter(|(kind, _)| kinds.contains(kind)) {
        for ranks in 1..=33 {
            for len in [0, 1, ranks - 1, ranks, ranks + 1] {
                check_forced(&Case::new(kind, Some(algorithm), ranks, len, 1));
            }
        }
    }
}

#[test]
fn rooted_collectives_at_1_to_33_ranks() {
    check_up_to_33_ranks(&[Bcast, Reduce, Gather, Scatter, Gatherv, Scatterv]);
}

#[test]
fn reductions_at_1_to_33_ranks() {
    check_up_to_33_ranks(&[Allreduce, ReduceScatter, Scan, Exscan]);
}

#[test]
fn exchanges_at_1_to_33_ranks() {
    check_up_to_33_ranks(&[Barrier, Allgather, Allgatherv, Alltoall, Alltoallv]);
}

/// Whether some `p²` messages or copies are made, however short the data.
fn is_quadratic(kind: Kind, algorithm: Algorithm) -> bool {
    matches!(algorithm, Ring | Pairwise)
        || matches!((kind, algorithm), (Alltoall | Allreduce, Bruck))
}

#[test]
fn a_thousand_ranks() {
    for (kind, algorithm) in message_algorithms().filter(|&(kind, name)| !is_quadratic(kind, name))
    {
        for (ranks, len) in [(1024, 0), (1031, 1)] {
            check_forced(&Case::new(kind, Some(algorithm), ranks, len, 2));
        }
    }
}

#[test]
#[ignore = "takes minutes"]
fn a_thousand_ranks_with_uneven_blocks() {
    for (kind, algorithm) in message_algorithms() {
        // Where every rank holds `p` blocks, blocks of `p` elements would take gigabytes.
        let is_cubic =
            matches!(kind, ReduceScatter | Allgather | Allgatherv | Alltoall | Alltoallv)
                || (kind, algorithm) == (Allreduce, Bruck);
        let cases = [(1023, 1024), (1024, 1023), (1031, 1031)];
        for &(ranks, len) in &cases[..if is_quadratic(kind, algorithm) { 1 } else { 3 }] {
            let len = if is_cubic { 3 } else { len };
            check_forced(&Case::new(kind, Some(algorithm), ranks, len, 3));
        }
    }
}

#[test]
fn every_root_in_and_out_of_place_with_and_without_buffering() {
    for (kind, algorithm) in message_algorithms() {
        for ranks in [2, 3, 6, 7] {
            let roots = if matches!(kind, Bcast | Reduce | Gather | Scatter) { ranks } else { 1 };
            for (root, variant) in
                (0..roots).flat_map(|root| (0..4).map(move |variant| (root, variant)))
            {
                let mut case = Case::new(kind, Some(algorithm), ranks, 9, variant);
                (case.in_place, case.job.buffered) = (variant & 1 == 1, variant & 2 == 2);
                case.root = root;
                check_forced(&case);
                case.check();
            }
        }
    }
}

#[test]
fn vectors_of_more_segments_than_are_under_way_at_once() {
    // Few, wide elements keep this quick. Their size does not divide a segment.
    type Wide = [u64; 1000];
    let first_and_last = |mut left: Wide, right: Wide| {
        (left[0], left[999]) = (left[0].wrapping_add(right[0]), right[999]);
        left
    };
    let commuting = |mut left: Wide, right: Wide| {
        left[0] = left[0].wrapping_add(right[0]);
        left
    };
    for (kind, algorithm) in message_algorithms().filter(|&(kind, _)| kind != Barrier) {
        for in_place in [false, true] {
            let segments = if matches!(kind, Allreduce | Reduce) { 29 } else { 10 };
            let len = segments * SEGMENT / size_of::<Wide>();
            let case =
                Case { in_place, ..Case::new(kind, Some(algorithm), 3, len, in_place.into()) };
            if case.keeps_order() {
                case.check_with(first_and_last, |random| [random; 1000]);
            } else {
                case.check_with(Commutative(commuting), |random| {
                    let mut value = [7; 1000];
                    value[0] = random;
                    value
                });
            }
        }
    }
}

#[test]
fn results_are_finished_once_with_the_number_of_ranks_in_them() {
    for (kind, algorithm) in message_algorithms() {
        for ranks in 1..=6 {
            let case = Case::new(kind, Some(algorithm), ranks, 7, 4);
            if case.reduces() {
                case.check_with(Average, |random| (random % 1000) as f64);
                case.check_with(And, |random| (random % 8) as u8);
            }
        }
    }
}

#[test]
fn all_ranks_and_all_schedules_round_alike() {
    for (kind, algorithm) in message_algorithms().filter(|&(kind, _)| kind == Allreduce) {
        for ranks in [3, 8, 13] {
            let mut case = Case::new(kind, Some(algorithm), ranks, 40, 5);
            let inputs = case.inputs(|random| (random as f32).powi(random as i32 % 2) / 3.0);
            let first = case.run(&Sum, &inputs).results;
            assert!(first.iter().all(|result| *result == first[0]), "in {case:?}");
            case.job.seed = scramble(case.job.seed);
            assert_eq!(case.run(&Sum, &inputs).results, first, "in {case:?}");
        }
    }
}

#[test]
fn a_forced_algorithm_that_does_not_apply_gives_way() {
    for kind in KINDS {
        for &algorithm in Algorithm::ALL {
            Case::new(kind, Some(algorithm), 5, 3, 6).check_ordered();
        }
    }
    let used = Case::new(Allreduce, Some(Ring), 4, 3, 6).check_ordered().results[0];
    assert_eq!(used, RecursiveDoubling);
}

#[test]
fn nobody_leaves_a_barrier_before_the_last_rank_enters() {
    for ranks in 2..=12 {
        for hosts in [1, 2, 3, ranks] {
            for late in 0..ranks {
                let mut job = Simulation::new(ranks, late as u64);
                job.placement.iter_mut().for_each(|host| *host %= hosts as u32);
                job.timing = Timing::Modelled { alpha: 1, beta: 0, gamma: 1 };
                let outcome = job.run(async |rank| {
                    rank.work(if rank.number == late { 1000 } else { 0 }).await;
                    rank.call(&Call::barrier(), None).await?;
                    Ok(rank.world.borrow().clock.now())
                });
                assert!(outcome.unwrap().results.iter().all(|&left| left >= 1000), "in {job:?}");
            }
        }
    }
}
