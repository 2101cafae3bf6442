//! The calls that let newcomers into a job.

use super::admission::{Admission, processes};
use super::arrival::runtime;
use super::membership::Membership;
use super::seating::Goal;
use crate::actor::Session;
use crate::bootstrap::Lobby;
use crate::buffer::Buffer;
use crate::collective::Call;
use crate::comm::{Communicator, Request};
use crate::element::ElementType;
use crate::error::{Error, ErrorKind, Result};
use crate::op::{Max, Reducer};
use crate::wire::Kind;

impl Communicator {
    /// A communicator of these ranks, in the same order, and after them all the newcomers that are
    /// waiting, once there are `at_least` that many. It is a collective.
    ///
    /// `grow(0)` never waits for a newcomer. If there is none, it gives a clone of this communicator.
    ///
    /// From its first `grow` or [`repair`](Self::repair) on, the job listens for
    /// [`join_running`](crate::Builder::join_running) on each of these ranks' hosts, at the port of
    /// its coordinator. The new communicator is a world of its own, as far as [`Group`](crate::Group)s
    /// and reports go. This one stays usable.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut comm = unisono::Communicator::clone(&world);
    /// for _step in 0..10 {
    ///     comm.barrier().await?;
    ///     comm = comm.grow(0).await?;
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective), and
    /// [`TimedOut`](ErrorKind::TimedOut) on all ranks if too few come within the
    /// [start-up timeout](crate::Builder::startup_timeout). Those that came go on waiting. A newcomer's
    /// failure is no error: it is left out. One that dies just after it got in is a dead rank.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn grow(&self, at_least: usize) -> Request<Self> {
        let Some(membership) = Membership::of(&self.actor.endpoint) else {
            return Request::ready(Err(self.refuse("grow", self.actor.endpoint.why_closed())));
        };
        let waiting = membership.state().lobby.as_ref().map(Lobby::has_candidates);
        if waiting.is_none() && self.actor.members.local_rank == 0 {
            // An admission that has to wait reports a failure.
            _ = membership.whereabouts().map(|(entrance, ..)| membership.open_lobby(&entrance));
        }
        let origin = self.clone();
        let script = async move |session: Session| {
            let mut words =
                Buffer::from(&[at_least, !at_least, usize::from(waiting == Some(true))][..]);
            // SAFETY: it is looked at only after the call has ended well, and `Max` is a constant.
            let (region, reducer) =
                unsafe { (session.lend(&mut words), Reducer::new::<usize, _>(&Max)) };
            let call = Call::new(Kind::Allreduce, ElementType::of::<usize>(), region, region);
            let algorithm =
                session.run(Kind::Grow, &Call { reducer: Some(reducer), ..call }).await?;
            let (most, least, anyone_waits) = (words[0], !words[1], words[2] > 0);
            if most != least {
                let cause = format!("some rank called grow({least}), and another grow({most})");
                return Err(Error::new(ErrorKind::Mismatch, cause));
            }
            if at_least == 0 && !anyone_waits {
                return Ok((Request::ready(Ok(origin)), algorithm));
            }
            let (team, _) =
                Self::open_child(&session, Kind::Grow, Some(origin.actor.members.clone())).await?;
            let team = Request::ready(Ok(team.expect("this rank is a member")));
            Ok((origin.admit("grow", Goal::Grow(at_least), team), algorithm))
        };
        Request::flatten(self.start_script("grow", (), |()| Ok(script), |(), rest| Ok(rest)))
    }

    /// A communicator of the same size, in which newcomers have the numbers of the ranks that have
    /// died or left. It waits for them, and is called as [`shrink`](Self::shrink) is.
    ///
    /// A process that was started again as some rank takes that rank's place, and any other newcomer
    /// the lowest that is left. Newcomers get in as for [`grow`](Self::grow). A rank that dies
    /// during the call is replaced too, or else is in the result: repair that in its turn.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut comm = unisono::Communicator::clone(&world);
    /// while !comm.agree(comm.barrier().await.is_ok()).await? {
    ///     comm = comm.repair().await?;
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [`shrink`](Self::shrink), and [`TimedOut`](ErrorKind::TimedOut) as for
    /// [`grow`](Self::grow). The survivors can then repair again, or shrink.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn repair(&self) -> Request<Self> {
        self.clone().admit("repair", Goal::Repair(processes(self)), self.shrink())
    }

    fn admit(self, operation: &'static str, goal: Goal, team: Request<Self>) -> Request<Self> {
        Request::on_thread("unisono-admit", move || {
            let run = || -> Result<Self> {
                let (team, endpoint) = (team.wait()?, &self.actor.endpoint);
                let membership = Membership::of(endpoint).ok_or_else(|| endpoint.why_closed())?;
                runtime()?.block_on(async {
                    Admission::new(membership, self.clone(), goal).run(team).await
                })
            };
            run().map_err(|error| self.refuse(operation, error))
        })
    }
}
