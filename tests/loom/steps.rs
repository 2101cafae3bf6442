//! Ranks that take steps together through their slots, as `actor/slots.rs` has them do.

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::Notify;
use loom::thread;

use crate::bell::Published;
use crate::check;
use crate::handshake::Sleeper;
use crate::slot::Slot;

#[derive(Default)]
pub struct Rank {
    pub slot: Slot,
    pub sleeper: Sleeper,
    /// One for each half.
    payloads: [UnsafeCell<u32>; 2],
    /// Stands for the frame that a parked rank needs.
    frame: Notify,
}

/// Runs `play` for each of the ranks of a `T`.
pub fn together<T: Default + 'static>(ranks: usize, play: fn(&T, usize)) {
    #[allow(clippy::arc_with_non_send_sync)] // Loom runs one thread at a time.
    let host = Arc::new(T::default());
    for rank in 1..ranks {
        let host = host.clone();
        thread::spawn(move || play(&host, rank));
    }
    play(&host, 0);
}

fn all_arrived(ranks: &[Rank], step: u32) -> bool {
    ranks.iter().all(|rank| rank.slot.arrived(step).is_some())
}

/// Only the last to arrive wakes the others.
fn publish(ranks: &[Rank], own: usize, step: u32) {
    // SAFETY: loom reports a race.
    ranks[own].payloads[step as usize % 2].with_mut(|payload| unsafe { *payload = step });
    ranks[own].slot.publish(step, 7, [step.into(), 9], own as u64);
    let published = Published::now();
    if all_arrived(ranks, step) {
        for (_, rank) in ranks.iter().enumerate().filter(|&(at, _)| at != own) {
            rank.sleeper.notify_after(published);
            rank.slot.half(step).is_parked().then(|| rank.frame.notify());
        }
    }
}

pub fn take_step(ranks: &[Rank], own: usize, step: u32) {
    publish(ranks, own, step);
    ranks[own].sleeper.wait_until(|| all_arrived(ranks, step));
    for (at, rank) in ranks.iter().enumerate() {
        let (half, sequence) = rank.slot.arrived(step).expect("nobody is two steps ahead");
        assert_eq!((sequence, half.signature(), half.payload()), (7, [step.into(), 9], at as u64));
        // SAFETY: loom reports a race.
        assert_eq!(rank.payloads[step as usize % 2].with(|payload| unsafe { *payload }), step);
    }
}

#[test]
fn a_half_is_not_written_again_while_it_is_read() {
    check(2, || {
        together(2, |ranks: &[Rank; 2], own| (1..=3).for_each(|it| take_step(ranks, own, it)))
    });
}

#[test]
fn one_of_three_ranks_knows_that_it_is_the_last() {
    check(2, || together(3, |ranks: &[Rank; 3], own| take_step(ranks, own, 1)));
}

#[test]
fn a_parked_rank_gets_its_frame() {
    check(4, || {
        together(2, |ranks: &[Rank; 2], own| {
            publish(ranks, own, 1);
            ranks[own].slot.park(1);
            Published::now();
            while !all_arrived(ranks, 1) {
                ranks[own].frame.wait();
            }
        })
    });
}

#[test]
fn a_payload_is_freed_only_after_its_last_reader() {
    check(3, || {
        together(2, |ranks: &[Rank; 2], own| {
            take_step(ranks, own, 1);
            ranks[own].slot.done_reading(1);
            if ranks.iter().all(|rank| rank.slot.has_read(1)) {
                // SAFETY: loom reports a race.
                ranks[own].payloads[1].with_mut(|payload| unsafe { *payload = 0 });
            }
        })
    });
}
