use std::time::Duration;

use super::*;

type Pairs = &'static [(&'static str, &'static str)];

const SECRET: Pairs =
    &[("UNISONO_SECRET", "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff")];
const PLAIN: Pairs =
    &[("UNISONO_RANK", "1"), ("UNISONO_SIZE", "2"), ("UNISONO_COORDINATOR", "head")];
const SALLOC: Pairs = &[("SLURM_JOB_ID", "7"), ("SLURM_NTASKS", "4")];
const SRUN: Pairs = &[
    ("SLURM_JOB_ID", "7"),
    ("SLURM_STEP_ID", "0"),
    ("SLURM_PROCID", "3"),
    ("SLURM_NODEID", "1"),
    ("SLURM_LOCALID", "0"),
    ("SLURM_STEP_NUM_TASKS", "4"),
    ("SLURM_STEP_NUM_NODES", "2"),
    ("SLURM_STEP_NODELIST", "n[1-2]"),
];
const TORCHRUN: Pairs = &[
    ("RANK", "5"),
    ("WORLD_SIZE", "8"),
    ("LOCAL_WORLD_SIZE", "4"),
    ("MASTER_ADDR", "head"),
    ("MASTER_PORT", "29500"),
    ("TORCHELASTIC_RUN_ID", "none"),
];
const OPEN_MPI: Pairs = &[("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "6")];

/// Later layers override earlier ones.
fn environment(layers: &[Pairs]) -> Variables {
    Variables::of(&layers.concat())
}

fn detect(layers: &[Pairs]) -> Option<Launcher> {
    Launcher::innermost(&environment(layers), std::iter::empty())
}

async fn invite(layers: &[Pairs]) -> Result<Invitation> {
    let variables = environment(&[&[SECRET], layers].concat());
    let deadline = Deadline::after(Duration::from_secs(60));
    Ok(detect(layers)
        .unwrap()
        .invitation(&variables, &crate::config::Config::default(), deadline)
        .await?
        .unwrap())
}

#[test]
fn an_allocation_is_not_a_launch() {
    assert_eq!(detect(&[SALLOC]), None);
    let batch_script: Pairs = &[("SLURM_PROCID", "0")];
    assert_eq!(detect(&[SALLOC, batch_script]), None);
    let interactive_step: Pairs = &[("SLURM_STEP_ID", "4294967290")];
    assert_eq!(detect(&[SRUN, interactive_step]), None);
    assert_eq!(detect(&[SRUN, &[("SLURM_STEP_ID", "-6"), ("PMIX_RANK", "3")]]), None);
    assert_eq!(detect(&[&[("JOB_COMPLETION_INDEX", "3")]]), None);
}

#[test]
fn steps_that_are_started_from_a_terminals_shell_are_launches() {
    assert_eq!(detect(&[SRUN, &[("SLURM_PTY_PORT", "40000")]]), Some(Launcher::Srun));
}

#[test]
fn an_unknown_launcher_counts_only_if_it_is_the_innermost() {
    let below = |outer, inner| {
        Launcher::innermost(&environment(&[outer, inner]), [environment(&[outer])].into_iter())
    };
    assert_eq!(below(SRUN, &[("PMI_ID", "3")]), Some(Launcher::Unknown("PMI_ID")));
    assert_eq!(below(SRUN, &[("PMIX_RANK", "1")]), Some(Launcher::Unknown("PMIX_RANK")));
    assert_eq!(below(SRUN, &[("PMI_RANK", "3")]), Some(Launcher::Srun));
    assert_eq!(below(&[("PMI_ID", "3")], PLAIN), Some(Launcher::Plain));
}

#[test]
fn the_innermost_launcher_wins() {
    assert_eq!(detect(&[SRUN, &[("PMI_RANK", "3"), ("PMI_SIZE", "4")]]), Some(Launcher::Srun));
    assert_eq!(detect(&[SRUN, OPEN_MPI]), Some(Launcher::OpenMpi));
    assert_eq!(detect(&[SRUN, TORCHRUN]), Some(Launcher::Torchrun));
    assert_eq!(detect(&[SRUN, TORCHRUN, PLAIN]), Some(Launcher::Plain));

    // A pod that is given torch's variables runs mpirun, which runs a wrapper script.
    let ancestors = [environment(&[TORCHRUN, OPEN_MPI]), environment(&[TORCHRUN])];
    let found = Launcher::innermost(&environment(&[TORCHRUN, OPEN_MPI]), ancestors.into_iter());
    assert_eq!(found, Some(Launcher::OpenMpi));
}

#[tokio::test]
async fn a_job_on_one_host_meets_off_the_network() {
    let one_node: [[Pairs; 2]; 3] = [
        [SRUN, &[("SLURM_STEP_NUM_NODES", "1")]],
        [TORCHRUN, &[("LOCAL_WORLD_SIZE", "8")]],
        [OPEN_MPI, &[("OMPI_COMM_WORLD_LOCAL_SIZE", "6")]],
    ];
    for layers in one_node {
        assert!(matches!(invite(&layers).await.unwrap().venue, Venue::Unix(_)));
    }
}

#[tokio::test]
async fn under_slurm_the_first_task_of_the_first_node_coordinates() {
    let elsewhere = invite(&[SRUN]).await.unwrap();
    assert_eq!((elsewhere.venue, elsewhere.coordinator), (Venue::on("n1"), None));
    assert_eq!(invite(&[SRUN, &[("SLURM_NODEID", "0")]]).await.unwrap().coordinator, Some(3));

    let chosen = invite(&[SRUN, &[("UNISONO_COORDINATOR", "n1-ib")]]).await.unwrap();
    assert_eq!((chosen.venue, chosen.coordinator), (Venue::on("n1-ib"), Some(0)));
}

#[tokio::test]
async fn jobs_that_share_hosts_have_different_ids() {
    const OTHER_SECRET: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";
    let twins: [[Pairs; 2]; 5] = [
        [SRUN, &[("SLURM_STEP_ID", "1")]],
        [SRUN, &[("SLURM_JOB_ID", "8")]],
        [TORCHRUN, &[("MASTER_PORT", "29501")]],
        [PLAIN, &[("UNISONO_SECRET", OTHER_SECRET)]],
        [PLAIN, &[("UNISONO_JOB", "second")]],
    ];
    for layers in twins {
        let (first, second) = (invite(&layers[..1]).await, invite(&layers).await);
        assert_ne!(first.unwrap().credentials.job, second.unwrap().credentials.job);
    }
}

#[tokio::test]
async fn a_bad_variable_is_named_but_a_secret_is_not_shown() {
    let mistakes: [Pairs; 7] = [
        &[("UNISONO_RANK", "2")],
        &[("UNISONO_RANK", "")],
        &[("UNISONO_SIZE", "")],
        &[("UNISONO_SIZE", "99999999999")],
        &[("UNISONO_COORDINATOR", "")],
        &[("UNISONO_COORDINATOR", "head:port")],
        &[("UNISONO_SECRET", "hunter2")],
    ];
    for mistake in mistakes {
        let error = invite(&[PLAIN, mistake]).await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.cause().contains(mistake[0].0), "{error}");
        assert!(!error.cause().contains("hunter2"), "{error}");
    }
}
