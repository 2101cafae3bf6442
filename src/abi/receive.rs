//! Receives with MPI's rules: one can be cancelled, and one that is too short consumes its message.
//!
//! Messages travel untyped, since the standard lets many datatypes describe the same one.

use std::ffi::c_int;

use super::argument::natural;
use super::comm::CommObject;
use super::constants::{ANY_SOURCE, ANY_TAG};
use super::datatype::Items;
use super::failure::{Class, Failure, Result};
use super::loan::{Loan, unbroken};
use super::status::Status;
use crate::actor::{Command, Outcome};
use crate::comm::{Communicator, Request};
use crate::element::{ElementType, TypeCode};
use crate::error::ErrorKind;
use crate::protocol::{Claim, Delivery, Envelope, Pattern, Receive, Target};

/// How an operation ended. It has a status even if it failed.
pub type Ending = (Status, Result);

/// Which message a receive is for.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub pattern: Pattern,
    claim: Option<Claim>,
    /// The core's rank for the source that C calls 0.
    first_peer: usize,
}

/// What becomes of a receive whose senders finalize, or free the communicator.
#[derive(Clone, Copy, PartialEq)]
pub enum IfDeserted {
    Fail,
    /// The program can still cancel it, or send to itself.
    Stay,
}

impl Wanted {
    /// `None` for a receive from `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(comm: &CommObject, source: c_int, tag: c_int) -> Result<Option<Self>> {
        let tag = (tag != ANY_TAG).then(|| natural(tag, Class::Tag, "the tag")).transpose()?;
        let source = if source == ANY_SOURCE { Some(None) } else { comm.peer(source)?.map(Some) };
        let (tag, first_peer) = (tag.map(|tag| tag as u64), comm.peers.start);
        Ok(source.map(|source| Self { pattern: Pattern { source, tag }, claim: None, first_peer }))
    }

    pub fn claimed(comm: &CommObject, envelope: &Envelope) -> Self {
        let pattern = Pattern { source: Some(envelope.source), tag: Some(envelope.tag()) };
        Self { pattern, claim: Some(Claim(envelope.arrival)), first_peer: comm.peers.start }
    }

    /// Receives the message within this call, if that can be done.
    #[inline(always)]
    pub fn catch(self, comm: &Communicator, into: Items) -> Option<Status> {
        let (source, room) =
            (self.pattern.source.filter(|_| self.claim.is_none())?, unbroken(&[into])?);
        let mut take = |bytes: &[u8]| room.get(0..bytes.len()).map(|it| it.write(bytes)).is_some();
        let caught = comm.actor.try_receive(source, self.pattern.tag, TypeCode::UNTYPED, &mut take);
        caught.map(|envelope| Status::of(&envelope, self.first_peer))
    }

    /// The request yields no envelope if it is withdrawn.
    #[inline(always)]
    pub fn post(
        self,
        comm: &Communicator,
        target: Target,
        loan: Loan,
    ) -> Request<Option<Envelope>> {
        let Self { pattern, claim, .. } = self;
        let command = |_: &mut Loan, ticket| {
            let (id, element) = (comm.actor.next_receive_id(), ElementType::UNTYPED);
            let receive = Receive { id, pattern, element, target, ticket };
            match claim {
                None => Command::Receive(receive),
                Some(claim) => Command::ReceiveClaimed(claim, receive),
            }
        };
        Request::start(&comm.actor, "recv", loan, command, |loan, outcome| {
            Ok(match outcome {
                Outcome::Message(Delivery::Received(receipt)) => {
                    loan.settle_first(receipt.envelope.len);
                    Some(receipt.envelope)
                }
                Outcome::Message(Delivery::Probed(envelope) | Delivery::Claimed(envelope)) => {
                    Some(envelope)
                }
                _ => None,
            })
        })
    }

    /// Probes for or claims a message, and waits for one.
    pub fn await_envelope(
        self,
        comm: &Communicator,
        target: Target,
        deserted: IfDeserted,
    ) -> Result<Envelope> {
        loop {
            match self.post(comm, target, Loan::default()).wait() {
                Ok(envelope) => return Ok(envelope.expect("nobody can withdraw it")),
                // Only this rank's other threads are left to send, as they do to end a listener.
                Err(error)
                    if error.kind() == ErrorKind::PeerLeft && deserted == IfDeserted::Stay =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Probes for or claims a message that is here already.
    pub fn look(self, comm: &Communicator, target: Target) -> Result<Option<Envelope>> {
        let mut request = self.post(comm, target, Loan::default());
        if !request.test() {
            request.withdraw();
        }
        match request.wait() {
            // A rank may finalize while others still poll.
            Err(error) if error.kind() == ErrorKind::PeerLeft => Ok(None),
            result => Ok(result?),
        }
    }
}

/// A receive that has started.
pub struct Reception {
    pub request: Request<Option<Envelope>>,
    first_peer: usize,
    /// In bytes.
    capacity: usize,
}

impl Reception {
    #[inline(always)]
    pub fn start(
        comm: &Communicator,
        wanted: Wanted,
        into: Items,
        deserted: IfDeserted,
    ) -> Result<Self> {
        let mut loan = Loan::default();
        let room = loan.output(&[into])?;
        let target = Target::AtMost { room, is_patient: deserted == IfDeserted::Stay };
        let request = wanted.post(comm, target, loan);
        Ok(Self { request, first_peer: wanted.first_peer, capacity: room.len() })
    }

    #[inline(always)]
    pub fn wait(self) -> Ending {
        let Self { request, first_peer, capacity } = self;
        match request.wait() {
            Ok(Some(envelope)) if envelope.len <= capacity => {
                (Status::of(&envelope, first_peer), Ok(()))
            }
            Ok(Some(envelope)) => {
                let status = Status::of(&envelope, first_peer);
                (status.with_bytes(0), Err(truncated(status, capacity)))
            }
            Ok(None) => (Status::CANCELLED, Ok(())),
            Err(error) => (Status::EMPTY, Err(error.into())),
        }
    }
}

#[cold]
fn truncated(status @ Status { source, tag, .. }: Status, capacity: usize) -> Failure {
    Class::Truncate.because(format!(
        "the message from rank {source} with tag {tag} has {} bytes, but the buffer holds {capacity}",
        status.bytes()
    ))
}
