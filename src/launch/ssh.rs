//! Running a host's ranks from afar: one ssh login starts `unisono agent`, and carries the
//! supervisor's orders to it and its reports back.
//!
//! The remote command is a constant. The program, its arguments, the variables and the secret all
//! travel on standard input, where no shell reads them and `ps` does not show them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, future, io};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::host::{self, Uplink};
use super::hostfile::Login;
use super::job::Plan;
use super::message::{self, Exit, Order, Report, Verdict};
use super::output::{Chunk, Pump, Stream};
use super::process;
use crate::error::{Error, Result};

/// Reads the launcher's own path, and runs that file or else the `unisono` in `PATH`. It means the
/// same to sh, csh and fish.
const REMOTE_COMMAND: &str =
    r#"exec sh -c 'IFS= read -r u; test -x "$u" || u=unisono; exec "$u" agent'"#;

/// The agent's first line, before its version. Whatever a login script prints comes before it.
const GREETING: &str = "unisono agent ";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_BANNER: u64 = 1 << 20;

const HEARTBEAT: Duration = Duration::from_secs(5);
/// An agent that hears nothing for this long takes its connection for dead. ssh gives up on the
/// other end after as long: three unanswered probes, 15 s apart, and the wait for a fourth.
const SILENCE: Duration = Duration::from_secs(60);
const PROBES: &str = "ServerAliveInterval=15";
/// How long a host may stay silent once it has been told to kill its ranks.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// What ssh itself exits with when it cannot connect.
pub(super) const CONNECTION_FAILED: i32 = 255;

#[derive(Serialize, Deserialize)]
enum FromAgent {
    Report(Report),
    Output(Chunk),
    Done,
}

