//! Starting ranks, watching over them, and leaving nothing behind.
//!
//! The [`supervisor`] decides what happens to a [`Job`]. On each host, [`host`] carries out its
//! orders and reports back: within the launcher for the local host, and through [`ssh`] for others.
//! A rank holds a [`tether`] to whichever of them started it.

// Self-launch uses only a part of what the command line does.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]

pub(crate) mod agent;
mod console;
mod cores;
mod host;
pub(crate) mod hostfile;
mod input;
pub(crate) mod job;
mod ledger;
mod logins;
mod message;
mod output;
pub(crate) mod placement;
mod policy;
mod process;
mod signals;
mod ssh;
pub(crate) mod supervisor;
#[cfg(test)]
mod tests;
pub(crate) mod tether;
mod timeline;

use std::env;

use job::{Job, Program};
pub(crate) use message::TraceEvent;
use placement::Placement;
pub use policy::OnFailure;
pub(crate) use policy::Policy;

use crate::config::Config;
use crate::error::{Error, Result};

/// Runs `ranks` copies of this executable, with its arguments, and returns the job's exit status.
///
/// It blocks, and must not be called within a runtime.
pub(crate) fn supervise_self(ranks: usize, config: &Config, policy: Policy) -> Result<i32> {
    let arguments = env::args_os().skip(1).collect();
    let mut job = Job::new(Program::Own, arguments, Placement::local(ranks)?);
    job.transport = Some(config.transport);
    job.virtual_hosts = Some(config.virtual_hosts);
    (job.on_failure, job.max_restarts) = (Some(policy.on_failure), Some(policy.max_restarts));
    supervisor::run(&job)
}

/// Runs `work` on the calling thread alone. Ranks are killed when the thread that started them
/// ends, so they must not be started from a pool.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    process::prepare_to_launch();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::io("start the launcher", error))?;
    let result = runtime.block_on(work);
    // A read of standard input cannot be cancelled, so it is not waited for.
    runtime.shutdown_background();
    result
}
