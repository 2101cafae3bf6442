//! Tests across real processes. They share one binary, because linking is slow.

#[cfg(feature = "cli")]
mod diagnosis;
#[cfg(feature = "cli")]
mod launcher;

mod arguments;
mod bad_input;
mod bootstrap;
mod calls;
mod collectives;
mod conformance;
mod elements;
mod examples;
mod job;
mod limits;
mod messages;
mod objects;
mod programs;
mod promises;
mod quic;
mod slow;
mod topologies;
