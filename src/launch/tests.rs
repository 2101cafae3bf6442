//! Whole jobs whose ranks use the tether directly, so that they can say exactly what a test needs.

use std::io::Write;
use std::process::{Command, Output, exit};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, thread};

use super::*;
use crate::diagnostics::RankStatus;
use crate::wire::VERSION;

const WATCHDOG: Duration = Duration::from_secs(100);

struct Idle;

impl tether::Rank for Idle {
    fn status(&self) -> RankStatus {
        RankStatus::default()
    }

    fn note_death(&self, _: crate::topology::Incarnation) {}
}
const TRACE_FILE: &str = "LAUNCH_TEST_TRACE";

/// Runs the calling test again as a launcher, which runs it again as three ranks that `play`.
fn job(play: fn(usize)) -> (Output, serde_json::Value) {
    if let Ok(rank) = env::var("UNISONO_RANK") {
        tether::arrive(Policy::default());
        play(rank.parse().unwrap());
        exit(0);
    }
    if let Some(trace) = env::var_os(TRACE_FILE) {
        let arguments = env::args_os().skip(1).collect();
        let mut job = Job::new(Program::Own, arguments, Placement::local(3).unwrap());
        job.on_failure = Some(OnFailure::Continue);
        job.timeout = Some(WATCHDOG);
        job.trace = Some(trace.into());
        exit(supervisor::run(&job).unwrap());
    }
    let trace = tempfile::NamedTempFile::new().unwrap();
    let mut launcher = Command::new(env::current_exe().unwrap());
    launcher.args([thread::current().name().unwrap(), "--exact", "--nocapture"]);
    let output = launcher.env(TRACE_FILE, trace.path()).output().unwrap();
    (output, serde_json::from_slice(&fs::read(trace.path()).unwrap()).unwrap())
}

#[test]
fn abort_ends_a_job_that_would_otherwise_continue() {
    let (output, _) = job(|rank| {
        tether::attach(Arc::new(Idle));
        if rank == 1 {
            tether::abort(42);
            exit(42);
        }
        thread::sleep(2 * WATCHDOG);
    });
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "unisono: rank 1 aborted the job with code 42\n"
    );
    assert_eq!(output.status.code(), Some(42));
}

#[test]
fn events_handed_over_just_before_exit_are_all_in_the_timeline() {
    let (output, trace) = job(|rank| {
        assert_eq!(env::var("UNISONO_INTERNAL_TRACE").unwrap(), "1");
        tether::attach(Arc::new(Idle));
        tether::trace(&vec![
            TraceEvent { name: format!("of {rank}"), ..TraceEvent::default() };
            2500
        ]);
    });
    assert!(output.status.success(), "{output:?}");
    for rank in 0..3 {
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let own = events
            .filter(|event| event["name"] == format!("of {rank}") && event["pid"] == rank + 1);
        assert_eq!(own.count(), 2500);
    }
}

#[test]
fn a_rank_of_another_version_ends_the_job_and_both_are_named() {
    const OTHER: u32 = VERSION + 1;
    let (output, _) = job(|rank| {
        if rank == 1 {
            let name = env::var("UNISONO_INTERNAL_TETHER").unwrap();
            let hello = message::encode(&message::Hello { version: OTHER, rank }).unwrap();
            crate::sys::socket::stream_to(&name).unwrap().write_all(&hello).unwrap();
        }
        thread::sleep(2 * WATCHDOG);
    });
    let cause = format!("rank 1 speaks wire version {OTHER} and this launcher version {VERSION}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(&cause), "{output:?}");
    assert_eq!(output.status.code(), Some(1));
}
