//! A job of threads in one process.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::arrival::{arrive, found, runtime};
use super::membership::Membership;
use super::{Builder, World};
use crate::bootstrap::{self, Meeting, Search};
use crate::comm::Request;
use crate::config::Config;
use crate::diagnostics::{Answers, RankStatus, Roster};
use crate::error::{Error, ErrorKind, Result};
use crate::failure::Abort;
use crate::launch::{OnFailure, Policy};
use crate::runtime::{Job, Parting};

/// Any error, so that `?` works on all kinds inside [`local`].
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Runs `program` on `ranks` ranks, each with a thread and a tokio runtime of its own in this
/// process, and gives their results in rank order. It is meant for tests.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), unisono::BoxError> {
/// let sums = unisono::local(4, |world| async move {
///     Ok(world.iallreduce(world.rank(), unisono::op::Sum).await?)
/// });
/// assert_eq!(sums.await?, [6; 4]);
/// # Ok(()) }
/// ```
///
/// # Errors
/// If any rank fails, the first cause: the error of a rank that did not fail for want of another.
/// A rank's panic is passed on. See also [`World::crash`] and [`Builder::deadline`].
///
/// # Dropping
/// The ranks run to their end.
pub fn local<T, Program, Rank>(
    ranks: usize,
    program: Program,
) -> impl Future<Output = Result<Vec<T>, BoxError>> + Send
where
    T: Send + 'static,
    Program: FnOnce(World) -> Rank + Clone + Send + 'static,
    Rank: Future<Output = Result<T, BoxError>>,
{
    Builder::new().local(ranks, program)
}

impl Builder {
    /// As [`local`], with these settings. Its errors, and what dropping it does, are the same.
    pub fn local<T, Program, Rank>(
        self,
        ranks: usize,
        program: Program,
    ) -> impl Future<Output = Result<Vec<T>, BoxError>> + Send
    where
        T: Send + 'static,
        Program: FnOnce(World) -> Rank + Clone + Send + 'static,
        Rank: Future<Output = Result<T, BoxError>>,
    {
        let job = Request::on_thread("unisono-local", move || {
            let config = Config { is_guest: true, ..self.config.with_environment()? };
            let (entrance, door) = bootstrap::private_entrance();
            let entrance = (self.policy.on_failure == OnFailure::Restart).then_some(entrance);
            let meetings = bootstrap::meet_in_process(ranks, entrance, &config)?;
            let (running, restarts, first_crash) = Default::default();
            let members = watch::Sender::new(ranks);
            let job = Arc::new(Threads {
                size: ranks,
                config,
                policy: self.policy,
                door,
                running,
                restarts,
                first_crash,
                members,
            });
            let (mut threads, (alive, all_ended)) = (Vec::new(), mpsc::channel::<()>());
            for meeting in meetings {
                let (job, program, alive) = (job.clone(), program.clone(), alive.clone());
                let builder = thread::Builder::new().name(format!("rank {}", meeting.rank));
                let run = move || (job.run_rank(meeting, program), drop(alive)).0;
                threads.push(
                    builder
                        .spawn(run)
                        .map_err(|error| Error::io("start a rank's thread", error))?,
                );
            }
            drop(alive);
            if let Some(limit) = self.deadline
                && all_ended.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout)
            {
                return Err(job.time_out(limit));
            }
            let ends =
                threads.into_iter().filter_map(|it| it.join().expect("its panics are caught"));
            let results = all_or_the_cause(ends.collect());
            if job.policy.on_failure == OnFailure::Restart
                && results.as_ref().is_ok_and(Vec::is_empty)
            {
                return Err(Error::new(ErrorKind::PeerFailed, "every rank crashed"));
            }
            job.first_crash.get().cloned().map_or(Ok(results), Err)
        });
        async { job.await? }
    }
}

/// What [`World::crash`] unwinds with.
struct Crash;

impl World {
    /// Ends this rank as if it had been killed, to test how the others recover. They get no goodbye.
    ///
    /// Under [`local`] it unwinds the caller, and [`Builder::on_failure`] says what follows: `local`
    /// fails, or leaves the rank out of its results, or runs the program again as a newcomer for
    /// [`repair`](crate::Communicator::repair). After [`join`](Builder::join) it unwinds too. A process
    /// that came by [`init`](crate::init) is killed.
    ///
    /// ```
    /// use unisono::{Builder, OnFailure};
    /// # #[tokio::main] async fn main() -> Result<(), unisono::BoxError> {
    /// let sizes = Builder::new().on_failure(OnFailure::Continue).local(3, async |world| {
    ///     if world.rank() == 1 {
    ///         world.crash();
    ///     }
    ///     Ok(world.shrink().await?.size())
    /// });
    /// assert_eq!(sizes.await?, [2, 2]);
    /// # Ok(()) }
    /// ```
    pub fn crash(&self) -> ! {
        let endpoint = &self.comm.actor.endpoint;
        if !endpoint.config.is_guest {
            _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
        if let Some(membership) = &self.membership {
            membership.has_crashed.store(true, Ordering::Relaxed);
            membership.leave(Parting::Abruptly);
        }
        resume_unwind(Box::new(Crash))
    }
}

/// What the ranks of one job share, in the place of a launcher.
struct Threads {
    size: usize,
    config: Config,
    policy: Policy,
    door: String,
    /// By seat.
    running: Mutex<BTreeMap<usize, Arc<Membership>>>,
    restarts: AtomicUsize,
    /// That of a rank which the job cannot do without.
    first_crash: OnceLock<Error>,
    /// How many ranks could still admit a replacement.
    members: watch::Sender<usize>,
}

impl Roster for Threads {
    fn size(&self) -> usize {
        self.size
    }

