//! Messages from one rank to another.

use super::address::Sender;
use super::{Communicator, Request, Source, Status, Tag};
use crate::actor::{Command, Outcome};
use crate::buffer::{Buffer, Data, DataMut, in_order, region_of, region_of_mut};
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::protocol::{
    self, Claim, Delivery, Envelope, Pattern, Receipt, Receive, SendMode, Target,
};
use crate::region::{Region, copy_bytes};
use crate::wire::Channel;

/// All about a send but its data.
#[derive(Clone, Copy)]
pub(crate) struct Address {
    pub operation: &'static str,
    pub to: Option<usize>,
    pub tag: u64,
    pub element: ElementType,
    pub mode: SendMode,
}

impl Address {
    #[inline]
    pub fn of<T: Element>(operation: &'static str, to: impl Into<Option<usize>>, tag: u64) -> Self {
        Self {
            operation,
            to: to.into(),
            tag,
            element: ElementType::of::<T>(),
            mode: SendMode::Standard,
        }
    }

    #[inline]
    pub fn lent(self) -> Self {
        Self { mode: SendMode::Lent, ..self }
    }

    fn synchronous(self) -> Self {
        Self { mode: SendMode::Synchronous, ..self }
    }

    #[inline]
    fn send(self, to: usize, data: Region) -> protocol::Send {
        let channel = Channel::User { tag: self.tag, element: self.element.code };
        protocol::Send { to, channel, data, mode: self.mode }
    }
}

/// Which message a receive is for.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Matching(Source, Tag),
    Claimed(Claim),
}

/// Copies `bytes` to the start of `elements`, if they fit.
#[inline(always)]
fn write_start<T: Element>(elements: &mut [T], bytes: &[u8]) -> bool {
    let room = bytemuck::cast_slice_mut(elements).get_mut(..bytes.len());
    room.map(|room| copy_bytes(room, bytes)).is_some()
}

impl Communicator {
    /// Sends a copy of `data` to rank `to`; with `None`, to nobody.
    ///
    /// One rank's messages to another match receives in the order of their calls. A send may end at
    /// once or wait for its receive, so do not count on either.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let next = (world.rank() + 1) % world.size();
    /// let sent = world.send(&[1.5, 2.5], next, 7);
    /// let (values, status) = world.recv::<f64>(unisono::Any, 7).await?;
    /// assert_eq!((&values[..], status.tag()), (&[1.5, 2.5][..], 7));
    /// sent.await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If `to` is out of range, has died or has left without receiving the message, or if the
    /// communicator is poisoned.
    ///
    /// # Dropping
    /// The message is still sent.
    #[inline]
    pub fn send<T: Element>(
        &self,
        data: &[T],
        to: impl Into<Option<usize>>,
        tag: u64,
    ) -> Request<()> {
        self.send_copy(data, Address::of::<T>("send", to, tag))
    }

    /// As [`send`](Self::send), but lends `data` and hands it back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let sent = world.isend(vec![7u32; 100], world.rank(), 0);
    /// let (inbox, _) = world.irecv(vec![0u32; 100], world.rank(), 0).await?;
    /// assert_eq!(sent.await?, inbox);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Dropping
    /// The message is still sent, and then `data` is dropped.
    #[inline]
    pub fn isend<I: Data>(&self, data: I, to: impl Into<Option<usize>>, tag: u64) -> Request<I> {
        self.send_owned(data, Address::of::<I::Element>("isend", to, tag).lent(), |data| data)
    }

    /// As [`send`](Self::send), but ends only once a receive has matched the message.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut sent = world.ssend(&[1u8], world.rank(), 0);
    /// assert!(!sent.test());
    /// world.recv::<u8>(world.rank(), 0).await?;
    /// sent.await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Dropping
    /// The message is still sent.
    pub fn ssend<T: Element>(
        &self,
        data: &[T],
        to: impl Into<Option<usize>>,
        tag: u64,
    ) -> Request<()> {
        self.send_copy(data, Address::of::<T>("ssend", to, tag).synchronous())
    }

