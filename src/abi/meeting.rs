//! Making a communicator of processes that have none in common.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::comm::{Comm, CommObject};
use super::failure::{Class, Result};
use super::handle::{Handle, Vacancy};
use super::job;
use super::process::{Job, Process, are_all_in_own_job};
use super::verdict::at_root;
use crate::comm::Communicator;
use crate::config::Secret;
use crate::topology::Group;
use crate::world::{Builder, World};

/// Where a process runs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub host: String,
    /// Equal for processes that can meet at a Unix socket.
    pub machine: u64,
}

impl Place {
    pub fn here() -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let (identity, user) =
            (crate::sys::socket::host_identity().ok(), rustix::process::geteuid());
        Self { machine: digest(format!("{host} {identity:?} {user:?}").as_bytes()), host }
    }
}

/// What one group's leader tells the other's.
#[derive(Serialize, Deserialize)]
pub struct Side {
    members: Vec<(Process, Place)>,
    secret: [u8; 32],
}

fn digest(bytes: &[u8]) -> u64 {
    bytemuck::pod_read_unaligned(&Secret([0; 32]).derive("digest", bytes).0[..8])
}

/// A communicator of `members`, which are ranks of `job`, as `comm`'s are. Only they call this, with
/// the same `tag`.
pub fn assemble(
    job: &Job,
    comm: &Communicator,
    members: Group,
    tag: &[u8],
) -> Result<Communicator> {
    let name = digest(&[bytemuck::cast_slice(members.world_ranks()), tag].concat());
    let times = *job.assemblies.lock().unwrap().entry(name).and_modify(|it| *it += 1).or_default();
    Ok(comm.among(members, name.wrapping_add(times))?)
}

/// Joins a further job, at a Unix socket unless it has a `host`.
pub fn join(secret: &Secret, rank: usize, size: usize, host: Option<&str>) -> Result<World> {
    let name = format!("@unisono-{}", secret.derive("socket", &[]).to_hex());
    let builder = Builder::beside(&job::everyone()?.actor.endpoint.config).secret(secret.0);
    Ok(builder.join(rank, size, host.unwrap_or(&name)).wait()?)
}

/// Makes an intercommunicator of `local` and another group, whose leader `swap` talks to.
pub fn meet(
    local: &CommObject,
    leader: usize,
    swap: impl FnOnce(&Side) -> Result<Side>,
) -> Result<Handle<Comm>> {
    let everyone = job::everyone()?;
    let members =
        local.gather_object(&(Process::numbered(everyone.rank()), Place::here()), leader).wait()?;
    let mut sides = at_root(local, leader, || {
        let ours = Side { members: members.unwrap_or_default(), secret: Secret::generate().0 };
        let theirs = swap(&ours)?;
        Ok([ours, theirs])
    })?;
    sides.sort_by_key(|side| side.members.first().map(|&(process, _)| process));
    let [Side { members: first, secret }, Side { members: second, .. }] = &sides;
    let (all, secret) = (|| first.iter().chain(second), Secret(*secret));
    let numbers = Vec::from_iter(all().map(|(process, _)| process.number()));
    let distinct = std::collections::BTreeSet::from_iter(&numbers).len();
    let rank = numbers.iter().position(|&number| number == everyone.rank());
    let Some(rank) = rank.filter(|_| distinct == numbers.len() && !first.is_empty()) else {
        return Err(Class::Comm.because("the two groups have a process in common"));
    };
    let group = Group::new(numbers);
    let (core, job) = if are_all_in_own_job(&group) {
        (everyone.among(group, digest(&secret.0))?, Job::own())
    } else {
        let host = &first[0].1;
        let world = join(
            &secret,
            rank,
            group.size(),
            all().any(|(_, it)| it != host).then_some(&host.host),
        )?;
        (world.dup().wait()?, Job::other(world, group))
    };
    let place = Vacancy::new()?;
    let errors = local.errors.inherited_by(place.handle());
    Ok(place.fill(Arc::new(CommObject::new(core, job, Some(first.len()), errors))))
}

/// Swaps sides with the leader that is `peer` of `comm`.
pub fn swap_over(comm: &Communicator, peer: usize, tag: u64, ours: &Side) -> Result<Side> {
    let sent = comm.send_object(ours, peer, tag);
    let (theirs, _) = comm.recv_object(peer, tag).wait()?;
    Ok(sent.wait().map(|()| theirs)?)
}
