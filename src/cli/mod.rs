//! The `unisono` command. It lives in the library because it shares the launcher with self-launch.

mod check;
mod flags;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::error::{Error, Result};
use crate::launch::job::Program;
use crate::launch::{agent, supervisor};
use flags::Flags;

/// The status of a job that never started, which is also clap's for a bad flag.
const REFUSED: i32 = 2;

/// Starts and watches over the ranks of a unisono program.
#[derive(Parser)]
#[command(name = "unisono", version)]
enum Command {
    /// Runs a program on several ranks, on this host or on others through ssh
    Run {
        #[command(flatten)]
        flags: Flags,
        /// The program, and its arguments
        #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Verifies a collective, and measures the links between the hosts
    Check(Flags),
    /// What `check` runs as its ranks
    #[command(hide = true)]
    CheckRank,
    /// What `run` starts on other hosts
    #[command(hide = true)]
    Agent,
}

/// The whole of the `unisono` binary. Not part of the library's API.
#[doc(hidden)]
pub fn command_line() -> ExitCode {
    let arguments = flags::respell(std::env::args_os().collect());
    let status = execute(Command::parse_from(arguments)).unwrap_or_else(|error| {
        eprintln!("unisono: {error}");
        REFUSED
    });
    ExitCode::from(status as u8)
}

fn execute(command: Command) -> Result<i32> {
    match command {
        Command::Run { flags, mut command } => {
            let program = Program::Named(command.remove(0));
            supervisor::run(&flags.into_job(program, command)?)
        }
        Command::Check(flags) => {
            supervisor::run(&flags.into_job(Program::Own, vec!["check-rank".into()])?)
        }
        Command::CheckRank => Ok(check::take_part().map_or_else(failed_check, |()| 0)),
        Command::Agent => agent::serve().map(|()| 0),
    }
}

fn failed_check(error: Error) -> i32 {
    eprintln!("unisono: the check failed: {error}");
    1
}
