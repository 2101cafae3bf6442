//! Ranks that take a part's lock unaided, and from its keeper.

use std::sync::atomic::Ordering::Relaxed;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicBool;
use loom::sync::{Condvar, Mutex};

use super::claims::Claims;
use super::claims::Mode::{self, Exclusive, Shared};
use super::keeper::Keeper;
use super::note::LockId;
use crate::check;
use crate::steps::together;
use crate::sys::sync::AtomicU64;

/// The mutex stands for the frames to the keeper and back.
#[derive(Default)]
struct Part {
    words: [AtomicU64; 3],
    keeper: Mutex<Keeper>,
    verdict: Condvar,
    data: UnsafeCell<u32>,
    is_written: AtomicBool,
}

impl Part {
    fn touch(&self, mode: Mode) {
        // Loom changes threads only at atomics, and reports any race.
        self.is_written.store(mode == Exclusive, Relaxed);
        match mode {
            Shared => self.data.with(drop),
            Exclusive => self.data.with_mut(drop),
        }
    }

    fn tell_keeper(&self, news: impl FnOnce(&mut Keeper, Claims<'_>)) {
        news(&mut self.keeper.lock().unwrap(), Claims::new(&self.words));
        self.verdict.notify_all();
    }

    fn lock_unaided(&self, rank: usize, mode: Mode) {
        let claims = Claims::new(&self.words);
        let is_held = claims.stake(rank, mode);
        is_held.then(|| self.touch(mode));
        claims.withdraw(rank, mode).then(|| self.tell_keeper(Keeper::grant));
        (!is_held).then(|| self.lock_by_keeper(rank, mode));
    }

    fn lock_by_keeper(&self, rank: usize, mode: Mode) {
        self.tell_keeper(|keeper, claims| keeper.request(claims, (rank, LockId(0)), mode));
        let mut keeper = self.keeper.lock().unwrap();
        while !keeper.verdicts.iter().any(|&(to, _)| to == rank) {
            keeper = self.verdict.wait(keeper).unwrap();
        }
        drop(keeper);
        self.touch(mode);
        self.tell_keeper(|keeper, claims| keeper.release(claims, (rank, LockId(0))));
    }
}

#[test]
fn ranks_on_the_host_exclude_each_other() {
    check(3, || together(2, |part: &Part, rank| part.lock_unaided(rank, Exclusive)));
    check(3, || {
        together(2, |part: &Part, rank| part.lock_unaided(rank, [Shared, Exclusive][rank]))
    });
}

#[test]
fn the_keeper_and_a_rank_exclude_each_other() {
    check(3, || {
        together(2, |part: &Part, rank| match rank {
            0 => part.lock_unaided(rank, Shared),
            _ => part.lock_by_keeper(rank, Exclusive),
        })
    });
}

#[test]
fn a_rank_that_renounces_its_claims_frees_the_queue() {
    check(3, || {
        together(2, |part: &Part, rank| {
            let claims = Claims::new(&part.words);
            if rank == 1 {
                return part.lock_by_keeper(rank, Exclusive);
            }
            claims.stake(rank, Exclusive).then(|| part.touch(Exclusive));
            claims.renounce(rank).then(|| part.tell_keeper(Keeper::grant));
        })
    });
}
