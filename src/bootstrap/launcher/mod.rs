//! What each launcher tells a rank about its job.

mod pmi;
mod pmix;
mod slurm;

use super::channel::{Credentials, JobId};
use super::processes::Invitation;
use super::secret_file;
use super::star::{Deadline, Seat};
use super::venue::Venue;
use crate::config::{Config, Secret, Variables, parse};
use crate::error::{Error, ErrorKind, Result};
use crate::wire::MAX_RANKS;

/// What `mpiexec -pmi-port` sets in place of the rank and the size.
const PMI_PORT_RANK: &str = "PMI_ID";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Launcher {
    /// `unisono run`, or anything else that sets the same variables.
    Plain,
    Torchrun,
    OpenMpi,
    /// The `mpiexec` of MPICH and its descendants.
    Hydra,
    Srun,
    /// One that gives a rank in this variable, but not all that a job needs.
    Unknown(&'static str),
}

/// What a launcher knows of a job.
struct Job {
    /// The same on all ranks, and unlike that of any other job that is starting on their hosts.
    name: String,
    site: Site,
}

/// Where the coordinator is.
enum Site {
    /// The whole job is on this host.
    Here,
    /// Rank 0 listens there.
    At(Venue),
    /// The first rank on this host listens, whichever that is.
    FirstOn { host: String, is_this_rank: bool },
}

impl Launcher {
    /// From the inside out, as launchers are usually nested.
    const KNOWN: [Self; 5] = [Self::Plain, Self::Torchrun, Self::OpenMpi, Self::Hydra, Self::Srun];
    const UNKNOWN: [&str; 4] = [PMI_PORT_RANK, "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"];

    pub fn detect(variables: &Variables) -> Option<Self> {
        let environments =
            crate::sys::process::ancestors().map_while(crate::sys::process::environment_of);
        Self::innermost(variables, environments.map(Variables::from_iter))
    }

    /// A rank inherits the variables of every launcher around it. The innermost launcher's are
    /// the first to change on the way up through the environments of its `ancestors`.
    fn innermost(own: &Variables, mut ancestors: impl Iterator<Item = Variables>) -> Option<Self> {
        let all = Self::KNOWN.into_iter().chain(Self::UNKNOWN.map(Self::Unknown));
        let present: Vec<_> = all.filter(|l| l.is_present(own)).collect();
        if present.len() < 2 {
            return present.first().copied();
        }
        let set_below = |ancestor: Variables| {
            let differs = |name| ancestor.text(name).ok() != own.text(name).ok();
            present.iter().copied().find(|l| l.seat_variables(own).into_iter().any(differs))
        };
        Some(ancestors.find_map(set_below).unwrap_or(present[0]))
    }

    fn is_present(self, variables: &Variables) -> bool {
        let [rank, size] = self.seat_variables(variables).map(|name| variables.has(name));
        match self {
            // Half of them is a mistake to report, not a reason to run alone.
            Self::Plain => size || variables.has("UNISONO_RANK"),
            Self::Torchrun => rank && size && variables.has("MASTER_ADDR"),
            Self::OpenMpi => rank && size,
            // srun's PMI plugin sets the other two as well.
            Self::Hydra => rank && size && variables.has("MPI_LOCALNRANKS"),
            Self::Srun => rank && size && !slurm::is_shell(variables),
            Self::Unknown(PMI_PORT_RANK) => rank,
            Self::Unknown(name) => {
                // Known launchers, and scripts under them, repeat their rank under these names.
                let text = |name| variables.text(name).ok().flatten();
                let is_its_source = |known: Self| {
                    let [rank, size] = known.seat_variables(variables);
                    let counts = known == Self::Srun || known.is_present(variables);
                    counts && variables.has(size) && text(rank) == text(name)
                };
                rank && text("PMI_SIZE") != Some("1") && !Self::KNOWN.into_iter().any(is_its_source)
            }
        }
    }

    /// The variables that hold the rank and the size.
    fn seat_variables(self, variables: &Variables) -> [&'static str; 2] {
        const KUBERNETES_INDEX: &str = "JOB_COMPLETION_INDEX";
        match self {
            Self::Plain if !variables.has("UNISONO_RANK") && variables.has(KUBERNETES_INDEX) => {
                [KUBERNETES_INDEX, "UNISONO_SIZE"]
            }
            Self::Plain => ["UNISONO_RANK", "UNISONO_SIZE"],
            Self::Torchrun => ["RANK", "WORLD_SIZE"],
            Self::OpenMpi => ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
            Self::Hydra => ["PMI_RANK", "PMI_SIZE"],
            Self::Srun => ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS"],
            Self::Unknown(rank) => [rank, rank],
        }
    }

    pub fn seat(self, variables: &Variables) -> Result<Seat> {
        if let Self::Unknown(name) = self {
            return Err(unknown(name));
        }
        let [rank, size] = self.seat_variables(variables);
        let size = required(variables, size, |text| match parse::count(text)? {
            size if size <= MAX_RANKS => Ok(size),
            _ => Err(format!("a job has at most {MAX_RANKS} ranks")),
        })?;
        let rank = required(variables, rank, |text| match parse::index(text)? {
            rank if rank < size => Ok(rank),
            _ => Err(format!("the ranks of this job are 0 to {}", size - 1)),
        })?;
        Ok(Seat { rank, size })
    }

    /// `None` if the rank is alone in its job, and no newcomer could find it.
    pub async fn invitation(
        self,
        variables: &Variables,
        config: &Config,
        deadline: Deadline,
    ) -> Result<Option<Invitation>> {
        let (seat, chosen) = (self.seat(variables)?, Venue::chosen(variables)?);
        let is_findable = self == Self::Plain && chosen.is_some();
        let invitation = self.invite(seat, chosen, variables, config, deadline);
        match seat.size {
            1 if is_findable => Ok(invitation.await.ok()),
            1 => Ok(None),
            _ => invitation.await.map(Some),
        }
    }

    async fn invite(
        self,
        seat: Seat,
        chosen: Option<Venue>,
        variables: &Variables,
        config: &Config,
        deadline: Deadline,
    ) -> Result<Invitation> {
        let Job { name, site } = self.job(variables, seat, chosen, deadline).await?;
        let label = variables.text("UNISONO_JOB")?.unwrap_or_default();
        let secret = |venue: &Venue| match (variables.has("UNISONO_SECRET"), &config.secret) {
            (false, Some(given)) => given.clone(),
            // Both ends of a Unix socket check the other's user, and each run's own secret comes
            // from random numbers that cross only this socket.
            (false, None) if venue.is_on_this_host() => Ok(Secret([0; 32])),
            _ => secret(variables),
        };
        let name = match &site {
            Site::At(venue) if self == Self::Plain => venue.job_name(&secret(venue)?),
            _ => name,
        };
        let job = JobId::of_job(self, &name, label);
        let (venue, coordinator) = match site {
            Site::Here => (Venue::on_this_host(job), Some(0)),
            Site::At(venue) => (venue, Some(0)),
            Site::FirstOn { host, is_this_rank } => {
                (Venue::on(&host), is_this_rank.then_some(seat.rank))
            }
        };
        let credentials = Credentials { job, secret: secret(&venue)? };
        Ok(Invitation { coordinator, ..Invitation::new(seat, venue, credentials) })
    }

    /// The user's `chosen` venue takes the place of whatever the launcher would suggest.
    async fn job(
        self,
        variables: &Variables,
        seat: Seat,
        chosen: Option<Venue>,
        deadline: Deadline,
    ) -> Result<Job> {
        let all_here = |local_size| Ok(variables.get(local_size, parse::count)? == Some(seat.size));
        let site = |local_size, elsewhere: &dyn Fn() -> Result<Venue>| match chosen.clone() {
            Some(venue) => Ok(Site::At(venue)),
            None if all_here(local_size)? => Ok(Site::Here),
            None => elsewhere().map(Site::At),
        };
        match self {
            Self::Plain => {
                let venue = chosen.ok_or_else(|| missing("UNISONO_COORDINATOR"))?;
                Ok(Job { name: String::new(), site: Site::At(venue) })
            }
            // MASTER_PORT is taken, by torchrun's own store, which makes it a good name.
            Self::Torchrun => Ok(Job {
                name: joined(variables, &["TORCHELASTIC_RUN_ID", "MASTER_PORT"])?,
                site: site("LOCAL_WORLD_SIZE", &|| required(variables, "MASTER_ADDR", str::parse))?,
            }),
            Self::OpenMpi => Ok(Job {
                name: joined(variables, &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"])?,
                site: site("OMPI_COMM_WORLD_LOCAL_SIZE", &|| pmix::host_of_rank_zero(variables))?,
            }),
            Self::Hydra => {
                let known = match chosen {
                    Some(venue) => Some(Site::At(venue)),
                    None => all_here("MPI_LOCALNRANKS")?.then_some(Site::Here),
                };
                pmi::job(variables, seat, known, deadline).await
            }
            Self::Srun => Ok(Job {
                name: joined(variables, &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"])?,
                site: chosen.map_or_else(|| slurm::site(variables), |venue| Ok(Site::At(venue)))?,
            }),
            Self::Unknown(name) => Err(unknown(name)),
        }
    }
}

fn secret(variables: &Variables) -> Result<Secret> {
    // Not through `get`, whose error would show the value.
    match variables.text("UNISONO_SECRET")? {
        Some(text) => text
            .parse()
            .map_err(|error| Error::new(ErrorKind::Config, format!("UNISONO_SECRET: {error}"))),
        None => secret_file::read_or_create(
            &std::env::home_dir().ok_or_else(|| missing("UNISONO_SECRET"))?,
        ),
    }
}

fn required<T, E: std::fmt::Display>(
    variables: &Variables,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<T> {
    variables.get(name, parse)?.ok_or_else(|| missing(name))
}

fn missing(name: &str) -> Error {
    Error::new(
        ErrorKind::Config,
        format!("this process is one rank of a job, but {name} is not set"),
    )
}

fn unknown(name: &str) -> Error {
    let remedy = if name == PMI_PORT_RANK { "run mpiexec without -pmi-port, or " } else { "" };
    let cause = format!(
        "{name} is set, so this process is one rank of a job, but its launcher does not say enough \
         to find the others: {remedy}set UNISONO_RANK, UNISONO_SIZE and UNISONO_COORDINATOR"
    );
    Error::new(ErrorKind::Config, cause)
}

fn joined(variables: &Variables, names: &[&str]) -> Result<String> {
    let values = names.iter().map(|name| Ok(variables.text(name)?.unwrap_or_default()));
    Ok(values.collect::<Result<Vec<_>>>()?.join(" "))
}

#[cfg(test)]
mod tests;
