//! Broadcast. The root's buffer is only read.

use super::tree::Tree;
use super::{after, before, two_level};
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, root: u32, data: Span) {
    let algorithm = s.choose(Collective::Bcast, data.len);
    match algorithm.family {
        Family::TwoLevel => two_level::bcast(s, root, data),
        Family::ScatterAllgather => scatter_allgather(s, root, data),
        Family::Pipeline => down(s, &Tree::of(algorithm, s.place(), root), data, s.stage()),
        _ => down(s, &Tree::of(algorithm, s.place(), root), data, data.len),
    }
}

/// Passes `data` down a tree, `stage` bytes at a time and to the largest subtree first.
pub fn down(s: &mut Builder, tree: &Tree, data: Span, stage: usize) {
    let receive = |s: &mut Builder, offset| {
        tree.parent.inspect(|&parent| s.receive(parent, data.part(offset, stage)));
    };
    receive(s, 0);
    for piece in data.pieces(stage) {
        receive(s, piece.range().end - data.start);
        tree.children.iter().rev().for_each(|child| s.send(child.rank, piece));
    }
}

/// Van de Geijn's: each rank gets one block down a tree, and the others around a ring. No rank
/// sends much more than twice the data.
fn scatter_allgather(s: &mut Builder, root: u32, data: Span) {
    let (me, n) = s.place();
    let blocks = Blocks::even(data, n, 1);
    let tree = Tree::knomial((me, n), root, 2);
    if let Some(parent) = tree.parent {
        s.receive(parent, blocks.range(tree.subtree.clone()));
    }
    for child in tree.children.iter().rev() {
        s.send(child.rank, blocks.range(child.subtree.clone()));
    }
    let (position, next) = (tree.subtree.start, after(me, 1, n));
    let next_has = Tree::knomial((next, n), root, 2).subtree;
    for round in 0..n - 1 {
        let (going, coming) = (before(position, round, n), before(position, round + 1, n));
        if !next_has.contains(&going) {
            s.send(next, blocks.get(going));
        }
        if !tree.subtree.contains(&coming) {
            s.receive(before(me, 1, n), blocks.get(coming));
        }
    }
}
