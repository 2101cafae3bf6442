//! The system calls that tie other processes' lives to this one's.

use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::ptr;

use rustix::process::{
    self as sys, Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit,
};
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::process::Command;

/// The process group of a host's ranks and of all that they start. Dropping it kills them.
///
/// Its leader is a guardian that does the same if this process is killed. A parent-death signal
/// would not be enough: it reaches a wrapper script, but not what the script runs.
pub(super) struct Group {
    guardian: Pid,
    /// The guardian strikes when this closes.
    _lifeline: PipeWriter,
    /// The limit that the user set, which ranks get back.
    descriptors: Rlimit,
}

impl Group {
    pub fn new() -> io::Result<Self> {
        // A rank costs four descriptors here, and the soft limit is often 1,024.
        let descriptors = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });

        let (watched, lifeline) = io::pipe()?;
        // SAFETY: the child runs only `guard`, which is async-signal-safe and never returns.
        let guardian = match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => guard(watched.as_raw_fd(), lifeline.as_raw_fd()),
            pid => Pid::from_raw(pid).expect("fork gives a positive id"),
        };
        // Both sides do this, so that the group exists whichever runs first.
        sys::setpgid(Some(guardian), Some(guardian))?;
        Ok(Self { guardian, _lifeline: lifeline, descriptors })
    }

    /// Makes `command` start in this group, on `cores`.
    pub fn admit(&self, command: &mut Command, cores: Option<CpuSet>) {
        command.process_group(self.guardian.as_raw_nonzero().get());
        let (parent, descriptors) = (sys::getpid(), self.descriptors);
        let prepare = move || {
            die_with(parent)?;
            set_job_signals(Disposition::Default);
            setrlimit(Resource::Nofile, descriptors)?;
            if let Some(cores) = &cores {
                // Binding is only for speed, and a sandbox may forbid it.
                _ = sched_setaffinity(None, cores);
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
        libc::prctl(libc::PR_SET_NAME, c"unisono-guard".as_ptr());
        libc::close(lifeline);
        libc::dup2(watched, 0);
        // Before Linux 5.9 this fails, and the copies stay open until the job ends.
        libc::syscall(libc::SYS_close_range, 1, u32::MAX, 0);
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
    let parent = sys::getpid();
    let prepare = move || {
        set_job_signals(Disposition::Ignore);
        die_with(parent)
    };
    // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

#[derive(Clone, Copy)]
enum Disposition {
    Default,
    Ignore,
}

/// Sets what becomes of the signals that control a job. Ignoring one outlasts `exec`.
fn set_job_signals(disposition: Disposition) {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1};
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
    };
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1] {
        // SAFETY: neither disposition installs code.
        unsafe { libc::signal(signal, handler) };
    }
}

fn die_with(parent: Pid) -> io::Result<()> {
    sys::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A parent that died before the line above sends nothing.
    if sys::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
}

/// Whether this process was started with `signal` ignored, as by `nohup`.
pub(super) fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal.as_raw(), ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Makes this thread's reads of the terminal from the background fail, not stop the process.
pub(super) fn fail_background_reads() {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set before the other calls read it.
    unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigaddset(signals.as_mut_ptr(), libc::SIGTTIN);
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
    }
}
