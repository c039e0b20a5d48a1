//! What the head does with each report of an agent.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::Head;
use super::failure::{Failure, Severity};
use super::job::Job;
use crate::mpiexec::control;
use crate::mpiexec::protocol::{JobNumber, NodeIndex, Order, RankId, Report};

impl Head {
    pub(super) fn handle_report(&mut self, node: NodeIndex, report: Report) {
        let host = &self.nodes.name(node).clone();
        match report {
            Report::Output { .. }
            | Report::Notice(_)
            | Report::Listening(_)
            | Report::Relayed(_)
            | Report::Ended(_)
            | Report::Fetch { .. }
            | Report::KeepsStepOpen => {
                unreachable!("the thread that receives it deals with it")
            }
            Report::Answering => {}
            Report::Gate(address) => self.nodes.note_gate(node, address),
            Report::Adopted(children) => self.nodes.note_adopted(node, &children),
            Report::Aborting => self.deaths.note_abort(),
            Report::Suspended => {
                self.suspension.iter_mut().for_each(|suspension| suspension.note(node))
            }
            Report::Signalled(signal) => Signal::try_from(signal)
                .into_iter()
                .for_each(|it| self.handle_signal(it, Some(node))),
            Report::Ready(number) => self.note_ready(number),
            Report::InputWanted => self.input.iter_mut().for_each(|input| input.wanted(node)),
            Report::InputClosed => self.input.iter_mut().for_each(|input| input.closed(node)),
            Report::UsesMpi(job) => self.jobs.get_mut(&job).into_iter().for_each(Job::uses_mpi),
            Report::Tolerant(RankId { job, rank }) => {
                self.jobs.entry(job).and_modify(|job| _ = job.tolerant.insert(rank));
                control::let_keepalive_decide();
            }
            Report::Connection { rank, jobs, is_connected } => {
                self.connections.note(rank, jobs, is_connected);
            }
            Report::Fence { job: number, entries, processes } => {
                self.process_table.note_processes(number, host, processes);
                let Some(job) = self.jobs.get_mut(&number) else { return };
                if let blocks @ Some(_) = job.enter_fence(entries) {
                    self.nodes
                        .order_each(job.nodes(), &Order::FenceComplete { job: number, blocks });
                }
            }
            Report::Publish { job, name, port } => {
                self.jobs.get_mut(&job).map(|job| job.names.insert(name, port));
            }
            Report::LookUp { rank, name, owner } => {
                if let Some(job) = self.jobs.get(&rank.job) {
                    self.nodes.order(node, Order::LookedUp(rank, job.look_up(&name, owner)));
                }
            }
            Report::Aborted { rank, code, reason, lost_peer } => {
                if let Some(job) = self.jobs.get_mut(&rank.job) {
                    let failure = Failure::of_abort(&job.name(rank.rank, host), code, reason);
                    job.note_failure(failure, Severity::of_failure(lost_peer));
                }
            }
            Report::Exited { rank, exit } => self.note_exit(rank, host, exit),
            Report::Closed(RankId { job, rank }) => {
                self.jobs.get_mut(&job).into_iter().for_each(|job| job.close_rank(rank))
            }
            Report::Activity(rank, activity) => {
                if let Some(hang_report) = &mut self.hang_report {
                    hang_report.note(rank, activity);
                }
            }
            Report::Stack(rank, stack) => {
                if let Some(hang_report) = &mut self.hang_report {
                    hang_report.note_stack(rank, stack);
                }
            }
            // One that follows another kind of failure is no cause.
            Report::Crashed(..) if self.is_ending && self.crashes.deadline().is_none() => {}
            Report::Crashed(rank, crash, stack) => self.crashes.note(rank, host, crash, stack),
            Report::Started(job, processes) | Report::Initialized(job, processes) => {
                self.process_table.note_processes(job, host, processes);
            }
            Report::Spawn { spawn_id, message } => self.spawn((node, spawn_id), *message),
            Report::SpawnJoined(spawn_id) => self.spawn_joined((node, spawn_id)),
            Report::SpawnClosed(spawn_id) => self.spawn_closed((node, spawn_id)),
        }
    }

    fn note_ready(&mut self, number: JobNumber) {
        let Some(job) = self.jobs.get_mut(&number) else { return };
        match job.note_ready() {
            true if self.is_dry_run => self.end_all(None, Duration::ZERO),
            true => self.nodes.order_each(job.nodes(), &Order::Proceed(number)),
            false => {}
        }
    }
}
