//! Collectives on serde values.
//!
//! A rank that cannot encode its value still takes part, and sends the reason in its place. Values
//! are decoded after the collective has ended. So neither failure puts the ranks out of step.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::blocks::holds_blocks;
use super::objects::{bad_object, decode_from};
use super::steps::{Steps, room_for};
use super::varying::{Input, Routing, Varying};
use super::{Communicator, Parts, Request};
use crate::buffer::Buffer;
use crate::collective::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::wire::{Kind, codec};

/// The last byte of a parcel tells what the rest is: an object, or why there is none.
const OBJECT: u8 = 0;
const TOO_LARGE: u8 = 1;
const UNENCODABLE: u8 = 2;

/// The parcel for `value`, and the error that it holds instead, if it does.
fn pack(value: &(impl Serialize + ?Sized)) -> (Vec<u8>, Result<()>) {
    let (mut parcel, label, packed) = match codec::encode_object(value) {
        Ok(bytes) => (bytes, OBJECT, Ok(())),
        Err(error) => {
            let label = if error.kind() == ErrorKind::Limit { TOO_LARGE } else { UNENCODABLE };
            (error.cause().into(), label, Err(error))
        }
    };
    parcel.push(label);
    (parcel, packed)
}

fn unpack<T: DeserializeOwned>(sender: usize, parcel: &[u8]) -> Result<T> {
    let (&label, contents) = parcel.split_last().unwrap_or((&UNENCODABLE, b"it is empty"));
    let kind = match label {
        OBJECT => return decode_from(sender, contents),
        TOO_LARGE => ErrorKind::Limit,
        _ => ErrorKind::Encoding,
    };
    Err(bad_object(sender, kind, &String::from_utf8_lossy(contents)))
}

fn unpack_all<T: DeserializeOwned>(parcels: &Parts<u8>) -> impl Iterator<Item = Result<T>> {
    parcels.parts().enumerate().map(|(sender, parcel)| unpack(sender, parcel))
}

/// The parcels end to end, their lengths, and the first error that one of them holds.
fn pack_all<'a, T: Serialize + 'a>(
    values: impl Iterator<Item = &'a T>,
) -> (Vec<u8>, Vec<usize>, Result<()>) {
    let (mut parcels, mut lengths, mut all_packed) = (Vec::new(), Vec::new(), Ok(()));
    for (parcel, packed) in values.map(pack) {
        lengths.push(parcel.len());
        parcels.extend(parcel);
        all_packed = all_packed.and(packed);
    }
    (parcels, lengths, all_packed)
}

fn fold_all<T: DeserializeOwned>(parcels: &Parts<u8>, combine: impl Fn(T, T) -> T) -> Result<T> {
    let mut values = unpack_all(parcels);
    let first = values.next().expect("a communicator has a rank")?;
    values.try_fold(first, |left, right| Ok(combine(left, right?)))
}

