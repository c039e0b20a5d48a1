//! A job under way. If it still runs when this is dropped, its process group is ended.

use std::fs;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::Outcome;

const POLL: Duration = Duration::from_millis(5);
/// How long a launcher gets to end its ranks before it is killed.
const CLEAN_UP: Duration = Duration::from_secs(3);

pub struct Running {
    child: Child,
    command: String,
    started: Instant,
    limit: Duration,
    /// Time beyond the limit for a command that enforces the limit itself.
    grace: Duration,
    scratch: Arc<TempDir>,
}

impl Running {
    pub(crate) fn new(
        child: Child,
        command: String,
        limit: Duration,
        grace: Duration,
        scratch: TempDir,
    ) -> Self {
        Self { child, command, started: Instant::now(), limit, grace, scratch: Arc::new(scratch) }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the job has not been waited for");
    }

    /// Waits for a whole line with `text` on either output, and returns it.
    #[track_caller]
    pub fn line_with(&mut self, text: &str) -> String {
        loop {
            let over = self.status().is_some() || self.overdue();
            let output = self.read("stdout") + &self.read("stderr");
            let mut lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            if let Some(line) = lines.find(|line| line.contains(text)) {
                return line.to_owned();
            }
            assert!(!over, "`{}` printed no line with {text:?}:\n{output}", self.command);
            sleep(POLL);
        }
    }

    /// Waits for the job, which must end in time.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        let outcome = self.wait();
        assert!(!outcome.timed_out, "the job timed out\n{outcome}");
        outcome
    }

    /// Waits for the job, and ends it at its time limit.
    pub fn wait(mut self) -> Outcome {
        while self.status().is_none() && !self.overdue() {
            sleep(POLL);
        }
        let elapsed = self.started.elapsed();
        let timed_out = match self.status() {
            Some(status) => status.code() == Some(124) && elapsed >= self.limit,
            None => true,
        };
        Outcome {
            status: self.end(),
            stdout: self.read("stdout"),
            stderr: self.read("stderr"),
            elapsed,
            timed_out,
            command: self.command.clone(),
            scratch: self.scratch.clone(),
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("it is our child")
    }

    fn overdue(&self) -> bool {
        self.started.elapsed() > self.limit + self.grace
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch.path().join(stream)).unwrap()).into_owned()
    }

    fn end(&mut self) -> ExitStatus {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            if self.status().is_none() {
                killpg(self.pid(), signal).ok();
            }
            let sent = Instant::now();
            while self.status().is_none() && sent.elapsed() < CLEAN_UP {
                sleep(POLL);
            }
        }
        self.child.wait().expect("it is our child")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}
