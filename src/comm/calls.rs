//! Request and reply.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::{FusedStream, Stream};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::objects::decode_from;
use super::{Communicator, Compound, Request};
use crate::actor::calls::Arrived;
use crate::actor::{Calls, Command, Peers, Services, Ticket};
use crate::element::without_paths;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::codec;

/// The last byte of a reply is 0 for an answer, or else one more than an index here.
const FAILURES: [ErrorKind; 4] =
    [ErrorKind::Unanswered, ErrorKind::Mismatch, ErrorKind::Encoding, ErrorKind::Limit];
/// Names are cut to this, so that two fit a request.
const LONGEST_NAME: usize = 16 << 10;

impl Communicator {
    /// Sends `request` to the [`requests`](Self::requests) of rank `to` that have this `tag`, and
    /// gives the answer. Any number of calls may be in flight, from any number of tasks.
    ///
    /// Calls never match messages. Both objects have the [limits](Self::send_object) of any other.
    ///
    /// ```
    /// use futures_util::StreamExt;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let mut requests = world.requests::<String, usize>(0);
    /// tokio::spawn(async move {
    ///     while let Some(Ok((word, reply))) = requests.next().await {
    ///         _ = reply.send(&word.len());
    ///     }
    /// });
    /// let letters: usize = world.call("unisono", world.rank(), 0).await?;
    /// assert_eq!(letters, 7);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`send_object`](Self::send_object) and [`recv_object`](Self::recv_object).
    /// [`Mismatch`](ErrorKind::Mismatch) if the listener names other types, and
    /// [`Unanswered`](ErrorKind::Unanswered) if it drops its [`Reply`]. The communicator lives on.
    ///
    /// # Dropping
    /// The request is withdrawn unless a listener has it already, and any answer is thrown away.
    pub fn call<Q: Serialize + ?Sized, A: DeserializeOwned + 'static>(
        &self,
        request: &Q,
        to: usize,
        tag: u64,
    ) -> Request<A> {
        let mut bytes =
            match self.check_rank("callee", to).and_then(|()| codec::encode_object(request)) {
                Ok(bytes) => bytes,
                Err(error) => return Request::ready(Err(self.refuse("call", error))),
            };
        for name in names::<Q, A>() {
            bytes.extend(name);
            bytes.extend((name.len() as u16).to_le_bytes());
        }
        let id = (to, self.actor.next_receive_id().0);
        let reply =
            self.ask("call", move |calls, peers, ticket| calls.call(peers, id, tag, bytes, ticket));
        Request::compound(Call { comm: self.clone(), id, reply: Some(reply) })
    }

    /// The [`call`](Self::call)s to this rank with this `tag`, each with the means to answer it.
    ///
    /// One rank's calls come in the order in which it made them. If several streams have one tag,
    /// each call goes to one of them. A stream that waits long logs no warning.
    ///
    /// # Errors
    /// An item fails, as its call does, if the caller named other types or its object does not
    /// decode, and the stream goes on. It ends after any other error. When every other rank has
    /// finalized or dropped the communicator, it ends without one.
    ///
    /// # Dropping
    /// No call is lost: those that it has not given out wait for another stream.
    pub fn requests<Q: DeserializeOwned, A: Serialize>(&self, tag: u64) -> Requests<Q, A> {
        let id = (tag, self.actor.next_receive_id().0);
        Requests { comm: self.clone(), id, next: None, has_ended: false, types: PhantomData }
    }

    fn ask<T: 'static>(
        &self,
        operation: &'static str,
        work: impl FnOnce(&mut Calls, &Peers, Ticket) + Send + 'static,
    ) -> Request<T> {
        let run = |services: &mut Services, peers: &Peers, usable: Result<()>, ticket| match usable
        {
            Ok(()) => work(Calls::of(services), peers, ticket),
            Err(why) => peers.finish(ticket, Err(why)),
        };
        let command = |(): &mut (), ticket| Command::ServiceCall(Box::new(run), ticket);
        Request::start(&self.actor, operation, (), command, |(), outcome| Ok(outcome.into_value()))
    }

    fn tell_calls(&self, work: impl FnOnce(&mut Calls, &Peers) + Send + 'static) {
        let run = |services: &mut Services, peers: &Peers, _, _| work(Calls::of(services), peers);
        self.actor.post_plainly(Command::ServiceCall(Box::new(run), Ticket::new(())));
    }
}

