//! Slurm's `srun`.

use super::{Site, required};
use crate::config::{Variables, parse};
use crate::error::Result;

/// Slurm numbers its own steps (batch, extern, interactive) from the top of 32 bits.
const MAX_NORMAL_STEP_ID: usize = 0xffff_fff0;

/// Whether this is the shell of `salloc` or `sbatch`, which some sites run as a step.
pub(super) fn is_allocation_shell(variables: &Variables) -> bool {
    matches!(variables.get("SLURM_STEP_ID", parse::index), Ok(Some(id)) if id > MAX_NORMAL_STEP_ID)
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
