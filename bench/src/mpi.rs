//! An installed MPI: building the kernels with it, and running them under it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;
use wait_timeout::ChildExt;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../kernels/", $name)))),*] };
}

const SOURCES: [(&str, &str); 9] = sources!(
    "kernel.h",
    "main.c",
    "memory.c",
    "floor.c",
    "messages.c",
    "collectives.c",
    "one_sided.c",
    "files.c",
    "dynamic.c"
);

/// Each MPI takes its own, and ignores the rest.
const TCP_ONLY: [(&str, &str); 9] = [
    ("FERRULE_TRANSPORTS", "tcp"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "tcp,self"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    ("MVP_NOLOCAL", "1"),
    ("UCX_TLS", "tcp,self"),
    ("I_MPI_FABRICS", "ofi"),
    ("FI_PROVIDER", "tcp"),
];

/// How long a launcher gets to end its ranks.
const GRACE: Duration = Duration::from_secs(2);

pub struct Mpi {
    pub name: String,
    /// Has its `mpicc` and `mpiexec` first on `PATH`.
    environment: BTreeMap<OsString, OsString>,
    /// Under the working folder, which other nodes are likely to share.
    folder: TempDir,
}

pub struct Job<'a> {
    pub ranks: u32,
    pub tcp: bool,
    pub flags: &'a [String],
    pub args: Vec<String>,
    pub timeout: Duration,
}

impl Mpi {
    /// `source` is an install's folder, or a command that runs its arguments under that MPI.
    pub fn find(name: &str, source: &OsStr) -> Result<Self> {
        let environment = match Path::new(source).canonicalize() {
            Ok(prefix) if prefix.is_dir() => with_prefix(&prefix)?,
            _ => left_by(source)?,
        };
        let folder = tempfile::Builder::new().prefix("ferrule-bench-").tempdir_in(".");
        let folder = folder.context("cannot write here; run from a folder that you own")?;
        let mpi = Self { name: name.to_owned(), environment, folder };
        mpi.build().with_context(|| format!("cannot build the kernels with {name}'s mpicc"))?;
        Ok(mpi)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn build(&self) -> Result<()> {
        for (name, text) in SOURCES {
            fs::write(self.folder.path().join(name), text)?;
        }
        let units = SOURCES.iter().map(|source| source.0).filter(|name| name.ends_with(".c"));
        let mut mpicc = self.command("mpicc");
        let output =
            mpicc.args(["-O3", "-pthread", "-o", "kernels"]).args(units).arg("-ldl").output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }

    /// Returns what the job printed, and how long it took.
    pub fn run(&self, job: &Job) -> Result<(String, Duration)> {
        let [out, err, kernels] = ["out", "err", "kernels"].map(|it| self.folder.path().join(it));
        let mut mpiexec = self.command("mpiexec");
        mpiexec.args(job.flags).arg("-n").arg(job.ranks.to_string()).arg(kernels).args(&job.args);
        mpiexec.stdout(File::create(&out)?).stderr(File::create(&err)?).process_group(0);
        if job.tcp {
            mpiexec.envs(TCP_ONLY);
        }
        let start = Instant::now();
        let mut launcher = mpiexec.spawn().context("cannot start mpiexec")?;
        let Some(status) = launcher.wait_timeout(job.timeout)? else {
            for signal in [Signal::SIGTERM, Signal::SIGKILL] {
                // It fails once all of them have ended.
                _ = killpg(Pid::from_raw(launcher.id() as i32), signal);
                launcher.wait_timeout(GRACE)?;
            }
            bail!("no end within {:?}; --timeout allows more", job.timeout);
        };
        let took = start.elapsed();
        let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let complaints = read(err)?;
        let first = complaints.lines().find(|line| line.chars().any(char::is_alphabetic));
        ensure!(status.success(), "{status}: {}", first.unwrap_or("it said nothing"));
        Ok((read(out)?, took))
    }
}

fn with_prefix(prefix: &Path) -> Result<BTreeMap<OsString, OsString>> {
    let bin = prefix.join("bin");
    ensure!(bin.join("mpiexec").exists(), "{} has no bin/mpiexec", prefix.display());
    let mut environment = BTreeMap::from_iter(std::env::vars_os());
    let path = environment.entry("PATH".into()).or_default();
    *path = std::env::join_paths([bin].into_iter().chain(std::env::split_paths(path)))?;
    Ok(environment)
}

/// Taken once, so that the command's own time is in no measurement.
fn left_by(command: &OsStr) -> Result<BTreeMap<OsString, OsString>> {
    let neither = || format!("{command:?} is neither a folder nor a command that runs");
    let words = command.to_str().and_then(shlex::split).with_context(neither)?;
    let (program, args) = words.split_first().with_context(neither)?;
    let mut command = Command::new(program);
    command.args(args).args(["env", "-0"]).stderr(Stdio::inherit());
    let output = command.output().with_context(neither)?;
    ensure!(output.status.success(), neither());
    let variables = output.stdout.split(|&byte| byte == 0).filter_map(|variable| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    });
    Ok(variables.collect())
}
