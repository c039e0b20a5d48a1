//! What the head knows of one job: who still runs, the fence, and the likeliest cause of failure.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::failure::{Failure, Severity};
use super::node::NodeIndex;
use super::spawning::Requester;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{Entries, Lookup};

/// How long a secondary failure is held back, in case its cause is still to be reported.
const WAIT_FOR_CAUSE: Duration = Duration::from_millis(500);

pub struct Job {
    /// The node of each rank that still runs.
    running: BTreeMap<u32, NodeIndex>,
    /// The same for each rank that runs or whose output is still open.
    open: BTreeMap<u32, NodeIndex>,
    nodes: Vec<NodeIndex>,
    nodes_ready: usize,
    /// What each node has put.
    fence: Vec<Entries>,
    nodes_in_fence: usize,
    pub names: HashMap<String, String>,
    uses_mpi: bool,
    has_fenced: bool,
    /// The ranks that have asked for fault tolerance.
    pub tolerant: BTreeSet<u32>,
    size: usize,
    /// The most severe failure so far, the first among equals, and when it came.
    worst_failure: Option<(Failure, Severity, Time)>,
    is_spawned: bool,
    /// The parent, while it waits for the job to connect.
    pub requester: Option<Requester>,
    /// The failure that the parent was told of.
    pub refusal: Option<Failure>,
    pub is_ending: bool,
    /// It is ending for a failure, which connected jobs share.
    pub has_failed: bool,
}

impl Job {
    /// `nodes` has an entry for each rank.
    pub fn new(mut nodes: Vec<NodeIndex>) -> Self {
        let running = BTreeMap::from_iter((0..).zip(nodes.iter().copied()));
        nodes.sort_unstable();
        nodes.dedup();
        Self {
            open: running.clone(),
            size: running.len(),
            running,
            nodes,
            nodes_ready: 0,
            fence: Vec::new(),
            nodes_in_fence: 0,
            names: HashMap::new(),
            uses_mpi: false,
            has_fenced: false,
            tolerant: BTreeSet::new(),
            worst_failure: None,
            is_spawned: false,
            requester: None,
            refusal: None,
            is_ending: false,
            has_failed: false,
        }
    }

    /// A spawned job must call `MPI_Init`, since its parent waits for it.
    pub fn spawned_by(&mut self, requester: Requester) {
        (self.is_spawned, self.requester, self.uses_mpi) = (true, Some(requester), true);
    }

    pub fn uses_mpi(&mut self) {
        self.uses_mpi = true;
        if self.tolerant.iter().any(|&rank| !self.runs(rank)) {
            let cause = "a rank has ended before all have called MPI_Init";
            self.note_failure(Failure::new(cause, 1), Severity::NoInit);
        }
    }

    /// Whether the job goes on if the rank fails now. The fence of `MPI_Init` needs every rank, and
    /// so does a parent that waits.
    pub fn outlives(&self, rank: u32) -> bool {
        let has_started = self.requester.is_none() && (self.has_fenced || !self.uses_mpi);
        self.tolerant.contains(&rank) && has_started && !self.is_ending
    }

    pub fn runs(&self, rank: u32) -> bool {
        self.running.contains_key(&rank)
    }

    pub fn nodes(&self) -> &[NodeIndex] {
        &self.nodes
    }

    pub fn running(&self) -> impl Iterator<Item = u32> {
        self.running.keys().copied()
    }

    pub fn open(&self) -> impl Iterator<Item = u32> {
        self.open.keys().copied()
    }

    pub fn running_on(&self, node: NodeIndex) -> u32 {
        self.running.values().filter(|&&place| place == node).count() as u32
    }

    /// "rank 3 on node1"
    pub fn name(&self, rank: u32, host: &str) -> String {
        format!("{}rank {rank} on {host}", if self.is_spawned { "spawned " } else { "" })
    }

    /// Counts one node as able to start its ranks, and returns whether all are.
    pub fn note_ready(&mut self) -> bool {
        self.nodes_ready += 1;
        self.nodes_ready == self.nodes.len()
    }

    /// Counts one node in. After the last, returns what all have put.
    pub fn enter_fence(&mut self, entries: Entries) -> Option<Vec<Entries>> {
        self.fence.extend(Some(entries).filter(|it| !it.is_empty()));
        self.nodes_in_fence = (self.nodes_in_fence + 1) % self.nodes.len();
        if self.nodes_in_fence > 0 {
            return None;
        }
        if !self.tolerant.is_empty() && self.tolerant.len() < self.size {
            let cause = "only some ranks are fault tolerant; set FERRULE_ULFM alike in all";
            self.note_failure(Failure::new(cause, 1), Severity::Primary);
        }
        self.has_fenced = true;
        Some(std::mem::take(&mut self.fence))
    }

    pub fn look_up(&self, name: &str, owner: Option<u32>) -> Lookup {
        match self.names.get(name) {
            Some(port) => Lookup::Found(port.clone()),
            None if owner.is_none_or(|rank| self.running.contains_key(&rank)) => Lookup::Absent,
            None => Lookup::OwnerHasEnded,
        }
    }

    pub fn lose_rank(&mut self, rank: u32, failure: Failure, severity: Severity) {
        self.running.remove(&rank);
        self.note_failure(failure, severity);
    }

    pub fn close_rank(&mut self, rank: u32) {
        self.open.remove(&rank);
    }

    /// Returns the ranks whose loss the job outlives.
    pub fn lose_node(&mut self, node: NodeIndex, cause: &str) -> Vec<u32> {
        let lost = self.open.extract_if(.., |_, place| *place == node).map(|(rank, _)| rank);
        let mut lost = Vec::from_iter(lost);
        self.running.retain(|_, place| *place != node);
        if !lost.iter().all(|&rank| self.outlives(rank)) {
            self.note_failure(Failure::new(cause, 1), Severity::Primary);
            lost.clear();
        }
        lost
    }

    pub fn note_failure(&mut self, failure: Failure, severity: Severity) {
        let is_worse = self.worst_failure.as_ref().is_none_or(|(_, other, _)| severity > *other);
        if severity >= Severity::NoInit && is_worse && !self.is_ending {
            self.worst_failure = Some((failure, severity, clock::now()));
        }
    }

    /// When the most severe failure so far becomes final, and ends the job.
    pub fn deadline(&self) -> Option<Time> {
        let (_, severity, since) = self.worst_failure.as_ref()?;
        match severity {
            Severity::NoInit | Severity::AfterSessions => self.uses_mpi.then_some(*since),
            Severity::Secondary => Some(*since + WAIT_FOR_CAUSE),
            // In a job without MPI, the other ranks get time to print their own errors.
            Severity::ErrorWithoutInit if !self.uses_mpi && !self.running.is_empty() => {
                Some(*since + WAIT_FOR_CAUSE)
            }
            _ => Some(*since),
        }
    }

    /// The severity of the job's failure, once no better cause can be expected.
    pub fn decided(&self) -> Option<Severity> {
        let (_, severity, _) = self.worst_failure.as_ref()?;
        (self.deadline()? <= clock::now()).then_some(*severity)
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.worst_failure.take().map(|(failure, ..)| failure)
    }

    pub fn end(&mut self) {
        (self.is_ending, self.worst_failure) = (true, None);
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty() && self.requester.is_none() && self.deadline().is_none()
    }
}
