//! A rank's settings, from the program's [`Builder`](crate::Builder) and from `UNISONO_*` variables.

pub(crate) mod parse;
mod secret;
mod variables;

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
pub(crate) use secret::Secret;
pub(crate) use variables::Variables;

/// Stands for a timeout that is `off`: longer than any job, yet safe to add to an `Instant`.
const FOREVER: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

/// A few milliseconds of a fast link.
pub(crate) const SOCKET_BUFFER: usize = 4 << 20;

/// As many as the kernel's `cpu_set_t` can name.
const MAX_CORES: usize = 1024;

/// How ranks reach each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Shared memory within a host. Between hosts QUIC, with TCP for long payloads; or whichever
    /// of the two gets through.
    #[default]
    Auto,
    /// Shared memory alone. A job on several hosts fails to start.
    Shm,
    /// QUIC alone, even within a host.
    Quic,
    /// TLS over TCP alone, even within a host.
    Tcp,
}

impl FromStr for Transport {
    type Err = Error;

    /// Reads `auto`, `shm`, `quic` or `tcp`, in any letter case.
    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "shm" => Ok(Self::Shm),
            "quic" => Ok(Self::Quic),
            "tcp" => Ok(Self::Tcp),
            _ => Err(Error::invalid("expected auto, shm, quic or tcp")),
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Quic => "quic",
            Self::Tcp => "tcp",
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub transport: Transport,
    /// Deals a host's ranks round-robin onto this many pretend hosts.
    pub virtual_hosts: usize,
    /// Where to listen. `None` leaves it to the system.
    pub ports: Option<RangeInclusive<u16>>,
    /// The address for traffic between hosts. `None` takes the one that routes to the others.
    pub address: Option<IpAddr>,
    pub secret: Option<Result<Secret>>,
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
    /// Whether the launcher wants a timeline.
    pub trace: bool,
    /// The bytes that a UDP socket asks for. Tests lower it to stand for a stricter host.
    pub socket_buffer: usize,
    /// Whether the process has other business, and so is not the job's to end.
    pub is_guest: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            transport: Transport::Auto,
            virtual_hosts: 1,
            ports: None,
            address: None,
            secret: None,
            ranks: None,
            progress_threads: 1,
            progress_cores: Vec::new(),
            single_copy: true,
            algorithm: None,
            startup_timeout: Duration::from_secs(120),
            peer_timeout: Duration::from_secs(10),
            stall_warning: Some(Duration::from_secs(60)),
            trace: false,
            socket_buffer: SOCKET_BUFFER,
            is_guest: false,
        }
    }
}

impl Config {
    /// Lets the environment override the program's choices, and checks the outcome.
    pub fn with_environment(self) -> Result<Self> {
        self.with_variables(&Variables::of_this_process())
    }

    pub fn with_variables(self, variables: &Variables) -> Result<Self> {
        let count = |name| variables.get(name, parse::count);
        let limit = |name| variables.get(name, parse::duration_or_off);
        let timeout = |name, chosen: Duration| -> Result<Duration> {
            Ok(limit(name)?.unwrap_or(Some(chosen)).unwrap_or(FOREVER).min(FOREVER))
        };
        let transport = variables.get("UNISONO_TRANSPORT", str::parse)?;
        let cores = variables.get("UNISONO_PROGRESS_CORES", parse::cores)?;
        let single_copy = variables.get("UNISONO_SINGLE_COPY", parse::switch)?;
        let algorithm = variables.text("UNISONO_ALGORITHM")?.map(str::to_ascii_lowercase);
        let stall_warning = limit("UNISONO_STALL_WARNING")?.unwrap_or(self.stall_warning);
        let config = Self {
            transport: transport.unwrap_or(self.transport),
            virtual_hosts: count("UNISONO_VIRTUAL_HOSTS")?.unwrap_or(self.virtual_hosts),
            ports: variables.get("UNISONO_PORTS", parse::ports)?.or(self.ports),
            ranks: count("UNISONO_RANKS")?.or(self.ranks),
            progress_threads: count("UNISONO_PROGRESS_THREADS")?.unwrap_or(self.progress_threads),
            progress_cores: cores.unwrap_or(self.progress_cores),
            single_copy: single_copy.unwrap_or(self.single_copy),
            algorithm: algorithm.or(self.algorithm),
            startup_timeout: timeout("UNISONO_STARTUP_TIMEOUT", self.startup_timeout)?,
            peer_timeout: timeout("UNISONO_PEER_TIMEOUT", self.peer_timeout)?,
            stall_warning: stall_warning.map(|after| after.min(FOREVER)),
            trace: variables.get("UNISONO_INTERNAL_TRACE", parse::switch)?.unwrap_or(self.trace),
            socket_buffer: count("UNISONO_INTERNAL_SOCKET_BUFFER")?.unwrap_or(self.socket_buffer),
            ..self
        };
        config.check().map_err(|cause| Error::new(ErrorKind::Config, cause))?;
        Ok(config)
    }

    /// How long a step of letting in a newcomer may take.
    pub fn patience(&self) -> Duration {
        self.peer_timeout.min(self.startup_timeout)
    }

