//! Error classes, strings and handlers.

use super::*;
use crate::abi::comm::Expected;
use crate::abi::failure::{ADDED, class_of, message_of};
use crate::abi::file::{DEFAULT_ERRORS, File};
use crate::abi::handle::Kind;
use crate::abi::handler::{self, Errhandler, Errors, HandlerFunction};
use crate::abi::session::Session;
use crate::abi::win::Win;

/// The highest code in use, where `MPI_LASTUSEDCODE` points.
pub(super) static LAST_USED: std::sync::atomic::AtomicI32 =
    std::sync::atomic::AtomicI32::new(ERR_LASTCODE);

/// A code of `class`, or else a class.
fn add(class: Option<c_int>) -> c_int {
    let code = LAST_USED.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
    ADDED.lock().unwrap().insert(code, (class.unwrap_or(code), String::new()));
    code
}

fn set_string(code: c_int, string: String) -> Result {
    let mut added = ADDED.lock().unwrap();
    let cause = || format!("{code} is no error code that the program has added");
    added.get_mut(&code).map(|(_, old)| *old = string).ok_or_else(|| Class::Arg.because(cause()))
}

fn remove(code: c_int, is_class: bool) -> Result {
    let mut added = ADDED.lock().unwrap();
    let is_bare = added
        .get(&code)
        .is_some_and(|(class, string)| (*class == code) == is_class && string.is_empty());
    if !is_bare || added.iter().any(|(&other, &(class, _))| class == code && other != code) {
        return Err(Class::Arg
            .because(format!("{code} was not added as such, or still has a string or codes")));
    }
    added.remove(&code);
    Ok(())
}

export!(
    fn Error_class(code: c_int, class: Out<c_int>) -> Result {
        class.set(class_of(code)?.0)
    }

    fn Error_string(code: c_int, string: Text, len: Out<c_int>) -> Result {
        len.set(string.write(message_of(code)?, MAX_ERROR_STRING)?)
    }

    fn Add_error_class(class: Out<c_int>) -> Result {
        class.set(add(None))
    }

    fn Add_error_code(class: c_int, code: Out<c_int>) -> Result {
        code.set(add(Some(class_of(class)?.0)))
    }

    fn Add_error_string(code: c_int, string: Text) -> Result {
        set_string(code, String::from_utf8_lossy(&string.read()).into())
    }

    fn Remove_error_class(class: c_int) -> Result {
        remove(class, true)
    }

    fn Remove_error_code(code: c_int) -> Result {
        remove(code, false)
    }

    fn Remove_error_string(code: c_int) -> Result {
        set_string(code, String::new())
    }

    fn Errhandler_free(errhandler: Out<Handle<Errhandler>>) -> Result {
        errhandler.get().get()?;
        errhandler.set(Handle::NULL)
    }
);

fn errors_of(file: Handle<File>) -> Result<&'static Errors> {
    Ok(if file.is_null() { &DEFAULT_ERRORS } else { &file.get()?.errors })
}

macro_rules! handlers {
    ($($kind:ident: $create:ident $set:ident $get:ident $call:ident, |$object:ident| $errors:expr;)*) => {$(
        export!(
            fn $create(function: Option<HandlerFunction>, errhandler: New<Errhandler>) -> Result {
                errhandler.create(Errhandler::User(Kind::$kind, function.expect("it was checked")))
            }

            fn $set($object: Handle<$kind>, errhandler: Handle<Errhandler>) -> Result {
                match Expected::errors_of(Handle::from_bits($object.0)) {
                    Some(errors) => errors.set(Kind::$kind, errhandler),
                    None => $errors.set(Kind::$kind, errhandler),
                }
            }

            fn $get($object: Handle<$kind>, errhandler: New<Errhandler>) -> Result {
                errhandler.set($errors.get())
            }

            fn $call($object: Handle<$kind>, code: c_int) -> Result {
                handler::invoke(Some($errors.route()), code);
                Ok(())
            }
        );
    )*};
}

handlers! {
    Comm: Comm_create_errhandler Comm_set_errhandler Comm_get_errhandler
        Comm_call_errhandler, |comm| comm.get()?.errors;
    Win: Win_create_errhandler Win_set_errhandler Win_get_errhandler
        Win_call_errhandler, |win| win.get()?.errors;
    File: File_create_errhandler File_set_errhandler File_get_errhandler
        File_call_errhandler, |file| errors_of(file)?;
    Session: Session_create_errhandler Session_set_errhandler Session_get_errhandler
        Session_call_errhandler, |session| session.get()?.errors;
}