fn names<Q: ?Sized, A>() -> [&'static [u8]; 2] {
    [type_name::<Q>(), type_name::<A>()]
        .map(|name| &name.as_bytes()[..name.len().min(LONGEST_NAME)])
}

/// A borrowed type counts as its owned form, and two programs may each declare a type.
fn plain_name(name: &[u8]) -> String {
    let name = without_paths(&String::from_utf8_lossy(name)).replace("&mut ", "").replace('&', "");
    let (mut plain, mut brackets) = (String::new(), Vec::new());
    for piece in name.split_inclusive(|c: char| !(c.is_alphanumeric() || c == '_')) {
        match piece
            .strip_prefix("str")
            .filter(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
        {
            Some(rest) => plain.extend(["String", rest]),
            None => plain.push_str(piece),
        }
        match plain.chars().next_back() {
            Some('[') => brackets.push(Some(plain.len() - 1)),
            // An array, and not a slice.
            Some(';') => brackets.last_mut().into_iter().for_each(|open| *open = None),
            Some(']') => {
                if let Some(Some(open)) = brackets.pop() {
                    plain.replace_range(plain.len() - 1.., ">");
                    plain.replace_range(open..=open, "Vec<");
                }
            }
            _ => {}
        }
    }
    plain
}

/// The object in a request, if the names after it are those of the listener's types.
fn open<Q: DeserializeOwned, A>(Arrived { from, bytes, .. }: &Arrived, rank: usize) -> Result<Q> {
    fn last_name(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let (rest, &len) = bytes.split_last_chunk()?;
        rest.split_at_checked(rest.len().checked_sub(u16::from_le_bytes(len).into())?)
    }
    let (rest, answer) = last_name(bytes).unwrap_or_default();
    let (object, request) = last_name(rest).unwrap_or_default();
    let (theirs, ours) = ([request, answer], names::<Q, A>());
    if theirs != ours && theirs.map(plain_name) != ours.map(plain_name) {
        let [[sent, wanted], [taken, given]] = [theirs, ours].map(|names| names.map(plain_name));
        let cause = format!(
            "rank {from} calls with a {sent} for a {wanted}, but rank {rank} takes a {taken} and gives a {given}"
        );
        return Err(Error::new(ErrorKind::Mismatch, cause).blaming(*from));
    }
    decode_from(*from, object)
}

struct Call {
    comm: Communicator,
    /// The callee, and the call's number.
    id: (usize, u64),
    /// `None` once it has been taken.
    reply: Option<Request<Vec<u8>>>,
}

impl<A: DeserializeOwned> Compound<A> for Call {
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.reply.as_mut().map_or(Poll::Ready(()), |reply| reply.poll_end(cx))
    }

    fn test(&mut self) -> bool {
        self.reply.as_mut().is_none_or(Request::test)
    }

    fn take(mut self: Box<Self>) -> Result<A> {
        let (bytes, callee) = (self.reply.take().expect("it is taken once").take()?, self.id.0);
        let (&label, contents) = bytes.split_last().unwrap_or((&1, &[]));
        let answer = match usize::from(label).checked_sub(1) {
            None => decode_from(callee, contents),
            Some(at) => {
                let kind = FAILURES.get(at).copied().unwrap_or(ErrorKind::Protocol);
                Err(Error::new(kind, String::from_utf8_lossy(contents)).blaming(callee))
            }
        };
        answer.map_err(|error| self.comm.refuse("call", error))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(reply) = self.reply.take() {
            let id = self.id;
            reply.forsake();
            self.comm.tell_calls(move |calls, peers| calls.cancel(peers, id));
        }
    }
}

/// The stream that [`requests`](Communicator::requests) returns.
#[must_use = "a stream yields nothing unless it is polled"]
pub struct Requests<Q, A> {
    comm: Communicator,
    /// Its tag and its number.
    id: (u64, u64),
    next: Option<Request<Arrived>>,
    has_ended: bool,
    types: PhantomData<fn(A) -> Q>,
}

