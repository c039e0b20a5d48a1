//! Starting a rank's process: its environment, descriptors and processors.
//!
//! The agent does not wait for `exec`, which a file server can hold up. It can signal the process
//! from the moment of the fork.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::ensure;
use ferrule_base::host_name;
use ferrule_pmi::environment::{PMI_FD, PMI_RANK, PMI_SIZE, PMI_SOURCE, RANKS_PER_CORE};
use ferrule_pmi::wire::{self, Version};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{ForkResult, Pid, fork};
use socket2::SockRef;

use super::binding::{self, Machine};
use super::group::{KillPipe, ProcessGroup};
use super::program::{Executables, cannot_run};
use super::reclaim::ReclaimServer;
use crate::mpiexec::protocol::{Input, Launch, RankExit};
use crate::mpiexec::signals;

/// The command by which a child says on its PMI socket that it could not run its program.
pub const EXEC_FAILED: &str = "ferrule_exec_failed";

/// Scripts take low numbers for their own files, as in `9>lock`.
const LEAST_PMI_FD: RawFd = 117;

/// A process that has just been forked. None of our ends of its descriptors blocks.
pub struct Process {
    pub group: ProcessGroup,
    pub pmi: UnixStream,
    /// The rank's own end, in case it loses its copy.
    pub their_pmi: Arc<UnixStream>,
    pub output: [File; 2],
    pub input: Option<File>,
}

pub type Environment = BTreeMap<OsString, OsString>;

const VISIBLE_GPUS: &str = "CUDA_VISIBLE_DEVICES";

/// All that a launch needs of this node.
pub struct Prepared {
    executables: Executables,
    processors: Vec<Option<CpuSet>>,
    /// Each rank's value of `VISIBLE_GPUS`, if it gets one of its own.
    gpus: Vec<String>,
}

impl Prepared {
    pub fn new(
        launch: &Launch,
        executables: Executables,
        machine: &Machine,
    ) -> Result<Self, RankExit> {
        let refusal = |error| RankExit::NotStarted { cause: format!("{error:#}"), status: 1 };
        let processors = binding::share_out(machine, &launch.binding, launch.ranks.len());
        let visible = executables[&launch.ranks[0].1].env.get(OsStr::new(VISIBLE_GPUS));
        let gpus =
            launch.gpus_per_rank.map(|each| share_gpus(visible, each.into(), launch.ranks.len()));
        let gpus = gpus.unwrap_or(Ok(Vec::new())).map_err(refusal)?;
        Ok(Self { executables, processors: processors.map_err(refusal)?, gpus })
    }

    pub fn describe_bindings(&self, launch: &Launch) -> impl Iterator<Item = String> {
        launch.ranks.iter().zip(&self.processors).map(|((rank, _), processors)| {
            let processors = processors.as_ref().map_or("all".into(), binding::list);
            format!("rank {rank} on {} may use processors {processors}", host_name())
        })
    }
}

/// Lists of `each` GPUs for `count` ranks, out of those that are `visible` if that is limited.
fn share_gpus(
    visible: Option<&OsString>,
    each: usize,
    count: usize,
) -> anyhow::Result<Vec<String>> {
    let gpus = match visible.map(|list| list.to_string_lossy()) {
        Some(list) => list.split_terminator(',').map(str::to_owned).collect(),
        None => Vec::from_iter((0..(each * count).min(u16::MAX.into())).map(|gpu| gpu.to_string())),
    };
    let (host, needed, known) = (host_name(), each * count, gpus.len());
    ensure!(
        needed <= known,
        "the ranks on {host} need {needed} GPUs, and {VISIBLE_GPUS} has {known}"
    );
    Ok((0..count).map(|index| gpus[index * each..][..each].join(",")).collect())
}

/// What the ranks of one launch have in common.
pub struct Starter<'a> {
    launch: &'a Launch,
    prepared: Prepared,
    reclaim: Option<&'a ReclaimServer>,
    ranks_per_core: usize,
}

impl<'a> Starter<'a> {
    /// `load` is how many ranks run on the node already.
    pub fn new(
        launch: &'a Launch,
        prepared: Prepared,
        machine: &Machine,
        reclaim: Option<&'a ReclaimServer>,
        load: usize,
    ) -> Self {
        let ranks_per_core = (load + launch.ranks.len()).div_ceil(machine.processor_count());
        Self { launch, prepared, reclaim, ranks_per_core }
    }

    /// Starts the node's `index`th rank.
    pub fn start(&self, index: usize) -> Result<Process, RankExit> {
        let app = self.launch.ranks[index].1;
        let (program, executable) =
            (&self.launch.programs[app as usize], &self.prepared.executables[&app]);
        let mut command = Command::new(&executable.path);
        command.arg0(&program.name).args(&program.args).current_dir(&executable.wdir);
        command.env_clear().envs(&executable.env);
        command.envs(self.facts(index).map(|(name, number)| (name, number.to_string())));
        command.envs(self.prepared.gpus.get(index).map(|list| (VISIBLE_GPUS, list)));
        self.run(command, index).map_err(|error| failure(&program.name, &error))
    }

    pub fn executable(&self, index: usize) -> &Path {
        &self.prepared.executables[&self.launch.ranks[index].1].path
    }

