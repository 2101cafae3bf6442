//! Making windows, and asking about them.

use super::epochs::require_no_epoch;
use super::*;
use crate::abi::datatype::BYTE;
use crate::abi::verdict::unanimous;
use crate::abi::win::{Place, Win};
use crate::window::{Backing, RawWindow};

/// This rank's place at the start of its own part.
fn place_of(comm: &CommObject, size: i64, unit: impl Integer) -> Result<Place> {
    let (home, size, unit) =
        (comm.intra()?.rank(), natural(size, Class::Size, "the size")?, unit.into());
    if unit < 1 {
        return Err(Class::Disp.because(format!("the unit must be positive, not {unit}")));
    }
    Ok(Place { home, offset: 0, size, unit: unit as usize })
}

/// Makes a window in which `place` counts from the first address in its home that is aligned.
fn allocate(
    comm: &CommObject,
    hints: (c_int, Handle<Info>),
    place: Place,
    (len, alignment): (usize, usize),
    base: Out<Address>,
    win: New<Win>,
) -> Result {
    let find = |raw: &RawWindow| {
        let start = Address::of(raw.address_of(place.home).expect("it is on this host"));
        let offset = start.0.wrapping_neg() % alignment + place.offset;
        (Place { offset, ..place }, start.offset(offset as isize))
    };
    let room = if place.home == comm.rank() { len.saturating_add(alignment) } else { 0 };
    let new = Win::create(comm, hints, Backing::Zeros(room), find)?;
    base.set(new.get()?.base).and(win.set(new))
}

export_counted!(
    fn Win_create(
        base: Address,
        size: i64,
        unit: Count,
        info: Handle<Info>,
        comm: Handle<Comm>,
        win: New<Win>,
    ) -> Result {
        let (comm, place) = (comm.get()?, place_of(comm.get()?, size, unit)?);
        let bytes = Loan::default().input(&[Items::new(base, size, BYTE)?])?;
        let backing = if bytes.is_empty() { Backing::Zeros(0) } else { Backing::Lent(bytes) };
        win.set(Win::create(comm, (WIN_FLAVOR_CREATE, info), backing, |_| (place, base))?)
    }

    fn Win_allocate(
        size: i64,
        unit: Count,
        info: Handle<Info>,
        comm: Handle<Comm>,
        base: Out<Address>,
        win: New<Win>,
    ) -> Result {
        let (comm, place) = (comm.get()?, place_of(comm.get()?, size, unit)?);
        allocate(
            comm,
            (WIN_FLAVOR_ALLOCATE, info),
            place,
            (place.size, info.alignment()?),
            base,
            win,
        )
    }

    fn Win_allocate_shared(
        size: i64,
        unit: Count,
        info: Handle<Info>,
        comm: Handle<Comm>,
        base: Out<Address>,
        win: New<Win>,
    ) -> Result {
        let comm = comm.get()?.intra()?;
        if comm.actor.members.local.len() < comm.size() {
            return Err(Class::RmaShared.because("the ranks are not all on one host"));
        }
        let (place, alignment) =
            unanimous(comm, place_of(comm, size, unit).and_then(|it| Ok((it, info.alignment()?))))?;
        let may_have_gaps = info.text("alloc_shared_noncontig")?.is_some_and(|it| it == "true");
        let all = comm.allgather(&[[place.size, alignment, may_have_gaps.into()]]).wait()?;
        let alignment = all.iter().map(|&[_, alignment, _]| alignment).fold(1, usize::max);
        let step = if all.iter().all(|&[.., gaps]| gaps != 0) { alignment } else { 1 };
        let sum = |ranks: usize| {
            all[..ranks]
                .iter()
                .fold(0, |sum: usize, it| sum.saturating_add(it[0].next_multiple_of(step)))
        };
        let place = Place { home: 0, offset: sum(comm.rank()), ..place };
        allocate(comm, (WIN_FLAVOR_SHARED, info), place, (sum(comm.size()), alignment), base, win)
    }

    fn Win_shared_query(
        win: Handle<Win>,
        rank: c_int,
        size: Out<i64>,
        unit: Out<Count>,
        base: Out<Address>,
    ) -> Result {
        let win = win.get()?;
        if win.flavor == WIN_FLAVOR_DYNAMIC {
            return Err(Class::RmaFlavor.because("a dynamic window has no memory to share"));
        }
        let is_usable = |&rank: &usize| win.places[rank].size > 0;
        let rank = win.peer(rank)?.or_else(|| (0..win.places.len()).find(is_usable)).unwrap_or(0);
        let (place, address) = (win.places[rank], win.address_of(rank));
        size.set(address.map_or(0, |_| place.size as i64))?;
        unit.set(Count::or_undefined(place.unit)).and(base.set(address.unwrap_or(Address(0))))
    }
);

fn dynamic(win: Handle<Win>) -> Result<&'static RawWindow> {
    let win = Some(win.get()?).filter(|win| win.flavor == WIN_FLAVOR_DYNAMIC);
    Ok(&win.ok_or_else(|| Class::RmaFlavor.because("the window is not dynamic"))?.raw)
}

export!(
    fn Win_create_dynamic(info: Handle<Info>, comm: Handle<Comm>, win: New<Win>) -> Result {
        let (comm, place) = (comm.get()?, place_of(comm.get()?, 0, 1)?);
        win.set(Win::create(comm, (WIN_FLAVOR_DYNAMIC, info), Backing::Dynamic, |_| {
            (place, Address(0))
        })?)
    }

    fn Win_attach(win: Handle<Win>, base: Address, size: i64) -> Result {
        let (raw, end) =
            (dynamic(win)?, base.0.saturating_add(natural(size, Class::Size, "the size")?));
        // SAFETY: by C the memory stays valid until it is detached, or the window is freed.
        let is_attached = unsafe { raw.attach(base.0..end) };
        is_attached
            .then_some(())
            .ok_or_else(|| Class::RmaAttach.because("some of that memory is attached already"))
    }

    fn Win_detach(win: Handle<Win>, base: Address) -> Result {
        let cause = "no memory is attached at that address";
        dynamic(win)?
            .detach(Some(base.0))
            .then_some(())
            .ok_or_else(|| Class::RmaAttach.because(cause))
    }

    fn Win_free(win: Out<Handle<Win>>) -> Result {
        let object = win.get().get()?;
        let route = object.errors.route();
        let free = || {
            require_no_epoch(object)?;
            object.attributes.clear(win.get().0).and(object.finish_accesses())?;
            let Win { raw, guard, .. } = &win.free()?;
            let freed = [raw, guard].map(|it| it.clone().free()).map(Request::wait);
            raw.detach(None);
            Ok(freed.into_iter().collect::<crate::error::Result<()>>()?)
        };
        free().map_err(|failure: crate::abi::failure::Failure| failure.routed(route))
    }

    fn Win_get_group(win: Handle<Win>, group: New<Group>) -> Result {
        group.create(win.get()?.group.clone())
    }

    fn Win_set_info(win: Handle<Win>, info: Handle<Info>) -> Result {
        win.get()?.hints.heed(info).map(drop)
    }

    fn Win_get_info(win: Handle<Win>, info: New<Info>) -> Result {
        info.create(win.get()?.hints.clone())
    }

    fn Win_set_name(win: Handle<Win>, name: Text) -> Result {
        set_name(&win.get()?.name, name)
    }

    fn Win_get_name(win: Handle<Win>, name: Text, len: Out<c_int>) -> Result {
        get_name((win, "MPI_WIN_NULL"), |win| &win.name, name, len)
    }
);
