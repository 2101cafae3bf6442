//! Who is in a communicator, and how its ranks are arranged.

mod group;
mod hosts;

pub use group::Group;
pub(crate) use hosts::{HostId, Hosts};
