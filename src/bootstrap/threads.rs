//! How ranks that are threads of one process meet.

use async_trait::async_trait;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::star::failure;
use super::{Bootstrap, Entrance, Meeting, address, placement};
use crate::config::{Config, Secret};
use crate::error::{Error, ErrorKind, Result};
use crate::topology::Incarnation;
use crate::transport::net;
use crate::transport::shm::Card;
use crate::wire::MAX_RANKS;

/// One meeting for each of `size` threads, in rank order.
pub(crate) fn meet_in_process(
    size: usize,
    entrance: Option<Entrance>,
    config: &Config,
) -> Result<Vec<Meeting>> {
    if !(1..=MAX_RANKS).contains(&size) {
        let cause = format!("a job has from 1 to {MAX_RANKS} ranks, not {size}");
        return Err(Error::new(ErrorKind::InvalidArgument, cause));
    }
    if size > 1 {
        // Each rank holds every card, and a test binary runs any number of such jobs at once.
        crate::sys::descriptors::lift_limit();
    }
    let hosts = placement::place(&vec![(); size], config)?;
    let on_network = if placement::needs_network(&hosts) { size } else { 0 };
    let bound = (0..on_network).map(|_| address::bind(address::LOOPBACK, config));
    let (sockets, addresses): (Vec<_>, Vec<_>) = bound.collect::<Result<_>>()?;
    let (mut sockets, secret) = (sockets.into_iter(), Secret::generate());

    let (senders, receivers): (Vec<_>, Vec<_>) = (0..size).map(|_| unbounded_channel()).unzip();
    let meeting = |(rank, incoming)| {
        let neighbours = placement::neighbours(&hosts, rank).into_iter();
        let outgoing = neighbours.map(|other| (other, senders[other].clone())).collect();
        let setup = || net::Setup::new(rank, addresses.clone(), secret.clone(), config);
        let network = sockets.next().map(|sockets| (setup(), sockets));
        let neighbours = Box::new(Mailboxes { rank, incoming, outgoing });
        Meeting {
            rank,
            hosts: hosts.clone(),
            processes: (0..size).map(Incarnation::founder).collect(),
            generation: 0,
            entrance: entrance.clone(),
            network,
            neighbours: Some(neighbours),
        }
    };
    Ok(receivers.into_iter().enumerate().map(meeting).collect())
}

struct Mailboxes {
    rank: usize,
    incoming: UnboundedReceiver<(usize, Card)>,
    /// To each rank of the host, ascending, this one included.
    outgoing: Vec<(usize, UnboundedSender<(usize, Card)>)>,
}

#[async_trait]
impl Bootstrap for Mailboxes {
    async fn exchange(mut self: Box<Self>, own: Card) -> Result<Vec<Card>> {
        let mut cards = Vec::new();
        for (neighbour, mailbox) in self.outgoing.drain(..) {
            let copy = duplicate(&own).map_err(|error| Error::io("share memory", error))?;
            // A neighbour that is gone sends no card either, which is reported below.
            let _ = mailbox.send((self.rank, copy));
            cards.push((neighbour, None));
        }
        // The mailbox closes once every neighbour has sent its card or dropped its meeting.
        while let Some((sender, card)) = self.incoming.recv().await {
            let place = cards.partition_point(|&(rank, _)| rank < sender);
            cards[place].1 = Some(card);
        }
        let gave_up = |rank| failure(format!("rank {rank} gave up during start-up")).blaming(rank);
        cards.into_iter().map(|(rank, card)| card.ok_or_else(|| gave_up(rank))).collect()
    }
}

fn duplicate(card: &Card) -> std::io::Result<Card> {
    Ok(Card {
        segment: card.segment.try_clone()?,
        doorbell: card.doorbell.try_clone()?,
        inbox: card.inbox,
        pid: std::process::id(),
    })
}
