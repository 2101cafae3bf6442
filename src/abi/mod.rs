//! The MPI 5.0 standard ABI: C's handles, datatypes and errors, translated for the core.
//!
//! # Invariant C (callers)
//!
//! A C program keeps those rules of the standard that no library can check. A pointer that is not
//! null points to as much memory as its call describes. That memory stays valid and is left alone
//! until the operation has completed, and no thread frees a handle while another's call uses it.
//! Only C makes values of the types in [`argument`], so their methods can be safe.

mod constants;
mod failure;
mod rehearsal;

mod argument;
mod handle;

mod attribute;
mod datatype;
mod handler;
mod info;
mod job;
mod process;
mod status;

mod comm;
mod loan;
mod op;
mod verdict;
mod win;

mod operation;
mod receive;
mod request;
mod target;

mod buffered;
mod file;
mod meeting;
mod port;
mod session;
mod spawn;

mod export;

mod calls;
