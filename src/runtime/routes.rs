//! Which actor a frame is for.
//!
//! Each rank opens a scope in its own time, so frames may come before it is open. Their sender first
//! names the scope's *root*, the communicator that it descends from. They are kept for as long as this
//! rank could still open the scope, which is until it closes the root.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use crate::actor::{Actor, Closure, Command, Departure};
use crate::sys::memory::Lease;
use crate::wire::{Body, Context, ServiceId};

/// The most bytes kept for scopes that are not open yet, besides what credit covers.
const MAX_EARLY_BYTES: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Routes(Mutex<Table>);

#[derive(Default)]
struct Table {
    actors: HashMap<Context, Arc<Actor>>,
    /// For each root that is open, the scopes that peers have named before this rank opened them.
    roots: HashMap<Context, Vec<Context>>,
    /// The frames for those.
    early: HashMap<Context, Vec<Command>>,
    early_bytes: usize,
    departures: BTreeMap<usize, Departure>,
    closure: Option<Closure>,
}

pub(crate) enum Route {
    To(Arc<Actor>),
    /// The scope is not open yet.
    Early,
    /// The communicator is gone, or will never be opened.
    Nowhere,
    Overflow,
}

fn uncredited_bytes(body: Body, payload: &[u8]) -> usize {
    if body.channel().is_some() { 0 } else { size_of::<Command>() + payload.len() }
}

impl Table {
    fn take_early(&mut self, scope: Context) -> Vec<Command> {
        let frames = self.early.remove(&scope).unwrap_or_default();
        for command in &frames {
            if let Command::Frame(_, body, payload) = command {
                self.early_bytes -= uncredited_bytes(*body, payload);
            }
        }
        frames
    }
}

impl Routes {
    /// Returns what the actor has missed.
    pub fn register(&self, actor: &Arc<Actor>) -> Vec<Command> {
        let mut table = self.0.lock().unwrap();
        if table.closure != Some(Closure::Stopped) {
            table.actors.insert(actor.context, actor.clone());
        }
        if !actor.context.is_keyed() {
            table.roots.insert(actor.context, Vec::new());
        }
        let mut missed = table.take_early(actor.context);
        missed.extend(
            table.departures.iter().map(|(rank, how)| Command::PeerGone(*rank, how.clone())),
        );
        missed.extend(table.closure.map(Command::Close));
        missed
    }

    /// No more scopes of `root` will be opened. Returns the frames that were kept for them.
    pub fn close_root(&self, root: Context) -> Vec<(Context, Vec<Command>)> {
        let mut table = self.0.lock().unwrap();
        let scopes = table.roots.remove(&root).unwrap_or_default();
        scopes.into_iter().map(|scope| (scope, table.take_early(scope))).collect()
    }

    pub fn remove(&self, actor: &Actor) {
        let mut table = self.0.lock().unwrap();
        if table.actors.get(&actor.context).is_some_and(|known| std::ptr::eq(&**known, actor)) {
            table.actors.remove(&actor.context);
        }
    }

    pub fn all(&self) -> Vec<Arc<Actor>> {
        self.0.lock().unwrap().actors.values().cloned().collect()
    }

    pub fn route(&self, world_rank: usize, context: Context, body: Body, payload: &[u8]) -> Route {
        let Table { actors, roots, early, early_bytes, .. } = &mut *self.0.lock().unwrap();
        if let Some(actor) = actors.get(&context) {
            return Route::To(actor.clone());
        }
        let bytes = *early_bytes + uncredited_bytes(body, payload);
        if body == Body::Service(ServiceId::SCOPE)
            && bytes <= MAX_EARLY_BYTES
            && let Ok(root) = payload.try_into().map(u64::from_le_bytes)
            && let Some(scopes) = roots.get_mut(&Context(root))
            && !early.contains_key(&context)
        {
            scopes.push(context);
            early.insert(context, Vec::new());
        }
        match early.get_mut(&context) {
            _ if bytes > MAX_EARLY_BYTES && context.is_keyed() => Route::Overflow,
            None => Route::Nowhere,
            Some(_) if body == Body::Service(ServiceId::PROBE) => Route::Early,
            Some(frames) => {
                *early_bytes = bytes;
                frames.push(Command::Frame(world_rank, body, payload.into()));
                Route::Early
            }
        }
    }

    /// The process of `world_rank` has hung up, which may let actors retire.
    pub fn announce_end(&self, world_rank: usize, lease: Option<Arc<Lease>>) {
        self.all().iter().for_each(|it| it.tell(Command::PeerEnded(world_rank, lease.clone())));
    }

    pub fn departure(&self, world_rank: usize) -> Option<Departure> {
        self.0.lock().unwrap().departures.get(&world_rank).cloned()
    }

    /// Tells every actor, present and future, that `world_rank` has gone.
    pub fn announce(&self, world_rank: usize, how: Departure) {
        self.0.lock().unwrap().departures.insert(world_rank, how.clone());
        for actor in self.all() {
            actor.tell(Command::PeerGone(world_rank, how.clone()));
        }
    }

    /// Closes every actor, present and future, but the one for `spared`. Returns the present ones.
    pub fn close_all(&self, closure: Closure, spared: Option<Context>) -> Vec<Arc<Actor>> {
        let mut table = self.0.lock().unwrap();
        table.closure = table.closure.max(Some(closure));
        drop(table);
        let mut actors = self.all();
        actors.retain(|actor| Some(actor.context) != spared);
        for actor in &actors {
            actor.tell(Command::Close(closure));
        }
        actors
    }

    pub fn closure(&self) -> Option<Closure> {
        self.0.lock().unwrap().closure
    }

    /// Forgets every actor, which ends the cycle of references between them and the endpoint.
    pub fn clear(&self) {
        let mut table = self.0.lock().unwrap();
        let forgotten = (std::mem::take(&mut table.actors), std::mem::take(&mut table.early));
        drop(table);
        drop(forgotten);
    }
}
