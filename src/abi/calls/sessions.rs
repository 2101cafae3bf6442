//! Sessions, and their sets of processes.

use std::ffi::c_char;

use super::*;
use crate::abi::buffered::Holder;
use crate::abi::handle::{Kind, Vacancy};
use crate::abi::handler::{Errhandler, Errors};
use crate::abi::info::MEMORY_KINDS;
use crate::abi::job::{self, Model};
use crate::abi::session::{SETS, Session, set_named};

export!(
    fn Session_init(
        info: Handle<Info>,
        errhandler: Handle<Errhandler>,
        session: New<Session>,
    ) -> Result {
        let place = Vacancy::new()?;
        let errors = Errors::new(place.handle());
        errors.set(Kind::Session, errhandler)?;
        info.hints()
            .and_then(|_| job::join(Model::Session))
            .map_err(|it| it.routed(errors.route()))?;
        session.set(place.fill(Session { errors }))
    }

    fn Session_finalize(session: Out<Handle<Session>>) -> Result {
        Holder::Session(session.get().0).forget();
        let route = session.free()?.errors.route();
        job::leave(Model::Session).map_err(|failure| failure.routed(route))
    }

    fn Session_get_info(session: Handle<Session>, info: New<Info>) -> Result {
        session.get().and_then(|_| {
            info.create(Info::of([("thread_level", "MPI_THREAD_MULTIPLE"), MEMORY_KINDS]))
        })
    }

    fn Session_get_num_psets(
        session: Handle<Session>,
        _info: Handle<Info>,
        count: Out<c_int>,
    ) -> Result {
        session.get().and_then(|_| count.set(SETS.len() as c_int))
    }

    fn Session_get_nth_pset(
        session: Handle<Session>,
        _info: Handle<Info>,
        number: c_int,
        len: Out<c_int>,
        name: Array<c_char>,
    ) -> Result {
        let set = SETS[session.get().and(index(number, SETS.len(), Class::Arg, "set"))?];
        name.write_text(set.as_bytes(), natural(len.get(), Class::Arg, "the length")?)?;
        len.set(set.len() as c_int + 1)
    }

    fn Session_get_pset_info(session: Handle<Session>, name: Text, info: New<Info>) -> Result {
        info.create(Info::of([("mpi_size", session.get().and(set_named(&name.read()))?.size())]))
    }

    fn Group_from_session_pset(session: Handle<Session>, name: Text, group: New<Group>) -> Result {
        group.create(session.get().and(set_named(&name.read()))?)
    }
);
