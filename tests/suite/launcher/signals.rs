//! Signals to the launcher, and the dispositions that it inherits.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, mem, ptr};

use rustix::process::{Pid, Signal};

use super::rig::{Rig, inherit, state};

const PLACEMENTS: [&str; 2] = ["-n 2", "--hosts a,b"];
const UNTIL_GO: &str = "echo $$; until [ -e go ]; do sleep 0.02; done";

#[test]
fn ctrl_c_reaches_each_rank_once_and_a_second_kills() {
    for flags in ["-n 2", "--hosts a,b"] {
        let rig = Rig::new();
        let script = "trap 'echo caught' INT; echo $$; while :; do sleep 0.05; done";
        let job = rig.start(&mut rig.script(flags, script));
        let pids = rig.pids(2);
        job.press(Signal::INT);
        let caught = || rig.read("out").matches("caught").count();
        rig.until("both have caught it", || (caught() >= 2).then_some(()));
        job.press(Signal::INT);
        job.wait().died(Signal::INT, "SIGINT");
        assert_eq!(caught(), 2);
        rig.until_gone(&pids);
    }
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn ctrl_z_stops_the_ranks_until_the_launcher_continues() {
    let rig = Rig::new();
    let job = rig.start(&mut rig.script("-n 2", "echo $$; exec sleep 300"));
    let mut pids = rig.pids(2);
    pids.push(job.pid());
    let stopped = |pid: &&Pid| state(**pid) == Some('T');
    job.press(Signal::TSTP);
    rig.until("all have stopped", || (pids.iter().filter(stopped).count() == 3).then_some(()));
    job.press(Signal::CONT);
    rig.until("all run again", || (pids.iter().filter(stopped).count() == 0).then_some(()));
}

#[test]
fn the_launcher_dies_of_the_signal_that_ended_its_job() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let rig = Rig::new();
        let job = rig.start(&mut rig.script("-n 2", UNTIL_GO));
        rig.pids(2);
        job.press(signal);
        job.wait().died(signal, name);

        let job = rig.start(&mut rig.script("-n 2", &format!("trap 'exit 0' {name}; {UNTIL_GO}")));
        rig.pids(2);
        job.press(signal);
        assert_eq!(job.wait().status, Some(0), "ranks that end well make a job that does");
    }
}

#[test]
fn a_rank_that_dies_of_sigint_is_no_ctrl_c() {
    let rig = Rig::new();
    rig.run(&mut rig.script("-n 1", "kill -INT $$")).failed(130, "rank 0 was killed by signal 2");
}

#[test]
fn exits_are_seen_though_sigchld_was_ignored() {
    let rig = Rig::new();
    for (flags, status) in [("-n 2", 0), ("-n 2", 7), ("--hosts a,b", 7), ("--hosts bare", 127)] {
        let mut command = rig.script(flags, &format!("exit {status}"));
        inherit(&mut command, &[Signal::CHILD], libc::SIG_IGN);
        let ended = rig.run(&mut command);
        assert_eq!(ended.status, Some(status), "{ended:?}");
    }
}

#[test]
fn ignored_signals_stay_ignored_in_the_launcher_and_its_ranks() {
    const IGNORED: &[Signal] = &[Signal::HUP, Signal::INT, Signal::TERM, Signal::USR2];
    for flags in PLACEMENTS {
        let rig = Rig::new();
        let script = format!("{UNTIL_GO}; for s in HUP INT TERM USR2; do kill -$s $$; done");
        let mut command = rig.script(flags, &script);
        inherit(&mut command, IGNORED, libc::SIG_IGN);
        let job = rig.start(&mut command);
        rig.pids(2);
        IGNORED.iter().for_each(|&signal| job.press(signal));
        fs::write(rig.path("go"), "").unwrap();
        let ended = job.wait();
        assert_eq!((ended.status, &ended.err[..]), (Some(0), ""));
    }
}

#[test]
fn blocked_signals_still_end_a_job() {
    let rig = Rig::new();
    let mut command = rig.unisono("run -n 2 sh -c");
    block_all_signals(command.arg("echo $$; exec sleep 300"));
    let job = rig.start(&mut command);
    rig.pids(2);
    job.signal(Signal::TERM);
    job.wait().died(Signal::TERM, "SIGTERM");
}

fn block_all_signals(command: &mut Command) {
    // SAFETY: both calls are async-signal-safe, and zeros are a valid set.
    unsafe {
        command.pre_exec(|| {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::sigprocmask(libc::SIG_BLOCK, &all, ptr::null_mut());
            Ok(())
        });
    }
}

#[test]
fn signals_for_checkpoints_reach_each_rank_once_and_the_job_runs_on() {
    for placement in PLACEMENTS {
        for (flags, signal, name) in [
            ("", Signal::USR2, "USR2"),
            ("--sigusr1 forward", Signal::USR1, "USR1"),
            ("-x UNISONO_SIGUSR1=forward", Signal::USR1, "USR1"),
        ] {
            let rig = Rig::new();
            let script = format!("trap 'echo saved' {name}; {UNTIL_GO}");
            let job = rig.start(&mut rig.script(&format!("{placement} {flags}"), &script));
            rig.pids(2);
            job.press(signal);
            let saved = || rig.read("out").matches("saved").count();
            rig.until("both have saved", || (saved() >= 2).then_some(()));
            fs::write(rig.path("go"), "").unwrap();
            assert_eq!((job.wait().status, saved()), (Some(0), 2));
        }
    }
}