    /// As [`ssend`](Self::ssend), but lends `data` and hands it back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let inbox = world.irecv(0u64, world.rank(), 0);
    /// assert_eq!(world.issend(42u64, world.rank(), 0).await?, inbox.await?.0);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Dropping
    /// The message is still sent, and then `data` is dropped.
    pub fn issend<I: Data>(&self, data: I, to: impl Into<Option<usize>>, tag: u64) -> Request<I> {
        self.send_owned(data, Address::of::<I::Element>("issend", to, tag).synchronous(), |data| {
            data
        })
    }

    /// Receives the oldest message that `from` and `tag` match, whatever its length.
    ///
    /// Either may be [`Any`](crate::Any). From `None` comes an empty message, at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// # let sent = world.send(&[1u8, 2, 3], 0, 4);
    /// let (bytes, status) = world.recv::<u8>(unisono::Any, 4).await?;
    /// assert_eq!((bytes.len(), status.source()), (3, 0));
    /// # sent.await?; world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If `from` is out of range, if no rank that could send the message remains, or if the
    /// communicator is poisoned. If the message's elements are not `T`, it stays for another receive.
    ///
    /// # Dropping
    /// The receive is withdrawn. A message that it had matched goes back to its place in line.
    #[inline]
    pub fn recv<T: Element>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Request<(Buffer<T>, Status)> {
        self.receive_fresh("recv", Wanted::Matching(from.into(), tag.into()))
    }

    /// As [`recv`](Self::recv), but writes the message to the start of `buffer`, and hands that back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// # let sent = world.send(&[1u8, 2, 3], 0, 4);
    /// let (buffer, status) = world.irecv([0u8; 100], 0, 4).await?;
    /// assert_eq!(buffer[..status.count::<u8>()], [1, 2, 3]);
    /// # sent.await?; world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`recv`](Self::recv). If the message is longer than `buffer`, it stays for another receive.
    ///
    /// # Dropping
    /// As for [`recv`](Self::recv).
    #[inline]
    pub fn irecv<O: DataMut>(
        &self,
        buffer: O,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Request<(O, Status)> {
        self.receive_into("irecv", buffer, Wanted::Matching(from.into(), tag.into()))
    }

    /// A [`send`](Self::send) and a [`recv`](Self::recv) at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (rank, size) = (world.rank(), world.size());
    /// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    /// let (received, _) = world.sendrecv(&[rank], next, 0, previous, 0).await?;
    /// assert_eq!(received, [previous]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of either half.
    ///
    /// # Dropping
    /// The message is still sent, and the receive is withdrawn.
    pub fn sendrecv<T: Element>(
        &self,
        data: &[T],
        to: impl Into<Option<usize>>,
        send_tag: u64,
        from: impl Into<Source>,
        receive_tag: impl Into<Tag>,
    ) -> Request<(Buffer<T>, Status)> {
        let wanted = Wanted::Matching(from.into(), receive_tag.into());
        let received = self.receive_fresh("sendrecv", wanted);
        let sent = self.send_copy(data, Address::of::<T>("sendrecv", to, send_tag));
        Request::both(sent, received, |(), received| received)
    }

    /// An [`isend`](Self::isend) and an [`irecv`](Self::irecv) at once.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// // At the edge of a grid there is no neighbour, and the halo stays as it was.
    /// let (_edge, halo, _) = world.isendrecv([1.0; 4], [0.0; 4], None, 0, None, 0).await?;
    /// assert_eq!(halo, [0.0; 4]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of either half.
    ///
    /// # Dropping
    /// The message is still sent, and the receive is withdrawn.
    pub fn isendrecv<I: Data, O: DataMut>(
        &self,
        data: I,
        buffer: O,
        to: impl Into<Option<usize>>,
        send_tag: u64,
        from: impl Into<Source>,
        receive_tag: impl Into<Tag>,
    ) -> Request<(I, O, Status)> {
        let wanted = Wanted::Matching(from.into(), receive_tag.into());
        let received = self.receive_into("isendrecv", buffer, wanted);
        let address = Address::of::<I::Element>("isendrecv", to, send_tag);
        let sent = self.send_owned(data, address, |data| data);
        Request::both(sent, received, |data, (buffer, status)| (data, buffer, status))
    }

    /// Ends the send well within this call, if that can be done.
    #[inline]
    fn send_at_once<T: Element>(&self, data: &[T], address: Address) -> bool {
        let Some(to) = address.to else { return true };
        // SAFETY: the region is only read, and only during this call.
        to < self.size() && self.actor.try_send(&address.send(to, unsafe { Region::new(data) }))
    }

    #[inline]
    pub(super) fn send_copy<T: Element>(&self, data: &[T], address: Address) -> Request<()> {
        match self.send_at_once(data, address) {
            true => Request::ready(Ok(())),
            false => self.post_send(Buffer::from(data), address, drop),
        }
    }

    #[inline]
    pub(crate) fn send_owned<I: Data, T: 'static>(
        &self,
        mut data: I,
        address: Address,
        finish: fn(I) -> T,
    ) -> Request<T> {
        match self.send_at_once(in_order(&mut data), address) {
            true => Request::ready(Ok(finish(data))),
            false => self.post_send(data, address, finish),
        }
    }

