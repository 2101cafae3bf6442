//! The collective that makes a window.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};

use super::RawWindow;
use crate::actor::{Actor, Peers, Services, Session};
use crate::buffer::Buffer;
use crate::buffer::pool::{Block, Claimant, Contents};
use crate::collective::{Algorithm, Call};
use crate::comm::{Communicator, Request};
use crate::element::ElementType;
use crate::error::{Error, ErrorKind, Result};
use crate::window::parts::{Near, Part, Parts};
use crate::window::protocol::{Steward, offence};
use crate::wire::{Kind, ServiceId};

/// Where in its segment a rank has its block, and how many bytes of data that holds.
type Card = [u64; 2];

impl RawWindow {
    /// Gives this rank a part of `len` zeroed elements. All positions and lengths count those.
    pub fn allocate<T>(
        comm: &Communicator,
        element: ElementType,
        len: usize,
        wrap: impl FnOnce(Arc<Self>) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |kept: &mut Option<Arc<Block>>| {
            let too_long = || {
                let cause = format!("no memory for {len} elements of {} bytes", element.size);
                Error::new(ErrorKind::Limit, cause)
            };
            let bytes = len.checked_mul(element.size).ok_or_else(too_long)?;
            let Actor { endpoint, members, .. } = &*comm.actor;
            let block_len = Near::block_len(bytes, members.local.len()).ok_or_else(too_long)?;
            let block = endpoint.pool.allocate(block_len, Contents::Zeros, Claimant::User)?;
            // If the call fails, a peer may know of the block already, so the ticket keeps it too.
            let block = kept.insert(Arc::new(block)).clone();
            Ok(move |session| Self::assemble(session, element, block, bytes))
        };
        let thread = comm.progress_thread();
        comm.start_script("win_allocate", None, describe, move |_, window: Arc<Self>| {
            window.comm.actor.assign(thread);
            Ok(wrap(window))
        })
    }

    async fn assemble(
        session: Session,
        element: ElementType,
        block: Arc<Block>,
        bytes: usize,
    ) -> Result<(Arc<Self>, Algorithm)> {
        // First, so that ranks whose types differ fail before any of them has a window.
        let meeting = Call { element, ..Call::barrier() };
        session.run(Kind::WinAllocate, &meeting).await?;
        let cards = exchange(&session, [block.offset(), bytes as u64]).await?;

        let peers = session.peers();
        let parts = cards.iter().enumerate().map(|(rank, &card)| find_part(peers, rank, card));
        let parts = Parts::new(parts.collect::<Result<_>>()?);
        let mut services = Services::default();
        services.get(ServiceId::WINDOW, || Steward::new(parts.clone(), block, &peers.members));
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

fn find_part(peers: &Peers, rank: usize, [offset, len]: Card) -> Result<Part> {
    let (len, local_ranks) = (len as usize, peers.members.local.len());
    let near = peers.neighbour(rank).map(|neighbour| {
        Near::block_len(len, local_ranks)
            .and_then(|block_len| neighbour.memory(offset, block_len))
            // SAFETY: this is the block that `rank` keeps as invariant W says.
            .and_then(|block| unsafe { Near::new(block, local_ranks) })
            .ok_or_else(|| offence(rank, "pointed outside its shared memory"))
    });
    Ok(Part { len, near: near.transpose()?, loss: OnceLock::new() })
}
