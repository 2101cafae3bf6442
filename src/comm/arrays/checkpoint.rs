//! A distributed array to and from one file.
//!
//! Each call works on a duplicate that it starts at once, so its later steps keep no order with the
//! caller's other collectives. Files are touched on other threads only, a piece at a time.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ndarray::{ArrayView, ArrayViewMut, Dimension};

use super::npy::{Block, Contents, Draft, Dtype, Stored};
use crate::comm::{Cart, Communicator, Request};
use crate::element::Element;
use crate::error::{Error, ErrorKind, Result};
use crate::op::Min;

/// How much a rank holds besides its block. To pack it keeps a task for well under a millisecond.
const PIECE_BYTES: usize = 512 << 10;

/// The kinds of a rank's own failure, by their numbers on the wire.
const KINDS: [ErrorKind; 5] = {
    use ErrorKind::*;
    [Io, Encoding, Mismatch, InvalidArgument, Limit]
};

impl Cart {
    /// Writes a global array of `shape` to one `.npy` file, in a folder that all ranks share. Each
    /// passes its [`block`](Self::block), without any halo, and writes that part. It is a collective.
    ///
    /// The elements are integers of up to 64 bits, `f16`, `f32`, `f64` or complex numbers. The new file
    /// is made beside `path`, flushed to the disk, and then renamed. So `path` is always whole.
    ///
    /// Unlike a [`Request`], this future advances only while it is polled. To write in the background,
    /// move a copy of the block and a [`dup`](Self::dup) into a task.
    ///
    /// ```
    /// use unisono::ndarray::Array2;
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("plate.npy");
    /// let (grid, shape) = (world.cart_create(&[world.size()], &[false]).await?, [100, 3]);
    /// let mut block = Array2::from_elem((grid.block(&shape)?[0].len(), 3), 0.5);
    /// grid.write_array(&path, &shape, block.view()).await?;
    /// assert_eq!(grid.read_shape(&path).await?, shape);
    /// grid.read_array(&path, &shape, block.view_mut()).await?;
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// All ranks that live get `Ok`, or all get an error. One rank's bad block or failed write reaches
    /// all, and names that rank; the communicator lives on. After an error `path` is the previous file,
    /// or the new one if the failure came after the renaming.
    ///
    /// # Dropping
    /// The other ranks get an error, unless this one's part was done.
    pub fn write_array<'a, T: Element, D: Dimension, P: AsRef<Path>>(
        &self,
        path: P,
        shape: &[usize],
        block: ArrayView<'a, T, D>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, D, P> {
        let (path, place) = (path.as_ref().to_owned(), self.place::<T>(shape, block.shape()));
        let team = Communicator::dup(self);
        async move {
            let team = team.await?;
            conclude(&team, "write_array", write(&team, path, place, block).await).await
        }
    }

    /// Reads this rank's [`block`](Self::block) of the global array of `shape` in a `.npy` file. It is a
    /// collective, and advances only while it is polled.
    ///
    /// The file may be from any number of ranks, or from NumPy: in either order of axes and of bytes,
    /// with a header of version 1 to 3.
    ///
    /// # Errors
    /// As for [`write_array`](Self::write_array). Another element type or shape is a
    /// [`Mismatch`](ErrorKind::Mismatch), and a file that is truncated or no `.npy` is an
    /// [`Encoding`](ErrorKind::Encoding) error. These leave `block` as it was. For a missing file, the
    /// error converts to an [`io::Error`] that is `NotFound`.
    ///
    /// # Dropping
    /// As for [`write_array`](Self::write_array). Some of `block` may have been written.
    pub fn read_array<'a, T: Element, D: Dimension, P: AsRef<Path>>(
        &self,
        path: P,
        shape: &[usize],
        block: ArrayViewMut<'a, T, D>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, D, P> {
        let (path, place) = (path.as_ref().to_owned(), self.place::<T>(shape, block.shape()));
        let team = Communicator::dup(self);
        async move {
            let team = team.await?;
            conclude(&team, "read_array", read(&team, path, place, block).await).await
        }
    }

    /// The shape of the array in a `.npy` file. It concerns this rank alone.
    ///
    /// # Errors
    /// If the header cannot be read, or the file is far too short for the shape.
    pub fn read_shape(&self, path: impl AsRef<Path>) -> Request<Vec<usize>> {
        let (path, rank) = (path.as_ref().to_owned(), self.rank());
        on_thread(move || {
            let shape = Stored::open(&path).and_then(|stored| Ok(stored.shape()?.to_vec()));
            shape.map_err(|error| error.during("read_shape", rank))
        })
    }

    fn place<T: Element>(&self, shape: &[usize], given: &[usize]) -> Result<Block> {
        let (ranges, dtype) = (self.block(shape)?, Dtype::of::<T>()?);
        let owned: Vec<_> = ranges.iter().map(ExactSizeIterator::len).collect();
        if owned != given {
            let cause =
                format!("the block is {given:?}, but this rank owns {owned:?} of {shape:?}");
            return Err(Error::invalid(cause));
        }
        Ok(Block { shape: shape.into(), ranges, dtype })
    }
}

fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Request<T> {
    Request::on_thread("unisono-file", work)
}

async fn write<T: Element, D: Dimension>(
    team: &Communicator,
    path: PathBuf,
    place: Result<Block>,
    block: ArrayView<'_, T, D>,
) -> Result<()> {
    let place = Arc::new(share(team, place).await?);
    let ours = (place.shape.clone(), place.dtype.name());
    let proposal = (RandomState::new().hash_one(0), ours.clone());
    let (token, first) = team.bcast_object(Some(&proposal), 0).await?;
    let draft = if first != ours {
        Err(Error::new(ErrorKind::Mismatch, format!("it has {ours:?}, but rank 0 has {first:?}")))
    } else if team.rank() == 0 {
        let (path, place) = (path.clone(), place.clone());
        on_thread(move || Draft::create(&path, token, place.dtype, &place.shape).map(Some)).await
    } else {
        Ok(None)
    };
    let draft = share(team, draft).await?;

    let written = async {
        let file = Arc::new(on_thread(move || Contents::of_draft(&path, token)).await?);
        let (mut elements, step) = (block.iter().copied(), PIECE_BYTES / size_of::<T>());
        for first in (0..block.len()).step_by(step) {
            let piece: Vec<T> = elements.by_ref().take(step).collect();
            let (file, place) = (file.clone(), place.clone());
            on_thread(move || file.write(&place, first, bytemuck::cast_slice(&piece))).await?;
        }
        on_thread(move || file.sync()).await
    };
    let written = share(team, written.await).await;
    // To remove a draft blocks too.
    let published = match draft {
        Some(draft) => {
            let written = written.clone();
            on_thread(move || written.map_or(Ok(()), |()| draft.publish())).await
        }
        None => Ok(()),
    };
    written?;
    share(team, published).await
}

async fn read<T: Element, D: Dimension>(
    team: &Communicator,
    path: PathBuf,
    place: Result<Block>,
    mut block: ArrayViewMut<'_, T, D>,
) -> Result<()> {
    let opened = on_thread(move || {
        let (place, stored) = (place?, Stored::open(&path)?);
        let is_swapped = stored.check(place.dtype, &place.shape)?;
        Ok((place, stored.identity()?, stored, is_swapped))
    });
    let (mut place, identity, stored, is_swapped) = share(team, opened.await).await?;
    let is_same = team.bcast_object(Some(&identity), 0).await? == identity;
    let other = || Error::new(ErrorKind::Mismatch, "it has opened another file than rank 0 has");
    share(team, is_same.then_some(()).ok_or_else(other)).await?;
    if stored.is_column_major() {
        place.shape.reverse();
        place.ranges.reverse();
        block = block.reversed_axes();
    }
    let source = Arc::new((stored.contents, place));
    let read = async {
        let (len, step) = (block.len(), PIECE_BYTES / size_of::<T>());
        let mut elements = block.iter_mut();
        for first in (0..len).step_by(step) {
            let source = source.clone();
            let piece = on_thread(move || {
                let ((file, place), mut piece) =
                    (&*source, vec![T::zeroed(); step.min(len - first)]);
                let bytes = bytemuck::cast_slice_mut(&mut piece);
                file.read(place, first, bytes)?;
                if is_swapped {
                    place.dtype.swap(bytes);
                }
                Ok(piece)
            });
            piece.await?.into_iter().zip(&mut elements).for_each(|(value, place)| *place = value);
        }
        Ok(())
    };
    share(team, read.await).await
}

/// Gives every rank the failure of the lowest that has one.
async fn share<T>(team: &Communicator, outcome: Result<T>) -> Result<T> {
    let ours = if outcome.is_ok() { usize::MAX } else { team.rank() };
    let failed = team.iallreduce(ours, Min).await?;
    if failed == usize::MAX {
        return outcome;
    }
    let report = outcome.err().map(|error| {
        let kind = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
        let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
        (kind, error.cause().to_owned(), source.and_then(io::Error::raw_os_error))
    });
    let (kind, cause, code) = team.bcast_object(report.as_ref(), failed).await?;
    let kind = KINDS.get(kind).copied().unwrap_or(ErrorKind::Protocol);
    let error = Error::new(kind, format!("rank {failed} failed: {cause}")).blaming(failed);
    Err(code.map(io::Error::from_raw_os_error).into_iter().fold(error, Error::caused_by))
}

/// A rank that dies in the last step fails it for only some of the others.
async fn conclude(team: &Communicator, operation: &'static str, outcome: Result<()>) -> Result<()> {
    let verdict = match team.agree(outcome.is_ok()).await? {
        true => outcome,
        false => outcome.and(Err(Error::new(ErrorKind::PeerFailed, "a rank failed at the end"))),
    };
    verdict.map_err(|error| team.refuse(operation, error))
}
