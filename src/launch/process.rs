//! The system calls that tie other processes' lives to this one's.

use std::io::{self, IsTerminal, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::LazyLock;

use rustix::process::{
    self as sys, Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit,
};
use tokio::process::Command;

use super::signals::{self, Disposition, JOB_SIGNALS};
use crate::sys::process::{become_guardian, die_with_parent};
use crate::sys::{cpu, descriptors};

/// The limit that the user set, which this process lifts and its children get back.
static DESCRIPTORS: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Undoes what this process may have inherited that would keep it from watching over others.
pub(super) fn prepare_to_launch() {
    // A rank or a login costs four descriptors here, and the soft limit is often 1,024.
    LazyLock::force(&DESCRIPTORS);
    descriptors::lift_limit();
    // The kernel would discard each child's exit status.
    if signals::is_ignored(Signal::CHILD) {
        signals::set(Signal::CHILD, Disposition::Default);
    }
    signals::set(Signal::PIPE, Disposition::Ignore);
    signals::unblock(&JOB_SIGNALS);
    signals::unblock(&[Signal::CHILD]);
}

/// The process group of a host's ranks and of all that they start. Dropping it kills them.
///
/// Its leader is a guardian that does the same if this process is killed. A parent-death signal
/// would not be enough: it reaches a wrapper script, but not what the script runs.
pub(super) struct Group {
    guardian: Pid,
    /// The guardian strikes when this closes.
    _lifeline: PipeWriter,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child runs only `guard`, which is async-signal-safe and never returns.
        let guardian = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => guard(watched.as_raw_fd(), lifeline.as_raw_fd()),
            pid => Pid::from_raw(pid).expect("fork gives a positive id"),
        };
        // Both sides do this, so that the group exists whichever runs first.
        sys::setpgid(Some(guardian), Some(guardian))?;
        Ok(Self { guardian, _lifeline: lifeline })
    }

    /// Makes `command` start in this group, on `cores`, and with the `ignored` signals ignored.
    pub fn admit(&self, command: &mut Command, cores: Option<Vec<usize>>, ignored: Vec<i32>) {
        command.process_group(self.guardian.as_raw_nonzero().get());
        let (parent, descriptors) = (sys::getpid(), *DESCRIPTORS);
        let prepare = move || {
            die_with(parent)?;
            for signal in JOB_SIGNALS {
                let ignore = ignored.contains(&signal.as_raw());
                signals::set(
                    signal,
                    if ignore { Disposition::Ignore } else { Disposition::Default },
                );
            }
            setrlimit(Resource::Nofile, descriptors)?;
            if let Some(cores) = &cores {
                // Binding is only for speed, and a sandbox may forbid it.
                _ = cpu::bind(cores);
            }
            Ok(())
        };
        // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
    }

    /// Signals every member once, and those of `children` that have left, as `timeout` does.
    pub fn signal(&self, signal: Signal, children: impl Iterator<Item = Pid>) {
        _ = sys::kill_process_group(self.guardian, signal);
        for child in children.filter(|&child| sys::getpgid(Some(child)) == Ok(child)) {
            _ = sys::kill_process_group(child, signal);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        _ = sys::kill_process_group(self.guardian, Signal::KILL);
        _ = sys::waitpid(Some(self.guardian), WaitOptions::empty());
    }
}

/// The guardian's whole life: it waits for `watched` to close, then kills its own group.
fn guard(watched: i32, lifeline: i32) -> ! {
    let mut signals = MaybeUninit::uninit();
    let mut byte = 0u8;
    // SAFETY: these calls are async-signal-safe, and their pointers are to the locals above. No
    // owner of a descriptor that is closed here runs again in this process.
    unsafe {
        libc::sigfillset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), ptr::null_mut());
        libc::close(lifeline);
        libc::dup2(watched, 0);
        become_guardian();
        if libc::setpgid(0, 0) == 0 {
            libc::read(0, (&raw mut byte).cast(), 1);
            libc::kill(0, libc::SIGKILL);
        }
        libc::_exit(1)
    }
}

/// Makes `command` die with this thread, but ignore what the terminal sends to both: the launcher
/// needs its ssh to pass those signals on.
pub(super) fn shield(command: &mut Command) {
    let (parent, descriptors) = (sys::getpid(), *DESCRIPTORS);
    let prepare = move || {
        JOB_SIGNALS.into_iter().for_each(|signal| signals::set(signal, Disposition::Ignore));
        setrlimit(Resource::Nofile, descriptors)?;
        die_with(parent)
    };
    // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

fn die_with(parent: Pid) -> io::Result<()> {
    die_with_parent()?;
    // A parent that died before the line above sends nothing.
    if sys::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

/// Whether standard input is this process's terminal, and another job has the use of it.
pub(super) fn is_in_background() -> bool {
    // SAFETY: the call takes no pointers.
    let foreground = unsafe { libc::tcgetpgrp(libc::STDIN_FILENO) };
    foreground > 0 && foreground != sys::getpgrp().as_raw_nonzero().get()
}

/// Lets `command` read this process's standard input, even if that is its terminal. Job control
/// stops a reader outside the foreground group only at the reader's own controlling terminal, so
/// `command` gives that up.
pub(super) fn share_input(command: &mut Command) {
    if io::stdin().is_terminal() {
        // SAFETY: the closure makes one system call, which takes no pointers.
        unsafe {
            command.pre_exec(|| {
                libc::ioctl(libc::STDIN_FILENO, libc::TIOCNOTTY as _);
                Ok(())
            });
        }
    }
}
