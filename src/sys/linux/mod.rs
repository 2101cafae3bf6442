//! The back end for Linux. Its comments give the contracts that the portable one keeps too.

pub(crate) mod cores;
pub(crate) mod flag;
pub(crate) mod pipe;
pub(crate) mod poller;
pub(crate) mod process;
pub(crate) mod segment;
pub(crate) mod socket;
pub(crate) mod timer;
