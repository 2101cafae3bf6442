//! The back end for macOS, from POSIX and the `polling` crate. `--cfg unisono_portable` selects it on Linux.

pub(crate) mod cores;
pub(crate) mod flag;
mod folder;
pub(crate) mod pipe;
pub(crate) mod poller;
pub(crate) mod process;
pub(crate) mod segment;
pub(crate) mod socket;
pub(crate) mod timer;
