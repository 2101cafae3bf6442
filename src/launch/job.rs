//! What the user asked to have run, and each host's part of it.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::placement::Placement;
use super::{OnFailure, process};
use crate::config::{Secret, Transport, Variables};
use crate::error::{Error, Result};

/// Variables that mean something else to a rank than to its launcher, so are never passed on.
pub(crate) const RESERVED: [&str; 10] = [
    "UNISONO_RANK",
    "UNISONO_RANKS",
    "UNISONO_SIZE",
    "UNISONO_SECRET",
    "UNISONO_COORDINATOR",
    "UNISONO_REJOIN",
    "UNISONO_INTERNAL_PARENT",
    "UNISONO_INTERNAL_RESTARTS",
    "UNISONO_INTERNAL_TETHER",
    "UNISONO_INTERNAL_TRACE",
];

/// What the launcher does with SIGUSR1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OnSigusr1 {
    /// Prints what each rank is doing.
    Report,
    Forward,
}

impl OnSigusr1 {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        match text.trim().to_ascii_lowercase().as_str() {
            "report" => Ok(Self::Report),
            "forward" => Ok(Self::Forward),
            _ => Err("expected report or forward"),
        }
    }

    pub(super) fn chosen(variables: &Variables) -> Result<Self> {
        Ok(variables.get("UNISONO_SIGUSR1", Self::parse)?.unwrap_or(Self::Report))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Program {
    /// A path, or a name to look up in the host's `PATH`.
    Named(OsString),
    /// The executable that starts the ranks on their host.
    Own,
}

pub(crate) struct Job {
    pub program: Program,
    pub arguments: Vec<OsString>,
    pub placement: Placement,
    /// Variables that every rank gets, wherever it runs.
    pub exports: Vec<(OsString, OsString)>,
    /// `None`, here and in the next four, leaves the choice to the environment and the program.
    pub transport: Option<Transport>,
    pub virtual_hosts: Option<usize>,
    pub on_failure: Option<OnFailure>,
    pub max_restarts: Option<usize>,
    pub on_sigusr1: Option<OnSigusr1>,
    pub bind: bool,
    pub label: bool,
    pub timeout: Option<Duration>,
    pub trace: Option<PathBuf>,
}

/// All that a host needs to start its ranks. It holds the secret, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(super) struct Assignment {
    pub program: Program,
    pub arguments: Vec<OsString>,
    pub ranks: Vec<usize>,
    pub variables: Vec<(OsString, OsString)>,
    /// `None` on the launcher's own host, where it is inherited.
    pub directory: Option<OsString>,
    /// Where a rank that is started again looks for the others.
    pub doors: String,
    pub bind: bool,
    /// Whether rank 0's input comes by way of the launcher, rather than being inherited.
    pub relay_input: bool,
    /// Whether a person is watching, who needs to see prompts before their lines end.
    pub interactive: bool,
    /// The signals that the launcher was started ignoring, and that its ranks ignore too.
    pub ignored: Vec<i32>,
}

impl Job {
    pub(crate) fn new(program: Program, arguments: Vec<OsString>, placement: Placement) -> Self {
        Self {
            program,
            arguments,
            placement,
            exports: Vec::new(),
            transport: None,
            virtual_hosts: None,
            on_failure: None,
            max_restarts: None,
            on_sigusr1: None,
            bind: true,
            label: false,
            timeout: None,
            trace: None,
        }
    }

    /// A plan for each of the placement's hosts, under a fresh secret.
    pub(super) fn plans(&self, ignored: &[i32]) -> Result<Vec<Assignment>> {
        let coordinator = self.coordinator();
        let variables = self.variables(&coordinator);
        let directory =
            || env::current_dir().map_err(|error| Error::io("find the working directory", error));
        let plans = self.placement.hosts().iter().enumerate().map(|(index, host)| {
            let remote = host.login.is_some();
            Ok(Assignment {
                program: self.program.clone(),
                arguments: self.arguments.clone(),
                ranks: host.ranks.clone(),
                variables: variables.clone(),
                directory: remote.then(directory).transpose()?.map(PathBuf::into_os_string),
                doors: self.doors(index, &coordinator),
                bind: self.bind,
                relay_input: host.ranks.contains(&0) && (remote || process::is_in_background()),
                interactive: io::stdout().is_terminal(),
                ignored: ignored.to_vec(),
            })
        });
        plans.collect()
    }

    /// The settings as the ranks will find them.
    pub(crate) fn settings(&self) -> Variables {
        self.variables(&self.coordinator()).into_iter().collect()
    }

    /// The variables that all ranks share. Of two with the same name, the later counts.
    fn variables(&self, coordinator: &str) -> Vec<(OsString, OsString)> {
        let is_setting = |name: &str| name.starts_with("UNISONO_") && !RESERVED.contains(&name);
        let mut variables: Vec<_> =
            env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_setting)).collect();
        variables.extend(self.exports.iter().cloned());

        let mut set = |name: &str, value: &str| variables.push((name.into(), value.into()));
        set("UNISONO_SIZE", &self.placement.size().to_string());
        set("UNISONO_SECRET", &Secret::generate().to_hex());
        set("UNISONO_COORDINATOR", coordinator);
        if let Some(transport) = self.transport {
            set("UNISONO_TRANSPORT", &transport.to_string());
        }
        if let Some(count) = self.virtual_hosts {
            set("UNISONO_VIRTUAL_HOSTS", &count.to_string());
        }
        if let Some(policy) = self.on_failure {
            set("UNISONO_ON_FAILURE", &format!("{policy:?}").to_lowercase());
        }
        if let Some(limit) = self.max_restarts {
            set("UNISONO_MAX_RESTARTS", &limit.to_string());
        }
        if let Some(action) = self.on_sigusr1 {
            set("UNISONO_SIGUSR1", &format!("{action:?}").to_lowercase());
        }
        if self.trace.is_some() {
            set("UNISONO_INTERNAL_TRACE", "1");
        }
        variables
    }

    /// The coordinator, and the hosts from number `first` on at its port.
    fn doors(&self, first: usize, coordinator: &str) -> String {
        /// They would all have to fail at once.
        const HOSTS: usize = 8;
        let count = self.placement.hosts().len();
        let has_port = |(host, _): &(&str, &str)| !host.contains(':') || host.ends_with(']');
        let port =
            coordinator.rsplit_once(':').filter(has_port).map(|(_, port)| format!(":{port}"));
        let hosts =
            (first..first + count.min(HOSTS)).map(|at| self.placement.host_name(at % count));
        let hosts = hosts
            .filter(|_| count > 1)
            .map(|host| format!("[{host}]{}", port.as_deref().unwrap_or("")));
        [coordinator.to_owned()].into_iter().chain(hosts).collect::<Vec<_>>().join(",")
    }

    fn coordinator(&self) -> String {
        if self.placement.hosts().len() == 1 {
            return format!("@{}", socket_name());
        }
        // The name that ssh knows a host by may be an alias that other hosts cannot resolve.
        let chosen = env::var("UNISONO_COORDINATOR").ok();
        let chosen = chosen.filter(|name| !name.is_empty() && !name.starts_with('@'));
        chosen.unwrap_or_else(|| self.placement.host_name(0))
    }
}

/// A name for a Unix socket. Other users may be able to list those, so it owes nothing to the secret.
pub(super) fn socket_name() -> String {
    format!("unisono-{}", &Secret::generate().to_hex()[..32])
}
