//! Notes in a directory, by which ranks keep in step without touching the library.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;
use unisono::World;

use crate::job::{Finished, Job, Outcome};

const DIRECTORY: &str = "SUITE_BOARD";

pub struct Board {
    path: PathBuf,
    /// Only the test has one. Its ranks exit without running destructors.
    _directory: Option<TempDir>,
}

impl Board {
    /// A fresh board in a test, and that test's board in its ranks.
    pub fn open() -> Self {
        match env::var_os(DIRECTORY) {
            Some(path) => Self { path: path.into(), _directory: None },
            None => {
                let directory = TempDir::new().unwrap();
                Self { path: directory.path().into(), _directory: Some(directory) }
            }
        }
    }

    pub fn share_with(&self, job: Job) -> Job {
        job.env(DIRECTORY, self.path.display())
    }

    /// As [`Job::run`], with a fresh board.
    pub fn run(job: Job, program: impl AsyncFnOnce(&World, &Self) -> Outcome) -> Finished {
        let board = Self::open();
        board.share_with(job).run(async |world| program(world, &board).await)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn post(&self, note: &str) {
        fs::write(self.path.join(note), "").unwrap();
    }

    pub fn has(&self, note: &str) -> bool {
        self.path.join(note).exists()
    }

    /// Blocks the thread, and so its runtime too.
    pub fn wait_for(&self, note: &str) {
        Self::wait_until(|| self.has(note));
    }

    /// The job's watchdog bounds this.
    pub fn wait_until(mut holds: impl FnMut() -> bool) {
        while !holds() {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
