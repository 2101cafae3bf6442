//! Making intercommunicators, and merging them.

use super::communicators::{create, from_group};
use super::*;
use crate::abi::handle::Vacancy;
use crate::abi::handler::Errhandler;
use crate::abi::meeting::{meet, swap_over};

export!(
    fn Comm_test_inter(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        flag.set(comm.get()?.is_inter().into())
    }

    fn Comm_remote_size(comm: Handle<Comm>, size: Out<c_int>) -> Result {
        size.set(comm.get()?.inter()?.peers.len() as c_int)
    }

    fn Comm_remote_group(comm: Handle<Comm>, group: New<Group>) -> Result {
        group.create(comm.get()?.inter()?.remote_group())
    }

    fn Intercomm_create(
        local: Handle<Comm>,
        leader: c_int,
        bridge: Handle<Comm>,
        remote_leader: c_int,
        tag: c_int,
        new: New<Comm>,
    ) -> Result {
        let (local, tag) = (local.get()?.intra()?, natural(tag, Class::Tag, "the tag")? as u64);
        new.set(meet(local, index(leader, local.size(), Class::Rank, "the leader")?, |ours| {
            let bridge = bridge.get()?;
            let peer = bridge.peer(remote_leader)?.filter(|&peer| peer != bridge.rank());
            let peer = peer
                .ok_or_else(|| Class::Rank.because("the remote leader must be another process"))?;
            // None of the program's receives must take this.
            swap_over(&bridge.scope(1), peer, tag, ours)
        })?)
    }

    fn Intercomm_create_from_groups(
        local: Handle<Group>,
        _leader: c_int,
        remote: Handle<Group>,
        _remote_leader: c_int,
        tag: Text,
        info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        new: New<Comm>,
    ) -> Result {
        let mut both = [local.get()?, remote.get()?];
        both.sort_by_key(|group| group.world_ranks().first());
        let [first, second] = both;
        if first.intersection(second).size() > 0 {
            return Err(Class::Group.because("the two groups have a process in common"));
        }
        if first.size() == 0 {
            Ok(())
        } else {
            create(info, new, || {
                from_group(&first.union(second), Some(first.size()), tag, errhandler)
            })
        }
    }

    fn Intercomm_merge(comm: Handle<Comm>, is_high: c_int, new: New<Comm>) -> Result {
        let (comm, place) = (comm.get()?.inter()?, Vacancy::new()?);
        let core = comm
            .split(Some(0), usize::from(is_high != 0))
            .wait()?
            .expect("every rank has a colour");
        let errors = comm.errors.inherited_by(place.handle());
        new.set(place.fill(CommObject::new(core, comm.job.clone(), None, errors).into()))
    }
);
