//! Starting a rank's process: its program, environment, descriptors and processors.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use ferrule_base::host_name;
use ferrule_pmi::environment::{self, PMI_FD, PMI_RANK, PMI_SIZE, RANKS_PER_CORE};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::termios::{OutputFlags, SetArg, tcgetattr, tcsetattr};
use nix::unistd::{AccessFlags, Pid, access};

use super::binding::{self, Machine};
use super::redirect;
use crate::mpiexec::protocol::{Fate, Input, Launch, Program};
use crate::mpiexec::signals;

/// Linux's, which `libc` lacks.
const F_SETSIG: i32 = 10;

/// When this closes, the kernel kills the rank's process group. So even `kill -9` of the agent
/// leaves nothing, not even the child of a wrapper script, which `PR_SET_PDEATHSIG` would miss.
pub type Lifeline = PipeWriter;

/// A process that has just started. None of our ends of its descriptors blocks.
pub struct Process {
    pub child: Child,
    pub pmi: UnixStream,
    pub output: [File; 2],
    pub input: Option<File>,
    pub lifeline: Lifeline,
}

pub type Environment = BTreeMap<OsString, OsString>;

/// What the ranks of one launch have in common.
pub struct Starter<'a> {
    launch: &'a Launch,
    processors: Vec<Option<CpuSet>>,
    ranks_per_core: usize,
}

impl<'a> Starter<'a> {
    /// `load` is how many ranks run on the node already.
    pub fn new(launch: &'a Launch, machine: &mut Machine, load: usize) -> Self {
        let count = launch.ranks.len();
        let processors = machine.share_out(launch.binding, count);
        Self {
            launch,
            processors,
            ranks_per_core: (load + count).div_ceil(machine.processor_count()),
        }
    }

    /// Starts the node's `index`th rank.
    pub fn start(&self, index: usize) -> Result<Process, Fate> {
        let (rank, app) = self.launch.ranks[index];
        let program = &self.launch.programs[app as usize];
        let failure = |status, why: &dyn std::fmt::Display| Fate::NotStarted {
            cause: format!("cannot run {:?} on {}: {why}", program.name, host_name()),
            status,
        };
        let wdir = program.origin.join(program.wdir.as_deref().unwrap_or(Path::new("")));
        let wdir = PathBuf::from_iter(wdir.components());
        if !wdir.is_dir() {
            return Err(failure(1, &format_args!("there is no working folder {wdir:?}")));
        }
        let mut env = self.environment(index, program, &wdir);
        let path = find(program, &wdir, &env).ok_or_else(|| failure(127, &"no such program"))?;
        let arguments = program.args.iter().map(|argument| wdir.join(argument));
        redirect::to_ferrule([path.clone()].into_iter().chain(arguments), &mut env);
        let mut command = Command::new(path);
        command.arg0(&program.name).args(&program.args).current_dir(wdir).env_clear().envs(env);
        if self.launch.binding.report {
            let processors = self.processors[index].as_ref().map_or("all".into(), binding::list);
            let _ = writeln!(
                io::stderr(),
                "mpiexec: rank {rank} on {} may use processors {processors}",
                host_name()
            );
        }
        self.run(command, index).map_err(|error| {
            match Errno::from_raw(error.raw_os_error().unwrap_or(0)) {
                Errno::EMFILE => {
                    failure(1, &"mpiexec needs five descriptors a rank; raise `ulimit -Hn`")
                }
                Errno::ENOENT => failure(126, &"the interpreter that it names is missing"),
                _ => failure(126, &error),
            }
        })
    }

    fn environment(&self, index: usize, program: &Program, wdir: &Path) -> Environment {
        let Launch { size, ranks, .. } = self.launch;
        let rank = ranks[index].0 as usize;
        // Wrapper scripts read the last six, to pick a GPU for instance.
        let facts = [
            (PMI_RANK, rank),
            (PMI_SIZE, *size as usize),
            ("MPI_LOCALRANKID", index),
            ("MPI_LOCALNRANKS", ranks.len()),
            ("OMPI_COMM_WORLD_RANK", rank),
            ("OMPI_COMM_WORLD_SIZE", *size as usize),
            ("OMPI_COMM_WORLD_LOCAL_RANK", index),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", ranks.len()),
        ];
        let facts = facts.map(|(name, number)| (name.into(), number.to_string().into()));
        let more = [
            (RANKS_PER_CORE.into(), self.ranks_per_core.to_string().into()),
            ("PWD".into(), wdir.into()),
        ];
        environment::inheritable()
            .chain(program.env.iter().cloned())
            .chain(facts)
            .chain(more)
            .collect()
    }

