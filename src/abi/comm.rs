//! Communicators and groups, as C holds them.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::argument::index;
use super::constants::PROC_NULL;
use super::failure::{Class, Result, Route};
use super::handle::{Handle, Object, Vacancy, object};
use super::handler::Errors;
use super::job;
use crate::actor::Members;
use crate::collective::{Neighbors, Pairing};
use crate::comm::Communicator;
use crate::topology::{Grid, Group};
use crate::wire::Context;

const WORLD: Handle<Comm> = Handle::from_bits(0x101);
pub const SELF: Handle<Comm> = Handle::from_bits(0x102);
pub const EMPTY_GROUP: Handle<Group> = Handle::from_bits(0x109);

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
static PREDEFINED: OnceLock<[Comm; 2]> = OnceLock::new();

/// Shared with its requests, which may outlive its handle.
pub type Comm = Arc<CommObject>;

pub struct CommObject {
    core: Communicator,
    pub topology: Topology,
    pub errors: Errors,
    pub name: Mutex<Vec<u8>>,
}

#[derive(Clone)]
pub enum Topology {
    None,
    Grid(Grid),
    Graph { sources: Edges, destinations: Edges },
}

#[derive(Clone)]
pub struct Edges {
    pub ranks: Vec<usize>,
    pub weights: Option<Vec<c_int>>,
}

impl Object for Comm {
    object!(Comm, Comm, "communicator", null: 0x100, class: Comm);

    #[inline(always)]
    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        let both = PREDEFINED.get().filter(|_| !job::has_left()).ok_or_else(job::absence)?;
        Ok(both.get(handle.wrapping_sub(WORLD.0)))
    }

    fn route(&self) -> Option<Route> {
        Some(self.errors.route())
    }
}

impl Object for Group {
    object!(Group, Group, "group", null: 0x108, class: Group);

    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        static EMPTY: LazyLock<Group> = LazyLock::new(|| Group::new(Vec::new()));
        Ok((handle == EMPTY_GROUP.0).then(|| &*EMPTY))
    }
}

pub fn predefine(world: &Communicator) {
    let endpoint = &world.actor.endpoint;
    let alone = Members::new(endpoint, Group::new(vec![world.rank()])).expect("it is its member");
    // No job gets this far in its sequence of collectives.
    let alone =
        Communicator::open(endpoint, alone.into(), Context::WORLD.child(u64::MAX - 1), None);
    let both = [(WORLD, "MPI_COMM_WORLD", world.clone()), (SELF, "MPI_COMM_SELF", alone)];
    PREDEFINED.get_or_init(|| {
        both.map(|(handle, name, core)| {
            let (errors, name) = (Errors::new(handle), name.into());
            Arc::new(CommObject { core, topology: Topology::None, errors, name: Mutex::new(name) })
        })
    });
}

/// For failures that concern no object. They go to `MPI_COMM_SELF`, but programs from before
/// MPI 4.0 choose a handler for `MPI_COMM_WORLD` alone, and expect them there.
pub fn default_route() -> Option<Route> {
    let [world, alone] = PREDEFINED.get()?;
    if alone.errors.is_chosen() { alone.route() } else { world.route() }
}

impl CommObject {
    /// Puts `core` behind the vacant handle, with this communicator's error handler.
    pub fn adopt(
        &self,
        place: Vacancy<Comm>,
        core: Communicator,
        topology: Topology,
    ) -> Handle<Comm> {
        let errors = self.errors.inherited_by(place.handle());
        place.fill(Arc::new(Self { core, topology, errors, name: Mutex::default() }))
    }

    /// The handle for a new communicator, which is null on a rank that is no member.
    pub fn child(&self, core: Option<Communicator>, topology: Topology) -> Result<Handle<Comm>> {
        core.map_or(Ok(Handle::NULL), |core| Ok(self.adopt(Vacancy::new()?, core, topology)))
    }

    #[inline(always)]
    pub fn root(&self, root: c_int) -> Result<usize> {
        index(root, self.size(), Class::Root, "root rank")
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Result<Option<usize>> {
        (rank != PROC_NULL).then(|| index(rank, self.size(), Class::Rank, "rank")).transpose()
    }

    pub fn grid(&self) -> Result<&Grid> {
        match &self.topology {
            Topology::Grid(grid) => Ok(grid),
            _ => Err(Class::Topology.because("the communicator is not Cartesian")),
        }
    }

    /// The sources and the destinations.
    pub fn graph(&self) -> Result<[&Edges; 2]> {
        match &self.topology {
            Topology::Graph { sources, destinations } => Ok([sources, destinations]),
            _ => Err(Class::Topology.because("the communicator is not a distributed graph")),
        }
    }

    pub fn neighbors(&self) -> Result<Neighbors> {
        let ([sources, destinations], pairing) = match &self.topology {
            Topology::None => {
                return Err(Class::Topology.because("the communicator has no topology"));
            }
            Topology::Grid(grid) => ([(); 2].map(|()| grid.neighbors(self.rank())), Pairing::Grid),
            Topology::Graph { sources, destinations } => {
                let present = |edges: &Edges| edges.ranks.iter().copied().map(Some).collect();
                ([sources, destinations].map(present), Pairing::Graph)
            }
        };
        Ok(Neighbors { sources, destinations, pairing })
    }
}

impl Deref for CommObject {
    type Target = Communicator;

    #[inline(always)]
    fn deref(&self) -> &Communicator {
        &self.core
    }
}
