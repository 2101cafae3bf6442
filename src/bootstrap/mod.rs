//! Finding the other ranks.
//!
//! [`launcher`] reads a rank's place in its job from the environment, and [`processes`] brings the
//! ranks together over authenticated sockets. Ranks within one process meet in [`threads`].
//! A newcomer to a running job waits in a [`lobby`], until it is given a place in a [`plan`].

mod address;
mod arrival;
mod cards;
mod channel;
mod door;
mod doorway;
mod launcher;
mod lobby;
mod neighbourhood;
mod placement;
mod plan;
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

use crate::config::{Secret, Variables};
use crate::error::Result;
use crate::topology::{HostId, Incarnation};
use crate::transport::{net, shm};
pub(crate) use arrival::{Arrival, Search, Visit};
pub(crate) use doorway::Doorway;
pub(crate) use lobby::{Answer, Candidate, Lobby, Order};
pub(crate) use plan::{Member, Plan, Site};
pub(crate) use role::Role;
pub(crate) use table::check_addresses;
pub(crate) use threads::meet_in_process;

/// What a rank knows once its whole job has come together.
pub(crate) struct Meeting {
    pub rank: usize,
    /// This and the next are by rank.
    pub hosts: Vec<HostId>,
    pub processes: Vec<Incarnation>,
    /// 0 at the start of the job.
    pub generation: u64,
    /// Where newcomers can come, if anywhere, and what they must know.
    pub entrance: Option<Entrance>,
    /// `None` if the job has one host.
    pub network: Option<(net::Setup, net::Sockets)>,
    neighbours: Option<Box<dyn Bootstrap>>,
}

pub(crate) type Entrance = (Doorway, Secret);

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

/// The value of `UNISONO_ADDRESS`, for a rank on this host.
pub(crate) fn chosen_address(variables: &Variables) -> Result<Option<std::net::IpAddr>> {
    address::chosen(variables)
}

/// Whether a rank would accept `UNISONO_COORDINATOR`.
#[cfg(feature = "cli")]
pub(crate) fn check_coordinator(variables: &Variables) -> Result<()> {
    venue::Venue::chosen(variables).map(drop)
}

/// A door on this host for a job of threads, and its name for [`Search::as_newcomer`].
pub(crate) fn private_entrance() -> (Entrance, String) {
    let name = format!("unisono-{}", Secret::generate().to_hex());
    ((Doorway::beside(venue::Venue::Unix(name.clone())), Secret([0; 32])), format!("@{name}"))
}
