//! Communicators and groups, as C holds them.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_int;
use std::ops::{Deref, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use super::argument::index;
use super::attribute::Attributes;
use super::constants::PROC_NULL;
use super::failure::{self, Class, Result, Route};
use super::handle::{Handle, Object, Vacancy, object};
use super::handler::Errors;
use super::info::{Info, MEMORY_KINDS};
use super::job;
use super::process::Job;
use crate::actor::Members;
use crate::collective::{Neighbors, Pairing};
use crate::comm::Communicator;
use crate::topology::{Grid, Group};
use crate::wire::Context;

/// What a program may promise of a communicator. They are only kept.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

pub const WORLD: Handle<Comm> = Handle::from_bits(0x101);
pub const SELF: Handle<Comm> = Handle::from_bits(0x102);
pub const EMPTY_GROUP: Handle<Group> = Handle::from_bits(0x109);

/// `MPI_COMM_WORLD` and `MPI_COMM_SELF`.
static PREDEFINED: OnceLock<[Comm; 2]> = OnceLock::new();

/// Shared with its requests, which may outlive its handle.
pub type Comm = Arc<CommObject>;

pub struct CommObject {
    /// For an intercommunicator, it has the ranks of both groups.
    core: Communicator,
    pub job: Arc<Job>,
    /// The core's ranks that are the local group, and those that messages go to.
    pub local: Range<usize>,
    pub peers: Range<usize>,
    pub topology: Topology,
    pub errors: Errors,
    pub name: Mutex<Vec<u8>>,
    pub attributes: Attributes,
    pub hints: Info,
    /// Whether it descends from a group rather than from `MPI_COMM_WORLD`.
    pub is_of_session: bool,
    /// The core's ranks that are known to have failed, in the order that this rank learned of them.
    pub failed: Mutex<Vec<usize>>,
    /// How many failures the program has acknowledged.
    pub acknowledged: AtomicUsize,
    /// How many partitioned requests have been made, by peer, tag and whether they send.
    pub partitioned: Mutex<HashMap<(usize, u64, bool), u64>>,
}

#[derive(Clone)]
pub enum Topology {
    None,
    Grid(Grid),
    /// Every rank's neighbours.
    Graph(Vec<Vec<usize>>),
    Distributed {
        sources: Edges,
        destinations: Edges,
    },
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
        let both = PREDEFINED.get().filter(|_| !job::is_finalized()).ok_or_else(job::absence)?;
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

pub fn default_hints() -> impl Iterator<Item = (&'static str, &'static str)> {
    ASSERTIONS.map(|key| (key, "false")).into_iter().chain([MEMORY_KINDS])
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
            let comm = CommObject::new(core, Job::own(), None, Errors::new(handle));
            Arc::new(CommObject { name: Mutex::new(name.into()), ..comm })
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
    /// With a `border`, the ranks below it are one group of an intercommunicator.
    pub fn new(core: Communicator, job: Arc<Job>, border: Option<usize>, errors: Errors) -> Self {
        let [local, peers] = match border {
            None => [0..core.size(), 0..core.size()],
            Some(border) if core.rank() < border => [0..border, border..core.size()],
            Some(border) => [border..core.size(), 0..border],
        };
        let hints = Info::of(default_hints());
        let (name, attributes, failed, acknowledged, partitioned) = Default::default();
        let topology = Topology::None;
        Self {
            core,
            job,
            local,
            peers,
            topology,
            errors,
            name,
            attributes,
            hints,
            is_of_session: false,
            failed,
            acknowledged,
            partitioned,
        }
    }

    /// What `core`, which has some of this one's ranks, becomes behind `handle`. There is none if this
    /// is an intercommunicator and `core` lacks either group. The lower group must come first.
    pub fn descendant(&self, handle: Handle<Comm>, core: Communicator) -> Option<Self> {
        let border = self.is_inter().then(|| {
            let (all, border) = (self.core.group(), self.local.start.max(self.peers.start));
            core.group().world_ranks().partition_point(|&it| all.rank_of(it) < Some(border))
        });
        let has_both = border.is_none_or(|border| (1..core.size()).contains(&border));
        has_both.then(|| Self {
            is_of_session: self.is_of_session,
            ..Self::new(core, self.job.clone(), border, self.errors.inherited_by(handle))
        })
    }

    /// The handle for a new communicator, which is null on a rank that is no member.
    pub fn child(&self, core: Option<Communicator>, topology: Topology) -> Result<Handle<Comm>> {
        let place = Vacancy::new()?;
        let child = core.and_then(|core| self.descendant(place.handle(), core));
        Ok(child.map_or(Handle::NULL, |child| place.fill(Arc::new(Self { topology, ..child }))))
    }

    /// A duplicate for the library's own use, without attributes.
    pub fn duplicate(&self) -> Result<Handle<Comm>> {
        self.child(Some(self.core.dup().wait()?), self.topology.clone())
    }

    #[inline(always)]
    pub fn is_inter(&self) -> bool {
        self.local.start != self.peers.start
    }

    /// For a call that has no meaning between two groups.
    pub fn intra(&self) -> Result<&Self> {
        if self.is_inter() {
            Err(Class::Comm.because("this call takes no intercommunicator"))
        } else {
            Ok(self)
        }
    }

    pub fn inter(&self) -> Result<&Self> {
        if self.is_inter() {
            Ok(self)
        } else {
            Err(Class::Comm.because("this call needs an intercommunicator"))
        }
    }

    pub fn local_group(&self) -> Group {
        self.job.group(&self.core, self.local.clone())
    }

    pub fn remote_group(&self) -> Group {
        self.job.group(&self.core, self.peers.clone())
    }

    /// The ranks in the local group of the members of `group`.
    pub fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let all = self.local_group();
        let ranks: Option<_> = group.world_ranks().iter().map(|&it| all.rank_of(it)).collect();
        ranks.ok_or_else(|| Class::Group.because("the group has ranks that the communicator lacks"))
    }

    #[inline(always)]
    pub fn root(&self, root: c_int) -> Result<usize> {
        Ok(self.peers.start + index(root, self.peers.len(), Class::Root, "root rank")?)
    }

    /// The core's rank for a source or a destination. `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Result<Option<usize>> {
        if rank == PROC_NULL {
            // Such a call never reaches the core, but must fail on a revoked communicator too.
            return Ok(failure::knows_of_revocation()
                .then(|| self.health().wait())
                .transpose()
                .map(|_| None)?);
        }
        Ok(Some(self.peers.start + index(rank, self.peers.len(), Class::Rank, "rank")?))
    }

    pub fn grid(&self) -> Result<&Grid> {
        match &self.topology {
            Topology::Grid(grid) => Ok(grid),
            _ => Err(Class::Topology.because("the communicator is not Cartesian")),
        }
    }

    pub fn graph(&self) -> Result<&[Vec<usize>]> {
        match &self.topology {
            Topology::Graph(neighbors) => Ok(neighbors),
            _ => Err(Class::Topology.because("the communicator is not a graph")),
        }
    }

    /// The sources and the destinations.
    pub fn edges(&self) -> Result<[&Edges; 2]> {
        match &self.topology {
            Topology::Distributed { sources, destinations } => Ok([sources, destinations]),
            _ => Err(Class::Topology.because("the communicator is not a distributed graph")),
        }
    }

    pub fn neighbors(&self) -> Result<Neighbors> {
        let ([sources, destinations], pairing) = match &self.topology {
            Topology::None => {
                return Err(Class::Topology.because("the communicator has no topology"));
            }
            Topology::Grid(grid) => ([(); 2].map(|()| grid.neighbors(self.rank())), Pairing::Grid),
            Topology::Graph(all) => (
                [(); 2].map(|()| all[self.rank()].iter().copied().map(Some).collect()),
                Pairing::Graph,
            ),
            Topology::Distributed { sources, destinations } => {
                let present = |edges: &Edges| edges.ranks.iter().copied().map(Some).collect();
                ([sources, destinations].map(present), Pairing::Graph)
            }
        };
        Ok(Neighbors { sources, destinations, pairing })
    }
}

