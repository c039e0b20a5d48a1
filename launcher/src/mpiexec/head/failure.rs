//! How a job can go wrong, in words and as an exit status.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::mpiexec::protocol::{RankExit, Stage};
use crate::mpiexec::signals;

/// The exit status that `timeout` uses.
const TIMED_OUT: u8 = 124;

#[derive(Clone, Debug)]
pub struct Failure {
    /// `None` if the user knows already.
    pub message: Option<String>,
    pub status: u8,
}

/// What a rank's end means for its job, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Success,
    /// It failed after `MPI_Finalize`, which need not disturb the others.
    AfterFinalize,
    /// It succeeded without `MPI_Init`. That is a failure if another rank calls it.
    NoInit,
    /// It failed after its last session. That disturbs the others only if one calls `MPI_Init`.
    AfterSessions,
    /// It failed after a peer had died.
    Secondary,
    /// It exited with an error, without `MPI_Init`.
    ErrorWithoutInit,
    /// It failed by itself.
    Primary,
}

impl Severity {
    pub fn of_failure(lost_peer: bool) -> Self {
        if lost_peer { Self::Secondary } else { Self::Primary }
    }
}

impl Failure {
    pub fn new(message: impl Into<String>, status: u8) -> Self {
        Self { message: Some(message.into()), status }
    }

    pub fn of_exit(who: &str, exit: RankExit) -> (Self, Severity) {
        let (status, stage, lost_peer) = match exit {
            RankExit::NotStarted { cause, status } => {
                return (Self::new(cause, status), Severity::Primary);
            }
            RankExit::Ended { wait_status, stage, lost_peer } => {
                (ExitStatus::from_raw(wait_status), stage, lost_peer)
            }
        };
        let severity = match (stage, status.code()) {
            (Stage::Finalized, Some(0)) => Severity::Success,
            (Stage::Finalized, _) => Severity::AfterFinalize,
            (Stage::BeforeInit | Stage::AfterSessions, Some(0)) => Severity::NoInit,
            (Stage::BeforeInit, Some(_)) => Severity::ErrorWithoutInit,
            (Stage::AfterSessions, _) => Severity::AfterSessions,
            _ => Severity::of_failure(lost_peer),
        };
        let Some(code) = status.code() else {
            let signal = status.signal().unwrap_or_default();
            let core = if status.core_dumped() { " and dumped core" } else { "" };
            let message = format!("{who} was killed by {}{core}", signals::describe(signal));
            return (Self::new(message, 128 + signal as u8), severity);
        };
        let when = match stage {
            Stage::AfterSessions if code != 0 => "",
            Stage::BeforeInit | Stage::AfterSessions => " without calling MPI_Init",
            Stage::Running => " without calling MPI_Finalize",
            Stage::Finalized => "",
        };
        (Self::new(format!("{who} exited with status {code}{when}"), code.max(1) as u8), severity)
    }

    pub fn of_abort(who: &str, code: i32, reason: Option<String>) -> Self {
        let reason = reason.unwrap_or_else(|| format!("aborted with code {code}"));
        Self::new(format!("{who}: {reason}"), ferrule_pmi::exit_status(code))
    }

    pub fn of_signal(signal: Signal) -> Self {
        Self::new(format!("ended the job on {signal}"), 128 + signal as u8)
    }

    pub fn of_timeout(limit: Duration) -> Self {
        Self::new(
            format!("ended the job at its time limit of {} s", limit.as_secs_f64()),
            TIMED_OUT,
        )
    }

    pub fn of_output(error: &io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => {
                Self { message: None, status: 128 + Signal::SIGPIPE as u8 }
            }
            _ => Self::new(format!("cannot write the job's output: {error}"), 1),
        }
    }
}
