//! Conjugate gradients on a Poisson problem, with the dot products hidden behind the matrix product.
//!
//! The recurrences are those of Ghysels and Vanroose, "Hiding global synchronization latency in the
//! preconditioned Conjugate Gradient algorithm" (2014). Each rank holds a band of the grid's rows.
//!
//!     cargo run --release --example pipelined_cg -- --side 256

use std::ops::Range;
use std::time::Instant;

use clap::Parser;
use unisono::op::Sum;
use unisono::{BoxError, Communicator};

/// The residual at which to stop, relative to the right-hand side.
const TOLERANCE: f64 = 1e-8;

/// Solves −∇²u = f on a square, blocking and overlapped.
#[derive(Parser)]
struct Flags {
    /// Grid points along each side
    #[arg(long, default_value_t = 384)]
    side: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Blocking,
    Overlapped,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Flags { side } = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let (rank, size) = (world.rank(), world.size());
    if side < size {
        return Err(format!("{size} ranks need a side of at least {size}").into());
    }
    let rows = rank * side / size..(rank + 1) * side / size;
    let expected = (rank == 0).then(|| solve_serially(side));

    for mode in [Mode::Blocking, Mode::Overlapped] {
        world.barrier().await?;
        let start = Instant::now();
        let (band, iterations) = solve(&world, side, rows.clone(), mode).await?;
        let took = start.elapsed();
        if let Some((solution, expected)) = world.gatherv(&band, 0).await?.zip(expected.as_ref()) {
            let error: Vec<f64> = solution.iter().zip(expected).map(|(a, b)| a - b).collect();
            let error = (dot(&error, &error) / dot(expected, expected)).sqrt();
            println!(
                "{mode:?}: {iterations} iterations in {took:.1?}, {error:.1e} from the serial solution"
            );
            if error.is_nan() || error > 1e-5 {
                return Err("the solution is wrong".into());
            }
        }
    }
    if rank == 0 {
        println!("OK");
    }
    Ok(world.finalize().await?)
}

async fn solve(
    world: &Communicator,
    side: usize,
    rows: Range<usize>,
    mode: Mode,
) -> Result<(Vec<f64>, usize), BoxError> {
    let mut r = right_hand_side(side, rows);
    let mut w = multiply(world, side, &r).await?;
    let [mut x, mut p, mut s, mut z] = [(); 4].map(|()| vec![0.0; r.len()]);
    let (mut first_gamma, mut last) = (None, None);
    for iteration in 0..10 * side * side {
        let dots = world.iallreduce([dot(&r, &r), dot(&w, &r)], Sum);
        let ([gamma, delta], q) = match mode {
            Mode::Blocking => (dots.await?, multiply(world, side, &w).await?),
            Mode::Overlapped => {
                let q = multiply(world, side, &w).await?;
                (dots.await?, q)
            }
        };
        if gamma <= TOLERANCE.powi(2) * *first_gamma.get_or_insert(gamma) {
            return Ok((x, iteration));
        }
        if world.rank() == 0 && iteration % 200 == 0 {
            println!("  iteration {iteration}: the residual is {:.1e}", gamma.sqrt());
        }
        let (beta, alpha) = last.map_or((0.0, gamma / delta), |(last_gamma, last_alpha)| {
            let beta: f64 = gamma / last_gamma;
            (beta, gamma / (delta - beta * gamma / last_alpha))
        });
        last = Some((gamma, alpha));
        for i in 0..x.len() {
            z[i] = q[i] + beta * z[i];
            s[i] = w[i] + beta * s[i];
            p[i] = r[i] + beta * p[i];
            x[i] += alpha * p[i];
            r[i] -= alpha * s[i];
            w[i] -= alpha * z[i];
        }
    }
    Err("the iteration does not converge".into())
}

/// The matrix times a vector, of which this rank has `band`.
async fn multiply(world: &Communicator, side: usize, band: &[f64]) -> unisono::Result<Vec<f64>> {
    let up = world.rank().checked_sub(1);
    let down = Some(world.rank() + 1).filter(|&rank| rank < world.size());
    let from_above = world.sendrecv(&band[band.len() - side..], down, 0, up, 0);
    let from_below = world.sendrecv(&band[..side], up, 1, down, 1);
    Ok(laplacian(side, &from_above.await?.0, band, &from_below.await?.0))
}

/// The five-point stencil. Beyond the grid, where `above` or `below` is empty, all is zero.
fn laplacian(side: usize, above: &[f64], band: &[f64], below: &[f64]) -> Vec<f64> {
    let at = |i: usize| {
        let column = i % side;
        let north = if i >= side { band.get(i - side) } else { above.get(column) };
        let south = band.get(i + side).or(below.get(column));
        let west = (column > 0).then(|| &band[i - 1]);
        let east = (column + 1 < side).then(|| &band[i + 1]);
        4.0 * band[i] - [north, south, west, east].into_iter().flatten().sum::<f64>()
    };
    (0..band.len()).map(at).collect()
}

fn right_hand_side(side: usize, rows: Range<usize>) -> Vec<f64> {
    (rows.start * side..rows.end * side).map(|i| 1.0 + (i % 7) as f64).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The textbook method, on one rank.
fn solve_serially(side: usize) -> Vec<f64> {
    let mut r = right_hand_side(side, 0..side);
    let (mut x, mut p, mut gamma) = (vec![0.0; r.len()], r.clone(), dot(&r, &r));
    let enough = TOLERANCE.powi(2) * gamma;
    while gamma > enough {
        let s = laplacian(side, &[], &p, &[]);
        let alpha = gamma / dot(&p, &s);
        for i in 0..x.len() {
            x[i] += alpha * p[i];
            r[i] -= alpha * s[i];
        }
        let beta = dot(&r, &r) / gamma;
        gamma *= beta;
        p.iter_mut().zip(&r).for_each(|(p, r)| *p = r + beta * *p);
    }
    x
}
