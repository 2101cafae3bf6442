//! Making communicators, and asking about them.

use std::sync::Arc;

use super::*;
use crate::abi::buffered::Holder;
use crate::abi::comm::{Expected, Topology, default_hints};
use crate::abi::handle::{Kind, Vacancy};
use crate::abi::handler::{Errhandler, Errors};
use crate::abi::process::{Job, are_all_in_own_job};
use crate::abi::{job, meeting, session, spawn};

const THREAD_KEY: &str = "thread_id";
/// The one kind of hardware that a communicator can be split by.
pub(super) const HOST_RESOURCE: &str = "unisono://Host";

/// Applies a program's hints. A progress thread's number wraps around, since a hint must not fail a
/// program that is run with fewer threads.
pub(super) fn heed(comm: &CommObject, info: Handle<Info>) -> Result {
    if let Some(thread) = info.number(THREAD_KEY)? {
        comm.actor.assign(thread % comm.actor.endpoint.config.progress_threads);
    }
    comm.hints.heed(info).map(drop)
}

/// Gives C the communicator that `make` makes, if any. Bad hints are refused before that.
pub(super) fn create(
    info: Handle<Info>,
    new: New<Comm>,
    make: impl FnOnce() -> Result<Handle<Comm>>,
) -> Result {
    let child = info.number(THREAD_KEY).and_then(|_| make())?;
    new.set(child).and_then(|()| if child.is_null() { Ok(()) } else { heed(child.get()?, info) })
}

fn start_dup(comm: Handle<Comm>, info: Handle<Info>, new: New<Comm>) -> Started {
    let (parent, thread, place) =
        (comm.get()?.clone(), info.number(THREAD_KEY)?, Expected::new(comm.get()?)?);
    // The program may free its hints as soon as this returns.
    let hints = Info::of(default_hints());
    hints.heed(info)?;
    // The other ranks go on even if a callback fails here.
    let copy = parent.dup();
    let attributes = parent.attributes.copy(comm.0)?;
    new.set(place.handle())?;
    Ok(Request::both(copy, Request::ready(Ok(())), move |core, ()| {
        thread.inspect(|it| core.actor.assign(it % core.actor.endpoint.config.progress_threads));
        let mut child = parent.descendant(place.handle(), core).expect("it has all the ranks");
        (child.topology, child.attributes, child.hints) =
            (parent.topology.clone(), attributes, hints);
        place.fill(child);
    }))
}

/// `None` is no colour. The lower group of an intercommunicator stays the lower.
pub(super) fn split(
    comm: &CommObject,
    color: Option<usize>,
    key: c_int,
) -> Result<Option<Communicator>> {
    let key = usize::from(comm.local.start > 0) << 32 | key.abs_diff(c_int::MIN) as usize;
    Ok(comm.split(color.map(|color| color as u64), key).wait()?)
}

fn color_by_type(comm: &CommObject, kind: c_int, info: Handle<Info>) -> Result<Option<usize>> {
    let members = &comm.actor.members;
    let (host, resource) = (members.local[0].rank, info.text("mpi_hw_resource_type")?);
    let is_host = matches!(resource.as_deref(), Some("mpi_shared_memory" | HOST_RESOURCE));
    Ok(match kind {
        COMM_TYPE_SHARED => Some(host),
        COMM_TYPE_HW_GUIDED | COMM_TYPE_RESOURCE_GUIDED if is_host => Some(host),
        COMM_TYPE_HW_UNGUIDED if members.local.len() < members.size() => {
            info.hints()?
                .inspect(|info| info.set(b"mpi_hw_resource_type".into(), HOST_RESOURCE.into()));
            Some(host)
        }
        COMM_TYPE_RESOURCE_GUIDED => {
            let set = info
                .text("mpi_pset_name")?
                .and_then(|name| session::set_named(name.as_bytes()).ok());
            let all = comm.job.group(comm, 0..comm.size());
            set.and_then(|set| set.world_ranks().iter().find_map(|&it| all.rank_of(it)))
        }
        UNDEFINED | COMM_TYPE_HW_GUIDED | COMM_TYPE_HW_UNGUIDED => None,
        _ => return Err(Class::Arg.because(format!("{kind} is no kind of split"))),
    })
}

/// A communicator of `group`, which has this process, with `errhandler`. Only its members call this.
pub(super) fn from_group(
    group: &Group,
    border: Option<usize>,
    tag: Text,
    errhandler: Handle<Errhandler>,
) -> Result<Handle<Comm>> {
    let (everyone, place) = (job::everyone()?, Vacancy::new()?);
    let errors = Errors::new(place.handle());
    errors.set(Kind::Comm, errhandler)?;
    let route = errors.route();
    if group.rank_of(everyone.rank()).is_none() || !are_all_in_own_job(group) {
        return Err(Class::Group
            .because("the group must have this process, and none of another job")
            .routed(route));
    }
    let core = meeting::assemble(&Job::own(), everyone, group.clone(), &tag.read())
        .map_err(|it| it.routed(route))?;
    let mut comm = CommObject::new(core, Job::own(), border, errors);
    comm.is_of_session = true;
    Ok(place.fill(Arc::new(comm)))
}

