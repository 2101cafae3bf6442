//! Windows, as C holds them: each rank's unit of displacement, the epochs, and unfinished accesses.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};

use super::argument::{Address, index};
use super::attribute::Attributes;
use super::comm::CommObject;
use super::constants::*;
use super::failure::{Class, Result, Route};
use super::handle::{Handle, Object, Vacancy, object};
use super::handler::Errors;
use super::info::{Info, MEMORY_KINDS};
use super::process::Job;
use crate::comm::Request;
use crate::element::ElementType;
use crate::topology::Group;
use crate::window::{Backing, RawWindow, WindowLock};

/// The hints that a window keeps, with the standard's defaults.
const HINTS: [(&str, &str); 8] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
    ("alloc_shared_noncontig", "false"),
    MEMORY_KINDS,
];

/// With this many accesses unfinished, the next waits for them. It is well below the core's limit.
const MAX_UNFINISHED: usize = 1024;

pub struct Win {
    /// Its elements are bytes.
    pub raw: Arc<RawWindow>,
    /// It has no memory. Its locks make those updates atomic that the core cannot.
    pub guard: Arc<RawWindow>,
    pub flavor: c_int,
    /// By rank.
    pub places: Vec<Place>,
    /// Those of this rank's part.
    pub base: Address,
    pub unit: c_int,
    pub group: Group,
    pub attributes: Attributes,
    pub hints: Info,
    /// The targets, between `MPI_Win_start` and `MPI_Win_complete`.
    pub started: Mutex<Option<Vec<usize>>>,
    /// Word of the origins' completions, between `MPI_Win_post` and `MPI_Win_wait`.
    pub posted: Mutex<Option<Request<()>>>,
    pub errors: Errors,
    pub name: Mutex<Vec<u8>>,
    /// By rank.
    pub locks: Vec<Epoch>,
    pub lock_all: Epoch,
    pub is_fenced: AtomicBool,
    /// Accesses to other hosts that may still be using their origin's memory.
    unfinished: Mutex<Vec<Request<()>>>,
    has_unfinished: AtomicBool,
    _job: Arc<Job>,
}

/// A rank's memory, within a part of the core's window.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// Whose part. The memory of a shared window is all in that of rank 0.
    pub home: usize,
    pub offset: usize,
    pub size: usize,
    pub unit: usize,
}

impl Object for Win {
    object!(Win, Win, "window", null: 0x110, class: Win);

    fn route(&self) -> Option<Route> {
        Some(self.errors.route())
    }
}

/// A lock that this rank may hold.
#[derive(Default)]
pub struct Epoch {
    is_open: AtomicBool,
    lock: Mutex<Option<WindowLock>>,
}

impl Epoch {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub fn open(&self, lock: WindowLock) {
        *self.lock.lock().unwrap() = Some(lock);
        self.is_open.store(true, Relaxed);
    }

    pub fn close(&self) -> Result {
        self.is_open.store(false, Relaxed);
        let lock = self.lock.lock().unwrap().take();
        Ok(lock.ok_or_else(|| Class::RmaSync.because("that lock is not held"))?.unlock().wait()?)
    }
}

impl Win {
    /// `place` says where this rank's memory is, and where that starts, once there is a window.
    pub fn create(
        comm: &CommObject,
        (flavor, info): (c_int, Handle<Info>),
        backing: Backing,
        place: impl FnOnce(&RawWindow) -> (Place, Address),
    ) -> Result<Handle<Self>> {
        let (vacancy, hints) = (Vacancy::new()?, Info::of(HINTS));
        hints.heed(info)?;
        let create = |backing| {
            RawWindow::create(comm, "win_create", ElementType::UNTYPED, backing, |raw| raw)
        };
        let (raw, guard) = (create(backing), create(Backing::Zeros(0)));
        let raw = raw.wait()?;
        let guard = guard.wait().inspect_err(|_| _ = raw.detach(None))?;
        let (own, base) = place(&raw);
        let places = comm.allgather(&[own]).wait().inspect_err(|_| _ = raw.detach(None))?.to_vec();
        let win = Self {
            raw,
            guard,
            flavor,
            locks: places.iter().map(|_| Epoch::default()).collect(),
            places,
            base,
            unit: own.unit.try_into().unwrap_or(UNDEFINED),
            group: comm.local_group(),
            attributes: Attributes::default(),
            hints,
            started: Mutex::default(),
            posted: Mutex::default(),
            errors: Errors::new(vacancy.handle()),
            name: Mutex::default(),
            lock_all: Epoch::default(),
            is_fenced: false.into(),
            unfinished: Mutex::default(),
            has_unfinished: false.into(),
            _job: comm.job.clone(),
        };
        Ok(vacancy.fill(win))
    }

    /// Where `rank`'s memory is, if this process can load from it.
    pub fn address_of(&self, rank: usize) -> Option<Address> {
        let Place { home, offset, .. } = self.places[rank];
        let near =
            self.raw.address_of(home).map(|start| Address::of(start).offset(offset as isize));
        if rank == self.raw.comm.rank() { Some(self.base) } else { near }
    }

    #[inline(always)]
    pub fn may_access(&self, rank: usize) -> bool {
        let is_started =
            || self.started.lock().unwrap().as_ref().is_some_and(|it| it.contains(&rank));
        self.has_locked(rank) || self.is_fenced.load(Relaxed) || is_started()
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Result<Option<usize>> {
        (rank != PROC_NULL).then(|| index(rank, self.places.len(), Class::Rank, "rank")).transpose()
    }

    #[inline(always)]
    pub fn has_locked(&self, rank: usize) -> bool {
        self.lock_all.is_open() || self.locks[rank].is_open()
    }

    pub fn has_any_lock(&self) -> bool {
        (0..self.locks.len()).any(|rank| self.has_locked(rank))
    }

    /// Sees that `access` has ended by the next [`finish_accesses`](Self::finish_accesses).
    #[inline(always)]
    pub fn track(&self, mut access: Request<()>) -> Result {
        if access.test() { Ok(access.wait()?) } else { self.keep(access) }
    }

    #[inline(never)]
    fn keep(&self, access: Request<()>) -> Result {
        let mut unfinished = self.unfinished.lock().unwrap();
        unfinished.push(access);
        self.has_unfinished.store(true, Relaxed);
        let is_full = unfinished.len() >= MAX_UNFINISHED;
        drop(unfinished);
        if is_full { self.finish_accesses() } else { Ok(()) }
    }

    #[inline(always)]
    pub fn finish_accesses(&self) -> Result {
        if !self.has_unfinished.load(Acquire) {
            return Ok(());
        }
        // Held throughout, or another thread's flush would return before these have ended.
        let mut unfinished = self.unfinished.lock().unwrap();
        let mut result = Ok(());
        for access in unfinished.drain(..) {
            result = result.and(access.wait());
        }
        self.has_unfinished.store(false, Release);
        Ok(result?)
    }
}
