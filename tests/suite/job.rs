//! Runs part of a test as a job of real processes, under a watchdog.
//!
//! The ranks are copies of this binary that run the same test. In them the test's first call of
//! [`Job::run`] or its kin runs its program and exits, so a test has one program, and passes it
//! any parameters with [`Job::env`].

use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use unisono::{BoxError, Error, ErrorKind, World};

const WATCHDOG: Duration = Duration::from_secs(180);
const IS_RANK: &str = "SUITE_IS_RANK";
const RUNTIME: &str = "SUITE_RUNTIME";

pub type Outcome = Result<(), BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wiring {
    Shm,
    Quic,
    /// Two pretend hosts: even ranks on one, odd ranks on the other.
    Mixed,
}

impl Wiring {
    pub const ALL: [Self; 3] = [Self::Shm, Self::Quic, Self::Mixed];
}

/// What runs a rank's program.
#[derive(Clone, Copy, Debug)]
pub enum Runtime {
    CurrentThread,
    MultiThread,
    /// No tokio: a thread that parks.
    None,
}

impl Runtime {
    pub const ALL: [Self; 3] = [Self::CurrentThread, Self::MultiThread, Self::None];
}

pub struct Job {
    variables: Vec<(String, String)>,
    watchdog: Duration,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Job {
    pub fn new(ranks: usize) -> Self {
        Self { variables: Vec::new(), watchdog: WATCHDOG }.env("UNISONO_RANKS", ranks)
    }

    /// One rank of a job that has no launcher.
    pub fn by_variables(rank: usize, size: usize, coordinator: &str) -> Self {
        let job = Self { variables: Vec::new(), watchdog: WATCHDOG }
            .env("UNISONO_SECRET", "07".repeat(32));
        job.env("UNISONO_RANK", rank)
            .env("UNISONO_SIZE", size)
            .env("UNISONO_COORDINATOR", coordinator)
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn wiring(self, wiring: Wiring) -> Self {
        match wiring {
            Wiring::Shm => self.env("UNISONO_TRANSPORT", "shm"),
            Wiring::Quic => self.env("UNISONO_TRANSPORT", "quic"),
            Wiring::Mixed => self.env("UNISONO_VIRTUAL_HOSTS", 2),
        }
    }

    pub fn runtime(self, runtime: Runtime) -> Self {
        self.env(RUNTIME, format!("{runtime:?}"))
    }

    pub fn watchdog(self, watchdog: Duration) -> Self {
        Self { watchdog, ..self }
    }

    /// Runs `program` on every rank, then `finalize`, and asserts that all went well.
    pub fn run(self, program: impl AsyncFnOnce(&World) -> Outcome) -> Finished {
        let variables = self.variables.clone();
        let finished = self.try_run(async |world| {
            program(&world).await?;
            Ok(world.finalize().await?)
        });
        assert!(finished.status.success(), "{variables:?}\n{}{}", finished.stdout, finished.stderr);
        finished
    }

    /// Runs `program` on every rank, however that ends.
    pub fn try_run(self, program: impl AsyncFnOnce(World) -> Outcome) -> Finished {
        if env::var_os(IS_RANK).is_some() {
            be_a_rank(program);
        }
        let test = thread::current().name().expect("a test's thread bears its name").to_owned();
        let finished = self.env(IS_RANK, 1).launch(helper(&test));
        assert!(
            finished.stdout.contains("running 1 test"),
            "no test is called {test}: {finished:?}"
        );
        finished
    }

    /// Runs one of the crate's examples, which `cargo test` has built.
    pub fn example(self, name: &str, arguments: &[&str]) -> Finished {
        let mut command = Command::new(example_path(name));
        command.args(arguments);
        self.launch(command)
    }

    /// Runs a command that calls `init`.
    pub fn launch(self, command: Command) -> Finished {
        self.start(command).finish()
    }

    pub fn start(self, mut command: Command) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.envs(self.variables).stdin(Stdio::null());
        command.stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Running {
            command,
            child,
            output: [stdout, stderr],
            deadline: Instant::now() + self.watchdog,
        }
    }
}

/// Dropping it kills the process, and its ranks die with it.
pub struct Running {
    command: Command,
    child: Child,
    output: [File; 2],
    deadline: Instant,
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once all its threads have stopped, which is later than the signal is sent.
    pub fn stop(&self) {
        self.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
    }

    pub fn finish(mut self) -> Finished {
        let status = loop {
            match self.child.try_wait().unwrap() {
                None if Instant::now() < self.deadline => thread::sleep(Duration::from_millis(5)),
                status => break status,
            }
        };
        let [stdout, stderr] = self.output.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        let status = status.unwrap_or_else(|| panic!("{:?} hung\n{stdout}{stderr}", self.command));
        Finished { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs one test of this binary, be it ignored or not.
pub fn helper(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact", "--nocapture", "--include-ignored", "--quiet"]);
    command
}

/// The watchdog of a job within this process.
pub async fn watched<T>(job: impl Future<Output = T>) -> T {
    tokio::time::timeout(WATCHDOG, job).await.expect("the job hangs")
}

impl Finished {
    /// Asserts that an example ended well, with `OK` as its last line.
    #[track_caller]
    pub fn assert_ok(&self) {
        let is_ok = self.status.success() && self.stdout.lines().last() == Some("OK");
        assert!(is_ok, "{}\n{}{}", self.status, self.stdout, self.stderr);
    }
}

/// Runs `program` on shared memory, on QUIC and on the mixture.
pub fn everywhere(ranks: usize, program: impl AsyncFn(&World) -> Outcome) {
    for wiring in Wiring::ALL {
        Job::new(ranks).wiring(wiring).run(&program);
    }
}

/// Gives the error, for further checks.
#[track_caller]
pub fn assert_fails<T>(result: unisono::Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.map(drop).expect_err("it must fail");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    error
}

pub fn example_path(name: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    test.ancestors().nth(2).unwrap().join("examples").join(name)
}

fn be_a_rank(program: impl AsyncFnOnce(World) -> Outcome) -> ! {
    let rank = async { program(unisono::init().await?).await };
    let on_tokio = |mut builder: tokio::runtime::Builder| builder.enable_all().build().unwrap();
    let outcome = match env::var(RUNTIME).as_deref() {
        Ok("MultiThread") => on_tokio(tokio::runtime::Builder::new_multi_thread()).block_on(rank),
        Ok("None") => pollster::block_on(rank),
        _ => on_tokio(tokio::runtime::Builder::new_current_thread()).block_on(rank),
    };
    if let Err(error) = &outcome {
        eprintln!("Error: {error}");
    }
    std::process::exit(i32::from(outcome.is_err()))
}
