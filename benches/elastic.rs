//! What it costs a job to stay open to newcomers, and to replace a rank: `cargo bench --bench elastic`.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use unisono::op::{Max, Sum};
use unisono::{BoxError, Builder, Communicator, OnFailure};

const KILLS: usize = 21;
const REPEATS: u32 = 2000;

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

async fn time(call: impl AsyncFn() -> unisono::Result<()>) -> unisono::Result<Duration> {
    let began = Instant::now();
    for _ in 0..REPEATS {
        call().await?;
    }
    Ok(began.elapsed() / REPEATS)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let builder =
        Builder::new().default_ranks(2).on_failure(OnFailure::Restart).max_restarts(KILLS);
    let world = builder.init().await?;
    let mut comm = Communicator::clone(&world);
    if !world.is_newcomer() {
        let (mut sums, mut growths) = (Vec::new(), Vec::new());
        for _ in 0..31 {
            sums.push(time(async || comm.iallreduce(1.0, Sum).await.map(drop)).await?);
            growths.push(time(async || comm.grow(0).await.map(drop)).await?);
        }
        let (sum, growth) = (median(sums), median(growths));
        let ratio = growth.div_duration_f64(sum);
        (comm.rank() == 0)
            .then(|| println!("grow(0): {growth:?}, or {ratio:.1} small sums (goal: 2)"));
    }
    let (mut outages, mut killed_at) = (Vec::new(), None);
    loop {
        let kills = comm.iallreduce(outages.len() + usize::from(killed_at.is_some()), Max).await?;
        outages.extend(killed_at.take().map(|at| now() - at));
        if kills == KILLS {
            break;
        }
        let victim = comm.size() - 1;
        let at = comm.ibcast(now().as_nanos() as u64, victim).await;
        if comm.rank() == victim {
            world.crash();
        }
        killed_at = Some(Duration::from_nanos(at?));
        comm = comm.repair().await?;
    }
    if comm.rank() == 0 {
        let (worst, size) = (outages.iter().max().copied().unwrap_or_default(), comm.size());
        println!(
            "from kill -9 to a sum on all {size} ranks: {:?}, and {worst:?} at worst (goal: 100ms)",
            median(outages)
        );
    }
    Ok(world.finalize().await?)
}
