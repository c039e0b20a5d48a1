//! Settings for launching and dynamic processes.

use std::ffi::OsString;
use std::path::PathBuf;

use super::Value;

settings! {
    /// Let the job go on after a process has failed, and report that by ULFM's errors. Unless it is
    /// set, `OMPI_MCA_mpi_ft_enable` and `MPIR_CVAR_ENABLE_FT` count.
    ULFM: bool = "0";
    /// The command, with any options, by which `mpiexec` reaches other hosts outside Slurm.
    SSH: String = "ssh -x -T -o BatchMode=yes";
    /// Make programs under `mpiexec` load Ferrule, whichever MPI they were built with.
    REDIRECT: bool = "1";
    /// Have a rank print what it waits for, once it has waited for so many seconds. 0 means never.
    HANG_REPORT: u32 = "0";
    /// Print the stack of a rank that crashes. With 0 the library handles no crash.
    CRASH_STACK: bool = "1";
    /// The `mpiexec` that spawns, and prints stacks, under other launchers. Empty means the one
    /// installed with the library, or else the one on `PATH`.
    MPIEXEC: Option<PathBuf> = "";
    /// Seconds that `MPI_Comm_connect` waits for an accept, unless its info says. 0 means for ever.
    CONNECT_TIMEOUT: u32 = "600";
    /// The folder of published names. Empty means `.ferrule/names` in the home folder.
    NAME_DIR: Option<PathBuf> = "";
    /// The PMIx client library, opened under `srun --mpi=pmix` and Open MPI's `mpirun`.
    PMIX_LIBRARY: PathBuf = "libpmix.so.2";
    /// Slurm's PMI library, opened under `srun --mpi=none`.
    PMI_LIBRARY: PathBuf = "libpmi.so.0";
}

/// [`ULFM`], or else the other MPIs' variables for it.
pub fn wants_ulfm() -> bool {
    *ULFM.get() || asks_for_ulfm(|name| std::env::var_os(name))
}

/// Whether an environment with these values turns it on.
pub fn asks_for_ulfm(value: impl Fn(&str) -> Option<OsString>) -> bool {
    let is_on = |name| Some(bool::parse(value(name)?.to_string_lossy().trim()) == Ok(true));
    let by_others =
        || ["OMPI_MCA_mpi_ft_enable", "MPIR_CVAR_ENABLE_FT"].map(is_on).contains(&Some(true));
    is_on(ULFM.name).unwrap_or_else(by_others)
}
