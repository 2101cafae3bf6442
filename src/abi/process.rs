//! The processes that this one knows, and the jobs through which it reaches them.
//!
//! A group lists processes by *number*. Those of this process's own job have their ranks as numbers,
//! and others get the next as they are met. A communicator with such others lives in a job of its own.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use serde::{Deserialize, Serialize};

use super::failure::Result;
use crate::comm::{Communicator, Request};
use crate::topology::Group;
use crate::world::World;

/// This job's name and size.
static OWN: OnceLock<(u64, usize)> = OnceLock::new();
static STRANGERS: LazyLock<Mutex<Strangers>> = LazyLock::new(Mutex::default);
static OTHER_JOBS: Mutex<Vec<Weak<Job>>> = Mutex::new(Vec::new());
static PARTINGS: Mutex<Vec<Request<()>>> = Mutex::new(Vec::new());

#[derive(Default)]
struct Strangers {
    all: Vec<Process>,
    numbers: HashMap<Process, usize>,
}

/// The same in every process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Process {
    job: u64,
    rank: usize,
}

pub fn name_job(everyone: &Communicator) -> Result {
    let name = everyone.bcast_object(Some(&RandomState::new().hash_one(0)), 0).wait()?;
    OWN.get_or_init(|| (name, everyone.size()));
    Ok(())
}

fn own() -> (u64, usize) {
    *OWN.get().expect("the job has been joined")
}

pub fn are_all_in_own_job(group: &Group) -> bool {
    group.world_ranks().iter().all(|&number| number < own().1)
}

impl Process {
    pub fn numbered(number: usize) -> Self {
        let (job, size) = own();
        number
            .checked_sub(size)
            .map_or(Self { job, rank: number }, |at| STRANGERS.lock().unwrap().all[at])
    }

    pub fn number(self) -> usize {
        let (job, size) = own();
        if self.job == job && self.rank < size {
            return self.rank;
        }
        let Strangers { all, numbers } = &mut *STRANGERS.lock().unwrap();
        *numbers.entry(self).or_insert_with(|| {
            all.push(self);
            size + all.len() - 1
        })
    }
}

/// The job that a communicator lives in.
#[derive(Default)]
pub struct Job {
    /// By rank.
    numbers: Option<Group>,
    world: Mutex<Option<World>>,
    /// How often each group has made a communicator. Its members count alike, and so get a new key.
    pub assemblies: Mutex<HashMap<u64, u64>>,
}

impl Job {
    pub fn own() -> Arc<Self> {
        static JOB: LazyLock<Arc<Job>> = LazyLock::new(Arc::default);
        JOB.clone()
    }

    pub fn other(world: World, numbers: Group) -> Arc<Self> {
        let job = Arc::new(Self {
            numbers: Some(numbers),
            world: Mutex::new(Some(world)),
            assemblies: Mutex::default(),
        });
        let mut all = OTHER_JOBS.lock().unwrap();
        all.retain(|job| job.strong_count() > 0);
        all.push(Arc::downgrade(&job));
        job
    }

    /// The processes that are `ranks` of `comm`.
    pub fn group(&self, comm: &Communicator, ranks: Range<usize>) -> Group {
        let all = comm.group();
        let part = if ranks.len() == all.size() { all } else { all.pick(ranks) };
        self.numbers.as_ref().map_or(part.clone(), |it| it.pick(part.world_ranks().iter().copied()))
    }

    /// It goes on in the background, since the others may hold their communicators for longer.
    fn leave(&self) {
        let mut partings = PARTINGS.lock().unwrap();
        partings.retain_mut(|parting| !parting.test());
        partings.extend(self.world.lock().unwrap().take().map(World::finalize));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A failure there has been reported by whatever needed the process that failed.
pub fn leave_other_jobs() {
    let jobs = std::mem::take(&mut *OTHER_JOBS.lock().unwrap());
    jobs.iter().filter_map(Weak::upgrade).for_each(|job| job.leave());
    let partings = std::mem::take(&mut *PARTINGS.lock().unwrap());
    partings.into_iter().for_each(|parting| _ = parting.wait());
}
