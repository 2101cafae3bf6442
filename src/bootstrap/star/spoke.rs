//! A rank's connection to the centre of a star.

use std::io;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{timeout, timeout_at};

use super::{Deadline, Message, Seat, decode, encode, failure, lost, timed_out};
use crate::bootstrap::channel::{Channel, Credentials, Refusal};
use crate::bootstrap::venue::{Unanswered, Venue};
use crate::error::{Error, Result};

/// How long a spoke that is out of time waits for the hub to say who is missing.
const VERDICT_PATIENCE: Duration = Duration::from_secs(10);

pub(in crate::bootstrap) struct Spoke {
    channel: Box<Channel>,
    /// The hub's rank, unless the launcher chose it by its host.
    hub: Option<usize>,
    pub deadline: Deadline,
}

impl Spoke {
    pub async fn join(
        venue: &Venue,
        credentials: &Credentials,
        hub: Option<usize>,
        seat: Seat,
        deadline: Deadline,
    ) -> Result<Self> {
        let channel = venue.call(credentials, deadline.at).await.map_err(|unanswered| {
            let (who, place) = (name(hub), venue.describe(credentials.job));
            let error = match unanswered {
                Unanswered::Refused(refusal) => {
                    let error =
                        failure(format!("cannot join {who}: the listener at {place} {refusal}"));
                    match refusal {
                        Refusal::Running => error.caused_by(io::ErrorKind::AlreadyExists),
                        _ => error,
                    }
                }
                Unanswered::OutOfTime(last) => {
                    timed_out(deadline.allowed, format!("{who} never came: {place} {last}"))
                }
            };
            blame(error, hub)
        })?;
        let mut spoke = Self { channel: Box::new(channel), hub, deadline };
        spoke.post(&encode(&seat)?, &[]).await;
        Ok(spoke)
    }

    pub async fn send(&mut self, value: &impl Serialize, with: &[BorrowedFd<'_>]) -> Result<()> {
        self.post(&Message::encode_value(value)?, with).await;
        Ok(())
    }

    /// A failure is left for `receive` to find, as the hub may have sent its reason before it left.
    async fn post(&mut self, message: &[u8], descriptors: &[BorrowedFd<'_>]) {
        let _ = timeout_at(self.deadline.at, self.channel.send(message, descriptors)).await;
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (Deadline { at, allowed }, hub) = (self.deadline, self.hub);
        let received = match timeout_at(at, self.channel.receive()).await {
            Ok(received) => received,
            Err(_) => {
                self.post(&encode(&Message::OutOfTime(allowed))?, &[]).await;
                let silent = |_| blame(timed_out(allowed, name(hub) + " fell silent"), hub);
                timeout(VERDICT_PATIENCE, self.channel.receive()).await.map_err(silent)?
            }
        };
        match decode(&received.map_err(|error| blame(lost(name(hub), &error), hub))?)? {
            Message::Value(value) => decode(&value),
            Message::Failed { cause, culprit, was_cut: false } => {
                Err(blame(failure(cause), culprit))
            }
            Message::Failed { cause, culprit, was_cut: true } => {
                Err(blame(failure(cause), culprit).caused_by(io::ErrorKind::ConnectionAborted))
            }
            Message::OutOfTime(_) => Err(failure(name(hub) + " broke the start-up protocol")),
        }
    }

    /// The descriptors that the hub has sent.
    pub fn take_descriptors(&mut self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.channel.descriptors)
    }

    /// The address from which this rank reached the hub, if it did so by TCP.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.channel.stream().local_ip()
    }
}

fn name(hub: Option<usize>) -> String {
    hub.map_or("the first rank of the first node".to_owned(), |rank| format!("rank {rank}"))
}

fn blame(error: Error, culprit: Option<usize>) -> Error {
    match culprit {
        Some(rank) => error.blaming(rank),
        None => error,
    }
}
