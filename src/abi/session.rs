//! Sessions. All of a process's share its one job.

use super::failure::{Class, Result, Route};
use super::handle::{Object, object};
use super::handler::Errors;
use super::job;
use crate::topology::Group;

/// The names of the sets of processes.
pub const SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

pub struct Session {
    pub errors: Errors,
}

impl Object for Session {
    object!(Session, Session, "session", null: 0x120, class: Session);

    fn route(&self) -> Option<Route> {
        Some(self.errors.route())
    }
}

pub fn set_named(name: &[u8]) -> Result<Group> {
    let everyone = job::everyone()?;
    match SETS.iter().position(|set| set.as_bytes().eq_ignore_ascii_case(name)) {
        Some(0) => Ok(everyone.group()),
        Some(_) => Ok(Group::new(vec![everyone.rank()])),
        None => Err(Class::Arg
            .because(format!("there is no set of processes called {}", name.escape_ascii()))),
    }
}
