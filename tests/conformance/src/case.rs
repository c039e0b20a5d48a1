//! One job of a suite, and what became of it.

use std::ops::AddAssign;

use anyhow::{Result, anyhow, ensure};
use ferrule_tests::{Job, Outcome};

use crate::selection::Exclusions;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub passed: usize,
    pub failed: usize,
    /// By the suite itself, or for want of a tool.
    pub skipped: usize,
    /// By `exclusions.txt`.
    pub excluded: usize,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
        self.excluded += other.excluded;
    }
}

pub struct Verdict {
    pub counts: Counts,
    /// Why it failed or was skipped.
    pub reason: String,
    pub outcome: Option<Outcome>,
}

impl Verdict {
    pub fn not_run(counts: Counts) -> Self {
        Self { counts, reason: String::new(), outcome: None }
    }

    /// An excluded test still runs, so that an exclusion cannot outlive its reason.
    fn excluded(self, may_pass: bool) -> Self {
        if self.counts.passed == 0 || may_pass {
            return Self { counts: Counts { excluded: 1, ..Counts::default() }, ..self };
        }
        Self::of(Err(anyhow!("it passes, so take it out of exclusions.txt")), self.outcome)
    }

    /// The verdict on a job that is one test.
    pub fn of(result: Result<()>, outcome: Option<Outcome>) -> Self {
        let failed = usize::from(result.is_err());
        let reason = result.err().map(|error| format!("{error:#}")).unwrap_or_default();
        Self { counts: Counts { passed: 1 - failed, failed, ..Counts::default() }, reason, outcome }
    }
}

/// What a case needs from the runner.
pub struct Context<'a> {
    timeout: Option<u64>,
    pub exclusions: &'a Exclusions,
}

impl Context<'_> {
    pub fn run(&self, job: Job) -> Outcome {
        self.timeout.into_iter().fold(job, Job::timeout).start().wait()
    }
}

type Body = Box<dyn Fn(&Context) -> Result<Verdict>>;

pub struct Case {
    /// The row of the table that it counts in.
    pub area: String,
    pub name: String,
    /// Tells it from other runs of the same test.
    pub variant: String,
    /// More skips than this in its whole area are a failure.
    pub most_skips: usize,
    body: Body,
}

impl Case {
    /// An error from `body` fails the case: it could not be fetched or built.
    pub fn new(
        area: &str,
        name: &str,
        variant: &str,
        body: impl Fn(&Context) -> Result<Verdict> + 'static,
    ) -> Self {
        let [area, name, variant] = [area, name, variant].map(str::to_owned);
        Self { area, name, variant, most_skips: usize::MAX, body: Box::new(body) }
    }

    pub fn skipping_at_most(self, most_skips: usize) -> Self {
        Self { most_skips, ..self }
    }

    pub fn skipped(area: &str, name: &str, reason: &'static str) -> Self {
        Self::new(area, name, "", move |_| {
            let counts = Counts { skipped: 1, ..Counts::default() };
            Ok(Verdict { counts, reason: reason.into(), outcome: None })
        })
    }

    pub fn run(&self, timeout: Option<u64>, exclusions: &Exclusions) -> Verdict {
        let verdict = (self.body)(&Context { timeout, exclusions })
            .unwrap_or_else(|error| Verdict::of(Err(error), None));
        match exclusions.has(&self.name) {
            true => verdict.excluded(exclusions.may_pass(&self.name)),
            false => verdict,
        }
    }
}

pub fn ended_well(outcome: &Outcome) -> Result<()> {
    ensure!(!outcome.timed_out, "timed out");
    let complaint = outcome.stderr.lines().next().or(outcome.stdout.lines().last()).unwrap_or("");
    ensure!(outcome.status.success(), "{}: {complaint}", outcome.status);
    Ok(())
}
