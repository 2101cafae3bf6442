//! Running one host's ranks: it obeys [`Order`]s and sends [`Report`]s, and decides nothing.
//!
//! Only the tasks that it spawns wait for the launcher, so it can always deliver a signal.

use std::collections::{HashMap, HashSet};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use bytes::Bytes;
use rustix::process::{Pid, Signal, geteuid};
use tokio::io::BufReader;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::job::{self, Assignment, Program};
use super::message::{
    self, Exit, Hello, Milestone, NOT_FOUND, Note, Order, Report, Request, Verdict,
};
use super::output::{Chunk, Pump, Stream};
use super::process::{self, Group};
use super::{cores, input};
use crate::sys::socket::{self, Binding};
use crate::wire::VERSION;

/// How long what the ranks started, such as a `tee`, may go on printing after the last has exited.
const LINGER: Duration = Duration::from_secs(1);

/// A host's connection to the supervisor. Closing `orders` kills the ranks.
pub(super) struct Uplink {
    pub orders: mpsc::UnboundedReceiver<Order>,
    pub reports: mpsc::Sender<Report>,
    pub output: mpsc::Sender<Chunk>,
}

/// Returns when all the ranks have exited, and all that they printed is passed on.
pub(super) async fn run(plan: Assignment, mut uplink: Uplink) {
    match LocalRanks::start(plan, &uplink) {
        Ok(host) => host.serve(&mut uplink.orders).await,
        Err(verdict) => _ = uplink.reports.send(Report::Failed(verdict)).await,
    }
}

struct LocalRanks {
    plan: Assignment,
    /// The name of `listener`.
    tether: String,
    cores: HashMap<usize, Vec<usize>>,
    pump: Pump,
    group: Group,
    running: HashMap<usize, Pid>,
    /// The ranks that have failed, until the supervisor says whether to start them again.
    failed: HashSet<usize>,
    exits: JoinSet<(usize, Exit)>,
    _binding: Binding,
    listener: UnixListener,
    /// Tethers that have yet to say whose they are.
    callers: JoinSet<io::Result<(usize, UnixStream)>>,
    tethers: HashMap<usize, mpsc::UnboundedSender<Request>>,
    input: Option<mpsc::UnboundedSender<Bytes>>,
    reports: mpsc::Sender<Report>,
    /// Tasks that carry something to the launcher, and must finish lest it be lost.
    carriers: JoinSet<()>,
    stop: watch::Sender<()>,
}

impl LocalRanks {
    fn start(plan: Assignment, uplink: &Uplink) -> Result<Self, Verdict> {
        if let Some(directory) = &plan.directory {
            env::set_current_dir(directory).map_err(|error| {
                cannot(&format!("enter the working directory {}", directory.display()), error)
            })?;
        }
        let group = Group::new().map_err(|error| cannot("start a process", error))?;
        let (tether, binding, listener) =
            listen().map_err(|error| cannot("listen for ranks", error))?;
        let shares = if plan.bind { cores::shares(plan.ranks.len()) } else { Vec::new() };
        let (stop, stopped) = watch::channel(());
        let mut host = Self {
            tether,
            cores: plan.ranks.iter().copied().zip(shares).collect(),
            pump: Pump {
                chunks: uplink.output.clone(),
                interactive: plan.interactive,
                stop: stopped,
            },
            plan,
            failed: HashSet::new(),
            group,
            running: HashMap::new(),
            exits: JoinSet::new(),
            _binding: binding,
            listener,
            callers: JoinSet::new(),
            tethers: HashMap::new(),
            input: None,
            reports: uplink.reports.clone(),
            carriers: JoinSet::new(),
            stop,
        };
        for rank in host.plan.ranks.clone() {
            host.adopt(rank, host.spawn(rank, 0)?);
        }
        Ok(host)
    }

