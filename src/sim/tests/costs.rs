//! Rounds and bytes along the longest path, as counted, against what each algorithm states.

use super::case::Case;
use super::message_algorithms;
use crate::collective::model::Shape;
use crate::collective::{Algorithm, select};
use crate::op::Commutative;
use crate::sim::clock::Timing;
use crate::wire::Kind::*;

const ROUNDS: Timing = Timing::Modelled { alpha: 1, beta: 0, gamma: 0 };
const BYTES: Timing = Timing::Modelled { alpha: 0, beta: 1, gamma: 0 };

fn ticks(case: &Case, timing: Timing) -> f64 {
    let mut case = case.clone();
    case.job.timing = timing;
    let inputs = case.inputs(|_| [0; 64]);
    case.run(&Commutative(|left: [u8; 64], _| left), &inputs).ticks as f64
}

#[test]
fn counted_rounds_and_bytes_agree_with_the_stated_costs() {
    // The `v` kinds run the same code as the even ones, whose costs are exact.
    let is_even = |kind| !matches!(kind, Gatherv | Scatterv | Allgatherv | Alltoallv);
    for (kind, algorithm) in message_algorithms().filter(|&(kind, _)| is_even(kind)) {
        for ranks in [2_usize, 3, 4, 5, 6, 7, 8, 12, 13, 16, 17, 31] {
            let is_vector = matches!(kind, Barrier | Bcast | Reduce | Allreduce | Scan | Exscan);
            // A vector that both the ranks and a hypercube of them divide evenly.
            let len = if is_vector { ranks << ranks.ilog2() } else { 2 };
            let case = Case { uneven: false, ..Case::new(kind, Some(algorithm), ranks, len, 7) };
            let shape = if is_vector { Shape::of_vector } else { Shape::of_blocks };
            let stated = select::cost(algorithm, kind, &shape(ranks, 64.0 * len as f64)).unwrap();

            for (what, timing, stated) in
                [("rounds", ROUNDS, stated.rounds), ("bytes", BYTES, stated.bytes)]
            {
                let counted = ticks(&case, timing);
                let slack = match algorithm {
                    // The cost does not round segments down to whole elements.
                    Algorithm::Pipeline => stated / 50.0,
                    // A block may happen to end on its owner, and then needs no delivery.
                    Algorithm::RecursiveHalving if what == "rounds" => 1.0,
                    Algorithm::RecursiveHalving => 64.0 * len as f64,
                    _ => 0.0,
                };
                let agrees = (stated - slack..=stated).contains(&counted);
                assert!(agrees, "counted {counted} {what}, not {stated}, in {case:?}");
            }
        }
    }
}

#[test]
fn a_small_allreduce_of_two_hosts_is_one_exchange() {
    let mut case = Case::new(Allreduce, None, 2, 32, 8);
    case.job.timing = ROUNDS;
    let outcome = case.check();
    assert_eq!((outcome.ticks, outcome.traffic.len()), (1, 2));
}

#[test]
fn a_large_allreduce_of_two_hosts_reduces_while_it_transfers() {
    let bytes = 16 << 20;
    let case = Case::new(Allreduce, None, 2, bytes / 4096, 9);
    let time = |gamma| {
        let mut case = case.clone();
        case.job.timing = Timing::Modelled { alpha: 0, beta: 2, gamma };
        let outcome =
            case.run(&Commutative(|left: [u8; 4096], _| left), &case.inputs(|_| [0; 4096]));
        assert_ne!(
            outcome.results[0].0,
            Algorithm::RecursiveDoubling,
            "which reduces twice as much"
        );
        outcome.ticks
    };
    // Each rank sends 16 MiB and reduces 8 MiB, of which only the last segment shows.
    assert_eq!(time(0), 2 * bytes as u64);
    assert_eq!(time(1) - time(0), crate::link::SEGMENT as u64);
}
