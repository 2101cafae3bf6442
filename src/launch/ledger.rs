//! The record of what became of each rank, from which the first cause of a failure is found.
//!
//! The first rank to exit is often not the first to fail: one that returns an error says goodbye
//! before it prints, and its peers may be quicker. So ranks are ordered by when they *left*.

use std::fmt;

use super::message::{CONNECTION_FAILED, Exit, Milestone, Verdict};
use super::{OnFailure, signals};
use crate::diagnostics::Roster;
use crate::topology::Incarnation;

pub(super) struct Ledger {
    ranks: Vec<Record>,
    running: usize,
    departures: usize,
    anyone_arrived: bool,
    all_met: bool,
    /// The signals sent to end the job. What follows from them is no rank's failure.
    sent: Vec<i32>,
}

#[derive(Default)]
struct Record {
    /// How messages name the rank.
    title: String,
    /// Its place among the ranks that left of their own accord.
    departure: Option<usize>,
    /// Whether it has called `init`, and not `finalize` since.
    is_unfinalized: bool,
    says_goodbye: bool,
    exit: Option<Exit>,
    restarts: u64,
    /// How the process before this one ended, until this one has been admitted.
    replaces: Option<Exit>,
    is_evicted: bool,
}

impl Roster for Ledger {
    fn size(&self) -> usize {
        self.ranks.len()
    }

    fn title(&self, rank: usize) -> String {
        self.ranks[rank].title.clone()
    }

    fn fate(&self, rank: usize) -> Option<String> {
        self.ranks[rank].exit.map(|exit| exit.to_string())
    }
}

impl Ledger {
    pub fn new(titles: impl Iterator<Item = String>) -> Self {
        let ranks: Vec<_> = titles.map(|title| Record { title, ..Record::default() }).collect();
        let running = ranks.len();
        Self { ranks, running, departures: 0, anyone_arrived: false, all_met: false, sent: vec![] }
    }

    pub fn process(&self, rank: usize) -> Incarnation {
        Incarnation { seat: Some(rank), serial: self.ranks[rank].restarts }
    }

    /// Whether the job has need of a rank that has just failed, and anyone is left to let it in.
    pub fn could_use(&self, rank: usize) -> bool {
        let Record { is_unfinalized, replaces, .. } = self.ranks[rank];
        self.all_met && (is_unfinalized || replaces.is_some()) && self.has_members()
    }

    pub fn restarted(&mut self, rank: usize) {
        let record = &mut self.ranks[rank];
        self.running += usize::from(record.exit.is_some());
        (record.replaces, record.is_evicted) = (record.exit.take(), false);
        record.restarts += 1;
    }

    /// The seat of `process`, if that is running. An evicted rank's word counts for nothing.
    pub fn evicted(&mut self, process: Incarnation, by: usize) -> Option<usize> {
        let is_running = |&rank: &usize| {
            rank < self.size() && self.process(rank) == process && self.ranks[rank].exit.is_none()
        };
        let rank = process.seat.filter(is_running).filter(|_| !self.ranks[by].is_evicted)?;
        self.ranks[rank].is_evicted = true;
        Some(rank)
    }

    fn has_members(&self) -> bool {
        self.ranks.iter().any(|it| it.exit.is_none() && it.replaces.is_none() && !it.is_evicted)
    }

    /// The ranks that still run, if all of them are evicted or wait to be let in.
    pub fn outsiders_left(&self) -> Vec<usize> {
        let running = (0..self.size()).filter(|&rank| self.ranks[rank].exit.is_none());
        if self.has_members() { Vec::new() } else { running.collect() }
    }

    pub fn all_exited(&self) -> bool {
        self.running == 0
    }

    pub fn reached(&mut self, rank: usize, milestone: Milestone) {
        match milestone {
            Milestone::Arrived => {
                self.anyone_arrived = true;
                (self.ranks[rank].is_unfinalized, self.ranks[rank].says_goodbye) = (true, false);
                // A script may run one program after another.
                if self.ranks[rank].exit.is_none() {
                    self.ranks[rank].departure = None;
                }
            }
            Milestone::Met => (self.all_met, self.ranks[rank].replaces) = (true, None),
            Milestone::Leaving => self.depart(rank),
            // Its exit will be no further failure.
            Milestone::Abort(_) => self.ranks[rank].departure = None,
        }
    }

