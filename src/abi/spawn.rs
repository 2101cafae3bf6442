//! Starting a further job on this host, whose ranks connect to their parents in `MPI_Init`.

use std::env;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use super::comm::{Comm, CommObject};
use super::failure::{Class, Result};
use super::handle::Handle;
use super::job;
use super::meeting::{Side, meet};
use super::port::{self, Port};
use crate::config::Secret;
use crate::launch::job::RESERVED;

const PARENT_PORT: &str = "UNISONO_INTERNAL_PARENT";
/// Which of a job's programs this is. `mpiexec` sets it too.
pub const APPLICATION: &str = "UNISONO_INTERNAL_APPNUM";
/// More is taken for a mistake.
const MOST_CHILDREN: usize = 4096;

pub static PARENT: Mutex<Handle<Comm>> = Mutex::new(Handle::NULL);
static WATCHERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

pub struct Application {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub ranks: usize,
    pub directory: Option<String>,
    /// Folders to look in before those of `PATH`.
    pub path: Option<String>,
}

impl Application {
    fn command(&self) -> Command {
        let folders = self.path.iter().flat_map(env::split_paths).chain([PathBuf::from(".")]);
        let mut places = folders.map(|folder| folder.join(&self.program));
        let found = places.find(|it| it.is_file()).and_then(|it| std::path::absolute(it).ok());
        let mut command = Command::new(found.as_deref().unwrap_or(Path::new(&self.program)));
        command.args(&self.arguments).stdin(Stdio::null());
        self.directory.iter().for_each(|directory| _ = command.current_dir(directory));
        RESERVED.iter().for_each(|name| _ = command.env_remove(name));
        command
    }
}

/// Killed unless they have connected.
struct Children(Vec<Child>);

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| _ = child.kill().and(child.wait()));
    }
}

/// Starts them, and swaps sides with their first rank.
pub fn start(applications: &[Application], ours: &Side) -> Result<Side> {
    let size = applications.iter().fold(0, |size: usize, it| size.saturating_add(it.ranks));
    if !(1..=MOST_CHILDREN).contains(&size) {
        return Err(Class::Spawn
            .because(format!("a spawn starts 1 to {MOST_CHILDREN} processes, not {size}")));
    }
    let port = Port::new(Some(Ipv4Addr::LOCALHOST.into()))?;
    let [secret, socket] = [(); 2].map(|()| Secret::generate().to_hex());
    let mut children = Children(Vec::new());
    for (number, application) in applications.iter().enumerate() {
        for _ in 0..application.ranks {
            let child = application
                .command()
                .envs([
                    ("UNISONO_RANK", children.0.len().to_string()),
                    ("UNISONO_SIZE", size.to_string()),
                    ("UNISONO_SECRET", secret.clone()),
                    ("UNISONO_COORDINATOR", format!("@unisono-{socket}")),
                    (PARENT_PORT, port.name.clone()),
                    (APPLICATION, number.to_string()),
                ])
                .spawn();
            let program = application.program.display();
            children.0.push(
                child.map_err(|error| {
                    Class::Spawn.because(format!("cannot run {program}: {error}"))
                })?,
            );
        }
    }
    let theirs =
        port.accept(ours, || match children.0.iter_mut().find_map(|it| it.try_wait().ok()?) {
            Some(status) => {
                Err(Class::Spawn.because(format!("a process ended before MPI_Init, with {status}")))
            }
            None => Ok(()),
        })?;
    let mut watchers = WATCHERS.lock().unwrap();
    watchers.retain(|watcher| !watcher.is_finished());
    let watch =
        |child| thread::Builder::new().name("unisono-child".into()).spawn(|| watch(child)).ok();
    watchers.extend(children.0.drain(..).filter_map(watch));
    Ok(theirs)
}

/// As with any rank, a child's failure ends the job.
fn watch(mut child: Child) {
    if let Some(status) = child.wait().ok().filter(|status| !status.success()) {
        eprintln!("unisono: spawned process {} ended with {status}", child.id());
        job::abort(status.code().unwrap_or(1));
    }
}

/// The launcher would kill them once their parents had gone.
pub fn await_children() {
    let watchers = std::mem::take(&mut *WATCHERS.lock().unwrap());
    watchers.into_iter().for_each(|watcher| _ = watcher.join());
}

pub fn connect_to_parents(world: &CommObject) -> Result {
    if let Ok(port) = env::var(PARENT_PORT) {
        let parent = meet(world, 0, |ours| port::connect(port.as_bytes(), None, ours))?;
        *parent.get()?.name.lock().unwrap() = b"MPI_COMM_PARENT".into();
        *PARENT.lock().unwrap() = parent;
    }
    Ok(())
}
