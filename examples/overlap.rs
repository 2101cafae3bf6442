//! How much of a sum can hide behind a piece of work?
//!
//!     cargo run --release --example overlap
//!     cargo run --release --example overlap -- --size 131072 --work 500000

use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use clap::Parser;
use unisono::op::{Max, Min, Sum};
use unisono::{BoxError, Buffer, Communicator};

const WARM_UP: usize = 5;
/// In microseconds. A shorter sum is mostly the cost of its call, which nothing can hide.
const BRIEF: f64 = 2.0;

/// Times a sum over all ranks and a piece of work, apart and together. With no flags it times
/// a small case, and then a large one in which one rank is busy.
#[derive(Parser)]
struct Flags {
    /// How many f64 to sum
    #[arg(long, default_value_t = 32)]
    size: usize,
    /// How many multiply-adds the work takes
    #[arg(long, default_value_t = 10_000)]
    work: u64,
    /// How often to time each way
    #[arg(long, default_value = "100")]
    trials: NonZeroUsize,
    /// How many ranks have the work to do [default: all]
    #[arg(long)]
    busy: Option<usize>,
}

/// The work just outlasts the sum, and leaves a core of two free for it.
const LARGE_CASE: [&str; 5] =
    ["overlap", "--size=1048576", "--work=500000", "--trials=25", "--busy=1"];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Blocking,
    NonBlocking,
    Work,
    WorkThenSum,
    Overlapped,
}

const WAYS: [(Way, &str); 5] = [
    (Way::Blocking, "blocking sum alone"),
    (Way::NonBlocking, "non-blocking sum alone"),
    (Way::Work, "work alone"),
    (Way::WorkThenSum, "work, then sum"),
    (Way::Overlapped, "sum overlapped with work"),
];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let world = unisono::Builder::new().default_ranks(2).init().await?;
    compare(&world, flags).await?;
    if std::env::args_os().len() == 1 {
        compare(&world, Flags::parse_from(LARGE_CASE)).await?;
    }
    if world.rank() == 0 {
        println!("OK");
    }
    Ok(world.finalize().await?)
}

async fn compare(world: &Communicator, flags: Flags) -> Result<(), BoxError> {
    // The ways take turns, so that a slow spell of the machine falls on all alike.
    let mut samples = WAYS.map(|_| Vec::new());
    for trial in 0..WARM_UP + flags.trials.get() {
        for ((way, _), samples) in WAYS.into_iter().zip(&mut samples) {
            let time = time(way, world, &flags).await?;
            samples.extend((trial >= WARM_UP).then_some(time));
        }
    }
    samples.iter_mut().for_each(|samples| samples.sort_by(f64::total_cmp));
    let quartile = |way: Way, which: usize| samples[way as usize][flags.trials.get() * which / 4];
    let medians = WAYS.map(|(way, _)| quartile(way, 2));
    let fastest = world.iallreduce(medians, Min).await?;
    let slowest = world.iallreduce(medians, Max).await?;
    let jitter = world.iallreduce(quartile(Way::Work, 3) - quartile(Way::Work, 1), Max).await?;

    if world.rank() == 0 {
        let (Flags { size, work, trials, busy }, ranks) = (flags, world.size());
        let busy = busy.unwrap_or(ranks).min(ranks);
        println!("{ranks} ranks sum {size} f64, and {busy} of them do {work} multiply-adds");
        report(trials, fastest, slowest, jitter, busy < ranks);
    }
    Ok(())
}

/// One trial's time in microseconds, if its sum is right.
async fn time(way: Way, world: &Communicator, flags: &Flags) -> Result<f64, BoxError> {
    let mut data: Buffer<f64> = (0..flags.size).map(|at| (world.rank() + at) as f64).collect();
    let steps = if flags.busy.is_none_or(|busy| world.rank() < busy) { flags.work } else { 0 };
    world.barrier().await?;
    let start = Instant::now();
    match way {
        Way::Blocking => world.allreduce(&mut data, Sum).await?,
        Way::NonBlocking => data = world.iallreduce(data, Sum).await?,
        Way::Work => work(steps),
        Way::WorkThenSum => {
            work(steps);
            data = world.iallreduce(data, Sum).await?;
        }
        Way::Overlapped => {
            let sum = world.iallreduce(data, Sum); // running from this line on
            work(steps); // never yields
            data = sum.await?;
        }
    }
    let time = start.elapsed();

    let ranks = world.size();
    let sums = (0..flags.size).map(|at| (ranks * (ranks - 1) / 2 + ranks * at) as f64);
    if way != Way::Work && !sums.eq(data.iter().copied()) {
        return Err(format!("rank {} got a wrong sum", world.rank()).into());
    }
    Ok(microseconds(time))
}

/// Each step needs the one before, so the compiler can neither skip nor vectorise any.
fn work(steps: u64) {
    black_box((0..steps).fold(black_box(1.0f64), |value, _| value * 0.999_999 + 0.5));
}

fn report(
    trials: NonZeroUsize,
    fastest: [f64; 5],
    slowest: [f64; 5],
    jitter: f64,
    some_idle: bool,
) {
    println!("{:<26}{:>14}{:>14}", format!("median of {trials}, in µs"), "minimum", "maximum");
    for (way, name) in WAYS {
        println!("{name:<26}{:>14.2}{:>14.2}", fastest[way as usize], slowest[way as usize]);
    }
    let resolution = timer_resolution();
    println!("timer resolution: {resolution:.3} µs");

    let time = |way: Way| slowest[way as usize];
    let communication = time(Way::WorkThenSum) - time(Way::Work);
    // A difference of two medians means little unless it stands well clear of their errors.
    let error = jitter / (trials.get() as f64).sqrt();
    if time(Way::NonBlocking) < BRIEF {
        return println!(
            "communication hidden: none, since a sum this brief is all in its calls\n"
        );
    } else if communication.min(time(Way::NonBlocking)) < (20.0 * resolution).max(5.0 * error) {
        return println!("communication hidden: too little to measure, beside the noise\n");
    }
    let saved = (time(Way::WorkThenSum) - time(Way::Overlapped)).clamp(0.0, communication);
    let share = 100.0 * saved / communication;
    println!(
        "communication hidden: {share:.0}%, or {saved:.0} of the {communication:.0} µs that the sum adds"
    );
    let (apart, together) = (time(Way::WorkThenSum), time(Way::Overlapped));
    println!(
        "Work and sum take {together:.0} µs overlapped, and {apart:.0} µs one after the other."
    );
    let cause = match (some_idle, share >= 50.0) {
        (true, true) => {
            "The adding is hidden: while the busy ranks compute, those that wait do their share."
        }
        (true, false) => {
            "The adding can hide only on a core that is free. Try no more ranks than cores."
        }
        (false, _) => "All the ranks compute, so the adding can hide only on a spare core.",
    };
    println!("{cause}\n");
}

/// The smallest step that the clock is seen to take.
fn timer_resolution() -> f64 {
    let step = |_| {
        let start = Instant::now();
        std::iter::repeat_with(|| start.elapsed()).find(|step| !step.is_zero())
    };
    microseconds((0..100).filter_map(step).min().unwrap_or_default())
}

fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
