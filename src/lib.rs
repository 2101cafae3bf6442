//! MPI-class message passing for async Rust.

mod config;
mod element;
mod error;
pub mod op;
mod region;

mod topology;
mod wire;

mod link;

mod collective;
mod transport;

mod bootstrap;
mod launch;
mod sim;

pub use collective::Algorithm;
pub use config::Transport;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use topology::Group;
