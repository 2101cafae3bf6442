//! The `unisono` command, run as a user runs it.

mod check;
mod local;
mod ranks;
mod remote;
pub mod rig;
