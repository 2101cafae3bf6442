//! How a process finds its job: by starting it with the others, or at the door of one that runs.

use std::future::pending;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::channel::{Channel, Credentials, JobId};
use super::launcher::Launcher;
use super::lobby::{Answer, HEARTBEAT, Knock, Order};
use super::processes::{self, Invitation, shared_settings};
use super::socket::Sharing;
use super::star::{Deadline, Seat, decode, encode, failure, timed_out};
use super::venue::{Unanswered, Venue};
use super::{Doorway, Meeting, Member, Role, doorway, meet_in_process};
use crate::config::{Config, Secret, Variables, parse};
use crate::error::{Error, ErrorKind, Result};
use crate::topology::Incarnation;
use crate::wire::MAX_RANKS;

/// After a start that another rank gave up on.
const PAUSE: Duration = Duration::from_millis(10);

/// All the ways in that a process knows.
pub(crate) struct Search {
    invitation: Option<Invitation>,
    doors: Vec<Venue>,
    pub secret: Secret,
    process: Incarnation,
    /// Whether to start again when another rank gives up, as it may be about to do too.
    is_persistent: bool,
    deadline: Deadline,
}

pub(crate) enum Arrival {
    Founder(Box<Meeting>),
    Newcomer(Box<Visit>),
}

/// A newcomer's connection to the member at a door.
pub(crate) struct Visit {
    channel: Channel,
    orders: u64,
    silence: Duration,
}

/// No launcher counts that far.
fn drawn_serial() -> u64 {
    bytemuck::pod_read_unaligned::<u64>(&Secret::generate().0[..8]) | 1 << 63
}

fn venue(text: &str) -> Result<Venue> {
    let bad =
        |objection| Error::new(ErrorKind::Config, format!("the address {text:?}: {objection}"));
    text.trim().parse().map_err(bad)
}

/// The ends of a Unix socket check each other's user instead.
fn given_secret<'a>(
    mut venues: impl Iterator<Item = &'a Venue>,
    config: &Config,
) -> Result<Secret> {
    match config.secret.clone() {
        Some(secret) => secret,
        None if venues.all(Venue::is_on_this_host) => Ok(Secret([0; 32])),
        None => {
            Err(Error::new(ErrorKind::Config, "a job that meets over TCP needs Builder::secret"))
        }
    }
}

impl Search {
    fn new(invitation: Option<Invitation>, secret: Secret, config: &Config) -> Self {
        let process = Incarnation {
            seat: invitation.as_ref().map(|it| it.seat.rank),
            serial: drawn_serial(),
        };
        let deadline = Deadline::after(config.startup_timeout);
        Self { invitation, doors: Vec::new(), secret, process, is_persistent: false, deadline }
    }

    /// By the variables of a launcher. With none, the job is this process alone.
    pub async fn as_launched(role: Role, variables: &Variables, config: &Config) -> Result<Self> {
        let deadline = Deadline::after(config.startup_timeout);
        let invitation = match role.take_seat(variables)? {
            Some(launcher) => launcher.invitation(variables, config, deadline).await?,
            None => None,
        };
        let Some(mut invitation) = invitation else {
            return Ok(Self::new(None, Secret([0; 32]), config));
        };
        let list = |text: &str| {
            let names = text.split(',').map(str::trim).filter(|name| !name.is_empty());
            names.map(|name| name.parse().map(Venue::for_newcomers)).collect::<Result<Vec<_>, _>>()
        };
        let doors = variables.get("UNISONO_REJOIN", list)?.unwrap_or_default();
        let (secret, is_persistent) = (invitation.credentials.secret.clone(), !doors.is_empty());
        if is_persistent {
            invitation.sharing = Sharing::Shared;
        }
        let mut search =
            Self { doors, is_persistent, deadline, ..Self::new(Some(invitation), secret, config) };
        if let Some(restarts) = variables.get("UNISONO_INTERNAL_RESTARTS", parse::count)? {
            (search.invitation, search.process.serial) = (None, restarts as u64);
            // The others may shrink, or compute for long. The launcher ends a replacement with the job.
            search.deadline = Deadline::after(std::time::Duration::from_secs(u32::MAX.into()));
        }
        Ok(search)
    }

    /// As one of the ranks that start a job.
    pub fn as_founder(
        rank: usize,
        size: usize,
        coordinator: &str,
        config: &Config,
    ) -> Result<Self> {
        if size > MAX_RANKS || rank >= size {
            let cause = format!(
                "a job has 1 to {MAX_RANKS} ranks, from 0: it cannot have rank {rank} of {size}"
            );
            return Err(Error::invalid(cause));
        }
        let venue = venue(coordinator)?;
        let secret = given_secret([&venue].into_iter(), config)?;
        let job = JobId::of_job(Launcher::Plain, &venue.job_name(&secret), "");
        let credentials = Credentials { job, secret: secret.clone() };
        let invitation = Invitation::new(Seat { rank, size }, venue, credentials);
        Ok(Self { is_persistent: true, ..Self::new(Some(invitation), secret, config) })
    }

