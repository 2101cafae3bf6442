//! The flags that `run` and `check` share.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use clap::{Args, ValueEnum};

use crate::bootstrap;
use crate::collective::Algorithm;
use crate::config::{Config, Transport, parse};
use crate::error::{Error, ErrorKind, Result};
use crate::launch::hostfile::{self, Entry};
use crate::launch::job::{Job, OnSigusr1, Program, RESERVED};
use crate::launch::placement::Placement;
use crate::launch::{OnFailure, Policy};

#[derive(Args)]
pub(super) struct Flags {
    /// The number of ranks; also -np [default: the hosts' slots, or this host's processors]
    #[arg(short = 'n', long, alias = "np", value_name = "N", value_parser = parse::count)]
    ranks: Option<usize>,
    /// The hosts to run on, such as a,b:4
    #[arg(short = 'H', long, alias = "host", value_name = "LIST", value_delimiter = ',')]
    #[arg(value_parser = hostfile::parse_entry)]
    hosts: Vec<Entry>,
    /// A file of hosts, as for Open MPI or MPICH
    #[arg(long, alias = "machinefile", value_name = "FILE", conflicts_with = "hosts")]
    hostfile: Option<PathBuf>,
    /// Gives a variable to the ranks on every host
    #[arg(short = 'x', long = "export", value_name = "NAME[=VALUE]")]
    exports: Vec<OsString>,
    /// Starts each line of output with its rank
    #[arg(short, long)]
    label: bool,
    /// Whether each rank gets cores of its own, when there are enough
    #[arg(long, value_enum, ignore_case = true, default_value = "cores")]
    bind: Bind,
    /// How ranks reach each other [default: auto]
    #[arg(long, value_name = "auto|shm|quic|tcp")]
    transport: Option<Transport>,
    /// Deals a host's ranks round-robin onto K pretend hosts
    #[arg(long, value_name = "K", value_parser = parse::count)]
    virtual_hosts: Option<usize>,
    /// What becomes of the other ranks when one fails [default: the program's choice, or abort]
    #[arg(long, value_name = "abort|continue|restart", value_parser = OnFailure::parse)]
    on_failure: Option<OnFailure>,
    /// How many ranks may be started again, in all [default: the program's choice, or 10]
    #[arg(long, value_name = "N", value_parser = parse::index)]
    max_restarts: Option<usize>,
    /// Whether SIGUSR1 prints what each rank is doing, or goes to the ranks [default: report]
    #[arg(long, value_name = "report|forward", value_parser = OnSigusr1::parse)]
    sigusr1: Option<OnSigusr1>,
    /// After this long, such as 90 or 5m, prints what each rank is doing and ends the job
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// Writes a timeline of all ranks' operations, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Bind {
    Cores,
    None,
}

impl Flags {
    pub fn into_job(self, program: Program, arguments: Vec<OsString>) -> Result<Job> {
        let job = Job {
            placement: self.placement()?,
            exports: self.exports.iter().map(|text| export(text)).collect::<Result<_>>()?,
            program,
            arguments,
            transport: self.transport,
            virtual_hosts: self.virtual_hosts,
            on_failure: self.on_failure,
            max_restarts: self.max_restarts,
            on_sigusr1: self.sigusr1,
            bind: self.bind == Bind::Cores,
            label: self.label,
            timeout: self.timeout,
            trace: self.trace,
        };
        check_settings(&job)?;
        Ok(job)
    }

    fn placement(&self) -> Result<Placement> {
        let entries = match &self.hostfile {
            Some(path) => &hostfile::read(path)?,
            None => &self.hosts,
        };
        if entries.is_empty() {
            let processors = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
            return Placement::local(self.ranks.unwrap_or_else(processors));
        }
        if let Some(setting) = entries.iter().flat_map(|entry| &entry.ignored).next() {
            eprintln!("unisono: ignoring MPICH's ifhn and binding settings, such as {setting}");
        }
        Placement::deal(entries, self.ranks)
    }
}

/// Refuses once what each rank would refuse.
fn check_settings(job: &Job) -> Result<()> {
    let settings = job.settings();
    Config::default().with_variables(&settings)?;
    Policy::default().with_variables(&settings)?;
    settings.get("UNISONO_ALGORITHM", str::parse::<Algorithm>)?;
    bootstrap::check_coordinator(&settings)?;
    // Other hosts may have an interface that this one lacks.
    if job.placement.has_local_ranks() {
        bootstrap::chosen_address(&settings)?;
    }
    Ok(())
}

/// Gives a second dash to long flags written with one, as in `mpirun -np 4 -hostfile hosts`. It
/// stops at the program, whose arguments are its own.
pub(super) fn respell(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let flags = Flags::augment_args(clap::Command::new("flags"));
    let mut words = arguments.iter_mut().skip(2);
    while let Some(word) = words.next() {
        let Some(text) = word.to_str().filter(|text| text.starts_with('-') && *text != "--") else {
            break;
        };
        let name = text.trim_start_matches('-').to_owned();
        let is_long = |flag: &&clap::Arg| {
            flag.get_long()
                .into_iter()
                .chain(flag.get_all_aliases().unwrap_or_default())
                .any(|long| long == name)
        };
        let long = flags.get_arguments().find(is_long);
        if long.is_some() {
            *word = format!("--{name}").into();
        }
        let is_short =
            |flag: &&clap::Arg| flag.get_short().is_some_and(|short| name == short.to_string());
        if long
            .or(flags.get_arguments().find(is_short))
            .is_some_and(|flag| flag.get_action().takes_values())
        {
            words.next();
        }
    }
    arguments
}

fn export(text: &OsStr) -> Result<(OsString, OsString)> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().unwrap_or_default();
    let refused =
        |problem| Error::new(ErrorKind::Config, format!("-x {}: {problem}", name.display()));
    if name.is_empty() {
        return Err(refused("the variable's name is missing"));
    }
    if RESERVED.iter().any(|&reserved| name == reserved) {
        return Err(refused("the launcher decides this variable"));
    }
    let value = parts.next().map(OsString::from).or_else(|| env::var_os(name));
    Ok((name.into(), value.ok_or_else(|| refused("no such variable is set"))?))
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let time = parse::duration_or_off(text)?.unwrap_or(Duration::MAX);
    if time.is_zero() { Err("expected a time above zero") } else { Ok(time) }
}
