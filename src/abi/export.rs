//! The border with C: each function's two names, its checks, and the way out for a failure or panic.

use std::any::Any;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::failure::{Class, Failure, Result, Route};
use super::{comm, handler, job};

/// Exports a function as `MPI_name` and as `PMPI_name`. Neither calls the other, since a profiler
/// replaces the first and calls the second.
macro_rules! export_plain {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> $output:ty $body:block)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("MPI_", stringify!($name)))]
            extern "C" fn standard($($argument: $ty),*) -> $output {
                shared($($argument),*)
            }

            #[unsafe(export_name = concat!("PMPI_", stringify!($name)))]
            extern "C" fn profiling($($argument: $ty),*) -> $output {
                shared($($argument),*)
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments)]
            extern "C" fn shared($($argument: $ty),*) -> $output $body
        };
    )*};
}

/// Exports functions that return an error code. Each checks its arguments, and hands a failure to
/// the error handler of its communicator or window.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Result $body:block)*) => {$(
        $crate::abi::export::export_plain!(
            fn $name($($argument: $ty),*) -> std::ffi::c_int {
                let run = || -> $crate::abi::failure::Result {
                    $($crate::abi::argument::Argument::check($argument, stringify!($argument))?;)*
                    $body
                };
                let Err(failure) = $crate::abi::export::contain(run) else { return 0 };
                let route = None$(.or($crate::abi::argument::Argument::route($argument)))*;
                $crate::abi::export::raise(stringify!($name), route, failure)
            }
        );
    )*};
}

/// Exports the blocking and the nonblocking form of functions that start a `Request<()>`. The
/// attribute names the second form and the argument that is the communicator.
macro_rules! export_both {
    ($(
        #[nonblocking($twin:ident, $comm:ident)]
        fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Started $body:block
    )*) => {$(
        const _: () = {
            use $crate::abi::request::{Operation, Pending, tend_orphans};

            #[inline(always)]
            #[allow(clippy::too_many_arguments)]
            fn start($($argument: $ty),*) -> Started $body

            $crate::abi::export::export!(
                fn $name($($argument: $ty),*) -> Result {
                    start($($argument),*)?.wait()?;
                    tend_orphans();
                    Ok(())
                }

                fn $twin($($argument: $ty,)* request: Out<Handle<Pending>>) -> Result {
                    request.start($comm.get()?, || start($($argument),*).map(Operation::Plain))
                }
            );
        };
    )*};
}

pub(super) use {export, export_both, export_plain};

pub type Started = Result<crate::comm::Request<()>>;

#[inline(always)]
pub fn contain(run: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

#[cold]
fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let literal = panic.downcast_ref::<&str>().copied();
    let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
    Class::Intern.because(format!("the library panicked: {}", message.unwrap_or("(no message)")))
}

/// A code whose message names the function and this rank of `MPI_COMM_WORLD`.
pub fn code_of(function: &str, failure: &Failure) -> c_int {
    let rank = job::rank().map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    failure.code(&format!("MPI_{function}{rank}"))
}

#[cold]
#[inline(never)]
pub fn raise(function: &str, route: Option<Route>, failure: Failure) -> c_int {
    let code = code_of(function, &failure);
    let route = failure.route().or(route).or_else(comm::default_route);
    // Printing panics if the stream is closed, and then nothing is left but to end.
    if catch_unwind(|| handler::invoke(route, code)).is_err() {
        job::abort(1);
    }
    code
}
