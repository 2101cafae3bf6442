//! Putting the ranks' answers side by side, to show where a job is stuck.

use std::collections::BTreeMap;

use super::ledger::Ledger;
use super::status::{CommunicatorStatus, RankStatus};

/// The answers so far to one round of status requests.
#[derive(Default)]
pub(super) struct Inquiry {
    answers: BTreeMap<usize, RankStatus>,
}

impl Inquiry {
    pub fn answer(&mut self, rank: usize, status: RankStatus) {
        self.answers.insert(rank, status);
    }

    pub fn is_complete(&self, ledger: &Ledger) -> bool {
        self.silent(ledger).next().is_none()
    }

    fn silent(&self, ledger: &Ledger) -> impl Iterator<Item = usize> {
        (0..ledger.size())
            .filter(|&rank| !self.answers.contains_key(&rank) && ledger.exit(rank).is_none())
    }

    /// Every rank's operations and then, where the eye lands, the suspects.
    pub fn findings(&self, ledger: &Ledger) -> String {
        let mut lines = vec!["what the ranks are doing".to_owned()];
        for rank in 0..ledger.size() {
            let title = ledger.title(rank);
            match (self.answers.get(&rank), ledger.exit(rank)) {
                (Some(status), _) if status.communicators.is_empty() => {
                    lines.push(format!(
                        "  {title} has no communicator: it is starting or has finished"
                    ));
                }
                (Some(status), _) => {
                    lines.push(format!("  {title}"));
                    lines.extend(status.communicators.iter().flat_map(describe));
                }
                (None, Some(exit)) => lines.push(format!("  {title} {exit}")),
                (None, None) => {}
            }
        }
        lines.extend(self.laggards());
        let silent: Vec<_> = self.silent(ledger).collect();
        if !silent.is_empty() {
            let ranks = list(&silent);
            lines.push(format!("  no answer from {ranks}: stopped, cut off, or not yet in init"));
        }
        lines.join("\n")
    }

    /// For each communicator, the members that have started the fewest collectives.
    fn laggards(&self) -> Vec<String> {
        let mut communicators = BTreeMap::<_, Vec<_>>::new();
        for (&rank, status) in &self.answers {
            for view in &status.communicators {
                let members = communicators.entry((view.context, view.world_ranks_digest));
                members.or_default().push((view.collectives_started, rank, &view.name));
            }
        }
        let laggards = communicators.into_values().filter_map(|members| {
            let (&(fewest, _, name), &(most, ..)) = (members.iter().min()?, members.iter().max()?);
            let behind = members.iter().filter(|(started, ..)| *started == fewest);
            let behind: Vec<_> = behind.map(|&(_, rank, _)| rank).collect();
            let verb = if behind.len() == 1 { "is" } else { "are" };
            (fewest < most).then(|| {
                let counts = format!("{fewest} collectives started, against {most}");
                format!("  {} {verb} behind on {name}: {counts}", list(&behind))
            })
        });
        laggards.collect()
    }
}

fn describe(view: &CommunicatorStatus) -> impl Iterator<Item = String> {
    let CommunicatorStatus { name, collectives_started, collectives_finished, .. } = view;
    let heading = format!(
        "    {name}: {collectives_started} collectives started, {collectives_finished} finished"
    );
    let recent = view.recent.iter().map(|operation| format!("      finished  {operation}"));
    let pending = view.pending.iter().map(|operation| format!("      pending   {operation}"));
    std::iter::once(heading).chain(recent).chain(pending)
}

/// "rank 3" or "ranks 0-2, 5", from ranks in rising order.
fn list(ranks: &[usize]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::launch::message::Exit;

    fn view(name: &str, context: u64, digest: u64, started: u64) -> CommunicatorStatus {
        CommunicatorStatus {
            context,
            name: name.into(),
            world_ranks_digest: digest,
            collectives_started: started,
            ..CommunicatorStatus::default()
        }
    }

    #[test]
    fn only_members_of_one_communicator_are_compared() {
        let mut inquiry = Inquiry::default();
        for (rank, (world, half)) in [(5, 1), (5, 9), (4, 1), (5, 9)].into_iter().enumerate() {
            let communicators =
                vec![view("world", 0, 7, world), view("half", 1, rank as u64 % 2, half)];
            inquiry.answer(rank, RankStatus { rank, communicators });
        }
        assert_eq!(
            inquiry.laggards(),
            ["  rank 2 is behind on world: 4 collectives started, against 5"]
        );
    }

    #[test]
    fn every_rank_is_accounted_for() {
        let mut ledger = Ledger::new((0..6).map(|rank| format!("rank {rank}")));
        ledger.exited(2, Exit::Status(0));
        let world = CommunicatorStatus {
            collectives_finished: 1,
            recent: vec!["barrier".into()],
            pending: vec!["allreduce".into()],
            ..view("world", 0, 0, 2)
        };
        let mut inquiry = Inquiry::default();
        inquiry.answer(0, RankStatus { rank: 0, communicators: vec![world] });
        assert!(!inquiry.is_complete(&ledger));
        let expected = "what the ranks are doing
  rank 0
    world: 2 collectives started, 1 finished
      finished  barrier
      pending   allreduce
  rank 2 exited with status 0
  no answer from ranks 1, 3-5: stopped, cut off, or not yet in init";
        assert_eq!(inquiry.findings(&ledger), expected);
    }
}
