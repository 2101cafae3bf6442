//! The world as a running collective sees it: the actor's [`Link`] and [`Host`].
//!
//! These futures register no waker. The actor polls its running collective on every turn.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};

use super::mail::Mail;
use super::sequence::Sequence;
use super::slots::{IS_COPY, Slots};
use super::{Actor, Outcome, Peers, Ticket, slots};
use crate::buffer::{Buffer, Storage};
use crate::collective::host::FlatRound;
use crate::collective::{self, Algorithm, Call};
use crate::element::{Element, ElementType};
use crate::error::Result;
use crate::link::{Host, Link, Loan};
use crate::protocol::{
    Delivery, MAX_MESSAGE, Pattern, Receipt, Receive, ReceiveId, Send, SendMode, Target, Wire,
};
use crate::region::Region;
use crate::transport::shm::Published;
use crate::wire::{Channel, Context, Kind, Place, Signature};

/// The part of an actor's state that its running collective shares.
pub(crate) struct Core {
    pub peers: Peers,
    pub slots: Slots,
    pub calls: Sequence,
    pub mail: RefCell<Mail>,
    /// The running collective's memory, besides its ticket's.
    pub scratch: RefCell<Vec<Arc<Storage>>>,
    receives: Cell<u64>,
}

impl Core {
    pub fn new(peers: Peers) -> Self {
        Self {
            peers,
            slots: Slots::default(),
            calls: Sequence::default(),
            mail: RefCell::new(Mail::new(1)),
            scratch: RefCell::default(),
            receives: Cell::new(0),
        }
    }

    #[inline]
    pub fn begin_call(&self, signature: Signature) -> Result<()> {
        self.calls.begin(signature).map(|()| self.peers.history.begin_collective(signature))
    }

    #[inline]
    pub fn end_call(&self, call: &Call) -> Result<()> {
        self.end_moving(call.users_bytes())
    }

    #[inline]
    fn end_moving(&self, users_bytes: usize) -> Result<()> {
        self.slots.done_reading(&self.peers);
        self.calls
            .end(&self.peers, &self.mail.borrow())
            .map(|()| self.peers.history.end_collective(users_bytes))
    }