impl Communicator {
    /// Gives every rank, the root too, a copy of `root`'s `value`. The others' is not used and may
    /// be `None`.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let settings = (world.rank() == 0).then(|| vec!["fast".to_owned()]);
    /// assert_eq!(world.bcast_object(settings.as_ref(), 0).await?, ["fast"]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// An object that cannot be encoded or decoded, or is past the
    /// [limits](Self::send_object), is different. Its error names its sender, and reaches the
    /// ranks that were to get it and a sender that could not encode it. The communicator lives on.
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn bcast_object<T: Serialize + DeserializeOwned>(
        &self,
        value: Option<&T>,
        root: usize,
    ) -> Request<T> {
        let is_root = self.rank() == root;
        let parcel = value.filter(|_| is_root).map(|value| pack(value).0);
        let script = async move |steps: Steps<'_>, input: Input| {
            let len = steps.bcast_word(input.len()).await?;
            let room = if is_root { Buffer::default() } else { room_for(&[len], |_| root)? };
            let call = |room| {
                let parcel = if is_root { input.region } else { room };
                Ok(Call::new(Kind::Bcast, input.element, parcel, parcel))
            };
            steps.fill(room, call).await
        };
        let script = match parcel {
            None if is_root => Err(Error::invalid("the root passed no value")),
            _ => Ok(script),
        };
        let finish = move |sent: Vec<u8>, received: Buffer<u8>| {
            unpack(root, if is_root { &sent } else { &received })
        };
        let call = Varying("bcast_object", Kind::BcastObject, root);
        self.start_varying(call, parcel.unwrap_or_default(), script, finish)
    }

    /// Gives `root` every rank's `value`, in rank order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// if let Some(names) = world.gather_object(&format!("rank {}", world.rank()), 0).await? {
    ///     assert_eq!(names[0], "rank 0");
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn gather_object<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: usize,
    ) -> Request<Option<Vec<T>>> {
        let call = Varying("gather_object", Kind::GatherObject, root);
        self.gather_parcels(call, value, |parcels| unpack_all(parcels).collect())
    }

    /// Gives rank `r` a copy of `root`'s `values[r]`. The others' `values` are not used and may be empty.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let jobs: Vec<String> = (0..world.size()).map(|rank| format!("job {rank}")).collect();
    /// assert_eq!(world.scatter_object(&jobs, 0).await?, jobs[world.rank()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn scatter_object<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
        root: usize,
    ) -> Request<T> {
        let is_root = self.rank() == root;
        let (parcels, send, all_packed) = pack_all(values.iter().filter(|_| is_root));
        let checked =
            if is_root { holds_blocks("input", values.len(), self.size(), 1) } else { Ok(()) };
        let finish = move |parcel: Parts<u8>| all_packed.and_then(|()| unpack(root, &parcel));
        let call = Varying("scatter_object", Kind::ScatterObject, root);
        self.vary(call, parcels, checked.map(|()| Routing::Scatter(send)), finish)
    }

    /// Gives every rank every rank's `value`, in rank order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let names = world.allgather_object(&format!("rank {}", world.rank())).await?;
    /// assert_eq!((names.len(), &names[0][..]), (world.size(), "rank 0"));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn allgather_object<T: Serialize + DeserializeOwned>(&self, value: &T) -> Request<Vec<T>> {
        let call = Varying("allgather_object", Kind::AllgatherObject, 0);
        let finish = |parcels| unpack_all(&parcels).collect();
        self.vary(call, pack(value).0, Ok(Routing::Allgather), finish)
    }

    /// Gives `root` all the ranks' values, combined in rank order.
    ///
    /// `combine` must be associative, and the same on all ranks. How its calls are grouped, and on
    /// which ranks and threads they run, is not specified.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let join = |left: String, right: String| format!("{left}, {right}");
    /// if let Some(list) = world.reduce_object(&world.rank().to_string(), 0, join).await? {
    ///     assert_eq!(list.split(", ").count(), world.size());
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn reduce_object<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        root: usize,
        combine: impl Fn(T, T) -> T + Send + 'static,
    ) -> Request<Option<T>> {
        let fold = move |parcels: &Parts<u8>| fold_all(parcels, combine);
        self.gather_parcels(Varying("reduce_object", Kind::ReduceObject, root), value, fold)
    }

    /// As [`reduce_object`](Self::reduce_object), but every rank gets the result. Each holds all the
    /// encoded values meanwhile, so spread a large table with [`exchange_objects`](Self::exchange_objects).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let longest = |a: String, b: String| if b.len() > a.len() { b } else { a };
    /// let word = world.allreduce_object(&"o".repeat(world.rank()), longest).await?;
    /// assert_eq!(word.len(), world.size() - 1);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn allreduce_object<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
        combine: impl Fn(T, T) -> T + Send + 'static,
    ) -> Request<T> {
        let call = Varying("allreduce_object", Kind::AllreduceObject, 0);
        let finish = move |parcels| fold_all(&parcels, combine);
        self.vary(call, pack(value).0, Ok(Routing::Allgather), finish)
    }

    /// Sends rank `r` a copy of `values[r]`, and gives what each rank sent here, in rank order.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let letters: Vec<String> = (0..world.size()).map(|to| format!("dear {to}")).collect();
    /// assert_eq!(world.alltoall_object(&letters).await?[0], letters[world.rank()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn alltoall_object<T: Serialize + DeserializeOwned>(
        &self,
        values: &[T],
    ) -> Request<Vec<T>> {
        let (parcels, send, all_packed) = pack_all(values.iter());
        let plan = holds_blocks("input", values.len(), self.size(), 1)
            .and_then(|()| self.plan_alltoall(parcels.len(), &send));
        let finish = move |parcels| all_packed.and_then(|()| unpack_all(&parcels).collect());
        self.vary(Varying("alltoall_object", Kind::AlltoallObject, 0), parcels, plan, finish)
    }

    /// As [`exchange`](Self::exchange), for any number of objects to each rank. They arrive by
    /// ascending sender, and then in their order. Those for one rank count as one against the limits.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let words = ["to", "be"].map(|word| (word.len() % world.size(), word.to_owned()));
    /// for (_sender, word) in world.exchange_objects(words).await? {
    ///     assert_eq!(word.len() % world.size(), world.rank());
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// As for [`bcast_object`](Self::bcast_object).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn exchange_objects<T: Serialize + DeserializeOwned>(
        &self,
        values: impl IntoIterator<Item = (usize, T)>,
    ) -> Request<Vec<(usize, T)>> {
        // A byte goes with each value, so that a short parcel cannot claim billions of `()`.
        let mut by_rank = BTreeMap::<usize, Vec<(u8, T)>>::new();
        values.into_iter().for_each(|(to, value)| by_rank.entry(to).or_default().push((0, value)));
        let mut all_packed = Ok(());
        let parcels = by_rank.into_iter().map(|(to, values)| {
            let (parcel, packed) = pack(&values);
            all_packed = all_packed.clone().and(packed);
            (to, parcel)
        });
        let parcels: Vec<_> = parcels.collect();
        let finish = move |arrivals: Vec<(usize, Buffer<u8>)>| {
            let mut values = all_packed.map(|()| Vec::new())?;
            for (from, parcel) in arrivals {
                values.extend(
                    unpack::<Vec<(u8, T)>>(from, &parcel)?.into_iter().map(|(_, it)| (from, it)),
                );
            }
            Ok(values)
        };
        self.start_exchange(Varying("exchange_objects", Kind::ExchangeObjects, 0), parcels, finish)
    }

    fn gather_parcels<T>(
        &self,
        call @ Varying(_, _, root): Varying,
        value: &impl Serialize,
        open: impl FnOnce(&Parts<u8>) -> Result<T> + Send + 'static,
    ) -> Request<Option<T>> {
        let (parcel, packed) = pack(value);
        let is_root = self.rank() == root;
        let finish =
            move |parcels| packed.and_then(|()| is_root.then(|| open(&parcels)).transpose());
        self.vary(call, parcel, Ok(Routing::Gather), finish)
    }
}
