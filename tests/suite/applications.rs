//! The example applications. Each checks itself against a serial computation.

use crate::job::{Job, Wiring};

fn passes(name: &str, arguments: &[&str]) {
    for (ranks, wiring) in [(1, Wiring::Shm), (4, Wiring::Shm), (6, Wiring::Mixed)] {
        Job::new(ranks).wiring(wiring).example(name, arguments).assert_ok();
    }
}

#[test]
fn pipelined_cg() {
    passes("pipelined_cg", &["--side", "20"]);
}

#[test]
fn heat() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("heat.pgm");
    passes("heat", &["--side", "25", "--steps", "12", "--picture", path.to_str().unwrap()]);
    let picture = std::fs::read(path).unwrap();
    let greys = picture.strip_prefix(b"P5 25 25 255\n").unwrap();
    assert_eq!((greys.len(), greys[24]), (25 * 25, 0));
    assert!(greys[12 * 25 + 8] > 200);
}

#[test]
fn train() {
    passes("train", &["--width", "16", "--steps", "6"]);
    passes("train", &["--width", "16", "--steps", "6", "--bf16"]);
}

#[test]
fn stencil() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("cube.npy");
    let checksums = [1, 4, 9].map(|ranks| {
        let flags = ["--side", "11", "--steps", "8", "--checkpoint", path.to_str().unwrap()];
        let finished = Job::new(ranks).wiring(Wiring::Mixed).example("stencil", &flags);
        finished.assert_ok();
        assert!(finished.stdout.contains("the same bits"), "{finished:?}");
        finished.stdout.split(" in ").next().unwrap().to_owned()
    });
    assert!(checksums.iter().all(|it| *it == checksums[0]), "{checksums:?}");
}

#[test]
fn graph_search() {
    passes("graph_search", &["--scale", "10", "--searches", "3"]);
}

#[test]
fn sample_sort() {
    for keys in ["0", "3", "5000"] {
        passes("sample_sort", &["--keys", keys]);
    }
}

#[test]
fn work_queue() {
    Job::new(2).example("work_queue", &[]).assert_ok();
    let finished = Job::new(4).example("work_queue", &[]);
    finished.assert_ok();
    assert!(finished.stdout.contains("worker 3 died"), "{finished:?}");
}

#[test]
fn service() {
    let finished = Job::new(3).example("service", &["--listen", "127.0.0.1:0", "--drill", "300"]);
    finished.assert_ok();
    assert!(finished.stdout.contains("300 answers were right, from a job of 4"), "{finished:?}");
    assert!(finished.stderr.contains("is started again (2 of"), "{finished:?}");
}