    fn run(&self, mut command: Command, index: usize) -> io::Result<Process> {
        let (pmi, their_pmi) = UnixStream::pair()?;
        let (their_lifeline, lifeline) = io::pipe()?;
        let (out, their_out) =
            self.launch.terminal.then(terminal).and_then(Result::ok).map_or_else(pipe, Ok)?;
        let (err, their_err) = pipe()?;
        let rank = self.launch.ranks[index].0;
        command.env(PMI_FD, their_pmi.as_raw_fd().to_string()).stdout(their_out).stderr(their_err);
        command.stdin(match self.launch.input {
            Some((reader, Input::Inherited)) if reader == rank => Stdio::inherit(),
            Some((reader, Input::Forwarded)) if reader == rank => Stdio::piped(),
            _ => Stdio::null(),
        });
        signals::detach(&mut command);
        let (fds, processors) =
            ([their_pmi.as_raw_fd(), their_lifeline.as_raw_fd()], self.processors[index]);
        // SAFETY: `prepare` makes only system calls, and both descriptors outlive `spawn`.
        let mut child = unsafe { command.pre_exec(move || prepare(fds, processors)) }.spawn()?;
        let input = child.stdin.take().map(|pipe| never_blocking(pipe.into())).transpose()?;
        pmi.set_nonblocking(true)?;
        Ok(Process {
            child,
            pmi,
            output: [never_blocking(out)?, never_blocking(err)?],
            input,
            lifeline,
        })
    }
}

/// Runs in the child, which leads a new process group.
fn prepare([pmi, lifeline]: [RawFd; 2], processors: Option<CpuSet>) -> io::Result<()> {
    // SAFETY: these commands take a number, not a pointer.
    unsafe {
        Errno::result(libc::fcntl(pmi, libc::F_SETFD, 0))?;
        Errno::result(libc::fcntl(lifeline, libc::F_SETFD, 0))?;
        libc::fcntl(lifeline, libc::F_SETOWN, -libc::getpid());
        libc::fcntl(lifeline, F_SETSIG, libc::SIGKILL);
        libc::fcntl(lifeline, libc::F_SETFL, libc::O_ASYNC);
    }
    if let Some(processors) = processors {
        // Binding is only for speed, and a sandbox may refuse it.
        let _ = sched_setaffinity(Pid::from_raw(0), &processors);
    }
    Ok(())
}

/// Looks where a shell would, and then in the working folder and in that of `mpiexec`.
fn find(program: &Program, wdir: &Path, env: &Environment) -> Option<PathBuf> {
    let is_bare = !program.name.as_encoded_bytes().contains(&b'/');
    let lists = [program.path.as_ref(), env.get(OsStr::new("PATH")).filter(|_| is_bare)];
    let listed = lists.into_iter().flatten().flat_map(std::env::split_paths);
    let folders =
        listed.map(|folder| wdir.join(folder)).chain([wdir.into(), program.origin.clone()]);
    let files = folders.map(|folder| folder.join(&program.name)).filter(|path| path.is_file());
    // If none can be run, trying the first says why.
    files.min_by_key(|path| access(path, AccessFlags::X_OK).is_err())
}

fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Like a pipe, but the C library flushes it after each line.
fn terminal() -> nix::Result<(OwnedFd, OwnedFd)> {
    let pair = nix::pty::openpty(None, None)?;
    let mut modes = tcgetattr(&pair.slave)?;
    modes.output_flags.remove(OutputFlags::OPOST);
    tcsetattr(&pair.slave, SetArg::TCSANOW, &modes)?;
    fcntl(&pair.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    fcntl(&pair.slave, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok((pair.master, pair.slave))
}

fn never_blocking(fd: OwnedFd) -> io::Result<File> {
    fcntl(&fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(fd.into())
}
