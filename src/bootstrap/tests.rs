//! The whole protocol over real sockets, with each rank a future.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use futures_util::future::join_all;

use super::channel::{Credentials, JobId};
use super::door::MAX_UNPROVEN;
use super::processes::Invitation;
use super::socket::Stream;
use super::star::{Deadline, Seat, Spoke};
use super::venue::Venue;
use super::*;
use crate::config::{Config, Transport};

const AMPLE: Duration = Duration::from_secs(120);

struct Job {
    credentials: Credentials,
    config: Config,
    size: usize,
}

impl Job {
    fn of(size: usize) -> Self {
        let secret = Secret::generate();
        let credentials = Credentials { job: JobId::named(&secret.to_hex()), secret };
        Self { credentials, config: Config::default(), size }
    }

    fn venue(&self) -> Venue {
        Venue::on_this_host(self.credentials.job)
    }

    fn invitation(&self, rank: usize) -> Invitation {
        Invitation::new(Seat { rank, size: self.size }, self.venue(), self.credentials.clone())
    }

    async fn meet(&self, invitation: Invitation) -> Result<Meeting> {
        let convened =
            processes::convene(&invitation, &self.config, Deadline::after(AMPLE)).await?;
        convened.meet(&self.config).await
    }

    async fn rank(&self, rank: usize) -> Result<Meeting> {
        self.meet(self.invitation(rank)).await
    }

    async fn all(&self) -> Vec<Meeting> {
        let ranks = join_all((0..self.size).map(|rank| self.rank(rank))).await;
        ranks.into_iter().map(Result::unwrap).collect()
    }

    /// Takes `rank`'s seat, and goes no further.
    async fn seat(&self, rank: usize) -> Spoke {
        let (seat, deadline) = (Seat { rank, size: self.size }, Deadline::after(AMPLE));
        Spoke::join(&self.venue(), &self.credentials, Some(0), seat, deadline).await.unwrap()
    }
}

/// Its inbox and the first byte of its segment are the rank.
fn card(rank: usize) -> shm::Card {
    let segment = tempfile::tempfile().unwrap();
    segment.write_all_at(&[rank as u8], 0).unwrap();
    let doorbell = UnixStream::pair().unwrap().0.into();
    shm::Card { segment: segment.into(), doorbell, inbox: rank as u64, pid: 0 }
}

/// Whose cards each rank got.
async fn swap(meetings: &mut [Meeting]) -> Vec<Vec<u64>> {
    let owner = |card: shm::Card| {
        let mut first = [0];
        File::from(card.segment).read_exact_at(&mut first, 0).unwrap();
        assert_eq!(u64::from(first[0]), card.inbox);
        // That back end cannot tell who made a socket, and has no use for the number.
        assert!(cfg!(unisono_portable) || card.pid == std::process::id());
        card.inbox
    };
    let hands = join_all(meetings.iter_mut().map(|meeting| meeting.exchange(card(meeting.rank))));
    hands.await.into_iter().map(|cards| cards.unwrap().into_iter().map(owner).collect()).collect()
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, rank: usize, cause: &str) {
    let error = outcome.err().expect("the rank should have failed");
    assert!(error.cause().contains(cause), "{error}");
    assert_eq!(error.rank(), Some(rank), "{error}");
}

#[tokio::test]
async fn processes_and_threads_are_dealt_alike() {
    for (transport, virtual_hosts, hands) in [
        (Transport::Auto, 1, vec![vec![0, 1, 2]; 3]),
        (Transport::Auto, 2, vec![vec![0, 2], vec![1], vec![0, 2]]),
        (Transport::Quic, 1, vec![vec![0], vec![1], vec![2]]),
    ] {
        let config = Config { transport, virtual_hosts, ..Config::default() };
        let job = Job { config, ..Job::of(3) };
        for mut meetings in [job.all().await, meet_in_process(3, None, &job.config).unwrap()] {
            assert_eq!(swap(&mut meetings).await, hands);
            let setups: Vec<_> = meetings.into_iter().filter_map(|rank| rank.network).collect();
            assert_eq!(setups.len(), if hands[0].len() == 3 { 0 } else { 3 });
            let bound: Vec<_> =
                setups.iter().map(|s| s.1.udp.as_ref().unwrap().local_addr().unwrap()).collect();
            assert!(bound.iter().all(|address| address.ip().is_loopback()));
            assert!(
                setups.iter().all(|(s, _)| s.addresses == bound && s.secret == setups[0].0.secret)
            );
        }
    }
}

