//! Promise 8: no file, segment or process outlives a job, even after `kill -9`.

use std::time::{Duration, Instant};
use std::{env, fs, process};

use rustix::process::{Signal, getpid, getppid, kill_process};
use unisono::op::Sum;
use unisono::{Buffer, World};

use super::{Board, end};
use crate::job::{Job, Outcome, Runtime, Wiring};

const RANKS: usize = 3;
const ENDING: &str = "SUITE_ENDING";

/// What has no name in a file system goes with the last process that holds it.
fn assert_nothing_is_named() -> Outcome {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
    assert!(!shared.is_empty() && shared.iter().all(|line| line.ends_with("(deleted)")), "{maps}");
    let sockets = fs::read_to_string("/proc/self/net/unix")?;
    for descriptor in fs::read_dir("/proc/self/fd")? {
        let Ok(target) = fs::read_link(descriptor?.path()) else { continue };
        let target = target.to_string_lossy();
        assert!(!target.starts_with("/dev/shm") || target.ends_with("(deleted)"), "{target}");
        if let Some(inode) = target.strip_prefix("socket:[")
            && !cfg!(unisono_portable)
        {
            let with_path = format!(" {} /", inode.trim_end_matches(']'));
            assert!(!sockets.contains(&with_path), "{target} has a path");
        }
    }
    Ok(())
}

async fn work_and_end(world: World, board: &Board) -> Outcome {
    fs::write(board.path().join(world.rank().to_string()), process::id().to_string())?;
    end(world.iallreduce(Buffer::<u64>::zeroed(10_000), Sum)).await?;
    assert_nothing_is_named()?;
    end(world.barrier()).await?;
    let victim = match &*env::var(ENDING)? {
        "finalize" => return Ok(end(world.finalize()).await?),
        "kill a rank" => getpid(),
        _ => getppid().ok_or("a rank has a supervisor")?,
    };
    if world.rank() == 1 {
        board.post("killed");
        kill_process(victim, Signal::KILL)?;
    }
    // Ranks that are not in the library must go too.
    std::thread::sleep(Duration::from_secs(600));
    Ok(())
}

fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "reads /proc")]
fn nothing_outlives_a_job() {
    for ending in ["finalize", "kill a rank", "kill the supervisor"] {
        for (runtime, wiring) in Runtime::ALL.into_iter().zip(Wiring::ALL) {
            let board = Board::open();
            let home = board.path().join("home");
            fs::create_dir_all(&home).unwrap();
            let mut job = Job::new(RANKS).runtime(runtime).wiring(wiring).env(ENDING, ending);
            for variable in ["HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME"] {
                job = job.env(variable, home.display());
            }
            let finished =
                board.share_with(job).try_run(async |world| work_and_end(world, &board).await);
            assert!(finished.status.success() != board.has("killed"), "{ending}: {finished:?}");

            let deadline = Instant::now() + Duration::from_secs(60);
            for rank in 0..RANKS {
                let pid = fs::read_to_string(board.path().join(rank.to_string())).unwrap();
                Board::wait_until(|| !is_running(&pid) || Instant::now() > deadline);
                assert!(!is_running(&pid), "{ending}: rank {rank} lives on");
            }
            assert_eq!(fs::read_dir(&home).unwrap().count(), 0, "{ending}");
        }
    }
}
