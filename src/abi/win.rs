//! Windows, as C holds them: each rank's unit of displacement, the epochs, and unfinished accesses.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};

use super::argument::index;
use super::constants::PROC_NULL;
use super::failure::{Class, Result, Route};
use super::handle::{Handle, Object, Vacancy, object};
use super::handler::Errors;
use crate::comm::{Communicator, Request};
use crate::element::ElementType;
use crate::window::{RawWindow, WindowLock};

/// With this many accesses unfinished, the next waits for them. It is well below the core's limit.
const MAX_UNFINISHED: usize = 1024;

pub struct Win {
    /// Its elements are bytes.
    pub raw: Arc<RawWindow>,
    /// By rank.
    pub units: Vec<c_int>,
    /// The bytes in this rank's part.
    pub size: isize,
    pub errors: Errors,
    pub name: Mutex<Vec<u8>>,
    /// By rank.
    pub locks: Vec<Epoch>,
    pub lock_all: Epoch,
    pub is_fenced: AtomicBool,
    /// Accesses to other hosts that may still be using their origin's memory.
    unfinished: Mutex<Vec<Request<()>>>,
    has_unfinished: AtomicBool,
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
    pub fn allocate(comm: &Communicator, size: usize, unit: c_int) -> Result<Handle<Self>> {
        let place = Vacancy::new()?;
        let units = comm.allgather(&[unit]).wait()?.to_vec();
        let win = Self {
            raw: RawWindow::allocate(comm, ElementType::UNTYPED, size, |raw| raw).wait()?,
            locks: units.iter().map(|_| Epoch::default()).collect(),
            units,
            size: size as isize,
            errors: Errors::new(place.handle()),
            name: Mutex::default(),
            lock_all: Epoch::default(),
            is_fenced: false.into(),
            unfinished: Mutex::default(),
            has_unfinished: false.into(),
        };
        Ok(place.fill(win))
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn peer(&self, rank: c_int) -> Result<Option<usize>> {
        (rank != PROC_NULL).then(|| index(rank, self.units.len(), Class::Rank, "rank")).transpose()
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
