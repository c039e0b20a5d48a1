//! Jobs that ranks ask for.
//!
//! Until the parent says that the children have connected, their failure is the parent's to
//! handle: it goes there and ends only them. Afterwards it ends everything, as any rank's does.

use ferrule_pmi::spawn::Commission;
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::failure::Failure;
use super::node::NodeIndex;
use super::{GRACE_AFTER_FAILURE, Head};
use crate::mpiexec::protocol::{JobNumber, Order, Ticket};

/// Where a request came from.
pub type Asker = (NodeIndex, Ticket);

/// Drops what a rank of another launcher passes on to us: its descriptors and its binding.
pub fn shed_inheritance() {
    // SAFETY: this process has opened nothing yet, so no value owns these descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let mut all = CpuSet::new();
    // The kernel cuts the set down to what our control group allows.
    let _ = (0..CpuSet::count())
        .try_for_each(|cpu| all.set(cpu))
        .and_then(|()| sched_setaffinity(Pid::from_raw(0), &all));
}

impl Head {
    /// Whether the process that started us has yet to ask for its job.
    pub(super) fn awaits_stranger(&self) -> bool {
        self.serves_stranger && self.next_job == 0
    }

    pub(super) fn spawn(&mut self, asker: Asker, commission: Commission) {
        let load = |host: &str| {
            let node = self.nodes.find(host);
            self.jobs.values().map(|job| node.map_or(0, |node| job.running_on(node))).sum()
        };
        let plan = match self.is_ending {
            true => Err(anyhow::anyhow!("the job is ending")),
            false => self.planner.spawned(commission, self.nodes.name(asker.0), load),
        };
        match plan {
            Ok(plan) => {
                let number = self.start(plan, None);
                self.jobs.get_mut(&number).expect("it has just started").spawned_by(asker);
            }
            Err(error) => self.refuse(asker, format!("{error:#}")),
        }
    }

    fn refuse(&mut self, (node, ticket): Asker, cause: String) {
        self.nodes.order(node, Order::RefuseSpawn { ticket, cause });
    }

    /// Hands a job's failure to its parent, if that still waits for it.
    pub(super) fn refuse_spawn(&mut self, number: JobNumber, failure: &Failure) -> bool {
        let Some(job) = self.jobs.get_mut(&number) else { return false };
        let Some(asker) = job.asker else { return false };
        job.refusal = Some(failure.clone());
        self.refuse(asker, failure.message.clone().unwrap_or_default());
        self.end(number, Signal::SIGTERM, GRACE_AFTER_FAILURE);
        true
    }

    fn answer(&mut self, asker: Asker) -> Option<(JobNumber, Option<Failure>)> {
        let (&number, job) = self.jobs.iter_mut().find(|(_, job)| job.asker == Some(asker))?;
        job.asker = None;
        Some((number, job.refusal.take()))
    }

    pub(super) fn spawn_joined(&mut self, asker: Asker) {
        // The refusal crossed the parent's word that all is well.
        if let Some((_, Some(failure))) = self.answer(asker) {
            self.fail(failure);
        }
    }

    pub(super) fn spawn_closed(&mut self, asker: Asker) {
        if let Some((number, _)) = self.answer(asker) {
            self.end(number, Signal::SIGTERM, GRACE_AFTER_FAILURE);
        }
        // That socket is the first, and stays open for as long as the process lives.
        if self.serves_stranger && self.nodes.is_local(asker.0) && asker.1 == 0 {
            self.abandon(Signal::SIGTERM, GRACE_AFTER_FAILURE);
        }
    }
}
