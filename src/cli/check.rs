//! The ranks of `unisono check`: does a job work on these hosts, and how fast are their links?

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use crate::error::{Error, ErrorKind, Result};
use crate::launch::placement::own_name;
use crate::op::{Max, Sum};
use crate::sys::memory::CAN_READ_PROCESS;
use crate::transport::net::socket_buffer_warning;
use crate::{Buffer, Communicator, Route, Transport};

/// Elements in the sums that are verified: one small, and one for the methods of large messages.
const SUM_LENGTHS: [u64; 2] = [3, 300_001];
const SMALL: usize = 8;
const LARGE: usize = 4 << 20;
/// Round trips go on for this long, but there are at least [`FEWEST_TRIPS`].
const MEASURE_FOR: Duration = Duration::from_millis(150);
const FEWEST_TRIPS: usize = 3;

const GREETING: u64 = 0;
const NAME: u64 = 1;
const WARNINGS: u64 = 2;
const PING: u64 = 3;
const LAST_PING: u64 = 4;

/// The one-way times of a small and a large message, in seconds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Times {
    small: f64,
    large: f64,
}

/// One rank's part. Rank 0 prints the findings.
pub(super) fn take_part() -> Result<()> {
    let world = crate::init().wait()?;
    let is_reporter = world.rank() == 0;
    let report = |line: String| is_reporter.then(|| println!("{line}"));

    let hosts = hosts(&world)?;
    let names = collect(&world, NAME, &own_name())?;
    let title = |rank: usize| format!("{rank} on {}", names.get(rank).map_or("", String::as_str));
    report(format!("ranks: {}, hosts: {}", world.size(), hosts.len()));
    verify_sums(&world)?;
    report("allreduce: every rank has the right sum".into());
    if hosts.len() > 1 {
        greet_other_hosts(&world, &hosts)?;
        report("network: every host reaches every other".into());
    }

    let routes = routes(&hosts);
    let width =
        (0..names.len()).map(|rank| title(rank).len()).max().unwrap_or(0).max("from rank".len());
    let row = |from: &str, to: &str, route: &str, latency: &str, bandwidth: &str| {
        format!("{from:width$}  {to:width$}  {route:13}  {latency:>10}  {bandwidth:>11}")
    };
    if !routes.is_empty() {
        report(format!("\n{}", row("from rank", "to rank", "transport", "latency", "bandwidth")));
    }
    for (from, to) in routes {
        let Times { small, large } = measure(&world, from, to)?;
        let latency = format!("{:.1} µs", small * 1e6);
        let bandwidth = format!("{:.0} MB/s", LARGE as f64 / large / 1e6);
        report(row(&title(from), &title(to), &describe(&world, from, to), &latency, &bandwidth));
    }

    let warnings = collect(&world, WARNINGS, &warnings(&world, &hosts))?;
    let mut warnings: Vec<_> = warnings.iter().flat_map(|lines| lines.lines()).collect();
    warnings.sort_unstable();
    warnings.dedup();
    report(warnings.iter().map(|warning| format!("\nwarning: {warning}")).collect());
    world.finalize().wait()?;
    report("OK".into());
    Ok(())
}

/// The ranks of each host, in order of their lowest.
fn hosts(world: &Communicator) -> Result<Vec<Vec<usize>>> {
    let is_near = |&rank: &usize| matches!(world.route_to(rank), Ok(Route::Shm));
    let mut firsts = vec![0; world.size()];
    firsts[world.rank()] = (0..world.rank()).find(is_near).unwrap_or(world.rank());
    let firsts = world.iallreduce(firsts, Max).wait()?;
    let mut hosts = vec![Vec::new(); world.size()];
    for (rank, &first) in firsts.iter().enumerate() {
        hosts[first].push(rank);
    }
    hosts.retain(|ranks| !ranks.is_empty());
    Ok(hosts)
}

/// Gives rank 0 every rank's `text`, and the others nothing.
fn collect(world: &Communicator, tag: u64, text: &str) -> Result<Vec<String>> {
    let sent = world.send(text.as_bytes(), 0, tag);
    let senders = if world.rank() == 0 { 0..world.size() } else { 0..0 };
    let receive = |rank| Ok(String::from_utf8_lossy(&world.recv::<u8>(rank, tag).wait()?.0).into());
    let texts = senders.map(receive).collect::<Result<_>>()?;
    sent.wait().map(|()| texts)
}

