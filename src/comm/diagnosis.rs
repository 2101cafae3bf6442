//! What every rank is doing, for a program to ask.

use std::fmt;

use super::{Communicator, Request};
use crate::actor::Departure;
use crate::diagnostics::{Answers, Roster};
use crate::runtime::Endpoint;
use crate::topology::Group;

/// Every rank's pending operations, from [`diagnose`](Communicator::diagnose). It prints as the
/// launcher's report does, with the ranks' numbers in the world. Its methods give their numbers in the
/// communicator that asked.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    text: String,
    cycle: Option<Vec<usize>>,
    silent: Vec<usize>,
}

impl Communicator {
    /// Asks every rank of the job what it is doing. It is no collective: ranks answer even while their
    /// programs compute or hang. It waits up to three seconds for one that does not.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> unisono::Result<()> {
    /// # let world = unisono::init().await?;
    /// let never = world.recv::<u8>(world.rank(), 7);
    /// let diagnosis = world.diagnose().await?;
    /// assert_eq!(diagnosis.cycle(), Some(&[world.rank()][..]));
    /// println!("{diagnosis}");
    /// # drop(never); world.finalize().await }
    /// ```
    ///
    /// # Errors
    /// If this rank has left the job, or is evicted.
    ///
    /// # Dropping
    /// The answers are thrown away.
    pub fn diagnose(&self) -> Request<Diagnosis> {
        let comm = self.clone();
        Request::on_thread("unisono-diagnose", move || {
            let endpoint = &*comm.actor.endpoint;
            if comm.actor.has_reached(crate::actor::Stage::Stopped) {
                return Err(comm.refuse("diagnose", endpoint.why_closed()));
            }
            Ok(Diagnosis::of(&endpoint.inquire(), endpoint, &comm.actor.members.group))
        })
    }
}

impl Roster for Endpoint {
    fn size(&self) -> usize {
        self.world_size()
    }

    fn fate(&self, rank: usize) -> Option<String> {
        Some(match self.routes.departure(rank)? {
            Departure::Failed(why) => format!("has failed: {}", why.cause()),
            Departure::Left | Departure::Closed => "has left".into(),
        })
    }
}

impl Diagnosis {
    fn of(answers: &Answers, roster: &impl Roster, group: &Group) -> Self {
        let member = |world_rank| group.rank_of(world_rank);
        Self {
            text: answers.findings(roster),
            cycle: answers.cycle().and_then(|cycle| cycle.into_iter().map(member).collect()),
            silent: answers.silent(roster).filter_map(member).collect(),
        }
    }

    /// Ranks of which each has an operation that waits for the next, and the last for the first.
    /// That is a deadlock if each is waiting for that operation. One that passes through a rank
    /// outside the communicator is only printed.
    pub fn cycle(&self) -> Option<&[usize]> {
        self.cycle.as_deref()
    }

    /// The ranks that did not answer, though they are not known to be gone: they are stopped or cut off.
    pub fn silent(&self) -> &[usize] {
        &self.silent
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
