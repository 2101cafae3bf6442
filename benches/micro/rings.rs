//! A record's round trip between two threads, through a ring each way.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use criterion::{BenchmarkId, Criterion};

type Ring = crate::ring::Ring<256, { 256 << 10 }>;

fn ring() -> Box<Ring> {
    // SAFETY: all zeros is an empty ring.
    unsafe { Box::from_raw(std::alloc::alloc_zeroed(std::alloc::Layout::new::<Ring>()).cast()) }
}

pub fn bench(criterion: &mut Criterion) {
    for bytes in [0, 256, 4096] {
        let (there, back, is_over) = (ring(), ring(), AtomicBool::new(false));
        // SAFETY: each end of each ring is taken once.
        let (mut ask, mut hear, mut answer, mut listen) =
            unsafe { (there.producer(), there.consumer(), back.producer(), back.consumer()) };
        thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    if let Some(Ok([front, payload])) = hear.pop() {
                        assert!(answer.push([front, &[]], payload));
                        let _ = hear.release();
                    }
                }
            });
            let payload = vec![1; bytes];
            criterion.bench_with_input(
                BenchmarkId::new("ring round trip", bytes),
                &payload,
                |b, payload| {
                    b.iter(|| {
                        assert!(ask.push([&[0; 32], &[]], payload));
                        while listen.pop().is_none() {}
                        listen.release()
                    });
                },
            );
            is_over.store(true, Relaxed);
        });
    }
}
