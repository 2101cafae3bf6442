//! Making communicators, and asking about them.

use super::*;
use crate::abi::comm::Topology;
use crate::abi::handle::Vacancy;
use crate::abi::info::Info;
use crate::abi::request::{Operation, Pending};
use crate::comm::Request;
use crate::topology::Group;

type New = Out<Handle<Comm>>;

const THREAD_KEY: &str = "thread_id";

/// The progress thread that a program's hints ask for.
#[derive(Clone, Copy)]
pub(super) struct Assignment(Option<usize>);

impl Assignment {
    pub fn new(info: Handle<Info>) -> Result<Self> {
        let parse = |value: Vec<u8>| {
            let value = String::from_utf8_lossy(&value);
            value.trim().parse().map_err(|_| {
                let cause = format!("{THREAD_KEY} must be a number from 0 up, not {value:?}");
                Class::InfoValue.because(cause)
            })
        };
        let value = info.hints()?.and_then(|info| info.value(THREAD_KEY.as_bytes()));
        value.map(parse).transpose().map(Self)
    }

    /// It wraps around, since a hint must not fail a program that is run with fewer threads.
    pub fn apply(self, comm: &Communicator) {
        if let Some(thread) = self.0 {
            comm.actor.assign(thread % comm.actor.endpoint.config.progress_threads);
        }
    }
}

fn start_dup(comm: Handle<Comm>, info: Handle<Info>, new: New) -> Started {
    let (parent, assignment) = (comm.get()?.clone(), Assignment::new(info)?);
    let place = Vacancy::new()?;
    new.set(place.handle())?;
    Ok(Request::both(parent.dup(), Request::ready(Ok(())), move |child, ()| {
        assignment.apply(&child);
        parent.adopt(place, child, parent.topology.clone());
    }))
}

/// `None` is no colour.
pub(super) fn split(
    comm: &Communicator,
    color: Option<usize>,
    key: c_int,
) -> Result<Option<Communicator>> {
    let key = key.abs_diff(c_int::MIN) as usize;
    Ok(comm.split(color.map(|color| color as u64), key).wait()?)
}

export!(
    fn Comm_rank(comm: Handle<Comm>, rank: Out<c_int>) -> Result {
        rank.set(comm.get()?.rank() as c_int)
    }

    fn Comm_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
        size.set(comm.get()?.size() as c_int)
    }

    fn Comm_group(comm: Handle<Comm>, group: Out<Handle<Group>>) -> Result {
        group.create(comm.get()?.group())
    }

    fn Comm_compare(first: Handle<Comm>, second: Handle<Comm>, result: Out<c_int>) -> Result {
        result.set(match groups::compare(&first.get()?.group(), &second.get()?.group()) {
            IDENT if first.0 != second.0 => CONGRUENT,
            likeness => likeness,
        })
    }

    fn Comm_test_inter(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        comm.get().and_then(|_| flag.set(0))
    }

    fn Comm_get_parent(parent: New) -> Result {
        parent.set(Handle::NULL)
    }

    fn Comm_dup(comm: Handle<Comm>, new: New) -> Result {
        Ok(start_dup(comm, Handle::NULL, new)?.wait()?)
    }

    fn Comm_dup_with_info(comm: Handle<Comm>, info: Handle<Info>, new: New) -> Result {
        Ok(start_dup(comm, info, new)?.wait()?)
    }

    fn Comm_idup(comm: Handle<Comm>, new: New, request: Out<Handle<Pending>>) -> Result {
        request.start(comm.get()?, || start_dup(comm, Handle::NULL, new).map(Operation::Plain))
    }

    fn Comm_idup_with_info(
        comm: Handle<Comm>,
        info: Handle<Info>,
        new: New,
        request: Out<Handle<Pending>>,
    ) -> Result {
        request.start(comm.get()?, || start_dup(comm, info, new).map(Operation::Plain))
    }

    fn Comm_split(comm: Handle<Comm>, color: c_int, key: c_int, new: New) -> Result {
        let comm = comm.get()?;
        let color = (color != UNDEFINED).then(|| natural(color, Class::Arg, "the colour"));
        new.set(comm.child(split(comm, color.transpose()?, key)?, Topology::None)?)
    }

    fn Comm_split_type(
        comm: Handle<Comm>,
        kind: c_int,
        key: c_int,
        info: Handle<Info>,
        new: New,
    ) -> Result {
        let (comm, assignment) = (comm.get()?, Assignment::new(info)?);
        let color = match kind {
            COMM_TYPE_SHARED => Some(comm.actor.members.local[0].rank),
            // The guided kinds may find no such hardware.
            UNDEFINED | COMM_TYPE_SHARED..=COMM_TYPE_RESOURCE_GUIDED => None,
            _ => return Err(Class::Arg.because(format!("{kind} is no kind of split"))),
        };
        let child = split(comm, color, key)?.inspect(|child| assignment.apply(child));
        new.set(comm.child(child, Topology::None)?)
    }

    fn Comm_create(comm: Handle<Comm>, group: Handle<Group>, new: New) -> Result {
        let (comm, group) = (comm.get()?, group.get()?);
        if group.difference(&comm.group()).size() > 0 {
            return Err(Class::Group.because("the group has ranks that the communicator lacks"));
        }
        new.set(comm.child(comm.create(group).wait()?, Topology::None)?)
    }

    fn Comm_free(comm: Out<Handle<Comm>>) -> Result {
        comm.free().map(drop)
    }

    fn Comm_set_info(comm: Handle<Comm>, info: Handle<Info>) -> Result {
        Assignment::new(info)?.apply(comm.get()?);
        Ok(())
    }

    fn Comm_get_info(comm: Handle<Comm>, info: Out<Handle<Info>>) -> Result {
        info.create(Info::of([(THREAD_KEY, comm.get()?.progress_thread())]))
    }

    fn Comm_set_name(comm: Handle<Comm>, name: Text) -> Result {
        set_name(&comm.get()?.name, name)
    }

    fn Comm_get_name(comm: Handle<Comm>, name: Text, len: Out<c_int>) -> Result {
        get_name(&comm.get()?.name, name, len)
    }

    fn Comm_get_attr(
        comm: Handle<Comm>,
        key: c_int,
        value: Out<Address>,
        flag: Out<c_int>,
    ) -> Result {
        comm.get()?;
        let found: &'static c_int = match key {
            TAG_UB => &c_int::MAX,
            IO => &ANY_SOURCE,
            HOST => &PROC_NULL,
            WTIME_IS_GLOBAL => &0,
            LASTUSEDCODE => &ERR_LASTCODE,
            APPNUM | UNIVERSE_SIZE => return flag.set(0),
            _ => return Err(Class::Keyval.because(format!("{key} is no communicator's key"))),
        };
        value.set(Address::of(found))?;
        flag.set(1)
    }
);
