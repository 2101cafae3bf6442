//! All that depends on the system or the CPU, and the primitives that the model checker replaces.
//!
//! `os` has two versions with the same items, and `arch` has three.

#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), path = "arch/other.rs")]
mod arch;
pub(crate) mod copy;
pub(crate) mod cpu;
pub(crate) mod descriptors;
pub(crate) mod doorbell;
pub(crate) mod fork;
pub(crate) mod memory;
#[cfg_attr(unisono_portable, path = "portable/mod.rs")]
#[cfg_attr(not(unisono_portable), path = "linux/mod.rs")]
mod os;
pub(crate) mod prefetch;
pub(crate) mod slab;
pub(crate) mod socket;
mod stores;
pub(crate) mod sync;

pub(crate) use os::{flag, pipe, poller, process, timer};

/// What a [`poller::Poller`] waits for. It reports a descriptor for as long as that holds.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    /// Also the end of the stream.
    Input,
    Room,
}
