//! Where ranks meet: one listens there, and the others call until it answers.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::channel::{Channel, Credentials, JobId, Refusal, Side};
use super::socket::{Listener, Sharing, Stream};
use crate::config::{Secret, Variables};

/// Where a job's ports are drawn from: below Kubernetes' node ports and Linux's ephemeral ones.
const PORTS: std::ops::Range<u16> = 20000..30000;
const PORTS_PER_JOB: usize = 4;
/// Jobs that share a range try the same ports, so they try more.
const PORTS_FROM_RANGE: usize = 16;

/// How long each port has to itself before the next is called too.
const HEAD_START: Duration = Duration::from_millis(50);

/// How long one of a host's addresses may ignore a call, or stay silent after it. TCP has sent its third SYN by then.
const CONNECT_PATIENCE: Duration = Duration::from_secs(4);

/// A stopped rank keeps its door, so a host needs a few.
const DOORS_PER_HOST: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Venue {
    /// A Unix socket, by its name.
    Unix(String),
    /// The first that is free of several, which are named after that one.
    Beside(String),
    /// Without a port, the first of the job's own that is free. Those are drawn from `range`, if any.
    Tcp { host: String, port: Option<u16>, range: Option<RangeInclusive<u16>> },
}

impl Venue {
    /// The user's choice.
    pub fn chosen(variables: &Variables) -> crate::error::Result<Option<Self>> {
        variables.get("UNISONO_COORDINATOR", str::parse)
    }

    pub fn on_this_host(job: JobId) -> Self {
        Self::Unix(format!("unisono-{:032x}", u128::from_le_bytes(job.0)))
    }

    pub fn on(host: &str) -> Self {
        Self::Tcp { host: host.to_owned(), port: None, range: None }
    }

    /// Where the job that met here has its doors.
    pub fn for_newcomers(self) -> Self {
        if let Self::Unix(name) = self { Self::Beside(name) } else { self }
    }

    pub fn is_on_this_host(&self) -> bool {
        !matches!(self, Self::Tcp { .. })
    }

    /// For a job whose launcher gives it no name. With no port to tell jobs apart, their secrets must.
    pub fn job_name(&self, secret: &Secret) -> String {
        if self.is_open_ended() { secret.derive("job name", &[]).to_hex() } else { String::new() }
    }

    pub fn keep_within(&mut self, ports: Option<RangeInclusive<u16>>) {
        if let Self::Tcp { range, .. } = self {
            *range = ports;
        }
    }

    /// Whether the ranks must search for their job among several ports.
    pub fn is_open_ended(&self) -> bool {
        matches!(self, Self::Tcp { port: None, .. })
    }

    /// Only a fixed port is ever shared.
    pub fn listen(&self, job: JobId, sharing: Sharing) -> io::Result<Listener> {
        let sharing = if self.is_open_ended() { Sharing::Exclusive } else { sharing };
        let mut outcome = Err(io::ErrorKind::AddrInUse.into());
        for spot in self.spots(job) {
            if outcome.as_ref().is_err_and(|e: &io::Error| e.kind() == io::ErrorKind::AddrInUse) {
                outcome = spot.listen(sharing);
            }
        }
        outcome
    }

    /// Calls until the listener answers, refuses for good, or `deadline` passes.
    pub async fn call(
        &self,
        credentials: &Credentials,
        deadline: Instant,
    ) -> Result<Channel, Unanswered> {
        let is_final = |refusal: &Refusal| match refusal {
            Refusal::Unreachable(_) => false,
            Refusal::OtherVersion(_) | Refusal::OtherSecret => true,
            _ => !self.is_open_ended(),
        };
        self.call_until(credentials, deadline, is_final).await
    }

    /// The same for a newcomer, whose job may still be starting at that port.
    pub async fn call_door(
        &self,
        credentials: &Credentials,
        deadline: Instant,
    ) -> Result<Channel, Unanswered> {
        let is_final = |refusal: &Refusal| match refusal {
            Refusal::Unreachable(_) | Refusal::OtherJob | Refusal::Running => false,
            Refusal::OtherVersion(_) | Refusal::OtherSecret => true,
            Refusal::Stranger | Refusal::OtherUser => !self.is_open_ended(),
        };
        self.call_until(credentials, deadline, is_final).await
    }

    async fn call_until(
        &self,
        credentials: &Credentials,
        deadline: Instant,
        is_final: impl Fn(&Refusal) -> bool,
    ) -> Result<Channel, Unanswered> {
        let (report, mut reports) = mpsc::channel(1);
        let mut callers = JoinSet::new();
        let credentials = Arc::new(credentials.clone());
        // Each spot has its own caller, since a stranger's service may accept and say nothing.
        for (place, spot) in self.spots(credentials.job).into_iter().enumerate() {
            let (report, credentials) = (report.clone(), credentials.clone());
            callers.spawn(async move {
                if place > 0 {
                    sleep(HEAD_START * place as u32).await;
                }
                let began = Instant::now();
                loop {
                    let outcome = spot.call(&credentials).await;
                    let answered = outcome.is_ok();
                    if report.send(outcome).await.is_err() || answered {
                        return;
                    }
                    // Pausing for a share of the wait so far adds no more than that share to it.
                    sleep((began.elapsed() / 16).min(Duration::from_millis(250))).await;
                }
            });
        }
        let mut last = Refusal::Unreachable(io::ErrorKind::TimedOut.into());
        while let Ok(Some(outcome)) = tokio::time::timeout_at(deadline, reports.recv()).await {
            match outcome {
                Ok(channel) => return Ok(channel),
                Err(refusal) if is_final(&refusal) => {
                    return Err(Unanswered::Refused(refusal));
                }
                Err(refusal) => last = refusal,
            }
        }
        Err(Unanswered::OutOfTime(last))
    }

