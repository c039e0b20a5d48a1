//! `mpiexec`: starts jobs, serves them PMI, and ends them.
//!
//! The *head* decides: where ranks go, when a fence is complete, what is printed and which failure
//! is reported. One *agent* per node acts: it starts that node's ranks and watches them. The local agent
//! is a thread. A remote one is this same program, started by `ssh` or `srun`. It speaks to its parent in
//! the launch `tree` through its standard input and output, or else through a socket that it dials.

mod agent;
mod binding;
mod clock;
mod control;
mod gate;
mod head;
pub mod hosts;
mod keepalive;
mod network;
pub mod options;
mod pattern;
mod placement;
mod protocol;
mod shell;
mod signals;
mod stack;
mod stdio;
mod tree;

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use ferrule_pmi::extension::STACK_FLAG;
use ferrule_pmi::spawn::SERVE_FLAG;

use self::options::Invocation;
pub use self::stdio::keep_closed_streams_closed;

/// Makes this program a remote agent.
const AGENT_FLAG: &str = "--internal-agent";
/// Makes it one of the agents of a shared Slurm step.
const DIALING_AGENT_FLAG: &str = "--internal-dialing-agent";
/// Makes it an agent's witness of signals.
const WITNESS_FLAG: &str = "--internal-witness";

/// It is read at the start, since the kernel tells no path once an install has replaced the file.
static OWN_PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::current_exe().ok());

static MESSAGE_WAS_LOST: AtomicBool = AtomicBool::new(false);

pub fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args_os().skip(1));
    let status = run(args).unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        1
    });
    ExitCode::from(status.max(MESSAGE_WAS_LOST.load(Ordering::Relaxed).into()))
}

fn run(args: Vec<OsString>) -> Result<u8> {
    signals::block()?;
    clock::since_start();
    LazyLock::force(&OWN_PATH);
    match args.first().and_then(|arg| arg.to_str()) {
        Some(AGENT_FLAG) => return agent::serve_on_streams().map(|()| 0),
        Some(DIALING_AGENT_FLAG) => return agent::dial_and_serve().map(|()| 0),
        Some(STACK_FLAG) => return stack::serve(&args[1..]).map(|()| 0),
        Some(WITNESS_FLAG) => return agent::report_signals().map(|()| 0),
        Some(SERVE_FLAG) => return head::serve_spawn(),
        _ => {}
    }
    match options::parse(args)? {
        Invocation::Print(text) => print(&text).map(|()| 0).context("cannot write standard output"),
        Invocation::Run(options) => {
            ferrule_transports::check_settings()?;
            if !options.ignored.is_empty() {
                tell(format_args!("ignoring {}", options.ignored.join(", ")));
            }
            options.pid_file.as_deref().map(report_pid).transpose().context("--report-pid")?;
            head::run(*options)
        }
    }
}

fn report_pid(path: &Path) -> io::Result<()> {
    let line = format!("{}\n", std::process::id());
    match path.to_str() {
        Some("-") => print(&line),
        Some("+") => stdio::write_all(io::stderr().as_fd(), line.as_bytes()),
        _ => std::fs::write(path, line),
    }
}

fn print(text: &str) -> io::Result<()> {
    stdio::write_all(io::stdout().as_fd(), text.as_bytes())?;
    stdio::confirm_writes(io::stdout().as_fd())
}

/// Prints a message while no job runs. Unlike the head's printer, it waits for the reader.
fn tell(message: impl std::fmt::Display) {
    let result = stdio::write_all(io::stderr().as_fd(), own_line(message).as_bytes());
    MESSAGE_WAS_LOST.fetch_or(result.is_err(), Ordering::Relaxed);
}

/// A line of our own, for standard error.
fn own_line(message: impl std::fmt::Display) -> String {
    format!("mpiexec: {message}\n")
}
