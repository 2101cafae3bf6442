//! A rank's settings, and the start of a job of processes.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::arrival::{arrive, runtime};
use super::generation::forced_algorithm;
use super::{World, launcher};
use crate::bootstrap::{self, Role, Search};
use crate::comm::Request;
use crate::config::{Config, Secret, Transport, Variables};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::{self, OnFailure, Policy, tether};

/// Joins the job that a launcher started this process in, with the default settings.
///
/// With no launcher the job has one rank, unless `UNISONO_RANKS` asks for more. Then this process
/// only supervises that many copies of itself, and exits with their status instead of returning.
///
/// ```
/// #[tokio::main]
/// async fn main() -> unisono::Result<()> {
///     let world = unisono::init().await?;
///     println!("rank {} of {}", world.rank(), world.size());
///     world.finalize().await
/// }
/// ```
///
/// # Errors
/// If a `UNISONO_*` variable has a bad value, if some rank does not come in time, or if this
/// process, or the rank that started it, has called `init` before with success. For several jobs
/// in one process there are [`Builder::join`] and [`local`](crate::local).
///
/// # Dropping
/// The rank joins the job and leaves it again.
pub fn init() -> Request<World> {
    Builder::new().init()
}

/// The settings of a rank. The `UNISONO_*` variable named by each method overrides it, except in
/// [`join`](Self::join) and [`join_running`](Self::join_running).
///
/// ```
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// let world = unisono::Builder::new().progress_threads(2).init().await?;
/// world.set_progress_thread(1)?;
/// # world.finalize().await }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "settings do nothing until `init`, `join` or `local`"]
pub struct Builder {
    pub(super) config: Config,
    pub(super) policy: Policy,
    pub(super) deadline: Option<Duration>,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// With no launcher, runs this many copies of the program as the ranks. `UNISONO_RANKS`.
    pub fn default_ranks(mut self, ranks: usize) -> Self {
        self.config.ranks = Some(ranks);
        self
    }

    /// What a job that launched itself, or that `unisono run` started, does when a rank fails.
    /// Other launchers have flags of their own. `UNISONO_ON_FAILURE`.
    pub fn on_failure(mut self, on_failure: OnFailure) -> Self {
        self.policy.on_failure = on_failure;
        self
    }

    /// How many ranks [`OnFailure::Restart`] may start again, in all; ten by default. `UNISONO_MAX_RESTARTS`.
    pub fn max_restarts(mut self, restarts: usize) -> Self {
        self.policy.max_restarts = restarts;
        self
    }

    /// What every rank must know to get in: 32 random bytes, or their 64 hexadecimal digits. `UNISONO_SECRET`.
    pub fn secret(mut self, key: impl AsRef<[u8]>) -> Self {
        self.config.secret = Some(Secret::from_key(key.as_ref()));
        self
    }

    /// The local address for traffic between hosts; by default, the one that routes to the
    /// coordinator. `UNISONO_ADDRESS`.
    pub fn address(mut self, address: impl Into<IpAddr>) -> Self {
        self.config.address = Some(address.into());
        self
    }

    /// Has [`local`](Self::local) fail with [`TimedOut`](ErrorKind::TimedOut) if it has not ended by
    /// then. The error shows every rank's pending operations. Other jobs ignore it.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.deadline = Some(after);
        self
    }

    /// How ranks reach each other. `UNISONO_TRANSPORT`.
    pub fn transport(mut self, transport: Transport) -> Self {
        self.config.transport = transport;
        self
    }

    /// Keeps all listening within these ports, for UDP and TCP alike. A host needs one for each of
    /// its ranks, and three in a job that grows. `UNISONO_PORTS`.
    pub fn ports(mut self, ports: std::ops::RangeInclusive<u16>) -> Self {
        self.config.ports = Some(ports);
        self
    }

    /// Deals a host's ranks round-robin onto this many pretend hosts. `UNISONO_VIRTUAL_HOSTS`.
    pub fn virtual_hosts(mut self, hosts: usize) -> Self {
        self.config.virtual_hosts = hosts;
        self
    }

    /// How many threads advance what no caller is waiting for; 1 by default. `UNISONO_PROGRESS_THREADS`.
    pub fn progress_threads(mut self, threads: usize) -> Self {
        self.config.progress_threads = threads;
        self
    }

    /// Pins the progress threads to these cores, in turn. `UNISONO_PROGRESS_CORES`.
    pub fn progress_cores(mut self, cores: impl IntoIterator<Item = usize>) -> Self {
        self.config.progress_cores = cores.into_iter().collect();
        self
    }

    /// How long to wait for the other ranks to start, or for newcomers; two minutes by default. `UNISONO_STARTUP_TIMEOUT`.
    pub fn startup_timeout(mut self, timeout: Duration) -> Self {
        self.config.startup_timeout = timeout;
        self
    }

    /// How long a rank on another host may be silent before it counts as dead; ten seconds by
    /// default. `UNISONO_PEER_TIMEOUT`.
    pub fn peer_timeout(mut self, timeout: Duration) -> Self {
        self.config.peer_timeout = timeout;
        self
    }

    /// How long an operation may wait before it logs, once, what it waits for; a minute by default,
    /// and never if `None`. The warning goes to `tracing`, or to standard error if there is no global
    /// subscriber. The operation goes on waiting. `UNISONO_STALL_WARNING`.
    pub fn stall_warning(mut self, after: impl Into<Option<Duration>>) -> Self {
        self.config.stall_warning = after.into();
        self
    }

    /// As [`init`], with these settings. Its errors, and what dropping it does, are the same.
    pub fn init(self) -> Request<World> {
        static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
        if HAS_BEGUN.swap(true, Ordering::Relaxed) {
            let cause = "init was called twice in one process; for several jobs use Builder::join, or in tests unisono::local";
            return Request::ready(Err(Error::new(ErrorKind::Startup, cause)));
        }
        Request::on_thread("unisono-init", || {
            self.start().inspect_err(|_| HAS_BEGUN.store(false, Ordering::Relaxed))
        })
    }

    fn start(self) -> Result<World> {
        let variables = Variables::of_this_process();
        let mut config = self.config.with_variables(&variables)?;
        let policy = self.policy.with_variables(&variables)?;
        forced_algorithm(config.algorithm.as_deref())?;
        let role = Role::of(&variables)?;
        if role.has_launcher() || config.ranks.is_some() {
            config.address = bootstrap::chosen_address(&variables)?.or(config.address);
        }
        if let Some(ranks) = config.ranks.filter(|_| !role.is_rank()) {
            std::process::exit(launch::supervise_self(ranks, &config, policy)?);
        }
        if role.is_rank() {
            tether::arrive(policy);
            if config.single_copy && tether::has_launcher() {
                crate::sys::memory::admit_siblings();
            }
        }
        let world = runtime()?.block_on(async {
            let search = Search::as_launched(role, &variables, &config).await?;
            arrive(&search, config, std::future::pending::<()>()).await
        })?;
        world.membership.iter().try_for_each(launcher::attach)?;
        Ok(world)
    }
}

#[cfg(feature = "abi")]
impl Builder {
    /// For another job of this process, on the address and ports that it uses in `config`'s.
    pub(crate) fn beside(config: &Config) -> Self {
        let Config { address, ports, startup_timeout, peer_timeout, .. } = config.clone();
        let config = Config { address, ports, startup_timeout, peer_timeout, ..Config::default() };
        Self { config, ..Self::default() }
    }
}
