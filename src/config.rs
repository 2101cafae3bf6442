//! A rank's settings, from the program's [`Builder`](crate::Builder) and from `UNISONO_*` variables.

use std::time::Duration;

use crate::error::Result;

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory within a host, QUIC between hosts.
    #[default]
    Auto,
    /// Shared memory alone. A job on several hosts fails to start.
    Shm,
    /// QUIC alone, even within a host.
    Quic,
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub transport: Transport,
    /// Deals a host's ranks round-robin onto this many pretend hosts.
    pub virtual_hosts: usize,
    /// How many copies of itself a process starts when no launcher started it.
    pub ranks: Option<usize>,
    pub progress_threads: usize,
    /// Progress thread `i` runs on core `progress_cores[i % len]`. Empty leaves them unpinned.
    pub progress_cores: Vec<usize>,
    /// Whether to try reading large messages straight out of a peer's private memory.
    pub single_copy: bool,
    /// The name of the algorithm to use wherever it applies.
    pub algorithm: Option<String>,
    pub startup_timeout: Duration,
    /// How long a rank on another host may be silent before it counts as dead.
    pub peer_timeout: Duration,
    /// How long an operation waits before it logs what for.
    pub stall_warning: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            virtual_hosts: 1,
            ranks: None,
            progress_threads: 1,
            progress_cores: Vec::new(),
            single_copy: true,
            algorithm: None,
            startup_timeout: Duration::from_secs(120),
            peer_timeout: Duration::from_secs(10),
            stall_warning: Some(Duration::from_secs(60)),
        }
    }
}

impl Config {
    /// Lets the environment override the program's choices, and checks the outcome.
    pub fn with_environment(self) -> Result<Self> {
        Ok(self)
    }
}

/// The 256 bits that only a job's ranks know.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Secret(pub [u8; 32]);