    async fn pace(&self, bytes: usize) {
        poll_fn(|_| if self.peers.spend(bytes) { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}

/// The means to run collective calls on one communicator, given to the job at the head of its queue.
pub(crate) struct Session {
    pub(crate) core: Rc<Core>,
    pub forced: Option<Algorithm>,
}

impl Session {
    pub fn peers(&self) -> &Peers {
        &self.core.peers
    }

    /// A context that no other communicator has had or will have, and that all ranks get alike, as
    /// long as a call follows before it is asked for again.
    pub fn new_context(&self) -> Context {
        self.peers().context.child(self.core.calls.started())
    }

    /// Names `child`, which this job, of `kind`, is opening.
    pub fn set_name(&self, child: &Actor, kind: Kind) {
        let Peers { history, context, .. } = self.peers();
        let (kind, number) = (kind.name(), self.core.calls.started());
        child.history.set_name(&history.name(*context), format_args!("{kind}#{number}"));
    }

    /// A region for the calls of this job. The memory outlasts them even if `buffer` does not.
    ///
    /// # Safety
    /// `buffer` is not dereferenced during a call that uses the region, nor after one has failed.
    pub unsafe fn lend<T: Element>(&self, buffer: &mut Buffer<T>) -> Region {
        self.core.scratch.borrow_mut().push(buffer.storage().clone());
        // SAFETY: the storage is kept until the job has ended well, or is out of quarantine.
        unsafe { buffer.region() }
    }

    /// Runs `call` as a step of the compound operation `kind`.
    pub async fn run(&self, kind: Kind, call: &Call) -> Result<Algorithm> {
        self.run_as(call.signature().within(kind), call).await
    }

    pub(crate) async fn run_as(&self, signature: Signature, call: &Call) -> Result<Algorithm> {
        self.begin(signature)?;
        let hosts = &self.peers().members.hosts;
        let algorithm =
            collective::run(self, &HostView(&self.core), hosts, call, self.forced).await?;
        self.core.end_call(call).map(|()| algorithm)
    }

    /// The same for a call that [`collective::stays_in_host`].
    #[inline]
    pub(crate) async fn run_in_host(&self, signature: Signature, call: &Call) -> Result<Algorithm> {
        self.begin(signature)?;
        let algorithm = collective::host::run(&HostView(&self.core), call, None).await?;
        self.core.end_call(call).map(|()| algorithm)
    }

    /// Runs `transfers` as one call. They yield a value, and how many of the user's bytes they moved.
    pub async fn run_transfers<T>(
        &self,
        signature: Signature,
        transfers: impl AsyncFnOnce() -> Result<(T, usize)>,
    ) -> Result<T> {
        self.begin(signature)?;
        let (value, bytes) = transfers().await?;
        self.core.end_moving(bytes).map(|()| value)
    }

    /// As [`Link::recv`], for a message of any length.
    pub fn recv_fresh(
        &self,
        align: usize,
        from: usize,
    ) -> impl Future<Output = Result<Buffer<u8>>> {
        let mut transfer = self.post(Target::Fresh { align, limit: MAX_MESSAGE }, from);
        poll_fn(move |_| {
            transfer.poll_outcome().map_ok(|outcome| match outcome {
                Some(Outcome::Message(Delivery::Received(Receipt { fresh: Some(it), .. }))) => it,
                _ => unreachable!("a fresh receive ends with a buffer"),
            })
        })
    }

    fn post(&self, target: Target, from: usize) -> Transfer {
        let (ours, ticket) = Ticket::pair((), "", None);
        let pattern = Pattern { source: Some(from), tag: Some(self.core.calls.current().0) };
        let id = ReceiveId(self.core.receives.replace(self.core.receives.get() + 1));
        let receive = Receive { id, pattern, element: ElementType::UNTYPED, target, ticket };
        self.core.mail.borrow_mut().receiver.post(self.peers(), receive);
        Transfer(Some(ours))
    }

    /// The rest of a flat round that has been published.
    pub(crate) async fn resume(&self, call: &Call) -> Result<Algorithm> {
        let host = HostView(&self.core);
        poll_fn(|_| host.poll_step()).await?;
        FlatRound::of(call, host.rank(), host.size()).expect("it began as one").collect(&host)?;
        self.core.end_call(call).map(|()| Algorithm::Flat)
    }

    #[inline]
    fn begin(&self, signature: Signature) -> Result<()> {
        self.core.begin_call(signature.forcing(self.forced.map_or(0, |forced| forced as u8)))?;
        self.core.calls.check_mail(self.peers(), &self.core.mail.borrow())
    }
}

/// A message of a collective. `None` is one that has ended well.
pub(crate) struct Transfer(Option<Ticket<()>>);

impl Transfer {
    fn poll_outcome(&mut self) -> Poll<Result<Option<Outcome>>> {
        let Some(ticket) = &self.0 else { return Poll::Ready(Ok(None)) };
        if !ticket.is_done() {
            return Poll::Pending;
        }
        // SAFETY: it is done, and we are its caller (invariant T).
        let result = unsafe { (*ticket.result()).take() };
        self.0 = None;
        Poll::Ready(result.transpose())
    }
}

impl Future for Transfer {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.poll_outcome().map_ok(drop)
    }
}

impl Link for Session {
    type Transfer = Transfer;

    fn rank(&self) -> usize {
        self.peers().members.rank
    }

    fn size(&self) -> usize {
        self.peers().members.size()
    }

    fn scratch(&self, bytes: usize) -> Result<Region> {
        let mut buffer = Buffer::aligned(bytes, 64)?;
        // SAFETY: the buffer itself goes no further.
        Ok(unsafe { self.lend(&mut buffer) })
    }

    fn send(&self, data: Region, to: usize) -> Transfer {
        let (sequence, signature) = self.core.calls.current();
        let send = Send {
            to,
            channel: Channel::Collective { sequence, signature },
            data,
            mode: SendMode::Lent,
        };
        if self.core.mail.borrow_mut().try_send(self.peers(), &send) {
            return Transfer(None);
        }
        let (ours, ticket) = Ticket::pair((), "", None);
        self.core.mail.borrow_mut().send(self.peers(), send, ticket);
        Transfer(Some(ours))
    }

    fn recv(&self, into: Region, from: usize) -> Transfer {
        self.post(Target::Exactly(into), from)
    }

    fn pace(&self, bytes: usize) -> impl Future<Output = ()> {
        self.core.pace(bytes)
    }
}

pub(crate) struct HostView<'a>(pub &'a Core);

impl HostView<'_> {
    /// Pending, unless one of `ranks` has departed.
    #[cold]
    fn unless_departed(&self, mut ranks: impl Iterator<Item = usize>) -> Poll<Result<()>> {
        ranks
            .find_map(|rank| self.0.peers.departure(Some(rank)))
            .map_or(Poll::Pending, |why| Poll::Ready(Err(why)))
    }

    #[inline]
    pub fn begin_step(&self) -> Result<()> {
        let Core { peers, slots, calls, .. } = self.0;
        let (sequence, signature) = calls.current();
        slots.open(peers).map(|()| slots.publish(peers, sequence, signature))
    }

