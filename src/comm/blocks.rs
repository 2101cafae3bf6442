//! Collectives that move blocks of one length: gather, scatter, allgather and alltoall.

use super::steps::{Steps, room_for};
use super::{Communicator, Request};
use crate::actor::Session;
use crate::buffer::{Buffer, Data, DataMut, region_of, region_of_mut};
use crate::collective::Call;
use crate::element::{Element, ElementType};
use crate::error::{Error, Result};
use crate::region::Region;
use crate::wire::Kind;

impl Communicator {
    /// Gives `root` every rank's `data`, in rank order. All must be as long.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// if let Some(ranks) = world.gather(&[world.rank()], 0).await? {
    ///     assert!(ranks.iter().copied().eq(0..world.size()));
    /// }
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn gather<T: Element>(&self, data: &[T], root: usize) -> Request<Option<Buffer<T>>> {
        let is_root = self.rank() == root;
        let output = Buffer::scratch(if is_root { self.size() * data.len() } else { 0 });
        let finish = move |(_, output)| is_root.then_some(output);
        self.move_blocks("gather", Kind::Gather, root, (Buffer::from(data), output), finish)
    }

    /// As [`gather`](Self::gather), but lends `input` and `output` and hands them back. Away from
    /// the root, `output` is not used and may be empty.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let output = vec![0; if world.rank() == 0 { world.size() } else { 0 }];
    /// let (_, ranks) = world.igather(world.rank(), output, 0).await?;
    /// assert!(ranks.is_sorted());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn igather<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        root: usize,
    ) -> Request<(I, O)> {
        self.move_blocks("igather", Kind::Gather, root, (input, output), |both| both)
    }

    /// Cuts `root`'s `data` into equal blocks, and gives one to each rank. The others' `data` is not
    /// used and may be empty.
    ///
    /// The root first announces the length, which [`iscatter`](Self::iscatter) does not, so all
    /// ranks must call the same one of the two.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let deck: Vec<usize> = (0..if world.rank() == 0 { 2 * world.size() } else { 0 }).collect();
    /// let hand = world.scatter(&deck, 0).await?;
    /// assert_eq!(hand, [2 * world.rank(), 2 * world.rank() + 1]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn scatter<T: Element>(&self, data: &[T], root: usize) -> Request<Buffer<T>> {
        let describe = |data: &mut Buffer<T>| {
            self.check_rank("root", root)?;
            let len = block_length(data.len(), self.size())?;
            // SAFETY: `start_script` keeps the data in place and untouched.
            let input = unsafe { data.region() };
            Ok(async move |session: Session| {
                let steps = Steps::new(&session, Kind::Scatter, root);
                let len = steps.bcast_word(len).await?;
                let call =
                    |output| Ok(Call::new(Kind::Scatter, ElementType::of::<T>(), input, output));
                steps.fill(room_for::<T>(&[len], |_| root)?, call).await
            })
        };
        self.start_script("scatter", self.copy_at(root, data), describe, |_, block| Ok(block))
    }

    /// As [`scatter`](Self::scatter), but lends `input` and `output` and hands them back. Away from
    /// the root, `input` is not used and may be empty.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let ranks: Vec<usize> = (0..world.size()).collect();
    /// let (_, mine) = world.iscatter(ranks, 0usize, 0).await?;
    /// assert_eq!(mine, world.rank());
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iscatter<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
        root: usize,
    ) -> Request<(I, O)> {
        self.move_blocks("iscatter", Kind::Scatter, root, (input, output), |both| both)
    }

    /// Gives every rank every rank's `data`, in rank order. All must be as long.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let ranks = world.allgather(&[world.rank()]).await?;
    /// assert!(ranks.iter().copied().eq(0..world.size()));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn allgather<T: Element>(&self, data: &[T]) -> Request<Buffer<T>> {
        let both = (Buffer::from(data), Buffer::scratch(self.size() * data.len()));
        self.move_blocks("allgather", Kind::Allgather, 0, both, |(_, output)| output)
    }

    /// As [`allgather`](Self::allgather), but lends `input` and `output` and hands them back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let (mine, ranks) = world.iallgather(world.rank(), vec![0; world.size()]).await?;
    /// assert_eq!(ranks[world.rank()], mine);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn iallgather<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
    ) -> Request<(I, O)> {
        self.move_blocks("iallgather", Kind::Allgather, 0, (input, output), |both| both)
    }

    /// Cuts every rank's `data` into equal blocks, one for each rank, and gives each rank its
    /// blocks in the order of their senders.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let row: Vec<_> = (0..world.size()).map(|to| [world.rank(), to]).collect();
    /// let column = world.alltoall(&row).await?;
    /// assert!(column.iter().enumerate().all(|(from, &cell)| cell == [from, world.rank()]));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end.
    pub fn alltoall<T: Element>(&self, data: &[T]) -> Request<Buffer<T>> {
        let both = (Buffer::from(data), Buffer::scratch(data.len()));
        self.move_blocks("alltoall", Kind::Alltoall, 0, both, |(_, output)| output)
    }

    /// As [`alltoall`](Self::alltoall), but lends `input` and `output` and hands them back.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let size = world.size();
    /// let (_, senders) = world.ialltoall(vec![world.rank(); size], vec![0; size]).await?;
    /// assert!(senders.into_iter().eq(0..size));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](Self#errors-of-every-collective).
    ///
    /// # Dropping
    /// It runs to its end, and then its buffers are dropped.
    #[inline]
    pub fn ialltoall<I: Data, O: DataMut<Element = I::Element>>(
        &self,
        input: I,
        output: O,
    ) -> Request<(I, O)> {
        self.move_blocks("ialltoall", Kind::Alltoall, 0, (input, output), |both| both)
    }

    /// A copy of `data` at `root`, and nothing elsewhere.
    pub(super) fn copy_at<T: Element>(&self, root: usize, data: &[T]) -> Buffer<T> {
        Buffer::from(if self.rank() == root { data } else { &[] })
    }

    #[inline(always)]
    fn move_blocks<I: Data, O: DataMut<Element = I::Element>, T>(
        &self,
        operation: &'static str,
        kind: Kind,
        root: usize,
        both: (I, O),
        finish: impl FnOnce((I, O)) -> T + Send + 'static,
    ) -> Request<T> {
        let describe = |(input, output): &mut (I, O)| {
            // SAFETY: `start_call` keeps the buffers in place and untouched.
            let (input, output) = unsafe { (region_of(input), region_of_mut(output)) };
            let element = ElementType::of::<I::Element>();
            self.check_blocks(Call { root, ..Call::new(kind, element, input, output) })
        };
        self.start_call(operation, both, describe, finish)
    }

    /// Checks the root and the lengths of a gather, scatter, allgather or alltoall, and empties the
    /// region that this rank does not use.
    #[inline(always)]
    pub(crate) fn check_blocks(&self, mut call: Call) -> Result<Call> {
        self.check_rank("root", call.root)?;
        let (size, is_root) = (self.size(), self.rank() == call.root);
        let [input, output] = [call.input, call.output].map(|all| all.len() / call.element.size);
        match call.kind {
            Kind::Gather if !is_root => call.output = Region::EMPTY,
            Kind::Scatter if !is_root => call.input = Region::EMPTY,
            Kind::Scatter => holds_blocks("input", input, size, output)?,
            Kind::Alltoall => holds_blocks("output", output, size, block_length(input, size)?)?,
            _ => holds_blocks("output", output, size, input)?,
        }
        Ok(call)
    }
}