    fn spawn(&self, rank: usize, restarts: u64) -> Result<Child, Verdict> {
        let Self { plan, tether, cores, .. } = self;
        let program = match &plan.program {
            Program::Named(name) => name.into(),
            Program::Own => {
                env::current_exe().map_err(|error| cannot("find this program", error))?
            }
        };
        let mut command = Command::new(&program);
        if let (Program::Own, Some(name)) = (&plan.program, env::args_os().next()) {
            command.arg0(name);
        }
        for name in job::RESERVED {
            command.env_remove(name);
        }
        command.args(&plan.arguments).envs(plan.variables.iter().cloned());
        command.env("UNISONO_RANK", rank.to_string()).env("UNISONO_INTERNAL_TETHER", tether);
        if restarts > 0 {
            command
                .env("UNISONO_INTERNAL_RESTARTS", restarts.to_string())
                .env("UNISONO_REJOIN", &plan.doors);
        }
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        match rank {
            0 if plan.relay_input => _ = command.stdin(Stdio::piped()),
            0 => process::share_input(&mut command),
            _ => _ = command.stdin(Stdio::null()),
        }
        self.group.admit(&mut command, cores.get(&rank).cloned(), plan.ignored.clone());
        command.spawn().map_err(|error| cannot_run(&program, error))
    }

    fn adopt(&mut self, rank: usize, mut child: Child) {
        let pump = &self.pump;
        if let Some(pipe) = child.stdin.take() {
            let (input, chunks) = mpsc::unbounded_channel();
            self.input = Some(input);
            self.carriers.spawn(input::feed(pipe, chunks, self.reports.clone(), pump.stop.clone()));
        }
        if let (Some(out), Some(err)) = (child.stdout.take(), child.stderr.take()) {
            self.carriers.spawn(pump.clone().run(out, Some(rank), Stream::Out));
            self.carriers.spawn(pump.clone().run(err, Some(rank), Stream::Err));
        }
        self.running.extend(child.id().and_then(|id| Some((rank, Pid::from_raw(id as i32)?))));
        self.exits.spawn(async move {
            let exit = child.wait().await.ok().and_then(|status| {
                status.code().map(Exit::Status).or(status.signal().map(Exit::Signal))
            });
            (rank, exit.unwrap_or(Exit::Lost))
        });
    }

    async fn serve(mut self, orders: &mut mpsc::UnboundedReceiver<Order>) {
        let mut listening = true;
        while !(self.running.is_empty() && self.failed.is_empty()) {
            tokio::select! {
                order = orders.recv() => match order {
                    Some(order) => self.obey(order),
                    None => return self.signal(Signal::KILL),
                },
                Some(Ok((rank, exit))) = self.exits.join_next() => {
                    self.running.remove(&rank);
                    self.failed.extend((exit != Exit::Status(0)).then_some(rank));
                    self.report(Report::Exited(rank, exit));
                }
                Some(_) = self.carriers.join_next() => {}
                caller = self.listener.accept(), if listening => match caller {
                    Ok((socket, _)) => _ = self.callers.spawn(identify(socket, self.reports.clone())),
                    // Out of descriptors. Ranks can do without a tether, and retrying would spin.
                    Err(_) => listening = false,
                },
                Some(caller) = self.callers.join_next() => {
                    if let Ok(Ok((rank, socket))) = caller {
                        self.tether(rank, socket);
                    }
                }
            }
        }
        let Self { group, mut carriers, stop, tethers, input, pump, .. } = self;
        drop((input, pump));
        _ = timeout(LINGER, async { while carriers.join_next().await.is_some() {} }).await;
        drop((group, stop, tethers));
        while carriers.join_next().await.is_some() {}
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Signal(number) => {
                if let Some(signal) = Signal::from_named_raw(number) {
                    self.signal(signal);
                }
            }
            Order::Tell(rank, request) => _ = self.tethers.get(&rank).map(|to| to.send(request)),
            Order::TellAll(request) => self.tethers.values().for_each(|to| _ = to.send(request)),
            Order::Input(chunk) => _ = self.input.as_ref().map(|to| to.send(chunk)),
            Order::Heartbeat => {}
            Order::Kill(rank) => {
                if let Some(&child) = self.running.get(&rank) {
                    _ = rustix::process::kill_process(child, Signal::KILL);
                }
            }
            Order::Restart(rank, restarts) if self.failed.remove(&rank) => {
                match self.spawn(rank, restarts) {
                    Ok(child) => {
                        self.report(Report::Restarted(rank));
                        self.adopt(rank, child);
                    }
                    Err(verdict) => self.report(Report::Failed(verdict)),
                }
            }
            Order::Restart(rank, _) | Order::Forget(rank) => _ = self.failed.remove(&rank),
        }
    }

    fn report(&mut self, report: Report) {
        let reports = self.reports.clone();
        self.carriers.spawn(async move { _ = reports.send(report).await });
    }

    fn signal(&self, signal: Signal) {
        self.group.signal(signal, self.running.values().copied());
    }

    /// A script may run several programs as one rank, so a new tether replaces the last.
    fn tether(&mut self, rank: usize, socket: UnixStream) {
        let (notes, requests) = socket.into_split();
        let (sender, receiver) = mpsc::unbounded_channel();
        self.tethers.insert(rank, sender);
        let ((open, closed), reports) = (oneshot::channel(), self.reports.clone());
        tokio::spawn(carry_requests(receiver, requests, self.stop.subscribe(), closed));
        self.carriers.spawn(async move {
            carry_notes(rank, notes, reports).await;
            drop(open);
        });
    }
}

