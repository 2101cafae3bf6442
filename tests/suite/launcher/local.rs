//! One host, with shell scripts as the ranks.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::rig::{Rig, UNISONO};

/// A wrapper script whose child would outlive it.
const WRAPPED_SLEEP: &str = "sleep 300 & echo $!; wait";

#[test]
fn ranks_get_their_place_and_a_secret_of_the_jobs_own() {
    let rig = Rig::new();
    let place = "echo $r/$UNISONO_SIZE $UNISONO_TRANSPORT $UNISONO_VIRTUAL_HOSTS $UNISONO_RANKS";
    let mut command = rig.script("-n 2 --transport QUIC --virtual-hosts 2", place);
    assert_eq!(rig.run(command.env("UNISONO_RANKS", "9")).lines(), ["0/2 quic 2", "1/2 quic 2"]);

    let job = || rig.run(&mut rig.script("-n 2", "echo $UNISONO_SECRET$UNISONO_COORDINATOR"));
    let (first, second) = (job(), job());
    assert_eq!(first.lines()[0], first.lines()[1]);
    let [one, other] = [&first, &second].map(|job| job.lines()[0].split_once('@').unwrap());
    assert!(one.0.len() == 64 && one.0 != other.0 && one.1 != other.1);
}

#[test]
fn flags_end_where_the_program_begins() {
    let rig = Rig::new();
    for flags in ["-np 1", "--np 1", "-n1 --", "-x A=b -host localhost -np 1"] {
        let ended = rig.run(&mut rig.unisono(&format!("run {flags} echo a -np 4 --label --help")));
        assert_eq!(ended.lines(), ["a -np 4 --label --help"]);
    }
    assert_eq!(rig.run(&mut rig.unisono("run -n 1 printf --help")).err, "");
    assert_eq!(rig.run(&mut rig.unisono("run -n 1 echo -l -- x")).lines(), ["-l -- x"]);
}

#[test]
fn bad_settings_are_named() {
    let rig = Rig::new();
    for (flags, named) in [
        ("-n 0", "1 or more"),
        ("-n 99999999999", "a job has 1 to"),
        ("--timeout soon", "--timeout"),
        ("--transport rdma", "auto, shm, quic or tcp"),
        ("--hosts a:many", "\"many\" is not a number of slots"),
        ("--hostfile missing.txt", "missing.txt"),
        ("-x NEVER_SET", "NEVER_SET"),
        ("-x UNISONO_RANKS=2", "UNISONO_RANKS"),
        ("--trace no/such/trace.json", "no/such/trace.json"),
    ] {
        let ended = rig.run(&mut rig.script(flags, "echo started"));
        assert!(
            ended.status == Some(2) && ended.err.contains(named) && ended.out.is_empty(),
            "{ended:?}"
        );
    }
}

#[test]
fn a_bad_variable_starts_nothing() {
    let rig = Rig::new();
    let refused = |command: &mut Command, name| {
        let ended = rig.run(command);
        ended.failed(2, name);
        assert_eq!(ended.out + &rig.read("logins"), "");
    };
    for name in [
        "UNISONO_ADDRESS",
        "UNISONO_ALGORITHM",
        "UNISONO_ON_FAILURE",
        "UNISONO_PEER_TIMEOUT",
        "UNISONO_PROGRESS_CORES",
        "UNISONO_PROGRESS_THREADS",
        "UNISONO_SIGUSR1",
        "UNISONO_SINGLE_COPY",
        "UNISONO_STALL_WARNING",
        "UNISONO_STARTUP_TIMEOUT",
        "UNISONO_TRANSPORT",
        "UNISONO_VIRTUAL_HOSTS",
    ] {
        refused(rig.script("--hosts localhost,a", "echo started").env(name, "?"), name);
        refused(&mut rig.script(&format!("-x {name}=?"), "echo started"), name);
    }
    let coordinator = "UNISONO_COORDINATOR";
    refused(rig.script("--hosts a,b", "echo started").env(coordinator, "a:port"), coordinator);
    refused(&mut rig.script("--transport shm --virtual-hosts 2", "echo started"), "cannot join");

    let mut overridden = rig.script("-n 1 --transport shm", "echo started");
    assert_eq!(rig.run(overridden.env("UNISONO_TRANSPORT", "?")).lines(), ["started"]);
    let mut elsewhere = rig.script("--hosts a", "echo started");
    assert_eq!(rig.run(elsewhere.env("UNISONO_ADDRESS", "only-there")).lines(), ["started"]);
}

#[test]
fn a_program_that_cannot_run_is_named() {
    let rig = Rig::new();
    rig.run(&mut rig.unisono("run -n 3 no-such-program")).failed(127, "cannot run no-such-program");
    fs::write(rig.path("notes"), "").unwrap();
    rig.run(&mut rig.unisono("run -n 3 notes")).failed(127, "write ./notes");
    rig.run(&mut rig.unisono("run -n 3 ./notes")).failed(126, "./notes: Permission denied");
}

