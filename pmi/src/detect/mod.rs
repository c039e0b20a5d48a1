//! Which launcher started this process.
//!
//! Launchers run inside each other, and each passes on the variables of those around it. The
//! innermost one counts, and the process's ancestors show which that is.

mod ancestry;
mod step;

use std::env::var_os;

use self::step::Step;
use crate::client::socket;
use crate::environment::{PMI_FD, PMI_RANK, PMI_SIZE, read};
use crate::{Error, Result};

/// Slurm's PMIx namespaces are this, then the job and the step.
pub const SLURM_NAMESPACE: &str = "slurm.pmix.";

const PMI_JOBID: &str = "PMI_JOBID";
const PMIX_RANK: &str = "PMIX_RANK";
const PMI_PORT: &str = "PMI_PORT";
const PMIX_NAMESPACE: &str = "PMIX_NAMESPACE";
/// Hydra sets this, and leaves Slurm's `PMI_JOBID` beside its own `PMI_FD`.
const LOCAL_SIZE: &str = "MPI_LOCALNRANKS";

/// Variables of launchers, each with the least value that means one of several tasks.
const SEVERAL_TASKS: [(&str, u32); 11] = [
    (PMI_SIZE, 2),
    ("OMPI_COMM_WORLD_SIZE", 2),
    ("MV2_COMM_WORLD_SIZE", 2),
    ("MPIRUN_NPROCS", 2),
    ("JSM_NAMESPACE_SIZE", 2),
    ("FLUX_JOB_SIZE", 2),
    ("PALS_LOCAL_SIZE", 2),
    ("PALS_RANKID", 1),
    ("ALPS_APP_PE", 1),
    (PMIX_RANK, 1),
    (PMI_RANK, 1),
];

/// How to reach the launcher.
pub enum Protocol {
    Pmi1,
    Pmi1At(String),
    Pmi2 {
        job: String,
    },
    Pmix,
    /// A step of several tasks without a plug-in for MPI.
    Slurm {
        tasks: u32,
    },
    /// There is no launcher, and the process is a world of one.
    None,
}

impl Protocol {
    /// Whether the launcher, if any, is Slurm, which tells nothing of the job beyond the step.
    pub fn knows_only_step(&self) -> bool {
        match self {
            Self::Pmi1 | Self::Pmi1At(_) => false,
            Self::Pmix => {
                read(PMIX_NAMESPACE).is_some_and(|it: String| it.starts_with(SLURM_NAMESPACE))
            }
            Self::Pmi2 { .. } | Self::Slurm { .. } | Self::None => true,
        }
    }
}

pub fn protocol() -> Result<Protocol> {
    let step = Step::current();
    let step = step.as_ref();
    let offers =
        [PMI_FD, PMI_PORT, PMIX_NAMESPACE].into_iter().filter(|name| var_os(name).is_some());
    let mut offers = Vec::from_iter(offers.filter_map(|name| Some((name, offered(name, step)?))));
    if offers.len() > 1 {
        // One launcher may offer several, and then the order above holds.
        let is_closed = |name| name == PMI_FD && socket::descriptor(PMI_FD).is_none();
        offers.sort_by_cached_key(|&(name, _)| (ancestry::depth(name), is_closed(name)));
    }
    if let Some((_, protocol)) = offers.into_iter().next() {
        return Ok(protocol);
    }
    if let Some(tasks @ 2..) = step.and_then(|step| step.tasks) {
        return Ok(Protocol::Slurm { tasks });
    }
    for (name, least) in SEVERAL_TASKS {
        if let Some(value) = read(name).filter(|&value| value >= least)
            && step.is_none_or(|step| step.is_set_within(name).unwrap_or(!is_from_slurm(name)))
        {
            return Err(Error::UnknownLauncher { name, value });
        }
    }
    Ok(Protocol::None)
}

/// Whether one of Slurm's plug-ins seems to have set the variable `name`.
fn is_from_slurm(name: &str) -> bool {
    match name {
        PMI_RANK | PMI_SIZE => var_os(PMI_JOBID).is_some(),
        _ => name == PMIX_RANK && var_os(PMIX_NAMESPACE).is_some(),
    }
}

/// The protocol that the variable `name` offers, unless it is left over from outside `step`.
fn offered(name: &str, step: Option<&Step>) -> Option<Protocol> {
    let is_inner = |name| step.and_then(|step| step.is_set_within(name));
    let is_this_task = |owner: &str| step.is_none_or(|step| step.is_task_of(owner));
    // What Slurm's task already had, and is not Slurm's, comes from a launcher around `srun`.
    let is_outer = is_inner(name) == Some(false);
    match name {
        PMI_FD => {
            let has_local_size = var_os(LOCAL_SIZE).is_some();
            let is_hydra = has_local_size && [PMI_FD, LOCAL_SIZE].map(is_inner) != [Some(false); 2];
            match read::<String>(PMI_JOBID).filter(|_| !is_hydra) {
                Some(job) => is_this_task(&job).then_some(Protocol::Pmi2 { job }),
                None if is_outer && !step.is_some_and(Step::has_other_pmi) => None,
                None => Some(Protocol::Pmi1),
            }
        }
        PMI_PORT => read(PMI_PORT).filter(|_| !is_outer).map(Protocol::Pmi1At),
        _ => {
            let is_ours = match read::<String>(PMIX_NAMESPACE)?.strip_prefix(SLURM_NAMESPACE) {
                Some(owner) => is_this_task(owner),
                None => !is_outer || step.is_some_and(Step::has_other_pmix),
            };
            is_ours.then_some(Protocol::Pmix)
        }
    }
}
