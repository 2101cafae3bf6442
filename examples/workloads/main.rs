//! The benchmark workloads, line for line those of `benches/mpi/workloads.c`.
//!
//!     workloads NAME[:ARG] ...
//!
//! Rank 0 prints "NAME:ARG value" for each, and then "OK". A wrong result ends the job. The data is
//! in `Buffer`s, or with `BUFFERS=vec` in `Vec`s.

mod bench;
mod collectives;
mod concurrency;
mod messages;
mod waiting;
mod window;

use bench::{Bench, Memory};
use unisono::{BoxError, Buffer, Communicator};

const DEFAULT: [&str; 4] = ["barrier", "pingpong:8", "allreduce:256", "allreduce:1048576"];

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let world = unisono::Builder::new().default_ranks(2).init().await?;
    let mut workloads: Vec<String> = std::env::args().skip(1).collect();
    if workloads.is_empty() {
        workloads = DEFAULT.map(String::from).into();
    }
    for workload in &workloads {
        let (name, arg) = workload.split_once(':').unwrap_or((workload, "0"));
        let arg = arg.parse().map_err(|error| format!("{workload}: {error}"))?;
        let value = match std::env::var("BUFFERS").as_deref() {
            Ok("vec") => run::<Vec<f64>>(&world, name, arg).await?,
            _ => run::<Buffer<f64>>(&world, name, arg).await?,
        };
        if world.rank() == 0 {
            println!("{workload} {value:.3}");
        }
    }
    if world.rank() == 0 {
        println!("OK");
    }
    Ok(world.finalize().await?)
}

async fn run<M: Memory>(world: &Communicator, name: &str, arg: usize) -> Result<f64, BoxError> {
    let mut bench = Bench::new(world, arg);
    match name {
        "barrier" => bench.barrier().await,
        "pingpong" => bench.pingpong::<M>().await,
        "stream" => bench.stream::<M>().await,
        "exchange" => bench.exchange::<M>().await,
        "halo" => bench.halo::<M>().await,
        "column" => bench.column().await,
        "allreduce" => bench.allreduce::<M>().await,
        "allreduce_slice" => bench.allreduce_slice().await,
        "iallreduce" => bench.iallreduce::<M>().await,
        "bcast" => bench.bcast::<M>().await,
        "allgather" => bench.allgather::<M>().await,
        "alltoall" => bench.alltoall::<M>().await,
        "reduce_scatter" => bench.reduce_scatter::<M>().await,
        "many_comms" => bench.many_comms().await,
        "threads" => bench.threads().await,
        "fetch_add" => bench.fetch_add().await,
        "overlap" => bench.overlap::<M>().await,
        "exposed" => bench.exposed::<M>().await,
        "idle_cpu" => bench.idle_cpu().await,
        _ => Err(format!("there is no workload called {name:?}").into()),
    }
}
