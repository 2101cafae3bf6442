//! Communicators with some of the ranks of another.

use std::sync::Arc;

use super::steps::Steps;
use super::{Communicator, Request};
use crate::actor::{Members, Session};
use crate::collective::Algorithm;
use crate::error::{Error, Result};
use crate::topology::Group;
use crate::wire::Kind;

impl Communicator {
    /// This communicator's ranks. See [`Group`] for an example.
    pub fn group(&self) -> Group {
        self.actor.members.group.clone()
    }

    /// A new communicator for each `color`, whose ranks are in the order of their `key`s, and then
    /// of their ranks here. A rank that passes `None` gets none. It is a collective.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let parity = world.rank() as u64 % 2;
    /// let half = world.split(Some(parity), world.rank()).await?.expect("it has a color");
    /// assert_eq!(half.rank(), world.rank() / 2);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn split(&self, color: Option<u64>, key: usize) -> Request<Option<Self>> {
        let script = async move |session: Session| {
            let steps = Steps::new(&session, Kind::Split, 0);
            let ours = [usize::from(color.is_some()), color.unwrap_or(0) as usize, key];
            let all = steps.tell(Kind::Allgather, &ours, ours.len() * steps.size()).await?;
            let (all, _) = all.as_chunks::<3>();
            let is_fellow = |&rank: &usize| color.is_some() && all[rank][..2] == ours[..2];
            let mut ranks: Vec<_> = (0..steps.size()).filter(is_fellow).collect();
            ranks.sort_by_key(|&rank| all[rank][2]);
            Self::open_part(&session, Kind::Split, ranks).await
        };
        self.start_child("split", Ok(script), |child| child)
    }

    /// A new communicator of the ranks that share memory with this one, in their present order.
    /// It is a collective.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let host = world.split_by_host().await?;
    /// let leaders = world.split((host.rank() == 0).then_some(0), 0).await?;
    /// if let Some(leaders) = leaders {
    ///     println!("there are {} hosts", leaders.size());
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn split_by_host(&self) -> Request<Self> {
        let ranks = self.actor.members.local.iter().map(|member| member.rank).collect();
        let script = async |session: Session| Self::open_part(&session, Kind::Split, ranks).await;
        self.start_child("split_by_host", Ok(script), own)
    }

    /// A new communicator of `group`'s members, in its order, or `None` on a rank outside it.
    ///
    /// It is a collective of this whole communicator. Ranks may pass different groups, as long as
    /// all the members of a group pass that group.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let all_but_first = world.group().exclude(&[0])?;
    /// let workers = world.create(&all_but_first).await?;
    /// assert_eq!(workers.map(|workers| workers.rank()), world.rank().checked_sub(1));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if a member of `group` is not in this communicator, or passed another group.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn create(&self, group: &Group) -> Request<Option<Self>> {
        let script = self.ranks_of(group).map(|ranks| {
            let ranks = if ranks.contains(&self.rank()) { ranks } else { Vec::new() };
            async |session: Session| {
                let steps = Steps::new(&session, Kind::CommCreate, 0);
                steps.check_same("groups", &ranks, ranks.iter().copied()).await?;
                Self::open_part(&session, Kind::CommCreate, ranks).await
            }
        });
        self.start_child("create", script, |child| child)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let rank_of = |&member: &usize| {
            self.actor.members.group.rank_of(member).ok_or_else(|| {
                Error::invalid(format!(
                    "the group has world rank {member}, which this communicator lacks"
                ))
            })
        };
        group.world_ranks().iter().map(rank_of).collect()
    }

    /// As [`open_child`](Self::open_child), with the distinct `ranks` of the session's communicator.
    pub(super) async fn open_part(
        session: &Session,
        kind: Kind,
        ranks: Vec<usize>,
    ) -> Result<(Option<Self>, Algorithm)> {
        let (endpoint, parent) = (&session.peers().endpoint, &session.peers().members);
        let members = if ranks.iter().copied().eq(0..parent.size()) {
            Some(parent.clone())
        } else {
            Members::new(endpoint, parent.group.pick(ranks)).map(Arc::new)
        };
        Self::open_child(session, kind, members).await
    }
}

/// The child of a call that leaves no rank out.
pub(super) fn own(child: Option<Communicator>) -> Communicator {
    child.expect("every rank is a member of its own child")
}
