//! What ranks can do after a failure: give up, or go on without the dead.

use std::convert::identity;

use super::{Communicator, Request};
use crate::actor::{Command, Peers, Ticket};
use crate::error::{Error, ErrorKind, Result};
use crate::failure::gossip::News;
use crate::failure::{Abort, Agreed, Proposal, Recovery};
use crate::launch::tether;
use crate::protocol::agreement::RankSet;

impl Communicator {
    /// Fails every operation on this communicator, pending or yet to come, on all its ranks, with
    /// [`Revoked`](ErrorKind::Revoked). It is how a rank that has met a failure gets the others out
    /// of waiting for it. One rank's call is enough, and it does not wait.
    ///
    /// [`agree`](Self::agree), [`shrink`](Self::shrink) and [`next_failure`](Self::next_failure)
    /// go on working. So do scopes and duplicates, which are communicators of their own.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let never = world.recv::<u8>(0, 7);
    /// world.revoke();
    /// assert_eq!(never.await.unwrap_err().kind(), unisono::ErrorKind::Revoked);
    /// # world.finalize().await }
    /// ```
    pub fn revoke(&self) {
        let cause = format!("rank {} revoked the communicator", self.rank());
        self.actor.tell(Command::Poison(Error::new(ErrorKind::Revoked, cause)));
    }