impl<Q: DeserializeOwned, A: Serialize> Stream for Requests<Q, A> {
    type Item = Result<(Q, Reply<A>)>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { comm, id, next, has_ended, .. } = self.get_mut();
        if *has_ended {
            return Poll::Ready(None);
        }
        let id = *id;
        let listen =
            || comm.ask("requests", move |calls, peers, ticket| calls.listen(peers, id, ticket));
        let arrived = ready!(Pin::new(next.get_or_insert_with(listen)).poll(cx));
        (*next, *has_ended) = (None, arrived.is_err());
        let arrived = match arrived {
            Ok(arrived) => arrived,
            Err(error) => {
                return Poll::Ready((error.kind() != ErrorKind::PeerLeft).then_some(Err(error)));
            }
        };
        let mut reply = Reply {
            comm: comm.clone(),
            id: (arrived.from, arrived.id),
            is_sent: false,
            answer: PhantomData,
        };
        Poll::Ready(Some(match open::<Q, A>(&arrived, comm.rank()) {
            Ok(request) => Ok((request, reply)),
            Err(error) => {
                reply.fail(&error);
                Err(comm.refuse("requests", error))
            }
        }))
    }
}

impl<Q: DeserializeOwned, A: Serialize> FusedStream for Requests<Q, A> {
    fn is_terminated(&self) -> bool {
        self.has_ended
    }
}

impl<Q, A> Drop for Requests<Q, A> {
    fn drop(&mut self) {
        let (Some(next), id) = (self.next.take(), self.id) else { return };
        let next = Forsaken(Some(next));
        self.comm.tell_calls(move |calls, peers| {
            calls.stop_listening(peers, id);
            // Its own command came before this one, so it has ended by now, one way or the other.
            next.arrived().into_iter().for_each(|request| calls.enqueue(peers, request));
        });
    }
}

/// A dropped stream's last wait. Nobody hears of its failure, even if a closed actor just drops it.
struct Forsaken(Option<Request<Arrived>>);

impl Forsaken {
    fn arrived(mut self) -> Option<Arrived> {
        self.0.take_if(|next| !next.has_failed())?.take().ok()
    }
}

impl Drop for Forsaken {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Request::forsake);
    }
}

impl<Q, A> fmt::Debug for Requests<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Requests").field("tag", &self.id.0).finish_non_exhaustive()
    }
}

/// The means to answer one [`call`](Communicator::call), from any task and at any time. If it is
/// dropped, the call fails with [`Unanswered`](ErrorKind::Unanswered).
#[must_use = "the call fails unless it is answered"]
pub struct Reply<A> {
    comm: Communicator,
    /// The caller, and the call's number.
    id: (usize, u64),
    is_sent: bool,
    answer: PhantomData<fn(A)>,
}

impl<A> Reply<A> {
    /// The rank that called.
    pub fn caller(&self) -> usize {
        self.id.0
    }

    /// Sends the `answer`, and never waits. A caller that has gone or given up is no error.
    ///
    /// # Errors
    /// If `answer` cannot be encoded or is past the limit. The call fails likewise.
    pub fn send(mut self, answer: &A) -> Result<()>
    where
        A: Serialize,
    {
        let bytes = codec::encode_object(answer).inspect_err(|error| self.fail(error));
        self.post(bytes.map_err(|error| self.comm.refuse("reply", error))?, 0);
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        let at = FAILURES.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
        self.post(error.cause().into(), at as u8 + 1);
    }

    fn post(&mut self, mut bytes: Vec<u8>, label: u8) {
        let id = self.id;
        bytes.push(label);
        self.is_sent = true;
        self.comm.tell_calls(move |calls, peers| calls.reply(peers, id, bytes));
    }
}

impl<A> Drop for Reply<A> {
    fn drop(&mut self) {
        if !self.is_sent {
            let cause = format!("rank {} dropped the call without an answer", self.comm.rank());
            self.fail(&Error::new(ErrorKind::Unanswered, cause));
        }
    }
}

impl<A> fmt::Debug for Reply<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("caller", &self.caller()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_borrowed_type_has_the_name_of_its_owned_form() {
        let name = |name: &str| plain_name(name.as_bytes());
        type Owned = (Vec<Vec<u8>>, [String; 2], Option<String>);
        assert_eq!(
            name(type_name::<(&[&[u8]], [&str; 2], Option<&str>)>()),
            name(type_name::<Owned>())
        );
        assert_eq!(name("a::strand<[[u8; 2]]>"), "strand<Vec<[u8; 2]>>");
        assert_eq!(name("]é;["), "]é;[");
    }
}
