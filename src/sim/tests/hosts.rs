//! Ranks that share hosts: the in-host methods, and the hierarchy built on them.

use super::KINDS;
use super::case::{Case, Lending};
use crate::collective::Algorithm::{self, *};
use crate::op::{And, Average, Sum};
use crate::sim::clock::scramble;
use crate::sim::rank::Memory;
use crate::wire::Kind::{self, *};

const IN_HOST: [Kind; 11] = [
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
];
const IN_TWO_LEVELS: [Kind; 7] =
    [Barrier, Bcast, Reduce, Allreduce, ReduceScatter, Allgather, Allgatherv];
const LENDINGS: [Lending; 3] =
    [Lending::All(Memory::Shared), Lending::All(Memory::Private), Lending::Mixed];

fn placed(kind: Kind, forced: Option<Algorithm>, placement: &[u32], len: usize, seed: u64) -> Case {
    let mut case = Case::new(kind, forced, placement.len(), len, seed);
    case.job.placement = placement.to_vec();
    case
}

/// Hosts of uneven sizes, at least two of them, and fewer than the ranks.
fn scattered(ranks: usize, seed: u64) -> Vec<u32> {
    let hosts = 2 + scramble(seed) % (ranks as u64 - 2).min(6);
    let mut placement: Vec<_> =
        (0..ranks as u64).map(|rank| (scramble(seed << 16 | rank) % hosts) as u32).collect();
    (placement[0], placement[1]) = (0, 1);
    placement
}

#[test]
fn in_host_methods_at_1_to_33_ranks() {
    for kind in IN_HOST {
        for method in [Flat, Staged, Direct] {
            for ranks in 1..=33 {
                for len in [0, 1, ranks - 1, ranks, ranks + 1] {
                    let mut case = placed(kind, Some(method), &vec![0; ranks], len, 1);
                    if method == Direct {
                        case.lending = Lending::All(Memory::Shared);
                    }
                    let used = case.check_ordered().results[0];
                    let expected = match (kind, method) {
                        _ if (0..ranks).all(|to| case.count(0, to) == 0) => Flat,
                        (Barrier, _) => Flat,
                        (Scan | Exscan, Direct) => Staged,
                        _ => method,
                    };
                    assert_eq!(used, expected, "in {case:?}");
                }
            }
        }
    }
}

#[test]
fn in_host_methods_on_many_chunks_in_any_kind_of_memory() {
    // Few, wide elements keep this quick. Their size divides no slot or tile.
    let fold = |mut left: [u64; 125], right: [u64; 125]| {
        (left[0], left[124]) = (left[0].wrapping_add(right[0]), right[124]);
        left
    };
    for kind in IN_HOST {
        for forced in [None, Some(Flat), Some(Staged), Some(Direct)] {
            for (seed, lending) in (0..6).zip(LENDINGS.into_iter().cycle()) {
                let case = placed(kind, forced, &vec![0; 2 + seed as usize / 2], 150, seed);
                Case { lending, ..case }.check_with(fold, |random| [random; 125]);
            }
        }
    }
}

#[test]
fn the_kind_of_memory_never_changes_the_bits() {
    for placement in [&[0, 0, 0, 0, 0][..], &[0, 1, 0, 2, 0, 1]] {
        for len in [3, 5000] {
            let case = placed(Allreduce, None, placement, len, 2);
            let inputs = case.inputs(|random| (random as f32).powi(random as i32 % 2) / 3.0);
            let runs = LENDINGS.map(|lending| Case { lending, ..case.clone() }.run(&Sum, &inputs));
            let first = &runs[0].results[0].1;
            assert!(runs.iter().flat_map(|run| &run.results).all(|(_, output)| output == first));
        }
    }
}

#[test]
fn two_levels_at_3_to_33_ranks() {
    for kind in IN_TWO_LEVELS {
        for ranks in 3..=33 {
            for len in [0, 1, ranks - 1, ranks, ranks + 1] {
                let mut placement = scattered(ranks, (ranks * 64 + len) as u64);
                let is_ordered = (ranks + len / 2) % 2 == 0;
                if is_ordered {
                    placement.sort_unstable();
                }
                let case = placed(kind, Some(Hierarchical), &placement, len, 3);
                let outcome = if is_ordered { case.check_ordered() } else { case.check() };
                assert_eq!(outcome.results[0], Hierarchical, "in {case:?}");
            }
        }
    }
}

#[test]
fn two_levels_at_a_thousand_ranks() {
    let placement: Vec<_> = (0..1031).map(|rank| rank % 97).collect();
    for kind in IN_TWO_LEVELS {
        assert_eq!(placed(kind, None, &placement, 1, 4).check().results[0], Hierarchical);
    }
}

#[test]
fn every_kind_on_any_placement_with_any_operator() {
    for kind in KINDS {
        for seed in 0..12 {
            let ranks = 3 + seed as usize % 6;
            let placement = if seed < 2 { vec![0; ranks] } else { scattered(ranks, seed) };
            let case = placed(kind, None, &placement, [2, 40, 700][seed as usize % 3], seed);
            case.check_ordered();
            case.check_with(Average, |random| (random % 1000) as f64);
            case.check_with(And, |random| (random % 8) as u8);
        }
    }
}

#[test]
fn a_host_s_traffic_does_not_grow_with_its_ranks() {
    const LEN: usize = 50;
    let placement = [0, 1, 0, 0, 1, 0, 0];
    for (kind, vectors) in
        [(Bcast, 1), (Reduce, 1), (Allreduce, 2), (ReduceScatter, 7), (Allgather, 7)]
    {
        for seed in 0..4 {
            let case = Case { uneven: false, ..placed(kind, None, &placement, LEN, seed) };
            let traffic = case.check().traffic.into_iter();
            let crossing =
                traffic.filter(|message| placement[message.from] != placement[message.to]);
            assert_eq!(
                crossing.map(|message| message.bytes).sum::<usize>(),
                vectors * LEN * 8,
                "in {case:?}"
            );
        }
    }
}

#[test]
fn several_ranks_of_a_host_share_the_traffic_of_a_long_sum() {
    let placement = [0, 1, 0, 0, 1, 0, 1];
    for lending in LENDINGS {
        let case = Case { lending, ..placed(Allreduce, None, &placement, 100_003, 1) };
        let mut senders = Vec::from_iter(case.check().traffic.iter().map(|message| message.from));
        senders.sort_unstable();
        senders.dedup();
        assert_eq!(senders, [0, 1, 2, 3, 4, 6]);
    }
}

#[test]
fn small_blocks_of_an_alltoall_cross_between_leaders_alone() {
    for ranks in 4..=33 {
        let placement: Vec<_> =
            (0..ranks).map(|rank| rank % (2 + ranks % 3).min(ranks / 2)).collect();
        let outcome = placed(Alltoall, None, &placement, ranks as usize % 4, 5).check();
        assert_eq!(outcome.results[0], Hierarchical, "on {placement:?}");
        let leads = |rank: usize| rank == placement[rank] as usize;
        let mut crossing =
            outcome.traffic.iter().filter(|it| placement[it.from] != placement[it.to]);
        assert!(crossing.all(|message| leads(message.from) && leads(message.to)));
    }
    assert_eq!(placed(Alltoall, None, &[0, 0, 1, 1], 20_000, 5).check().results[0], Pairwise);
}
