//! Standard input: rank 0 gets all that it reads, and the next command gets the rest.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};

use super::rig::{Ended, Rig, UNISONO};

/// A file, a pipe and a socket that each give `bytes`.
fn sources(rig: &Rig, bytes: &[u8]) -> [File; 3] {
    fn fill(mut writer: impl Write + Send + 'static, bytes: Vec<u8>) {
        thread::spawn(move || writer.write_all(&bytes));
    }
    fs::write(rig.path("input"), bytes).unwrap();
    let (pipe, socket) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
    fill(pipe.1, bytes.into());
    fill(socket.1, bytes.into());
    let file = File::open(rig.path("input")).unwrap();
    [file, OwnedFd::from(pipe.0).into(), OwnedFd::from(socket.0).into()]
}

#[test]
fn only_rank_0_reads_the_input_and_bytes_pass_unchanged() {
    let rig = Rig::new();
    let bytes: Vec<u8> = (0..3_000_000u32).map(|index| (index % 127) as u8 | 0x80).collect();
    for flags in ["-n 3", "--hosts a:2,b"] {
        for source in sources(&rig, &bytes) {
            let mut command = rig.script(flags, "if [ $r = 0 ]; then cat; else wc -c >&2; fi");
            let ended = rig.run(command.stdin(source));
            assert_eq!((ended.status, &ended.err[..]), (Some(0), "0\n0\n"));
            assert!(fs::read(rig.path("out")).unwrap() == bytes);
        }
    }
}

#[test]
fn what_rank_0_does_not_read_is_left_for_the_next_command() {
    let rig = Rig::new();
    let bytes: Vec<u8> = (0..400_000u32).map(|index| (index % 251) as u8).collect();
    for flags in ["-n 2", "--hosts a,b"] {
        for mut source in sources(&rig, &bytes) {
            // That back end cannot tell how much of its input a remote rank has read.
            if cfg!(unisono_portable) && flags.starts_with("--hosts") {
                continue;
            }
            let mut seen = Vec::new();
            for count in [0, 5, 0, 300_000] {
                let mut command = rig.script(flags, &format!("head -c {count}"));
                assert_eq!(rig.run(command.stdin(source.try_clone().unwrap())).status, Some(0));
                seen.extend(fs::read(rig.path("out")).unwrap());
            }
            assert_eq!(seen.len(), 300_005);
            source.read_to_end(&mut seen).unwrap();
            assert!(seen == bytes, "{flags}: {} of {} bytes", seen.len(), bytes.len());
        }
    }
}

#[test]
fn input_that_never_comes_does_not_hold_up_the_end() {
    let rig = Rig::new();
    let (reader, _writer) = io::pipe().unwrap();
    assert_eq!(rig.run(rig.script("--hosts a", "echo done").stdin(reader)).lines(), ["done"]);
}

/// Runs `script`, in which `$0` is the command, on a terminal where `typed` is already waiting.
fn on_a_terminal(typed: &str, script: &str) -> Ended {
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&keyboard).and_then(|()| pty::unlockpt(&keyboard)).unwrap();
    let name = pty::ptsname(&keyboard, Vec::new()).unwrap();
    let terminal =
        rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
    let (mut keyboard, terminal) = (File::from(keyboard), terminal.unwrap());
    keyboard.write_all(typed.as_bytes()).unwrap();
    let rig = Rig::new();
    let mut command = rig.command("setsid");
    rig.run(command.args(["--ctty", "--wait", "sh", "-c", script, UNISONO]).stdin(terminal))
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "needs setsid")]
fn what_is_typed_ahead_is_left_for_the_shell() {
    let script = r#""$0" run -n 2 sleep 0.2; "$0" run -n 1 head -n 1; sed 's/^/shell: /'"#;
    assert_eq!(on_a_terminal("a\nb\n\x04\x04\x04", script).out, "a\nshell: b\n");
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "needs setsid")]
fn a_remote_rank_0_reads_the_terminal() {
    assert_eq!(on_a_terminal("a\nb\n\x04", r#""$0" run --hosts a cat"#).lines(), ["a", "b"]);
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "needs setsid")]
fn a_job_in_the_background_leaves_the_terminal_alone() {
    let script = r#"set -m; "$0" run -n 1 timeout 0.3 cat & wait; sed 's/^/shell: /'"#;
    assert_eq!(on_a_terminal("a\n\x04\x04", script).out, "shell: a\n");
}
