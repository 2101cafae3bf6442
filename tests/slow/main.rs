//! Tests that need a release build, minutes or gigabytes: `.ci/run slow`. They have a binary of their
//! own, because the whole suite takes many minutes to optimise.

#[allow(dead_code, reason = "shared with the suite")]
#[path = "../suite/promises/board.rs"]
mod board;
#[allow(dead_code, reason = "shared with the suite")]
#[path = "../suite/gauges.rs"]
mod gauges;
#[allow(dead_code, reason = "shared with the suite")]
#[path = "../suite/job.rs"]
mod job;

mod differential;
mod floods;
mod scale;
