//! Communicators with the same ranks as another, and how long an actor lives.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::split::own;
use super::{Communicator, Request};
use crate::actor::{Actor, Closure, Command, Members, Session};
use crate::collective::{Algorithm, Call};
use crate::error::Result;
use crate::runtime::Endpoint;
use crate::wire::{Context, Kind};

/// [`Context::keyed`]'s purpose for scopes.
const SCOPE: u8 = 0;
#[cfg(feature = "abi")]
const GROUP: u8 = 0x47;

/// A communicator and its scopes, which close together. A scope cannot close sooner: one rank might
/// then open it anew while another still counts its calls.
pub(super) struct Family {
    root: Arc<Actor>,
    scopes: Mutex<HashMap<Context, Arc<Actor>>>,
}

impl Drop for Family {
    fn drop(&mut self) {
        let scopes = self.scopes.get_mut().unwrap();
        for actor in scopes.values().chain([&self.root]) {
            actor.tell(Command::Close(Closure::Dropped));
        }
    }
}

impl Communicator {
    /// Opens the communicator `context`. Unless that is keyed, no peer may use it before this returns.
    pub(crate) fn open(
        endpoint: &Arc<Endpoint>,
        members: Arc<Members>,
        context: Context,
        forced: Option<Algorithm>,
    ) -> Self {
        Self::heading(Actor::open(endpoint, members, context, context), forced)
    }

    /// The first handle of a new actor, which closes when the last one goes.
    pub(crate) fn heading(actor: Arc<Actor>, forced: Option<Algorithm>) -> Self {
        Self {
            family: Arc::new(Family { root: actor.clone(), scopes: Mutex::default() }),
            actor,
            forced,
        }
    }

    /// Starts a `script` that ends in [`open_child`](Self::open_child), unless it is an error.
    pub(super) fn start_child<Steps, T>(
        &self,
        operation: &'static str,
        script: Result<impl FnOnce(Session) -> Steps + Send + 'static>,
        finish: impl FnOnce(Option<Self>) -> T + Send + 'static,
    ) -> Request<T>
    where
        Steps: Future<Output = Result<(Option<Self>, Algorithm)>> + 'static,
    {
        let thread = self.progress_thread();
        let finish = move |(), child: Option<Self>| {
            Ok(finish(child.inspect(|child| child.actor.assign(thread))))
        };
        self.start_script(operation, (), |()| script, finish)
    }

    /// The last step of the script of operation `kind`, on all ranks: it opens a communicator on
    /// those that pass its members. Ranks with different members get separate communicators.
    pub(crate) async fn open_child(
        session: &Session,
        kind: Kind,
        members: Option<Arc<Members>>,
    ) -> Result<(Option<Self>, Algorithm)> {
        let (endpoint, context) = (&session.peers().endpoint, session.new_context());
        let child = members.map(|members| Self::open(endpoint, members, context, session.forced));
        if let Some(child) = &child {
            session.set_name(&child.actor, kind);
        }
        Ok((child, session.run(kind, &Call::barrier()).await?))
    }

    /// A new communicator with the same ranks and an order of its own. It is a collective.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let for_library = world.dup().await?; // its messages never match the world's
    /// for_library.barrier().await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn dup(&self) -> Request<Self> {
        self.dup_as(|copy| copy)
    }

    pub(super) fn dup_as<T>(&self, wrap: impl FnOnce(Self) -> T + Send + 'static) -> Request<T> {
        let script = async |session: Session| {
            Self::open_child(&session, Kind::Dup, Some(session.peers().members.clone())).await
        };
        self.start_child("dup", Ok(script), |child| wrap(own(child)))
    }

    /// The communicator with the same ranks that goes by `key`. This needs no communication, so
    /// concurrent tasks can each take their own, in any order.
    ///
    /// The same key gives the same communicator, which lives as long as this one or any of its
    /// scopes does. Each takes a few kilobytes, so reuse keys rather than count upwards for ever.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let tasks = [1u64, 2].map(|key| {
    ///     let scope = world.scope(key);
    ///     tokio::spawn(async move { scope.iallreduce(key, unisono::op::Max).await })
    /// });
    /// for (task, key) in tasks.into_iter().zip(1..) {
    ///     assert_eq!(task.await.unwrap()?, key);
    /// }
    /// # world.finalize().await }
    /// ```
    #[must_use]
    pub fn scope(&self, key: u64) -> Self {
        let Actor { endpoint, members, context, .. } = &*self.actor;
        let context = context.keyed(SCOPE, key);
        let open = || {
            let actor = Actor::open(endpoint, members.clone(), context, self.family.root.context);
            actor.assign(self.progress_thread());
            actor.history.set_name(&self.actor.name(), format_args!("scope({key})"));
            actor
        };
        let actor = self.family.scopes.lock().unwrap().entry(context).or_insert_with(open).clone();
        Self { actor, ..self.clone() }
    }
}

#[cfg(feature = "abi")]
impl Communicator {
    /// A communicator that only the ranks of `group` make, this one among them. They pass the same
    /// `key`, which is new to the job. The job's first communicator must still be open.
    pub(crate) fn among(&self, group: crate::topology::Group, key: u64) -> Result<Self> {
        let endpoint = &self.actor.endpoint;
        let members = Members::new(endpoint, group).expect("this rank is in the group");
        let (context, root) = (Context::WORLD.keyed(GROUP, key), Context::WORLD);
        Self::heading(Actor::open(endpoint, members.into(), context, root), None).dup().wait()
    }
}
