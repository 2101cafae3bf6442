//! Ranks that call `init`, and so hold a tether. They are this binary, running [`rank`].

use std::process::{Command, exit};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, getpid, kill_process};
use unisono::op::Sum;
use unisono::{Builder, OnFailure, World};

use super::check::TWO_HOSTS;
use super::rig::{Rig, UNISONO};

const RANK: [&str; 5] = ["--exact", "launcher::ranks::rank", "--ignored", "--nocapture", "--quiet"];
const PLACEMENTS: [&str; 3] = ["-n 3", "-n 3 --transport quic", TWO_HOSTS];

#[test]
#[ignore = "a rank of the other tests"]
fn rank() -> unisono::Result<()> {
    let scene = env::var("SCENE").unwrap_or("sum".into());
    if scene == "absent" && env::var("UNISONO_RANK").unwrap() == "1" {
        exit(0);
    }
    let policy = if scene == "survivors" { OnFailure::Continue } else { OnFailure::Abort };
    let world = Builder::new().on_failure(policy).init().wait()?;
    if scene == "survivors" {
        return survive(world);
    }
    let sum = world.iallreduce(world.rank(), Sum).wait()?;
    assert_eq!(sum, world.size() * (world.size() - 1) / 2);
    match (&scene[..], world.rank()) {
        ("slow error", 1) => {
            drop(world);
            // Well past the time that ranks get merely to finish printing.
            thread::sleep(Duration::from_secs(1));
            eprintln!("the real cause");
            exit(3);
        }
        ("exit", 1) => exit(0),
        ("return", 1) => return Ok(()),
        ("late failure", rank) => {
            finish(world)?;
            thread::sleep(Duration::from_millis(100) * rank as u32);
            exit(if rank == 2 { 5 } else { 0 });
        }
        ("parent", 1) => {
            let mut child = Command::new(env::current_exe().unwrap());
            child.args(RANK).env("SCENE", "sum");
            assert!(!child.status().unwrap().success());
            assert!(child.env("UNISONO_RANKS", "3").status().unwrap().success());
        }
        ("stuck", 1) => idle(),
        ("stuck", _) => {
            let barrier = world.barrier();
            println!("{}", std::process::id());
            barrier.wait()?;
        }
        _ => {}
    }
    finish(world)
}

fn finish(world: World) -> unisono::Result<()> {
    world.barrier().wait()?;
    println!("rank {} is done", world.rank());
    world.finalize().wait()
}

