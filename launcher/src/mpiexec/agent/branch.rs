//! What a relay does to the messages that pass it, so that neither the head nor a leaf has work for
//! each node of a job. It does no I/O.
//!
//! Reports that the head needs from every node go up together. The entries of a fence stay here,
//! and a child fetches those of one node at a time.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use crate::mpiexec::protocol::{Entries, JobNumber, NodeIndex, Order, Report};

#[derive(Default)]
pub struct Branch(HashMap<JobNumber, Job>);

#[derive(Default)]
struct Job {
    /// How many children run it.
    children: usize,
    gathered: HashMap<Discriminant<Report>, Vec<(NodeIndex, Report)>>,
    uses_mpi: bool,
    /// What each node has put, and which of those has each key.
    blocks: Vec<Entries>,
    block_of: HashMap<String, usize>,
}

impl Branch {
    /// Returns what to send to so many children in place of `order`.
    pub fn pass_down(&mut self, children: usize, order: Order) -> Order {
        match order {
            Order::Start(ref launch) => self.0.entry(launch.job).or_default().children += children,
            Order::FenceComplete { job: number, blocks: Some(blocks) } => {
                let job = self.0.entry(number).or_default();
                for block in blocks {
                    job.block_of
                        .extend(block.iter().map(|(key, _)| (key.clone(), job.blocks.len())));
                    job.blocks.push(block);
                }
                return Order::FenceComplete { job: number, blocks: None };
            }
            Order::Forget(job) => _ = self.0.remove(&job),
            _ => {}
        }
        order
    }

    /// Returns what to send to the head now.
    pub fn pass_up(&mut self, node: NodeIndex, report: Report) -> Vec<(NodeIndex, Report)> {
        let job = match &report {
            Report::UsesMpi(job)
            | Report::Ready(job)
            | Report::Started(job, _)
            | Report::Fence { job, .. } => self.0.get_mut(job),
            _ => None,
        };
        match (job, report) {
            (Some(Job { uses_mpi: true, .. }), Report::UsesMpi(_)) => Vec::new(),
            (Some(job), report @ Report::UsesMpi(_)) => {
                job.uses_mpi = true;
                vec![(node, report)]
            }
            (Some(job), report) => {
                let gathered = job.gathered.entry(discriminant(&report)).or_default();
                gathered.push((node, report));
                if gathered.len() == job.children { std::mem::take(gathered) } else { Vec::new() }
            }
            (None, report) => vec![(node, report)],
        }
    }

    /// The answer to [`Report::Fetch`].
    pub fn fetch(&self, job: JobNumber, key: String) -> Order {
        let block = self.0.get(&job).and_then(|job| {
            let index = *job.block_of.get(&key)?;
            // A later fence may have put some of its keys again.
            let current = job.blocks[index].iter().filter(|(key, _)| job.block_of[key] == index);
            Some(current.cloned().collect())
        });
        Order::Fetched { job, key, entries: block.unwrap_or_default() }
    }
}
