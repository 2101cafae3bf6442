//! Opening and closing a window's epochs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::*;
use crate::abi::win::Win;
use crate::window::Mode;

/// The tags of the empty messages between targets and origins.
const POSTED: u64 = 0;
const COMPLETED: u64 = 1;

#[inline(always)]
fn require(holds: bool, otherwise: &str) -> Result {
    if holds { Ok(()) } else { Err(Class::RmaSync.because(otherwise)) }
}

// An access that has ended is visible at its target, so a local flush is a whole one.
#[inline(always)]
fn flush(rank: c_int, win: &Win) -> Result {
    let Some(rank) = win.peer(rank)? else { return Ok(()) };
    require(win.has_locked(rank), "a flush needs a lock on its target")?;
    win.finish_accesses()?;
    Ok(win.raw.flush(rank).wait()?)
}

fn flush_all(win: &Win) -> Result {
    require(win.has_any_lock(), "a flush needs a lock")?;
    win.finish_accesses()?;
    Ok(win.raw.flush_all().wait()?)
}

pub(super) fn require_no_epoch(win: &Win) -> Result {
    require(!win.has_any_lock(), "a lock is still held")?;
    let is_open = win.started.lock().unwrap().is_some() || win.posted.lock().unwrap().is_some();
    require(!is_open, "an epoch that was started or posted is still open")
}

fn check_assertions(given: c_int, allowed: c_int) -> Result {
    let cause = || format!("this call does not take the assertions {given:#x}");
    if given & !allowed == 0 { Ok(()) } else { Err(Class::Assert.because(cause())) }
}

fn ranks_in(win: &Win, group: Handle<Group>) -> Result<Vec<usize>> {
    let ranks: Option<_> =
        group.get()?.world_ranks().iter().map(|&it| win.group.rank_of(it)).collect();
    ranks.ok_or_else(|| Class::Group.because("the group has ranks that the window lacks"))
}

fn tell(win: &Win, ranks: &[usize], tag: u64) -> Result {
    let sends = ranks.iter().map(|&rank| win.raw.comm.send::<u8>(&[], rank, tag));
    Ok(Request::all(sends.collect(), drop).wait()?)
}

fn hear(win: &Win, ranks: &[usize], tag: u64) -> Request<()> {
    Request::all(ranks.iter().map(|&rank| win.raw.comm.recv::<u8>(rank, tag)).collect(), drop)
}

/// Ends the exposure if `is_over` says that it is, and tells that.
fn end_exposure(win: &Win, is_over: impl FnOnce(&mut Request<()>) -> bool) -> Result<bool> {
    let mut posted = win.posted.lock().unwrap();
    require(posted.is_some(), "the window has not been posted")?;
    let completions = posted.take_if(is_over);
    drop(posted);
    Ok(completions.map(Request::wait).transpose()?.is_some())
}

export!(
    fn Win_lock(kind: c_int, rank: c_int, _assertions: c_int, win: Handle<Win>) -> Result {
        let win = win.get()?;
        let mode = match kind {
            LOCK_EXCLUSIVE => Mode::Exclusive,
            LOCK_SHARED => Mode::Shared,
            _ => return Err(Class::Locktype.because(format!("{kind} is no kind of lock"))),
        };
        let Some(rank) = win.peer(rank)? else { return Ok(()) };
        require(!win.has_locked(rank), "a lock on that rank is held already")?;
        require(win.started.lock().unwrap().is_none(), "an epoch has been started")?;
        win.locks[rank].open(win.raw.lock(rank, mode).wait()?);
        Ok(())
    }

    fn Win_unlock(rank: c_int, win: Handle<Win>) -> Result {
        let win = win.get()?;
        win.peer(rank)?.map_or(Ok(()), |rank| win.finish_accesses().and(win.locks[rank].close()))
    }

    fn Win_lock_all(_assertions: c_int, win: Handle<Win>) -> Result {
        let win = win.get()?;
        require(!win.has_any_lock(), "a lock is held already")?;
        win.lock_all.open(win.raw.lock_all().wait()?);
        Ok(())
    }

    fn Win_unlock_all(win: Handle<Win>) -> Result {
        let win = win.get()?;
        win.finish_accesses().and(win.lock_all.close())
    }

    fn Win_flush(rank: c_int, win: Handle<Win>) -> Result {
        flush(rank, win.get()?)
    }

    fn Win_flush_local(rank: c_int, win: Handle<Win>) -> Result {
        flush(rank, win.get()?)
    }

    fn Win_flush_all(win: Handle<Win>) -> Result {
        flush_all(win.get()?)
    }

    fn Win_flush_local_all(win: Handle<Win>) -> Result {
        flush_all(win.get()?)
    }

    fn Win_fence(assertions: c_int, win: Handle<Win>) -> Result {
        let win = win.get()?;
        require_no_epoch(win)?;
        check_assertions(
            assertions,
            MODE_NOCHECK | MODE_NOPRECEDE | MODE_NOPUT | MODE_NOSTORE | MODE_NOSUCCEED,
        )?;
        win.is_fenced.store(assertions & MODE_NOSUCCEED == 0, Relaxed);
        win.finish_accesses()?;
        Ok(win.raw.fence().wait()?)
    }

    fn Win_sync(win: Handle<Win>) -> Result {
        win.get().map(|_| fence(SeqCst))
    }

    fn Win_post(group: Handle<Group>, assertions: c_int, win: Handle<Win>) -> Result {
        let (win, origins) = (win.get()?, ranks_in(win.get()?, group)?);
        check_assertions(assertions, MODE_NOCHECK | MODE_NOPUT | MODE_NOSTORE)?;
        let mut posted = win.posted.lock().unwrap();
        require(posted.is_none(), "the window has been posted already")?;
        *posted = Some(hear(win, &origins, COMPLETED));
        tell(win, &origins, POSTED)
    }

    fn Win_start(group: Handle<Group>, assertions: c_int, win: Handle<Win>) -> Result {
        let (win, targets) = (win.get()?, ranks_in(win.get()?, group)?);
        check_assertions(assertions, MODE_NOCHECK)?;
        require(
            !win.has_any_lock() && win.started.lock().unwrap().is_none(),
            "an epoch is open already",
        )?;
        hear(win, &targets, POSTED).wait()?;
        *win.started.lock().unwrap() = Some(targets);
        Ok(())
    }

    fn Win_complete(win: Handle<Win>) -> Result {
        let (win, targets) = (win.get()?, win.get()?.started.lock().unwrap().take());
        require(targets.is_some(), "no epoch has been started")?;
        let flushed = win.finish_accesses().and(win.raw.flush_all().wait().map_err(Into::into));
        flushed.and(tell(win, &targets.unwrap_or_default(), COMPLETED))
    }

    fn Win_wait(win: Handle<Win>) -> Result {
        end_exposure(win.get()?, |_| true).map(drop)
    }

    fn Win_test(win: Handle<Win>, flag: Out<c_int>) -> Result {
        flag.set(end_exposure(win.get()?, Request::test)?.into())
    }
);