    fn spots(&self, job: JobId) -> Vec<Spot> {
        match self {
            Self::Unix(name) => vec![Spot::Unix(name.clone())],
            Self::Beside(name) => {
                let digest = u128::from_le_bytes(JobId::named(name).0);
                (0..DOORS_PER_HOST)
                    .map(|at| Spot::Unix(format!("unisono-{digest:032x}-{at}")))
                    .collect()
            }
            Self::Tcp { host, port: Some(port), .. } => vec![Spot::Tcp(host.clone(), *port)],
            Self::Tcp { host, port: None, range } => {
                ports_of(job, range).into_iter().map(|port| Spot::Tcp(host.clone(), port)).collect()
            }
        }
    }

    /// Names the venue in full, ports included, for whoever has to open a firewall.
    pub fn describe(&self, job: JobId) -> impl fmt::Display {
        match self {
            Self::Unix(name) | Self::Beside(name) => format!("@{name}"),
            Self::Tcp { host, port: Some(port), .. } => format!("{host} port {port}"),
            Self::Tcp { host, port: None, range } => {
                format!("{host}, one of ports {:?}", ports_of(job, range))
            }
        }
    }
}

pub(super) enum Unanswered {
    Refused(Refusal),
    /// With the outcome of the last call.
    OutOfTime(Refusal),
}

fn ports_of(job: JobId, range: &Option<RangeInclusive<u16>>) -> Vec<u16> {
    let draw = |at: usize| u16::from_le_bytes([job.0[2 * at], job.0[2 * at + 1]]);
    match range.clone() {
        None => (0..PORTS_PER_JOB)
            .map(|at| PORTS.start + draw(at) % (PORTS.end - PORTS.start))
            .collect(),
        // From the top, since ranks take theirs from the bottom.
        Some(range) => range.rev().take(PORTS_FROM_RANGE).collect(),
    }
}

impl FromStr for Venue {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected HOST, HOST:PORT, [IPV6]:PORT or @NAME";
        if let Some(name) = text.strip_prefix('@') {
            // `sun_path` has 108 bytes, and the first marks the name as abstract.
            let fits = (1..108).contains(&name.len());
            return fits.then(|| Self::Unix(name.to_owned())).ok_or("a name has 1 to 107 bytes");
        }
        let is_ipv6 = |host: &str| host.parse::<Ipv6Addr>().is_ok();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(text) && !text.ends_with(']') => (host, Some(port)),
            _ => (text, None),
        };
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_name = host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        if host.is_empty() || !(is_name || is_ipv6(host)) {
            return Err(EXPECTED);
        }
        let number = |port: &str| port.trim().parse().ok().filter(|&port| port != 0);
        let port = port.map(|port| number(port).ok_or("a port is from 1 to 65535")).transpose()?;
        Ok(Self::Tcp { host: host.to_ascii_lowercase(), port, range: None })
    }
}

/// One socket address at which a venue may be.
enum Spot {
    Unix(String),
    Tcp(String, u16),
}

impl Spot {
    fn listen(&self, sharing: Sharing) -> io::Result<Listener> {
        match self {
            Self::Unix(name) => Listener::unix(name),
            Self::Tcp(host, port) if host == "localhost" => {
                Listener::tcp(Some(IpAddr::from([127, 0, 0, 1])), *port, sharing)
            }
            // A name is not looked up, for a host often knows its own by a loopback address.
            Self::Tcp(host, port) => Listener::tcp(host.parse().ok(), *port, sharing),
        }
    }

    /// Looks a host up each time: under Kubernetes a name appears only once its pod has started.
    async fn call(&self, credentials: &Credentials) -> Result<Channel, Refusal> {
        let (host, port) = match self {
            Self::Unix(name) => {
                return Channel::open(Stream::unix(name)?, Side::Caller, credentials).await;
            }
            Self::Tcp(host, port) => (host.as_str(), *port),
        };
        let mut last = Refusal::Unreachable(io::ErrorKind::NotFound.into());
        for address in tokio::net::lookup_host((host, port)).await? {
            let call = async {
                Channel::open(Stream::tcp(address).await?, Side::Caller, credentials).await
            };
            match timeout(CONNECT_PATIENCE, call)
                .await
                .unwrap_or_else(|late| Err(Refusal::Unreachable(late.into())))
            {
                Ok(channel) => return Ok(channel),
                Err(Refusal::Unreachable(_)) if !matches!(last, Refusal::Unreachable(_)) => {}
                Err(refusal) => last = refusal,
            }
        }
        Err(last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let tcp = |host: &str, port| Venue::Tcp { host: host.to_owned(), port, range: None };
        for (text, venue) in [
            ("@Job", Venue::Unix("Job".to_owned())),
            ("Node-1.example", tcp("node-1.example", None)),
            ("node1 : 7000", tcp("node1", Some(7000))),
            ("10.0.0.1:7000", tcp("10.0.0.1", Some(7000))),
            ("fd00::1", tcp("fd00::1", None)),
            ("[fd00::1]", tcp("fd00::1", None)),
            ("[::1]:7000", tcp("::1", Some(7000))),
        ] {
            assert_eq!(text.parse(), Ok(venue));
        }
        for bad in ["@", ":7000", "node:", "node:0", "node:70000", "tcp://node:1", "a b", "a,b"] {
            assert!(bad.parse::<Venue>().is_err(), "{bad}");
        }
    }
}
