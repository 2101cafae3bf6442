//! Ranks are killed, stopped and resumed at seeded moments of a program that checks every result.
//!
//! The peer timeout is short, so across hosts a stopped or merely slow rank is often counted as
//! dead. Every check holds whatever groups come of that.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, process, thread};

use fastrand::Rng;
use unisono::op::Sum;
use unisono::{Buffer, Communicator, Error, ErrorKind, World};

use crate::failures::{die, parameter};
use crate::job::{Finished, Job, Outcome, Wiring};

const SEED: &str = "CHAOS_SEED";
const STEPS: usize = 4;
const PEER_TIMEOUT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Startup,
    Collective,
    Rendezvous,
    Lock,
    Agree,
    Shrink,
    Finalize,
}

#[derive(Clone, Copy, Debug)]
struct Mishap {
    rank: usize,
    phase: Phase,
    /// For the phases that every step has.
    step: usize,
    /// From the start of the phase.
    delay: Duration,
    /// `None` kills.
    stop_for: Option<Duration>,
}

#[derive(Debug)]
struct Plan {
    seed: u64,
    ranks: usize,
    mishaps: Vec<Mishap>,
}

impl Plan {
    fn new(seed: u64) -> Self {
        use Phase::*;
        let mut random = Rng::with_seed(seed);
        let ranks = random.usize(2..=6);
        let mishap = |_| Mishap {
            // Rank 0 leads the agreement, and rank 1 after it.
            rank: random.usize(..ranks).min(random.usize(..ranks)),
            phase: random
                .choice([Startup, Collective, Rendezvous, Lock, Agree, Shrink, Finalize])
                .unwrap(),
            step: random.usize(..STEPS),
            delay: Duration::from_micros(random.u64(..4000) >> random.u8(..6)),
            stop_for: (random.u8(..3) == 0).then(|| PEER_TIMEOUT * 2 / (1 << random.u8(..5))),
        };
        Self { seed, ranks, mishaps: (0..ranks.min(4) - 1).map(mishap).collect() }
    }

    fn kills(&self) -> impl Iterator<Item = &Mishap> {
        self.mishaps.iter().filter(|mishap| mishap.stop_for.is_none())
    }

    /// Sets off the mishaps that this rank has in a phase.
    fn enter(&self, phase: Phase, step: Option<usize>) {
        let rank: usize = parameter("UNISONO_RANK");
        let is_due = |it: &&Mishap| {
            it.rank == rank && it.phase == phase && step.is_none_or(|step| step == it.step)
        };
        for &Mishap { delay, stop_for, .. } in self.mishaps.iter().filter(is_due) {
            thread::spawn(move || {
                thread::sleep(delay);
                stop_for.map_or_else(|| die(), stop);
            });
        }
    }
}

/// Stops this process. A child resumes it, again and again in case the stop came late.
fn stop(time: Duration) {
    let script = format!("while sleep {} && kill -CONT $PPID; do :; done", time.as_secs_f32());
    let mut command = Command::new("sh");
    command.args(["-c", &script]).stdout(Stdio::null()).stderr(Stdio::null());
    let mut waker = command.spawn().unwrap();
    // SAFETY: it takes no pointers.
    unsafe { libc::raise(libc::SIGSTOP) };
    _ = waker.kill().and(waker.wait());
}

/// One step. What a rank puts in depends on the step and on who it is, so stray data shows.
async fn work(plan: &Plan, comm: &Communicator, step: usize) -> Result<(), Error> {
    let (members, rank) = (comm.group().world_ranks().to_vec(), comm.rank());
    let value = |rank: usize| (step as u64 + 1) << (8 * members[rank]);
    let total: u64 = (0..comm.size()).map(value).sum();
    let all_are = |data: &[u64], len, value| data == vec![value; len];

    plan.enter(Phase::Collective, Some(step));
    for len in [1, 2000, 40_000] {
        let mine = vec![value(rank); len];
        let lent = comm.iallreduce(mine.iter().copied().collect::<Buffer<_>>(), Sum);
        let (staged, root) = (comm.iallreduce(mine.clone(), Sum), step % comm.size());
        let spread = comm.ibcast(mine, root);
        assert!(all_are(&lent.await?, len, total) && all_are(&staged.await?, len, total));
        assert!(all_are(&spread.await?, len, value(root)));
    }

    plan.enter(Phase::Rendezvous, Some(step));
    let (next, previous) = ((rank + 1) % comm.size(), (rank + comm.size() - 1) % comm.size());
    let (received, _) = comm.sendrecv(&vec![value(rank); 100_000], next, 0, previous, 0).await?;
    assert!(all_are(&received, 100_000, value(previous)));

    let (window, keeper) = (comm.win_allocate::<u64>(1).await?, step % comm.size());
    plan.enter(Phase::Lock, Some(step));
    for _ in 0..3 {
        let lock = window.lock(keeper).await?;
        let before = window.iget(0, keeper, 0).await?;
        window.put(&[before + value(rank)], keeper, 0).await?;
        lock.unlock().await?;
    }
    comm.barrier().await?;
    assert_eq!(window.iget(0, keeper, 0).await?, 3 * total);
    window.free().await?;
    Ok(())
}

