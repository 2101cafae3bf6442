//! Error handlers.

use std::ffi::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::argument::{Argument, not_null};
use super::failure::{self, Class, Result, Route};
use super::handle::{Handle, Kind, Object, object};
use super::job;

const ARE_FATAL: usize = 0x141;
const ABORT: usize = 0x142;
pub const RETURN: usize = 0x143;

pub type HandlerFunction = unsafe extern "C" fn(object: *mut usize, code: *mut c_int, ...);

impl Argument for Option<HandlerFunction> {
    fn check(self, name: &str) -> Result {
        not_null(self.is_none(), name)
    }
}

pub enum Errhandler {
    Abort,
    Return,
    /// For one kind of object. Such a handler is never removed, since objects hold it by handle.
    User(Kind, HandlerFunction),
}

impl Object for Errhandler {
    object!(Errhandler, Errhandler, "error handler", null: 0x140, class: Errhandler);

    fn predefined(handle: usize) -> Result<Option<&'static Self>> {
        Ok(match handle {
            ARE_FATAL | ABORT => Some(&Self::Abort),
            RETURN => Some(&Self::Return),
            _ => None,
        })
    }
}

/// The error handler of a communicator, window, file or session.
pub struct Errors {
    object: usize,
    /// The null handle until one is chosen.
    handler: AtomicUsize,
}

impl Errors {
    pub fn new<T>(object: Handle<T>) -> Self {
        Self { object: object.0, handler: Errhandler::NULL.into() }
    }

    pub const fn chosen(object: usize, handler: usize) -> Self {
        Self { object, handler: AtomicUsize::new(handler) }
    }

    pub fn inherited_by<T>(&self, object: Handle<T>) -> Self {
        Self { object: object.0, handler: self.handler.load(Relaxed).into() }
    }

    pub fn is_chosen(&self) -> bool {
        self.handler.load(Relaxed) != Errhandler::NULL
    }

    pub fn get(&self) -> Handle<Errhandler> {
        Handle::from_bits(if self.is_chosen() { self.handler.load(Relaxed) } else { ARE_FATAL })
    }

    pub fn set(&self, kind: Kind, handler: Handle<Errhandler>) -> Result {
        if matches!(*handler.get()?, Errhandler::User(made_for, _) if made_for != kind) {
            return Err(Class::Errhandler.because("the handler is for another kind of object"));
        }
        self.handler.store(handler.0, Relaxed);
        Ok(())
    }

    pub fn route(&self) -> Route {
        Route { object: self.object, handler: self.get().0 }
    }
}

/// Calls the handler. Without one, errors are fatal.
pub fn invoke(route: Option<Route>, mut code: c_int) {
    let handler = route.and_then(|route| Handle::<Errhandler>::from_bits(route.handler).get().ok());
    match route.zip(handler) {
        Some((_, Errhandler::Return)) => {}
        Some((Route { mut object, .. }, Errhandler::User(_, function))) => {
            // SAFETY: by C the function has the type that the standard gives it.
            unsafe { function(&mut object, &mut code) }
        }
        _ => {
            let message = failure::message_of(code).unwrap_or_else(|_| format!("error {code}"));
            eprintln!("unisono: {message}");
            job::abort(failure::class_of(code).map_or(code, |(class, _)| class));
        }
    }
}
