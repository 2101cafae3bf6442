//! Times reduce-scatter on a four-dimensional grid and on two of its planes.
//!
//! Where a library switches algorithms at the wrong size, its throughput falls off a cliff. The
//! sizes here rise in small steps, to show any such place.
//!
//!     cargo run --release --example grid_reduce_scatter
//!     cargo run --release --example grid_reduce_scatter -- --simulate 8192

use std::time::{Duration, Instant};

use clap::Parser;
use unisono::cost::{Collective, estimate};
use unisono::op::{Max, Sum};
use unisono::{Algorithm, BoxError, Buffer, Communicator, dims_create};

const RUNS: usize = 20;

/// The grid and its planes: each one's name, and which of X, Y, Z and T it spans.
const GRIDS: [(&str, [bool; 4]); 3] = [
    ("(X, Y, Z, T)", [true; 4]),
    ("(X, Y)", [true, true, false, false]),
    ("(Z, T)", [false, false, true, true]),
];

/// Times reduce-scatter on a four-dimensional grid and on two of its planes.
#[derive(Parser)]
struct Options {
    /// Runs nothing, and prints what the cost model expects of this many ranks, one to a host.
    #[arg(long, value_name = "RANKS")]
    simulate: Option<usize>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    match Options::parse().simulate {
        Some(ranks) => simulate(ranks),
        None => measure().await,
    }
}

/// The numbers of `f64` that each rank ends with.
fn counts() -> impl Iterator<Item = usize> {
    (100..=2000).step_by(100)
}

async fn measure() -> Result<(), BoxError> {
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let is_speaker = world.rank() == 0;
    let whole = world.cart_create(&dims_create(world.size(), &[0; 4])?, &[true; 4]).await?;
    let mut grids = Vec::new();
    for (name, spans) in GRIDS {
        let grid = whole.sub(&spans).await?;
        if is_speaker {
            print_size(name, grid.dims());
        }
        grids.push((name, grid));
    }
    for (name, grid) in &grids {
        if is_speaker {
            print_heading(name, "measured");
        }
        // The sizes take turns, so that a slow spell of the machine falls on all alike.
        let mut sizes: Vec<_> = counts().map(|count| Size::new(count, grid.size())).collect();
        // The first lot of runs only warms up.
        for run in 0..2 * RUNS {
            for size in &mut sizes {
                size.time(&world, grid, run).await?;
            }
        }
        for Size { count, seconds, algorithm, .. } in sizes {
            let mut slowest = world.iallreduce(seconds, Max).await?;
            slowest.sort_by(f64::total_cmp);
            if is_speaker {
                // A run can only be slowed by chance, as when a rank loses its core.
                let faster_half = Duration::from_secs_f64(slowest[..RUNS / 2].iter().sum());
                print_row(
                    count,
                    grid.size(),
                    faster_half / (RUNS / 2) as u32,
                    algorithm.ok_or("no sum ended")?,
                );
            }
        }
    }
    world.finalize().await?;
    if is_speaker {
        println!("OK");
    }
    Ok(())
}

/// The memory and the times of the sums of one size.
struct Size {
    count: usize,
    buffers: (Buffer<f64>, Buffer<f64>),
    seconds: [f64; RUNS],
    algorithm: Option<Algorithm>,
}

impl Size {
    fn new(count: usize, ranks: usize) -> Self {
        let buffers = (Buffer::zeroed(ranks * count), Buffer::zeroed(count));
        Self { count, buffers, seconds: [0.0; RUNS], algorithm: None }
    }

    /// Times one sum, and checks it. All the planes of the world work at once.
    async fn time(
        &mut self,
        world: &Communicator,
        grid: &Communicator,
        run: usize,
    ) -> Result<(), BoxError> {
        let (rank, size, count) = (grid.rank(), grid.size(), self.count);
        let (mut input, output) = std::mem::take(&mut self.buffers);
        input.iter_mut().zip(rank + run..).for_each(|(term, value)| *term = value as f64);
        world.barrier().await?;

        let start = Instant::now();
        let mut sum = grid.ireduce_scatter_block(input, output, Sum);
        self.buffers = (&mut sum).await?;
        self.seconds[run % RUNS] = start.elapsed().as_secs_f64();
        self.algorithm = sum.algorithm();

        // A rank that shares its core must not do its own chores while another is still timed.
        world.barrier().await?;
        let expected = |at| (size * (size - 1) / 2 + size * (run + rank * count + at)) as f64;
        if !self.buffers.1.iter().copied().eq((0..count).map(expected)) {
            return Err(format!("wrong sums of {count} on rank {}", world.rank()).into());
        }
        Ok(())
    }
}

fn simulate(ranks: usize) -> Result<(), BoxError> {
    let whole = dims_create(ranks, &[0; 4])?;
    let grids = GRIDS.map(|(name, spans)| {
        let dims =
            whole.iter().zip(spans).filter_map(|(&len, is_spanned)| is_spanned.then_some(len));
        (name, dims.collect::<Vec<_>>())
    });
    for (name, dims) in &grids {
        print_size(name, dims);
    }
    for (name, dims) in &grids {
        print_heading(name, "modelled");
        let size = dims.iter().product();
        for count in counts() {
            let model = estimate(Collective::ReduceScatter, size, count * size_of::<f64>());
            print_row(count, size, model.time, model.algorithm);
        }
    }
    println!("OK");
    Ok(())
}

fn print_size(name: &str, dims: &[usize]) {
    println!("{name} is {dims:?}, of size {}", dims.iter().product::<usize>());
}

fn print_heading(name: &str, source: &str) {
    println!("\n{name}, {source}\n{:>12} {:>12}  algorithm", "f64 per rank", "Mbit/s");
}

/// The throughput is that of one rank's input: `count` elements for each of `ranks`.
fn print_row(count: usize, ranks: usize, time: Duration, algorithm: Algorithm) {
    let megabits = (count * ranks * size_of::<f64>() * 8) as f64 / 1e6;
    println!("{count:>12} {:>12.1}  {algorithm}", megabits / time.as_secs_f64());
}