/// Prints what this rank was told by every `agree` and `shrink`, ending with its last group.
async fn program(plan: &Plan, world: World) -> Outcome {
    let mut comm = Communicator::clone(&world);
    let (mut step, mut history) = (0, Vec::new());
    while step < STEPS {
        let outcome = work(plan, &comm, step).await;
        if let Err(error) = &outcome {
            use ErrorKind::*;
            assert!(matches!(error.kind(), PeerFailed | PeerLeft | Revoked), "{error:?}");
            comm.revoke();
        }
        plan.enter(Phase::Agree, Some(step));
        let is_done = comm.agree(outcome.is_ok()).await?;
        assert!(outcome.is_ok() || !is_done, "a vote was lost");
        history.push(is_done.to_string());
        step += usize::from(is_done);
        if !is_done || step % 2 == 0 {
            plan.enter(Phase::Shrink, None);
            comm = comm.shrink().await?;
            history.push(format!("{:?}", comm.group().world_ranks()).replace(' ', ""));
        }
    }
    println!("history {} {}", world.rank(), history.join(" "));
    plan.enter(Phase::Finalize, None);
    // It may report a request that `work` dropped on its way out.
    drop(world.finalize().await);
    println!("finalized {}", parameter::<usize>("UNISONO_RANK"));
    Ok(())
}

/// By rank, the rest of each line that begins with `label`.
fn lines<'a>(finished: &'a Finished, label: &str) -> BTreeMap<usize, Vec<&'a str>> {
    let parse = |line: &'a str| {
        let mut words = line.strip_prefix(label)?.split_whitespace();
        Some((words.next()?.parse().ok()?, words.collect()))
    };
    finished.stdout.lines().filter_map(parse).collect()
}

fn check(plan: &Plan, wiring: Wiring, finished: &Finished, home: &Path) {
    let require = |holds: bool, flaw: &str| {
        let Finished { stdout, stderr, .. } = finished;
        assert!(holds, "{flaw} on {wiring:?} with {plan:?}\n{stdout}{stderr}");
    };
    require(!finished.stderr.contains("panicked"), "a check failed");
    if plan.kills().all(|kill| kill.phase != Phase::Startup) {
        let finalized = lines(finished, "finalized");
        let is_accounted_for =
            |rank| finalized.contains_key(&rank) || plan.kills().any(|kill| kill.rank == rank);
        require((0..plan.ranks).all(is_accounted_for), "a survivor did not finish");
        require(finished.status.success(), "the job failed");
    }

    let histories = lines(finished, "history");
    for (ours, theirs) in
        histories.values().flat_map(|ours| histories.values().map(move |it| (ours, it)))
    {
        // Within a host no live rank is ever lost, so there is one group.
        let are_together = wiring == Wiring::Shm || ours.last() == theirs.last();
        require(!are_together || ours == theirs, "survivors were told different things");
    }

    for process in lines(finished, "process").into_values() {
        let variables = fs::read(format!("/proc/{}/environ", process[0])).unwrap_or_default();
        let is_ours = String::from_utf8_lossy(&variables).contains(home.to_str().unwrap());
        require(!is_ours, "a process is left");
    }
    require(fs::read_dir(home).unwrap().next().is_none(), "a file is left");
}

fn run(seeds: std::ops::Range<u64>) {
    let as_rank = async |world| program(&Plan::new(parameter(SEED)), world).await;
    if env::var_os(SEED).is_some() {
        if let Ok(rank) = env::var("UNISONO_RANK") {
            println!("process {rank} {}", process::id());
            Plan::new(parameter(SEED)).enter(Phase::Startup, None);
        }
        // This is a copy of the test, which ends here before it can make a folder of its own.
        Job::new(1).try_run(as_rank);
    }
    for plan in seeds.map(Plan::new) {
        let (wiring, home) = (Wiring::ALL[plan.seed as usize % 3], tempfile::tempdir().unwrap());
        let job = ["HOME", "TMPDIR", "XDG_RUNTIME_DIR"]
            .into_iter()
            .fold(Job::new(plan.ranks), |job, name| job.env(name, home.path().display()))
            .env("UNISONO_ON_FAILURE", "continue")
            .env("UNISONO_PEER_TIMEOUT", format!("{PEER_TIMEOUT:?}"))
            .env(SEED, plan.seed)
            .wiring(wiring);
        check(&plan, wiring, &job.try_run(as_rank), home.path());
    }
}

#[test]
fn a_few_runs() {
    run(0..24);
}

/// `CHAOS_SEEDS=40..41` runs others, or one again.
#[test]
#[ignore = "it takes minutes"]
fn a_thousand_runs() {
    let seeds = env::var("CHAOS_SEEDS").unwrap_or("0..1000".into());
    let (first, end) = seeds.split_once("..").expect("CHAOS_SEEDS is a range");
    run(first.parse().unwrap()..end.parse().unwrap());
}
