//! Simulated messages: matching, delay and delivery.

use super::clock::{Clock, Event, Timing};
use super::memory::Arena;
use crate::error::{Error, ErrorKind, Result};
use crate::region::Region;
use crate::wire::Signature;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Send,
    Recv,
}

/// A send or a receive.
pub(super) struct Post {
    pub direction: Direction,
    pub rank: usize,
    pub peer: usize,
    pub data: Region,
    pub signature: Signature,
}

struct Transfer {
    post: Post,
    /// How many its rank had posted before.
    ordinal: u64,
    result: Option<Result<()>>,
    watched: bool,
    awaited: bool,
}

/// A send and its receive, by their numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Message {
    send: usize,
    recv: usize,
    pub seniority: u64,
}

/// A delivered message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Traffic {
    pub from: usize,
    pub to: usize,
    pub bytes: usize,
}

#[derive(Clone, Default)]
struct Port {
    posted: u64,
    /// This rank's transfers that await their other halves, oldest first.
    unmatched: Vec<usize>,
    sending_until: u64,
    receiving_until: u64,
}

pub(super) struct Network {
    buffers: Option<Arena>,
    transfers: Vec<Transfer>,
    ports: Vec<Port>,
    pub traffic: Vec<Traffic>,
}

impl Network {
    pub fn new(ranks: usize, buffered: bool) -> Self {
        let (buffers, ports) = (buffered.then(Arena::default), vec![Port::default(); ranks]);
        Self { buffers, transfers: Vec::new(), ports, traffic: Vec::new() }
    }

    /// Starts a transfer, and returns its number.
    pub fn post(&mut self, mut post: Post, clock: &mut Clock) -> usize {
        let Post { direction, rank, peer, data, .. } = post;
        let id = self.transfers.len();
        assert_ne!(rank, peer, "a rank sends itself no messages");
        let mut result = None;
        if let (Direction::Send, Some(buffers)) = (direction, &mut self.buffers) {
            post.data = buffers.allocate(data.len());
            post.data.copy_from(data);
            result = Some(Ok(()));
        }
        let ordinal = self.ports[rank].posted;
        self.ports[rank].posted += 1;
        self.transfers.push(Transfer { post, ordinal, result, watched: false, awaited: false });

        let position = self.ports[peer].unmatched.iter().position(|&other| {
            let other = &self.transfers[other].post;
            other.peer == rank && other.direction != direction
        });
        match position {
            None => self.ports[rank].unmatched.push(id),
            Some(position) => {
                let other = self.ports[peer].unmatched.remove(position);
                let (send, recv) =
                    if direction == Direction::Send { (id, other) } else { (other, id) };
                let seniority = ordinal + self.transfers[other].ordinal;
                self.launch(Message { send, recv, seniority }, clock);
            }
        }
        id
    }

    fn launch(&mut self, message: Message, clock: &mut Clock) {
        match clock.timing {
            Timing::Modelled { .. } => clock.schedule(clock.now(), Event::Depart(message)),
            Timing::Erratic => {
                let arrival = clock.now() + clock.time_to_send(0);
                clock.schedule(arrival, Event::Arrive(message));
            }
        }
    }

    /// As in the cost model, a rank sends one message at a time and receives one at a time.
    pub fn depart(&mut self, message: Message, clock: &mut Clock) {
        let Post { rank: from, peer: to, data, .. } = self.transfers[message.send].post;
        let free = self.ports[from].sending_until.max(self.ports[to].receiving_until);
        if free > clock.now() {
            return clock.schedule(free, Event::Depart(message));
        }
        let arrival = clock.now() + clock.time_to_send(data.len());
        (self.ports[from].sending_until, self.ports[to].receiving_until) = (arrival, arrival);
        clock.schedule(arrival, Event::Arrive(message));
    }

    pub fn arrive(&mut self, message: Message, clock: &mut Clock) {
        let (send, recv) = (&self.transfers[message.send].post, &self.transfers[message.recv].post);
        let (from, to, bytes) = (send.rank, recv.rank, send.data.len());
        let result = if send.signature != recv.signature {
            Err(mismatch(from, send.signature, recv.signature))
        } else if bytes != recv.data.len() {
            let cause = format!("rank {from} sent {bytes} bytes, not {}", recv.data.len());
            Err(Error::new(ErrorKind::Mismatch, cause))
        } else {
            recv.data.copy_from(send.data);
            Ok(())
        };
        self.traffic.push(Traffic { from, to, bytes });
        for (id, result) in [(message.send, Ok(())), (message.recv, result)] {
            let transfer = &mut self.transfers[id];
            transfer.result = Some(result);
            if transfer.watched {
                clock.wake(transfer.post.rank);
            }
        }
    }

    /// The transfer's result, or else its rank is woken when there is one.
    pub fn poll(&mut self, id: usize) -> Option<Result<()>> {
        let transfer = &mut self.transfers[id];
        (transfer.awaited, transfer.watched) =
            (transfer.result.is_some(), transfer.result.is_none());
        transfer.result.clone()
    }

    pub fn describe(&self, id: usize) -> String {
        let Post { direction, peer, data, .. } = self.transfers[id].post;
        match direction {
            Direction::Send => format!("a send of {} bytes to rank {peer}", data.len()),
            Direction::Recv => format!("a receive of {} bytes from rank {peer}", data.len()),
        }
    }

    pub fn leftover(&self) -> Option<String> {
        let unmatched = self.ports.iter().find_map(|port| port.unmatched.first().copied());
        let id = unmatched.or(self.transfers.iter().position(|transfer| !transfer.awaited))?;
        Some(format!("{} on rank {}", self.describe(id), self.transfers[id].post.rank))
    }
}

pub(super) fn mismatch(peer: usize, theirs: Signature, ours: Signature) -> Error {
    Error::new(ErrorKind::Mismatch, format!("rank {peer} called {theirs}, not {ours}"))
}
