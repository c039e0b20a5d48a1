//! `mpiexec`: starts jobs, serves them PMI, and ends them.
//!
//! The *head* decides: where ranks go, when a fence is complete, what is printed and who is to
//! blame. One *agent* per node acts: it starts that node's ranks and watches them. The local agent
//! is a thread. A remote one is this same program, started by `ssh` or `srun`, and it speaks to the
//! head through its standard input and output. So nothing here listens on a port or holds a secret.

mod agent;
mod head;
pub mod hosts;
mod link;
pub mod options;
mod placement;
mod protocol;
mod signals;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use ferrule_base::settings;
use ferrule_pmi::spawn::SERVE_FLAG;

use self::options::Invocation;

/// Makes this program a remote agent.
const AGENT_FLAG: &str = "--internal-agent";

pub fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args_os().skip(1));
    ExitCode::from(run(args).unwrap_or_else(|error| {
        tell(format_args!("{error:#}"));
        1
    }))
}

fn run(args: Vec<OsString>) -> Result<u8> {
    signals::block()?;
    match args.first().and_then(|arg| arg.to_str()) {
        Some(AGENT_FLAG) => return agent::serve_head().map(|()| 0),
        Some(SERVE_FLAG) => return head::serve_spawn(),
        _ => {}
    }
    match options::parse(args)? {
        Invocation::Print(text) => Ok(std::io::stdout().write_all(text.as_bytes()).map(|()| 0)?),
        Invocation::Run(options) => {
            settings::check()?;
            if !options.ignored.is_empty() {
                tell(format_args!("ignoring {}", options.ignored.join(", ")));
            }
            head::run(*options)
        }
    }
}

/// Prints a message in one write, so that it does not mix with the ranks' output.
fn tell(message: impl std::fmt::Display) {
    // There is nowhere left to report that standard error is closed.
    let _ = std::io::stderr().write_all(format!("mpiexec: {message}\n").as_bytes());
}