    pub fn says_goodbye(&mut self, rank: usize) {
        self.ranks[rank].says_goodbye = true;
    }

    /// Whether other hosts could learn of its exit only from its silence.
    pub fn went_silently(&self, rank: usize) -> bool {
        self.ranks[rank].is_unfinalized && !self.ranks[rank].says_goodbye
    }

    pub fn finalized(&mut self, rank: usize) {
        self.ranks[rank].is_unfinalized = false;
    }

    pub fn exited(&mut self, rank: usize, exit: Exit) {
        self.depart(rank);
        let record = &mut self.ranks[rank];
        // A replacement that never got in changes nothing.
        let exit = record.replaces.unwrap_or(exit);
        if matches!(exit, Exit::Signal(signal) if self.sent.contains(&signal)) {
            record.departure = None;
        }
        self.running -= usize::from(record.exit.replace(exit).is_none());
    }

    pub fn sending(&mut self, signal: i32) {
        self.sent.push(signal);
    }

    fn depart(&mut self, rank: usize) {
        if self.sent.is_empty() {
            self.ranks[rank].departure.get_or_insert(self.departures);
            self.departures += 1;
        }
    }

    /// The ranks that left of their own accord and have exited, likeliest cause first. Nothing that
    /// a peer does gets a rank killed, short of a panic that aborts, so those come before the rest.
    fn departed(&self) -> Vec<(&Record, Exit)> {
        let departed = self.ranks.iter().filter(|record| record.departure.is_some());
        let mut departed: Vec<_> = departed.filter_map(|rank| Some((rank, rank.exit?))).collect();
        departed.sort_by_key(|(record, exit)| {
            (matches!(exit, Exit::Status(_) | Exit::Signal(libc::SIGABRT)), record.departure)
        });
        departed
    }

    fn failures(&self) -> impl Iterator<Item = (&Record, Exit)> {
        self.departed().into_iter().filter(|(_, exit)| *exit != Exit::Status(0))
    }

    pub fn first_failure(&self) -> Option<Verdict> {
        let (failed, exit) = self.failures().next()?;
        let mut verdict = failed.verdict(exit);
        // Leaving early with status 0 is no failure, but explains one that follows.
        let mut earlier = self.departed().into_iter().take_while(|(_, other)| *other != exit);
        if let Some((quitter, _)) = earlier.find(|(rank, _)| self.all_met && rank.is_unfinalized) {
            verdict.cause = format!(
                "{} exited with status 0 without calling finalize, and then {}",
                quitter.title, verdict.cause
            );
        }
        Some(verdict)
    }

    /// Whether a rank that left before the first known failure has yet to exit, and so to say why.
    pub fn awaits_an_earlier_cause(&self) -> bool {
        let Some((first, _)) = self.failures().next() else { return false };
        let mut leaving = self.ranks.iter().filter(|record| record.exit.is_none());
        leaving.any(|record| record.departure.is_some() && record.departure < first.departure)
    }

    /// Whether ranks are waiting to meet one that has exited.
    pub fn cannot_start(&self) -> bool {
        self.anyone_arrived && !self.all_met && (1..self.size()).contains(&self.running)
    }

    /// The verdict on a job that [cannot start](Self::cannot_start).
    pub fn failure_to_start(&self) -> Option<Verdict> {
        let (record, exit) = self.failures().next().or(self.departed().first().copied())?;
        let Verdict { status, cause } = record.verdict(exit);
        Some(Verdict { status: status.max(1), cause: format!("{cause} before all ranks had met") })
    }

    /// The verdict on a job whose ranks have all exited, or `None` if it succeeded.
    pub fn verdict(&self, policy: OnFailure) -> Option<Verdict> {
        let survived = self.ranks.iter().any(|record| record.exit == Some(Exit::Status(0)))
            && self.failures().all(|(_, exit)| !matches!(exit, Exit::Status(_)));
        self.first_failure().filter(|_| policy == OnFailure::Abort || !survived)
    }
}

