//! The examples that show the core: each checks itself, on few ranks and on many.

use crate::job::Job;

const SIZES: [usize; 5] = [1, 2, 3, 8, 32];

#[test]
fn chunked_allreduce() {
    for ranks in SIZES {
        Job::new(ranks).example("chunked_allreduce", &[]).assert_ok();
    }
}

#[test]
fn threaded_allreduce() {
    for (ranks, threads) in SIZES.into_iter().zip([1, 10, 4, 3, 2]) {
        let finished = Job::new(ranks).example("threaded_allreduce", &[&threads.to_string()]);
        finished.assert_ok();
        assert_eq!(finished.stdout.matches("a mean of").count(), threads);
    }
}

#[test]
fn a_bad_number_of_threads_aborts_the_job() {
    for arguments in [&["0"][..], &["11"], &["-1"], &["many"], &[], &["1", "2"]] {
        let finished = Job::new(3).example("threaded_allreduce", arguments);
        assert_eq!(finished.status.code(), Some(2), "{finished:?}");
        assert_eq!(finished.stderr.matches("1 to 10").count(), 1, "{finished:?}");
        assert_eq!(finished.stdout, "");
    }
}

#[test]
fn overlap() {
    for ranks in SIZES {
        // With no flags it adds a large case, which is too slow for a debug build.
        let flags: &[_] = match ranks {
            ..=2 => &["--trials=100"],
            _ => &["--trials", "3", "--size", "3000", "--work", "100", "--busy", "2"],
        };
        let finished = Job::new(ranks).example("overlap", flags);
        finished.assert_ok();
        for line in ["sum overlapped with work", "timer resolution", "communication hidden"] {
            assert!(finished.stdout.contains(line), "{}", finished.stdout);
        }
    }
}

#[test]
fn overlap_refuses_no_trials() {
    let finished = Job::new(2).example("overlap", &["--trials", "0"]);
    assert!(!finished.status.success() && finished.stderr.contains("--trials"), "{finished:?}");
}

#[test]
fn workloads() {
    let workloads = ["barrier", "allreduce:256", "allreduce:65536"];
    for ranks in SIZES {
        Job::new(ranks).example("workloads", &workloads).assert_ok();
    }
    let others = [
        "pingpong:8",
        "stream:512",
        "exchange:8",
        "halo:8192",
        "column:8192",
        "iallreduce:256",
        "bcast:65536",
        "many_comms:4",
        "threads:2",
        "overlap:256",
        "allreduce_slice:256",
    ];
    Job::new(2).env("BUFFERS", "vec").example("workloads", &others).assert_ok();
}
