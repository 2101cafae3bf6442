//! A service that factors numbers over HTTP, and outlives its workers.
//!
//!     cargo run --release --example service -- --drill 2000
//!
//! Rank 0 is the front, and checks every answer. The drill sends requests, and meanwhile kills two
//! workers and adds one. Without `--drill`, try `curl localhost:8080/factors/600851475143`, kill a
//! worker, or ask for `/add`.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use unisono::op::Max;
use unisono::{BoxError, Builder, Communicator, OnFailure};

const FACTOR: u64 = 0;
const PROCESS_ID: u64 = 1;
const LARGEST: u64 = 1 << 44;
const TICK: Duration = Duration::from_millis(20);

#[derive(Parser)]
struct Flags {
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Sends this many requests while workers come and go, and then stops
    #[arg(long, value_name = "REQUESTS")]
    drill: Option<u64>,
    /// Joins the job that meets here, with the secret in UNISONO_SECRET
    #[arg(long, value_name = "ADDRESS")]
    join: Option<String>,
}

/// The job as it is now.
type Current = watch::Receiver<Communicator>;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let world = match &flags.join {
        Some(address) => {
            Builder::new().secret(std::env::var("UNISONO_SECRET")?).join_running([address]).await?
        }
        None => Builder::new().default_ranks(4).on_failure(OnFailure::Restart).init().await?,
    };
    let (publish, current) = watch::channel(Communicator::clone(&world));
    tokio::spawn(work(current.clone()));
    let front = (world.rank() == 0).then(|| tokio::spawn(be_the_front(flags, current)));

    // On every tick the ranks let in whoever waits, and replace whoever is gone.
    loop {
        let (comm, is_done) =
            (publish.borrow().clone(), front.as_ref().is_some_and(|it| it.is_finished()));
        let stop = comm.iallreduce(u8::from(is_done), Max).await.inspect_err(|_| comm.revoke());
        if !comm.agree(stop.is_ok()).await? {
            publish.send_replace(comm.repair().await?);
        } else if stop? == 1 {
            break;
        } else if let Some(grown) = comm.grow(0).await.ok().filter(|it| it.size() > comm.size()) {
            publish.send_replace(grown);
        } else {
            tokio::time::sleep(TICK).await;
        }
    }
    world.finalize().await?;
    if let Some(front) = front {
        front.await??;
        println!("OK");
    }
    Ok(())
}

async fn work(mut current: Current) {
    loop {
        let comm = current.borrow_and_update().clone();
        let factoring =
            comm.requests(FACTOR).try_for_each_concurrent(4, async |(number, reply)| {
                let factors = tokio::task::spawn_blocking(move || factors(number)).await;
                factors.map_or(Ok(()), |factors| reply.send(&factors))
            });
        let naming = comm
            .requests(PROCESS_ID)
            .try_for_each(async |((), reply)| reply.send(&std::process::id()));
        let serve = async {
            _ = tokio::join!(factoring, naming);
            std::future::pending().await
        };
        tokio::select! {
            () = serve => {}
            changed = current.changed() => if changed.is_err() { return },
        }
    }
}

fn factors(mut number: u64) -> Vec<u64> {
    let (mut found, mut divisor) = (Vec::new(), 2);
    while divisor * divisor <= number {
        if number.is_multiple_of(divisor) {
            found.push(divisor);
            number /= divisor;
        } else {
            divisor += 1;
        }
    }
    found.push(number);
    found
}

async fn be_the_front(flags: Flags, current: Current) -> Result<(), BoxError> {
    let listener = TcpListener::bind(flags.listen).await?;
    let address = listener.local_addr()?;
    println!("listening on http://{address}");
    let routes = Router::new()
        .route("/factors/{number}", get(answer))
        .route("/add", get(async || format!("{:?}\n", add_worker())));
    let serve = axum::serve(listener, routes.with_state(current.clone()));
    tokio::select! {
        served = serve => Ok(served?),
        drilled = drill(flags.drill.unwrap_or(0), address, current), if flags.drill.is_some() => drilled,
    }
}

async fn answer(
    Path(number): Path<u64>,
    State(mut current): State<Current>,
) -> (StatusCode, String) {
    if !(2..=LARGEST).contains(&number) {
        return (StatusCode::BAD_REQUEST, format!("give a number from 2 to {LARGEST}\n"));
    }
    loop {
        let comm = current.borrow_and_update().clone();
        let worker = comm.size() - 1 - number as usize % (comm.size() - 1).max(1);
        // A call fails if its worker dies, and may go unanswered if the worker has moved on to the
        // job's next generation. Either way it is made again there.
        tokio::select! {
            Ok(factors) = comm.call::<u64, Vec<u64>>(&number, worker, FACTOR) => {
                return match factors.iter().product::<u64>() == number {
                    true => (StatusCode::OK, format!("{factors:?}\n")),
                    false => (StatusCode::INTERNAL_SERVER_ERROR, "a wrong answer\n".into()),
                };
            }
            changed = current.changed() => if changed.is_err() {
                return (StatusCode::SERVICE_UNAVAILABLE, "the job has ended\n".into());
            },
        }
    }
}

fn add_worker() -> Result<(), BoxError> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut worker = command.arg("--join").arg(std::env::var("UNISONO_COORDINATOR")?).spawn()?;
    std::thread::spawn(move || worker.wait());
    Ok(())
}

async fn drill(requests: u64, address: SocketAddr, mut current: Current) -> Result<(), BoxError> {
    let ask = |number: u64| async move {
        let (mut socket, mut response) = (TcpStream::connect(address).await?, String::new());
        socket.write_all(format!("GET /factors/{number} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        socket.read_to_string(&mut response).await?;
        let is_right = response.ends_with(&format!("{:?}\n", factors(number)));
        is_right.then_some(()).ok_or_else(|| BoxError::from(response))
    };
    for phase in 0..3 {
        let comm = current.borrow_and_update().clone();
        let numbers = stream::iter((phase..requests).step_by(3).map(|at| 1_000_000_007 + at));
        let load = numbers.map(ask).buffer_unordered(16).try_collect::<()>();
        let upset = async {
            if phase == 2 || comm.size() == 1 {
                println!("adding a worker");
                add_worker()?;
            } else {
                let victim = 1 + phase as usize % (comm.size() - 1);
                let id: u32 = comm.call(&(), victim, PROCESS_ID).await?;
                println!("killing worker {victim}");
                let process = rustix::process::Pid::from_raw(id as i32).ok_or("no process")?;
                rustix::process::kill_process(process, rustix::process::Signal::KILL)?;
            }
            Ok::<_, BoxError>(current.changed().await?)
        };
        tokio::try_join!(load, upset)?;
    }
    println!("{requests} answers were right, from a job of {}", current.borrow().size());
    Ok(())
}
