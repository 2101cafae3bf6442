//! Data-parallel training of a small network. Each layer's gradient comes from a thread of its own, so
//! they are ready in another order on each rank. `Buckets` averages them as they come.
//!
//!     cargo run --release --example train -- --width 256 --bf16

use std::ops::Range;
use std::thread;
use std::time::Instant;

use clap::Parser;
use unisono::half::bf16;
use unisono::op::{Average, Operator};
use unisono::{BoxError, Buckets, Communicator, Element};

const INPUTS: usize = 8;
const SAMPLES_PER_RANK: usize = 16;

/// Fits a network to generated data, blocking and overlapped.
#[derive(Parser)]
struct Flags {
    /// Units in each hidden layer
    #[arg(long, default_value_t = 512, value_parser = clap::value_parser!(u16).range(1..))]
    width: u16,
    /// Steps of gradient descent
    #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u16).range(1..))]
    steps: u16,
    /// Sends gradients as bf16, which halves the traffic
    #[arg(long)]
    bf16: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Blocking,
    Overlapped,
}

/// A value for each unit of a layer, for each sample.
type Batch = Vec<Vec<f32>>;

/// A repeatable number between −1 and 1.
fn noise(seed: usize) -> f32 {
    ((seed as f64 * 12.9898).sin() * 43758.5453).fract() as f32
}

fn samples(numbers: Range<usize>) -> Batch {
    numbers
        .map(|sample| (0..INPUTS).map(|input| noise(sample * INPUTS + input)).collect())
        .collect()
}

fn target(sample: &[f32]) -> f32 {
    (0.5 * sample[0] - 0.3 * sample[1] * sample[2]).sin()
}

/// Dense layers with tanh. A layer's weights are a row of inputs for each of its outputs.
#[derive(Clone)]
struct Network {
    layers: Vec<Vec<f32>>,
    rate: f32,
}

impl Network {
    fn new(width: usize) -> Self {
        let layer = |(inputs, outputs): (usize, usize)| {
            (0..inputs * outputs)
                .map(|at| noise(at + 1000 * outputs) / (inputs as f32).sqrt())
                .collect()
        };
        let layers = [(INPUTS, width), (width, width), (width, 1)].map(layer).into();
        // A wider layer adds up more steps in each output.
        Self { layers, rate: (3.2 / width as f32).min(0.2) }
    }

    /// The inputs, and then each layer's outputs.
    fn forward(&self, samples: &Batch) -> Vec<Batch> {
        let mut batches = vec![samples.clone()];
        for weights in &self.layers {
            let through = |input: &Vec<f32>| {
                let unit =
                    |row: &[f32]| row.iter().zip(input).map(|(w, x)| w * x).sum::<f32>().tanh();
                weights.chunks(input.len()).map(unit).collect()
            };
            batches.push(batches[batches.len() - 1].iter().map(through).collect());
        }
        batches
    }

    fn errors(samples: &Batch, outputs: &Batch) -> Batch {
        samples
            .iter()
            .zip(outputs)
            .map(|(sample, output)| vec![output[0] - target(sample)])
            .collect()
    }

    fn loss(&self, samples: &Batch) -> f32 {
        let errors = Self::errors(samples, &self.forward(samples)[self.layers.len()]);
        errors.iter().map(|error| error[0] * error[0]).sum::<f32>() / samples.len() as f32
    }

    /// Propagates the errors backwards. From the last layer to the first, it gives the layer's number
    /// and the means to compute its mean gradient.
    fn backward(&self, samples: &Batch) -> impl Iterator<Item = (usize, Slopes)> {
        let mut batches = self.forward(samples);
        let mut errors = Self::errors(samples, &batches[self.layers.len()]);
        self.layers.iter().enumerate().rev().map(move |(layer, weights)| {
            let (mut slopes, inputs) = (batches.remove(layer + 1), batches[layer].clone());
            for ((slopes, error), input) in slopes.iter_mut().zip(&mut errors).zip(&inputs) {
                slopes.iter_mut().zip(&*error).for_each(|(y, error)| *y = error * (1.0 - *y * *y));
                *error = vec![0.0; input.len()];
                for (&slope, row) in slopes.iter().zip(weights.chunks(input.len())) {
                    add_scaled(error, slope, row);
                }
            }
            (layer, Slopes { slopes, inputs })
        })
    }

