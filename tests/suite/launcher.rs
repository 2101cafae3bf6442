//! The `unisono` command, run as a user runs it.

mod local;
mod remote;
mod rig;
