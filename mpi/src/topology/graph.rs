//! General graphs: known in full to every process, or distributed.

use serde::{Deserialize, Serialize};

use super::Topology;
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;

/// Each process's neighbours, one list after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    ends: Vec<u32>,
    edges: Vec<u32>,
}

impl Graph {
    /// The list of rank `r` ends at `edges[ends[r]]`.
    pub fn new(ends: Vec<u32>, edges: Vec<u32>) -> Result<Self> {
        if !ends.is_sorted() || ends.last().map_or(0, |&end| end as usize) != edges.len() {
            bail!(Arg, "index must not fall, and must end at the number of edges");
        }
        let size = ends.len();
        if let Some(index) = edges.iter().position(|&rank| rank as usize >= size) {
            bail!(Arg, "edges[{index}] is {}, but the graph has {size} nodes", edges[index]);
        }
        Ok(Self { ends, edges })
    }

    /// Where each rank's list ends.
    pub fn ends(&self) -> &[u32] {
        &self.ends
    }

    /// All the lists.
    pub fn edges(&self) -> &[u32] {
        &self.edges
    }

    /// One rank's list.
    pub fn neighbours(&self, rank: u32) -> Result<&[u32]> {
        let Some(&end) = self.ends.get(rank as usize) else {
            bail!(Rank, "rank is {rank}, but the graph has {} nodes", self.ends.len());
        };
        let start = rank.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        Ok(&self.edges[start as usize..end as usize])
    }
}

/// The other end of one of this process's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub rank: u32,
    pub weight: u32,
}

/// One process's edges in a distributed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Adjacency {
    pub sources: Vec<Neighbour>,
    pub destinations: Vec<Neighbour>,
    /// Whether the weights mean anything.
    pub weighted: bool,
}

/// An edge between any two processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edge {
    pub source: u32,
    pub destination: u32,
    pub weight: u32,
}

impl Comm {
    /// The first processes, arranged in `graph`. The rest get no communicator.
    pub fn create_graph(&self, graph: Graph) -> Result<Option<Self>> {
        self.first_in(graph.ends.len() as u32, Topology::Graph(graph))
    }

    /// Fails unless the communicator was made by [`Self::create_graph`].
    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => bail!(Topology, "comm has no graph topology"),
        }
    }

    /// A distributed graph for which each process gives exactly its own edges.
    pub fn create_adjacent(&self, own: Adjacency) -> Result<Self> {
        self.check_ends(own.sources.iter().chain(&own.destinations).map(|other| other.rank))?;
        self.whole_in(Topology::Distributed(own))
    }

    /// A distributed graph for which any process gives any edges.
    pub fn create_distributed(&self, edges: &[Edge], weighted: bool) -> Result<Self> {
        self.check_intra()?;
        self.check_ends(edges.iter().flat_map(|edge| [edge.source, edge.destination]))?;
        let to_ends = edges.iter().flat_map(|&edge| {
            let other = Some(edge.destination).filter(|&end| end != edge.source);
            [edge.source].into_iter().chain(other).map(move |end| (end, edge))
        });
        let mut own = Adjacency { weighted, ..Adjacency::default() };
        for Edge { source, destination, weight } in self.deliver_values(to_ends)? {
            if destination == self.rank() {
                own.sources.push(Neighbour { rank: source, weight });
            }
            if source == self.rank() {
                own.destinations.push(Neighbour { rank: destination, weight });
            }
        }
        self.whole_in(Topology::Distributed(own))
    }

    /// Fails unless the communicator is a distributed graph.
    pub fn adjacency(&self) -> Result<&Adjacency> {
        match self.topology() {
            Some(Topology::Distributed(own)) => Ok(own),
            _ => bail!(Topology, "comm has no distributed graph topology"),
        }
    }

    fn check_ends(&self, mut ranks: impl Iterator<Item = u32>) -> Result<()> {
        match ranks.find(|&rank| rank >= self.size()) {
            Some(rank) => bail!(Rank, "an edge ends at {rank}, but comm has {} ranks", self.size()),
            None => Ok(()),
        }
    }
}
