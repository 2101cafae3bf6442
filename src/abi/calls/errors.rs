//! Error classes, strings and handlers.

use super::*;
use crate::abi::failure::{class_of, message_of};
use crate::abi::handle::Kind;
use crate::abi::handler::{self, Errhandler, HandlerFunction};
use crate::abi::win::Win;

fn create(kind: Kind, function: Option<HandlerFunction>, new: Out<Handle<Errhandler>>) -> Result {
    new.create(Errhandler::User(kind, function.expect("it was checked")))
}

export!(
    fn Error_class(code: c_int, class: Out<c_int>) -> Result {
        class.set(class_of(code)?.0)
    }

    fn Error_string(code: c_int, string: Text, len: Out<c_int>) -> Result {
        len.set(string.write(message_of(code)?, MAX_ERROR_STRING)?)
    }

    fn Errhandler_free(errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.get().get()?;
        errhandler.set(Handle::NULL)
    }

    fn Comm_create_errhandler(
        function: Option<HandlerFunction>,
        errhandler: Out<Handle<Errhandler>>,
    ) -> Result {
        create(Kind::Comm, function, errhandler)
    }

    fn Comm_set_errhandler(comm: Handle<Comm>, errhandler: Handle<Errhandler>) -> Result {
        comm.get()?.errors.set(Kind::Comm, errhandler)
    }

    fn Comm_get_errhandler(comm: Handle<Comm>, errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.set(comm.get()?.errors.get())
    }

    fn Comm_call_errhandler(comm: Handle<Comm>, code: c_int) -> Result {
        handler::invoke(Some(comm.get()?.errors.route()), code);
        Ok(())
    }

    fn Win_create_errhandler(
        function: Option<HandlerFunction>,
        errhandler: Out<Handle<Errhandler>>,
    ) -> Result {
        create(Kind::Win, function, errhandler)
    }

    fn Win_set_errhandler(win: Handle<Win>, errhandler: Handle<Errhandler>) -> Result {
        win.get()?.errors.set(Kind::Win, errhandler)
    }

    fn Win_get_errhandler(win: Handle<Win>, errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.set(win.get()?.errors.get())
    }

    fn Win_call_errhandler(win: Handle<Win>, code: c_int) -> Result {
        handler::invoke(Some(win.get()?.errors.route()), code);
        Ok(())
    }
);
