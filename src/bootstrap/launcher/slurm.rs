//! Slurm's `srun`.

use super::{Site, required};
use crate::config::{Variables, parse};
use crate::error::Result;
use crate::sys::process;

/// Slurm numbers its own steps (batch, extern, interactive) from the top of 32 bits, and some
/// versions print those as negative.
const NORMAL_STEP_IDS: std::ops::RangeInclusive<i64> = 0..=0xffff_fff0;

/// Whether the step is a shell, whose commands are not its tasks: that of `salloc` or `sbatch`,
/// which some sites run as a step, or that of `srun --pty bash`.
pub(super) fn is_shell(variables: &Variables) -> bool {
    let step = variables.get("SLURM_STEP_ID", str::parse::<i64>);
    matches!(step, Ok(Some(id)) if !NORMAL_STEP_IDS.contains(&id))
        || variables.has("SLURM_PTY_PORT") && is_below_a_terminal_task(variables)
}

/// `SLURM_PTY_PORT` alone does not tell: `srun --pty` may start the program itself, and the steps
/// that are started from its shell inherit the variable.
fn is_below_a_terminal_task(variables: &Variables) -> bool {
    let is_only_task = matches!(variables.text("SLURM_STEP_NUM_TASKS"), Ok(Some("1")));
    let Ok(Some(task)) = variables.get("SLURM_TASK_PID", str::parse::<u32>) else {
        return is_only_task;
    };
    let command = || process::command_of(task).unwrap_or_default();
    task != std::process::id()
        && process::input_of(task).is_none_or(|input| input.starts_with("/dev/pts"))
        && (is_only_task || is_bare_shell(&command()))
}

/// Whether `command`, in words that end in NUL, is a shell that was given no script.
fn is_bare_shell(command: &str) -> bool {
    let mut words = command.split_terminator('\0');
    let name = words.next().and_then(|path| path.rsplit(['/', '-']).next()).unwrap_or_default();
    ["sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish"].contains(&name)
        && words.all(|word| word.starts_with('-'))
}

/// No variable says where rank 0 is, and `--distribution` can put it anywhere.
pub(super) fn site(variables: &Variables) -> Result<Site> {
    let number = |name| required(variables, name, parse::index);
    if number("SLURM_STEP_NUM_NODES")? == 1 {
        return Ok(Site::Here);
    }
    Ok(Site::FirstOn {
        host: required(variables, "SLURM_STEP_NODELIST", first_host)?,
        is_this_rank: number("SLURM_NODEID")? == 0 && number("SLURM_LOCALID")? == 0,
    })
}

/// The first name in a list such as `rack[1-2]node[07,09-12],spare`.
fn first_host(list: &str) -> Result<String, &'static str> {
    const EXPECTED: &str = "expected a list of hosts such as node[1-4,7]";
    let (mut host, mut rest) = (String::new(), list);
    loop {
        let (text, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        host += text;
        let Some(bracketed) = after.strip_prefix('[') else {
            return if host.is_empty() { Err(EXPECTED) } else { Ok(host) };
        };
        let (ranges, after) = bracketed.split_once(']').ok_or(EXPECTED)?;
        host.extend(ranges.split([',', '-']).next());
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_with_a_script_is_a_wrapper() {
        for shell in ["bash\0", "-zsh\0", "/usr/bin/bash\0-i\0--login\0"] {
            assert!(is_bare_shell(shell), "{shell:?}");
        }
        for other in ["", "/bin/sh\0./wrapper\0", "bash\0-c\0./solve\0", "./mesh\0-v\0"] {
            assert!(!is_bare_shell(other), "{other:?}");
        }
    }

    #[test]
    fn the_first_host_keeps_its_padding() {
        for (list, first) in [
            ("n1", "n1"),
            ("gpu-a,gpu-b[1-2]", "gpu-a"),
            ("n[007-012,20]", "n007"),
            ("n[3,1],m[1-2]", "n3"),
            ("rack[1-2]node[07,09]-ib,spare", "rack1node07-ib"),
        ] {
            assert_eq!(first_host(list).as_deref(), Ok(first));
        }
        assert!(first_host("n[1-2").is_err());
    }
}
