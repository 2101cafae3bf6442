//! A rank's line to its launcher. Without one, every call here does nothing.
//!
//! A rank calls, in this order:
//! 1. [`arrive`], **before** it waits for the others, so that it is not left waiting for a rank
//!    that has already exited;
//! 2. [`attach`], once all have met;
//! 3. [`leave`], **before** it says goodbye without finalizing, so that the launcher names it
//!    rather than the ranks that fail for want of it; or else [`finalized`]. A rank that calls
//!    `exit` before either leaves then.
//!
//! The line is a named socket, since a wrapper script may close inherited descriptors.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, getpid, kill_process};

use super::message::{self, Hello, Milestone, Note, Request, TraceEvent};
use super::{OnFailure, Policy};
use crate::diagnostics::RankStatus;
use crate::sys::socket;
use crate::topology::Incarnation;
use crate::wire::VERSION;

/// How long a rank waits for a launcher that is stopped or held up.
const PATIENCE: Duration = Duration::from_secs(2);
const EVENTS_PER_NOTE: usize = 1024;

static LINE: OnceLock<Line> = OnceLock::new();
static HAS_LEFT: AtomicBool = AtomicBool::new(false);
static RANK: OnceLock<Arc<dyn Rank>> = OnceLock::new();

/// What the launcher asks of a rank that has met the others.
pub(crate) trait Rank: Send + Sync {
    fn status(&self) -> RankStatus;

    fn note_death(&self, process: Incarnation);
}

/// Says that this rank is about to wait for the others. From now on it dies with its launcher.
pub(crate) fn arrive(policy: Policy) {
    if LINE.get().is_none()
        && let Some(line) = Line::open()
    {
        LINE.get_or_init(|| line);
        // SAFETY: the function takes nothing and does not unwind.
        unsafe { libc::atexit(leave_at_exit) };
    }
    let Some(line) = line() else { return };
    match policy.on_failure {
        OnFailure::Abort => {}
        OnFailure::Continue => line.send(&Note::WouldContinue),
        OnFailure::Restart => line.send(&Note::WouldRestart(policy.max_restarts)),
    }
    reach(Milestone::Arrived);
}

/// Says that all ranks have met, and answers the launcher's questions with `rank` from now on.
pub(crate) fn attach(rank: Arc<dyn Rank>) {
    if line().is_some() && RANK.set(rank).is_ok() {
        reach(Milestone::Met);
    }
}

/// Says that this rank is about to leave the job. Call it before any peer can notice.
pub(crate) fn leave() {
    line().iter().for_each(|line| line.send(&Note::SaysGoodbye));
    leave_at_exit();
}

extern "C" fn leave_at_exit() {
    if !HAS_LEFT.swap(true, Ordering::Relaxed) {
        reach(Milestone::Leaving);
    }
}

/// Says that this rank has left the job together with the others.
pub(crate) fn finalized() {
    HAS_LEFT.store(true, Ordering::Relaxed);
    put_on_record(&Note::Finalized);
}

/// Has the launcher end the whole job, this rank included, with status `code`. False if there is none.
pub(crate) fn abort(code: i32) -> bool {
    HAS_LEFT.store(true, Ordering::Relaxed);
    reach(Milestone::Abort(code));
    line().is_some()
}

/// Says that `process` counts as dead, so that the launcher need not wait for it to end.
pub(crate) fn evicted(process: Incarnation) {
    line().iter().for_each(|line| line.send(&Note::Evicted(process)));
}

/// Hands finished operations to the launcher's timeline. Blocks while the launcher is behind.
pub(crate) fn trace(events: &[TraceEvent]) {
    let Some(line) = line() else { return };
    for events in events.chunks(EVENTS_PER_NOTE) {
        line.send(&Note::Trace(events.to_vec()));
    }
}

fn reach(milestone: Milestone) {
    put_on_record(&Note::Reached(milestone));
}

fn put_on_record(note: &Note) {
    let Some(line) = line() else { return };
    let receipts = line.receipts.lock().unwrap_or_else(PoisonError::into_inner);
    receipts.try_iter().for_each(drop);
    line.send(note);
    _ = receipts.recv_timeout(PATIENCE);
}

/// A forked child has its parent's line, but is no rank.
fn line() -> Option<&'static Line> {
    LINE.get().filter(|line| line.owner == getpid())
}

struct Line {
    owner: Pid,
    socket: Mutex<UnixStream>,
    receipts: Mutex<mpsc::Receiver<()>>,
}

impl Line {
    fn open() -> Option<Self> {
        let name = env::var("UNISONO_INTERNAL_TETHER").ok()?;
        let rank = env::var("UNISONO_RANK").ok()?.parse().ok()?;
        // A rank that a wrapper put in another network namespace can still do its work.
        Self::connect(&name, rank)
            .inspect_err(|error| tracing::warn!(%error, "cannot reach the launcher"))
            .ok()
    }

    fn connect(name: &str, rank: usize) -> io::Result<Self> {
        let mut socket = socket::stream_to(name)?;
        if socket::peer_of(socket.as_fd())?.user != geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        socket.write_all(&message::encode(&Hello { version: VERSION, rank })?)?;
        let requests = socket.try_clone()?;
        let (receipt, receipts) = mpsc::channel();
        let thread = thread::Builder::new().name("unisono-tether".into());
        thread.spawn(move || serve(&requests, &receipt))?;
        Ok(Self { owner: getpid(), socket: Mutex::new(socket), receipts: Mutex::new(receipts) })
    }

    /// A broken line is for [`serve`] to notice.
    fn send(&self, note: &Note) {
        let Ok(bytes) = message::encode(note) else { return };
        _ = self.socket.lock().unwrap_or_else(PoisonError::into_inner).write_all(&bytes);
    }
}

fn serve(requests: &UnixStream, receipt: &mpsc::Sender<()>) {
    while let Ok(request) = message::read_blocking(requests) {
        match (request, LINE.get()) {
            (Request::Proceed, _) => _ = receipt.send(()),
            (Request::Status, Some(line)) => {
                line.send(&Note::Status(RANK.get().map(|own| own.status()).unwrap_or_default()))
            }
            (Request::Died(process), _) => {
                RANK.get().iter().for_each(|own| own.note_death(process))
            }
            (Request::Status, None) => {}
        }
    }
    // `exit` would run handlers while other threads work, and one of those could block.
    _ = kill_process(getpid(), Signal::KILL);
}

/// Whether this crate's own launcher started this rank.
pub(crate) fn has_launcher() -> bool {
    LINE.get().is_some()
}
