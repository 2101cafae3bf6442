//! Connecting the ranks that share a host, through the lowest of them.

use super::cards::{DESCRIPTORS_PER_CARD, Neighbours};
use super::channel::{Credentials, JobId};
use super::door::Door;
use super::socket::Sharing;
use super::star::{Deadline, Hub, Seat, Spoke, Star, failure};
use super::venue::Venue;
use crate::config::Secret;
use crate::error::{Error, Result};

/// The ranks that share this rank's memory, not yet connected.
pub(super) struct Neighbourhood {
    seat: Seat,
    ranks: Vec<usize>,
    venue: Venue,
    credentials: Credentials,
    /// The lowest rank's.
    door: Option<Door>,
}

impl Neighbourhood {
    /// `ranks` ascend, and include this one.
    pub fn open(seat: Seat, ranks: Vec<usize>, run: &Secret) -> Result<Self> {
        if ranks.binary_search(&seat.rank).is_err() {
            return Err(failure("the coordinator broke the start-up protocol"));
        }
        let secret = run.derive("host", &(ranks[0] as u64).to_le_bytes());
        let credentials = Credentials { job: JobId::named(&secret.to_hex()), secret };
        let venue = Venue::on_this_host(credentials.job);
        let listens = ranks[0] == seat.rank;
        crate::sys::descriptors::make_room_for(
            (DESCRIPTORS_PER_CARD + usize::from(listens)) * ranks.len(),
        );
        let listener =
            listens.then(|| venue.listen(credentials.job, Sharing::Exclusive)).transpose();
        let listener =
            listener.map_err(|error| Error::io("listen for this host's ranks", error))?;
        let door = listener.map(|listener| Door::new(listener, &credentials));
        Ok(Self { seat, ranks, venue, credentials, door })
    }

    /// It does not notice the death of a rank that has yet to call.
    pub async fn connect(self, deadline: Deadline) -> Result<Neighbours> {
        let Self { seat, ranks, venue, credentials, door } = self;
        let star = match door {
            Some(door) => Star::Hub(Hub::convene(door, seat, &ranks, deadline).await?),
            None => Star::Spoke(
                Spoke::join(&venue, &credentials, Some(ranks[0]), seat, deadline).await?,
            ),
        };
        Ok(Neighbours { star, count: ranks.len() })
    }
}
