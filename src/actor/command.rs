//! What can be asked of an actor.

use std::sync::Arc;

use super::service::ServiceCall;
use super::{Job, Ticket};
use crate::error::{Error, ErrorKind};
use crate::protocol::{Claim, Pattern, Recall, Receipt, Receive, ReceiveId, Send};
use crate::sys::memory::Lease;
use crate::wire::Body;

pub(crate) enum Command {
    Collective(Job, Ticket),
    Send(Send, Ticket),
    Receive(Receive<Ticket>),
    /// Receives a message that a matched probe set aside.
    ReceiveClaimed(Claim, Receive<Ticket>),
    Unclaim(Claim),
    /// Puts back a message that was received within its call.
    Return(Receipt),
    /// Ends at once: with the envelope of the first waiting message that matches, or with `Done`.
    Peek(Pattern, Ticket),
    Recall(ReceiveId, Recall, Ticket),
    /// The call is told whether the communicator is still usable.
    ServiceCall(ServiceCall, Ticket),
    /// Fails everything on this communicator, on every rank.
    Poison(Error),
    /// A frame from this world rank.
    Frame(usize, Body, Box<[u8]>),
    /// Nothing more will come from this world rank.
    PeerGone(usize, Departure),
    /// Its process has ended, and its memory goes once no actor holds the lease.
    PeerEnded(usize, Option<Arc<Lease>>),
    Close(Closure),
}

#[derive(Clone, Debug)]
pub(crate) enum Departure {
    /// It dropped this communicator.
    Closed,
    /// It said goodbye.
    Left,
    Failed(Error),
}

impl Departure {
    /// Whether the rank was only cut off, and so may still write to memory that it was lent.
    pub fn leaves_it_alive(&self) -> bool {
        matches!(self, Self::Failed(why) if matches!(why.kind(), ErrorKind::Protocol | ErrorKind::Evicted))
    }
}

/// Why an actor is to close, from gentle to abrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Closure {
    /// Its handles are gone. Whatever was started runs to its end.
    Dropped,
    /// Likewise, but receives that have no message are withdrawn.
    Finalizing,
    /// Everything ends now, and shared memory is not touched again.
    Stopped,
}
