//! The one error type of the crate.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, io};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for a program to act on. [`Error`]'s message has the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument cannot be right: a rank out of range, counts that do not add up.
    InvalidArgument,
    /// A message is longer than the buffer that was to receive it.
    BufferTooSmall,
    /// Ranks disagree on a collective, or a receive names another element type than its send.
    Mismatch,
    /// A rank that the operation needs died or cannot be reached.
    PeerFailed,
    /// A rank that the operation needs has finalized, or has dropped the communicator.
    PeerLeft,
    /// The communicator was revoked.
    Revoked,
    /// A user's operator panicked.
    OperatorPanicked,
    /// An object could not be encoded or decoded.
    Encoding,
    /// A stated limit was exceeded.
    Limit,
    /// A setting or an environment variable has a bad value.
    Config,
    /// The job could not start.
    Startup,
    /// A peer broke the wire protocol.
    Protocol,
    /// This rank's [`World`](crate::World) is gone.
    Finalized,
    /// A system call failed.
    Io,
    /// Another rank has [evicted](crate::Communicator::evict) this one from the job.
    Evicted,
    /// Too few newcomers came in time, or a job of threads has passed its deadline.
    TimedOut,
    /// The callee dropped its [`Reply`](crate::Reply).
    Unanswered,
}

/// A failure, with the rank and the operation that it concerns.
///
/// `Debug` prints the same sentence as `Display`, so that returning it from `main` reads well.
#[derive(Clone)]
pub struct Error(Arc<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    cause: String,
    culprit: Option<usize>,
    caller: Option<(&'static str, usize)>,
    source: Option<Arc<io::Error>>,
}

// The source is only ever read, so no panic can leave it half changed.
impl UnwindSafe for Details {}
impl RefUnwindSafe for Details {}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Arc::new(Details {
            kind,
            cause: cause.into(),
            culprit: None,
            caller: None,
            source: None,
        }))
    }

    #[cold]
    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, cause)
    }

    #[cold]
    pub(crate) fn io(doing: &str, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        Self::new(ErrorKind::Io, format!("cannot {doing}: {error}")).caused_by(error)
    }

    #[cold]
    pub(crate) fn caused_by(mut self, source: impl Into<io::Error>) -> Self {
        Arc::make_mut(&mut self.0).source = Some(Arc::new(source.into()));
        self
    }

    pub(crate) fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.source.as_ref().map(|source| source.kind())
    }

    /// Names the rank at fault.
    #[cold]
    pub(crate) fn blaming(mut self, rank: usize) -> Self {
        Arc::make_mut(&mut self.0).culprit = Some(rank);
        self
    }

    /// Names the call that reports this error, and the rank that made it.
    #[cold]
    pub(crate) fn during(mut self, operation: &'static str, rank: usize) -> Self {
        Arc::make_mut(&mut self.0).caller = Some((operation, rank));
        self
    }

    /// Whether the rank at fault is not the one whose call this is.
    pub(crate) fn blames_a_peer(&self) -> bool {
        self.0.culprit.zip(self.0.caller).is_some_and(|(culprit, (_, caller))| culprit != caller)
    }

    /// The message without the name of the call.
    pub(crate) fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank at fault: the one that died, left, disagreed, revoked the communicator or sent the
    /// bad message, or whose own failure poisoned it. If there is no such rank, it is the caller's.
    ///
    /// It is numbered as in the communicator or window of the failed [`operation`](Self::operation),
    /// even when [`finalize`](crate::World::finalize) reports it, and as in the world for a failure
    /// to start. It is `None` if no rank is to blame and the call was on no communicator or window.
    pub fn rank(&self) -> Option<usize> {
        self.0.culprit.or(self.0.caller.map(|(_, rank)| rank))
    }

    /// The call that failed, such as `"allreduce"`. From [`finalize`](crate::World::finalize), it is
    /// the call whose request was dropped.
    pub fn operation(&self) -> Option<&str> {
        self.0.caller.map(|(operation, _)| operation)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((operation, rank)) = self.0.caller {
            write!(f, "{operation} on rank {rank}: ")?;
        }
        f.write_str(&self.0.cause)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.0.kind)
    }
}

impl std::error::Error for Error {
    /// The [`io::Error`] behind this one, if there is one on this rank.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// The error is kept inside, where [`io::Error::downcast`] finds it.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        use {ErrorKind as Ours, io::ErrorKind as Theirs};
        let kind = match error.kind() {
            Ours::InvalidArgument | Ours::BufferTooSmall | Ours::Config => Theirs::InvalidInput,
            Ours::Mismatch | Ours::Encoding | Ours::Protocol => Theirs::InvalidData,
            Ours::PeerFailed => Theirs::ConnectionReset,
            Ours::PeerLeft => Theirs::BrokenPipe,
            Ours::Revoked | Ours::Evicted => Theirs::ConnectionAborted,
            Ours::Finalized => Theirs::NotConnected,
            Ours::Limit => Theirs::QuotaExceeded,
            Ours::TimedOut => Theirs::TimedOut,
            Ours::Io => error.io_kind().unwrap_or(Theirs::Other),
            Ours::Startup | Ours::OperatorPanicked | Ours::Unanswered => Theirs::Other,
        };
        Self::new(kind, error)
    }
}
