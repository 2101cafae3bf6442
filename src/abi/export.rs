//! The border with C: each function's two names, its checks, and the way out for a failure or panic.

use std::ffi::c_int;
use std::panic::catch_unwind;

use super::failure::{Failure, Result, Route};
use super::{comm, handler, job};

/// Exports a function under its name, and with a `P` before that. Neither calls the other, since a
/// profiler replaces the first and calls the second.
macro_rules! symbol {
    ($name:expr, ($($argument:ident: $ty:ty),*) -> $output:ty $body:block) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn standard($($argument: $ty),*) -> $output {
                shared($($argument),*)
            }

            #[unsafe(export_name = concat!("P", $name))]
            extern "C" fn profiling($($argument: $ty),*) -> $output {
                shared($($argument),*)
            }

            #[inline(never)]
            #[allow(clippy::too_many_arguments)]
            extern "C" fn shared($($argument: $ty),*) -> $output $body
        };
    };
}

/// The same for one that returns an error code. It checks its arguments, and hands a failure to the
/// error handler of the first that has one.
macro_rules! checked {
    ($name:expr, ($($argument:ident: $ty:ty),*) $body:block) => {
        $crate::abi::export::symbol!($name, ($($argument: $ty),*) -> std::ffi::c_int {
            let run = || -> $crate::abi::failure::Result {
                $($crate::abi::argument::Argument::check($argument, stringify!($argument))?;)*
                $body
            };
            let Err(failure) = $crate::abi::failure::contain(run) else { return 0 };
            let route = None$(.or($crate::abi::argument::Argument::route($argument)))*;
            $crate::abi::export::raise($name, route, failure)
        });
    };
}

macro_rules! export_plain {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> $output:ty $body:block)*) => {$(
        $crate::abi::export::symbol!(concat!("MPI_", stringify!($name)), ($($argument: $ty),*) -> $output $body);
    )*};
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Result $body:block)*) => {$(
        $crate::abi::export::checked!(concat!("MPI_", stringify!($name)), ($($argument: $ty),*) $body);
    )*};
}

/// Runs `$export` twice: with `Count` as an `int`, and then as 64 bits for the `_c` form.
macro_rules! both_widths {
    ($export:ident!($($rest:tt)*)) => {
        const _: () = {
            #[allow(dead_code)] // A function may differ only in its callback.
            type Count = std::ffi::c_int;
            $export!(@form "", $($rest)*);
        };
        const _: () = {
            #[allow(dead_code)]
            type Count = i64;
            $export!(@form "_c", $($rest)*);
        };
    };
}

/// Exports functions together with their `_c` forms.
macro_rules! export_counted {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Result $body:block)*) => {$(
        $crate::abi::export::both_widths!(export_counted!($name ($($argument: $ty),*) $body));
    )*};
    (@form $suffix:literal, $name:ident $arguments:tt $body:block) => {
        $crate::abi::export::checked!(concat!("MPI_", stringify!($name), $suffix), $arguments $body);
    };
}

/// Exports the blocking, nonblocking and persistent forms of collectives, with their `_c` forms.
/// The attribute names the second form and the communicator.
macro_rules! export_collective {
    ($(
        #[nonblocking($twin:ident, $comm:ident)]
        fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> Started $body:block
    )*) => {$(
        $crate::abi::export::both_widths!(
            export_collective!($name $twin $comm ($($argument: $ty),*) $body)
        );
    )*};
    (
        @form $suffix:literal,
        $name:ident $twin:ident $comm:ident ($($argument:ident: $ty:ty),*) $body:block
    ) => {
        use $crate::abi::export::checked;
        use $crate::abi::request::{Operation, Pending, tend_orphans};

        #[inline(always)]
        #[allow(clippy::too_many_arguments)]
        fn start($($argument: $ty),*) -> Started $body

        #[inline(never)]
        #[allow(clippy::too_many_arguments)]
        fn begin($($argument: $ty),*) -> Result<Operation> {
            start($($argument),*).map(Operation::Plain)
        }

        checked!(concat!("MPI_", stringify!($name), $suffix), ($($argument: $ty),*) {
            start($($argument),*)?.wait()?;
            tend_orphans();
            Ok(())
        });
        checked!(concat!("MPI_", stringify!($twin), $suffix), ($($argument: $ty,)* request: New<Pending>) {
            request.start($comm.get()?, || begin($($argument),*))
        });
        checked!(
            concat!("MPI_", stringify!($name), "_init", $suffix),
            ($($argument: $ty,)* info: Handle<Info>, request: New<Pending>) {
                let (parent, mut holds) = (info.hints().and($comm.get())?, Vec::new());
                let reads = $crate::abi::rehearsal::of(|| begin($($argument),*).map(drop))?;
                // Ranks may start these in any order, so each has a communicator of its own.
                let $comm = parent.duplicate()?;
                $(let $argument = $crate::abi::argument::Keep::keep($argument, &reads, &mut holds);)*
                $comm.release()?;
                request.persist(parent, holds, move || begin($($argument),*))
            }
        );
    };
}

pub(super) use {
    both_widths, checked, export, export_collective, export_counted, export_plain, symbol,
};

pub type Started = Result<crate::comm::Request<()>>;

/// A code whose message names the function and this rank of `MPI_COMM_WORLD`.
pub fn code_of(function: &str, failure: &Failure) -> c_int {
    let rank = job::rank().map(|rank| format!(" on rank {rank}")).unwrap_or_default();
    failure.code(&format!("{function}{rank}"))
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
