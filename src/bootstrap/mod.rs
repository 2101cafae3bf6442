//! Finding the other ranks.
//!
//! [`launcher`] reads a rank's place in its job from the environment, and [`processes`] brings the
//! ranks together over authenticated sockets. Ranks within one process meet in [`threads`].

mod address;
mod ancestors;
mod cards;
mod channel;
mod door;
mod launcher;
mod neighbourhood;
mod placement;
mod processes;
mod role;
mod secret_file;
mod socket;
mod star;
mod table;
mod threads;
mod venue;

#[cfg(test)]
mod tests;

use async_trait::async_trait;

use crate::config::{Config, Variables};
use crate::error::Result;
use crate::topology::HostId;
use crate::transport::{net, shm};
pub(crate) use role::Role;
use star::Deadline;
pub(crate) use threads::meet_in_process;

/// What a rank knows once its whole job has come together.
pub(crate) struct Meeting {
    pub rank: usize,
    /// By rank.
    pub hosts: Vec<HostId>,
    /// `None` if the job has one host.
    pub network: Option<(net::Setup, net::Sockets)>,
    neighbours: Option<Box<dyn Bootstrap>>,
}

impl Meeting {
    /// The cards of all the ranks on this rank's host, in rank order, its own included.
    ///
    /// Each of them calls this once, on the runtime that it met on. `own.doorbell` must be one end
    /// of a socket pair that this process made.
    pub async fn exchange(&mut self, own: shm::Card) -> Result<Vec<shm::Card>> {
        self.neighbours.take().expect("cards are exchanged once").exchange(own).await
    }
}

/// A rank's way to the others on its host, be they processes or threads.
#[async_trait]
trait Bootstrap: Send {
    async fn exchange(self: Box<Self>, own: shm::Card) -> Result<Vec<shm::Card>>;
}

/// Whether a rank on this host would accept `UNISONO_ADDRESS`.
pub(crate) fn check_address(variables: &Variables) -> Result<()> {
    address::chosen(variables).map(drop)
}

/// Whether a rank would accept `UNISONO_COORDINATOR`.
#[cfg(feature = "cli")]
pub(crate) fn check_coordinator(variables: &Variables) -> Result<()> {
    venue::Venue::chosen(variables).map(drop)
}

/// Waits for the rest of the job. With no launcher, the job is this process alone.
pub(crate) async fn meet(role: Role, variables: &Variables, config: &Config) -> Result<Meeting> {
    let deadline = Deadline::after(config.startup_timeout);
    let invitation = match role.take_seat(variables)? {
        Some(launcher) => launcher.invitation(variables, deadline).await?,
        None => None,
    };
    match invitation {
        Some(invitation) => processes::meet(invitation, config, deadline).await,
        None => Ok(meet_in_process(1, config)?.remove(0)),
    }
}
