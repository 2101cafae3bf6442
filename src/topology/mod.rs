//! Who is in a communicator, and how its ranks are arranged.

mod grid;
mod group;
mod hosts;
mod incarnation;

pub(crate) use grid::Grid;
pub use grid::dims_create;
pub use group::Group;
pub(crate) use hosts::{HostId, Hosts};
pub(crate) use incarnation::Incarnation;
