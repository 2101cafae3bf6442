//! The requests that stand for operations.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};

use super::argument::{Address, Argument, Hold};
use super::comm::Comm;
use super::failure::{Class, Result, Route, returned};
use super::handle::{Handle, New, Object, Vacancy, object};
pub use super::operation::Operation;
use super::receive::Ending;
use super::status::Status;
use crate::runtime::waiter;

/// Receives whose requests were freed. To drop one would give its message back.
static ORPHANS: Mutex<Vec<Pending>> = Mutex::new(Vec::new());
static HAS_ORPHANS: AtomicBool = AtomicBool::new(false);

/// What an `MPI_Request` stands for.
pub struct Pending {
    /// One thread may cancel a receive, or mark a part as ready, while another waits.
    operation: Mutex<Operation>,
    /// The others are waited for without the lock.
    is_shared: bool,
    owner: Owner,
    nature: Option<Box<Nature>>,
}

/// Whose error handler hears of a failure.
enum Owner {
    Comm(Comm),
    Other(Option<Route>),
}

enum Nature {
    Persistent {
        begin: Box<dyn Fn() -> Result<Operation> + Send + Sync>,
        /// Those of a partitioned receive.
        partitions: Option<usize>,
        _holds: Vec<Hold>,
    },
    Generalized {
        callbacks: Callbacks,
        is_freed: AtomicBool,
    },
}

pub type QueryFunction = unsafe extern "C" fn(Address, *mut Status) -> c_int;
pub type FreeFunction = unsafe extern "C" fn(Address) -> c_int;
pub type CancelFunction = unsafe extern "C" fn(Address, c_int) -> c_int;

impl Argument for Option<QueryFunction> {}
impl Argument for Option<FreeFunction> {}
impl Argument for Option<CancelFunction> {}

/// Programs leave out those that they do not need.
#[derive(Clone, Copy)]
pub struct Callbacks {
    pub query: Option<QueryFunction>,
    pub free: Option<FreeFunction>,
    pub cancel: Option<CancelFunction>,
    pub state: Address,
}

impl Object for Pending {
    object!(Pending, Request, "request", null: 0x180, class: Request);

    fn route(&self) -> Option<Route> {
        match &self.owner {
            Owner::Comm(comm) => comm.route(),
            Owner::Other(route) => *route,
        }
    }
}

impl New<Pending> {
    /// Gives C a request for what `start` starts on `comm`.
    #[inline(always)]
    pub fn start(self, comm: &Comm, start: impl FnOnce() -> Result<Operation>) -> Result {
        self.fill(Owner::Comm(comm.clone()), None, start)
    }

    /// The same on an object of another kind.
    pub fn start_on(
        self,
        route: Option<Route>,
        start: impl FnOnce() -> Result<Operation>,
    ) -> Result {
        self.fill(Owner::Other(route), None, start)
    }

    /// Gives C a request that calls `begin` whenever it is started.
    pub fn persist(
        self,
        comm: &Comm,
        holds: Vec<Hold>,
        begin: impl Fn() -> Result<Operation> + Send + Sync + 'static,
    ) -> Result {
        self.partition(comm, holds, None, begin)
    }

    pub fn partition(
        self,
        comm: &Comm,
        _holds: Vec<Hold>,
        partitions: Option<usize>,
        begin: impl Fn() -> Result<Operation> + Send + Sync + 'static,
    ) -> Result {
        let nature = Nature::Persistent { begin: Box::new(begin), partitions, _holds };
        self.fill(Owner::Comm(comm.clone()), Some(Box::new(nature)), || Ok(Operation::Inactive))
    }

    pub fn generalize(self, callbacks: Callbacks) -> Result {
        let nature = Box::new(Nature::Generalized { callbacks, is_freed: false.into() });
        self.fill(Owner::Other(None), Some(nature), || Operation::gated(1, || Ok(Operation::DONE)))
    }

    #[inline(always)]
    fn fill(
        self,
        owner: Owner,
        nature: Option<Box<Nature>>,
        start: impl FnOnce() -> Result<Operation>,
    ) -> Result {
        let (place, operation) = (Vacancy::new()?, start()?);
        let is_shared = nature.is_some() || operation.receives();
        self.set(place.fill(Pending { operation: operation.into(), is_shared, owner, nature }))
    }
}

/// Waits for the operation, and ends the handle unless it is persistent. `None` if it was not active.
#[inline(always)]
pub fn complete(request: &Cell<Handle<Pending>>) -> Result<Option<Ending>> {
    let handle = request.get();
    if handle.is_null() {
        return Ok(None);
    }
    let pending = handle.get()?;
    if pending.is_shared {
        waiter::block(|cx| pending.operation().poll_end(cx));
    }
    if pending.nature.is_some() {
        return pending.complete_at_length(request);
    }
    request.set(Handle::NULL);
    let mut pending = handle.remove()?;
    let (status, result) =
        mem::replace(pending.operation.get_mut().unwrap(), Operation::Inactive).wait();
    tend_orphans();
    Ok(Some((status, pending.routed(result))))
}

