//! The launcher's event loop: it starts the hosts, and decides when and how a job ends.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::host::{self, Uplink};
use super::hostfile::Login;
use super::input::Input;
use super::job::{Assignment, Job, OnSigusr1};
use super::ledger::Ledger;
use super::logins::{Logins, unless_told_to_end};
use super::message::{Exit, Milestone, Note, Order, Report, Request, Verdict};
use super::output::Chunk;
use super::signals::{self, Signals};
use super::timeline::Timeline;
use super::{OnFailure, Policy, console, ssh};
use crate::diagnostics::{Answers, Roster, TIME_TO_ANSWER};
use crate::error::{Error, Result};

/// After a failure, the time for other ranks to finish what they are printing.
const GRACE: Duration = Duration::from_millis(500);
/// The same for a rank that left earlier, and so probably holds the first cause.
const GRACE_OF_THE_CAUSE: Duration = Duration::from_secs(10);
/// From SIGTERM to SIGKILL, when the launcher ends a job.
const TIME_TO_DIE: Duration = Duration::from_secs(2);
/// The same when it was itself asked to end, and ranks may be saving their work.
const TIME_TO_SAVE: Duration = Duration::from_secs(30);
/// How long the order to suspend has to reach the hosts, before the launcher stops itself.
const TIME_TO_SUSPEND: Duration = Duration::from_millis(100);

/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;

/// Runs `job` to its end, and returns its exit status. Why it failed has then been printed. If a
/// signal to this process ended the job, the process dies of that signal instead.
pub(crate) fn run(job: &Job) -> Result<i32> {
    super::block_on(async {
        let mut signals = Signals::catch().map_err(cannot_start)?;
        let status = supervise(job, &mut signals).await?;
        signals.die_of_the_cause(status);
        Ok(status)
    })
}

fn cannot_start(error: io::Error) -> Error {
    Error::io("start the launcher", error)
}

async fn supervise(job: &Job, signals: &mut Signals) -> Result<i32> {
    let on_sigusr1 = OnSigusr1::chosen(&job.settings())?;
    let (console, mut console_errors) = console::open(job.label).map_err(cannot_start)?;
    let (reports, mut reported) = mpsc::channel(64);
    let mut supervisor = Supervisor::start(job, &signals.ignored, console, reports)?;
    loop {
        let alarm = supervisor.next_alarm();
        tokio::select! {
            report = reported.recv() => match report {
                Some(report) => supervisor.hear(report),
                None => break,
            },
            signal = signals.next() => match signal {
                Signal::QUIT => supervisor.inquire(),
                Signal::USR1 if on_sigusr1 == OnSigusr1::Report => supervisor.inquire(),
                Signal::USR1 | Signal::USR2 => supervisor.signal(signal),
                Signal::TSTP => supervisor.suspend().await,
                // The launcher can only be waiting for its output to be read.
                _ if supervisor.ledger.all_exited() => return Ok(interrupted(signal).status),
                _ => supervisor.interrupt(signal),
            },
            Some(error) = console_errors.recv() => supervisor.end(lost_output(&error)),
            () = sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
        }
        supervisor.advance(Instant::now());
    }
    Ok(flush(supervisor.conclude(), console_errors, signals).await)
}

/// Waits until all output is written. A job whose output is lost has not succeeded.
async fn flush(
    mut status: i32,
    mut errors: mpsc::Receiver<io::Error>,
    signals: &mut Signals,
) -> i32 {
    loop {
        tokio::select! {
            error = errors.recv() => match error.as_ref().map(lost_output) {
                Some(verdict) if status == 0 => {
                    _ = io::stderr().write_all(&Chunk::remark(&verdict.cause).text);
                    status = verdict.status;
                }
                Some(_) => {}
                None => return status,
            },
            signal = signals.next() => {
                if signals::ends_the_job(signal) {
                    return interrupted(signal).status;
                }
            }
        }
    }
}

async fn run_host(login: Option<Login>, logins: Arc<Logins>, plan: Assignment, mut uplink: Uplink) {
    if let Some(login) = login {
        ssh::run(&login, &logins, plan, uplink).await;
    } else if unless_told_to_end(&mut uplink.orders, logins.all_begun()).await.is_some() {
        host::run(plan, uplink).await;
    } else {
        for rank in plan.ranks {
            _ = uplink.reports.send(Report::Exited(rank, Exit::Lost)).await;
        }
    }
}

