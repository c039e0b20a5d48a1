//! Collectives in which one rank of each node, its leader, uses the network for all of them.
//!
//! The table chooses the algorithm of each level. A root leads its own node.

use super::{allgather, allreduce, barrier, bcast, gather, reduce};
use crate::schedule::{Blocks, Builder, Schedule, Space, Span, Team};
use crate::{Collective, Root, Seat, Shape, Sizes, Tuning};

/// Signals within a node are cheap, so its tree is wide.
const NODE_RADIX: u32 = 8;

struct Levels<'a> {
    node: Team<'a>,
    /// The leader's rank in `node`.
    leader: u32,
    /// `None` unless we lead.
    leaders: Option<Team<'a>>,
    /// The root's rank in `leaders`.
    root: u32,
}

impl<'a> Levels<'a> {
    fn new(Seat { rank, placement, .. }: Seat<'a>, root: u32) -> Self {
        let with_root = placement.node_of(rank) == placement.node_of(root);
        Self {
            node: Team::node(placement, rank),
            leader: if with_root { placement.local_rank(root) } else { 0 },
            leaders: Team::leaders(placement, rank, root),
            root: placement.node_of(root),
        }
    }

    fn lead(&self, s: &mut Builder<'a>, steps: impl FnOnce(&mut Builder<'a>)) {
        if let Some(leaders) = self.leaders {
            s.within(leaders, steps);
        }
    }
}

pub fn barrier(s: &mut Builder) {
    let levels = Levels::new(s.seat, 0);
    s.within(levels.node, |s| barrier::around(s, NODE_RADIX, |s| levels.lead(s, barrier::build)));
}

pub fn bcast(s: &mut Builder, root: u32, data: Span) {
    let levels = Levels::new(s.seat, root);
    levels.lead(s, |s| bcast::build(s, levels.root, data));
    s.within(levels.node, |s| bcast::build(s, levels.leader, data));
}

pub fn reduce(s: &mut Builder, root: u32, input: Span, output: Span) {
    let levels = Levels::new(s.seat, root);
    s.in_segments(s.segment(), [input, output], |s, input, output| {
        let partial = if levels.leaders.is_some() { s.scratch(input.len) } else { Span::EMPTY };
        s.within(levels.node, |s| reduce::build(s, levels.leader, input, partial));
        levels.lead(s, |s| reduce::build(s, levels.root, partial, output));
    });
}

pub fn allreduce(s: &mut Builder, input: Span, output: Span) {
    let levels = Levels::new(s.seat, 0);
    s.within(levels.node, |s| reduce::build(s, 0, input, output));
    levels.lead(s, |s| allreduce::build(s, output, output));
    s.within(levels.node, |s| bcast::build(s, 0, output));
}

/// For blocks that are alike. Leaders hold them sorted by node.
pub fn allgather(s: &mut Builder, mine: Span, outputs: Blocks) {
    let (levels, Seat { rank, placement, .. }) = (Levels::new(s.seat, 0), s.seat);
    let residents = (0..placement.nodes()).map(|node| placement.residents(node));
    let sizes = Sizes::of_blocks(residents.clone().map(|ranks| ranks.len() * outputs.get(0).len));
    let sorted = if levels.leaders.is_some() { s.scratch(sizes.len) } else { Span::EMPTY };
    let by_node = Blocks::ending_at(sorted, &sizes.ends);
    let ours = by_node.get(placement.node_of(rank));
    s.within(levels.node, |s| gather::build(s, 0, mine, Blocks::even(ours, s.place().1, 1)));
    levels.lead(s, |s| {
        allgather::build(s, ours, by_node);
        if placement.is_consecutive() {
            return s.copy(sorted, outputs.all);
        }
        for (&rank, position) in residents.flatten().zip(0..) {
            s.copy(outputs.over(sorted).get(position), outputs.get(rank));
        }
    });
    s.within(levels.node, |s| bcast::build(s, 0, outputs.all));
}

/// Only the leaders' level of a barrier, broadcast or allreduce, for nodes that do theirs in
/// shared memory. Also returns the leader's rank within our node.
pub fn between_nodes(seat: Seat, shape: &Shape, tuning: &Tuning) -> (Schedule, u32) {
    let levels = Levels::new(seat, if let Root::Rank(root) = shape.root { root } else { 0 });
    let data = Span::whole(Space::Output, shape.output.len);
    let mut builder = Builder::new(seat, shape, tuning);
    levels.lead(&mut builder, |s| match shape.collective {
        Collective::Barrier => barrier::build(s),
        Collective::Bcast => bcast::build(s, levels.root, data),
        _ => allreduce::build(s, data, data),
    });
    (builder.finish(), levels.leader)
}
