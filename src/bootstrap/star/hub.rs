//! The centre of a star.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::net::IpAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep_until, timeout, timeout_at};

use super::{Deadline, Message, Seat, decode, encode, failure, lost, name_ranks, timed_out};
use crate::bootstrap::channel::Channel;
use crate::bootstrap::door::Door;
use crate::error::{Error, Result};

/// How long a spoke that has stopped reading may hold up the news of a failure.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(1);

pub(in crate::bootstrap) struct Hub {
    seat: Seat,
    pub deadline: Deadline,
    members: BTreeMap<usize, Member>,
    /// How many of them have given their part.
    parts: usize,
    woken: Arc<Mutex<Woken>>,
}

struct Member {
    channel: Channel,
    /// Its part in the coming round.
    part: Option<Vec<u8>>,
    waker: Waker,
}

/// The members whose channels may have something, so that a wake-up need not look at all.
#[derive(Default)]
struct Woken {
    ranks: BTreeSet<usize>,
    hub: Option<Waker>,
}

struct MemberWaker(usize, Arc<Mutex<Woken>>);

impl Wake for MemberWaker {
    fn wake(self: Arc<Self>) {
        let mut woken = self.1.lock().unwrap();
        woken.ranks.insert(self.0);
        woken.hub.take().into_iter().for_each(Waker::wake);
    }
}

/// What ends a wait before its time.
enum Trouble {
    OutOfTime(Duration),
    Failed(Error),
}

impl Hub {
    /// Waits at `door` until all of `ranks` are in. They ascend, and include the hub's own.
    pub async fn convene(
        mut door: Door,
        seat: Seat,
        ranks: &[usize],
        deadline: Deadline,
    ) -> Result<Self> {
        let mut hub =
            Self { seat, deadline, members: BTreeMap::new(), parts: 0, woken: Arc::default() };
        let outcome = hub.admit_all(&mut door, ranks).await;
        hub.share_failure(outcome).await?;
        Ok(hub)
    }

    async fn admit_all(&mut self, door: &mut Door, ranks: &[usize]) -> Result<()> {
        while self.members.len() + 1 < ranks.len() {
            let Deadline { at, allowed } = self.deadline;
            let trouble = tokio::select! {
                caller = door.admit() => {
                    let (channel, seat) = caller.map_err(|e| Error::io("accept a rank", e))?;
                    self.seat_caller(channel, decode(&seat)?, ranks).await?;
                    continue;
                }
                trouble = poll_fn(|cx| self.poll_members(cx)) => trouble,
                () = sleep_until(at) => Trouble::OutOfTime(allowed),
            };
            return Err(match trouble {
                Trouble::Failed(error) => error,
                Trouble::OutOfTime(allowed) => {
                    let absent = |rank: &usize| !self.is_seated(*rank);
                    let absent: Vec<_> = ranks.iter().copied().filter(absent).collect();
                    let mut why = format!("{} never came", name_ranks(&absent));
                    if let Some(refusal) = &door.suspicion {
                        why += &format!("; a process was turned away because it {refusal}");
                    }
                    timed_out(allowed, why).blaming(absent[0])
                }
            });
        }
        Ok(())
    }

    fn is_seated(&self, rank: usize) -> bool {
        rank == self.seat.rank || self.members.contains_key(&rank)
    }

    /// A caller that knows the secret but does not fit fails the whole job, since there is no
    /// telling which of the two that disagree is right.
    async fn seat_caller(
        &mut self,
        mut channel: Channel,
        seat: Seat,
        ranks: &[usize],
    ) -> Result<()> {
        let (Seat { rank, size }, own) = (seat, self.seat);
        let cause = if size != own.size {
            format!("rank {rank} expects {size} ranks, but rank {} expects {}", own.rank, own.size)
        } else if self.is_seated(rank) {
            format!("two processes claim to be rank {rank}")
        } else if ranks.binary_search(&rank).is_err() {
            format!("a process claims to be rank {rank}, which is not expected")
        } else {
            let waker = Waker::from(Arc::new(MemberWaker(rank, self.woken.clone())));
            waker.wake_by_ref();
            self.members.insert(rank, Member { channel, part: None, waker });
            return Ok(());
        };
        let error = failure(cause).blaming(rank);
        tell_failure(&mut channel, &error).await;
        Err(error)
    }

    /// Stores the parts that have come, and is ready only when there is trouble.
    fn poll_members(&mut self, cx: &mut Context<'_>) -> Poll<Trouble> {
        let mut woken = self.woken.lock().unwrap();
        woken.hub = Some(cx.waker().clone());
        let ranks = std::mem::take(&mut woken.ranks);
        drop(woken);
        for rank in ranks {
            let Some(Member { channel, part, waker }) = self.members.get_mut(&rank) else {
                continue;
            };
            while let Poll::Ready(received) = channel.poll_receive(&mut Context::from_waker(waker))
            {
                match value_from(rank, received) {
                    Ok(value) => self.parts += usize::from(part.replace(value).is_none()),
                    Err(trouble) => return Poll::Ready(trouble),
                }
            }
        }
        Poll::Pending
    }

