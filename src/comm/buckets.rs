//! Reductions by key, of arrays that become ready in any order (Li and others, "PyTorch Distributed", 2020).

use std::ops::Range;
use std::sync::Mutex;
use std::{fmt, mem};

use super::split::own;
use super::steps::Steps;
use super::{Communicator, Parts, Request};
use crate::actor::Session;
use crate::buffer::Buffer;
use crate::element::{Element, ElementType};
use crate::error::{Error, ErrorKind, Result};
use crate::op::Operator;
use crate::protocol::MAX_MESSAGE;
use crate::wire::Kind;

/// A reduction of this much hides the cost of a call, on a network too.
const BUCKET_BYTES: usize = 1 << 20;

type Reduce<T> = Box<dyn Fn(&Communicator, Buffer<T>) -> Request<Buffer<T>> + Send + Sync>;

/// Reduces a fixed set of arrays, such as a model's gradients, round after round. It comes from
/// [`Communicator::buckets`].
///
/// In a round, each rank [`add`](Self::add)s every array once, in any order and from any threads, and
/// then calls [`finish`](Self::finish). Arrays with neighbouring keys share a bucket of up to 1 MiB,
/// whose reduction starts as soon as it is full. So give neighbouring keys to those that are ready at
/// about the same time.
///
/// ```
/// # #[tokio::main] async fn main() -> unisono::Result<()> {
/// # let world = unisono::init().await?;
/// let gradients = world.buckets::<f32>(&[3, 500_000], unisono::op::Average).await?;
/// for _step in 0..2 {
///     std::thread::scope(|threads| {
///         let large = threads.spawn(|| gradients.add(1, &vec![2.0; 500_000]));
///         gradients.add(0, &[1.0; 3]).and(large.join().unwrap())
///     })?;
///     assert_eq!(gradients.finish().await?.part(0), [1.0; 3]);
/// }
/// # world.finalize().await }
/// ```
pub struct Buckets<T> {
    comm: Communicator,
    /// Where each key's elements start among all, and then where the last one's end.
    starts: Vec<usize>,
    buckets: Vec<Bucket<T>>,
    reduce: Reduce<T>,
}

struct Bucket<T> {
    keys: Range<usize>,
    /// Buckets fill in another order on each rank, so each has an order of its own.
    scope: Communicator,
    round: Mutex<Round<T>>,
}

struct Round<T> {
    elements: Buffer<T>,
    /// For each of the bucket's keys.
    is_added: Vec<bool>,
    missing: usize,
    reduction: Option<Request<Buffer<T>>>,
}

impl<T> Round<T> {
    fn new(elements: Buffer<T>, keys: usize) -> Self {
        Self { elements, is_added: vec![false; keys], missing: keys, reduction: None }
    }
}

impl Communicator {
    /// The means to reduce arrays of the lengths `lens` with `op`, by their indices as keys. It is a
    /// collective. The [`Buckets`] have a communicator of their own, so they keep no order with this one.
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the ranks pass different lengths or types, or their sum is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end, and the buckets are dropped.
    pub fn buckets<T: Element>(
        &self,
        lens: &[usize],
        op: impl Operator<T> + Clone,
    ) -> Request<Buckets<T>> {
        let mut starts = vec![0usize];
        lens.iter().for_each(|&len| starts.push(len.saturating_add(starts[starts.len() - 1])));
        let element = ElementType::of::<T>();
        let words = [&starts[..], &[element.code.0 as usize, element.size]].concat();
        let script = async move |session: Session| {
            let steps = Steps::new(&session, Kind::Buckets, 0);
            steps.check_same("lengths or element types", &words, 0..steps.size()).await?;
            Self::open_child(&session, Kind::Buckets, Some(session.peers().members.clone())).await
        };
        let script = if starts[lens.len()] <= MAX_MESSAGE / size_of::<T>() {
            Ok(script)
        } else {
            let cause = format!("the arrays are past the limit of {} GiB", MAX_MESSAGE >> 30);
            Err(Error::new(ErrorKind::Limit, cause))
        };
        let reduce: Reduce<T> = Box::new(move |scope, bucket| scope.iallreduce(bucket, op.clone()));
        self.start_child("buckets", script, |comm| Buckets::new(own(comm), starts, reduce))
    }
}

