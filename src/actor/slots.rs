//! A communicator's slots in shared memory, through which the ranks of a host take steps together.
//!
//! # Invariant S (slots)
//!
//! A slot has two halves, used by alternate steps. Its owner writes a half, and then its stamp;
//! peers read it until they publish the next step. The owner publishes step `s + 2` only after
//! seeing everyone's `s + 1`, so a half is never written while it is read. A slot is freed only when
//! every peer has closed the communicator or gone.
//!
//! Peers use a workspace only between a call's first step and its last, so once the call has ended
//! well it is its owner's alone.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use super::Peers;
use super::slot::{Half, INLINE, Slot};
use crate::buffer::Storage;
use crate::buffer::pool::{Block, Claimant, Contents};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Wire;
use crate::region::Region;
use crate::sys::prefetch;
use crate::transport::shm::{Published, Staging};
use crate::wire::{Body, Signature};

/// What is left of the stamp's cache line.
const BESIDE_STAMP: usize = 32;

/// The place and length of an input, and then of an output. They go beside the stamp.
pub(crate) type LoanWords = [[u64; 2]; 2];
/// Marks the input's length in the loan of a plain call's copy.
pub(crate) const IS_COPY: u64 = 1 << 63;

/// What a peer published that we did not.
pub(crate) struct Disagreement {
    pub rank: usize,
    pub signature: Signature,
}

#[derive(Default)]
pub(crate) struct Slots {
    own: OnceCell<Block>,
    /// By local rank. The `'static` stands for the endpoint, which `Peers` keeps alive.
    all: OnceCell<Box<[Cell<Option<&'static Slot>>]>>,
    /// The last step that we published.
    step: Cell<u32>,
    /// How many local ranks, from 0 up, are known to have published it.
    seen: Cell<usize>,
    /// Where the next step's payload is.
    next_payload: Cell<u64>,
    /// The length of our payload, if inline but off the stamp's line. Peers' are probably alike.
    expected: Cell<usize>,
    /// Whether the next step has a loan.
    is_lending: Cell<bool>,
    is_parked: Cell<bool>,
    staging: RefCell<Staging>,
    /// A loan that peers read until they publish the step after this one.
    kept: RefCell<Option<(u32, Arc<Storage>)>>,
}

impl Slots {
    fn table(&self, peers: &Peers) -> &[Cell<Option<&'static Slot>>] {
        self.all.get_or_init(|| peers.members.local.iter().map(|_| Cell::new(None)).collect())
    }

    /// Notes where `rank` keeps its slot. False if no slot can be there.
    pub fn announced(&self, peers: &Peers, rank: usize, offset: u64) -> bool {
        let memory =
            peers.neighbour(rank).and_then(|neighbour| neighbour.memory(offset, size_of::<Slot>()));
        let slot =
            memory.map(|memory| memory.as_ptr().cast::<Slot>()).filter(|slot| slot.is_aligned());
        let (Some(slot), Some(local)) = (slot, peers.members.local_rank_of(rank)) else {
            return false;
        };
        self.is_parked.set(false);
        let entry = &self.table(peers)[local];
        // SAFETY: in bounds, aligned and mapped while the endpoint lives. Any bytes are a valid slot.
        entry.set(entry.get().or(Some(unsafe { &*slot })));
        true
    }