fn verify_sums(world: &Communicator) -> Result<()> {
    let (rank, size) = (world.rank() as u64, world.size() as u64);
    for length in SUM_LENGTHS {
        let own: Vec<u64> = (0..length).map(|index| index + rank).collect();
        let sums = world.iallreduce(own, Sum).wait()?;
        if !sums.into_iter().eq((0..length).map(|index| index * size + size * (size - 1) / 2)) {
            let cause = format!("a sum of {length} numbers came out wrong on rank {rank}");
            return Err(Error::new(ErrorKind::Mismatch, cause));
        }
    }
    world.barrier().wait()
}

/// A collective uses only some of the links, and a firewall may block just one.
fn greet_other_hosts(world: &Communicator, hosts: &[Vec<usize>]) -> Result<()> {
    if hosts.iter().any(|ranks| ranks[0] == world.rank()) {
        let greet =
            |ranks: &Vec<usize>| world.sendrecv::<u8>(&[], ranks[0], GREETING, ranks[0], GREETING);
        for greeting in hosts.iter().map(greet).collect::<Vec<_>>() {
            greeting.wait()?;
        }
    }
    world.barrier().wait()
}

/// The pairs to measure: one within each host, and one from rank 0 to each other host.
fn routes(hosts: &[Vec<usize>]) -> Vec<(usize, usize)> {
    let within = hosts.iter().filter_map(|ranks| Some((ranks[0], *ranks.get(1)?)));
    within.chain(hosts[1..].iter().map(|ranks| (0, ranks[0]))).collect()
}

/// What has carried a pair's messages. Only rank 0 gets it right, since only its pairs span hosts.
fn describe(world: &Communicator, from: usize, to: usize) -> String {
    match if from == 0 { world.transport_to(to) } else { Transport::Shm } {
        Transport::Shm => Route::Shm.to_string(),
        Transport::Quic => Route::Quic.to_string(),
        Transport::Tcp => Route::Tcp.to_string(),
        Transport::Auto => "QUIC and TCP".into(),
    }
}

/// Every rank calls this and gets the result, but only `from` and `to` work meanwhile.
fn measure(world: &Communicator, from: usize, to: usize) -> Result<Times> {
    let mut times = Times::zeroed();
    if world.rank() == from {
        times = Times { small: ping(world, to, SMALL)?, large: ping(world, to, LARGE)? };
    } else if world.rank() == to {
        echo(world, from, SMALL)?;
        echo(world, from, LARGE)?;
    }
    world.bcast(std::slice::from_mut(&mut times), from).wait()?;
    Ok(times)
}

/// Half the median round trip of `length` bytes, in seconds.
fn ping(world: &Communicator, peer: usize, length: usize) -> Result<f64> {
    let mut message = Buffer::<u8>::zeroed(length);
    let (began, mut trips) = (Instant::now(), Vec::new());
    let mut tag = PING;
    while tag != LAST_PING {
        if trips.len() + 1 >= FEWEST_TRIPS && began.elapsed() >= MEASURE_FOR {
            tag = LAST_PING;
        }
        let sent = Instant::now();
        message = world.isend(message, peer, tag).wait()?;
        (message, _) = world.irecv(message, peer, tag).wait()?;
        trips.push(sent.elapsed());
    }
    trips.sort_unstable();
    Ok(trips[trips.len() / 2].as_secs_f64() / 2.0)
}

fn echo(world: &Communicator, peer: usize, length: usize) -> Result<()> {
    let mut message = Buffer::<u8>::zeroed(length);
    loop {
        let (received, status) = world.irecv(message, peer, crate::Any).wait()?;
        message = world.isend(received, peer, status.tag()).wait()?;
        if status.tag() == LAST_PING {
            return Ok(());
        }
    }
}

/// What slows this rank's host down, a line for each.
fn warnings(world: &Communicator, hosts: &[Vec<usize>]) -> String {
    let buffers = socket_buffer_warning().filter(|_| hosts.len() > 1);
    let single_copy = (CAN_READ_PROCESS && !world.has_single_copy()).then(|| {
        "ranks cannot read each other's memory, so large messages outside a Buffer are \
         copied twice: see kernel.yama.ptrace_scope, a container's seccomp profile, and \
         UNISONO_SINGLE_COPY"
            .to_owned()
    });
    let host = own_name();
    buffers
        .into_iter()
        .chain(single_copy)
        .map(|problem| format!("on {host}, {problem}\n"))
        .collect()
}
