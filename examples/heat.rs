//! Heat spreading over a plate, on a Cartesian grid of ranks. The halo exchange hides behind the
//! update of the interior.
//!
//!     cargo run --release --example heat -- --picture heat.pgm

use std::ops::Range;
use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use unisono::{BoxError, Cart, dims_create};

/// Runs a five-point stencil, blocking and overlapped.
#[derive(Parser)]
struct Flags {
    /// Cells along each side of the plate
    #[arg(long, default_value_t = 512)]
    side: usize,
    /// Time steps
    #[arg(long, default_value_t = 2000)]
    steps: usize,
    /// Writes the result to this file, as a PGM picture
    #[arg(long)]
    picture: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Blocking,
    Overlapped,
}

/// Part of the plate, inside a halo one cell wide. At the plate's edge the halo stays cold.
#[derive(Clone)]
struct Tile {
    rows: usize,
    columns: usize,
    cells: Vec<f64>,
}

impl Tile {
    /// A hot disc in a cold plate.
    fn new(side: usize, [rows, columns]: &[Range<usize>; 2]) -> Self {
        let cells = vec![0.0; (rows.len() + 2) * (columns.len() + 2)];
        let mut tile = Self { rows: rows.len(), columns: columns.len(), cells };
        for (at, (row, column)) in tile.inside().zip(pairs(rows.clone(), columns.clone())) {
            let squared = row.abs_diff(side / 2).pow(2) + column.abs_diff(side / 3).pow(2);
            tile.cells[at] = if squared < (side / 4).pow(2) { 1.0 } else { 0.0 };
        }
        tile
    }

    fn indices(
        &self,
        rows: Range<usize>,
        columns: Range<usize>,
    ) -> impl Iterator<Item = usize> + use<> {
        let width = self.columns + 2;
        pairs(rows, columns).map(move |(row, column)| row * width + column)
    }

    fn inside(&self) -> impl Iterator<Item = usize> + use<> {
        self.indices(1..self.rows + 1, 1..self.columns + 1)
    }

    /// The top, bottom, left and right lines, `depth` cells in: 0 is the halo, and 1 the rim.
    fn lines(&self, depth: usize) -> [impl Iterator<Item = usize> + use<>; 4] {
        let row = |row| self.indices(row..row + 1, 1..self.columns + 1);
        let column = |column| self.indices(1..self.rows + 1, column..column + 1);
        [row(depth), row(self.rows + 1 - depth), column(depth), column(self.columns + 1 - depth)]
    }

    fn update(&self, next: &mut Self, cells: impl Iterator<Item = usize>) {
        let (old, width) = (&self.cells, self.columns + 2);
        cells.for_each(|at| {
            next.cells[at] =
                0.2 * (old[at] + old[at - width] + old[at + width] + old[at - 1] + old[at + 1])
        });
    }

    fn values(&self, cells: impl Iterator<Item = usize>) -> Vec<f64> {
        cells.map(|at| self.cells[at]).collect()
    }
}

fn pairs(rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.flat_map(move |row| columns.clone().map(move |column| (row, column)))
}

/// The rows and the columns of the rank at `coords`.
fn part(side: usize, dims: &[usize], coords: &[usize]) -> [Range<usize>; 2] {
    [0, 1].map(|d| coords[d] * side / dims[d]..(coords[d] + 1) * side / dims[d])
}

async fn step(grid: &Cart, tile: &mut Tile, next: &mut Tile, mode: Mode) -> unisono::Result<()> {
    let ((up, down), (left, right)) = (grid.shift(0, 1)?, grid.shift(1, 1)?);
    let [top, bottom, leftmost, rightmost] = tile.lines(1).map(|rim| tile.values(rim));
    let halos = [
        grid.sendrecv(&bottom, down, 0, up, 0),
        grid.sendrecv(&top, up, 1, down, 1),
        grid.sendrecv(&rightmost, right, 2, left, 2),
        grid.sendrecv(&leftmost, left, 3, right, 3),
    ];
    if mode == Mode::Overlapped {
        tile.update(next, tile.indices(2..tile.rows, 2..tile.columns));
    }
    for (line, halo) in tile.lines(0).into_iter().zip(halos) {
        line.zip(&halo.await?.0).for_each(|(at, &value)| tile.cells[at] = value);
    }
    match mode {
        Mode::Blocking => tile.update(next, tile.inside()),
        Mode::Overlapped => tile.update(next, tile.lines(1).into_iter().flatten()),
    }
    Ok(())
}

/// The whole plate, at rank 0.
async fn assemble(grid: &Cart, tile: &Tile, side: usize) -> unisono::Result<Option<Vec<f64>>> {
    let Some(tiles) = grid.gatherv(&tile.values(tile.inside()), 0).await? else { return Ok(None) };
    let mut plate = vec![0.0; side * side];
    for (rank, values) in tiles.parts().enumerate() {
        let [rows, columns] = part(side, grid.dims(), &grid.coords_of(rank)?);
        pairs(rows, columns)
            .zip(values)
            .for_each(|((row, column), &value)| plate[row * side + column] = value);
    }
    Ok(Some(plate))
}

fn solve_serially(side: usize, steps: usize) -> Vec<f64> {
    let mut tile = Tile::new(side, &[0..side, 0..side]);
    let mut next = tile.clone();
    for _ in 0..steps {
        tile.update(&mut next, tile.inside());
        std::mem::swap(&mut tile, &mut next);
    }
    tile.values(tile.inside())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Flags { side, steps, picture } = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let grid = world.cart_create(&dims_create(world.size(), &[0, 0])?, &[false; 2]).await?;
    if grid.dims().iter().any(|&ranks| ranks > side) {
        return Err(
            format!("a side of {side} is too short for a grid of {:?} ranks", grid.dims()).into()
        );
    }
    let expected = (grid.rank() == 0).then(|| solve_serially(side, steps));

    let mut plate = None;
    for mode in [Mode::Blocking, Mode::Overlapped] {
        let mut tile = Tile::new(side, &part(side, grid.dims(), grid.coords()));
        let mut next = tile.clone();
        grid.barrier().await?;
        let start = Instant::now();
        for done in 1..=steps {
            step(&grid, &mut tile, &mut next, mode).await?;
            std::mem::swap(&mut tile, &mut next);
            if grid.rank() == 0 && done % 500 == 0 {
                println!("  step {done} of {steps}");
            }
        }
        if grid.rank() == 0 {
            println!(
                "{mode:?}: {steps} steps on {:?} ranks in {:.1?}",
                grid.dims(),
                start.elapsed()
            );
        }
        plate = assemble(&grid, &tile, side).await?;
        if plate != expected {
            return Err("the plate differs from the serial one".into());
        }
    }
    if let Some(plate) = plate {
        if let Some(path) = picture {
            let header = format!("P5 {side} {side} 255\n").into_bytes();
            let greys = plate.iter().map(|heat| (heat * 255.0).round() as u8);
            let bytes: Vec<u8> = header.into_iter().chain(greys).collect();
            std::fs::write(&path, bytes).map_err(|error| format!("{}: {error}", path.display()))?;
        }
        println!("OK");
    }
    Ok(world.finalize().await?)
}
