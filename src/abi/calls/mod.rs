//! The exported functions, a file for each family. Their names here lack the `MPI_`.

mod accesses;
mod blocks;
mod communicators;
mod completion;
mod datatypes;
mod environment;
mod errors;
mod groups;
mod infos;
mod messages;
mod neighbors;
mod reductions;
mod topologies;
mod unsupported;
mod varying;
mod windows;

use std::ffi::c_int;

use super::argument::{Address, Array, Out, Text, index, natural};
use super::comm::Comm;
use super::constants::*;
use super::datatype::{Datatype, Items};
use super::export::{Started, export, export_both, export_plain};
use super::failure::{Class, Result};
use super::handle::Handle;
use super::loan::Loan;
use crate::collective::Call;
use crate::comm::Communicator;

/// Starts a collective whose memory `loan` has lent.
#[inline(always)]
fn start_collective(comm: &Communicator, loan: Loan, call: Call) -> Started {
    Ok(comm.start_call(call.kind.name(), loan, |_| Ok(call.clone()), Loan::settle))
}

/// Sets the name of a communicator, datatype or window.
fn set_name(kept: &std::sync::Mutex<Vec<u8>>, name: Text) -> Result {
    *kept.lock().unwrap() = name.read();
    Ok(())
}

fn get_name(kept: &std::sync::Mutex<Vec<u8>>, name: Text, len: Out<c_int>) -> Result {
    len.set(name.write(&*kept.lock().unwrap(), MAX_OBJECT_NAME)?)
}

/// A length as C takes it, which is `MPI_UNDEFINED` if there is none or it does not fit.
fn or_undefined(len: impl Into<Option<usize>>) -> c_int {
    len.into().and_then(|len| len.try_into().ok()).unwrap_or(UNDEFINED)
}