fn listen() -> io::Result<(String, Binding, UnixListener)> {
    let name = job::socket_name();
    let (binding, listener) = socket::listen_at(&name)?;
    Ok((name, binding, UnixListener::from_std(listener.into())?))
}

/// The socket may have no permissions, so the caller's user is checked instead.
async fn identify(
    mut socket: UnixStream,
    reports: mpsc::Sender<Report>,
) -> io::Result<(usize, UnixStream)> {
    if socket::peer_of(socket.as_fd())?.user != geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let Hello { version, rank } = message::read(&mut socket).await?;
    if version != VERSION {
        let cause = format!(
            "rank {rank} speaks wire version {version} and this launcher version {VERSION}: use \
             the command from the release of unisono that the program was built with"
        );
        // The cause goes first, since closing the line kills the rank.
        _ = reports.send(Report::Failed(Verdict { status: 1, cause })).await;
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok((rank, socket))
}

async fn carry_requests(
    mut requests: mpsc::UnboundedReceiver<Request>,
    mut socket: OwnedWriteHalf,
    mut stop: watch::Receiver<()>,
    closed: oneshot::Receiver<()>,
) {
    while let Some(request) = requests.recv().await {
        _ = message::write(&mut socket, &request).await;
    }
    // Closing the line kills a rank that still holds it, which only the end of the job may do.
    // Shutting down both ways also ends `carry_notes`, once it has read what was sent.
    tokio::select! {
        _ = stop.changed() => {}
        _ = closed => {}
    }
    _ = rustix::net::shutdown(socket.as_ref(), rustix::net::Shutdown::Both);
}

async fn carry_notes(rank: usize, socket: OwnedReadHalf, reports: mpsc::Sender<Report>) {
    let mut socket = BufReader::new(socket);
    while let Ok(note) = message::read(&mut socket).await {
        _ = reports.send(Report::Note(rank, note)).await;
    }
    _ = reports.send(Report::Note(rank, Note::Reached(Milestone::Leaving))).await;
}

fn cannot(doing: &str, error: io::Error) -> Verdict {
    Verdict { status: 1, cause: format!("cannot {doing}: {error}") }
}

/// With the status that a shell would give.
fn cannot_run(program: &Path, error: io::Error) -> Verdict {
    let name = program.display();
    let (status, hint) = match error.kind() {
        io::ErrorKind::NotFound if !program.is_file() => (NOT_FOUND, String::new()),
        io::ErrorKind::NotFound if program.parent() == Some(Path::new("")) => {
            (NOT_FOUND, format!("; write ./{name} for the file in this directory"))
        }
        io::ErrorKind::NotFound => (NOT_FOUND, "; it is there, but its interpreter is not".into()),
        _ => (126, String::new()),
    };
    Verdict { status, cause: format!("cannot run {name}: {error}{hint}") }
}