    #[inline]
    pub fn poll_step(&self) -> Poll<Result<()>> {
        let Core { peers, slots, calls, .. } = self.0;
        let (sequence, signature) = calls.current();
        match slots.all_arrived(peers, sequence, signature) {
            Ok(true) => Poll::Ready(Ok(())),
            Ok(false) if peers.anyone_departed() => self.unless_departed(slots.absent(peers)),
            Ok(false) => Poll::Pending,
            Err(other) => {
                Poll::Ready(Err(calls.mismatch(peers, sequence, other.rank, other.signature)))
            }
        }
    }
}

impl Host for HostView<'_> {
    #[inline]
    #[expect(clippy::misnamed_getters, reason = "a host numbers its ranks from 0")]
    fn rank(&self) -> usize {
        self.0.peers.members.local_rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.0.peers.members.local.len()
    }

    #[inline]
    fn slot(&self, bytes: usize) -> Result<Region> {
        self.0.slots.open(&self.0.peers)?;
        self.0.slots.payload(&self.0.peers, bytes)
    }

    fn open_workspace(&self, bytes: usize) -> Result<()> {
        self.0.slots.open_workspace(&self.0.peers, bytes)
    }

    #[inline]
    fn workspace(&self, owner: usize, bytes: Range<usize>) -> Result<Region> {
        Ok(self.0.slots.workspace(&self.0.peers, owner, bytes.end)?.slice(bytes))
    }

    fn lend(&self, loan: Loan) -> Result<bool> {
        let Core { peers, slots, .. } = self.0;
        slots.open(peers)?;
        let [input, output] = [loan.input, loan.output].map(|region| {
            if region.is_empty() { Some(0) } else { peers.endpoint.pool.offset_of(region) }
        });
        let word = |offset: Option<u64>| offset.map_or(Place::Hidden, Place::Segment).to_word();
        let mark = if loan.is_copy { IS_COPY } else { 0 };
        let lengths = [loan.input.len() as u64 | mark, loan.output.len() as u64];
        slots.lend(peers, [[word(input), lengths[0]], [word(output), lengths[1]]]);
        Ok(input.and(output).is_some())
    }

    #[inline]
    async fn step(&self) -> Result<()> {
        self.begin_step()?;
        self.arrivals().await
    }

    fn publish(&self) -> Result<()> {
        self.0.slots.open(&self.0.peers)?;
        self.0.slots.clear_tally(&self.0.peers);
        self.begin_step()
    }

    #[inline]
    fn arrivals(&self) -> impl Future<Output = Result<()>> {
        poll_fn(|_| self.poll_step())
    }

    #[inline]
    fn published(&self, peer: usize, bytes: usize) -> Result<Region> {
        self.0.slots.published(&self.0.peers, peer, bytes)
    }

    fn borrow(&self, peer: usize) -> Result<Option<Loan>> {
        let words = self.0.slots.loan(peer);
        let member = self.0.peers.members.local[peer];
        let neighbour = &self.0.peers.endpoint.shm.neighbours()[member.position];
        let [input, output] = words.map(|[place, len]| match Place::from_word(place) {
            Place::Segment(at) => neighbour
                .memory(at, (len & !IS_COPY) as usize)
                .map(Some)
                .ok_or_else(|| slots::out_of_bounds(member.rank)),
            _ => Ok(None),
        });
        let is_copy = words[0][1] & IS_COPY != 0;
        Ok(input?.zip(output?).map(|(input, output)| Loan { input, output, is_copy }))
    }

    fn keep(&self, lent: Arc<Storage>) {
        self.0.slots.keep(lent);
    }

    #[inline]
    fn claim(&self, owner: usize, tiles: usize) -> Option<usize> {
        self.0.slots.claim(owner, tiles)
    }

    #[inline]
    fn report(&self, owner: usize) -> usize {
        self.0.slots.report(owner)
    }

    fn wake(&self, ranks: Range<usize>) {
        let (Peers { members, endpoint, .. }, published) = (&self.0.peers, Published::now());
        for member in members.local[ranks].iter().filter(|member| member.rank != members.rank) {
            endpoint.shm.neighbours()[member.position].notify(published);
        }
    }

    fn reported(&self, owner: usize, tiles: usize) -> impl Future<Output = Result<()>> {
        let Core { peers, slots, .. } = self.0;
        poll_fn(move |_| {
            if slots.reported(owner) >= tiles {
                Poll::Ready(Ok(()))
            } else if peers.anyone_departed() {
                // A rank that ends well has seen every tile reported, so this one may hold a claim.
                self.unless_departed(peers.members.local.iter().map(|member| member.rank))
            } else {
                Poll::Pending
            }
        })
    }

    #[inline]
    fn pace(&self, bytes: usize) -> impl Future<Output = ()> {
        self.0.pace(bytes)
    }
}
