//! The exported functions, a file for each family. Their names here lack the `MPI_`.

mod accesses;
mod across;
mod attributes;
mod blocks;
mod buffers;
mod communicators;
mod completion;
mod constructors;
mod datatypes;
mod environment;
mod epochs;
mod errors;
mod file_accesses;
mod files;
mod graphs;
mod grids;
mod groups;
mod infos;
mod intercommunicators;
mod messages;
mod neighbors;
mod packing;
mod persistent;
mod processes;
mod recovery;
mod reductions;
mod sessions;
mod statuses;
mod tools;
mod varying;
mod windows;

use std::ffi::c_int;

use super::argument::{Address, Array, Integer, Out, Text, index, natural};
use super::comm::{Comm, CommObject};
use super::constants::*;
use super::datatype::{Datatype, Items};
use super::export::{Started, export, export_collective, export_counted, export_plain};
use super::failure::{Class, Result};
use super::handle::{Handle, New};
use super::info::Info;
use super::loan::{Loan, distinct};
use super::rehearsal;
use super::request::{Operation, Pending};
use super::status::{Status, Statuses};
use crate::collective::Call;
use crate::comm::{Communicator, Request};
use crate::region::Region;
use crate::topology::Group;

/// Starts a collective whose memory `loan` has lent.
#[inline(always)]
fn start_collective(comm: &Communicator, loan: Loan, call: Call) -> Started {
    if rehearsal::is_under_way() {
        return Ok(Request::ready(Ok(())));
    }
    Ok(comm.start_call(call.kind.name(), loan, |_| Ok(call.clone()), Loan::settle))
}

/// Sets the name of a communicator, datatype or window.
fn set_name(kept: &std::sync::Mutex<Vec<u8>>, name: Text) -> Result {
    *kept.lock().unwrap() = name.read();
    Ok(())
}

/// A null handle has a name too.
fn get_name<T: super::handle::Object>(
    (handle, null): (Handle<T>, &str),
    kept: impl FnOnce(&T) -> &std::sync::Mutex<Vec<u8>>,
    name: Text,
    len: Out<c_int>,
) -> Result {
    let text =
        if handle.is_null() { null.into() } else { kept(handle.get()?).lock().unwrap().clone() };
    len.set(name.write(text, MAX_OBJECT_NAME)?)
}

fn or_undefined(len: impl Into<Option<usize>>) -> c_int {
    Integer::or_undefined(len)
}

fn path_of(bytes: Vec<u8>) -> std::path::PathBuf {
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into()
}
