//! The library's lock-free modules, compiled from their own source against loom, which tries the
//! interleavings and reorderings that the memory model allows. `.ci/run loom` runs it.
//!
//! A data race fails a model, and so does a lost wake-up, which loom sees as a deadlock.

#[path = "../../src/actor/baton.rs"]
mod baton;
#[path = "../../src/transport/shm/bell.rs"]
mod bell;
#[path = "../../src/transport/shm/ready.rs"]
mod ready;
#[path = "../../src/transport/shm/ring.rs"]
#[allow(dead_code)] // What only the library calls.
mod ring;
#[path = "../../src/actor/slot.rs"]
#[allow(dead_code)] // Likewise.
mod slot;
#[path = "../../src/transport/shm/split.rs"]
mod split;
mod sys;
#[path = "../../src/actor/ticket.rs"]
#[allow(dead_code)] // Likewise.
mod ticket;

mod handshake;
mod mailbox;
mod records;
mod steps;
mod tickets;
mod tiles;
mod window;

type Ending = u32;
struct Trace;

/// Tries every execution with at most `preemptions` forced changes of thread.
fn check(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(model);
}
