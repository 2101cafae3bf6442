//! Tests across real processes. They share one binary, because linking is slow.

#[cfg(feature = "cli")]
mod launcher;

mod bootstrap;
mod collectives;
mod job;
