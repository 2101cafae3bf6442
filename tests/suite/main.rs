//! Tests across real processes. They share one binary, because linking is slow.

#[cfg(feature = "cli")]
mod launcher;

mod bad_input;
mod bootstrap;
mod collectives;
mod examples;
mod job;
mod limits;
mod messages;
mod promises;
