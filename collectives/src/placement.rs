//! Which ranks of a group share a node.
//!
//! Nodes are numbered in the order of their lowest ranks, so every member finds the same numbers.

use std::collections::HashMap;
use std::hash::Hash;

#[derive(Clone, Debug)]
pub struct Placement {
    node_of: Vec<u32>,
    /// Each node's ranks, ascending.
    residents: Vec<Vec<u32>>,
    leaders: Vec<u32>,
    consecutive: bool,
}

impl Placement {
    /// From anything that tells each rank's node from the others.
    pub fn new<Node: Eq + Hash>(nodes: impl IntoIterator<Item = Node>) -> Self {
        let mut numbers = HashMap::new();
        let (mut node_of, mut residents) = (Vec::new(), Vec::<Vec<u32>>::new());
        for (node, rank) in nodes.into_iter().zip(0..) {
            let number = *numbers.entry(node).or_insert_with(|| {
                residents.push(Vec::new());
                residents.len() - 1
            });
            residents[number].push(rank);
            node_of.push(number as u32);
        }
        let leaders = residents.iter().map(|ranks| ranks[0]).collect();
        Self { consecutive: node_of.is_sorted(), node_of, residents, leaders }
    }

    /// Nodes that are filled in turn.
    pub fn in_blocks(ranks: u32, per_node: u32) -> Self {
        Self::new((0..ranks).map(|rank| rank / per_node))
    }

    pub fn ranks(&self) -> u32 {
        self.node_of.len() as u32
    }

    pub fn nodes(&self) -> u32 {
        self.leaders.len() as u32
    }

    pub fn node_of(&self, rank: u32) -> u32 {
        self.node_of[rank as usize]
    }

    pub fn residents(&self, node: u32) -> &[u32] {
        &self.residents[node as usize]
    }

    /// A rank's position among the residents of its node.
    pub fn local_rank(&self, rank: u32) -> u32 {
        self.residents(self.node_of(rank)).partition_point(|&other| other < rank) as u32
    }

    /// The lowest rank of each node.
    pub fn leaders(&self) -> &[u32] {
        &self.leaders
    }

    /// Whether going through the nodes in turn meets the ranks in order.
    pub fn is_consecutive(&self) -> bool {
        self.consecutive
    }
}