    fn descend<G: Copy + Into<f32>>(&mut self, layer: usize, gradient: &[G]) {
        self.layers[layer].iter_mut().zip(gradient).for_each(|(w, &g)| *w -= self.rate * g.into());
    }
}

/// The loss's slope at each unit of a layer, and what went into that layer.
struct Slopes {
    slopes: Batch,
    inputs: Batch,
}

impl Slopes {
    fn gradient(&self) -> Vec<f32> {
        let mut gradient = vec![0.0; self.slopes[0].len() * self.inputs[0].len()];
        for (slopes, input) in self.slopes.iter().zip(&self.inputs) {
            for (row, slope) in gradient.chunks_mut(input.len()).zip(slopes) {
                add_scaled(row, slope / self.inputs.len() as f32, input);
            }
        }
        gradient
    }
}

fn add_scaled(sums: &mut [f32], factor: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

/// Computes the gradients on threads, and adds them to this round of `buckets`.
fn add_gradients<G: Element>(
    buckets: &Buckets<G>,
    layers: impl Iterator<Item = (usize, Slopes)>,
    mode: Mode,
    narrow: fn(f32) -> G,
) -> unisono::Result<()> {
    let compute = |slopes: Slopes| slopes.gradient().into_iter().map(narrow).collect::<Vec<_>>();
    thread::scope(|threads| match mode {
        Mode::Blocking => {
            let start = |(layer, slopes)| threads.spawn(move || (layer, compute(slopes)));
            let running: Vec<_> = layers.map(start).collect();
            let all: Vec<_> = running.into_iter().map(|it| it.join().unwrap()).collect();
            all.iter().try_for_each(|(layer, gradient)| buckets.add(*layer, gradient))
        }
        Mode::Overlapped => {
            let start =
                |(layer, slopes)| threads.spawn(move || buckets.add(layer, &compute(slopes)));
            let running: Vec<_> = layers.map(start).collect();
            running.into_iter().try_for_each(|it| it.join().unwrap())
        }
    })
}

/// The gradients travel as `G`.
async fn train<G: Element + Into<f32>>(
    world: &Communicator,
    mut network: Network,
    steps: u16,
    mode: Mode,
    narrow: fn(f32) -> G,
) -> unisono::Result<Network>
where
    Average: Operator<G>,
{
    let shard = samples(world.rank() * SAMPLES_PER_RANK..(world.rank() + 1) * SAMPLES_PER_RANK);
    let lens: Vec<_> = network.layers.iter().map(Vec::len).collect();
    let buckets = world.buckets(&lens, Average).await?;
    for step in 1..=steps {
        add_gradients(&buckets, network.backward(&shard), mode, narrow)?;
        for (layer, average) in buckets.finish().await?.parts().enumerate() {
            network.descend(layer, average);
        }
        if world.rank() == 0 && step % 10 == 0 {
            println!("  step {step} of {steps}: rank 0's loss is {:.5}", network.loss(&shard));
        }
    }
    Ok(network)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let (untrained, all) =
        (Network::new(flags.width.into()), samples(0..world.size() * SAMPLES_PER_RANK));
    let mut serial = untrained.clone();
    for _ in (0..flags.steps).filter(|_| world.rank() == 0) {
        for (layer, slopes) in Vec::from_iter(serial.backward(&all)) {
            serial.descend(layer, &slopes.gradient());
        }
    }

    for mode in [Mode::Blocking, Mode::Overlapped] {
        world.barrier().await?;
        let start = Instant::now();
        let network = match flags.bf16 {
            true => train(&world, untrained.clone(), flags.steps, mode, bf16::from_f32).await?,
            false => train(&world, untrained.clone(), flags.steps, mode, f32::from).await?,
        };
        if world.rank() == 0 {
            let (took, before, after) = (start.elapsed(), untrained.loss(&all), network.loss(&all));
            println!("{mode:?}: loss from {before:.5} to {after:.5} in {took:.1?}");
            let tolerance = if flags.bf16 { 5e-3 } else { 1e-4 };
            let mut weights = network.layers.concat().into_iter().zip(serial.layers.concat());
            if !(after < before && weights.all(|(ours, serial)| (ours - serial).abs() < tolerance))
            {
                return Err("the network differs from one trained serially".into());
            }
        }
    }
    if world.rank() == 0 {
        println!("OK");
    }
    Ok(world.finalize().await?)
}