pub(super) fn free(comm: Out<Handle<Comm>>) -> Result {
    let handle = comm.get();
    let route = handle.get()?.errors.route();
    handle
        .freeable()
        .and_then(|it| it.attributes.clear(handle.0))
        .map_err(|it| it.routed(route))?;
    Holder::Comm(handle.0).forget();
    let mut parent = spawn::PARENT.lock().unwrap();
    if parent.0 == handle.0 {
        *parent = Handle::NULL;
    }
    comm.release()
}

export!(
    fn Comm_rank(comm: Handle<Comm>, rank: Out<c_int>) -> Result {
        comm.get().and_then(|comm| rank.set((comm.rank() - comm.local.start) as c_int))
    }

    fn Comm_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
        size.set(comm.get()?.local.len() as c_int)
    }

    fn Comm_group(comm: Handle<Comm>, group: New<Group>) -> Result {
        group.create(comm.get()?.local_group())
    }

    fn Comm_compare(first: Handle<Comm>, second: Handle<Comm>, result: Out<c_int>) -> Result {
        let [ours, theirs] = [first.get()?, second.get()?];
        let local = groups::compare(&ours.local_group(), &theirs.local_group());
        result.set(match local.max(groups::compare(&ours.remote_group(), &theirs.remote_group())) {
            IDENT if first.0 != second.0 => CONGRUENT,
            likeness => likeness,
        })
    }

    fn Comm_dup(comm: Handle<Comm>, new: New<Comm>) -> Result {
        Ok(start_dup(comm, Handle::NULL, new)?.wait()?)
    }

    fn Comm_dup_with_info(comm: Handle<Comm>, info: Handle<Info>, new: New<Comm>) -> Result {
        Ok(start_dup(comm, info, new)?.wait()?)
    }

    fn Comm_idup(comm: Handle<Comm>, new: New<Comm>, request: New<Pending>) -> Result {
        request.start(comm.get()?, || start_dup(comm, Handle::NULL, new).map(Operation::Plain))
    }

    fn Comm_idup_with_info(
        comm: Handle<Comm>,
        info: Handle<Info>,
        new: New<Comm>,
        request: New<Pending>,
    ) -> Result {
        request.start(comm.get()?, || start_dup(comm, info, new).map(Operation::Plain))
    }

    fn Comm_split(comm: Handle<Comm>, color: c_int, key: c_int, new: New<Comm>) -> Result {
        let comm = comm.get()?;
        let color = (color != UNDEFINED).then(|| natural(color, Class::Arg, "the colour"));
        new.set(comm.child(split(comm, color.transpose()?, key)?, Topology::None)?)
    }

    fn Comm_split_type(
        comm: Handle<Comm>,
        kind: c_int,
        key: c_int,
        info: Handle<Info>,
        new: New<Comm>,
    ) -> Result {
        let comm = comm.get()?;
        create(info, new, || {
            comm.child(split(comm, color_by_type(comm, kind, info)?, key)?, Topology::None)
        })
    }

    fn Comm_create(comm: Handle<Comm>, group: Handle<Group>, new: New<Comm>) -> Result {
        let (comm, ranks) = (comm.get()?, comm.get()?.ranks_of(group.get()?)?);
        let child = if comm.is_inter() {
            let place = ranks.iter().position(|&rank| rank == comm.rank() - comm.local.start);
            split(comm, place.map(|_| 0), place.unwrap_or(0) as c_int)?
        } else {
            comm.create(&comm.group().pick(ranks)).wait()?
        };
        new.set(comm.child(child, Topology::None)?)
    }

    fn Comm_create_group(
        comm: Handle<Comm>,
        group: Handle<Group>,
        tag: c_int,
        new: New<Comm>,
    ) -> Result {
        let (comm, tag) = (comm.get()?.intra()?, natural(tag, Class::Tag, "the tag")? as u64);
        let (ranks, name) = (comm.ranks_of(group.get()?)?, [comm.actor.context.0, tag]);
        let is_member = ranks.contains(&comm.rank());
        let child = is_member.then(|| {
            meeting::assemble(&comm.job, comm, comm.group().pick(ranks), bytemuck::bytes_of(&name))
        });
        new.set(comm.child(child.transpose()?, Topology::None)?)
    }

    fn Comm_create_from_group(
        group: Handle<Group>,
        tag: Text,
        info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        new: New<Comm>,
    ) -> Result {
        let group = group.get()?;
        if group.size() == 0 {
            Ok(())
        } else {
            create(info, new, || from_group(group, None, tag, errhandler))
        }
    }

    fn Comm_free(comm: Out<Handle<Comm>>) -> Result {
        free(comm)
    }

    fn Comm_set_info(comm: Handle<Comm>, info: Handle<Info>) -> Result {
        heed(comm.get()?, info)
    }

    fn Comm_get_info(comm: Handle<Comm>, info: New<Info>) -> Result {
        let (hints, thread) = (comm.get()?.hints.clone(), comm.get()?.progress_thread());
        hints.set(THREAD_KEY.into(), thread.to_string().into());
        info.create(hints)
    }

    fn Comm_set_name(comm: Handle<Comm>, name: Text) -> Result {
        set_name(&comm.get()?.name, name)
    }

    fn Comm_get_name(comm: Handle<Comm>, name: Text, len: Out<c_int>) -> Result {
        get_name((comm, "MPI_COMM_NULL"), |comm| &comm.name, name, len)
    }
);
