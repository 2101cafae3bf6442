//! The `unisono` command. It lives in the library because it shares the launcher with self-launch.

mod flags;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

use crate::error::Result;
use crate::launch::job::Program;
use crate::launch::{agent, supervisor};
use flags::Flags;

/// The status of a job that never started, which is also clap's for a bad flag.
const REFUSED: u8 = 2;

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
    /// What `run` starts on other hosts
    #[command(hide = true)]
    Agent,
}

/// The whole of the `unisono` binary. Not part of the library's API.
#[doc(hidden)]
pub fn command_line() -> ExitCode {
    let arguments = flags::respell(std::env::args_os().collect());
    match execute(Command::parse_from(arguments)) {
        Ok(status) => ExitCode::from(status as u8),
        Err(error) => {
            eprintln!("unisono: {error}");
            ExitCode::from(REFUSED)
        }
    }
}

fn execute(command: Command) -> Result<i32> {
    match command {
        Command::Run { flags, mut command } => {
            let program = Program::Named(command.remove(0));
            supervisor::run(&flags.into_job(program, command)?)
        }
        Command::Agent => agent::serve().map(|()| 0),
    }
}
