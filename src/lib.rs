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
#[cfg(test)]
mod sim;

#[cfg(feature = "cli")]
mod cli;

#[cfg(feature = "cli")]
pub use cli::command_line;
pub use collective::{Algorithm, cost};
pub use config::Transport;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use launch::OnFailure;
pub use topology::Group;