fn lost_output(error: &io::Error) -> Verdict {
    let status = if error.kind() == io::ErrorKind::BrokenPipe { 128 + libc::SIGPIPE } else { 1 };
    Verdict { status, cause: format!("cannot write the ranks' output: {error}") }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The job is lost, and ranks have a moment to say why.
    Failing {
        since: Instant,
    },
    /// The time is up, and ranks are being asked what they were doing.
    TimedOut,
    /// Ranks have been sent a signal, and are killed if they are still there at `until`.
    Ending {
        until: Option<Instant>,
    },
}

struct Supervisor<'a> {
    job: &'a Job,
    hosts: Vec<mpsc::UnboundedSender<Order>>,
    /// Each rank's index in `hosts`.
    host_of: Vec<usize>,
    console: mpsc::Sender<Chunk>,
    input: Option<Input>,
    /// `None` until the user or the program has chosen.
    on_failure: Option<OnFailure>,
    /// Likewise.
    max_restarts: Option<usize>,
    restarts: usize,
    timeline: Option<Timeline>,
    ledger: Ledger,
    phase: Phase,
    deadline: Option<Instant>,
    inquiry: Option<(Answers, Instant)>,
    interrupted_by: Option<Signal>,
    /// Set when something other than a rank's exit ends the job.
    verdict: Option<Verdict>,
}

