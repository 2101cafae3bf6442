//! Collectives whose blocks differ in length. The ranks first tell each other the lengths.

use super::blocks::holds_counts;
use super::steps::{Steps, room_for};
use super::{Communicator, Parts, Request};
use crate::actor::Session;
use crate::buffer::{Buffer, Data, region_of};
use crate::collective::{Algorithm, Call, Counts};
use crate::element::{Element, ElementType};
use crate::error::Result;
use crate::region::Region;
use crate::wire::Kind;

/// What a rank gives to a collective.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub element: ElementType,
    pub region: Region,
}

/// A `v` call's name for its errors, its kind, and its root or 0.
#[derive(Clone, Copy)]
pub(super) struct Varying(pub &'static str, pub Kind, pub usize);

impl Communicator {
    /// As [`gather`](Self::gather), but each rank's `data` may have any length.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// if let Some(all) = world.gatherv(&vec![0.5; world.rank()], 0).await? {
    ///     assert!(all.counts().iter().copied().eq(0..world.size()));
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn gatherv<T: Element>(&self, data: &[T], root: usize) -> Request<Option<Parts<T>>> {
        let call = Varying("gatherv", Kind::Gatherv, root);
        self.start_varying(call, Buffer::from(data), Ok(gather), |_, parts| Ok(parts))
    }

    /// As [`gatherv`](Self::gatherv), but lends `input` and hands it back beside the result.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (mine, all) = world.igatherv(vec![0.5; world.rank()], 0).await?;
    /// assert!(all.is_none_or(|all| all.part(0) == mine));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn igatherv<I: Data<Element = T>, T: Element>(
        &self,
        input: I,
        root: usize,
    ) -> Request<(I, Option<Parts<T>>)> {
        self.start_varying(Varying("igatherv", Kind::Gatherv, root), input, Ok(gather), both)
    }

    /// Gives rank `r` the next `counts[r]` elements of `root`'s `data`. The others' `data` and
    /// `counts` are not used and may be empty.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let mine = world.scatterv(&vec![0.5; counts.iter().sum()], &counts, 0).await?;
    /// assert_eq!(mine.len(), world.rank());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn scatterv<T: Element>(
        &self,
        data: &[T],
        counts: &[usize],
        root: usize,
    ) -> Request<Buffer<T>> {
        let call = Varying("scatterv", Kind::Scatterv, root);
        self.start_scatterv(call, self.copy_at(root, data), counts, |_, block| Ok(block))
    }

    /// As [`scatterv`](Self::scatterv), but lends `input` and hands it back beside the result.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let (_, mine) = world.iscatterv(vec![0.5; counts.iter().sum()], &counts, 0).await?;
    /// assert_eq!(mine.len(), world.rank());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn iscatterv<I: Data>(
        &self,
        input: I,
        counts: &[usize],
        root: usize,
    ) -> Request<(I, Buffer<I::Element>)> {
        self.start_scatterv(Varying("iscatterv", Kind::Scatterv, root), input, counts, both)
    }

    /// As [`allgather`](Self::allgather), but each rank's `data` may have any length.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let name = format!("rank {}", world.rank());
    /// let names = world.allgatherv(name.as_bytes()).await?;
    /// assert_eq!(names.part(0), b"rank 0");
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn allgatherv<T: Element>(&self, data: &[T]) -> Request<Parts<T>> {
        let call = Varying("allgatherv", Kind::Allgatherv, 0);
        self.start_varying(call, Buffer::from(data), Ok(allgather), |_, parts| Ok(parts))
    }

    /// As [`allgatherv`](Self::allgatherv), but lends `input` and hands it back beside the result.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (mine, all) = world.iallgatherv(vec![0.5; world.rank()]).await?;
    /// assert_eq!(all.part(world.rank()), mine);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn iallgatherv<I: Data>(&self, input: I) -> Request<(I, Parts<I::Element>)> {
        self.start_varying(Varying("iallgatherv", Kind::Allgatherv, 0), input, Ok(allgather), both)
    }

    /// Sends rank `r` the next `send_counts[r]` elements of `data`, and gives what each rank sent here.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let received = world.alltoallv(&vec![0.5; counts.iter().sum()], &counts).await?;
    /// assert_eq!(received.counts(), vec![world.rank(); world.size()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn alltoallv<T: Element>(&self, data: &[T], send_counts: &[usize]) -> Request<Parts<T>> {
        self.start_alltoallv("alltoallv", Buffer::from(data), send_counts, |_, parts| Ok(parts))
    }

    /// As [`alltoallv`](Self::alltoallv), but lends `input` and hands it back beside the result.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let (_, received) = world.ialltoallv(vec![0.5; counts.iter().sum()], &counts).await?;
    /// assert_eq!(received.len(), world.rank() * world.size());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if the result is past the limit of [`Parts`].
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn ialltoallv<I: Data>(
        &self,
        input: I,
        send_counts: &[usize],
    ) -> Request<(I, Parts<I::Element>)> {
        self.start_alltoallv("ialltoallv", input, send_counts, both)
    }

    fn start_scatterv<I: Data, T>(
        &self,
        call @ Varying(_, _, root): Varying,
        input: I,
        counts: &[usize],
        finish: impl FnOnce(I, Buffer<I::Element>) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let send = if self.rank() == root {
            holds_counts("input", input.elements().len(), self.size(), counts)
                .map(|()| counts.into())
        } else {
            Ok(Vec::new())
        };
        let script =
            send.map(|send| async |steps: Steps<'_>, input| scatter(steps, input, send).await);
        self.start_varying(call, input, script, finish)
    }

    fn start_alltoallv<I: Data, T>(
        &self,
        operation: &'static str,
        input: I,
        counts: &[usize],
        finish: impl FnOnce(I, Parts<I::Element>) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let send = counts.to_vec();
        let script = holds_counts("input", input.elements().len(), self.size(), counts)
            .map(|()| async |steps: Steps<'_>, input| alltoall(steps, input, send).await);
        self.start_varying(Varying(operation, Kind::Alltoallv, 0), input, script, finish)
    }

    /// Starts `script` on `input`, unless the arguments that it was to be made of were wrong.
    pub(super) fn start_varying<I: Data, Script, Value: Send + 'static, T>(
        &self,
        Varying(operation, kind, root): Varying,
        input: I,
        script: Result<Script>,
        finish: impl FnOnce(I, Value) -> Result<T> + Send + 'static,
    ) -> Request<T>
    where
        Script: AsyncFnOnce(Steps<'_>, Input) -> Result<(Value, Algorithm)> + Send + 'static,
    {
        let describe = |input: &mut I| {
            self.check_rank("root", root)?;
            // SAFETY: `start_script` keeps the input in place and untouched.
            let region = unsafe { region_of(input) };
            let (script, input) =
                (script?, Input { element: ElementType::of::<I::Element>(), region });
            Ok(async move |session: Session| script(Steps::new(&session, kind, root), input).await)
        };
        self.start_script(operation, input, describe, finish)
    }
}

pub(super) fn both<I, Value>(input: I, value: Value) -> Result<(I, Value)> {
    Ok((input, value))
}

impl Input {
    pub fn len(self) -> usize {
        self.region.len() / self.element.size
    }

    /// Runs the call of `kind` that has these `counts`, into new memory for `counts.recv`.
    pub async fn exchange<T: Element>(
        self,
        steps: Steps<'_>,
        kind: Kind,
        counts: Counts,
        sender: impl Fn(usize) -> usize,
    ) -> Result<(Parts<T>, Algorithm)> {
        let (room, lengths) = (room_for(&counts.recv, sender)?, counts.recv.clone());
        let call = |output| {
            let call =
                Call { root: steps.root(), ..Call::new(kind, self.element, self.region, output) };
            with_counts(call, counts, steps.rank(), steps.size())
        };
        let (elements, algorithm) = steps.fill(room, call).await?;
        Ok((Parts::new(elements, lengths), algorithm))
    }
}

/// Makes a `v` call of `call`, for a caller that knows all the `counts` that [`Call`] asks of this
/// `rank` of `size`. It checks them against the regions, but does not check the root.
pub(crate) fn with_counts(
    mut call: Call,
    counts: Counts,
    rank: usize,
    size: usize,
) -> Result<Call> {
    let [input, output] = [call.input, call.output].map(|all| all.len() / call.element.size);
    let (destinations, sources) = match call.kind {
        Kind::Gatherv => (None, (rank == call.root).then_some(size)),
        Kind::Scatterv => ((rank == call.root).then_some(size), None),
        Kind::Allgatherv => (None, Some(size)),
        Kind::Alltoallv => (Some(size), Some(size)),
        _ => (Some(counts.neighbors.destinations.len()), Some(counts.neighbors.sources.len())),
    };
    destinations.map_or(Ok(()), |blocks| holds_counts("input", input, blocks, &counts.send))?;
    sources.map_or(Ok(()), |blocks| holds_counts("output", output, blocks, &counts.recv))?;
    if call.kind == Kind::Allgatherv {
        holds_counts("input", input, 1, &counts.recv[rank..=rank])?;
        // All ranks see that the counts are equal, so all can take the faster way.
        if counts.recv.iter().all(|&count| count == input) {
            return Ok(Call { kind: Kind::Allgather, ..call });
        }
    }
    call.counts = Some(Box::new(counts));
    Ok(call)
}

pub(super) async fn gather<T: Element>(
    steps: Steps<'_>,
    input: Input,
) -> Result<(Option<Parts<T>>, Algorithm)> {
    let is_root = steps.rank() == steps.root();
    let senders = if is_root { steps.size() } else { 0 };
    let recv = steps.tell(Kind::Gather, &[input.len()], senders).await?;
    let counts = Counts { recv, ..Counts::default() };
    let (parts, algorithm) = input.exchange(steps, Kind::Gatherv, counts, |rank| rank).await?;
    Ok((is_root.then_some(parts), algorithm))
}

pub(super) async fn scatter<T: Element>(
    steps: Steps<'_>,
    input: Input,
    send: Vec<usize>,
) -> Result<(Buffer<T>, Algorithm)> {
    let recv = steps.tell(Kind::Scatter, &send, 1).await?;
    let counts = Counts { send, recv, ..Counts::default() };
    let (block, algorithm) =
        input.exchange(steps, Kind::Scatterv, counts, |_| steps.root()).await?;
    Ok((block.into_buffer(), algorithm))
}

pub(super) async fn allgather<T: Element>(
    steps: Steps<'_>,
    input: Input,
) -> Result<(Parts<T>, Algorithm)> {
    let recv = steps.tell(Kind::Allgather, &[input.len()], steps.size()).await?;
    input.exchange(steps, Kind::Allgatherv, Counts { recv, ..Counts::default() }, |rank| rank).await
}

async fn alltoall<T: Element>(
    steps: Steps<'_>,
    input: Input,
    send: Vec<usize>,
) -> Result<(Parts<T>, Algorithm)> {
    let recv = steps.tell(Kind::Alltoall, &send, steps.size()).await?;
    let counts = Counts { send, recv, ..Counts::default() };
    input.exchange(steps, Kind::Alltoallv, counts, |rank| rank).await
}
