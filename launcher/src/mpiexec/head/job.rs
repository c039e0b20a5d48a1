//! What the head knows of one job: who still runs, the fence, and the likeliest cause of failure.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::failure::{Failure, Weight};
use super::node::NodeIndex;
use super::spawning::Asker;
use crate::mpiexec::clock::{self, Time};
use crate::mpiexec::protocol::{Entries, Lookup};

/// How long a failure that may be an effect waits for its cause to be reported.
const WAIT_FOR_CAUSE: Duration = Duration::from_millis(500);

pub struct Job {
    /// The node of each rank that still runs.
    running: BTreeMap<u32, NodeIndex>,
    /// The same for each rank that runs or whose output is still open.
    open: BTreeMap<u32, NodeIndex>,
    nodes: Vec<NodeIndex>,
    fence: Entries,
    nodes_in_fence: usize,
    pub names: HashMap<String, String>,
    uses_mpi: bool,
    /// The weightiest failure so far, the first among equals, and when it came.
    suspect: Option<(Failure, Weight, Time)>,
    is_spawned: bool,
    /// The parent, while it waits for the job to connect.
    pub asker: Option<Asker>,
    /// The failure that the parent was told of.
    pub refusal: Option<Failure>,
    pub is_ending: bool,
}

impl Job {
    /// `nodes` has an entry for each rank.
    pub fn new(mut nodes: Vec<NodeIndex>) -> Self {
        let running = BTreeMap::from_iter((0..).zip(nodes.iter().copied()));
        nodes.sort_unstable();
        nodes.dedup();
        Self {
            open: running.clone(),
            running,
            nodes,
            fence: Vec::new(),
            nodes_in_fence: 0,
            names: HashMap::new(),
            uses_mpi: false,
            suspect: None,
            is_spawned: false,
            asker: None,
            refusal: None,
            is_ending: false,
        }
    }

    /// A spawned job must call `MPI_Init`, since its parent waits for it.
    pub fn spawned_by(&mut self, asker: Asker) {
        (self.is_spawned, self.asker, self.uses_mpi) = (true, Some(asker), true);
    }

    pub fn uses_mpi(&mut self) {
        self.uses_mpi = true;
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

    /// Counts one node in. After the last, returns what all have put.
    pub fn reach_fence(&mut self, entries: Entries) -> Option<Entries> {
        self.fence.extend(entries);
        self.nodes_in_fence = (self.nodes_in_fence + 1) % self.nodes.len();
        (self.nodes_in_fence == 0).then(|| std::mem::take(&mut self.fence))
    }

    pub fn look_up(&self, name: &str, owner: Option<u32>) -> Lookup {
        match self.names.get(name) {
            Some(port) => Lookup::Found(port.clone()),
            None if owner.is_none_or(|rank| self.running.contains_key(&rank)) => Lookup::Absent,
            None => Lookup::OwnerHasEnded,
        }
    }

    pub fn lose_rank(&mut self, rank: u32, failure: Failure, weight: Weight) {
        self.running.remove(&rank);
        self.blame(failure, weight);
    }

    pub fn close_rank(&mut self, rank: u32) {
        self.open.remove(&rank);
    }

    pub fn lose_node(&mut self, node: NodeIndex, cause: &str) {
        if self.open.values().any(|&place| place == node) {
            self.open.retain(|_, place| *place != node);
            self.running.retain(|_, place| *place != node);
            self.blame(Failure::new(cause, 1), Weight::Cause);
        }
        self.asker.take_if(|(parent, _)| *parent == node);
    }

    pub fn blame(&mut self, failure: Failure, weight: Weight) {
        let outweighs = self.suspect.as_ref().is_none_or(|(_, other, _)| weight > *other);
        if weight >= Weight::Absence && outweighs && !self.is_ending {
            self.suspect = Some((failure, weight, clock::now()));
        }
    }

    /// When the present suspect will be found guilty.
    pub fn deadline(&self) -> Option<Time> {
        let (_, weight, since) = self.suspect.as_ref()?;
        match weight {
            Weight::Absence | Weight::AfterSessions => self.uses_mpi.then_some(*since),
            Weight::Effect => Some(*since + WAIT_FOR_CAUSE),
            // Let the others of a plain program say their piece too.
            Weight::Exit if !self.uses_mpi && !self.running.is_empty() => {
                Some(*since + WAIT_FOR_CAUSE)
            }
            _ => Some(*since),
        }
    }

    /// The weight of the job's failure, once no better cause can be expected.
    pub fn decided(&self) -> Option<Weight> {
        let (_, weight, _) = self.suspect.as_ref()?;
        (self.deadline()? <= clock::now()).then_some(*weight)
    }

    pub fn take_failure(&mut self) -> Option<Failure> {
        self.suspect.take().map(|(failure, ..)| failure)
    }

    pub fn end(&mut self) {
        (self.is_ending, self.suspect) = (true, None);
    }

    pub fn is_over(&self) -> bool {
        self.open.is_empty() && self.asker.is_none() && self.deadline().is_none()
    }
}