#[test]
fn lines_stay_whole_and_carry_their_rank() {
    let rig = Rig::new();
    let script = "for i in 1 2 3; do printf $r; sleep 0.02; printf %0100000d 0; echo $r; done
                  printf end$r >&2";
    let ended = rig.run(&mut rig.script("-n 4 --label", script));
    let line = |rank| format!("[{rank}] {rank}{}{rank}", "0".repeat(100_000));
    assert!(ended.lines() == (0..12).map(|index| line(index / 3)).collect::<Vec<_>>());
    let errors: BTreeSet<_> = ended.err.lines().collect();
    assert_eq!(errors, ["[0] end0", "[1] end1", "[2] end2", "[3] end3"].into());
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "needs /dev/full")]
fn a_closed_or_full_output_ends_the_job() {
    let rig = Rig::new();
    let mut job = rig.start(rig.unisono("run -n 2 yes").stdout(Stdio::piped()));
    job.child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    job.wait().failed(141, "Broken pipe");
    let full = File::create("/dev/full").unwrap();
    rig.run(rig.script("-n 1", "echo").stdout(full)).failed(1, "No space left");
}

#[test]
fn a_reader_that_has_stopped_does_not_keep_ranks_alive() {
    let rig = Rig::new();
    let mut command = rig.script("-n 1", "echo $$ >out; exec yes");
    let job = rig.start(command.stdout(Stdio::piped()));
    let pids = rig.pids(1);
    job.signal(Signal::TERM);
    rig.until_gone(&pids);
}

#[test]
#[cfg_attr(unisono_portable, ignore = "nothing is bound to cores")]
fn ranks_get_disjoint_cores_when_they_fit() {
    let rig = Rig::new();
    let cores = crate::gauges::allowed_cores().len();
    let shares = |flags: String| {
        let ended = rig.run(&mut rig.script(&flags, "grep Cpus_allowed_list /proc/self/status"));
        ended
            .lines()
            .into_iter()
            .map(|line| line.replace("Cpus_allowed_list:\t", ""))
            .collect::<BTreeSet<_>>()
    };
    let bound = shares(format!("-n {cores}"));
    assert!(
        bound.len() == cores && bound.iter().all(|share| share.parse::<usize>().is_ok()),
        "{bound:?}"
    );
    let all = shares("-n 1 --bind none".into());
    assert_eq!(shares(format!("-n {cores} --bind none")), all);
    assert_eq!(shares(format!("-n {}", cores + 1)), all);
}

#[test]
fn many_ranks_start_under_the_usual_descriptor_limit_and_keep_it() {
    let rig = Rig::new();
    let script = r#"ulimit -Sn 1024; exec "$0" run -n 300 sh -c 'ulimit -Sn'"#;
    assert_eq!(rig.run(rig.command("sh").args(["-c", script, UNISONO])).lines(), ["1024"; 300]);
}

#[test]
fn a_failure_ends_even_ranks_that_ignore_sigterm() {
    let rig = Rig::new();
    let script = format!(
        "if [ $r = 1 ]; then until [ -e go ]; do sleep 0.01; done; echo why >&2; exit 7; fi
         trap '' TERM; {WRAPPED_SLEEP}"
    );
    let job = rig.start(&mut rig.script("-n 3", &script));
    let pids = rig.pids(2);
    fs::write(rig.path("go"), "").unwrap();
    let ended = job.wait();
    assert_eq!(
        (ended.status, &ended.err[..]),
        (Some(7), "why\nunisono: rank 1 exited with status 7\n")
    );
    rig.until_gone(&pids);
}

#[test]
fn survivors_run_on_when_asked_to() {
    let rig = Rig::new();
    let script = |fate| {
        format!(
            "[ $r = 0 ] && {fate}; until grep -q 'rank 0' err; do sleep 0.01; done; sleep 1; echo $r"
        )
    };
    let ended = rig.run(&mut rig.script("-n 3 --on-failure continue", &script("kill -9 $$")));
    assert_eq!(ended.lines(), ["1", "2"]);
    assert_eq!(ended.err, "unisono: rank 0 was killed by signal 9 (SIGKILL)\n");

    let ended =
        rig.run(rig.script("-n 2", &script("exit 3")).env("UNISONO_ON_FAILURE", "continue"));
    ended.failed(3, "rank 0 exited with status 3");
    assert_eq!(ended.out, "1\n");
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    for flags in ["-n 3", "--hosts a:2,b"] {
        let rig = Rig::new();
        let job = rig.start(&mut rig.script(flags, WRAPPED_SLEEP));
        let pids = rig.pids(3);
        job.signal(Signal::KILL);
        rig.until_gone(&pids);
    }
}

#[test]
fn what_a_rank_leaves_in_the_background_ends_with_the_job() {
    let rig = Rig::new();
    assert_eq!(rig.run(&mut rig.script("-n 2", "sleep 300 & echo $!")).lines().len(), 2);
    rig.until_gone(&rig.pids(2));
}

#[test]
fn a_timeout_names_the_ranks_that_do_not_answer() {
    let rig = Rig::new();
    let ended = rig.run(&mut rig.unisono("run -n 3 --timeout 100ms sleep 300"));
    ended.failed(124, "timed out after 100ms");
    assert!(ended.err.contains("no answer from ranks 0-2"), "{}", ended.err);
}