/// The handle of a communicator that a nonblocking call is making. Programs choose its error handler
/// before it is there.
pub struct Expected(Vacancy<Comm>, Listing);

struct Listing(usize);

static EXPECTED: Mutex<BTreeMap<usize, Arc<Errors>>> = Mutex::new(BTreeMap::new());

impl Expected {
    pub fn new(parent: &CommObject) -> Result<Self> {
        let place = Vacancy::new()?;
        let handle = place.handle();
        EXPECTED.lock().unwrap().insert(handle.0, parent.errors.inherited_by(handle).into());
        Ok(Self(place, Listing(handle.0)))
    }

    pub fn handle(&self) -> Handle<Comm> {
        self.0.handle()
    }

    pub fn errors_of(handle: Handle<Comm>) -> Option<Arc<Errors>> {
        EXPECTED.lock().unwrap().get(&handle.0).cloned()
    }

    pub fn fill(self, mut comm: CommObject) {
        let Self(place, _listing) = self;
        Self::errors_of(place.handle()).inspect(|it| comm.errors = it.inherited_by(place.handle()));
        place.fill(Arc::new(comm));
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        EXPECTED.lock().unwrap().remove(&self.0);
    }
}

impl Deref for CommObject {
    type Target = Communicator;

    #[inline(always)]
    fn deref(&self) -> &Communicator {
        &self.core
    }
}
