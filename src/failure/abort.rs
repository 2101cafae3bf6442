//! Ending the whole job from one rank, where no launcher can be asked to.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::actor::Command;
use crate::error::{Error, ErrorKind};
use crate::runtime::Endpoint;

/// How long the news has to get out. A rank that misses it finds the others dead.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// A rank's call to end the job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Abort {
    pub world_rank: usize,
    pub code: i32,
}

impl Abort {
    pub fn error(self) -> Error {
        let cause = format!("rank {} aborted the job with code {}", self.world_rank, self.code);
        Error::new(ErrorKind::Revoked, cause)
    }

    /// Waits for the news to get out.
    pub fn flush(self, endpoint: &Endpoint) {
        endpoint.flush_until(Instant::now() + FLUSH_LIMIT);
    }

    /// A status has eight bits, and a failure must not be cut down to a success.
    pub fn exit(self) -> ! {
        let status = self.code & 0xff;
        std::process::exit(if status == 0 && self.code != 0 { 1 } else { status })
    }
}

impl Endpoint {
    /// Ends this process, or this rank's operations if it shares the process with others.
    #[cold]
    pub fn obey(&self, abort: Abort) {
        if !self.config.is_guest {
            eprintln!("unisono: {}", abort.error());
            abort.exit();
        }
        for endpoint in self.generations() {
            endpoint
                .routes
                .all()
                .iter()
                .for_each(|actor| actor.tell(Command::Poison(abort.error())));
            endpoint.end_operations(abort.error());
        }
    }
}
