//! The variables through which launchers speak to the processes that they start.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::str::FromStr;

/// The descriptor of the PMI socket.
pub const PMI_FD: &str = "PMI_FD";
pub const PMI_RANK: &str = "PMI_RANK";
pub const PMI_SIZE: &str = "PMI_SIZE";
/// From Ferrule's `mpiexec`: where to [reclaim](crate::reclaim) that socket.
pub const PMI_SOURCE: &str = "FERRULE_INTERNAL_PMI_SOURCE";
/// From Ferrule's `mpiexec`: the node's ranks for each processor, rounded up.
pub const RANKS_PER_CORE: &str = "FERRULE_INTERNAL_RANKS_PER_CORE";
/// From Ferrule's `mpiexec`: the name under which it looks for the records of an unfinished profile.
pub const PROFILE_NAME: &str = "FERRULE_INTERNAL_PROFILE_NAME";
/// From Ferrule's `mpiexec` to a spawned job: the port on which its parents wait.
pub const PARENT_PORT: &str = "FERRULE_INTERNAL_PARENT_PORT";

/// A variable's value, if it is set and parses.
pub fn read<T: FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.trim().parse().ok()
}

/// This process's variables, less those that would mislead a process that it has started.
pub fn inheritable() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os().filter(|(name, _)| !belongs_to_task(name))
}

/// Whether a variable describes one task of one launch, and so would mislead the next launch.
fn belongs_to_task(name: &OsStr) -> bool {
    const PREFIXES: &[&str] = &[
        ferrule_base::settings::INTERNAL_PREFIX,
        "PMI_",
        "PMIX_",
        "OMPI_COMM_WORLD_",
        "MV2_COMM_WORLD_",
        "MPI_LOCAL",
        "SLURM_STEP",
        "SLURM_PMI",
        "SLURM_PTY_",
        "SLURM_SRUN_COMM_",
        "SLURM_CPU_BIND",
        "SLURM_MEM_BIND",
        "SLURM_DISTRIBUTION",
        "SLURM_GTIDS",
        "SLURM_LOCALID",
        "SLURM_MPI_TYPE",
        "SLURM_PROCID",
        "SLURM_TASK_PID",
    ];
    PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
}
