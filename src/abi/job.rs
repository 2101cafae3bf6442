//! This process's life in the job, from `MPI_Init` or its first session to its end.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use super::failure::{Class, Result};
use crate::comm::Communicator;
use crate::world::World;

/// Longer than dropping a [`World`] takes, unless the exiting thread is in its way.
const EXIT_LIMIT: Duration = Duration::from_secs(5);

static WORLD: Mutex<Option<World>> = Mutex::new(None);
/// All the ranks, and the process that joined them.
static JOINED: OnceLock<(Communicator, u32)> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

/// Who still needs the job.
struct Users {
    has_world: bool,
    sessions: usize,
}

static USERS: Mutex<Users> = Mutex::new(Users { has_world: false, sessions: 0 });
static IS_INITIALIZED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
pub enum Model {
    World,
    Session,
}

pub fn join(model: Model) -> Result<&'static Communicator> {
    let mut users = USERS.lock().unwrap();
    if model == Model::World && is_initialized() {
        return Err(Class::Other.because("MPI has been initialized already"));
    } else if JOINED.get().is_none() {
        let world = crate::init().wait()?;
        super::process::name_job(&world)?;
        JOINED.get_or_init(|| (Communicator::clone(&world), process::id()));
        *WORLD.lock().unwrap() = Some(world);
        // SAFETY: the function takes nothing and does not unwind.
        unsafe { libc::atexit(leave_at_exit) };
    }
    let everyone = everyone()?;
    users.has_world |= model == Model::World;
    users.sessions += usize::from(model == Model::Session);
    IS_INITIALIZED.fetch_or(users.has_world, Release);
    Ok(everyone)
}

/// All the ranks of this process's own job.
pub fn everyone() -> Result<&'static Communicator> {
    let is_there = |_: &_| WORLD.lock().unwrap().is_some();
    JOINED.get().filter(is_there).map(|(everyone, _)| everyone).ok_or_else(absence)
}

pub fn is_initialized() -> bool {
    IS_INITIALIZED.load(Acquire)
}

#[inline(always)]
pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Acquire)
}

pub fn rank() -> Option<usize> {
    JOINED.get().map(|(everyone, _)| everyone.rank())
}

/// Why there is no job to call on.
#[cold]
pub fn absence() -> super::failure::Failure {
    Class::Other.because(if is_finalized() {
        "MPI has been finalized"
    } else {
        "MPI is not initialized"
    })
}

/// A program with only sessions may begin another, so it leaves the job as it exits.
pub fn leave(model: Model) -> Result {
    let mut users = USERS.lock().unwrap();
    users.has_world &= model != Model::World;
    users.sessions -= usize::from(model == Model::Session);
    let is_last = is_initialized() && !users.has_world && users.sessions == 0;
    drop(users);
    let world = is_last.then(|| WORLD.lock().unwrap().take()).flatten();
    let result = world.map_or(Ok(()), finalize);
    IS_FINALIZED.fetch_or(model == Model::World, Release);
    result
}

fn finalize(world: World) -> Result {
    let own = world.finalize();
    super::process::leave_other_jobs();
    let result = own.wait();
    super::port::unpublish_all();
    super::spawn::await_children();
    Ok(result?)
}

pub fn abort(code: i32) -> ! {
    // There is nothing to flush on this way out.
    let is_in_job = ManuallyDrop::new(WORLD.lock().unwrap().take()).is_some();
    // SAFETY: a null stream stands for all of them. The launcher may end us before `exit` flushes.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    match JOINED.get().filter(|_| is_in_job) {
        Some((everyone, _)) => everyone.abort(code),
        None => crate::failure::Abort { world_rank: 0, code }.exit(),
    }
}

/// Drops the [`World`] of a program that did not finalize.
extern "C" fn leave_at_exit() {
    // A forked child has none of the library's threads, and is no rank.
    if JOINED.get().is_none_or(|&(_, rank_process)| rank_process != process::id()) {
        return;
    }
    let Some(world) = WORLD.try_lock().ok().and_then(|mut world| world.take()) else { return };
    let is_done = USERS.try_lock().is_ok_and(|users| !users.has_world && users.sessions == 0);
    // On another thread, since `exit` may have been called from within a turn of an actor.
    let (done, end) = mpsc::channel::<()>();
    let leave = move || {
        if is_done {
            drop(finalize(world))
        } else {
            drop(world)
        }
        drop(done);
    };
    _ = thread::Builder::new().name("unisono-exit".into()).spawn(leave);
    _ = end.recv_timeout(if is_done { Duration::MAX } else { EXIT_LIMIT });
}