fn survive(world: World) -> unisono::Result<()> {
    let met = world.barrier().wait();
    if world.rank() == 1 {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    assert!(met.and_then(|()| world.barrier().wait()).is_err());
    world.finalize().wait()
}

fn idle() {
    println!("{}", std::process::id());
    thread::sleep(Duration::from_secs(300));
}

/// `words` may end in a wrapper.
fn job(rig: &Rig, scene: &str, words: &str) -> Command {
    let mut command = rig.unisono(&format!("run -x SCENE {words}"));
    command.arg(env::current_exe().unwrap()).args(RANK).env("SCENE", scene);
    command
}

fn done(out: &str) -> usize {
    out.matches(" is done").count()
}

#[test]
fn a_job_of_128_ranks_runs_under_the_usual_descriptor_limit() {
    let rig = Rig::new();
    let mut command = rig.command("sh");
    command.args(["-c", r#"ulimit -Sn 1024; exec "$@""#, "sh", UNISONO, "run", "-n", "128"]);
    let ended = rig.run(command.arg(env::current_exe().unwrap()).args(RANK));
    assert_eq!((ended.status, done(&ended.out)), (Some(0), 128), "{}", ended.err);
}

#[test]
fn a_program_launches_itself() {
    let rig = Rig::new();
    let launch = |scene| {
        let mut command = rig.command(env::current_exe().unwrap());
        rig.run(command.args(RANK).env("UNISONO_RANKS", "3").env("SCENE", scene))
    };
    let ended = launch("sum");
    assert_eq!((ended.status, done(&ended.out)), (Some(0), 3), "{}", ended.err);
    launch("slow error").failed(3, "rank 1 exited with status 3");
}

#[test]
fn the_rank_that_left_first_is_named_though_it_exits_last() {
    let rig = Rig::new();
    for placement in PLACEMENTS {
        let ended = rig.run(&mut job(&rig, "slow error", placement));
        ended.failed(3, "unisono: rank 1 ");
        assert!(ended.err.contains("the real cause"), "{}", ended.err);
    }
}

#[test]
fn a_rank_that_quits_with_status_0_is_named_before_those_that_miss_it() {
    let rig = Rig::new();
    for placement in PLACEMENTS {
        for scene in ["exit", "return"] {
            let ended = rig.run(&mut job(&rig, scene, placement));
            ended.failed(101, "unisono: rank 1 ");
            ended.failed(101, "exited with status 0 without calling finalize, and then rank ");
        }
    }
    let ended = rig.run(&mut job(&rig, "late failure", "-n 3"));
    ended.failed(5, "unisono: rank 2 exited with status 5");
}

#[test]
fn the_programs_policy_holds_unless_the_user_chose_one() {
    let rig = Rig::new();
    for placement in ["-n 3", TWO_HOSTS] {
        let ended = rig.run(&mut job(&rig, "survivors", placement));
        assert_eq!(ended.status, Some(0), "{ended:?}");
    }
    let killed = "rank 1 was killed by signal 9";
    rig.run(&mut job(&rig, "survivors", "-n 3 --on-failure abort")).failed(137, killed);
    rig.run(job(&rig, "survivors", "-n 3").env("UNISONO_ON_FAILURE", "abort")).failed(137, killed);
}

#[test]
fn a_ranks_subprocess_is_refused_its_seat_but_can_run_a_job_of_its_own() {
    let rig = Rig::new();
    let ended = rig.run(&mut job(&rig, "parent", "-n 3"));
    assert_eq!((ended.status, done(&ended.out)), (Some(0), 6), "{}", ended.err);
    assert!(ended.err.contains("was started by rank 1"), "{}", ended.err);
}

#[test]
fn a_script_runs_one_program_after_another_as_the_same_rank() {
    let rig = Rig::new();
    let mut command = rig.script("-n 2", r#""$0" "$@" && "$0" "$@""#);
    let ended = rig.run(command.arg(env::current_exe().unwrap()).args(RANK));
    assert_eq!((ended.status, done(&ended.out)), (Some(0), 4), "{}", ended.err);
}

#[test]
fn a_program_that_launches_itself_forwards_signals() {
    for (signal, name) in [(Signal::USR1, "SIGUSR1"), (Signal::USR2, "SIGUSR2")] {
        let rig = Rig::new();
        let mut command = rig.command(env::current_exe().unwrap());
        command.args(RANK).env("UNISONO_RANKS", "3").env("UNISONO_SIGUSR1", "forward");
        let job = rig.start(command.env("SCENE", "stuck"));
        rig.pids(3);
        job.signal(signal);
        let number = signal.as_raw();
        job.wait().failed(128 + number, &format!("was killed by signal {number} ({name})"));
    }
}

#[test]
fn a_program_launches_itself_from_an_interactive_shell_of_slurm() {
    let rig = Rig::new();
    for (shell, value) in [("SLURM_PTY_PORT", "40000"), ("SLURM_STEP_ID", "-6")] {
        let mut command = rig.command(env::current_exe().unwrap());
        command.args(RANK).env("UNISONO_RANKS", "3").env(shell, value);
        command.envs([("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1"), ("PMIX_RANK", "0")]);
        let ended = rig.run(&mut command);
        assert_eq!((ended.status, done(&ended.out)), (Some(0), 3), "{}", ended.err);
    }
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn a_killed_rank_is_named_rather_than_those_that_miss_it() {
    let rig = Rig::new();
    let job = rig.start(&mut job(&rig, "stuck", "-n 3"));
    let pids = rig.pids(3);
    let is_rank_2 = |pid: &&Pid| {
        let variables = fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero())).unwrap();
        variables.split(|&byte| byte == 0).any(|variable| variable == b"UNISONO_RANK=2")
    };
    kill_process(*pids.iter().find(is_rank_2).unwrap(), Signal::KILL).unwrap();
    job.wait().failed(137, "rank 2 was killed by signal 9");
    rig.until_gone(&pids);
}

#[test]
fn nobody_waits_for_a_rank_that_has_exited() {
    let rig = Rig::new();
    for flags in ["-n 3", "-n 3 --on-failure continue", TWO_HOSTS] {
        let ended = rig.run(&mut job(&rig, "absent", flags));
        ended.failed(1, "exited with status 0 before all ranks had met");
    }
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "needs setsid")]
fn ranks_in_a_session_of_their_own_still_die_with_the_launcher() {
    for placement in ["-n 3", TWO_HOSTS] {
        let rig = Rig::new();
        let job = rig.start(&mut job(&rig, "stuck", &format!("{placement} setsid --fork --wait")));
        let pids = rig.pids(3);
        job.signal(Signal::KILL);
        rig.until_gone(&pids);
    }
}

#[test]
fn a_signal_asks_every_rank_and_the_job_runs_on() {
    for (placement, signal) in [("-n 3", Signal::USR1), (TWO_HOSTS, Signal::QUIT)] {
        let rig = Rig::new();
        let job = rig.start(&mut job(&rig, "stuck", placement));
        rig.pids(3);
        // On a loaded machine a rank may miss one round.
        rig.until("every rank has answered", || {
            job.press(signal);
            let findings = rig.read("err");
            (0..3).all(|rank| findings.contains(&format!("\n  rank {rank}"))).then_some(())
        });
        job.signal(Signal::TERM);
        job.wait().died(Signal::TERM, "SIGTERM");
    }
}
