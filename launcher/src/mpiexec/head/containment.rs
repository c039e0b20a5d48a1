//! How far a failure reaches.
//!
//! A job that fails takes along each job that one of its ranks is connected to when it ends. Ranks
//! tell that on the socket that is read before their end is reported, so it is never out of date. In
//! a fault-tolerant job, a rank's death ends nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::failure::{Failure, Severity};
use super::node::NodeIndex;
use super::{GRACE_AFTER_FAILURE, Head};
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{JobName, JobNumber, RankExit, RankId};

/// The ranks that see a job to its end exit within this time of each other, or are lost in it.
const LAST_EXITS: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Connections {
    /// Those of our jobs that have had a connection.
    numbers: BTreeMap<JobName, JobNumber>,
    by_rank: BTreeMap<RankId, BTreeSet<JobName>>,
}

impl Connections {
    pub fn note(&mut self, rank: RankId, [own, other]: [JobName; 2], is_connected: bool) {
        self.numbers.insert(own, rank.job);
        let others = self.by_rank.entry(rank).or_default();
        _ = if is_connected { others.insert(other) } else { others.remove(&other) };
    }

    /// For a rank whose end concerns no other job.
    fn forget(&mut self, rank: RankId) {
        self.by_rank.remove(&rank);
    }

    pub fn forget_job(&mut self, number: JobNumber) {
        self.by_rank.retain(|rank, _| rank.job != number);
    }

    /// Whether any rank is connected to a job of another launcher.
    pub fn has_foreign(&self) -> bool {
        self.by_rank.values().flatten().any(|name| !self.numbers.contains_key(name))
    }

    /// Our jobs that the ranks which are `gone` were connected to.
    fn take(&mut self, gone: impl Fn(RankId) -> bool) -> Vec<JobNumber> {
        let names = self.by_rank.extract_if(.., |&rank, _| gone(rank)).flat_map(|(_, names)| names);
        names.filter_map(|name| self.numbers.get(&name).copied()).collect()
    }
}

/// The deaths that jobs have outlived.
#[derive(Default)]
pub struct Deaths {
    /// As under Hydra, the first gives the exit status, and only signals are reported.
    are_failures: bool,
    first_status: Option<u8>,
    /// When a rank last ended well, unless the job went on after that and lost more.
    /// The first is for any rank, and the second for those of the command line's job.
    survived: [Option<Time>; 2],
    /// A communicator has been aborted. A spawned rank that ends well may be only a spare then.
    has_abort: bool,
}

impl Deaths {
    pub fn new(are_failures: bool) -> Self {
        Self { are_failures, ..Self::default() }
    }

    fn note_survivor(&mut self, job: JobNumber) {
        self.survived[..=usize::from(job == 0)].fill(Some(clock::now()));
    }

    pub fn note_abort(&mut self) {
        self.has_abort = true;
    }

    pub fn status(&self) -> u8 {
        let survived = self.survived[usize::from(self.has_abort)];
        self.first_status.filter(|_| self.are_failures || survived.is_none()).unwrap_or(0)
    }
}

impl Head {
    pub(super) fn lose_node(&mut self, node: NodeIndex, cause: &str) {
        // A job whose parent is lost before it has joined is no failure of its own.
        let orphans = self.jobs.iter_mut().filter_map(|(&number, job)| {
            job.requester.take_if(|(parent, _)| *parent == node).map(|_| number)
        });
        let is_remote = !self.nodes.is_local(node);
        for number in Vec::from_iter(orphans.filter(|_| is_remote)) {
            self.end(number, Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        }
        let outlived = self.jobs.iter_mut().flat_map(|(&job, state)| {
            state.lose_node(node, cause).into_iter().map(move |rank| RankId { job, rank })
        });
        let outlived = Vec::from_iter(outlived);
        outlived.iter().for_each(|&rank| self.connections.forget(rank));
        if !outlived.is_empty() {
            self.tolerate(Failure::new(cause, 1));
        }
        if self.jobs.values().any(|job| !job.tolerant.is_empty()) {
            self.planner.avoid(self.nodes.name(node));
        }
    }

    pub(super) fn note_exit(&mut self, rank: RankId, host: &str, exit: RankExit) {
        self.process_table.note_ready(rank);
        let Some(job) = self.jobs.get_mut(&rank.job) else { return };
        let is_killed =
            matches!(exit, RankExit::Ended { wait_status, .. } if libc::WIFSIGNALED(wait_status));
        let (failure, severity) = Failure::of_exit(&job.name(rank.rank, host), exit);
        let has_died = matches!(severity, Severity::Primary | Severity::Secondary);
        if matches!(severity, Severity::Success | Severity::NoInit) {
            self.deaths.note_survivor(rank.job);
        }
        let is_quiet = self.deaths.are_failures && !is_killed;
        // A rank may as well be killed just after `MPI_Finalize` as just before.
        if job.outlives(rank.rank)
            && (has_died || is_killed || is_quiet && severity > Severity::Success)
        {
            job.lose_rank(rank.rank, failure.clone(), Severity::Success);
            self.connections.forget(rank);
            return self
                .tolerate(Failure { message: failure.message.filter(|_| !is_quiet), ..failure });
        }
        if matches!(severity, Severity::AfterFinalize | Severity::AfterSessions) && !job.is_ending {
            self.failure.get_or_insert(failure.clone());
        }
        job.lose_rank(rank.rank, failure, severity);
        match has_died {
            true => self.limit_saving(),
            false => self.connections.forget(rank),
        }
    }

    /// Ends a job that has failed, and leaves the others to [`Self::spread_failures`].
    pub(super) fn fail_job(&mut self, number: JobNumber, failure: Failure) {
        if self.is_ending {
            return;
        }
        self.say_failure();
        self.failure = Some(failure);
        self.end_as_failed(number);
    }

    fn end_as_failed(&mut self, number: JobNumber) {
        if let Some(job) = self.jobs.get_mut(&number).filter(|job| !job.has_failed) {
            job.has_failed = true;
            self.end(number, Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        }
        if self.jobs.values().all(|job| job.is_ending) {
            self.is_ending = true;
            self.nodes.cancel_connecting();
        }
    }

    /// Ends the jobs that were connected to the ranks of failed ones, as those ranks end.
    pub(super) fn spread_failures(&mut self) {
        let jobs = &self.jobs;
        if self.is_ending || !jobs.values().any(|job| job.has_failed) {
            return;
        }
        let is_gone =
            |id: RankId| jobs.get(&id.job).is_some_and(|job| job.has_failed && !job.runs(id.rank));
        for number in self.connections.take(is_gone) {
            // A parent that is still waiting for it must hear of that.
            let cause = self.failure.clone();
            if !cause.is_some_and(|cause| self.refuse_spawn(number, &cause)) {
                self.end_as_failed(number);
            }
        }
    }

    /// For a failure that other jobs outlive.
    pub(super) fn say_failure(&mut self) {
        if let Some(message) = self.failure.as_mut().and_then(|failure| failure.message.take()) {
            self.print_crashes();
            self.printer.say(message);
        }
    }

    pub(super) fn tolerate(&mut self, death: Failure) {
        self.deaths.first_status.get_or_insert(death.status);
        for survived in &mut self.deaths.survived {
            survived.take_if(|time| *time + LAST_EXITS < clock::now());
        }
        if let Some(message) = death.message {
            self.print_crashes();
            self.printer.say(format_args!("{message}; the job goes on"));
        }
    }
}
