//! Data-parallel training of a small network. Each layer's gradients are a bucket, which is averaged
//! over the ranks while the next layer's are computed.
//!
//!     cargo run --release --example train -- --width 256 --bf16

use std::ops::Range;
use std::time::Instant;

use clap::Parser;
use unisono::half::bf16;
use unisono::op::{Average, Operator};
use unisono::{BoxError, Buffer, Communicator, Element};

const INPUTS: usize = 8;
const SAMPLES_PER_RANK: usize = 16;

/// Fits a network to generated data, blocking and overlapped.
#[derive(Parser)]
struct Flags {
    /// Units in each hidden layer
    #[arg(long, default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..))]
    width: u16,
    /// Steps of gradient descent
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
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
        Self { layers: [(INPUTS, width), (width, width), (width, 1)].map(layer).into(), rate: 0.2 }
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

    /// The layers' mean gradients from last to first, each computed only when it is asked for.
    fn gradients(&self, samples: &Batch) -> impl Iterator<Item = Vec<f32>> {
        let batches = self.forward(samples);
        let mut errors = Self::errors(samples, &batches[self.layers.len()]);
        self.layers.iter().enumerate().rev().map(move |(layer, weights)| {
            let mut gradient = vec![0.0; weights.len()];
            let count = errors.len() as f32;
            for ((error, input), output) in
                errors.iter_mut().zip(&batches[layer]).zip(&batches[layer + 1])
            {
                let mut earlier = vec![0.0; input.len()];
                for unit in 0..output.len() {
                    let slope = error[unit] * (1.0 - output[unit] * output[unit]);
                    for (at, x) in input.iter().enumerate() {
                        gradient[unit * input.len() + at] += slope * x / count;
                        earlier[at] += slope * weights[unit * input.len() + at];
                    }
                }
                *error = earlier;
            }
            gradient
        })
    }

    /// `gradients` run from the last layer to the first.
    fn descend<G: Copy + Into<f32>>(&mut self, gradients: &[impl AsRef<[G]>]) {
        for (weights, gradient) in self.layers.iter_mut().rev().zip(gradients) {
            weights
                .iter_mut()
                .zip(gradient.as_ref())
                .for_each(|(w, &g)| *w -= self.rate * g.into());
        }
    }
}

/// One step. The gradients travel as `G`.
async fn step<G: Element + Into<f32>>(
    world: &Communicator,
    network: &mut Network,
    shard: &Batch,
    mode: Mode,
    narrow: fn(f32) -> G,
) -> unisono::Result<()>
where
    Average: Operator<G>,
{
    let (mut in_flight, mut averages) = (Vec::new(), Vec::new());
    for gradient in network.gradients(shard) {
        let bucket: Buffer<G> = gradient.into_iter().map(narrow).collect();
        let average = world.iallreduce(bucket, Average);
        match mode {
            Mode::Blocking => averages.push(average.await?),
            Mode::Overlapped => in_flight.push(average),
        }
    }
    for average in in_flight {
        averages.push(average.await?);
    }
    network.descend(&averages);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let world = unisono::Builder::new().default_ranks(4).init().await?;
    let shard = samples(world.rank() * SAMPLES_PER_RANK..(world.rank() + 1) * SAMPLES_PER_RANK);
    let (untrained, all) =
        (Network::new(flags.width.into()), samples(0..world.size() * SAMPLES_PER_RANK));
    let mut serial = untrained.clone();
    for _ in (0..flags.steps).filter(|_| world.rank() == 0) {
        serial.descend(&serial.gradients(&all).collect::<Vec<_>>());
    }

    for mode in [Mode::Blocking, Mode::Overlapped] {
        let mut network = untrained.clone();
        world.barrier().await?;
        let start = Instant::now();
        for _ in 0..flags.steps {
            match flags.bf16 {
                true => step(&world, &mut network, &shard, mode, bf16::from_f32).await?,
                false => step(&world, &mut network, &shard, mode, f32::from).await?,
            }
        }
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