/// The launcher's end. It looks to the supervisor just like [`host::run`].
pub(super) async fn run(login: &Login, plan: Plan, uplink: Uplink) {
    let Uplink { mut orders, reports, output } = uplink;
    let failed = |status, problem: String| {
        let cause = format!("cannot start ranks on {}: {problem}", login.host);
        reports.send(Report::Failed(Verdict { status, cause }))
    };
    let mut ssh = match spawn(login) {
        Ok(ssh) => ssh,
        Err(error) => {
            _ = failed(127, format!("cannot run ssh: {error}")).await;
            return;
        }
    };
    let (Some(mut to), Some(from), Some(complaints)) =
        (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
    else {
        unreachable!("all three are piped");
    };
    let mut from = BufReader::new(from);
    let (stop, stopped) = watch::channel(());
    let pump = Pump { chunks: output.clone(), interactive: false, stop: stopped };
    let complaints = tokio::spawn(pump.run(complaints, None, Stream::Err));

    let greeted = tokio::select! {
        greeted = handshake(&mut to, &mut from, &output) => greeted,
        () = told_to_end(&mut orders) => {
            for &rank in &plan.ranks {
                _ = reports.send(Report::Exited(rank, Exit::Lost)).await;
            }
            return;
        }
    };
    if greeted.is_ok() {
        let killed = AtomicBool::new(false);
        let mut running = plan.ranks.iter().copied().collect();
        let problem = tokio::select! {
            () = send_orders(to, &plan, orders, &killed) => None,
            ended = take_reports(from, &mut running, &reports, &output, &killed) => ended.err(),
        };
        if let Some(problem) = problem {
            let remark = format!("lost the connection to {}: {problem}", login.host);
            _ = output.send(Chunk::remark(&remark)).await;
            _ = ssh.start_kill();
            for rank in running {
                _ = reports.send(Report::Exited(rank, Exit::Lost)).await;
            }
        }
    } else {
        drop(to);
    }
    let status = timeout(LAST_WORDS, ssh.wait()).await.ok().and_then(|status| status.ok()?.code());
    _ = ssh.kill().await;
    drop(stop);
    _ = complaints.await;

    let Err(error) = greeted else { return };
    _ = match (error.kind(), status) {
        (io::ErrorKind::InvalidData, _) => failed(1, error.to_string()),
        (_, Some(127)) => {
            failed(127, "it has no unisono, at the same path as here or in PATH".into())
        }
        (_, Some(status)) => failed(status.max(1), format!("ssh exited with status {status}")),
        (_, None) => failed(CONNECTION_FAILED, "ssh ended without an answer".into()),
    }
    .await;
}

fn spawn(login: &Login) -> io::Result<Child> {
    let mut command = Command::new("ssh");
    // A terminal would mangle the stream.
    command.args(["-T", "-o", PROBES]);
    if let Some(user) = &login.user {
        command.arg("-l").arg(user);
    }
    if let Some(port) = login.port {
        command.arg("-p").arg(port.to_string());
    }
    command.args([&login.host, REMOTE_COMMAND]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    process::shield(&mut command);
    command.spawn()
}

/// Has the agent started, and waits for its greeting.
async fn handshake(
    to: &mut ChildStdin,
    from: &mut BufReader<ChildStdout>,
    output: &mpsc::Sender<Chunk>,
) -> io::Result<()> {
    let mut path = env::current_exe().unwrap_or_default().into_os_string().into_vec();
    path.retain(|&byte| byte != b'\n');
    path.push(b'\n');
    to.write_all(&path).await?;

    let mut banner = from.take(LONGEST_BANNER);
    loop {
        let mut line = Vec::new();
        if banner.read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match String::from_utf8_lossy(&line).trim_end().strip_prefix(GREETING) {
            Some(VERSION) => return Ok(()),
            Some(version) => {
                let problem = format!("it has unisono {version}, and this is {VERSION}");
                return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
            }
            None if line == b"\n" => {}
            None => {
                _ = output.send(Chunk { rank: None, stream: Stream::Err, text: line.into() }).await;
            }
        }
    }
}

/// Before there are ranks, the only order that means anything is one to end them.
async fn told_to_end(orders: &mut mpsc::UnboundedReceiver<Order>) {
    while let Some(order) = orders.recv().await {
        if matches!(order, Order::Signal(signal) if ![libc::SIGTSTP, libc::SIGCONT].contains(&signal))
        {
            return;
        }
    }
}

/// Returns only when the supervisor has gone: a broken connection is for the reader to notice.
async fn send_orders(
    mut to: ChildStdin,
    plan: &Plan,
    mut orders: mpsc::UnboundedReceiver<Order>,
    killed: &AtomicBool,
) {
    _ = message::write(&mut to, plan).await;
    let (queue, mut queued) = mpsc::unbounded_channel();
    // Apart from the writer, which a dead connection can block.
    let watcher = async {
        while let Some(order) =
            timeout(HEARTBEAT, orders.recv()).await.unwrap_or(Some(Order::Heartbeat))
        {
            killed.fetch_or(matches!(order, Order::Signal(libc::SIGKILL)), Ordering::Relaxed);
            _ = queue.send(order);
        }
    };
    let writer = async {
        while let Some(order) = queued.recv().await {
            _ = message::write(&mut to, &order).await;
        }
    };
    tokio::select! { () = watcher => {}, () = writer => {} }
}

/// Passes on what the agent says until it is done, and strikes exited ranks from `running`.
async fn take_reports(
    mut from: BufReader<ChildStdout>,
    running: &mut BTreeSet<usize>,
    reports: &mpsc::Sender<Report>,
    output: &mpsc::Sender<Chunk>,
    killed: &AtomicBool,
) -> Result<(), String> {
    let given_up = || async {
        loop {
            let was_killed = killed.load(Ordering::Relaxed);
            tokio::time::sleep(LAST_WORDS).await;
            if was_killed {
                return;
            }
        }
    };
    loop {
        let message = tokio::select! {
            biased;
            message = message::read(&mut from) => message,
            () = given_up() => return Err("it does not answer".into()),
        };
        match message {
            Ok(FromAgent::Report(report)) => {
                if let Report::Exited(rank, _) = &report {
                    running.remove(rank);
                }
                _ = reports.send(report).await;
            }
            Ok(FromAgent::Output(chunk)) => _ = output.send(chunk).await,
            Ok(FromAgent::Done) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err("it was closed".into());
            }
            Err(error) => return Err(error.to_string()),
        }
    }
}

/// The remote end: `unisono agent`. It kills its ranks and returns if the launcher goes.
pub(crate) fn serve() -> Result<()> {
    super::block_on(async { agent().await.map_err(|error| Error::io("serve the launcher", error)) })
}

async fn agent() -> io::Result<()> {
    let (mut from, mut to) = (tokio::io::stdin(), tokio::io::stdout());
    to.write_all(format!("\n{GREETING}{VERSION}\n").as_bytes()).await?;
    to.flush().await?;
    let plan = message::read(&mut from).await?;

    let (order, orders) = mpsc::unbounded_channel();
    let (reports, mut reported) = mpsc::channel(16);
    let (output, mut printed) = mpsc::channel(16);
    let name = super::placement::own_name();
    let host = async {
        host::run(&name, plan, Uplink { orders, reports, output }).await;
        future::pending().await
    };
    let listen = async {
        let mut patience = SILENCE;
        while let Ok(Ok(next)) = timeout(patience, message::read(&mut from)).await {
            // A launcher that is suspended sends no heartbeats.
            let suspended = matches!(next, Order::Signal(libc::SIGTSTP));
            patience = if suspended { Duration::MAX } else { SILENCE };
            _ = order.send(next);
        }
    };
    let speak = async {
        loop {
            let message = tokio::select! {
                biased;
                Some(report) = reported.recv() => FromAgent::Report(report),
                Some(chunk) = printed.recv() => FromAgent::Output(chunk),
                else => return message::write(&mut to, &FromAgent::Done).await,
            };
            message::write(&mut to, &message).await?;
        }
    };
    tokio::select! {
        () = host => Ok(()),
        () = listen => Ok(()),
        spoken = speak => spoken,
    }
}