impl<'a> Supervisor<'a> {
    fn start(
        job: &'a Job,
        ignored: &[i32],
        console: mpsc::Sender<Chunk>,
        reports: mpsc::Sender<Report>,
    ) -> Result<Self> {
        let on_failure = OnFailure::chosen(&job.settings())?;
        let placement = &job.placement;
        let titles = || (0..placement.size()).map(|rank| placement.title(rank));
        let timeline = job.trace.as_deref().map(|path| Timeline::create(path, titles()));
        let timeline = timeline.transpose()?;
        let (mut hosts, mut input) = (Vec::new(), None);
        let remote = placement.hosts().iter().filter(|host| host.login.is_some());
        let logins = Arc::new(Logins::new(remote.count()));
        for (host, plan) in placement.hosts().iter().zip(job.plans(ignored)?) {
            let (sender, orders) = mpsc::unbounded_channel();
            if plan.relay_input {
                let reader = Input::relay_to(sender.clone());
                input = Some(reader.map_err(|error| Error::io("read standard input", error))?);
            }
            hosts.push(sender);
            let uplink = Uplink { orders, reports: reports.clone(), output: console.clone() };
            tokio::spawn(run_host(host.login.clone(), logins.clone(), plan, uplink));
        }
        Ok(Self {
            job,
            hosts,
            host_of: (0..placement.size()).map(|rank| placement.host_of(rank)).collect(),
            console,
            input,
            on_failure,
            max_restarts: Policy::chosen_limit(&job.settings())?,
            restarts: 0,
            timeline,
            ledger: Ledger::new(titles()),
            phase: Phase::Running,
            deadline: job.timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            inquiry: None,
            interrupted_by: None,
            verdict: None,
        })
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Note(rank, _) | Report::Exited(rank, _) if rank >= self.ledger.size() => {}
            Report::Note(rank, Note::Reached(milestone)) => {
                self.ledger.reached(rank, milestone);
                if let Milestone::Abort(code) = milestone {
                    self.abort(rank, code);
                }
                self.tell(rank, Request::Proceed);
            }
            Report::Note(rank, Note::Status(status)) => {
                if let Some((inquiry, _)) = &mut self.inquiry {
                    inquiry.add(rank, status);
                }
            }
            Report::Note(rank, Note::Trace(events)) => {
                if let Some(timeline) = &mut self.timeline {
                    timeline.record(rank, &events);
                }
            }
            Report::Note(_, Note::WouldContinue) => {
                self.on_failure.get_or_insert(OnFailure::Continue);
            }
            Report::Note(_, Note::WouldRestart(limit)) => {
                self.on_failure.get_or_insert(OnFailure::Restart);
                self.max_restarts.get_or_insert(limit);
            }
            Report::Note(by, Note::Evicted(process)) => {
                let evicted = self.ledger.evicted(process, by);
                if let (Some(rank), Some(OnFailure::Restart)) = (evicted, self.on_failure) {
                    self.order(rank, Order::Kill(rank));
                }
                self.end_outsiders();
            }
            Report::Restarted(_) => {}
            Report::Note(rank, Note::Finalized) => {
                self.ledger.finalized(rank);
                self.tell(rank, Request::Proceed);
            }
            Report::Note(rank, Note::SaysGoodbye) => self.ledger.says_goodbye(rank),
            Report::Exited(rank, exit) => self.exited(rank, exit),
            Report::WantsInput => self.input.iter().for_each(Input::send_chunk),
            Report::ReadInput(count) => self.input.iter().for_each(|input| input.consume(count)),
            Report::Failed(verdict) => self.end(verdict),
        }
    }

    fn exited(&mut self, rank: usize, exit: Exit) {
        self.ledger.exited(rank, exit);
        if self.phase == Phase::Running && self.ledger.went_silently(rank) {
            let died = Request::Died(self.ledger.process(rank));
            self.hosts.iter().for_each(|host| _ = host.send(Order::TellAll(died)));
        }
        let has_failed = exit != Exit::Status(0) && self.phase == Phase::Running;
        if !(has_failed && self.deal_with_failure(rank, exit)) {
            self.order(rank, Order::Forget(rank));
        }
        self.end_outsiders();
    }

    /// True if the rank is started again.
    fn deal_with_failure(&mut self, rank: usize, exit: Exit) -> bool {
        let news = format!("{} {exit}", self.ledger.title(rank));
        let limit = self.max_restarts.unwrap_or(Policy::default().max_restarts);
        match self.on_failure.unwrap_or_default() {
            OnFailure::Abort => self.phase = Phase::Failing { since: Instant::now() },
            OnFailure::Restart if exit != Exit::Lost && self.ledger.could_use(rank) => {
                if self.restarts < limit {
                    self.restarts += 1;
                    self.say(&format!(
                        "{news}, and is started again ({} of {limit})",
                        self.restarts
                    ));
                    self.ledger.restarted(rank);
                    self.order(rank, Order::Restart(rank, self.ledger.process(rank).serial));
                    return true;
                }
                let cause = format!("{news}, after the limit of {limit} restarts");
                self.end(Verdict { status: exit.status(), cause });
            }
            OnFailure::Continue | OnFailure::Restart => self.say(&news),
        }
        false
    }

    /// Nobody is left to wait for them, and they might never end.
    fn end_outsiders(&self) {
        self.ledger
            .outsiders_left()
            .into_iter()
            .for_each(|rank| self.order(rank, Order::Kill(rank)));
    }

    fn abort(&mut self, rank: usize, code: i32) {
        // A status has eight bits, and a failure must not be cut down to a success.
        let status = if code != 0 && code & 0xff == 0 { 1 } else { code & 0xff };
        let cause = format!("{} aborted the job with code {code}", self.ledger.title(rank));
        self.end(Verdict { status, cause });
    }

    /// Ends the job at once, unless it is ending already.
    fn end(&mut self, verdict: Verdict) {
        if self.interrupted_by.is_some() || !matches!(self.phase, Phase::Ending { .. }) {
            self.verdict.get_or_insert(verdict);
            self.terminate();
        }
    }

    fn terminate(&mut self) {
        self.interrupted_by = None;
        self.ledger.sending(libc::SIGTERM);
        self.signal(Signal::TERM);
        // A stopped rank cannot act on it otherwise.
        self.signal(Signal::CONT);
        self.phase = Phase::Ending { until: Some(Instant::now() + TIME_TO_DIE) };
    }

    fn kill(&mut self) {
        self.verdict = self.verdict.take().or(self.interrupted_by.map(interrupted));
        self.ledger.sending(libc::SIGKILL);
        self.signal(Signal::KILL);
        self.phase = Phase::Ending { until: None };
    }

    /// Passes on a request to end. Only Ctrl-C is more urgent the second time: other signals often
    /// come twice, to the process and to its group.
    fn interrupt(&mut self, signal: Signal) {
        if !matches!(self.phase, Phase::Ending { .. }) {
            self.interrupted_by = (self.phase == Phase::Running).then_some(signal);
            self.signal(signal);
            self.signal(Signal::CONT);
            self.phase = Phase::Ending { until: Some(Instant::now() + TIME_TO_SAVE) };
            if signal == Signal::INT {
                self.say("interrupting the ranks; a second Ctrl-C kills them");
            }
        } else if signal == Signal::INT {
            self.kill();
        }
    }

    /// Ctrl-Z: stops the ranks and the launcher, until the launcher is continued.
    async fn suspend(&self) {
        self.signal(Signal::TSTP);
        sleep(TIME_TO_SUSPEND).await;
        _ = kill_process(getpid(), Signal::STOP);
        self.signal(Signal::CONT);
    }

    fn inquire(&mut self) {
        if self.inquiry.is_none() {
            (0..self.ledger.size()).for_each(|rank| self.tell(rank, Request::Status));
            self.inquiry = Some((Answers::default(), Instant::now() + TIME_TO_ANSWER));
        }
    }

    fn next_alarm(&self) -> Option<Instant> {
        let phase = match self.phase {
            Phase::Failing { since } if self.ledger.awaits_an_earlier_cause() => {
                Some(since + GRACE_OF_THE_CAUSE)
            }
            Phase::Failing { since } => Some(since + GRACE),
            Phase::Ending { until } => until,
            Phase::Running | Phase::TimedOut => None,
        };
        let inquiry = self.inquiry.as_ref().map(|(_, until)| *until);
        [phase, inquiry, self.deadline].into_iter().flatten().min()
    }

    /// Takes whatever step is due.
    fn advance(&mut self, now: Instant) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.time_out();
        }
        let ledger = &self.ledger;
        let over = |(inquiry, until): &mut (Answers, Instant)| {
            *until <= now || inquiry.is_complete(ledger)
        };
        if let Some((inquiry, _)) = self.inquiry.take_if(over) {
            self.say(&inquiry.findings(&self.ledger));
        }
        match self.phase {
            Phase::Running if self.ledger.cannot_start() => {
                self.phase = Phase::Failing { since: now };
            }
            Phase::Failing { since } if since + GRACE <= now => self.give_up(since, now),
            Phase::TimedOut if self.inquiry.is_none() => self.terminate(),
            Phase::Ending { until: Some(until) } if until <= now => self.kill(),
            _ => {}
        }
    }

    fn give_up(&mut self, since: Instant, now: Instant) {
        if self.ledger.awaits_an_earlier_cause() && now < since + GRACE_OF_THE_CAUSE {
            return;
        }
        if self.on_failure.unwrap_or_default() == OnFailure::Abort
            && self.ledger.first_failure().is_some()
        {
            self.terminate();
        } else if let Some(verdict) =
            self.ledger.failure_to_start().filter(|_| self.ledger.cannot_start())
        {
            self.end(verdict);
        } else {
            // The ranks had met after all, and the news was on its way.
            self.phase = Phase::Running;
        }
    }

    fn time_out(&mut self) {
        let live = self.phase == Phase::Running || self.interrupted_by.is_some();
        if let Some(timeout) = self.job.timeout.filter(|_| live && !self.ledger.all_exited()) {
            let cause = format!("the job timed out after {}", humantime::format_duration(timeout));
            self.verdict.get_or_insert(Verdict { status: TIMED_OUT, cause });
            self.phase = Phase::TimedOut;
            self.inquire();
        }
    }

    /// Has the last word, and gives the exit status.
    fn conclude(mut self) -> i32 {
        let failure = self.ledger.verdict(self.on_failure.unwrap_or_default());
        let verdict = match (self.verdict.take(), failure, self.interrupted_by) {
            (Some(verdict), Some(first), None) if !verdict.cause.starts_with(&first.cause) => {
                Some(Verdict {
                    cause: format!("{}, after {}", verdict.cause, first.cause),
                    ..verdict
                })
            }
            (Some(verdict), ..) => Some(verdict),
            (None, Some(_), Some(signal)) => Some(interrupted(signal)),
            (None, failure, _) => failure,
        };
        let mut status = 0;
        if let Some(Err(error)) = self.timeline.take().map(Timeline::finish) {
            self.say(&error.to_string());
            status = 1;
        }
        if let Some(verdict) = verdict {
            self.say(&verdict.cause);
            status = verdict.status;
        }
        status
    }

    fn signal(&self, signal: Signal) {
        self.hosts.iter().for_each(|host| _ = host.send(Order::Signal(signal.as_raw())));
    }

    fn tell(&self, rank: usize, request: Request) {
        self.order(rank, Order::Tell(rank, request));
    }

    /// Gives `order` to the host of `rank`.
    fn order(&self, rank: usize, order: Order) {
        _ = self.hosts[self.host_of[rank]].send(order);
    }

    /// Never waits: the console may be held up by a reader of the ranks' output.
    fn say(&self, line: &str) {
        let (console, remark) = (self.console.clone(), Chunk::remark(line));
        tokio::spawn(async move { console.send(remark).await });
    }
}

fn interrupted(signal: Signal) -> Verdict {
    let signal = signal.as_raw();
    Verdict {
        status: 128 + signal,
        cause: format!("the job was ended by {}", signals::name(signal)),
    }
}