    /// A value may have come from the program or the environment, so a complaint names both.
    fn check(&self) -> Result<(), String> {
        let both = |setting: &str| format!("{setting} (UNISONO_{})", setting.to_ascii_uppercase());
        for (setting, count, most) in [
            ("virtual_hosts", self.virtual_hosts, usize::MAX),
            ("ranks", self.ranks.unwrap_or(1), usize::MAX),
            ("progress_threads", self.progress_threads, MAX_CORES),
        ] {
            if count == 0 {
                return Err(format!("{} must be at least 1", both(setting)));
            }
            if count > most {
                return Err(format!("{} is {count}, past the limit of {most}", both(setting)));
            }
        }
        for (setting, duration) in [
            ("startup_timeout", Some(self.startup_timeout)),
            ("peer_timeout", Some(self.peer_timeout)),
            ("stall_warning", self.stall_warning),
        ] {
            if duration == Some(Duration::ZERO) {
                return Err(format!("{} must be longer than zero", both(setting)));
            }
        }
        if let Some(core) = self.progress_cores.iter().find(|&&core| core >= MAX_CORES) {
            let setting = both("progress_cores");
            return Err(format!("{setting} names core {core}, but cores are below {MAX_CORES}"));
        }
        if self.address.is_some_and(|address| address.is_unspecified()) {
            return Err(format!("{} must be one that other hosts can send to", both("address")));
        }
        if let Some(Err(error)) = &self.secret {
            return Err(format!("Builder::secret: {error}"));
        }
        if self.ports.as_ref().is_some_and(|ports| ports.is_empty() || ports.contains(&0)) {
            return Err(format!("{} must hold some of 1 to 65535, and not 0", both("ports")));
        }
        if self.transport == Transport::Shm && self.virtual_hosts > 1 {
            let (transport, hosts) = (both("transport"), both("virtual_hosts"));
            return Err(format!("{transport} is shm, which cannot join several {hosts}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Config> {
        Config::default().with_variables(&Variables::of(pairs))
    }

    #[test]
    fn variables_are_read_as_people_type_them() {
        let config = read(&[
            ("UNISONO_TRANSPORT", " QUIC\r"),
            ("UNISONO_VIRTUAL_HOSTS", "2 "),
            ("UNISONO_RANKS", "4"),
            ("UNISONO_PROGRESS_THREADS", ""),
            ("UNISONO_PROGRESS_CORES", "7, 0 - 2 5"),
            ("UNISONO_SINGLE_COPY", "Off"),
            ("UNISONO_ALGORITHM", " Ring "),
            ("UNISONO_STARTUP_TIMEOUT", "1 Min 30S"),
            ("UNISONO_PEER_TIMEOUT", "2.5"),
            ("UNISONO_STALL_WARNING", "OFF"),
        ])
        .unwrap();
        assert_eq!(config.transport, Transport::Quic);
        assert_eq!((config.virtual_hosts, config.ranks, config.progress_threads), (2, Some(4), 1));
        assert_eq!(config.progress_cores, [7, 0, 1, 2, 5]);
        assert!(!config.single_copy);
        assert_eq!(config.algorithm.as_deref(), Some("ring"));
        assert_eq!(config.startup_timeout, Duration::from_secs(90));
        assert_eq!(config.peer_timeout, Duration::from_millis(2500));
        assert_eq!(config.stall_warning, None);
    }

    #[test]
    fn an_endless_timeout_can_be_added_to_an_instant() {
        for endless in ["off", "1e18"] {
            let config = read(&[("UNISONO_PEER_TIMEOUT", endless)]).unwrap();
            assert_eq!(config.peer_timeout, FOREVER);
        }
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for (name, value) in [
            ("UNISONO_TRANSPORT", "rdma"),
            ("UNISONO_VIRTUAL_HOSTS", "0"),
            ("UNISONO_RANKS", "-1"),
            ("UNISONO_PROGRESS_THREADS", "100000"),
            ("UNISONO_PROGRESS_CORES", "3-1"),
            ("UNISONO_PROGRESS_CORES", "0-99999999999"),
            ("UNISONO_SINGLE_COPY", "perhaps"),
            ("UNISONO_STARTUP_TIMEOUT", "0"),
            ("UNISONO_PEER_TIMEOUT", "-3"),
            ("UNISONO_PEER_TIMEOUT", "nan"),
            ("UNISONO_STALL_WARNING", "soon"),
        ] {
            let error = read(&[(name, value)]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains(name), "{error}");
        }
    }

    #[test]
    fn an_unknown_transport_is_an_invalid_argument() {
        assert_eq!("rdma".parse::<Transport>().unwrap_err().kind(), ErrorKind::InvalidArgument);
    }

    #[test]
    fn the_programs_choices_are_checked_too() {
        let sound = Config::default;
        for (config, setting) in [
            (Config { progress_threads: 0, ..sound() }, "progress_threads"),
            (Config { ranks: Some(0), ..sound() }, "ranks"),
            (Config { progress_cores: vec![MAX_CORES], ..sound() }, "progress_cores"),
            (Config { peer_timeout: Duration::ZERO, ..sound() }, "peer_timeout"),
            (Config { transport: Transport::Shm, virtual_hosts: 2, ..sound() }, "virtual_hosts"),
        ] {
            let error = config.with_variables(&Variables::of(&[])).unwrap_err();
            assert!(error.to_string().contains(setting), "{error}");
        }
    }
}
