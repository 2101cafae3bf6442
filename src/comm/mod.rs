//! The public handle, with a file for each family of calls.

mod address;
#[cfg(feature = "ndarray")]
mod arrays;
mod blocks;
mod borrowed;
mod broadcast;
mod buckets;
mod calls;
mod cart;
mod compound;
mod counters;
mod derive;
mod diagnosis;
mod exchange;
mod failures;
mod graph;
mod messages;
mod neighbors;
mod object_collectives;
mod objects;
mod outgoing;
mod parts;
mod probe;
mod recovery;
mod reduce_scatter;
mod reductions;
mod request;
mod split;
mod start;
mod steps;
pub(crate) mod varying;

use std::fmt;
use std::sync::Arc;

pub use address::{Any, Source, Status, Tag};
#[cfg(feature = "ndarray")]
pub use arrays::{Halo, IntoView, Stencil};
pub use borrowed::Borrowed;
pub use buckets::Buckets;
pub use calls::{Reply, Requests};
pub use cart::Cart;
pub(crate) use compound::Compound;
pub use counters::Counters;
use derive::Family;
pub use diagnosis::Diagnosis;
pub use failures::Failures;
pub use graph::Graph;
pub use objects::Incoming;
pub use outgoing::Outgoing;
pub use parts::{IntoParts, Parts};
pub use probe::Message;
pub use request::Request;

use crate::actor::Actor;
use crate::collective::Algorithm;
use crate::config::Transport;
use crate::error::{Error, Result};

/// A set of ranks, and one order of operations among them.
///
/// Every operation starts when it is called, and returns a future of its result. Plain calls take
/// slices and copy them. The `i` calls take ownership of their buffers and hand them back, which
/// copies nothing; on an error the buffers are lost, since a peer may still be writing to them.
///
/// All ranks must call the same collectives in the same order. Clones share that order, so give
/// each concurrent task a [`scope`](Self::scope) or a [`dup`](Self::dup) of its own.
///
/// A communicator made from this one, by whatever call, inherits the handle's
/// [forced algorithm](Self::with_algorithm), and starts on the
/// [progress thread](Self::set_progress_thread) that this one had at that call.
///
/// # Errors of every collective
///
/// A collective that fails leaves the communicator unfit for more of them, on all its ranks.
///
/// | kind | when | messages |
/// |---|---|---|
/// | [`Mismatch`] | ranks differ in call, root, element type, operator or length | fail too |
/// | [`InvalidArgument`] | some rank's arguments cannot be right | fail too |
/// | [`BufferTooSmall`] | some rank's output is too short for a `v` call's result | fail too |
/// | [`OperatorPanicked`] | a closure panicked on some rank | fail too |
/// | [`PeerFailed`], [`PeerLeft`] | a rank died, finalized or dropped the communicator | go on among the others |
///
/// [`Mismatch`]: crate::ErrorKind::Mismatch
/// [`InvalidArgument`]: crate::ErrorKind::InvalidArgument
/// [`BufferTooSmall`]: crate::ErrorKind::BufferTooSmall
/// [`OperatorPanicked`]: crate::ErrorKind::OperatorPanicked
/// [`PeerFailed`]: crate::ErrorKind::PeerFailed
/// [`PeerLeft`]: crate::ErrorKind::PeerLeft
#[derive(Clone)]
pub struct Communicator {
    pub(crate) actor: Arc<Actor>,
    /// Closes the actor when the last handle goes.
    family: Arc<Family>,
    forced: Option<Algorithm>,
}

/// How one rank reaches another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// Through shared memory: the two are on one host.
    Shm,
    /// Over QUIC: the two are on different hosts, real or pretended. By default TCP carries the long
    /// payloads beside it.
    Quic,
    /// Over TCP alone: it was asked for, or UDP has been found not to pass.
    Tcp,
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shm => "shared memory",
            Self::Quic => "QUIC",
            Self::Tcp => "TCP",
        })
    }
}

impl Communicator {
    /// This rank's number, from 0 to [`size`](Self::size) − 1.
    #[inline]
    pub fn rank(&self) -> usize {
        self.actor.members.rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.actor.members.size()
    }

    /// How this rank reaches `rank`.
    ///
    /// # Errors
    /// If there is no such rank.
    pub fn route_to(&self, rank: usize) -> Result<Route> {
        self.check_rank("rank", rank).map_err(|error| self.refuse("route_to", error))?;
        Ok(match self.transport_to(rank) {
            Transport::Shm => Route::Shm,
            Transport::Tcp => Route::Tcp,
            Transport::Auto | Transport::Quic => Route::Quic,
        })
    }

    /// `Auto` stands for QUIC and TCP together.
    pub(crate) fn transport_to(&self, rank: usize) -> Transport {
        let Actor { members, endpoint, .. } = &*self.actor;
        let network = endpoint.network.as_ref().filter(|_| members.local_rank_of(rank).is_none());
        network.map_or(Transport::Shm, |it| it.carriers(members.group.world_ranks()[rank]))
    }

    /// Whether this rank can copy large messages straight out of the private memory of every rank
    /// on its host.
    #[cfg(feature = "cli")]
    pub(crate) fn has_single_copy(&self) -> bool {
        self.actor.endpoint.shm.neighbours().iter().all(|neighbour| neighbour.is_readable())
    }

    /// A clone whose collectives use `algorithm` wherever it applies. All ranks must force the same.
    /// Communicators made from the clone inherit it.
    ///
    /// ```
    /// use unisono::{Algorithm, op::Sum};
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut sum = world.with_algorithm(Algorithm::Staged).iallreduce(vec![1u8; 100], Sum);
    /// (&mut sum).await?;
    /// assert_eq!(sum.algorithm(), Some(Algorithm::Staged));
    /// # world.finalize().await }
    /// ```
    #[must_use]
    pub fn with_algorithm(&self, algorithm: Algorithm) -> Self {
        Self { forced: Some(algorithm), ..self.clone() }
    }

    pub(crate) fn forced(&self) -> Option<Algorithm> {
        self.forced
    }

    /// The index of the progress thread that looks after this communicator.
    pub fn progress_thread(&self) -> usize {
        self.actor.progress_thread()
    }

    /// Has progress thread `index` look after this communicator. It concerns this rank alone.
    /// Communicators and windows made from this one afterwards inherit it.
    ///
    /// # Errors
    /// If there is no such thread: see [`Builder::progress_threads`](crate::Builder::progress_threads).
    pub fn set_progress_thread(&self, index: usize) -> Result<()> {
        let count = self.actor.endpoint.config.progress_threads;
        if index >= count {
            let cause = format!("there is no progress thread {index}: this rank has {count}");
            return Err(self.refuse("set_progress_thread", Error::invalid(cause)));
        }
        self.actor.assign(index);
        Ok(())
    }

    /// `role` says what the rank is to the call: "root", "destination".
    #[inline]
    pub(crate) fn check_rank(&self, role: &str, rank: usize) -> Result<()> {
        let size = self.size();
        let out_of_range = || {
            Error::invalid(format!(
                "{role} {rank} is out of range: the communicator has {size} ranks"
            ))
        };
        if rank < size { Ok(()) } else { Err(out_of_range()) }
    }

    /// Labels an error that this rank found in a call before starting it.
    #[cold]
    pub(crate) fn refuse(&self, operation: &'static str, error: Error) -> Error {
        error.during(operation, self.rank())
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
