//! A ring between two ranks that sleep whenever it is empty or full.

use std::sync::Arc;

use loom::thread;

use crate::check;
use crate::handshake::Sleeper;
use crate::ring::{Cell, Ring};
use crate::sys::sync::SharedBytes;

/// Passes a record for each of `backs`, which gives the length of its back.
fn pass<const CELLS: usize, const BYTES: usize>(backs: &'static [usize]) {
    let ring = Ring::<CELLS, BYTES> {
        cells: [(); CELLS].map(|()| Cell { stamp: Default::default(), front: SharedBytes::new() }),
        backs: SharedBytes::new(),
        freed: Default::default(),
        starved: Default::default(),
    };
    let shared = Arc::new((ring, Sleeper::default(), Sleeper::default()));
    let theirs = shared.clone();
    thread::spawn(move || {
        let (ring, sender, receiver) = &*theirs;
        // SAFETY: it is the only one.
        let mut producer = unsafe { ring.producer() };
        for (&len, number) in backs.iter().zip(1..) {
            sender.wait_until(|| producer.push([&[number], &[0xff]], &vec![number; len]));
            receiver.notify();
        }
    });
    let (ring, sender, receiver) = &*shared;
    // SAFETY: it is the only one.
    let mut consumer = unsafe { ring.consumer() };
    for (&len, number) in backs.iter().zip(1..) {
        let expected: [&[u8]; 2] = [&[number, 0xff], &vec![number; len]];
        receiver.wait_until(|| {
            consumer.pop().map(|record| assert_eq!(record.unwrap(), expected)).is_some()
        });
        if consumer.release() {
            sender.notify();
        }
    }
}

#[test]
fn a_single_cell_is_reused() {
    check(4, || pass::<1, 256>(&[0, 1, 0]));
}

#[test]
fn cells_run_out_though_some_are_held_back() {
    check(2, || pass::<4, 256>(&[0; 6]));
}

#[test]
fn bytes_run_out_and_a_back_skips_the_end() {
    check(2, || pass::<8, 512>(&[128, 1, 128, 100, 128, 65]));
}
