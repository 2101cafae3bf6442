//! What all of a rank's actors are doing, for someone who must get an answer.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::pending;
use super::pending::{Identity, Pending};
use crate::actor::{Actor, Budget, Stage};
use crate::runtime::Endpoint;

/// How long a baton may stay taken before its actor is described from the history alone. A turn
/// takes microseconds, and the launcher waits three seconds.
const PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_millis(1);

type Stock = Vec<(Identity, Pending)>;

/// Lines about one actor's operations.
pub(crate) struct Report {
    pub actor: Arc<Actor>,
    pub pending: Vec<String>,
    pub recent: Vec<String>,
    /// The ranks that the pending ones wait for by name.
    pub awaited: BTreeSet<usize>,
}

impl Endpoint {
    /// Describes each actor that has not closed. It blocks for a second at most.
    pub fn report(&self) -> Vec<Report> {
        let mut actors = self.routes.all();
        actors.retain(|actor| !actor.has_reached(Stage::Closed));
        let deadline = Instant::now() + PATIENCE;
        let (report, reports) = mpsc::channel();
        // Whoever takes a baton may be left with an operator to run, and that may never return.
        let unseen = actors.iter().cloned().enumerate().collect();
        let surveyor = thread::Builder::new().name("unisono-report".into());
        _ = surveyor.spawn(move || take_stock(unseen, deadline, &report));
        let mut stocks: Vec<Option<Stock>> = actors.iter().map(|_| None).collect();
        while let Ok((at, stock)) =
            reports.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            stocks[at] = Some(stock);
        }
        actors.into_iter().zip(stocks).map(|(actor, stock)| Report::new(actor, stock)).collect()
    }
}

fn take_stock(
    mut unseen: Vec<(usize, Arc<Actor>)>,
    deadline: Instant,
    report: &mpsc::Sender<(usize, Stock)>,
) {
    while !unseen.is_empty() && Instant::now() < deadline {
        unseen.retain(|(at, actor)| {
            let Some(held) = actor.state.try_take() else { return true };
            _ = report.send((*at, pending::pending(&held).collect()));
            held.peers().begin_turn(Budget::Brief);
            actor.finish_turn(held);
            false
        });
        thread::sleep(RETRY);
    }
}

impl Report {
    fn new(actor: Arc<Actor>, stock: Option<Stock>) -> Self {
        let Actor { history, members, .. } = &*actor;
        let awaited = stock.iter().flatten().flat_map(|(_, pending)| pending.awaited()).collect();
        let pending = if let Some(mut stock) = stock {
            stock.sort_unstable_by_key(|&(identity, _)| identity);
            stock.iter().map(|(_, pending)| pending.describe(members)).collect()
        } else {
            let what = history.unfinished_collective().map_or("unknown".into(), |call| {
                Pending::Collective(Some(call), [].into()).title(members)
            });
            vec![format!("{what}: a thread is busy with this communicator, perhaps in an operator")]
        };
        Self { pending, awaited, recent: history.recent(members), actor }
    }
}
