//! Sampling, inputs and checks, which all the workloads share.

use std::ops::DerefMut;
use std::time::Instant;

use unisono::op::Max;
use unisono::{BoxError, Buffer, Communicator, DataMut};

const MIN_SAMPLES: usize = 5;
const MAX_SAMPLES: usize = 200;
const BUDGET_SECONDS: f64 = 0.1;
/// From this many bytes up, a sample is one operation.
const LARGE: usize = 65536;

pub type Figure = Result<f64, BoxError>;

/// The kind of memory that the data is in.
pub trait Memory: DataMut<Element = f64> + DerefMut<Target = [f64]> {
    fn zeroed(len: usize) -> Self;
}

impl Memory for Vec<f64> {
    fn zeroed(len: usize) -> Self {
        vec![0.0; len]
    }
}

impl Memory for Buffer<f64> {
    fn zeroed(len: usize) -> Self {
        Buffer::zeroed(len)
    }
}

/// The values of one sample. They change each time, so a stale result is a wrong result. They are
/// signed on their way to `f64`, as in C, since the unsigned conversion is much slower.
#[derive(Clone, Copy)]
pub struct Inputs {
    stamp: usize,
    pub rank: usize,
    pub size: usize,
}

impl Inputs {
    pub fn of(self, rank: usize, at: usize) -> f64 {
        (rank + self.stamp + at % 7) as i64 as f64
    }

    pub fn summed(self, at: usize) -> f64 {
        (self.size * (self.size - 1) / 2 + self.size * (self.stamp + at % 7)) as i64 as f64
    }

    pub fn fill(self, data: &mut [f64]) {
        data.iter_mut().enumerate().for_each(|(at, value)| *value = self.of(self.rank, at));
    }
}

/// Whether each of `data` is what `expected` makes of its index.
pub fn holds<T: Copy + Into<f64>>(data: &[T], expected: impl Fn(usize) -> f64) -> bool {
    data.iter().enumerate().all(|(at, &value)| value.into() == expected(at))
}

pub struct Bench<'a> {
    pub world: &'a Communicator,
    pub arg: usize,
    /// `arg` bytes, in `f64`s.
    pub count: usize,
    pub repeats: usize,
    inputs: Inputs,
}

impl<'a> Bench<'a> {
    pub fn new(world: &'a Communicator, arg: usize) -> Self {
        let (rank, size) = (world.rank(), world.size());
        let repeats = match (arg, size) {
            (LARGE.., _) => 1,
            (_, 3..) => 20,
            _ => 200,
        };
        Self {
            world,
            arg,
            count: arg / size_of::<f64>(),
            repeats,
            inputs: Inputs { stamp: 0, rank, size },
        }
    }

    pub fn next_inputs(&mut self) -> Inputs {
        self.inputs.stamp += 1;
        self.inputs
    }

    /// The median, over samples, of the slowest rank's microseconds for one `run`.
    pub async fn measure<Data>(
        &mut self,
        mut data: Data,
        fill: impl Fn(&mut Data, Inputs),
        run: impl AsyncFn(Data) -> unisono::Result<Data>,
        check: impl Fn(&Data, Inputs) -> bool,
    ) -> Figure {
        let (mut samples, began) = (Vec::new(), Instant::now());
        loop {
            let inputs = self.next_inputs();
            fill(&mut data, inputs);
            self.world.barrier().await?;
            let start = Instant::now();
            for _ in 0..self.repeats {
                data = run(data).await?;
            }
            let now = Instant::now();
            let mine = [now - start, now - began].map(|time| time.as_secs_f64());
            let [sample, so_far] = self.world.iallreduce(mine, Max).await?;
            expect(check(&data, inputs))?;
            samples.push(sample / self.repeats as f64 * 1e6);
            // The first sample only warms up.
            if samples.len() > MAX_SAMPLES || samples.len() > MIN_SAMPLES && so_far > BUDGET_SECONDS
            {
                return Ok(median(&mut samples[1..]));
            }
        }
    }
}

pub fn expect(is_right: bool) -> Result<(), BoxError> {
    if is_right { Ok(()) } else { Err("wrong result".into()) }
}

pub fn median(samples: &mut [f64]) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