/// The length of each of `blocks` equal blocks in an input of `len` elements.
#[inline(always)]
pub(super) fn block_length(len: usize, blocks: usize) -> Result<usize> {
    let block = len.checked_div(blocks).unwrap_or(0);
    if block * blocks == len {
        return Ok(block);
    }
    Err(Error::invalid(format!(
        "the input has {len} elements, which do not divide into {blocks} equal blocks"
    )))
}

/// Checks that the `len` elements of the buffer called `name` are `blocks` blocks of `block` each.
#[inline(always)]
pub(super) fn holds_blocks(name: &str, len: usize, blocks: usize, block: usize) -> Result<()> {
    if blocks.checked_mul(block) == Some(len) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the {name} has {len} elements, but must hold {blocks} blocks of {block}"
    )))
}

/// Checks that `counts` cut the `len` elements of the buffer called `name` into `blocks` blocks.
#[inline]
pub(super) fn holds_counts(name: &str, len: usize, blocks: usize, counts: &[usize]) -> Result<()> {
    let (given, sum) = (counts.len(), counts.iter().map(|&count| count as u128).sum::<u128>());
    if given != blocks {
        Err(Error::invalid(format!("there are {given} counts, but there must be {blocks}")))
    } else if sum != len as u128 {
        Err(Error::invalid(format!(
            "the counts add up to {sum}, but the {name} has {len} elements"
        )))
    } else {
        Ok(())
    }
}
