//! Jobs that ranks ask for.
//!
//! Until the parent says that the children have connected, their failure is the parent's to
//! handle: it goes there and ends only them. Afterwards it is like any other job's.

use ferrule_pmi::spawn::SpawnMessage;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::failure::Failure;
use super::node::NodeIndex;
use super::{GRACE_AFTER_FAILURE, Head};
use crate::mpiexec::protocol::{JobNumber, Order, SpawnId};

/// The node that a spawn request came from, and that agent's id for it.
pub type Requester = (NodeIndex, SpawnId);

pub const ENDING: &str = "the mpiexec that starts them is ending, on a signal or a failure";

/// Drops what a rank of another launcher passes on to us: its descriptors and its binding.
pub fn drop_inherited_state() {
    // `close_range` would need Linux 5.9.
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open = Vec::from_iter(names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: this process has opened nothing yet, so no value owns the descriptor.
        unsafe { libc::close(descriptor) };
    }
    let mut all = CpuSet::new();
    // The kernel cuts the set down to what our control group allows.
    let _ = (0..CpuSet::count())
        .try_for_each(|cpu| all.set(cpu))
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &all));
}

impl Head {
    /// Whether the process that started us has yet to ask for its job.
    pub(super) fn awaits_spawn_request(&self) -> bool {
        self.has_foreign_parent && self.next_job == 0
    }

    pub(super) fn spawn(&mut self, requester: Requester, message: SpawnMessage) {
        let load = |host: &str| {
            let node = self.nodes.find(host);
            self.jobs.values().map(|job| node.map_or(0, |node| job.running_on(node))).sum()
        };
        let plan = match self.is_ending {
            true => Err(anyhow::anyhow!(ENDING)),
            false => self.planner.spawned(message, self.nodes.name(requester.0), load),
        };
        match plan {
            Ok(plan) => {
                let number = self.start(plan);
                self.jobs.get_mut(&number).expect("it has just started").spawned_by(requester);
            }
            Err(error) => self.refuse(requester, format!("{error:#}")),
        }
    }

    /// Those that have asked for a job, and have had neither it nor a refusal.
    pub(super) fn waiting_parents(&self) -> Vec<Requester> {
        self.jobs.values().filter(|job| !job.is_ending).filter_map(|job| job.requester).collect()
    }

    pub(super) fn refuse(&mut self, (node, spawn_id): Requester, cause: String) {
        self.nodes.order(node, Order::RefuseSpawn { spawn_id, cause });
    }

    /// Hands a job's failure to its parent, if that still waits for it.
    pub(super) fn refuse_spawn(&mut self, number: JobNumber, failure: &Failure) -> bool {
        let Some(job) = self.jobs.get_mut(&number) else { return false };
        let Some(requester) = job.requester else { return false };
        job.refusal = Some(failure.clone());
        self.refuse(requester, failure.message.clone().unwrap_or_default());
        self.end(number, Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        true
    }

    fn answer(&mut self, requester: Requester) -> Option<(JobNumber, Option<Failure>)> {
        let (&number, job) =
            self.jobs.iter_mut().find(|(_, job)| job.requester == Some(requester))?;
        job.requester = None;
        Some((number, job.refusal.take()))
    }

    pub(super) fn spawn_joined(&mut self, requester: Requester) {
        // The job failed just before the parent reported that it had connected.
        match self.answer(requester) {
            Some((number, Some(failure))) if !self.jobs[&number].tolerant.is_empty() => {
                self.tolerate(failure);
            }
            Some((_, Some(failure))) => self.fail(failure),
            _ => {}
        }
    }

    pub(super) fn spawn_closed(&mut self, requester: Requester) {
        if let Some((number, _)) = self.answer(requester) {
            self.end(number, Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        }
        // A foreign parent's socket has id 0, and closes only when that process ends.
        let has_lost_parent =
            self.has_foreign_parent && self.nodes.is_local(requester.0) && requester.1 == 0;
        let is_tolerant = self.jobs.values().any(|job| !job.tolerant.is_empty());
        let goes_on = self.jobs.values().any(|job| !job.is_ending)
            && (is_tolerant || !self.connections.has_foreign());
        if has_lost_parent && !goes_on {
            self.abandon(Some(Signal::SIGTERM), GRACE_AFTER_FAILURE);
        }
    }
}
