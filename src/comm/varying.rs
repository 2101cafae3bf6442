//! Collectives whose blocks differ in length. The ranks first tell each other the lengths.

use std::convert::identity;

use super::blocks::holds_counts;
use super::steps::{Steps, room_for, room_in};
use super::{Communicator, Parts, Request};
use crate::actor::Session;
use crate::buffer::{Buffer, Data, DataMut, in_order, region_of, region_of_mut};
use crate::collective::{Algorithm, Call, Counts, Neighbors};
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

/// Where the blocks go, with the lengths of those that this rank sends if it sends several.
pub(super) enum Routing {
    Gather,
    Scatter(Vec<usize>),
    Allgather,
    Alltoall(Vec<usize>),
    Neighbors(Vec<usize>, Neighbors),
}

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
        let is_root = self.rank() == root;
        let finish = move |parts| Ok(is_root.then_some(parts));
        self.vary(call, Buffer::from(data), Ok(Routing::Gather), finish)
    }

    /// As [`gatherv`](Self::gatherv), but lends `input`, and writes the blocks to the start of the
    /// root's `output`. It hands both back, with the length of each block. On the other ranks
    /// `output` is not used and may be empty, and there are no lengths.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (_, all, counts) = world.igatherv([0.5; 2], vec![0.0; 3 * world.size()], 0).await?;
    /// let len: usize = counts.iter().sum();
    /// assert_eq!(all[..len], vec![0.5; len]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if `output` is too short, with [`BufferTooSmall`](crate::ErrorKind::BufferTooSmall).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn igatherv<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        root: usize,
    ) -> Request<(I, O, Vec<usize>)> {
        let call = Varying("igatherv", Kind::Gatherv, root);
        self.vary_into(call, (input, output), Ok(Routing::Gather), identity)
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
        let plan = self.plan_scatter(data.len(), counts, root);
        self.vary(call, self.copy_at(root, data), plan, |block| Ok(block.into_buffer()))
    }

    /// As [`scatterv`](Self::scatterv), but lends `input`, and writes this rank's block to the start
    /// of `output`. It hands both back, with the block's length.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let (all, room) = (vec![0.5; counts.iter().sum()], vec![0.0; world.size()]);
    /// let (_, mine, count) = world.iscatterv(all, room, &counts, 0).await?;
    /// assert_eq!(mine[..count], vec![0.5; world.rank()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if `output` is too short, with [`BufferTooSmall`](crate::ErrorKind::BufferTooSmall).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn iscatterv<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        mut input: I,
        output: O,
        counts: &[usize],
        root: usize,
    ) -> Request<(I, O, usize)> {
        let call = Varying("iscatterv", Kind::Scatterv, root);
        let plan = self.plan_scatter(in_order(&mut input).len(), counts, root);
        self.vary_into(call, (input, output), plan, |counts| counts[0])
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
        self.vary(call, Buffer::from(data), Ok(Routing::Allgather), Ok)
    }

    /// As [`allgatherv`](Self::allgatherv), but lends `input`, and writes the blocks to the start of
    /// `output`. It hands both back, with the length of each block.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let room = vec![0.0; world.size() * world.size()];
    /// let (_, _all, counts) = world.iallgatherv(vec![0.5; world.rank()], room).await?;
    /// assert!(counts.into_iter().eq(0..world.size()));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if `output` is too short, with [`BufferTooSmall`](crate::ErrorKind::BufferTooSmall).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn iallgatherv<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
    ) -> Request<(I, O, Vec<usize>)> {
        let call = Varying("iallgatherv", Kind::Allgatherv, 0);
        self.vary_into(call, (input, output), Ok(Routing::Allgather), identity)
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
        let call = Varying("alltoallv", Kind::Alltoallv, 0);
        self.vary(call, Buffer::from(data), self.plan_alltoall(data.len(), send_counts), Ok)
    }

    /// As [`alltoallv`](Self::alltoallv), but lends `input`, and writes the blocks to the start of
    /// `output`. It hands both back, with the length of each block.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let counts: Vec<usize> = (0..world.size()).collect();
    /// let (data, room) = (vec![0.5; counts.iter().sum()], vec![0.0; world.size().pow(2)]);
    /// let (_, _received, lengths) = world.ialltoallv(data, room, &counts).await?;
    /// assert_eq!(lengths, vec![world.rank(); world.size()]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    /// Also if `output` is too short, with [`BufferTooSmall`](crate::ErrorKind::BufferTooSmall).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    pub fn ialltoallv<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        mut input: I,
        output: O,
        send_counts: &[usize],
    ) -> Request<(I, O, Vec<usize>)> {
        let call = Varying("ialltoallv", Kind::Alltoallv, 0);
        let plan = self.plan_alltoall(in_order(&mut input).len(), send_counts);
        self.vary_into(call, (input, output), plan, identity)
    }

    fn plan_scatter(&self, len: usize, counts: &[usize], root: usize) -> Result<Routing> {
        if self.rank() != root {
            return Ok(Routing::Scatter(Vec::new()));
        }
        holds_counts("input", len, self.size(), counts).map(|()| Routing::Scatter(counts.into()))
    }

    pub(super) fn plan_alltoall(&self, len: usize, counts: &[usize]) -> Result<Routing> {
        holds_counts("input", len, self.size(), counts).map(|()| Routing::Alltoall(counts.into()))
    }

    /// Starts `plan` on `input`, into new memory.
    pub(super) fn vary<I: Data, T>(
        &self,
        call: Varying,
        input: I,
        plan: Result<Routing>,
        finish: impl FnOnce(Parts<I::Element>) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let script = plan.map(|plan| {
            async |steps: Steps<'_>, input: Input| {
                let (kind, counts) = plan.tell(steps, input.len()).await?;
                let sender = |block: usize| match kind {
                    Kind::Scatterv => steps.root(),
                    Kind::NeighborAlltoallv => {
                        counts.neighbors.sources[block].unwrap_or(steps.rank())
                    }
                    _ => block,
                };
                let (room, lengths) = (room_for(&counts.recv, sender)?, counts.recv.clone());
                let call = |output| input.call(steps, kind, counts, output);
                let (elements, algorithm) = steps.fill(room, call).await?;
                Ok((Parts::new(elements, lengths), algorithm))
            }
        });
        self.start_varying(call, input, script, |_, parts| finish(parts))
    }

    /// Starts `plan` on an input, into the start of an output. `finish` gets the receive counts.
    pub(super) fn vary_into<I: Data, O: DataMut<Element = I::Element>, T: 'static>(
        &self,
        Varying(operation, family, root): Varying,
        both: (I, O),
        plan: Result<Routing>,
        finish: fn(Vec<usize>) -> T,
    ) -> Request<(I, O, T)> {
        let describe = |(input, output): &mut (I, O)| {
            self.check_rank("root", root)?;
            // SAFETY: `start_script` keeps the buffers in place and untouched.
            let (region, output) = unsafe { (region_of(input), region_of_mut(output)) };
            let (plan, input) = (plan?, Input { element: ElementType::of::<I::Element>(), region });
            Ok(async move |session: Session| {
                let steps = Steps::new(&session, family, root);
                let (kind, counts) = plan.tell(steps, input.len()).await?;
                let room = room_in(output, &counts.recv, input.element.size)?;
                let lengths = counts.recv.clone();
                Ok((lengths, session.run(family, &input.call(steps, kind, counts, room)?).await?))
            })
        };
        let finish = move |(input, output), lengths| Ok((input, output, finish(lengths)));
        self.start_script(operation, both, describe, finish)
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

impl Routing {
    /// Tells the lengths, and gives the kind and the counts of the call that moves the data. This
    /// rank's input has `len` elements.
    async fn tell(self, steps: Steps<'_>, len: usize) -> Result<(Kind, Counts)> {
        let (size, none) = (steps.size(), Counts::default());
        Ok(match self {
            Self::Gather => {
                let senders = if steps.rank() == steps.root() { size } else { 0 };
                let recv = steps.tell(Kind::Gather, &[len], senders).await?;
                (Kind::Gatherv, Counts { recv, ..none })
            }
            Self::Scatter(send) => {
                let recv = steps.tell(Kind::Scatter, &send, 1).await?;
                (Kind::Scatterv, Counts { send, recv, ..none })
            }
            Self::Allgather => {
                let recv = steps.tell(Kind::Allgather, &[len], size).await?;
                (Kind::Allgatherv, Counts { recv, ..none })
            }
            Self::Alltoall(send) => {
                let recv = steps.tell(Kind::Alltoall, &send, size).await?;
                (Kind::Alltoallv, Counts { send, recv, ..none })
            }
            Self::Neighbors(send, neighbors) => {
                let recv = steps.tell_neighbors(&send, &neighbors).await?;
                (Kind::NeighborAlltoallv, Counts { send, recv, neighbors })
            }
        })
    }
}

impl Input {
    pub fn len(self) -> usize {
        self.region.len() / self.element.size
    }

    pub fn call(
        self,
        steps: Steps<'_>,
        kind: Kind,
        counts: Counts,
        output: Region,
    ) -> Result<Call> {
        let call =
            Call { root: steps.root(), ..Call::new(kind, self.element, self.region, output) };
        with_counts(call, counts, steps.rank(), steps.size())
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
