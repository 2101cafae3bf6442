//! A window with its element type erased: bytes, actions and locks.

mod access;
mod create;
mod lock;

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

pub(crate) use access::{Access, Span};
pub(crate) use create::Backing;
pub use lock::WindowLock;

use super::parts::Parts;
use super::protocol::Steward;
use crate::actor::{Command, Peers, Services, Session, Ticket};
use crate::collective::Call;
use crate::comm::{Communicator, Request};
use crate::error::{Error, Result};
use crate::protocol::{Delivery, Wire};
use crate::sys::memory::Lease;
use crate::wire::{Kind, ServiceId};

/// This rank's hold on a window. Handles and lock guards share it.
pub(crate) struct RawWindow {
    /// Private to the window. Its actor hosts the [`Steward`].
    pub comm: Communicator,
    parts: Arc<Parts>,
    /// The bytes in an element.
    unit: usize,
    locks: AtomicU64,
    /// A read that is under way when a rank goes must not see its memory turn to zeros.
    _leases: Vec<Arc<Lease>>,
}

/// Work for the steward, which must end the ticket or keep it.
fn call(
    ticket: Ticket,
    work: impl FnOnce(&mut Steward, &Peers, Ticket) + Send + 'static,
) -> Command {
    // The steward knows of poison itself, and has to clear up even then.
    let run = |services: &mut Services, peers: &Peers, _, ticket| {
        let absent = || unreachable!("a window's actor opens with its steward");
        work(services.get(ServiceId::WINDOW, absent), peers, ticket);
    };
    Command::ServiceCall(Box::new(run), ticket)
}

impl RawWindow {
    /// The number of elements in `rank`'s part.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        self.comm.check_rank("rank", rank).map_err(|error| self.comm.refuse("len_of", error))?;
        Ok(self.parts.of(rank).len / self.unit)
    }

    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Request<()> {
        let request = match self.parts.reach(rank) {
            Ok(part) if part.near.is_some() => Request::ready(Ok(())),
            Ok(_) => self.start_flush("flush", Some(rank)),
            Err(error) => return self.fail("flush", error),
        };
        self.reporting_unheeded(request)
    }

    pub fn flush_all(&self) -> Request<()> {
        let request = match self.parts.check() {
            Ok(()) if self.parts.are_all_near => Request::ready(Ok(())),
            Ok(()) => self.start_flush("flush_all", None),
            Err(error) => return self.fail("flush_all", error),
        };
        self.reporting_unheeded(request)
    }

    pub fn fence(&self) -> Request<()> {
        match self.parts.check() {
            Ok(()) => self.reporting_unheeded(self.flush_and_meet(Kind::WinFence)),
            Err(error) => self.fail("fence", error),
        }
    }

    pub fn free(self: Arc<Self>) -> Request<()> {
        if let Err(error) = self.parts.check() {
            return self.fail("free", error);
        }
        self.tell(|steward, peers| {
            steward.retire(peers, &Error::invalid("the window has been freed"));
        });
        let freed = self.flush_and_meet(Kind::WinFree);
        // Held until the ranks have met, after which only those on this host need hear of its end.
        let request = Request::both(freed, Request::ready(Ok(self.clone())), |(), _| ());
        self.reporting_unheeded(request)
    }

    fn start_flush(&self, operation: &'static str, rank: Option<usize>) -> Request<()> {
        match self.parts.admit(0) {
            Ok(permit) => self.ask(operation, move |steward, peers, ticket| {
                steward.flush(peers, rank, ticket, Some(permit));
            }),
            Err(error) => self.fail(operation, error),
        }
    }

    /// A barrier that this rank enters once its operations so far have ended.
    fn flush_and_meet(&self, kind: Kind) -> Request<()> {
        let (flushed, parts) = (Ticket::new(()), self.parts.clone());
        let flush = |steward: &mut Steward, peers: &Peers, ticket| {
            steward.flush(peers, None, ticket, None);
        };
        self.comm.actor.post(call(flushed.clone(), flush));
        let script = async move |session: Session| {
            // The actor that ends the ticket polls this on every turn.
            poll_fn(|_| if flushed.is_done() { Poll::Ready(()) } else { Poll::Pending }).await;
            // SAFETY: it is done, and we are its caller (invariant T).
            unsafe { (*flushed.result()).take() }.transpose()?;
            let algorithm = session.run(kind, &Call::barrier()).await?;
            parts.is_freed.fetch_or(kind == Kind::WinFree, Relaxed);
            Ok(((), algorithm))
        };
        self.comm.start_script(kind.name(), (), |()| Ok(script), |(), ()| Ok(()))
    }

    /// Fails in place of `request`, which goes on, if a refused operation has gone unnoticed.
    #[inline(always)]
    fn reporting_unheeded(&self, request: Request<()>) -> Request<()> {
        self.parts.take_unheeded().map_or(request, |error| Request::ready(Err(error)))
    }

    #[cold]
    fn fail<T>(&self, operation: &'static str, error: Error) -> Request<T> {
        Request::ready(Err(self.comm.refuse(operation, error)))
    }

    fn ask(
        &self,
        operation: &'static str,
        work: impl FnOnce(&mut Steward, &Peers, Ticket) + Send + 'static,
    ) -> Request<()> {
        let command = |_: &mut (), ticket| call(ticket, work);
        Request::start(&self.comm.actor, operation, (), command, |(), _| Ok(()))
    }

    fn tell(&self, work: impl FnOnce(&mut Steward, &Peers) + Send + 'static) {
        self.comm.actor.post(call(Ticket::new(()), |steward, peers, ticket| {
            work(steward, peers);
            peers.complete(ticket, Ok(Delivery::Done));
        }));
    }
}

#[cfg(feature = "abi")]
impl RawWindow {
    /// The start of `rank`'s part, if this process can reach it. It is valid while `self` lives.
    pub fn address_of(&self, rank: usize) -> Option<*mut u8> {
        let part = self.parts.of(rank);
        Some(
            part.near
                .as_ref()?
                .memory()
                .0
                .as_ptr()
                .cast::<u8>()
                .cast_mut()
                .wrapping_add(part.start),
        )
    }

    /// Whether byte `at` of `rank`'s part is at a multiple of `size`, which is at most a word.
    pub fn is_aligned(&self, rank: usize, at: usize, size: usize) -> bool {
        self.parts.of(rank).start.wrapping_add(at).is_multiple_of(size)
    }

    /// Adds to a private part. False if the bytes overlap what it has.
    ///
    /// # Safety
    /// They stay valid until they are detached.
    pub unsafe fn attach(&self, bytes: std::ops::Range<usize>) -> bool {
        let Some(private) = &self.parts.private else { return false };
        let mut attached = private.attached.lock().unwrap();
        let before = attached.range(..bytes.end.max(bytes.start + 1)).next_back();
        let is_free = before.is_none_or(|(_, &end)| end <= bytes.start);
        is_free.then(|| attached.insert(bytes.start, bytes.end)).is_some()
    }

    /// Takes away the stretch at `start`, or all. False if there was none.
    pub fn detach(&self, start: Option<usize>) -> bool {
        self.parts.private.as_ref().is_some_and(|private| {
            let mut attached = private.attached.lock().unwrap();
            match start {
                Some(start) => attached.remove(&start).is_some(),
                None => !std::mem::take(&mut *attached).is_empty(),
            }
        })
    }
}

impl Drop for RawWindow {
    fn drop(&mut self) {
        if let Some(error) = self.parts.take_unheeded() {
            self.comm.actor.endpoint.unobserved.note(self.comm.actor.context, error);
        }
        self.tell(|steward, _| steward.dropped());
    }
}
