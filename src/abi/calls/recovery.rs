//! The calls of user-level failure mitigation (Bland and others, 2013), under their `MPIX_` names.

use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::abi::comm::Expected;
use crate::abi::export::checked;
use crate::error::ErrorKind;
use crate::failure::Agreed;

/// [`CommObject::failed`], with the latest news.
fn failed(comm: &CommObject) -> Result<Vec<usize>> {
    loop {
        let known = comm.failed.lock().unwrap().clone();
        let mut next = comm.next_failure(&known);
        // The answer to this comes after any to that.
        _ = comm.health().wait();
        if !next.test() {
            next.forsake();
            return Ok(known);
        }
        note_failure(comm, next.wait()?);
    }
}

fn note_failure(comm: &CommObject, rank: usize) {
    let mut failed = comm.failed.lock().unwrap();
    if !failed.contains(&rank) {
        failed.push(rank);
    }
}

/// Gives the flag. The absent must be known as failed at once, though news of them may be on its way.
fn accept(comm: &CommObject, agreed: &Agreed) -> bool {
    agreed.absent.iter().for_each(|rank| note_failure(comm, rank));
    agreed.flag
}

fn acknowledge(comm: &CommObject, most: usize) -> Result<usize> {
    let count = failed(comm)?.len().min(most);
    Ok(comm.acknowledged.fetch_max(count, Relaxed).max(count))
}

fn give_failed(comm: &CommObject, most: usize, group: New<Group>) -> Result {
    groups::give(
        comm.job.group(comm, 0..comm.size()).pick(failed(comm)?.into_iter().take(most)),
        group,
    )
}

/// The bitwise and of the peers' flags. The core agrees on one bit at a time, for each group.
fn start_agreement(comm: &Arc<CommObject>, flag: c_int) -> Request<c_int> {
    let groups = if comm.is_inter() { 2 } else { 1 };
    let [own, peers] = [&comm.local, &comm.peers].map(|ranks| u32::from(ranks.start > 0));
    let votes = (0..groups * c_int::BITS)
        .map(|at| at / c_int::BITS != own || flag >> (at % c_int::BITS) & 1 == 1);
    let (rounds, comm) =
        (votes.map(|vote| comm.agree_then(vote, identity)).collect(), comm.clone());
    Request::all(rounds, move |rounds| {
        let bits: Vec<_> = rounds.iter().map(|agreed| accept(&comm, agreed)).collect();
        let theirs = &bits[(peers * c_int::BITS) as usize..][..c_int::BITS as usize];
        theirs.iter().rev().fold(0, |flag, &bit| flag << 1 | c_int::from(bit))
    })
}

fn has_no_news(comm: &CommObject) -> Result<bool> {
    Ok(failed(comm)?.len() <= comm.acknowledged.load(Relaxed))
}

fn unless_acknowledged(are_acknowledged: bool) -> Result {
    let cause = "a rank has failed, and that has not been acknowledged";
    if are_acknowledged { Ok(()) } else { Err(Class::ProcAborted.because(cause)) }
}

fn start_shrink(comm: Handle<Comm>, new: New<Comm>) -> Started {
    let (parent, place) = (comm.get()?.clone(), Expected::new(comm.get()?)?);
    new.set(place.handle())?;
    Ok(Request::both(parent.shrink(), Request::ready(Ok(())), move |core, ()| {
        // If a whole group has gone, what is left is an intracommunicator.
        let alone = || {
            CommObject::new(
                core.clone(),
                parent.job.clone(),
                None,
                parent.errors.inherited_by(place.handle()),
            )
        };
        let child = parent.descendant(place.handle(), core.clone()).unwrap_or_else(alone);
        place.fill(child);
    }))
}

macro_rules! export_extension {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Result $body:block)*) => {$(
        checked!(concat!("MPIX_", stringify!($name)), ($($argument: $ty),*) $body);
    )*};
}

export_extension!(
    fn Comm_revoke(comm: Handle<Comm>) -> Result {
        comm.get().map(|comm| comm.revoke())
    }

    fn Comm_is_revoked(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        flag.set(
            comm.get()?.health().wait().is_err_and(|it| it.kind() == ErrorKind::Revoked).into(),
        )
    }

    fn Comm_get_failed(comm: Handle<Comm>, group: New<Group>) -> Result {
        give_failed(comm.get()?, usize::MAX, group)
    }

    fn Comm_ack_failed(comm: Handle<Comm>, most: c_int, count: Out<c_int>) -> Result {
        count.set(acknowledge(comm.get()?, natural(most, Class::Arg, "the number")?)? as c_int)
    }

    fn Comm_failure_ack(comm: Handle<Comm>) -> Result {
        acknowledge(comm.get()?, usize::MAX).map(drop)
    }

    fn Comm_failure_get_acked(comm: Handle<Comm>, group: New<Group>) -> Result {
        give_failed(comm.get()?, comm.get()?.acknowledged.load(Relaxed), group)
    }

    fn Comm_agree(comm: Handle<Comm>, flag: Out<c_int>) -> Result {
        let comm = comm.get()?;
        flag.set(start_agreement(comm, flag.get()).wait()?)?;
        unless_acknowledged(accept(comm, &comm.agree_then(has_no_news(comm)?, identity).wait()?))
    }

    fn Comm_iagree(comm: Handle<Comm>, flag: Out<c_int>, request: New<Pending>) -> Result {
        let (on, room) = (comm.get()?.clone(), Address::of(flag.cell().as_ptr()));
        request.start(comm.get()?, || {
            Ok(Operation::Other(Request::both(
                start_agreement(&on, flag.get()),
                Request::ready(Ok(())),
                move |agreed, ()| {
                    // SAFETY: by C the flag is there until the request has completed.
                    unsafe { room.bytes(0).cast::<c_int>().write(agreed) };
                    (Status::EMPTY, has_no_news(&on).and_then(unless_acknowledged))
                },
            )))
        })
    }

    fn Comm_shrink(comm: Handle<Comm>, new: New<Comm>) -> Result {
        Ok(start_shrink(comm, new)?.wait()?)
    }

    fn Comm_ishrink(comm: Handle<Comm>, new: New<Comm>, request: New<Pending>) -> Result {
        request.start(comm.get()?, || start_shrink(comm, new).map(Operation::Plain))
    }
);
