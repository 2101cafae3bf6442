//! Work that is cut into tiles, for whichever rank comes first.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;

use crate::check;
use crate::split::TileCount;
use crate::steps::{Rank, take_step, together};

#[test]
fn each_tile_of_a_collective_is_done_once_and_seen_by_its_owner() {
    check(2, || {
        together(2, |(ranks, tiles): &([Rank; 2], [UnsafeCell<u32>; 2]), own| {
            let owner = &ranks[0];
            ranks[own].slot.clear_tally(1);
            take_step(ranks, own, 1);
            while let Some(tile) = owner.slot.claim(1, tiles.len()) {
                // SAFETY: loom reports a race.
                tiles[tile].with_mut(|times| unsafe { *times += 1 });
                (owner.slot.report(1) == tiles.len()).then(|| owner.sleeper.notify());
            }
            if own == 0 {
                owner.sleeper.wait_until(|| owner.slot.reported(1) == tiles.len());
                // SAFETY: likewise.
                assert!(tiles.iter().all(|tile| tile.with(|times| unsafe { *times }) == 1));
            }
        })
    });
}

#[test]
fn a_late_claim_takes_nothing_from_the_next_message() {
    loom::model(|| {
        let count = Arc::new(TileCount::default());
        let claim_all = |count: &TileCount, generation| {
            (0..).take_while(|_| count.claim(generation, 1)).count()
        };
        let first = count.open(2).unwrap();
        assert_eq!(count.open(5), None);
        let peer = count.clone();
        let theirs = thread::spawn(move || claim_all(&peer, first));
        let ours = claim_all(&count, first);
        let second = count.open(1).unwrap();
        assert_eq!(ours + theirs.join().unwrap(), 2);
        assert!(count.claim(second, u32::MAX) && !count.claim(second, 1));
    });
}