impl<T: Element> Buckets<T> {
    fn new(comm: Communicator, starts: Vec<usize>, reduce: Reduce<T>) -> Self {
        let (count, mut first, mut buckets) = (starts.len() - 1, 0, Vec::new());
        let mut room = Buffer::scratch(starts[count]);
        while first < count {
            let fits = |&end: &usize| (end - starts[first]) * size_of::<T>() <= BUCKET_BYTES;
            let keys = first..first + starts[first + 1..].partition_point(fits).max(1);
            let round = Round::new(room.split_to(starts[keys.end] - starts[first]), keys.len());
            let scope = comm.scope(first as u64);
            first = keys.end;
            buckets.push(Bucket { keys, scope, round: Mutex::new(round) });
        }
        Self { comm, starts, buckets, reduce }
    }

    /// Copies `data` in as this round's array number `key`. It does not wait for other ranks.
    ///
    /// # Errors
    /// If there is no such key, the length is not that key's, or it has been added in this round
    /// already. The round is then as it was.
    pub fn add(&self, key: usize, data: &[T]) -> Result<()> {
        let refuse = |cause: String| Err(self.comm.refuse("add", Error::invalid(cause)));
        let Some(bucket) = self.buckets.get(self.buckets.partition_point(|it| it.keys.end <= key))
        else {
            return refuse(format!("there is no key {key}: there are {}", self.starts.len() - 1));
        };
        let (len, given) = (self.starts[key + 1] - self.starts[key], data.len());
        if given != len {
            return refuse(format!("key {key} has {len} elements, not {given}"));
        }
        let round = &mut *bucket.round.lock().unwrap();
        if mem::replace(&mut round.is_added[key - bucket.keys.start], true) {
            return refuse(format!("key {key} has been added in this round already"));
        }
        round.elements[self.starts[key] - self.starts[bucket.keys.start]..][..len]
            .copy_from_slice(data);
        round.missing -= 1;
        if round.missing == 0 {
            round.reduction = Some((self.reduce)(&bucket.scope, mem::take(&mut round.elements)));
        }
        Ok(())
    }

    /// Ends the round, and gives the reduced arrays: [`part(key)`](Parts::part) is one. The next
    /// round begins at this call.
    ///
    /// # Errors
    /// Those of [every collective](Communicator#errors-of-every-collective).
    /// Also, on all ranks, if one of them has not added some key. The buckets are then of no more use.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn finish(&self) -> Request<Parts<T>> {
        let lens: Vec<_> = self.starts.windows(2).map(|ends| ends[1] - ends[0]).collect();
        let mut room = Buffer::scratch(self.starts[lens.len()]);
        let reductions = self.buckets.iter().map(|Bucket { keys, scope, round }| {
            let elements = room.split_to(self.starts[keys.end] - self.starts[keys.start]);
            let round = mem::replace(&mut *round.lock().unwrap(), Round::new(elements, keys.len()));
            round.reduction.unwrap_or_else(|| {
                let key = keys.start + round.is_added.iter().take_while(|&&added| added).count();
                let refuse = |(): &mut ()| Err(Error::invalid(format!("key {key} was not added")));
                scope.start_call("finish", (), refuse, |()| Buffer::default())
            })
        });
        Request::all(reductions.collect(), |buckets| {
            let mut whole = Buffer::default();
            buckets.into_iter().for_each(|bucket| whole.unsplit(bucket));
            Parts::new(whole, lens)
        })
    }
}

impl<T> fmt::Debug for Buckets<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buckets")
            .field("keys", &(self.starts.len() - 1))
            .field("buckets", &self.buckets.len())
            .finish_non_exhaustive()
    }
}
