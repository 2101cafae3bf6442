//! MPI-class message passing for async Rust.

mod config;
mod element;
mod error;
pub mod op;
mod region;
mod sys;

mod buffer;
mod topology;
mod wire;

mod link;

mod collective;
mod protocol;
mod transport;

mod actor;
mod bootstrap;
mod launch;
#[cfg(test)]
mod sim;

mod comm;

mod window;
mod world;

#[cfg(feature = "abi")]
mod abi;

#[cfg(feature = "cli")]
mod cli;

pub use buffer::{Buffer, Data, DataMut};
#[cfg(feature = "cli")]
pub use cli::command_line;
pub use collective::{Algorithm, cost};
pub use comm::{
    Any, Borrowed, Cart, Communicator, Counters, Graph, Incoming, Message, Parts, Path, Request,
    Source, Status, Tag,
};
pub use config::Transport;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use launch::OnFailure;
pub use topology::{Group, dims_create};
pub use window::{Atomic, AtomicOperator, Window, WindowLock};
pub use world::{BoxError, Builder, World, init, local};
pub use {bytemuck, bytes, half, num_complex};
