//! Tests across real processes. They share one binary, because linking is slow.

#[cfg(feature = "cli")]
mod data_plane;
mod diagnosis;
#[cfg(feature = "cli")]
mod launcher;

mod applications;
mod arguments;
mod bad_input;
mod bootstrap;
mod calls;
mod chaos;
mod collectives;
mod conformance;
mod differential;
mod elastic;
mod elements;
mod embedding;
mod examples;
mod failures;
mod gauges;
mod job;
mod leaving;
mod limits;
mod messages;
mod mismatch;
mod network;
mod objects;
mod programs;
mod promises;
mod quic;
mod recovery;
mod services;
mod topologies;
mod windows;