    fn facts(&self, index: usize) -> [(&'static str, usize); 12] {
        let Launch { size, ranks, .. } = self.launch;
        let rank = ranks[index].0 as usize;
        // Wrapper scripts read all but the first three, to pick a GPU for instance.
        [
            (RANKS_PER_CORE, self.ranks_per_core),
            (PMI_RANK, rank),
            (PMI_SIZE, *size as usize),
            ("MPI_LOCALRANKID", index),
            ("MPI_LOCALNRANKS", ranks.len()),
            ("OMPI_COMM_WORLD_RANK", rank),
            ("OMPI_COMM_WORLD_SIZE", *size as usize),
            ("OMPI_COMM_WORLD_LOCAL_RANK", index),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", ranks.len()),
            ("OMPI_COMM_WORLD_NODE_RANK", index),
            ("MV2_COMM_WORLD_LOCAL_RANK", index),
            ("MV2_COMM_WORLD_LOCAL_SIZE", ranks.len()),
        ]
    }

    fn run(&self, mut command: Command, index: usize) -> io::Result<Process> {
        let (pmi, their_pmi) = UnixStream::pair()?;
        pmi.set_nonblocking(true)?;
        SockRef::from(&pmi).set_passcred(true)?;
        let kill_pipe = KillPipe::new()?;
        let (out, their_out) =
            self.launch.terminal.then(terminal).and_then(Result::ok).map_or_else(pipe, Ok)?;
        let (err, their_err) = pipe()?;
        let their_err = if self.launch.merges_errors { their_out.try_clone()? } else { their_err };
        let output = [never_blocking(out)?, never_blocking(err)?];
        let rank = self.launch.ranks[index].0;
        let (their_input, input) = match self.launch.input {
            _ if self.launch.readers.binary_search(&rank).is_err() => (Stdio::null(), None),
            Input::Inherited => (Stdio::inherit(), None),
            Input::Forwarded => {
                let (theirs, ours) = pipe()?;
                (theirs.into(), Some(never_blocking(ours)?))
            }
        };
        command.stdin(their_input).stdout(their_out).stderr(their_err);
        let their_pmi = Arc::new(their_pmi);
        let source = self.reclaim.map(|server| server.offer(&their_pmi)).transpose()?;
        signals::detach(&mut command);
        // SAFETY: the child never returns. Beside system calls it uses the allocator, which the C
        // library's `fork` leaves usable, and the environment's lock, which no thread writes.
        match unsafe { fork() }? {
            ForkResult::Child => {
                let fd = fcntl(&*their_pmi, FcntlArg::F_DUPFD(LEAST_PMI_FD))
                    .unwrap_or(their_pmi.as_raw_fd());
                command.env(PMI_FD, fd.to_string());
                command.envs(source.map(|it| (PMI_SOURCE, it.encode(fd, rank, self.launch.size))));
                exec(command, (&their_pmi, fd), kill_pipe, self.prepared.processors[index])
            }
            ForkResult::Parent { child } => {
                let group = ProcessGroup::new(child, kill_pipe);
                Ok(Process { group, pmi, their_pmi, output, input })
            }
        }
    }
}

/// Runs in the child, which keeps the PMI socket as `pmi_fd`.
fn exec(
    mut command: Command,
    (mut pmi, pmi_fd): (&UnixStream, RawFd),
    kill_pipe: KillPipe,
    processors: Option<CpuSet>,
) -> ! {
    for fd in [pmi_fd, kill_pipe.inherited_fd()] {
        // SAFETY: the command takes a number, not a pointer.
        unsafe { libc::fcntl(fd, libc::F_SETFD, 0) };
    }
    let _group = ProcessGroup::new(Pid::this(), kill_pipe);
    // Until `exec` is done, this process itself holds the kill pipes open.
    let _ = set_pdeathsig(Signal::SIGKILL);
    if let Some(processors) = processors {
        // Binding is only for speed, and a sandbox may refuse it.
        let _ = sched_setaffinity(Pid::from_raw(0), &processors);
    }
    let errno = command.exec().raw_os_error().unwrap_or(libc::EINVAL);
    let report = wire::Command::new(EXEC_FAILED).with("errno", errno);
    // Without the report, the exit status still fails the job.
    let _ = pmi.write_all(report.encode(Version::One).as_bytes());
    // SAFETY: it ends the process, and runs none of the parent's exit handlers.
    unsafe { libc::_exit(126) }
}

/// Why the program `name`, which exists, did not start.
pub fn failure(name: &OsStr, error: &io::Error) -> RankExit {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EMFILE) => {
            cannot_run(name, 1, "mpiexec needs seven descriptors a rank; raise `ulimit -Hn`")
        }
        Some(Errno::ENOENT) => cannot_run(name, 126, "the interpreter that it names is missing"),
        _ => cannot_run(name, 126, error),
    }
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Like a pipe, but the C library flushes it after each line.
fn terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    // `openpty` cannot set `O_CLOEXEC`, and an `ssh` that inherited an end would keep it open.
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    grantpt(&master).and_then(|()| unlockpt(&master))?;
    let mut options = File::options();
    let slave =
        options.read(true).write(true).custom_flags(libc::O_NOCTTY).open(ptsname_r(&master)?)?;
    let mut modes = tcgetattr(&slave)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&slave, SetArg::TCSANOW, &modes)?;
    Ok((master.into(), slave.into()))
}

fn never_blocking(fd: OwnedFd) -> io::Result<File> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}
