//! Tests across real processes. They share one binary, because linking is slow.

#[cfg(feature = "cli")]
mod data_plane;
mod diagnosis;
#[cfg(feature = "cli")]
mod launcher;

mod applications;
mod arguments;
mod arrays;
mod bad_input;
mod bootstrap;
mod buckets;
mod calls;
mod chaos;
mod checkpoints;
mod collectives;
mod conformance;
mod differential;
mod elastic;
mod elements;
mod embedding;
mod exact_sums;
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
mod shuffles;
mod topologies;
mod windows;