#[tokio::test]
async fn the_table_reaches_every_host_of_a_tree_or_of_none() {
    crate::sys::descriptors::lift_limit();
    let hosts = table::FAN_OUT * (table::FAN_OUT + 1) + 3;
    for (transport, size) in [(Transport::Auto, hosts + 20), (Transport::Quic, hosts)] {
        let config = Config { transport, virtual_hosts: hosts, ..Config::default() };
        let meetings = Job { config, ..Job::of(size) }.all().await;
        let networks = || meetings.iter().map(|meeting| meeting.network.as_ref().unwrap());
        let bound =
            networks().map(|(_, sockets)| sockets.udp.as_ref().unwrap().local_addr().unwrap());
        let (bound, placed): (Vec<_>, Vec<_>) =
            bound.zip((0..size).map(|rank| HostId((rank % hosts) as u32))).unzip();
        assert!(networks().all(|(setup, _)| setup.addresses == bound));
        assert!(meetings.iter().all(|meeting| meeting.hosts == placed));
    }
}

#[tokio::test]
async fn each_run_has_a_secret_of_its_own() {
    let config = Config { transport: Transport::Quic, ..Config::default() };
    let job = Job { config, ..Job::of(2) };
    let run = async || job.all().await.remove(0).network.unwrap().0.secret;
    let (first, second) = (run().await, run().await);
    assert!(first != second && first != job.credentials.secret);
}

#[tokio::test]
async fn a_death_fails_those_who_wait() {
    let job = Job::of(4);
    let survivor = async {
        let mut survivor = job.seat(1).await;
        drop(job.seat(2).await);
        survivor.receive::<()>().await
    };
    let (coordinator, survivor) = tokio::join!(job.rank(0), survivor);
    assert_fails(coordinator, 2, "rank 2 died");
    assert_fails(survivor, 2, "rank 2 died");
}

#[tokio::test]
async fn a_rank_that_leaves_before_the_exchange_fails_its_host() {
    let job = Job::of(3);
    for gone in 0..3 {
        for mut meetings in [job.all().await, meet_in_process(3, None, &job.config).unwrap()] {
            meetings.remove(gone);
            let exchanges = meetings.iter_mut().map(|meeting| meeting.exchange(card(meeting.rank)));
            for outcome in join_all(exchanges).await {
                assert_fails(outcome, gone, "gave up during start-up");
            }
        }
    }
}

#[tokio::test]
async fn the_first_rank_out_of_time_has_all_told_who_is_missing() {
    let job = Job::of(7);
    let others = async {
        let (mut patient, mut hasty) = (job.seat(2).await, job.seat(3).await);
        hasty.deadline = Deadline::after(Duration::from_millis(1));
        tokio::join!(patient.receive::<()>(), hasty.receive::<()>())
    };
    let (coordinator, (patient, hasty)) = tokio::join!(job.rank(0), others);
    for outcome in [coordinator.map(drop), patient, hasty] {
        assert_fails(outcome, 1, "ranks 1, 4-6 never came");
    }
}

#[tokio::test]
async fn ranks_that_do_not_fit_together_all_fail() {
    let job = Job::of(3);
    let (first, second, third) = tokio::join!(job.rank(0), job.rank(1), job.rank(1));
    for outcome in [first, second, third] {
        assert_fails(outcome, 1, "two processes claim to be rank 1");
    }

    let larger = Invitation { seat: Seat { rank: 3, size: 4 }, ..job.invitation(0) };
    for outcome in <[_; 2]>::from(tokio::join!(job.rank(0), job.meet(larger))) {
        assert_fails(outcome, 3, "rank 3 expects 4 ranks, but rank 0 expects 3");
    }

    let job = Job::of(2);
    let config = Config { transport: Transport::Quic, ..Config::default() };
    let other = Job { config, credentials: job.credentials.clone(), size: 2 };
    for outcome in <[_; 2]>::from(tokio::join!(job.rank(0), other.rank(1))) {
        assert_fails(outcome, 1, "but rank 1 has transport quic");
    }
}

#[tokio::test]
async fn strangers_disturb_nothing() {
    crate::sys::descriptors::lift_limit();
    let job = Job::of(2);
    let Venue::Unix(name) = job.venue() else { unreachable!() };
    let last_rank = async {
        let Credentials { job: id, secret } = job.credentials.clone();
        for (credentials, cause) in [
            (Credentials { job: id, secret: Secret::generate() }, "has another secret"),
            (Credentials { job: JobId::named("other"), secret }, "belongs to another job"),
        ] {
            let outcome = job.meet(Invitation { credentials, ..job.invitation(1) }).await;
            assert_fails(outcome, 0, cause);
        }
        // More than the door has room for, and each stays on, with or without a whole greeting.
        let mut strangers = Vec::new();
        for length in 0..MAX_UNPROVEN + 50 {
            let stranger = Stream::unix(&name).unwrap();
            stranger.read::<1>().await.unwrap();
            let garbage = if length < 20 { 100 * length } else { length % 50 };
            stranger.write(&vec![0xff; garbage], &[]).await.unwrap();
            strangers.push(stranger);
        }
        job.rank(1).await
    };
    let (first, last) = tokio::join!(job.rank(0), last_rank);
    assert_eq!(swap(&mut [first.unwrap(), last.unwrap()]).await, [[0, 1], [0, 1]]);
}