    fn fate(&self, rank: usize) -> Option<String> {
        (!self.running.lock().unwrap().contains_key(&rank)).then(|| "is not running".into())
    }
}

impl Threads {
    /// `None` if the rank has crashed, for good.
    fn run_rank<T, Rank>(
        &self,
        meeting: Meeting,
        program: impl FnOnce(World) -> Rank + Clone,
    ) -> Option<End<T>>
    where
        Rank: Future<Output = Result<T, BoxError>>,
    {
        let (seat, mut meeting) = (meeting.rank, Some(meeting));
        loop {
            let (is_founder, mut endpoint, mut membership) = (meeting.is_some(), None, None);
            let end = catch_unwind(AssertUnwindSafe(|| {
                runtime()?.block_on(async {
                    let world = match meeting.take() {
                        Some(meeting) => found(meeting, self.config.clone()).await?,
                        None => self.rejoin(seat).await?,
                    };
                    (endpoint, membership) =
                        (Some(world.comm.actor.endpoint.clone()), world.membership.clone());
                    self.running.lock().unwrap().extend(membership.clone().map(|it| (seat, it)));
                    program.clone()(world).await
                })
            }));
            self.running.lock().unwrap().remove(&seat);
            if is_founder || membership.is_some() {
                self.members.send_modify(|members| *members -= 1);
            } else if *self.members.borrow() == 0 {
                return None;
            }
            let Policy { on_failure, max_restarts } = self.policy;
            if !membership.is_some_and(|it| it.has_crashed.load(Ordering::Relaxed)) {
                // Or the others would wait for a replacement.
                if on_failure == OnFailure::Restart && !matches!(end, Ok(Ok(_))) {
                    self.end_all(
                        &Error::new(ErrorKind::PeerLeft, format!("rank {seat} has failed"))
                            .blaming(seat),
                    );
                }
                return Some((endpoint.and_then(|it| it.unobserved.last_failed_by_peer()), end));
            }
            let cause = match on_failure {
                OnFailure::Continue => return None,
                OnFailure::Restart
                    if self.restarts.fetch_add(1, Ordering::Relaxed) < max_restarts =>
                {
                    continue;
                }
                OnFailure::Restart => {
                    format!("rank {seat} crashed, after the limit of {max_restarts} restarts")
                }
                OnFailure::Abort => format!("rank {seat} crashed"),
            };
            let error = Error::new(ErrorKind::PeerFailed, cause).blaming(seat);
            if on_failure == OnFailure::Restart {
                self.end_all(&error);
            }
            self.first_crash.get_or_init(|| error);
            return None;
        }
    }

    /// It gives up once nobody is left to admit it.
    async fn rejoin(&self, seat: usize) -> Result<World> {
        let search = Search::as_newcomer(
            std::slice::from_ref(&self.door),
            Some(seat),
            &Config { secret: None, ..self.config.clone() },
        )?;
        let mut members = self.members.subscribe();
        let world =
            arrive(&search, self.config.clone(), members.wait_for(|&members| members == 0)).await?;
        self.members.send_modify(|members| *members += 1);
        Ok(world)
    }

    fn time_out(&self, limit: Duration) -> Error {
        let (running, mut answers) = (self.running.lock().unwrap().clone(), Answers::default());
        running.iter().for_each(|(&seat, it)| answers.add(seat, RankStatus::of(&it.endpoints())));
        let verdict = format!("the job did not end within {}", humantime::format_duration(limit));
        let error =
            Error::new(ErrorKind::TimedOut, format!("{verdict}; {}", answers.findings(self)));
        self.end_all(&Error::new(ErrorKind::TimedOut, verdict));
        error
    }

    fn end_all(&self, why: &Error) {
        let running = self.running.lock().unwrap().clone();
        running
            .values()
            .flat_map(|it| it.endpoints())
            .for_each(|it| it.end_operations(why.clone()));
    }
}

/// When another rank's fault last failed a call of this one, and how this one ended.
type End<T> = (Option<Instant>, thread::Result<Result<T, BoxError>>);

/// Errors are not looked into, since a program may have wrapped ours or turned it into text.
fn all_or_the_cause<T>(mut ends: Vec<End<T>>) -> Result<Vec<T>, BoxError> {
    let mut panics = ends.iter().filter_map(|(_, end)| end.as_ref().err());
    if let Some(abort) = panics.find_map(|panic| panic.downcast_ref::<Abort>()) {
        return Err(abort.error().into());
    }
    if ends.iter().any(|(_, end)| !matches!(end, Ok(Ok(_)))) {
        // Panics first. A rank that fails for want of another does so after that one's last call.
        ends.sort_by_key(|(failed_by_peer, end)| (end.is_ok(), *failed_by_peer));
    }
    ends.into_iter().map(|(_, end)| end.unwrap_or_else(|panic| resume_unwind(panic))).collect()
}
