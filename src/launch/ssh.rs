//! Running a host's ranks from afar: one ssh login starts an [`agent`](super::agent), and carries
//! the supervisor's orders to it and its reports back.
//!
//! The remote command is a constant. The program, its arguments, the variables and the secret all
//! travel on standard input, where no shell reads them and `ps` does not show them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::agent::{FromAgent, GREETING, HEARTBEAT, version};
use super::host::Uplink;
use super::hostfile::Login;
use super::job::Assignment;
use super::logins::{Logins, unless_told_to_end};
use super::message::{self, CONNECTION_FAILED, Exit, NOT_FOUND, Order, Report, Verdict};
use super::output::{Chunk, Pump, Stream};
use super::process;

/// Reads the launcher's own path, and runs that file or else the `unisono` in `PATH`. It means the
/// same to a login shell of the sh, csh or fish kind.
const REMOTE_COMMAND: &str =
    r#"exec sh -c 'IFS= read -r u; test -x "$u" || u=unisono; exec "$u" agent'"#;

/// With ssh's default of three unanswered probes, it gives up after a minute, as an agent does.
const PROBES: &str = "ServerAliveInterval=15";
const LONGEST_BANNER: u64 = 1 << 20;
/// How long a host may stay silent once it has been told to kill its ranks.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// Looks to the supervisor just like [`host::run`](super::host::run).
pub(super) async fn run(login: &Login, logins: &Logins, plan: Assignment, uplink: Uplink) {
    let Uplink { orders, reports, output } = uplink;
    let running = plan.ranks.iter().copied().collect();
    let mut session = Session { host: &login.host, running, reports, output };
    if let Err(verdict) = session.run(login, logins, &plan, orders).await {
        session.fail(verdict).await;
    }
    for rank in session.running {
        _ = session.reports.send(Report::Exited(rank, Exit::Lost)).await;
    }
}

struct Session<'a> {
    host: &'a str,
    /// The ranks whose fate the supervisor has yet to hear.
    running: BTreeSet<usize>,
    reports: mpsc::Sender<Report>,
    output: mpsc::Sender<Chunk>,
}

