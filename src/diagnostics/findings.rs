//! Putting the ranks' answers side by side, to show where a job is stuck.

use std::collections::{BTreeMap, HashMap};

use super::status::{CommunicatorStatus, RankStatus};

/// The ranks that are asked.
pub(crate) trait Roster {
    fn size(&self) -> usize;

    fn title(&self, rank: usize) -> String {
        format!("rank {rank}")
    }

    /// What has become of a rank that is gone, to follow its title.
    fn fate(&self, rank: usize) -> Option<String>;
}

/// The answers so far to one round of status requests.
#[derive(Default)]
pub(crate) struct Answers {
    answers: BTreeMap<usize, RankStatus>,
}

impl Answers {
    pub fn add(&mut self, rank: usize, status: RankStatus) {
        self.answers.insert(rank, status);
    }

    pub fn is_complete(&self, roster: &impl Roster) -> bool {
        self.silent(roster).next().is_none()
    }

    pub fn silent(&self, roster: &impl Roster) -> impl Iterator<Item = usize> {
        (0..roster.size())
            .filter(|&rank| !self.answers.contains_key(&rank) && roster.fate(rank).is_none())
    }

    /// Ranks of which each waits for the next, and the last for the first. The lowest comes first.
    pub fn cycle(&self) -> Option<Vec<usize>> {
        let ranks: HashMap<_, _> =
            self.answers.iter().filter_map(|(&rank, it)| Some((it.process?, rank))).collect();
        let awaited = |status: &RankStatus| {
            status.waits_for.iter().filter_map(|it| ranks.get(it).copied()).collect()
        };
        // A depth-first search, which uses up the edges.
        let mut edges: BTreeMap<usize, Vec<usize>> =
            self.answers.iter().map(|(&rank, status)| (rank, awaited(status))).collect();
        for &start in self.answers.keys() {
            let mut path = vec![start];
            while let Some(last) = path.last() {
                let Some(next) = edges.get_mut(last).and_then(Vec::pop) else {
                    path.pop();
                    continue;
                };
                if let Some(at) = path.iter().position(|&rank| rank == next) {
                    let mut cycle = path.split_off(at);
                    let lowest = (0..cycle.len()).min_by_key(|&at| cycle[at])?;
                    cycle.rotate_left(lowest);
                    return Some(cycle);
                }
                path.push(next);
            }
        }
        None
    }

    /// Every rank's operations and then, where the eye lands, the suspects.
    pub fn findings(&self, roster: &impl Roster) -> String {
        let mut lines = vec!["what the ranks are doing".to_owned()];
        for rank in 0..roster.size() {
            let title = roster.title(rank);
            match (self.answers.get(&rank), roster.fate(rank)) {
                (Some(status), _) if status.communicators.is_empty() => {
                    lines.push(format!(
                        "  {title} has no communicator: it is starting or has finished"
                    ));
                }
                (Some(status), _) => {
                    lines.push(format!("  {title}"));
                    lines.extend(status.communicators.iter().flat_map(describe));
                }
                (None, Some(fate)) => lines.push(format!("  {title} {fate}")),
                (None, None) => {}
            }
        }
        if let Some(cycle) = self.cycle() {
            let ranks: Vec<_> =
                cycle.iter().chain(&cycle[..1]).map(|rank| format!("rank {rank}")).collect();
            lines.push(format!(
                "  a cycle: {} waits for {}",
                ranks[0],
                ranks[1..].join(", which waits for ")
            ));
        }
        lines.extend(self.laggards());
        let silent: Vec<_> = self.silent(roster).collect();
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
                let members = communicators.entry((view.context, view.members_digest));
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

    struct WithoutRankTwo;

    impl Roster for WithoutRankTwo {
        fn size(&self) -> usize {
            6
        }

        fn fate(&self, rank: usize) -> Option<String> {
            (rank == 2).then(|| "exited with status 0".into())
        }
    }

    fn view(name: &str, context: u64, digest: u64, started: u64) -> CommunicatorStatus {
        CommunicatorStatus {
            context,
            name: name.into(),
            members_digest: digest,
            collectives_started: started,
            ..CommunicatorStatus::default()
        }
    }

    #[test]
    fn only_members_of_one_communicator_are_compared() {
        let mut inquiry = Answers::default();
        for (rank, (world, half)) in [(5, 1), (5, 9), (4, 1), (5, 9)].into_iter().enumerate() {
            let communicators =
                vec![view("world", 0, 7, world), view("half", 1, rank as u64 % 2, half)];
            inquiry.add(rank, RankStatus { communicators, ..RankStatus::default() });
        }
        assert_eq!(
            inquiry.laggards(),
            ["  rank 2 is behind on world: 4 collectives started, against 5"]
        );
    }

    #[test]
    fn every_rank_is_accounted_for() {
        let world = CommunicatorStatus {
            collectives_finished: 1,
            recent: vec!["barrier".into()],
            pending: vec!["allreduce".into()],
            ..view("world", 0, 0, 2)
        };
        let mut inquiry = Answers::default();
        inquiry.add(0, RankStatus { communicators: vec![world], ..RankStatus::default() });
        assert!(!inquiry.is_complete(&WithoutRankTwo));
        let expected = "what the ranks are doing
  rank 0
    world: 2 collectives started, 1 finished
      finished  barrier
      pending   allreduce
  rank 2 exited with status 0
  no answer from ranks 1, 3-5: stopped, cut off, or not yet in init";
        assert_eq!(inquiry.findings(&WithoutRankTwo), expected);
    }
}