    /// At any of these doors, for this `seat` or for none.
    pub fn as_newcomer(members: &[String], seat: Option<usize>, config: &Config) -> Result<Self> {
        if members.is_empty() {
            return Err(Error::invalid("join_running needs the address of at least one rank"));
        }
        let doors = members.iter().map(|it| venue(it).map(Venue::for_newcomers));
        let doors = doors.collect::<Result<Vec<_>>>()?;
        let mut search = Self::new(None, given_secret(doors.iter(), config)?, config);
        (search.doors, search.process.seat) = (doors, seat);
        Ok(search)
    }

    pub async fn arrive(&self, config: &Config) -> Result<Arrival> {
        let Some(invitation) = &self.invitation else {
            return match self.doors.is_empty() {
                true => Ok(Arrival::Founder(meet_in_process(1, None, config)?.remove(0).into())),
                false => self.knock(config).await,
            };
        };
        if invitation.seat.size == 1 && self.doors.is_empty() {
            let entrance = (Doorway::beside(invitation.venue.clone()), self.secret.clone());
            return Ok(Arrival::Founder(
                meet_in_process(1, Some(entrance), config)?.remove(0).into(),
            ));
        }
        let knock = async || match self.knock(config).await {
            // What became of the start says more.
            Err(_) if self.doors.is_empty() || Instant::now() >= self.deadline.at => {
                pending().await
            }
            outcome => outcome,
        };
        let convene = async || loop {
            match processes::convene(invitation, config, self.deadline).await {
                Err(error) if self.is_worth_another_try(&error) => sleep(PAUSE).await,
                outcome => break outcome,
            }
        };
        loop {
            // No door of this job can open before this rank has been through the later rounds.
            let convened = tokio::select! {
                biased;
                convened = convene() => convened?,
                arrival = knock() => return arrival,
            };
            match convened.meet(config).await {
                Err(error) if self.is_worth_another_try(&error) => {}
                meeting => return Ok(Arrival::Founder(meeting?.into())),
            }
        }
    }

    fn is_worth_another_try(&self, error: &Error) -> bool {
        let is_passing = match error.io_kind().filter(|_| error.kind() == ErrorKind::Startup) {
            Some(io::ErrorKind::AlreadyExists) => !self.doors.is_empty(),
            cause => cause.is_some(),
        };
        is_passing && self.is_persistent && Instant::now() < self.deadline.at
    }

    async fn knock(&self, config: &Config) -> Result<Arrival> {
        let mut calls = JoinSet::new();
        for mut door in self.doors.iter().cloned() {
            door.keep_within(config.ports.clone());
            let (credentials, deadline) =
                (doorway::credentials(&door, &self.secret), self.deadline);
            calls.spawn(async move {
                let place = door.describe(credentials.job).to_string();
                door.call_door(&credentials, deadline.at).await.map_err(|unanswered| match unanswered {
                    Unanswered::Refused(refusal) => failure(format!("cannot join the job: the listener at {place} {refusal}")),
                    Unanswered::OutOfTime(last) => {
                        let why = format!("{place} {last}; a job listens only once it has called grow or repair");
                        timed_out(deadline.allowed, why)
                    }
                })
            });
        }
        let called = calls.join_next().await.and_then(Result::ok);
        let mut channel = called.ok_or_else(|| failure("no rank could be called"))??;
        let member = Member::this(self.process, config.address.or(channel.stream().local_ip()))?;
        // A failure is left for the next read to find.
        _ = channel.send(&encode(&Knock { member, settings: shared_settings(config) })?, &[]).await;
        let silence = config.patience().max(4 * HEARTBEAT);
        Ok(Arrival::Newcomer(Box::new(Visit { channel, orders: 0, silence })))
    }

    /// Gives `work` the rest of the start-up timeout.
    pub async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Deadline { at, allowed } = self.deadline;
        let late = |_| {
            let allowed = humantime::format_duration(allowed);
            failure(format!(
                "the job did not admit this process within {allowed} (UNISONO_STARTUP_TIMEOUT)"
            ))
        };
        tokio::time::timeout_at(at, work).await.map_err(late)?
    }
}

impl Visit {
    /// `None` once the member has gone or fallen silent. It loses nothing if it is dropped.
    pub async fn next_order(&mut self) -> Option<Order> {
        loop {
            match decode(&timeout(self.silence, self.channel.receive()).await.ok()?.ok()?).ok()? {
                Order::Heartbeat => {}
                order => {
                    self.orders += 1;
                    return Some(order);
                }
            }
        }
    }

    /// A failure is left for the next read to find.
    pub async fn answer(&mut self, answer: Answer) {
        if let Ok(message) = encode(&(self.orders, answer)) {
            _ = self.channel.send(&message, &[]).await;
        }
    }

    pub fn local_ip(&self) -> Option<IpAddr> {
        self.channel.stream().local_ip()
    }
}