impl Session<'_> {
    /// An error means that no rank was started.
    async fn run(
        &mut self,
        login: &Login,
        logins: &Logins,
        plan: &Assignment,
        mut orders: mpsc::UnboundedReceiver<Order>,
    ) -> Result<(), Verdict> {
        let Some(turn) = unless_told_to_end(&mut orders, logins.turn()).await else {
            return Ok(());
        };
        let cannot_run = |error: io::Error| {
            let status = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { 1 };
            Verdict { status, cause: format!("cannot run ssh: {error}") }
        };
        let mut ssh = spawn(login).map_err(cannot_run)?;
        let pipes = ssh.stdin.take().zip(ssh.stdout.take()).zip(ssh.stderr.take());
        let ((mut to, from), complaints) = pipes.expect("all three are piped");
        let mut from = BufReader::new(from);
        let (stop, stopped) = watch::channel(());
        let pump = Pump { chunks: self.output.clone(), interactive: false, stop: stopped };
        let complaints = tokio::spawn(pump.run(complaints, None, Stream::Err));

        let greeting = unless_told_to_end(&mut orders, self.greeting(&mut to, &mut from)).await;
        let Some(greeting) = greeting else { return Ok(()) };
        drop(turn);
        let outcome = match greeting {
            Ok(theirs) if theirs == version() => {
                if unless_told_to_end(&mut orders, logins.all_begun()).await.is_none() {
                    return Ok(());
                }
                let (doom, doomed) = watch::channel(false);
                tokio::select! {
                    () = send_orders(to, plan, orders, doom) => {}
                    () = self.take_reports(from, doomed) => {}
                }
                Ok(())
            }
            Ok(theirs) => {
                let cause =
                    format!("its unisono is version {theirs}, and this one is {}", version());
                Err(Verdict { status: 1, cause })
            }
            Err(_) => Err(why_it_ended(&mut ssh).await),
        };
        // Left to end by itself, ssh logs out properly.
        if outcome.is_ok() && self.running.is_empty() {
            _ = timeout(LAST_WORDS, ssh.wait()).await;
        }
        _ = ssh.kill().await;
        drop(stop);
        _ = complaints.await;
        outcome
    }

    /// Has the agent started, and gives its version.
    async fn greeting(
        &self,
        to: &mut ChildStdin,
        from: &mut BufReader<ChildStdout>,
    ) -> io::Result<String> {
        let mut path = env::current_exe().unwrap_or_default().into_os_string().into_vec();
        path.retain(|&byte| byte != b'\n');
        path.push(b'\n');
        // If ssh has exited already, what it printed is still worth reading.
        _ = to.write_all(&path).await;

        let mut banner = from.take(LONGEST_BANNER);
        loop {
            let mut line = Vec::new();
            if banner.read_until(b'\n', &mut line).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(version) = line.strip_prefix(GREETING.as_bytes()) {
                return Ok(String::from_utf8_lossy(version).trim_end().to_owned());
            }
            if line != b"\n" {
                let chunk = Chunk { rank: None, stream: Stream::Err, text: line.into() };
                _ = self.output.send(chunk).await;
            }
        }
    }

    /// Passes on what the agent says, until it is done or gone.
    async fn take_reports(
        &mut self,
        mut from: BufReader<ChildStdout>,
        mut doomed: watch::Receiver<bool>,
    ) {
        let problem = loop {
            let overdue = async {
                _ = doomed.wait_for(|&doomed| doomed).await;
                sleep(LAST_WORDS).await;
            };
            let message = tokio::select! {
                biased;
                message = message::read(&mut from) => message,
                () = overdue => Err(io::ErrorKind::TimedOut.into()),
            };
            match message {
                Ok(FromAgent::Report(Report::Failed(verdict))) => self.fail(verdict).await,
                Ok(FromAgent::Report(report)) => {
                    match report {
                        Report::Exited(rank, _) => _ = self.running.remove(&rank),
                        Report::Restarted(rank) => _ = self.running.insert(rank),
                        _ => {}
                    }
                    _ = self.reports.send(report).await;
                }
                Ok(FromAgent::Output(chunk)) => _ = self.output.send(chunk).await,
                Ok(FromAgent::Done) => return,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    break "it closed".into();
                }
                Err(error) => break error.to_string(),
            }
        };
        let remark = format!("lost the connection to {}: {problem}", self.host);
        _ = self.output.send(Chunk::remark(&remark)).await;
    }

    async fn fail(&mut self, Verdict { status, cause }: Verdict) {
        self.running.clear();
        let cause = format!("host {}: {cause}", self.host);
        _ = self.reports.send(Report::Failed(Verdict { status, cause })).await;
    }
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

/// Why no greeting came.
async fn why_it_ended(ssh: &mut Child) -> Verdict {
    let status = timeout(LAST_WORDS, ssh.wait()).await.ok().and_then(|status| status.ok()?.code());
    let cause = match status {
        Some(NOT_FOUND) => "it has no unisono, at the same path as here or in PATH".into(),
        Some(status) => format!("ssh exited with status {status} before any rank had started"),
        None => "ssh ended before any rank had started".into(),
    };
    Verdict { status: status.unwrap_or(CONNECTION_FAILED).max(1), cause }
}

/// Returns only when the supervisor has gone: a broken connection is for the reader to notice.
async fn send_orders(
    mut to: ChildStdin,
    plan: &Assignment,
    mut orders: mpsc::UnboundedReceiver<Order>,
    doom: watch::Sender<bool>,
) {
    _ = message::write(&mut to, plan).await;
    while let Some(order) =
        timeout(HEARTBEAT, orders.recv()).await.unwrap_or(Some(Order::Heartbeat))
    {
        if matches!(order, Order::Signal(libc::SIGKILL)) {
            doom.send_replace(true);
        }
        _ = message::write(&mut to, &order).await;
    }
}
