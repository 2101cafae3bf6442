//! Criterion benchmarks of the parts that every operation is made of.
//!
//! The kernels and the ring are private to the crate, so their sources are compiled in here.
#![allow(missing_docs, dead_code, unused_imports, unused_macros)]

#[path = "../../src/transport/shm/bell.rs"]
mod bell;
#[path = "../../src/element.rs"]
mod element;
#[path = "../../src/op/mod.rs"]
mod op;
#[path = "../../src/region.rs"]
mod region;
#[path = "../../src/transport/shm/ring.rs"]
mod ring;
#[path = "../../src/sys/mod.rs"]
mod sys;

mod kernels;
mod requests;
mod rings;

criterion::criterion_group!(benches, kernels::bench, rings::bench, requests::bench);
criterion::criterion_main!(benches);
