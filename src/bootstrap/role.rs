//! Whether this process is a rank of the job that its variables describe.
//!
//! A rank's subprocesses inherit its variables, and a running process cannot safely change its own.
//! So a rank marks its seat as taken, with a socket that is named after the seat and its
//! process id. A process that finds such a mark on one of its ancestors is no rank.

use std::sync::Mutex;

use super::channel::JobId;
use super::launcher::Launcher;
use super::star::{Seat, failure};
use crate::config::Variables;
use crate::error::Result;
use crate::sys::process;
use crate::sys::socket::Mark;

/// A job that a rank launches differs from the rank's own in at least one of these.
const JOB_VARIABLES: [&str; 9] = [
    "UNISONO_COORDINATOR",
    "UNISONO_JOB",
    "UNISONO_SECRET",
    "MASTER_PORT",
    "TORCHELASTIC_RUN_ID",
    "PMIX_NAMESPACE",
    "PMI_FD",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

static MARK: Mutex<Option<Mark>> = Mutex::new(None);

pub(crate) struct Role(Option<Place>);

struct Place {
    launcher: Launcher,
    seat: Seat,
    /// The ancestor that has the seat already.
    holder: Option<u32>,
}

impl Role {
    pub fn of(variables: &Variables) -> Result<Self> {
        let Some(launcher) = Launcher::detect(variables) else { return Ok(Self(None)) };
        let seat = launcher.seat(variables)?;
        let is_marked = |&pid: &u32| Mark::exists(&mark(variables, launcher, seat, pid));
        Ok(Self(Some(Place { launcher, seat, holder: process::ancestors().find(is_marked) })))
    }

    pub fn has_launcher(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_rank(&self) -> bool {
        self.0.as_ref().is_some_and(|place| place.holder.is_none())
    }

    /// From now on a subprocess may take this process's seat, as the next program of a script may.
    pub fn leave_seat() {
        *MARK.lock().unwrap() = None;
    }

    /// Gives the launcher whose job to join, or `None` if this process runs alone.
    pub(super) fn take_seat(self, variables: &Variables) -> Result<Option<Launcher>> {
        let Some(Place { launcher, seat, holder }) = self.0 else { return Ok(None) };
        match holder {
            None => {
                // The job itself can do without the mark.
                let mark = mark(variables, launcher, seat, std::process::id());
                if let Ok(mark) = Mark::new(&mark) {
                    *MARK.lock().unwrap() = Some(mark);
                }
                Ok(Some(launcher))
            }
            Some(_) if seat.size == 1 => Ok(None),
            Some(pid) => Err(failure(format!(
                "this process was started by rank {} (process {pid}), and cannot take that rank's \
                 place in its job: set UNISONO_RANKS to run it as a job of its own",
                seat.rank
            ))),
        }
    }
}

fn mark(variables: &Variables, launcher: Launcher, seat: Seat, pid: u32) -> String {
    let job = JOB_VARIABLES.map(|name| variables.text(name).ok().flatten());
    let digest = JobId::named(&format!("{launcher:?} {seat:?} {job:?}")).0;
    format!("unisono-{:032x}-{pid}", u128::from_le_bytes(digest))
}
