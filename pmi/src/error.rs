//! Why a launcher could not be used.

use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("lost the connection to the launcher: {0}")]
    Connection(#[from] io::Error),
    #[error("the launcher answered `{request}` with `{answer}`")]
    Refused { request: String, answer: String },
    #[error("{call} failed with code {code}")]
    Call { call: &'static str, code: i32 },
    #[error(
        "{name}={value} does not lead to a launcher. Start this program with mpiexec or srun, \
         through no wrapper that closes descriptors, or unset the PMI_* variables to run it alone"
    )]
    Variable { name: &'static str, value: String },
    #[error(
        "the launcher speaks PMIx, but its client library does not load ({0}). Install libpmix, \
         name it in FERRULE_PMIX_LIBRARY, or use `srun --mpi=pmi2` or Ferrule's mpiexec"
    )]
    NoPmix(libloading::Error),
    #[error(
        "srun started {tasks} tasks without PMI, and Slurm's own PMI library does not work \
         ({cause}). Add --mpi=pmi2 or --mpi=pmix to srun"
    )]
    NoSlurmPmi { tasks: u32, cause: String },
    #[error(
        "{name}={value} says that this is one of several tasks, but their launcher offers neither \
         PMI nor PMIx. Start the program with Ferrule's mpiexec, or unset {name} to run it alone"
    )]
    UnknownLauncher { name: &'static str, value: u32 },
    #[error(
        "fault tolerance is asked for, but this launcher ends the job when a rank fails. Use Ferrule's \
         mpiexec, or `srun --mpi=pmi2 --no-kill --kill-on-bad-exit=0 --wait=0`, or set FERRULE_ULFM=0"
    )]
    EndsOnFailure,
    #[error("rank {rank} has ended without opening a session")]
    Ended { rank: u32 },
    #[error(transparent)]
    NoThread(io::Error),
    #[error("cannot run {path:?} to spawn: {cause}. Name Ferrule's mpiexec in FERRULE_MPIEXEC")]
    NoMpiexec { path: PathBuf, cause: io::Error },
    #[error("cannot tell the working folder, which spawned processes inherit: {0}")]
    NoFolder(io::Error),
}
