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
use crate::error::{Error, ErrorKind};
use crate::protocol::{Claim, Delivery, Envelope, Pattern, Receive, Target};

/// How an operation ended. It has a status even if it failed.
pub type Ending = (Status, Result);

/// Which message a receive is for.
#[derive(Clone, Copy)]
pub struct Wanted {
    pattern: Pattern,
    claim: Option<Claim>,
}

impl Wanted {
    /// `None` for a receive from `MPI_PROC_NULL`.
    #[inline(always)]
    pub fn new(comm: &CommObject, source: c_int, tag: c_int) -> Result<Option<Self>> {
        let tag = (tag != ANY_TAG).then(|| natural(tag, Class::Tag, "the tag")).transpose()?;
        let source = if source == ANY_SOURCE { Some(None) } else { comm.peer(source)?.map(Some) };
        let tag = tag.map(|tag| tag as u64);
        Ok(source.map(|source| Self { pattern: Pattern { source, tag }, claim: None }))
    }

    pub fn claimed(envelope: &Envelope) -> Self {
        let pattern = Pattern { source: Some(envelope.source), tag: Some(envelope.tag()) };
        Self { pattern, claim: Some(Claim(envelope.arrival)) }
    }

    /// Receives the message within this call, if that can be done.
    #[inline(always)]
    pub fn catch(self, comm: &Communicator, into: Items) -> Option<Status> {
        let (source, room) = (self.pattern.source?, unbroken(&[into])?);
        let mut take = |bytes: &[u8]| room.get(0..bytes.len()).map(|it| it.write(bytes)).is_some();
        let caught = comm.actor.try_receive(source, self.pattern.tag, TypeCode::UNTYPED, &mut take);
        caught.as_ref().map(Status::of)
    }

    /// The request yields no envelope if it is withdrawn, or if the target is to discard.
    #[inline(always)]
    pub fn post(
        self,
        comm: &Communicator,
        target: Target,
        loan: Loan,
    ) -> Request<Option<Envelope>> {
        let Self { pattern, claim } = self;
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
    pattern: Pattern,
    /// In bytes.
    capacity: usize,
    is_cancelled: bool,
}

impl Reception {
    #[inline(always)]
    pub fn start(comm: &Communicator, wanted: Wanted, into: Items) -> Result<Self> {
        let mut loan = Loan::default();
        let room = loan.output(&[into])?;
        let request = wanted.post(comm, Target::Within(room), loan);
        Ok(Self { request, pattern: wanted.pattern, capacity: room.len(), is_cancelled: false })
    }

    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        self.request.withdraw();
    }

    #[inline(always)]
    pub fn wait(self, comm: &Communicator) -> Ending {
        let Self { request, pattern, capacity, is_cancelled } = self;
        match request.wait() {
            Ok(Some(envelope)) => (Status::of(&envelope), Ok(())),
            Ok(None) => (Status::CANCELLED, Ok(())),
            Err(error) if is_cancelled && error.kind() == ErrorKind::PeerLeft => {
                (Status::CANCELLED, Ok(()))
            }
            Err(error) if error.kind() == ErrorKind::BufferTooSmall => {
                consume(comm, pattern, capacity, error)
            }
            Err(error) => (Status::EMPTY, Err(error.into())),
        }
    }
}

/// Removes the message that the core left in line because it was longer than `capacity`.
#[cold]
fn consume(comm: &Communicator, pattern: Pattern, capacity: usize, error: Error) -> Ending {
    let wanted = Wanted { pattern: Pattern { source: error.rank(), ..pattern }, claim: None };
    match wanted.look(comm, Target::Claim) {
        Ok(Some(envelope)) if envelope.len > capacity => {
            return truncate(comm, &envelope, capacity);
        }
        // Another receive took it, and this is the next in line.
        Ok(Some(envelope)) => comm.actor.tell(Command::Unclaim(Claim(envelope.arrival))),
        _ => {}
    }
    let source = error.rank().map_or(ANY_SOURCE, |rank| rank as c_int);
    let tag = pattern.tag.map_or(ANY_TAG, |tag| tag as c_int);
    (Status::new(source, tag, 0), Err(error.into()))
}

/// Throws away a claimed message that is longer than `capacity`.
#[cold]
pub fn truncate(comm: &Communicator, envelope: &Envelope, capacity: usize) -> Ending {
    let (source, tag, len) = (envelope.source, envelope.tag(), envelope.len);
    let discarded = Wanted::claimed(envelope).post(comm, Target::Discard, Loan::default()).wait();
    let failure = discarded.map_or_else(Failure::from, |_| {
        Class::Truncate.because(format!(
            "the message from rank {source} with tag {tag} has {len} bytes, \
             but the buffer holds {capacity}"
        ))
    });
    (Status::new(source as c_int, tag as c_int, 0), Err(failure))
}