impl Handle<Pending> {
    /// Lets the operation go on without a request.
    pub fn detach(self) -> Result {
        let pending = self.get()?;
        if let Some(Nature::Generalized { callbacks, is_freed }) = pending.nature.as_deref() {
            let mut operation = pending.operation();
            is_freed.store(true, Relaxed);
            let (has_ended, callbacks) = (operation.test(), *callbacks);
            drop(operation);
            return if has_ended { self.remove().and_then(|_| callbacks.free()) } else { Ok(()) };
        }
        let pending = self.remove()?;
        if pending.operation().receives() {
            let mut orphans = ORPHANS.lock().unwrap();
            orphans.push(pending);
            HAS_ORPHANS.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn complete_generalized(self) -> Result {
        let pending = self.get()?;
        let Some(Nature::Generalized { is_freed, .. }) = pending.nature.as_deref() else {
            return Err(Class::Request.because("the request is not a generalized one"));
        };
        let mut operation = pending.operation();
        let is_freed = is_freed.load(Relaxed);
        operation.mark_ready(0)?;
        drop(operation);
        if is_freed { self.detach() } else { Ok(()) }
    }
}

impl Callbacks {
    fn free(self) -> Result {
        // SAFETY: by C the function has the type that the standard gives it.
        returned(self.free.map_or(0, |free| unsafe { free(self.state) }))
    }
}

impl Pending {
    pub fn operation(&self) -> MutexGuard<'_, Operation> {
        self.operation.lock().unwrap()
    }

    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.nature.is_none() || !matches!(*self.operation(), Operation::Inactive)
    }

    pub fn partitions(&self) -> Option<usize> {
        if let Some(Nature::Persistent { partitions, .. }) = self.nature.as_deref() {
            *partitions
        } else {
            None
        }
    }

    pub fn start(&self) -> Result {
        let begun = match self.nature.as_deref() {
            Some(Nature::Persistent { begin, .. }) if !self.is_active() => begin(),
            _ => Err(Class::Request.because("the request is not persistent, or is active already")),
        };
        self.routed(begun.map(|begun| *self.operation() = begun))
    }

    pub fn cancel(&self) -> Result {
        let Some(Nature::Generalized { callbacks, .. }) = self.nature.as_deref() else {
            if !self.is_active() {
                return Err(Class::Request.because("the request is not active"));
            }
            self.operation().cancel();
            return Ok(());
        };
        let has_ended = self.operation().test();
        // SAFETY: by C the function has the type that the standard gives it.
        returned(callbacks.cancel.map_or(0, |it| unsafe { it(callbacks.state, has_ended.into()) }))
    }

    /// How the operation ended, once it has. The request stays. `None` if it is not active.
    pub fn peek(&self) -> Option<Ending> {
        if let Some(Nature::Generalized { callbacks, .. }) = self.nature.as_deref() {
            let mut status = Status::EMPTY;
            // SAFETY: by C the function has the type that the standard gives it.
            let code = callbacks.query.map_or(0, |it| unsafe { it(callbacks.state, &mut status) });
            return Some((status, returned(code)));
        }
        let mut operation = self.is_active().then(|| self.operation())?;
        let (status, result) = mem::replace(&mut *operation, Operation::Inactive).wait();
        *operation = Operation::Ended((status, result.clone()));
        Some((status, self.routed(result)))
    }

    #[inline(never)]
    fn complete_at_length(&self, request: &Cell<Handle<Pending>>) -> Result<Option<Ending>> {
        let ending = self.peek();
        tend_orphans();
        let Some(&Nature::Generalized { callbacks, .. }) = self.nature.as_deref() else {
            *self.operation() = Operation::Inactive;
            return Ok(ending);
        };
        request.replace(Handle::NULL).remove()?;
        Ok(ending.map(|(status, result)| (status, result.and(callbacks.free()))))
    }

    #[inline(always)]
    fn routed(&self, result: Result) -> Result {
        result
            .map_err(|failure| self.route().into_iter().fold(failure, |it, route| it.routed(route)))
    }
}

/// A program learns that a freed receive has ended from the end of some other operation, so this is
/// when its data must be unpacked.
#[inline(always)]
pub fn tend_orphans() {
    #[cold]
    fn tend() {
        let mut orphans = ORPHANS.lock().unwrap();
        let ended: Vec<_> = orphans.extract_if(.., |orphan| orphan.operation().test()).collect();
        HAS_ORPHANS.store(!orphans.is_empty(), Relaxed);
        drop(orphans);
        ended.iter().for_each(|orphan| drop(orphan.peek()));
    }
    if HAS_ORPHANS.load(Relaxed) {
        tend();
    }
}
