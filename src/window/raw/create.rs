//! The collective that makes a window.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};

use super::RawWindow;
use crate::actor::{Actor, Peers, Services, Session};
use crate::buffer::Buffer;
use crate::buffer::pool::{Block, Claimant, Contents};
use crate::collective::{Algorithm, Call};
use crate::comm::{Communicator, Request};
use crate::element::ElementType;
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::window::memory::WORD;
use crate::window::parts::{Near, Part, Parts, Private};
use crate::window::protocol::{Steward, offence};
use crate::wire::{Kind, ServiceId};

/// What a rank brings as its part.
pub(crate) enum Backing {
    /// So many elements.
    Zeros(usize),
    /// Bytes and their owner. They are copied, unless they are whole words of shared memory.
    Owned(Region, Box<dyn Send + Sync>),
    /// Bytes anywhere, which stay valid until they are detached or all ranks have freed the window.
    #[cfg(feature = "abi")]
    Lent(Region),
    /// Whatever is attached later, at its address.
    #[cfg(feature = "abi")]
    Dynamic,
}

/// What the others need to know of a rank's part. Places are offsets in its segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    header: usize,
    /// An address, if the part is private.
    data: usize,
    len: usize,
    is_private: usize,
}

/// The header with any data that follows it, and the owner of any other.
type Holding = (Block, Option<Box<dyn Send + Sync>>);

/// No address is this high, and nothing that is added to it overflows.
const ALL_ADDRESSES: usize = 1 << 62;

impl Backing {
    fn prepare(self, actor: &Actor, element: ElementType) -> Result<(Card, Holding)> {
        let (pool, header_len) = (actor.endpoint.pool, Near::header_len(actor.members.local.len()));
        let allocate = |len: usize| {
            let size = header_len.saturating_add(len);
            let block = pool.allocate(
                size.saturating_add(size.wrapping_neg() % WORD),
                Contents::Zeros,
                Claimant::User,
            )?;
            let header = block.offset() as usize;
            Ok::<_, Error>((Card { header, data: header + header_len, len, is_private: 0 }, block))
        };
        let elsewhere = |data, len, is_private: bool, owner| {
            let (card, block) = allocate(0)?;
            Ok((Card { data, len, is_private: is_private.into(), ..card }, (block, owner)))
        };
        match self {
            Self::Zeros(len) => {
                let (card, block) = allocate(len.checked_mul(element.size).ok_or_else(|| {
                    let cause = format!("no memory for {len} elements of {} bytes", element.size);
                    Error::new(ErrorKind::Limit, cause)
                })?)?;
                Ok((card, (block, None)))
            }
            Self::Owned(bytes, owner) => match pool.offset_of(bytes) {
                // A word at the edge could be shared with another buffer.
                Some(offset) if (offset as usize | bytes.len()).is_multiple_of(WORD) => {
                    elsewhere(offset as usize, bytes.len(), false, Some(owner))
                }
                _ => {
                    let (card, block) = allocate(bytes.len())?;
                    block.region().slice(header_len..header_len + bytes.len()).copy_from(bytes);
                    Ok((card, (block, None)))
                }
            },
            #[cfg(feature = "abi")]
            Self::Lent(bytes) => match pool.offset_of(bytes) {
                Some(offset) => elsewhere(offset as usize, bytes.len(), false, None),
                None => elsewhere(bytes.as_ptr().expose_provenance(), bytes.len(), true, None),
            },
            #[cfg(feature = "abi")]
            Self::Dynamic => elsewhere(0, ALL_ADDRESSES, true, None),
        }
    }
}

impl RawWindow {
    /// All positions and lengths count the elements.
    pub fn create<T>(
        comm: &Communicator,
        operation: &'static str,
        element: ElementType,
        backing: Backing,
        wrap: impl FnOnce(Arc<Self>) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |kept: &mut Option<Arc<Holding>>| {
            let (card, holding) = backing.prepare(&comm.actor, element)?;
            // If the call fails, a peer may know of the memory already, so the ticket keeps it too.
            let holding = kept.insert(Arc::new(holding)).clone();
            Ok(move |session| Self::assemble(session, element, holding, card))
        };
        let thread = comm.progress_thread();
        comm.start_script(operation, None, describe, move |_, window: Arc<Self>| {
            window.comm.actor.assign(thread);
            Ok(wrap(window))
        })
    }

    async fn assemble(
        session: Session,
        element: ElementType,
        holding: Arc<Holding>,
        own: Card,
    ) -> Result<(Arc<Self>, Algorithm)> {
        // First, so that ranks whose types differ fail before any of them has a window.
        let meeting = Call { element, ..Call::barrier() };
        session.run(Kind::WinAllocate, &meeting).await?;
        let cards = exchange(&session, own).await?;

        let peers = session.peers();
        let parts = cards.iter().enumerate().map(|(rank, &card)| find_part(peers, rank, card));
        let private = (own.is_private != 0).then(|| {
            let (block, local_ranks) = (holding.0.region(), peers.members.local.len());
            // SAFETY: it is this rank's header, which the steward keeps.
            let header = unsafe { Near::new(block, block.slice(0..0), local_ranks) }
                .expect("a block is aligned");
            let whole = (own.data != 0).then_some((own.data, own.data + own.len));
            Private { header, attached: Mutex::new(whole.into_iter().collect()) }
        });
        let parts = Parts::new(parts.collect::<Result<_>>()?, private);
        let mut services = Services::default();
        services.get(ServiceId::WINDOW, || Steward::new(parts.clone(), holding, &peers.members));
        let (members, context) = (peers.members.clone(), session.new_context());
        let actor = Actor::open_hosting(&peers.endpoint, members, context, context, services);
        session.set_name(&actor, Kind::WinAllocate);
        let comm = Communicator::heading(actor, None);
        let near = peers.members.local.iter().filter_map(|member| peers.neighbour(member.rank));
        let (_leases, locks) = (near.filter_map(|it| it.lease()).collect(), AtomicU64::new(0));
        let window = Arc::new(Self { comm, parts, unit: element.size, locks, _leases });
        Ok((window, session.run(Kind::WinAllocate, &meeting).await?))
    }
}

async fn exchange(session: &Session, own: Card) -> Result<Buffer<Card>> {
    let mut own = Buffer::from(&[own][..]);
    let mut all = Buffer::for_overwrite(session.peers().members.size())?;
    // SAFETY: neither is looked at until the call has ended well.
    let (input, output) = unsafe { (session.lend(&mut own), session.lend(&mut all)) };
    let call = Call::new(Kind::Allgather, ElementType::of::<u64>(), input, output);
    session.run(Kind::WinAllocate, &call).await.map(|_| all)
}

fn find_part(
    peers: &Peers,
    rank: usize,
    Card { header, data, len, is_private }: Card,
) -> Result<Part> {
    let (local_ranks, outside) =
        (peers.members.local.len(), || offence(rank, "pointed outside its memory"));
    if data.max(len) > ALL_ADDRESSES {
        return Err(outside());
    }
    let start = if is_private == 0 { data % WORD } else { data };
    let near = peers.neighbour(rank).filter(|_| is_private == 0).map(|neighbour| {
        let header = neighbour.memory(header as u64, Near::header_len(local_ranks));
        let data = neighbour.memory((data - start) as u64, (start + len).next_multiple_of(WORD));
        // SAFETY: these are what `rank` keeps as invariant W says.
        header
            .zip(data)
            .and_then(|(header, data)| unsafe { Near::new(header, data, local_ranks) })
            .ok_or_else(outside)
    });
    Ok(Part { len, start, near: near.transpose()?, loss: OnceLock::new() })
}
