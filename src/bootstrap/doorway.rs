//! Where a running job listens for newcomers.

use std::io;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::channel::{Credentials, JobId};
use super::door::Door;
use super::socket::Sharing;
use super::venue::Venue;
use crate::config::{Config, Secret};

/// The place at which each host's lowest rank listens: the coordinator's, but on that rank's host.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Doorway(Venue);

impl Doorway {
    pub(super) fn beside(coordinator: Venue) -> Self {
        Self(coordinator.for_newcomers())
    }

    pub(super) fn open(&self, secret: &Secret, config: &Config) -> io::Result<Door> {
        let mut venue = self.0.clone();
        venue.keep_within(config.ports.clone());
        if let Venue::Tcp { host, .. } = &mut venue {
            let is_loopback =
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            // No address stands for all, as at the coordinator: a newcomer may call by any name.
            if !is_loopback {
                host.clear();
            }
        }
        let credentials = credentials(&venue, secret);
        // A rank that is stopped or evicted may still hold the port.
        Ok(Door::new(venue.listen(credentials.job, Sharing::Shared)?, &credentials))
    }
}

/// With no port to tell jobs apart, their secrets must.
pub(super) fn credentials(door: &Venue, secret: &Secret) -> Credentials {
    let own = || JobId::named(&secret.derive("door", &[]).to_hex());
    let job = if door.is_open_ended() { own() } else { JobId::RUNNING };
    Credentials { job, secret: secret.clone() }
}