    /// Resolves once a spoke has died or run out of time.
    pub async fn failure(&mut self) -> Error {
        poll_fn(|cx| self.poll_members(cx)).await.explain(&[])
    }

    /// Every rank's part, in rank order.
    pub async fn gather<P: DeserializeOwned>(&mut self, own: P) -> Result<Vec<P>> {
        let Deadline { at, allowed } = self.deadline;
        let all_in = poll_fn(|cx| match self.poll_members(cx) {
            Poll::Pending if self.parts == self.members.len() => Poll::Ready(None),
            trouble => trouble.map(Some),
        });
        if let Some(trouble) =
            timeout_at(at, all_in).await.unwrap_or(Some(Trouble::OutOfTime(allowed)))
        {
            let silent = self.members.iter().filter(|(_, member)| member.part.is_none());
            return Err(trouble.explain(&silent.map(|(&rank, _)| rank).collect::<Vec<_>>()));
        }
        self.parts = 0;
        let parts = self.members.values_mut().filter_map(|member| member.part.take());
        let mut parts = parts.map(|part| decode(&part)).collect::<Result<Vec<P>>>()?;
        parts.insert(self.members.range(..self.seat.rank).count(), own);
        Ok(parts)
    }

    /// Sends each spoke its answer, and gives the hub's own.
    pub async fn scatter<A: Serialize>(&mut self, mut answer: impl FnMut(usize) -> A) -> Result<A> {
        for rank in self.spokes() {
            let outcome = self.send(rank, &answer(rank), &[]).await;
            self.share_failure(outcome).await?;
        }
        Ok(answer(self.seat.rank))
    }

    pub async fn send(
        &mut self,
        rank: usize,
        value: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
    ) -> Result<()> {
        let message = &Message::encode_value(value)?;
        let Deadline { at, allowed } = self.deadline;
        match timeout_at(at, self.channel(rank).send(message, descriptors)).await {
            Ok(sent) => sent.map_err(|error| lost(name_ranks(&[rank]), &error).blaming(rank)),
            Err(_) => Err(Trouble::OutOfTime(allowed).explain(&[rank])),
        }
    }

    /// Waits for one spoke's last message, whatever it says.
    pub async fn acknowledgement(&mut self, rank: usize) -> Result<()> {
        let Deadline { at, allowed } = self.deadline;
        let outcome = match timeout_at(at, self.channel(rank).receive()).await {
            Ok(received) => value_from(rank, received),
            Err(_) => Err(Trouble::OutOfTime(allowed)),
        };
        outcome.map(drop).map_err(|trouble| trouble.explain(&[rank]))
    }

    /// If `outcome` is an error, every spoke fails with it too.
    pub async fn share_failure<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.tell_all(error).await;
        }
        outcome
    }

    async fn tell_all(&mut self, error: &Error) {
        for member in self.members.values_mut() {
            tell_failure(&mut member.channel, error).await;
        }
    }

    /// The other ranks, ascending.
    pub fn spokes(&self) -> Vec<usize> {
        self.members.keys().copied().collect()
    }

    /// The descriptors that `rank` has sent.
    pub fn take_descriptors(&mut self, rank: usize) -> Vec<OwnedFd> {
        std::mem::take(&mut self.channel(rank).descriptors)
    }

    /// For each rank that called by TCP, in order, the address at which it reached the hub.
    pub fn addresses_called(&self) -> impl Iterator<Item = IpAddr> {
        self.members.values().filter_map(|member| member.channel.stream().local_ip())
    }

    fn channel(&mut self, rank: usize) -> &mut Channel {
        &mut self.members.get_mut(&rank).expect("only spokes are addressed").channel
    }
}

impl Trouble {
    fn explain(self, awaited: &[usize]) -> Error {
        match (self, awaited) {
            (Self::Failed(error), _) => error,
            (Self::OutOfTime(allowed), []) => timed_out(allowed, "the last rank came too late"),
            (Self::OutOfTime(allowed), [first, ..]) => {
                timed_out(allowed, format!("{} fell silent", name_ranks(awaited))).blaming(*first)
            }
        }
    }
}

fn value_from(rank: usize, received: std::io::Result<Vec<u8>>) -> Result<Vec<u8>, Trouble> {
    let error = match received.map(|bytes| decode(&bytes)) {
        Ok(Ok(Message::Value(value))) => return Ok(value),
        Ok(Ok(Message::OutOfTime(allowed))) => return Err(Trouble::OutOfTime(allowed)),
        Ok(_) => failure(format!("rank {rank} broke the start-up protocol")),
        Err(error) => lost(name_ranks(&[rank]), &error),
    };
    Err(Trouble::Failed(error.blaming(rank)))
}

async fn tell_failure(channel: &mut Channel, error: &Error) {
    let message = Message::Failed {
        cause: error.cause().to_owned(),
        culprit: error.rank(),
        was_cut: error.io_kind().is_some(),
    };
    if let Ok(message) = encode(&message) {
        // A spoke that misses this still sees its connection close.
        let _ = timeout(FAREWELL_PATIENCE, channel.send(&message, &[])).await;
    }
}
