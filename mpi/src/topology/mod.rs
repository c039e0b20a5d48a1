//! Virtual topologies: who is whose neighbour in a communicator.
//!
//! Ranks are never reordered, which the standard allows.

mod cartesian;
mod dims;
mod graph;

use std::sync::Arc;

pub use self::cartesian::{Cartesian, Dimension};
pub use self::dims::balance_dims;
pub use self::graph::{Adjacency, Edge, Graph, Neighbour};
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;

/// The shape of a communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topology {
    /// A grid or a torus.
    Cartesian(Cartesian),
    /// A graph that every process knows in full.
    Graph(Graph),
    /// A graph of which each process knows its own edges.
    Distributed(Adjacency),
}

/// Ranks in the order of a neighbourhood collective's blocks; `None` is past the edge of a grid.
pub type Neighbours = Vec<Option<u32>>;

impl Comm {
    /// `None` unless it was made with one.
    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.get().map(Arc::as_ref)
    }

    /// Those whom this process receives from, and those whom it sends to.
    pub fn neighbours(&self) -> Result<(Neighbours, Neighbours)> {
        let both_ways = |ranks: Neighbours| (ranks.clone(), ranks);
        let ranks = |list: &[Neighbour]| list.iter().map(|other| Some(other.rank)).collect();
        Ok(match self.topology() {
            Some(Topology::Cartesian(grid)) => both_ways(grid.neighbours(self.rank())),
            Some(Topology::Graph(graph)) => {
                both_ways(graph.neighbours(self.rank())?.iter().copied().map(Some).collect())
            }
            Some(Topology::Distributed(own)) => (ranks(&own.sources), ranks(&own.destinations)),
            None => bail!(Topology, "comm has no topology, so it has no neighbours"),
        })
    }

    /// The rank that this process would have in a topology of `size` processes.
    pub fn rank_in_topology(&self, size: u32) -> Result<Option<u32>> {
        self.check_intra()?;
        if size > self.size() {
            bail!(Arg, "the topology has {size} processes, but comm has only {}", self.size());
        }
        Ok(Some(self.rank()).filter(|&rank| rank < size))
    }

    /// The first `size` processes in a new communicator.
    fn first_in(&self, size: u32, topology: Topology) -> Result<Option<Self>> {
        let colour = self.rank_in_topology(size)?.map(drop);
        Ok(self.split(colour, 0)?.map(|comm| comm.shaped(topology)))
    }

    fn shaped(self, topology: Topology) -> Self {
        self.0.topology.get_or_init(|| Arc::new(topology));
        self
    }

    fn whole_in(&self, topology: Topology) -> Result<Self> {
        Ok(self.first_in(self.size(), topology)?.expect("every process is among them"))
    }
}
