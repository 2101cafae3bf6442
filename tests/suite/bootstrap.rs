//! Ranks that are started one by one find each other, or say why not.
//!
//! Real launchers and jobs on several hosts are in `tests/rigs`.

use std::collections::HashSet;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::net::TcpSocket;
use unisono::op::Sum;

const WATCHDOG: Duration = Duration::from_secs(150);

/// If set, a rank stays in its job until its standard input ends.
const HOLD: &str = "BOOTSTRAP_TEST_HOLD";

/// The program that these tests and the rigs start.
#[tokio::test]
#[ignore = "a rank of the other tests"]
async fn rank() -> unisono::Result<()> {
    std::thread::spawn(|| {
        std::thread::sleep(WATCHDOG);
        eprintln!("the watchdog ended this rank");
        std::process::exit(1);
    });
    let world = unisono::init().await?;
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    for length in [1, 1000, 100_000] {
        let ramp = |from: usize, step: usize| (0..length).map(move |at| (from + step * at) as u64);
        let total: Vec<u64> = world.iallreduce(ramp(rank, 1).collect::<Vec<_>>(), Sum).await?;
        assert!(total.into_iter().eq(ramp(size * (size - 1) / 2, size)));

        let sent = world.isend(ramp(rank, 1).collect::<Vec<_>>(), next, 0);
        let (received, _) = world.recv::<u64>(previous, 0).await?;
        assert!(received.iter().copied().eq(ramp(previous, 1)));
        sent.await?;
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned() + "\n";
    // In one write, since some launchers mix their ranks' output.
    let verdict = format!("rank {rank} of {size} is right on {host}");
    std::io::stdout().write_all(verdict.as_bytes()).unwrap();
    if std::env::var_os(HOLD).is_some() {
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    }
    world.finalize().await
}

/// A job with no launcher: the variables that its ranks share.
struct ManualJob {
    size: usize,
    rank_variable: &'static str,
    variables: Vec<(&'static str, String)>,
    home: TempDir,
}

impl ManualJob {
    fn new(rank_variable: &'static str, size_variable: &'static str, size: usize) -> Self {
        let home = tempfile::tempdir().unwrap();
        Self { size, rank_variable, variables: Vec::new(), home }.with(size_variable, size)
    }

    fn plain(size: usize, port: &Port) -> Self {
        Self::new("UNISONO_RANK", "UNISONO_SIZE", size).with("UNISONO_COORDINATOR", port.address)
    }

    /// As `torchrun --standalone`, whose own store has `port`.
    fn torchrun(size: usize, port: &Port) -> Self {
        Self::new("RANK", "WORLD_SIZE", size)
            .with("LOCAL_WORLD_SIZE", size)
            .with("GROUP_RANK", 0)
            .with("MASTER_ADDR", "localhost")
            .with("MASTER_PORT", port.address.port())
            .with("TORCHELASTIC_RUN_ID", "none")
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    fn start(&self, rank: usize) -> Rank {
        self.start_with(rank, &[])
    }

    fn start_with(&self, rank: usize, own: &[(&str, &str)]) -> Rank {
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "bootstrap::rank", "--ignored", "--nocapture"])
            .env_clear()
            .env("HOME", self.home.path())
            .env(self.rank_variable, rank.to_string())
            .envs(self.variables.iter().cloned())
            .envs(own.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Rank { process, output, verdict: format!("rank {rank} of {} is right", self.size) }
    }

    fn run(&self) {
        let ranks: Vec<_> = (0..self.size).map(|rank| self.start(rank)).collect();
        ranks.into_iter().for_each(Rank::succeeds);
    }
}

struct Rank {
    process: Child,
    output: BufReader<ChildStdout>,
    verdict: String,
}

impl Rank {
    fn is_right(&mut self) {
        if !(&mut self.output).lines().any(|line| line.unwrap().contains(&self.verdict)) {
            let (_, errors) = self.end();
            panic!("no \"{}\": {errors}", self.verdict);
        }
    }

    fn succeeds(mut self) {
        self.is_right();
        let (succeeded, errors) = self.end();
        assert!(succeeded, "{errors}");
    }

    fn fails_with(mut self, cause: &str) {
        let (succeeded, errors) = self.end();
        assert!(!succeeded && errors.contains(cause), "no \"{cause}\": {errors}");
    }

    fn end(&mut self) -> (bool, String) {
        drop(self.process.stdin.take());
        let errors = std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap();
        (self.process.wait().unwrap().success(), errors)
    }

    /// The columns of the rows of `/proc/net/TABLE` that are this rank's sockets.
    fn sockets(&self, table: &str) -> Vec<Vec<String>> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap();
        let own: HashSet<_> = descriptors.flat_map(|fd| fs::read_link(fd?.path())).collect();
        let inode = if table == "unix" { 6 } else { 9 };
        let rows = fs::read(format!("/proc/net/{table}")).unwrap_or_default();
        String::from_utf8_lossy(&rows)
            .lines()
            .map(|row| row.split_whitespace().map(String::from).collect::<Vec<_>>())
            .filter(|row| own.contains(std::path::Path::new(&format!("socket:[{}]", row[inode]))))
            .collect()
    }

    /// The addresses of its TCP and UDP sockets, in the kernel's hexadecimal.
    fn addresses(&self) -> HashSet<String> {
        let rows = ["tcp", "tcp6", "udp", "udp6"].into_iter().flat_map(|table| self.sockets(table));
        rows.map(|row| row[1].split(':').take(1).collect()).collect()
    }
}

impl Drop for Rank {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// A port that is kept from other programs, but that a coordinator can still listen on.
struct Port {
    address: SocketAddr,
    _reservation: TcpSocket,
}

impl Port {
    fn on(any_port: &str) -> std::io::Result<Self> {
        let any_port: SocketAddr = any_port.parse().unwrap();
        let socket = if any_port.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(any_port)?;
        Ok(Self { address: socket.local_addr()?, _reservation: socket })
    }

    fn new() -> Self {
        Self::on("127.0.0.1:0").unwrap()
    }

    /// Returns once the coordinator listens.
    fn connect(&self) -> TcpStream {
        let is_not_itself = |stream: &TcpStream| stream.local_addr().unwrap() != self.address;
        eventually(|| TcpStream::connect(self.address).ok().filter(is_not_itself))
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(began.elapsed() < WATCHDOG, "waited in vain");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn ranks_start_in_any_order() {
    let port = Port::new();
    let job = ManualJob::plain(3, &port).with("UNISONO_VIRTUAL_HOSTS", 2);
    for order in [[0, 1, 2], [2, 0, 1], [2, 1, 0]] {
        let start = |rank| {
            std::thread::sleep(Duration::from_millis(50));
            job.start(rank)
        };
        order.map(start).into_iter().for_each(Rank::succeeds);
    }
}

#[test]
fn ranks_meet_over_ipv6() {
    match Port::on("[::1]:0") {
        Ok(port) => ManualJob::plain(3, &port).with("UNISONO_TRANSPORT", "quic").run(),
        Err(error) => eprintln!("skipped, as this machine has no IPv6 loopback: {error}"),
    }
}

#[test]
fn the_index_of_a_kubernetes_job_is_the_rank() {
    let port = Port::new();
    let job = ManualJob::new("JOB_COMPLETION_INDEX", "UNISONO_SIZE", 3)
        .with("UNISONO_COORDINATOR", format!("localhost:{}", port.address.port()))
        .with("UNISONO_SECRET", "5e".repeat(32) + "\n");
    job.run();
    assert_eq!(fs::read_dir(&job.home).unwrap().count(), 0, "a given secret needs no file");
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn two_torchrun_jobs_of_one_user_keep_apart() {
    let ports = [Port::new(), Port::new()];
    let first = ManualJob::torchrun(2, &ports[0]);
    let second = ManualJob::torchrun(3, &ports[1]).with("HOME", first.home.path().display());
    // Both coordinators are waiting before either job is whole.
    let early = [first.start(0), second.start(0), second.start(1)];
    early[..2].iter().for_each(await_unix_listener);
    let late = [first.start(1), second.start(2)];
    early.into_iter().chain(late).for_each(Rank::succeeds);
}

#[test]
fn a_job_on_one_host_needs_no_home() {
    let port = Port::new();
    let job = ManualJob::torchrun(3, &port).with("HOME", "/dev/null/home");
    job.with("UNISONO_VIRTUAL_HOSTS", 2).run();
}

#[test]
fn a_rank_of_an_unknown_launcher_does_not_run_alone() {
    for (rank, other, cause) in [
        ("PMI_ID", "MPI_LOCALNRANKS", "without -pmi-port"),
        ("PMI_RANK", "PMI_SIZE", "PMI_RANK is set"),
        ("PMI_RANK", "UNRELATED", "PMI_RANK is set"),
        ("PMIX_RANK", "UNRELATED", "PMIX_RANK is set"),
    ] {
        ManualJob::new(rank, other, 2).start(0).fails_with(cause);
    }
    ManualJob::new("PMI_RANK", "PMI_SIZE", 1).run();
}

fn await_unix_listener(rank: &Rank) {
    const ACCEPTING: &str = "00010000";
    eventually(|| rank.sockets("unix").into_iter().find(|row| row[3] == ACCEPTING));
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn a_job_on_one_host_opens_no_outside_socket() {
    let loopback = format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]));
    for (virtual_hosts, expected) in [(1, HashSet::new()), (2, HashSet::from([loopback]))] {
        let port = Port::new();
        let job = ManualJob::torchrun(2, &port)
            .with("UNISONO_VIRTUAL_HOSTS", virtual_hosts)
            .with(HOLD, 1);
        let coordinator = job.start(0);
        await_unix_listener(&coordinator);
        assert_eq!(coordinator.addresses(), HashSet::new());
        for rank in &mut [coordinator, job.start(1)] {
            rank.is_right();
            // The kernel's tables can skip a row while other tests open and close sockets.
            let seen = eventually(|| Some(rank.addresses()).filter(|a| a.len() >= expected.len()));
            assert_eq!(seen, expected);
        }
    }
}

#[test]
fn a_wrong_secret_and_garbage_leave_the_job_alone() {
    let port = Port::new();
    let job = ManualJob::plain(2, &port);
    let coordinator = job.start(0);
    let (_silent, mut noisy) = (port.connect(), port.connect());
    noisy.write_all(&[0xff; 1000]).unwrap();
    job.start_with(1, &[("UNISONO_SECRET", &"ab".repeat(32))]).fails_with("has another secret");
    job.start(1).succeeds();
    coordinator.succeeds();
}

#[test]
fn another_wire_version_is_refused() {
    let port = Port::new();
    let job = ManualJob::plain(2, &port);
    let coordinator = job.start(0);

    // The coordinator's own greeting, as version 999 would send it.
    let (mut greeting, mut caller) = ([0; 60], port.connect());
    caller.read_exact(&mut greeting).unwrap();
    greeting[8..12].copy_from_slice(&999u32.to_le_bytes());
    caller.write_all(&greeting).unwrap();
    assert_eq!(caller.read(&mut [0]).unwrap(), 0, "the coordinator should hang up");

    let newer = TcpListener::bind("127.0.0.1:0").unwrap();
    newer.set_nonblocking(true).unwrap();
    let address = newer.local_addr().unwrap().to_string();
    let misled = job.start_with(1, &[("UNISONO_COORDINATOR", &address)]);
    let (mut call, _) = eventually(|| newer.accept().ok());
    call.write_all(&greeting).unwrap();
    misled.fails_with("speaks wire version 999");

    job.start(1).succeeds();
    coordinator.succeeds();
}

#[test]
fn the_timeout_names_who_never_came() {
    let port = Port::new();
    let job = ManualJob::plain(4, &port).with("UNISONO_STARTUP_TIMEOUT", "100ms");
    job.start(0).fails_with("within 100ms (UNISONO_STARTUP_TIMEOUT): ranks 1-3 never came");
    job.start(2).fails_with("rank 0 never came");
}

#[test]
fn a_rank_with_another_size_fails_the_job() {
    let port = Port::new();
    let job = ManualJob::plain(2, &port);
    for rank in [job.start(0), job.start_with(1, &[("UNISONO_SIZE", "3")])] {
        rank.fails_with("rank 1 expects 3 ranks, but rank 0 expects 2");
    }
}