impl Record {
    fn verdict(&self, exit: Exit) -> Verdict {
        Verdict { status: exit.status(), cause: format!("{} {exit}", self.title) }
    }
}

impl Exit {
    /// As a shell would give it.
    pub fn status(self) -> i32 {
        match self {
            Self::Status(status) => status,
            Self::Signal(signal) => signal.saturating_add(128),
            Self::Lost => CONNECTION_FAILED,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(signal) => write!(f, "was killed by {}", signals::name(signal)),
            Self::Lost => f.write_str("was lost with the connection to its host"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger() -> Ledger {
        Ledger::new((0..3).map(|rank| format!("rank {rank}")))
    }

    fn told(verdict: Option<Verdict>) -> (i32, String) {
        verdict.map(|verdict| (verdict.status, verdict.cause)).unwrap_or_default()
    }

    #[test]
    fn the_first_to_leave_is_the_cause_even_if_it_exits_last() {
        let mut ledger = ledger();
        ledger.reached(2, Milestone::Leaving);
        ledger.exited(0, Exit::Status(1));
        assert!(ledger.awaits_an_earlier_cause());
        ledger.exited(2, Exit::Status(101));
        assert!(!ledger.awaits_an_earlier_cause());
        assert_eq!(told(ledger.first_failure()), (101, "rank 2 exited with status 101".into()));
    }

    #[test]
    fn a_killed_rank_is_the_cause_unless_the_launcher_killed_it() {
        let mut ledger = ledger();
        ledger.reached(1, Milestone::Leaving);
        ledger.exited(0, Exit::Status(1));
        ledger.reached(2, Milestone::Leaving);
        ledger.sending(libc::SIGTERM);
        ledger.exited(1, Exit::Signal(libc::SIGTERM));
        assert_eq!(told(ledger.first_failure()), (1, "rank 0 exited with status 1".into()));
        ledger.exited(2, Exit::Signal(libc::SIGSEGV));
        let cause = "rank 2 was killed by signal 11 (SIGSEGV)";
        assert_eq!(told(ledger.first_failure()), (139, cause.into()));
    }

    #[test]
    fn only_a_rank_that_quit_before_the_failure_and_did_not_finalize_explains_it() {
        let cause = |order: [usize; 3]| {
            let mut ledger = ledger();
            (0..3).for_each(|rank| ledger.reached(rank, Milestone::Arrived));
            ledger.reached(0, Milestone::Met);
            ledger.finalized(0);
            order.into_iter().for_each(|rank| ledger.exited(rank, Exit::Status([0, 0, 4][rank])));
            told(ledger.first_failure())
        };
        let both = "rank 1 exited with status 0 without calling finalize, and then rank 2 exited \
                    with status 4";
        assert_eq!(cause([0, 1, 2]), (4, both.into()));
        assert_eq!(cause([0, 2, 1]), (4, "rank 2 exited with status 4".into()));
    }

    #[test]
    fn a_job_that_continues_succeeds_if_all_its_survivors_do() {
        let status = |exits: [Exit; 3]| {
            let mut ledger = ledger();
            exits.into_iter().enumerate().for_each(|(rank, exit)| ledger.exited(rank, exit));
            told(ledger.verdict(OnFailure::Continue)).0
        };
        assert_eq!(status([Exit::Signal(9), Exit::Lost, Exit::Status(0)]), 0);
        assert_eq!(status([Exit::Signal(9), Exit::Status(1), Exit::Status(0)]), 137);
        assert_eq!(status([Exit::Status(0), Exit::Status(4), Exit::Status(0)]), 4);
        assert_eq!(status([Exit::Signal(9); 3]), 137);
    }

    #[test]
    fn an_early_exit_stops_the_start_only_if_someone_waits() {
        let mut ledger = ledger();
        ledger.exited(1, Exit::Status(0));
        assert!(!ledger.cannot_start());
        ledger.reached(0, Milestone::Arrived);
        assert!(ledger.cannot_start());
        let cause = "rank 1 exited with status 0 before all ranks had met";
        assert_eq!(told(ledger.failure_to_start()), (1, cause.into()));
        ledger.reached(0, Milestone::Met);
        assert!(!ledger.cannot_start());
    }
}
