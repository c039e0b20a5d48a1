//! What a job did.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;

/// How many of its last lines a failure shows of each output.
const SHOWN_LINES: usize = 100;

#[derive(Clone)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub elapsed: Duration,
    pub timed_out: bool,
    pub(crate) command: String,
    pub(crate) scratch: Arc<TempDir>,
}

impl Outcome {
    /// Asserts that the standard output contains `text`.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}\n{self}");
        self
    }

    /// Asserts that the standard error contains `text`.
    #[track_caller]
    pub fn complains(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}\n{self}");
        self
    }

    /// The lines of the standard output, sorted, since ranks print in any order.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    /// The job's own working folder, which lasts as long as this value.
    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join("work")
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "$ {}\n{} after {:.1?}", self.command, self.status, self.elapsed)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let hidden = text.lines().count().saturating_sub(SHOWN_LINES);
            if !text.is_empty() {
                writeln!(f, "--- {name}, from line {} ---", hidden + 1)?;
            }
            text.lines().skip(hidden).try_for_each(|line| writeln!(f, "{line}"))?;
        }
        Ok(())
    }
}