    /// Whether `flag` is true on all the ranks that are left. They all get the same answer, however
    /// many die meanwhile and whatever has become of the communicator.
    ///
    /// Every rank that is alive and still has the communicator must call it. `agree` and
    /// [`shrink`](Self::shrink) pair up in call order, apart from the collectives.
    ///
    /// Across hosts, ranks that are alive can count each other as dead. They then go on as separate
    /// groups, each with its own answer; no later `shrink` puts ranks together whose answers differed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let sum = world.iallreduce(1, unisono::op::Sum).await;
    /// if world.agree(sum.is_ok()).await? {
    ///     println!("every survivor has the sum");
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// [`Mismatch`](ErrorKind::Mismatch) if another rank calls `shrink` in its place, and
    /// [`Limit`](ErrorKind::Limit) above 250,000 ranks. No other rank's failure is an error.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn agree(&self, flag: bool) -> Request<bool> {
        self.agree_then(flag, |agreed| agreed.flag)
    }

    pub(crate) fn agree_then<T: 'static>(&self, flag: bool, finish: fn(Agreed) -> T) -> Request<T> {
        self.recover("agree", finish, move |recovery, peers, ticket| {
            recovery.submit(peers, Proposal::Agree(flag), ticket);
        })
    }

    /// A new communicator of the ranks that are left, in the same order. It is called as
    /// [`agree`](Self::agree) is, and all its ranks get the same one.
    ///
    /// A rank that dies during the call may be in it. Operations then fail as usual: shrink again.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut comm = world.dup().await?;
    /// while !comm.agree(comm.barrier().await.is_ok()).await? {
    ///     comm = comm.shrink().await?;
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`agree`](Self::agree).
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn shrink(&self) -> Request<Self> {
        let (forced, thread) = (self.forced, self.progress_thread());
        let proposal = Proposal::Shrink(Box::new(move |peers, members, context| {
            let child = Self::open(&peers.endpoint, members, context, forced);
            child.actor.assign(thread);
            Box::new(child)
        }));
        self.recover("shrink", identity, |recovery, peers, ticket| {
            recovery.submit(peers, proposal, ticket)
        })
    }

    /// Has the whole job count `rank` as dead, though it may be alive: stopped, stuck or misbehaving.
    /// One rank's call is enough, and it does not wait. Operations that need `rank` fail as after a
    /// death, on every communicator, and the others [`shrink`](Self::shrink) or [`repair`](Self::repair).
    ///
    /// If `rank` runs again, its operations fail with [`Evicted`](ErrorKind::Evicted). If it was out of
    /// reach on another host, it may instead find the others dead. Memory that it could write to stays
    /// out of use until it has gone, so a window that it shares on its host fails on every rank.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut step = world.barrier();
    /// if tokio::time::timeout(std::time::Duration::from_secs(60), &mut step).await.is_err() {
    ///     for &rank in world.diagnose().await?.silent() {
    ///         world.evict(rank)?;
    ///     }
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If there is no such rank, or this one has been evicted itself.
    pub fn evict(&self, rank: usize) -> Result<()> {
        let (endpoint, refuse) = (&self.actor.endpoint, |error| self.refuse("evict", error));
        self.check_rank("rank", rank).map_err(refuse)?;
        endpoint.look_for_own_eviction();
        if let Some(why) = endpoint.end.get() {
            return Err(refuse(why.clone()));
        }
        endpoint.spread(News::Evicted(self.actor.members.group.world_ranks()[rank]));
        Ok(())
    }

    /// Waits until a rank that is not among `known` has died or cannot be reached, and gives it.
    /// One that did so before the call counts. It concerns this rank alone.
    ///
    /// A rank that finalizes, or drops its `World` or the communicator, has not failed. So this
    /// may wait for ever, and belongs in a `select!` or a task of its own.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut dead = Vec::new();
    /// tokio::select! {
    ///     rank = world.next_failure(&dead) => dead.push(rank?),
    ///     () = tokio::time::sleep(std::time::Duration::from_millis(10)) => {}
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If a rank in `known` is out of range, or [`Finalized`](ErrorKind::Finalized) once this rank
    /// has dropped the communicator or left the job.
    ///
    /// # Dropping
    /// Nothing is lost: the next call finds the same failure.
    pub fn next_failure(&self, known: &[usize]) -> Request<usize> {
        let mut ranks = RankSet::default();
        for &rank in known {
            if let Err(error) = self.check_rank("rank", rank) {
                return Request::ready(Err(self.refuse("next_failure", error)));
            }
            ranks.insert(rank);
        }
        self.recover("next_failure", identity, |recovery, peers, ticket| {
            recovery.watch(peers, ranks, ticket)
        })
    }

    fn recover<V: 'static, T: 'static>(
        &self,
        operation: &'static str,
        finish: fn(V) -> T,
        call: impl FnOnce(&mut Recovery, &Peers, Ticket) + Send + 'static,
    ) -> Request<T> {
        let command = |(): &mut (), ticket| {
            Command::ServiceCall(
                Box::new(|services, peers, _usable, ticket| {
                    call(Recovery::of(services, peers), peers, ticket);
                }),
                ticket,
            )
        };
        Request::start(&self.actor, operation, (), command, move |(), outcome| {
            Ok(finish(outcome.into_value()))
        })
    }

    /// Ends the whole job, not only this communicator's ranks, with the exit status `code`.
    ///
    /// No destructor runs. This holds under every launcher, and with `--on-failure continue`.
    ///
    /// In [`local`](crate::local) the process lives on: this call unwinds the caller, the other
    /// ranks' operations fail, and `local` returns an error that gives the rank and the code. A
    /// process that came by [`join`](crate::Builder::join) lives on likewise.
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// if let Err(error) = std::fs::read("mesh.bin") {
    ///     eprintln!("cannot read mesh.bin: {error}");
    ///     world.abort(2);
    /// }
    /// # world.finalize().await }
    /// ```
    pub fn abort(&self, code: i32) -> ! {
        let endpoint = &self.actor.endpoint;
        let abort = Abort { world_rank: endpoint.rank, code };
        if !endpoint.config.is_guest && tether::abort(code) {
            abort.exit();
        }
        endpoint.generations().iter().for_each(|endpoint| endpoint.spread(News::Abort(abort)));
        endpoint.obey(abort);
        std::panic::resume_unwind(Box::new(abort))
    }
}

#[cfg(feature = "abi")]
impl Communicator {
    /// Fails if the communicator is known to be poisoned or revoked.
    pub(crate) fn health(&self) -> Request<()> {
        let command = |(): &mut (), ticket| {
            let answer = |_: &mut _, peers: &Peers, usable: Result<()>, ticket| {
                peers.finish(
                    ticket,
                    usable.map(|()| crate::actor::Outcome::Value(Box::new(()), None)),
                );
            };
            Command::ServiceCall(Box::new(answer), ticket)
        };
        Request::start(&self.actor, "health", (), command, |(), _| Ok(()))
    }
}