    #[cold]
    fn create(&self, peers: &Peers) -> Result<()> {
        let block =
            peers.endpoint.pool.allocate(size_of::<Slot>(), Contents::Zeros, Claimant::Library)?;
        let offset = self.own.get_or_init(|| block).offset();
        for member in &peers.members.local {
            if member.rank == peers.members.rank {
                self.announced(peers, member.rank, offset);
            } else {
                peers.send(member.rank, Body::Slot(offset), &[]);
            }
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn steps(&self) -> u32 {
        self.step.get()
    }

    pub fn exists(&self) -> bool {
        self.own.get().is_some()
    }

    #[inline]
    pub fn open(&self, peers: &Peers) -> Result<()> {
        if self.exists() { Ok(()) } else { self.create(peers) }
    }

    #[inline]
    fn find(&self, local: usize) -> Option<&Slot> {
        self.all.get()?[local].get()
    }

    #[inline]
    fn slot(&self, local: usize) -> &Slot {
        self.find(local).expect("a rank that has published has a slot")
    }

    #[inline]
    fn parity(&self) -> usize {
        self.step.get() as usize % 2
    }

    #[inline]
    fn next_step(&self) -> u32 {
        self.step.get().wrapping_add(1)
    }

    /// Our payload for the next step. The slots must be open.
    #[inline]
    pub fn payload(&self, peers: &Peers, bytes: usize) -> Result<Region> {
        let (parity, pool) = (1 - self.parity(), peers.endpoint.pool);
        // Peers spin on the stamp's line, so a payload that takes long to write keeps off it.
        let start = if bytes <= BESIDE_STAMP && !self.is_lending.get() { 0 } else { BESIDE_STAMP };
        let inline = inline(self.slot(peers.members.local_rank).half(self.next_step()));
        let payload = match inline.get(start..start + bytes) {
            Some(inline) => inline,
            None => self.staging.borrow_mut().payload(
                pool,
                parity,
                bytes,
                peers.members.local.len() - 1,
            )?,
        };
        self.expected.set(if start > 0 && start + bytes <= INLINE { bytes } else { 0 });
        self.next_payload.set(pool.offset_of(payload).unwrap_or(0));
        Ok(payload)
    }

    /// Makes our workspace the payload of every step from now on.
    pub fn open_workspace(&self, peers: &Peers, bytes: usize) -> Result<()> {
        let pool = peers.endpoint.pool;
        let workspace = self.staging.borrow_mut().workspace(pool, bytes)?;
        self.next_payload.set(pool.offset_of(workspace).unwrap_or(0));
        Ok(())
    }

    /// The first `bytes` of `local`'s workspace.
    #[inline]
    pub fn workspace(&self, peers: &Peers, local: usize, bytes: usize) -> Result<Region> {
        match local == peers.members.local_rank {
            true => self.staging.borrow_mut().workspace(peers.endpoint.pool, bytes),
            false => self.published(peers, local, bytes),
        }
    }

    /// Puts a loan in the next step, and clears our tile counts for it. The slots must be open.
    pub fn lend(&self, peers: &Peers, words: LoanWords) {
        inline(self.slot(peers.members.local_rank).half(self.next_step()))
            .slice(0..BESIDE_STAMP)
            .write(bytemuck::bytes_of(&words));
        self.is_lending.set(true);
        self.clear_tally(peers);
    }

    pub fn clear_tally(&self, peers: &Peers) {
        self.slot(peers.members.local_rank).clear_tally(self.next_step());
    }

    /// What `local` lent in the last step.
    pub fn loan(&self, local: usize) -> LoanWords {
        let inline = inline(self.slot(local).half(self.step.get()));
        inline.slice(0..BESIDE_STAMP).read(bytemuck::pod_read_unaligned)
    }

    #[inline]
    pub fn publish(&self, peers: &Peers, sequence: u64, signature: Signature) {
        self.step.set(self.next_step());
        self.seen.set(0);
        self.is_lending.set(false);
        let own = self.slot(peers.members.local_rank);
        own.publish(self.step.get(), sequence as u32, signature.0, self.next_payload.get());
        self.wake_if_last(peers, Published::now());
        self.staging.borrow_mut().prepare(1 - self.parity());
    }

    /// Only the last to arrive wakes the others. Of several that may be, one sees all the stamps.
    #[inline]
    fn wake_if_last(&self, peers: &Peers, published: Published) {
        let members = &*peers.members;
        let others = || (0..members.local.len()).filter(|&local| local != members.local_rank);
        // A rank whose slot we have not heard of may have arrived.
        if others().any(|local| self.find(local).is_some() && self.arrived(local).is_none()) {
            return;
        }
        for local in others() {
            let member = members.local[local];
            peers.endpoint.shm.neighbours()[member.position].notify(published);
            if self.arrived(local).is_some_and(|(half, _)| half.is_parked()) {
                peers.send(member.rank, Body::Slot(self.own.get().map_or(0, Block::offset)), &[]);
            }
        }
    }

    /// Asks for a frame when the step that we wait in is over. The caller must then look once more.
    pub fn park(&self, peers: &Peers) {
        if self.absent(peers).next().is_some() {
            self.slot(peers.members.local_rank).park(self.step.get());
            Published::now();
            self.is_parked.set(true);
        }
    }

    pub fn is_parked(&self) -> bool {
        self.is_parked.get()
    }

    /// The half of the last step, if `local` has published it.
    #[inline]
    fn arrived(&self, local: usize) -> Option<(&Half, u32)> {
        self.find(local)?.arrived(self.step.get())
    }

    /// Whether everyone has published the last step.
    #[inline]
    pub fn all_arrived(
        &self,
        peers: &Peers,
        sequence: u64,
        ours: Signature,
    ) -> Result<bool, Disagreement> {
        let members = &*peers.members;
        for local in self.seen.get()..members.local.len() {
            if local != members.local_rank {
                let Some((half, theirs)) = self.arrived(local) else { return Ok(false) };
                prefetch::for_reading(
                    inline(half).as_ptr().wrapping_add(BESIDE_STAMP),
                    self.expected.get(),
                );
                let signature = Signature(half.signature());
                if signature != ours || theirs != sequence as u32 {
                    return Err(Disagreement { rank: members.local[local].rank, signature });
                }
                peers.moved.set(true);
            }
            self.seen.set(local + 1);
        }
        self.expected.set(0);
        self.is_parked.set(false);
        Ok(true)
    }

    /// The ranks that have not published our last step.
    pub fn absent<'a>(&'a self, peers: &'a Peers) -> impl Iterator<Item = usize> + 'a {
        let local = &peers.members.local;
        let unseen = if self.exists() { self.seen.get()..local.len() } else { 0..0 };
        unseen.filter(|&at| self.arrived(at).is_none()).map(|at| local[at].rank)
    }

    /// Whether our last step waits only for ranks on other cores than `core`, while some rank on that
    /// one waits for them too.
    #[inline]
    pub fn is_held_up_elsewhere(&self, peers: &Peers, core: Option<u32>) -> bool {
        let (members, neighbours) = (&*peers.members, peers.endpoint.shm.neighbours());
        let shares_core = |&local: &usize| {
            local != members.local_rank
                && core.is_some()
                && neighbours[members.local[local].position].core() == core
        };
        let mut mates = (0..members.local.len()).filter(shares_core).peekable();
        self.absent(peers).next().is_some()
            && mates.peek().is_some()
            && mates.all(|local| self.arrived(local).is_some())
    }

    /// The payload that `local` published in the last step.
    #[inline]
    pub fn published(&self, peers: &Peers, local: usize, bytes: usize) -> Result<Region> {
        let half = self.slot(local).half(self.step.get());
        let member = peers.members.local[local];
        let neighbour = &peers.endpoint.shm.neighbours()[member.position];
        neighbour.memory(half.payload(), bytes).ok_or_else(|| out_of_bounds(member.rank))
    }

    #[inline]
    pub fn claim(&self, owner: usize, tiles: usize) -> Option<usize> {
        self.slot(owner).claim(self.step.get(), tiles)
    }

    /// Returns how many of `owner`'s tiles are now reported.
    #[inline]
    pub fn report(&self, owner: usize) -> usize {
        self.slot(owner).report(self.step.get())
    }

    #[inline]
    pub fn reported(&self, owner: usize) -> usize {
        self.slot(owner).reported(self.step.get())
    }

    pub fn keep(&self, lent: Arc<Storage>) {
        self.kept.replace(Some((self.step.get(), lent)));
    }

    /// Says that we have read all we will of the last step, which everyone has published.
    #[inline]
    pub fn done_reading(&self, peers: &Peers) {
        if let Some(own) = self.find(peers.members.local_rank) {
            own.done_reading(self.step.get());
        }
        self.kept.borrow_mut().take_if(|(step, _)| *step != self.step.get());
    }

    /// Whether `local` has ended the call that our last step belongs to.
    pub fn has_read(&self, local: usize) -> bool {
        self.find(local).is_some_and(|slot| slot.has_read(self.step.get()))
    }

    /// Between collectives: returns what we hold to the pool if nobody reads it. True if none is left.
    pub fn trim(&self, peers: &Peers) -> bool {
        let (mut staging, mut kept) = (self.staging.borrow_mut(), self.kept.borrow_mut());
        if staging.is_empty() && kept.is_none() {
            return true;
        }
        let is_unread = (0..peers.members.local.len()).all(|local| self.has_read(local));
        if is_unread {
            (*staging, *kept) = Default::default();
        }
        is_unread
    }
}

#[inline]
fn inline(half: &Half) -> Region {
    // SAFETY: by S one side at a time uses these bytes, and they outlive the collective.
    unsafe { Region::new(half.inline()) }
}

#[cold]
pub(crate) fn out_of_bounds(rank: usize) -> Error {
    let cause = format!("rank {rank} pointed outside its shared memory");
    Error::new(ErrorKind::Protocol, cause).blaming(rank)
}
