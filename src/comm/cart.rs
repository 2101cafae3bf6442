//! Communicators whose ranks form a Cartesian grid.

use std::ops::{Deref, Range};

use super::neighbors::{Neighborhood, topology_calls};
use super::split::own;
use super::steps::Steps;
use super::{Communicator, Request};
use crate::actor::Session;
use crate::collective::{Neighbors, Pairing};
use crate::error::Result;
use crate::topology::Grid;
use crate::wire::Kind;

/// A communicator whose ranks form a grid, in row-major order. It derefs to [`Communicator`].
///
/// To the neighbour collectives, a rank's sources and destinations are both the lower and then the
/// upper neighbour of each dimension. Past an edge there is no neighbour: its block keeps its
/// place, but is neither sent nor written.
#[derive(Clone, Debug)]
pub struct Cart {
    neighborhood: Neighborhood,
    grid: Grid,
    coords: Vec<usize>,
}

impl Communicator {
    /// A new communicator that arranges these ranks, in their order, as a grid with `dims` places
    /// along each dimension. Those with `periods` wrap around. It is a collective.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let dims = unisono::dims_create(world.size(), &[0, 0])?;
    /// let grid = world.cart_create(&dims, &[true, false]).await?;
    /// assert_eq!(grid.coords(), [world.rank() / dims[1], world.rank() % dims[1]]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](crate::Communicator#errors-of-every-collective).
    /// Also if the grid does not have exactly one place for each rank, or ranks pass different grids.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn cart_create(&self, dims: &[usize], periods: &[bool]) -> Request<Cart> {
        let plan =
            Grid::new(dims, periods, self.size()).map(|grid| (grid, (0..self.size()).collect()));
        let arguments = dims.iter().copied().chain(periods.iter().map(|&wraps| wraps.into()));
        self.start_cart("cart_create", arguments.collect(), plan)
    }

    /// `plan` has this rank's grid and the ranks in it. All ranks must have the same `arguments`.
    fn start_cart(
        &self,
        operation: &'static str,
        arguments: Vec<usize>,
        plan: Result<(Grid, Vec<usize>)>,
    ) -> Request<Cart> {
        let (grid, ranks) = match plan {
            Ok((grid, ranks)) => (Some(grid), Ok(ranks)),
            Err(error) => (None, Err(error)),
        };
        let script = ranks.map(|ranks| {
            async move |session: Session| {
                let steps = Steps::new(&session, Kind::CartCreate, 0);
                steps.check_same("grids", &arguments, 0..steps.size()).await?;
                Self::open_part(&session, Kind::CartCreate, ranks).await
            }
        });
        let finish = |child| Cart::new(own(child), grid.expect("a bad plan fails the call"));
        self.start_child(operation, script, finish)
    }
}

impl Cart {
    /// `grid` has a place for each rank of `comm`.
    pub(crate) fn new(comm: Communicator, grid: Grid) -> Self {
        let (sources, coords) = (grid.neighbors(comm.rank()), grid.coords_of(comm.rank()));
        let neighbors =
            Neighbors { destinations: sources.clone(), sources, pairing: Pairing::Grid };
        Self { neighborhood: Neighborhood { comm, neighbors }, grid, coords }
    }

    /// Gives this grid to another communicator of the same ranks.
    fn arrange(&self) -> impl FnOnce(Communicator) -> Self + use<> {
        let grid = self.grid.clone();
        |comm| Self::new(comm, grid)
    }

    /// The number of places along each dimension.
    pub fn dims(&self) -> &[usize] {
        self.grid.dims()
    }

    /// Whether each dimension wraps around.
    pub fn periods(&self) -> &[bool] {
        self.grid.periods()
    }

    /// This rank's place.
    pub fn coords(&self) -> &[usize] {
        &self.coords
    }

    /// The place of `rank`.
    ///
    /// # Errors
    /// If there is no such rank.
    pub fn coords_of(&self, rank: usize) -> Result<Vec<usize>> {
        self.check_rank("rank", rank).map_err(|error| self.refuse("coords_of", error))?;
        Ok(self.grid.coords_of(rank))
    }

    /// The rank at `coords`.
    ///
    /// # Errors
    /// If there is no such place.
    pub fn rank_at(&self, coords: &[usize]) -> Result<usize> {
        self.grid.rank_at(coords).map_err(|error| self.refuse("rank_at", error))
    }

    /// The indices that this rank owns of a global array of `shape`, along each axis. The grid's
    /// dimensions cut the first axes as evenly as they can, longer parts first. The rest stay whole.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let line = world.cart_create(&[world.size()], &[false]).await?;
    /// let block = line.block(&[10 * world.size(), 3])?;
    /// assert_eq!(block, [10 * line.rank()..10 * line.rank() + 10, 0..3]);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If `shape` has fewer axes than the grid has dimensions.
    pub fn block(&self, shape: &[usize]) -> Result<Vec<Range<usize>>> {
        self.grid.block(&self.coords, shape).map_err(|error| self.refuse("block", error))
    }

    #[cfg(feature = "ndarray")]
    pub(super) fn neighbor(&self, steps: &[isize]) -> Option<usize> {
        self.grid.neighbor(self.rank(), steps)
    }

    /// The source and the destination when data moves `distance` places along `dimension`. Past an
    /// edge there is `None`, which sends and receives take for no neighbour.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let ring = world.cart_create(&[world.size()], &[true]).await?;
    /// let (from, to) = ring.shift(0, 1)?;
    /// let (received, _) = ring.sendrecv(&[ring.rank()], to, 0, from, 0).await?;
    /// assert_eq!(Some(received[0]), from);
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If there is no such dimension.
    pub fn shift(
        &self,
        dimension: usize,
        distance: isize,
    ) -> Result<(Option<usize>, Option<usize>)> {
        let ends = self.grid.shift(self.rank(), dimension, distance);
        ends.map(Into::into).map_err(|error| self.refuse("shift", error))
    }

    /// Cuts the grid into smaller ones that span the dimensions to `keep`, and gives this rank's.
    /// It is a collective.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let dims = unisono::dims_create(world.size(), &[0, 0])?;
    /// let grid = world.cart_create(&dims, &[false; 2]).await?;
    /// let row = grid.sub(&[false, true]).await?;
    /// assert_eq!((row.size(), row.rank()), (dims[1], grid.coords()[1]));
    /// # world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// Those of [every collective](crate::Communicator#errors-of-every-collective).
    /// Also unless `keep` has an entry for each dimension, and is the same on all ranks.
    ///
    /// # Dropping
    /// It runs to its end, and the new communicator is dropped.
    pub fn sub(&self, keep: &[bool]) -> Request<Self> {
        let arguments = keep.iter().map(|&kept| kept.into()).collect();
        self.start_cart("sub", arguments, self.grid.sub(self.rank(), keep))
    }
}

topology_calls!(Cart, "let ring = world.cart_create(&[world.size()], &[true]).await?;");

impl Deref for Cart {
    type Target = Communicator;

    fn deref(&self) -> &Communicator {
        &self.neighborhood.comm
    }
}
