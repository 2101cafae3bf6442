//! MPI-class message passing for async Rust.
//!
//! One program runs as many processes, its *ranks*. Each joins the job with [`init`], and then talks
//! to the others through a [`Communicator`]. Every operation starts when it is called, and returns a
//! [`Request`] that advances whether or not it is polled.
//!
//! ```
//! use unisono::op::Sum;
//!
//! #[tokio::main]
//! async fn main() -> unisono::Result<()> {
//!     let world = unisono::init().await?;
//!     let total = world.iallreduce(vec![1.0f64; 32], Sum); // running from this line on
//!     // ... compute ...
//!     assert_eq!(total.await?[0], world.size() as f64);
//!     world.finalize().await
//! }
//! ```
//!
//! Run it on four ranks with `UNISONO_RANKS=4 cargo run`, or under a launcher. Tests use [`local`].
//! The book, in the crate's `book` folder, has the tutorials and the reference.

mod config;
mod element;
mod error;
pub mod op;
mod region;
#[cfg(any(feature = "abi", feature = "ndarray"))]
mod strided;
mod sys;

mod buffer;
mod topology;
mod wire;

mod link;

mod collective;
mod protocol;
mod transport;

mod actor;
mod diagnostics;
mod failure;
mod runtime;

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

pub use buffer::{Buffer, Data, DataMut, IntoElements, Operand, Tensor};
#[cfg(feature = "cli")]
pub use cli::command_line;
pub use collective::{Algorithm, cost};
pub use comm::{
    Any, Borrowed, Buckets, Cart, Communicator, Counters, Diagnosis, Failures, Graph, Incoming,
    IntoParts, Message, Outgoing, Parts, Reply, Request, Requests, Route, Source, Status, Tag,
};
#[cfg(feature = "ndarray")]
pub use comm::{Halo, IntoView, Stencil};
pub use config::Transport;
pub use element::Element;
pub use error::{Error, ErrorKind, Result};
pub use launch::OnFailure;
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use topology::{Group, dims_create};
pub use window::{Atomic, AtomicOperator, Window, WindowLock};
pub use world::{BoxError, Builder, World, init, local};
pub use {bytemuck, bytes, half, num_complex};

/// Has `cargo test` run the Rust in the README and the book.
#[cfg(doctest)]
mod book {
    macro_rules! pages {
        ($($name:ident $path:literal)*) => {$(
            #[doc = include_str!(concat!("../", $path, ".md"))]
            mod $name {}
        )*};
    }

    pages! {
        readme "README"
        first_program "book/src/tutorials/first-program"
        messages "book/src/tutorials/messages"
        collectives "book/src/tutorials/collectives"
        overlap "book/src/tutorials/overlap"
        threads "book/src/tutorials/threads"
        grids "book/src/tutorials/grids"
        arrays "book/src/tutorials/arrays"
        irregular "book/src/tutorials/irregular"
        sums "book/src/tutorials/sums"
        library "book/src/tutorials/library"
        windows "book/src/tutorials/windows"
        failures "book/src/tutorials/failures"
        testing "book/src/tutorials/testing"
        embedding "book/src/tutorials/embedding"
        elastic "book/src/tutorials/elastic"
        cluster "book/src/tutorials/cluster"
        algorithms "book/src/reference/algorithms"
        errors "book/src/reference/errors"
    }
}
