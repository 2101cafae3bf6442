//! serde values from one rank to another.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::address::Sender;
use super::messages::{Address, Wanted};
use super::{Communicator, Request, Source, Status, Tag};
use crate::buffer::Buffer;
use crate::element::ElementType;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Target;
use crate::wire::codec::{self, MAX_OBJECT};

impl Communicator {
    /// Sends a serde `value` to rank `to`, as [`send`](Self::send) does a slice.
    ///
    /// An object may take 256 MiB when encoded, and 512 KiB of stack to decode, which bounds how
    /// deeply it may nest. The encoding is bincode's, which does not describe itself:
    /// both ends must name the same type, and serde's `flatten` and `untagged` do not work.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let sent = world.send_object(&("answer", Some(42)), world.rank(), 0);
    /// let (pair, _) = world.recv_object::<(String, Option<i32>)>(world.rank(), 0).await?;
    /// assert_eq!(pair, ("answer".to_owned(), Some(42)));
    /// sent.await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send`](Self::send). If `value` cannot be encoded or is past the limit, nothing is
    /// sent and the communicator lives on.
    ///
    /// # Dropping
    /// The object is still sent.
    pub fn send_object<T: Serialize + ?Sized>(
        &self,
        value: &T,
        to: impl Into<Option<usize>>,
        tag: u64,
    ) -> Request<()> {
        let address =
            Address { element: ElementType::OBJECT, ..Address::of::<u8>("send_object", to, tag) };
        match codec::encode_object(value) {
            Ok(bytes) => self.send_owned(bytes, address, drop),
            Err(error) => self.fail_send(address, error),
        }
    }

    /// Receives the oldest message that `from` and `tag` match, as an object. See
    /// [`send_object`](Self::send_object) for the limits.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// # let sent = world.send_object("hello", 0, 4);
    /// let (greeting, _) = world.recv_object::<String>(0, 4).await?;
    /// assert_eq!(greeting, "hello");
    /// # sent.await?; world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`recv`](Self::recv), and if `from` is `None`. An object that does not decode or is
    /// past a limit is thrown away: the error names its sender, and the communicator lives on.
    ///
    /// # Dropping
    /// The receive is withdrawn. A message that it had matched goes back to its place in line.
    pub fn recv_object<T: DeserializeOwned + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Request<(T, Status)> {
        let from = from.into();
        if from.0 == Sender::Nobody {
            let error = Error::invalid("an object cannot come from no neighbour");
            return Request::ready(Err(self.refuse("recv_object", error)));
        }
        self.receive_encoded("recv_object", Wanted::Matching(from, tag.into()), decode_message)
    }

    /// The objects that `from` and `tag` match, as a [`Stream`].
    ///
    /// ```
    /// use futures_util::StreamExt;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let sent = ["one", "two"].map(|word| world.send_object(word, world.rank(), 0));
    /// let mut words = world.incoming::<String>(unisono::Any, 0).take(2);
    /// while let Some(arrival) = words.next().await {
    ///     let (word, status) = arrival?;
    ///     println!("rank {} says {word}", status.source());
    /// }
    /// # for sent in sent { sent.await?; }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Its items fail as [`recv_object`](Self::recv_object) does. It goes on after an object that
    /// does not decode, and ends after any other error. When every possible sender has
    /// finalized or dropped the communicator, it ends without one.
    ///
    /// # Dropping
    /// No object is lost, whether the stream is dropped or only a future of its next item.
    pub fn incoming<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Incoming<T> {
        let (from, tag) = (from.into(), tag.into());
        let has_ended = from.0 == Sender::Nobody;
        let next = (!has_ended).then(|| self.next_incoming(from, tag));
        Incoming { comm: self.clone(), from, tag, next, has_ended, item: PhantomData }
    }

    /// `finish` runs when the result is taken, so until then the receive can be undone.
    fn receive_encoded<T: 'static>(
        &self,
        operation: &'static str,
        wanted: Wanted,
        finish: fn(Buffer<u8>, Status) -> Result<T>,
    ) -> Request<T> {
        let target = |(): &mut ()| Target::Fresh { align: 1, limit: MAX_OBJECT };
        let finish = move |(), status, bytes: Option<_>| finish(bytes.unwrap_or_default(), status);
        self.start_receive(operation, wanted, ElementType::OBJECT, (), target, finish)
    }

    fn next_incoming(&self, from: Source, tag: Tag) -> Request<(Buffer<u8>, Status)> {
        self.receive_encoded("incoming", Wanted::Matching(from, tag), |bytes, status| {
            Ok((bytes, status))
        })
    }
}

fn decode_message<T: DeserializeOwned>(bytes: Buffer<u8>, status: Status) -> Result<(T, Status)> {
    Ok((decode_from(status.source, &bytes)?, status))
}

pub(super) fn decode_from<T: DeserializeOwned>(sender: usize, bytes: &[u8]) -> Result<T> {
    codec::decode_object(bytes).map_err(|error| bad_object(sender, error.kind(), error.cause()))
}

pub(super) fn bad_object(sender: usize, kind: ErrorKind, cause: &str) -> Error {
    Error::new(kind, format!("a bad object from rank {sender}: {cause}")).blaming(sender)
}

/// The stream that [`incoming`](Communicator::incoming) returns.
///
/// It has one receive posted from its creation to its first item, and then from each poll to the
/// next item. Other receives get the messages that come in between.
#[must_use = "a stream yields nothing unless it is polled"]
pub struct Incoming<T> {
    comm: Communicator,
    from: Source,
    tag: Tag,
    next: Option<Request<(Buffer<u8>, Status)>>,
    has_ended: bool,
    item: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Stream for Incoming<T> {
    type Item = Result<(T, Status)>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { comm, from, tag, next, has_ended, .. } = self.get_mut();
        if *has_ended {
            return Poll::Ready(None);
        }
        let receive = next.get_or_insert_with(|| comm.next_incoming(*from, *tag));
        let arrival = ready!(Pin::new(receive).poll(cx));
        // A receive that failed would fail again for ever.
        (*next, *has_ended) = (None, arrival.is_err());
        Poll::Ready(match arrival {
            Ok((bytes, status)) => {
                Some(decode_message(bytes, status).map_err(|error| comm.refuse("incoming", error)))
            }
            Err(error) => (error.kind() != ErrorKind::PeerLeft).then_some(Err(error)),
        })
    }
}

impl<T: DeserializeOwned> FusedStream for Incoming<T> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<T> fmt::Debug for Incoming<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incoming")
            .field("from", &self.from)
            .field("tag", &self.tag)
            .finish_non_exhaustive()
    }
}
