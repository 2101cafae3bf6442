//! Making windows, and opening and closing their epochs.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::*;
use crate::abi::info::Info;
use crate::abi::win::Win;
use crate::topology::Group;
use crate::window::Mode;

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

export!(
    fn Win_allocate(
        size: isize,
        unit: c_int,
        info: Handle<Info>,
        comm: Handle<Comm>,
        base: Out<Address>,
        win: Out<Handle<Win>>,
    ) -> Result {
        let (comm, size) = (comm.get()?, natural(size, Class::Size, "the size")?);
        info.hints()?;
        if unit < 1 {
            return Err(Class::Disp.because(format!("the unit must be positive, not {unit}")));
        }
        let new = Win::allocate(comm, size, unit)?;
        base.set(Address::of(new.get()?.raw.base()))?;
        win.set(new)
    }

    fn Win_free(win: Out<Handle<Win>>) -> Result {
        let object = win.get().get()?;
        let route = object.errors.route();
        let free = || {
            require(!object.has_any_lock(), "a lock is still held")?;
            object.finish_accesses()?;
            Ok(win.free()?.raw.free().wait()?)
        };
        free().map_err(|failure: crate::abi::failure::Failure| failure.routed(route))
    }

    fn Win_lock(kind: c_int, rank: c_int, _assertions: c_int, win: Handle<Win>) -> Result {
        let win = win.get()?;
        let mode = match kind {
            LOCK_EXCLUSIVE => Mode::Exclusive,
            LOCK_SHARED => Mode::Shared,
            _ => return Err(Class::Locktype.because(format!("{kind} is no kind of lock"))),
        };
        let Some(rank) = win.peer(rank)? else { return Ok(()) };
        require(!win.has_locked(rank), "a lock on that rank is held already")?;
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
        require(!win.has_any_lock(), "a lock is still held")?;
        win.is_fenced.store(assertions & MODE_NOSUCCEED == 0, Relaxed);
        win.finish_accesses()?;
        Ok(win.raw.fence().wait()?)
    }

    fn Win_sync(win: Handle<Win>) -> Result {
        win.get().map(|_| fence(SeqCst))
    }

    fn Win_get_group(win: Handle<Win>, group: Out<Handle<Group>>) -> Result {
        group.create(win.get()?.raw.comm.group())
    }

    fn Win_set_name(win: Handle<Win>, name: Text) -> Result {
        set_name(&win.get()?.name, name)
    }

    fn Win_get_name(win: Handle<Win>, name: Text, len: Out<c_int>) -> Result {
        get_name(&win.get()?.name, name, len)
    }

    fn Win_get_attr(win: Handle<Win>, key: c_int, value: Out<Address>, flag: Out<c_int>) -> Result {
        let win = win.get()?;
        value.set(match key {
            WIN_BASE => Address::of(win.raw.base()),
            WIN_SIZE => Address::of(&win.size),
            WIN_DISP_UNIT => Address::of(&win.units[win.raw.comm.rank()]),
            WIN_CREATE_FLAVOR => Address::of(const { &WIN_FLAVOR_ALLOCATE }),
            WIN_MODEL => Address::of(const { &WIN_UNIFIED }),
            _ => return Err(Class::Keyval.because(format!("{key} is no window's key"))),
        })?;
        flag.set(1)
    }
);
