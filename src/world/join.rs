//! Joining a job from code, in a process that has other business.

use std::sync::mpsc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use super::arrival::{arrive, runtime};
use super::{Builder, World};
use crate::bootstrap::Search;
use crate::comm::{Compound, Request};
use crate::config::{Config, Variables};
use crate::error::Result;

/// How long dropping a join waits for its thread to let go of the sockets. It takes microseconds.
const CANCEL_LIMIT: Duration = Duration::from_millis(500);

impl Builder {
    /// Starts a job as `rank` of `size`, and waits for the others. Rank 0 listens at `coordinator`:
    /// `host:port`, `[ipv6]:port`, `host` alone, or `@name` for a Unix socket on one host.
    ///
    /// It reads no variable and no file, and the job never ends the process or touches its signals. A
    /// process may be in any number of jobs, at once or in turn.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let coordinator = format!("@doc-join-{}", std::process::id());
    /// let rank = |rank| unisono::Builder::new().secret([7; 32]).join(rank, 2, &coordinator);
    /// let (first, second) = tokio::try_join!(rank(0), rank(1))?;
    /// assert_eq!((first.rank(), second.rank()), (0, 1));
    /// # tokio::try_join!(first.finalize(), second.finalize()).map(drop) }
    /// ```
    ///
    /// # Errors
    /// If a setting has a bad value, if a job that meets over TCP has no [`secret`](Self::secret), if
    /// the ranks disagree, or if one does not come in time. Ranks go on waiting for one that gives up.
    ///
    /// # Dropping
    /// It gives up at once and frees its port, so it can be called again. If all had met, it leaves the job.
    pub fn join(self, rank: usize, size: usize, coordinator: impl AsRef<str>) -> Request<World> {
        self.join_by(|config| Search::as_founder(rank, size, coordinator.as_ref(), config))
    }

    /// Waits to be let into a running job, by its [`grow`](crate::Communicator::grow) or
    /// [`repair`](crate::Communicator::repair). The `World` is the communicator that call returns.
    ///
    /// Each of `members` is a host of the job with the port of its coordinator, and one that is
    /// alive is enough. Otherwise it is as [`join`](Self::join).
    ///
    /// ```no_run
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// let builder = unisono::Builder::new().secret([7; 32]);
    /// let world = builder.join_running(["node0:7400", "node1:7400"]).await?;
    /// assert!(world.is_newcomer());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If the job has another secret, wire version, transport or count of virtual hosts, or does not
    /// admit this process within the [start-up timeout](Self::startup_timeout).
    ///
    /// # Dropping
    /// It gives up at once, and the job goes on without it.
    pub fn join_running(self, members: impl IntoIterator<Item: AsRef<str>>) -> Request<World> {
        let members: Vec<_> = members.into_iter().map(|it| it.as_ref().to_owned()).collect();
        self.join_by(|config| Search::as_newcomer(&members, None, config))
    }

    fn join_by(self, search: impl FnOnce(&Config) -> Result<Search>) -> Request<World> {
        let config = Config { is_guest: true, ..self.config }.with_variables(&Variables::of(&[]));
        let (search, config) = match config.and_then(|config| Ok((search(&config)?, config))) {
            Ok(found) => found,
            Err(error) => return Request::ready(Err(error)),
        };
        let ((cancel, cancelled), (running, ended)) =
            (oneshot::channel::<()>(), mpsc::channel::<()>());
        let request = Request::on_thread("unisono-join", move || {
            let runtime = runtime()?;
            let world = runtime.block_on(arrive(&search, config, cancelled));
            // A look-up of a name cannot be cancelled, so it is not waited for.
            runtime.shutdown_background();
            drop(running);
            world
        });
        Request::compound(Joining { request, cancel: Some(cancel), ended })
    }
}

struct Joining {
    request: Request<World>,
    cancel: Option<oneshot::Sender<()>>,
    ended: mpsc::Receiver<()>,
}

impl Compound<World> for Joining {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.request.poll_end(cx)
    }

    fn test(&mut self) -> bool {
        self.request.test()
    }

    fn take(mut self: Box<Self>) -> Result<World> {
        self.request.take()
    }
}

impl Drop for Joining {
    fn drop(&mut self) {
        self.cancel = None;
        _ = self.ended.recv_timeout(CANCEL_LIMIT);
    }
}