    /// The send fails in the actor, so that `finalize` hears of it if the request is dropped.
    #[cold]
    pub(super) fn fail_send<T: 'static>(&self, address: Address, error: Error) -> Request<T> {
        let command = |(): &mut (), ticket| {
            Command::ServiceCall(
                Box::new(|_, peers, _, ticket| peers.finish(ticket, Err(error))),
                ticket,
            )
        };
        Request::start(&self.actor, address.operation, (), command, |(), _| {
            unreachable!("it fails")
        })
    }

    fn post_send<I: Data, T: 'static>(
        &self,
        data: I,
        address: Address,
        finish: fn(I) -> T,
    ) -> Request<T> {
        let to = address.to.expect("a send to nobody ends at once");
        if let Err(error) = self.check_rank("destination", to) {
            return self.fail_send(address, error);
        }
        let command = |data: &mut I, ticket| {
            // SAFETY: the ticket keeps the data in place and untouched.
            Command::Send(address.send(to, unsafe { region_of(data) }), ticket)
        };
        Request::start(&self.actor, address.operation, data, command, move |data, _| {
            Ok(finish(data))
        })
    }

    #[inline]
    pub(super) fn receive_fresh<T: Element>(
        &self,
        operation: &'static str,
        wanted: Wanted,
    ) -> Request<(Buffer<T>, Status)> {
        let mut fresh = None;
        let mut take = |bytes: &[u8]| {
            let buffer = fresh.insert(Buffer::<T>::scratch(bytes.len() / size_of::<T>()));
            write_start(buffer, bytes)
        };
        if let (Some(envelope), Some(buffer)) =
            (self.receive_at_once::<T>(wanted, &mut take), fresh)
        {
            return self.caught(buffer, envelope);
        }
        let target = |(): &mut ()| Target::Fresh { align: align_of::<T>(), limit: usize::MAX };
        self.start_receive(
            operation,
            wanted,
            ElementType::of::<T>(),
            (),
            target,
            |(), status, fresh| Ok((fresh.map_or_else(Buffer::default, Buffer::cast), status)),
        )
    }

    #[inline]
    pub(super) fn receive_into<O: DataMut>(
        &self,
        operation: &'static str,
        mut buffer: O,
        wanted: Wanted,
    ) -> Request<(O, Status)> {
        let mut take = |bytes: &[u8]| write_start(buffer.elements_mut(), bytes);
        if let Some(envelope) = self.receive_at_once::<O::Element>(wanted, &mut take) {
            return self.caught(buffer, envelope);
        }
        // SAFETY: the ticket keeps the buffer in place and untouched.
        let target = |buffer: &mut O| Target::Within(unsafe { region_of_mut(buffer) });
        let finish = |buffer, status, _| Ok((buffer, status));
        self.start_receive(
            operation,
            wanted,
            ElementType::of::<O::Element>(),
            buffer,
            target,
            finish,
        )
    }

    /// The envelope of a message that `take` was shown and accepted, within this call.
    #[inline(always)]
    fn receive_at_once<T: Element>(
        &self,
        wanted: Wanted,
        take: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Option<Envelope> {
        match wanted {
            Wanted::Matching(Source(Sender::Rank(source)), tag) if source < self.size() => {
                self.actor.try_receive(source, tag.0, ElementType::of::<T>().code, take)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn caught<O: Data>(&self, buffer: O, envelope: Envelope) -> Request<(O, Status)> {
        let result = (buffer, Status::of(&envelope));
        Request::caught(self.actor.id(), envelope.arrival, result, |(buffer, status), arrival| {
            let Status { source, tag, bytes: len } = *status;
            let channel = Channel::User { tag, element: ElementType::of::<O::Element>().code };
            let contents = &bytemuck::cast_slice(buffer.elements())[..len];
            Receipt::copy(Envelope { arrival, source, channel, len }, contents)
        })
    }

    /// `finish` gets the owner, the message's status, and its contents if the target was `Fresh`.
    #[inline(always)]
    pub(crate) fn start_receive<Owner: Send + 'static, T>(
        &self,
        operation: &'static str,
        wanted: Wanted,
        element: ElementType,
        owner: Owner,
        target: impl FnOnce(&mut Owner) -> Target,
        finish: impl FnOnce(Owner, Status, Option<Buffer<u8>>) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let mut nothing = Status { source: self.rank(), tag: 0, bytes: 0 };
        let pattern = match wanted {
            Wanted::Claimed(_) => Pattern { source: None, tag: None },
            Wanted::Matching(from, tag) => {
                nothing.tag = tag.0.unwrap_or(0);
                match self.pattern(operation, from, tag) {
                    Ok(Some(pattern)) => pattern,
                    other => {
                        return Request::ready(other.and_then(|_| finish(owner, nothing, None)));
                    }
                }
            }
        };
        let command = |owner: &mut Owner, ticket| {
            let receive = Receive {
                id: self.actor.next_receive_id(),
                pattern,
                element,
                target: target(owner),
                ticket,
            };
            match wanted {
                Wanted::Matching(..) => Command::Receive(receive),
                Wanted::Claimed(claim) => Command::ReceiveClaimed(claim, receive),
            }
        };
        Request::start(
            &self.actor,
            operation,
            owner,
            command,
            move |owner, outcome| match outcome {
                Outcome::Message(Delivery::Received(receipt)) => {
                    finish(owner, Status::of(&receipt.envelope), receipt.fresh)
                }
                Outcome::Message(Delivery::Probed(envelope)) => {
                    finish(owner, Status::of(&envelope), None)
                }
                _ => finish(owner, nothing, None),
            },
        )
    }

    /// `None` for a receive from nobody.
    #[inline]
    pub(crate) fn pattern(
        &self,
        operation: &'static str,
        from: Source,
        tag: Tag,
    ) -> Result<Option<Pattern>> {
        let source = match from.0 {
            Sender::Nobody => return Ok(None),
            Sender::Anyone => None,
            Sender::Rank(rank) => {
                self.check_rank("source", rank).map_err(|error| self.refuse(operation, error))?;
                Some(rank)
            }
        };
        Ok(Some(Pattern { source, tag: tag.0 }))
    }
}
