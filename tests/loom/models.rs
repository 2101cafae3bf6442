//! The library's lock-free modules, compiled from their own source against loom, which tries the
//! interleavings and reorderings that the memory model allows. `.ci/run loom` runs it.
//!
//! A data race fails a model, and so does a lost wake-up, which loom sees as a deadlock.

#[path = "../../src/actor/baton.rs"]
mod baton;
#[path = "../../src/transport/shm/bell.rs"]
mod bell;
#[path = "../../src/transport/shm/ring.rs"]
#[allow(dead_code)] // What only the library calls.
mod ring;
mod sys;

mod handshake;
mod mailbox;
mod records;

/// Tries every execution with at most `preemptions` forced changes of thread.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}
