//! Swapping cards among the processes of one host, through the lowest rank.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use async_trait::async_trait;

use super::Bootstrap;
use super::socket::MAX_DESCRIPTORS;
use super::star::{Deadline, Hub, Spoke, Star, failure};
use crate::error::{Error, Result};
use crate::sys::socket::peer_of;
use crate::transport::shm::Card;

pub(super) const DESCRIPTORS_PER_CARD: usize = 2;
const CARDS_PER_MESSAGE: usize = MAX_DESCRIPTORS / DESCRIPTORS_PER_CARD;

/// Linux counts a user's descriptors in flight against the sender's limit, often 1,024.
const MAX_IN_FLIGHT: usize = 512;

pub(super) struct Neighbours {
    pub star: Star,
    /// How many ranks share the host, this one included.
    pub count: usize,
}

#[async_trait]
impl Bootstrap for Neighbours {
    async fn exchange(self: Box<Self>, own: Card) -> Result<Vec<Card>> {
        // A rank that came just in time still gets to finish.
        let renew = |deadline: &mut Deadline| *deadline = Deadline::after(deadline.allowed);
        match self.star {
            Star::Hub(mut hub) => {
                renew(&mut hub.deadline);
                let outcome = collect_and_deal(&mut hub, own).await;
                hub.share_failure(outcome).await
            }
            Star::Spoke(mut spoke) => {
                renew(&mut spoke.deadline);
                trade(&mut spoke, own, self.count).await
            }
        }
    }
}

async fn collect_and_deal(hub: &mut Hub, own: Card) -> Result<Vec<Card>> {
    let spokes = hub.spokes();
    let inboxes = hub.gather(own.inbox).await?;
    let mut descriptors = vec![own.segment, own.doorbell];
    descriptors.extend(spokes.iter().flat_map(|&rank| hub.take_descriptors(rank)));
    let cards = assemble(&inboxes, descriptors)?;

    let at_once = (MAX_IN_FLIGHT / (DESCRIPTORS_PER_CARD * cards.len())).max(1);
    for group in spokes.chunks(at_once) {
        for &rank in group {
            for batch in cards.chunks(CARDS_PER_MESSAGE) {
                let inboxes: Vec<_> = batch.iter().map(|card| card.inbox).collect();
                let descriptors: Vec<_> = batch.iter().flat_map(descriptors_of).collect();
                hub.send(rank, &inboxes, &descriptors).await?;
            }
        }
        for &rank in group {
            hub.acknowledgement(rank).await?;
        }
    }
    Ok(cards)
}

async fn trade(spoke: &mut Spoke, own: Card, count: usize) -> Result<Vec<Card>> {
    spoke.send(&own.inbox, &descriptors_of(&own)).await?;
    let mut inboxes = Vec::new();
    while inboxes.len() < count {
        inboxes.extend(spoke.receive::<Vec<u64>>().await?);
    }
    spoke.send(&(), &[]).await?;
    assemble(&inboxes, spoke.take_descriptors())
}

fn descriptors_of(card: &Card) -> [BorrowedFd<'_>; DESCRIPTORS_PER_CARD] {
    [card.segment.as_fd(), card.doorbell.as_fd()]
}

fn assemble(inboxes: &[u64], descriptors: Vec<OwnedFd>) -> Result<Vec<Card>> {
    let mut descriptors = descriptors.into_iter();
    let mut next =
        || descriptors.next().ok_or_else(|| failure("a rank's shared memory is missing"));
    let card = |&inbox| {
        let (segment, doorbell) = (next()?, next()?);
        // A socket pair remembers its maker, and the kernel numbers that process for whoever
        // asks. A number passed on by the hub would be wrong in another pid namespace.
        let maker = peer_of(doorbell.as_fd()).map_err(|e| Error::io("identify a rank", e))?;
        Ok(Card { segment, doorbell, inbox, pid: maker.process })
    };
    inboxes.iter().map(card).collect()
}
