//! Diffusion in a cube, on a grid of ranks. Half way it writes a checkpoint. Then one rank fewer
//! restarts from that, and must end with the same bits.
//!
//!     cargo run --release --example stencil -- --side 128 --checkpoint cube.npy

#![allow(clippy::reversed_empty_ranges)] // In `s![]`, a negative index counts from the end.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use unisono::ndarray::{Array3, s};
use unisono::op::Sum;
use unisono::{BoxError, Cart, Communicator, Result, Stencil, dims_create};

/// Runs a seven-point stencil, and then its second half again from a checkpoint.
#[derive(Parser)]
struct Flags {
    /// Cells along each side of the cube
    #[arg(long, default_value_t = 160)]
    side: usize,
    /// Time steps
    #[arg(long, default_value_t = 400)]
    steps: usize,
    /// The checkpoint, in a folder that all ranks share
    #[arg(long, default_value = "stencil.npy")]
    checkpoint: PathBuf,
    /// Only runs the steps, with no progress lines, checkpoint or restart
    #[arg(long)]
    plain: bool,
}

type Cuboid = [Range<usize>; 3];

/// A rank's block of the cube, inside a halo one cell wide. Outside the cube the halo stays cold.
struct Block {
    grid: Cart,
    shape: [usize; 3],
    cells: Array3<f64>,
    next: Array3<f64>,
    /// The cells that need no neighbour's, and the faces that do.
    interior: Cuboid,
    rim: Vec<Cuboid>,
}

impl Block {
    async fn new(comm: &Communicator, side: usize) -> Result<Self> {
        let grid = comm.cart_create(&dims_create(comm.size(), &[0; 3])?, &[false; 3]).await?;
        let (shape, owned) = ([side; 3], grid.block(&[side; 3])?);
        let mut cells = Array3::zeros([0, 1, 2].map(|axis| owned[axis].len() + 2));
        for ((i, j, k), cell) in cells.slice_mut(s![1..-1, 1..-1, 1..-1]).indexed_iter_mut() {
            let [i, j, k] = [owned[0].start + i, owned[1].start + j, owned[2].start + k];
            *cell = ((3 * i + 5 * j + 7 * k) % 11) as f64;
        }
        let (mut interior, mut rim) = ([0, 1, 2].map(|axis| 1..owned[axis].len() + 1), Vec::new());
        for axis in 0..3 {
            let (below, above) = grid.shift(axis, 1)?;
            let Range { start, end } = interior[axis].clone();
            let inner = start + below.iter().len()..end - above.iter().len();
            for face in [start..inner.start, inner.end..end].into_iter().filter(|it| !it.is_empty())
            {
                interior[axis] = face;
                rim.push(interior.clone());
            }
            interior[axis] = inner;
        }
        Ok(Self { grid, shape, next: cells.clone(), cells, interior, rim })
    }

    async fn advance(&mut self, steps: Range<usize>, quietly: bool) -> Result<()> {
        for step in steps {
            let halo = self.grid.halo_exchange(&self.cells, Stencil::Star(1));
            update(&self.cells, &mut self.next, &self.interior);
            halo.await?.write_to(&mut self.cells);
            self.rim.iter().for_each(|face| update(&self.cells, &mut self.next, face));
            std::mem::swap(&mut self.cells, &mut self.next);
            if !quietly && self.grid.rank() == 0 && step % 100 == 99 {
                println!("  step {} on {:?} ranks", step + 1, self.grid.dims());
            }
        }
        Ok(())
    }

    /// It changes with any bit of any cell. The halo is left out.
    async fn checksum(&self) -> Result<u64> {
        let own = self.cells.slice(s![1..-1, 1..-1, 1..-1]);
        self.grid
            .iallreduce(own.fold(0u64, |sum, cell| sum.wrapping_add(cell.to_bits())), Sum)
            .await
    }
}

/// Whole rows, as slices, let the compiler use vector instructions.
fn update(old: &Array3<f64>, new: &mut Array3<f64>, [planes, rows, columns]: &Cuboid) {
    let (row, plane, len) = (old.dim().2, old.dim().1 * old.dim().2, columns.len());
    let (old, new) = (old.as_slice().unwrap(), new.as_slice_mut().unwrap());
    for i in planes.clone() {
        for at in rows.clone().map(|j| i * plane + j * row + columns.start) {
            let from = |at: usize| &old[at..][..len];
            let (here, back, front) = (from(at), from(at - plane), from(at + plane));
            let (up, down, left, right) =
                (from(at - row), from(at + row), from(at - 1), from(at + 1));
            let new = &mut new[at..][..len];
            for k in 0..len {
                let around = back[k] + front[k] + up[k] + down[k] + left[k] + right[k];
                new[k] = 0.25 * here[k] + 0.125 * around;
            }
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Flags { side, steps, checkpoint, plain } = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let mut block = Block::new(&world, side).await?;
    world.barrier().await?;
    let start = Instant::now();
    block.advance(0..steps / 2, plain).await?;
    if !plain {
        let own = block.cells.slice(s![1..-1, 1..-1, 1..-1]);
        block.grid.write_array(&checkpoint, &block.shape, own).await?;
    }
    block.advance(steps / 2..steps, plain).await?;
    let checksum = block.checksum().await?;
    if world.rank() == 0 {
        println!("checksum {checksum:016x} in {:.4} s", start.elapsed().as_secs_f64());
    }

    let restarts = !plain && (world.rank() == 0 || world.rank() + 1 < world.size());
    if let Some(fewer) = world.split(restarts.then_some(0), 0).await? {
        let mut block = Block::new(&fewer, side).await?;
        let own = block.cells.slice_mut(s![1..-1, 1..-1, 1..-1]);
        block.grid.read_array(&checkpoint, &block.shape, own).await?;
        block.advance(steps / 2..steps, plain).await?;
        if block.checksum().await? != checksum {
            return Err("the restarted run ends with other bits".into());
        } else if world.rank() == 0 {
            println!(
                "{} ranks restarted from {}: the same bits",
                fewer.size(),
                checkpoint.display()
            );
        }
    }
    if world.rank() == 0 {
        println!("OK");
    }
    Ok(world.finalize().await?)
}
