//! Exchanges along the edges of a topology.

use super::blocks;
use crate::Collective;
use crate::schedule::{Builder, Space};

pub fn build(s: &mut Builder) {
    let (shape, neighbours) = (s.shape, s.seat.neighbours.expect("the caller has a topology"));
    let (sources, destinations) = (&neighbours.sources, &neighbours.destinations);
    let inputs = blocks(Space::Input, &shape.input, destinations.len() as u32);
    let outputs = blocks(Space::Output, &shape.output, sources.len() as u32);
    // In a periodic dimension of size 1 or 2, one rank is both neighbours. Its first message went
    // downwards, so it belongs in the block for the upper neighbour.
    let order = (0..sources.len()).map(|edge| edge ^ usize::from(neighbours.cartesian));
    let receives = order.filter_map(|edge| Some((sources[edge]?, outputs.get(edge as u32))));
    let sends = destinations.iter().zip(0..).filter_map(|(&to, edge)| match shape.collective {
        Collective::NeighborAllgather => Some((to?, inputs.all)),
        _ => Some((to?, inputs.get(edge))),
    });
    s.all_at_once(receives, sends);
}
