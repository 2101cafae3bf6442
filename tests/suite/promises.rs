//! The design's promises, each on both of tokio's runtimes and on a plain thread.

mod board;
mod dropping;
mod leftovers;
mod progress;
mod same_bits;
mod starting;
mod waiting;

pub use board::Board;
use unisono::{Request, Result, World};

use crate::job::{Job, Outcome, Runtime, Wiring};

/// Runs `program` on every runtime with every wiring.
fn in_every_setting(ranks: usize, program: impl AsyncFn(&World, &Board) -> Outcome) {
    for runtime in Runtime::ALL {
        for wiring in Wiring::ALL {
            Board::run(Job::new(ranks).runtime(runtime).wiring(wiring), &program);
        }
    }
}

/// Awaits `request` on a runtime, and blocks for it on a plain thread.
async fn end<T>(request: Request<T>) -> Result<T> {
    if tokio::runtime::Handle::try_current().is_ok() { request.await } else { request.wait() }
}
