//! Gather. Only the root has outputs.

use super::after;
use super::tree::Tree;
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, root: u32, mine: Span, outputs: Blocks) {
    let block = if s.place().0 == root { outputs.get(0).len } else { mine.len };
    let algorithm = s.choose(Collective::Gather, block);
    match algorithm.family {
        Family::Knomial => knomial(s, algorithm.radix, root, block, mine, outputs),
        _ => linear(s, root, mine, outputs),
    }
}

/// Blocks that fit in cells go up a tree, and the others straight to the root.
pub fn build_varying(s: &mut Builder, root: u32, mine: Span, outputs: Blocks) {
    let (algorithm, (me, n)) = (s.choose(Collective::Gatherv, 0), s.place());
    if algorithm.family != Family::Knomial {
        return linear(s, root, mine, outputs);
    }
    let len = s.cell_len(1);
    let (cell, cells) = (s.scratch(len), s.cells(if me == root { n } else { 0 }, len));
    s.wrap(mine, cell);
    knomial(s, algorithm.radix, root, len, cell, cells);
    if me != root {
        return s.send_unwrapped(root, mine, cell);
    }
    for rank in (1..n).map(|distance| after(me, distance, n)) {
        s.unwrap(rank, cells.get(rank), outputs.get(rank));
    }
    s.copy(mine, outputs.get(me));
}

pub fn linear(s: &mut Builder, root: u32, mine: Span, outputs: Blocks) {
    let (me, n) = s.place();
    if me != root {
        return s.send(root, mine);
    }
    for rank in (1..n).map(|distance| after(me, distance, n)) {
        s.receive(rank, outputs.get(rank));
    }
    s.copy(mine, outputs.get(me));
}

fn knomial(s: &mut Builder, radix: u32, root: u32, block: usize, mine: Span, outputs: Blocks) {
    let (me, n) = s.place();
    let tree = Tree::knomial((me, n), root, radix);
    let count = tree.subtree.len() as u32;
    let held = match tree.parent {
        None if root == 0 => outputs.all,
        Some(_) if count == 1 => mine,
        _ => s.scratch(block * count as usize),
    };
    let by_position = Blocks::even(held, count, 1);
    for child in &tree.children {
        s.receive(child.rank, by_position.range(tree.offsets(child)));
    }
    s.copy(mine, by_position.get(0));
    match tree.parent {
        Some(parent) => s.send(parent, held),
        None => {
            s.copy(by_position.range(0..n - root), outputs.range(root..n));
            s.copy(by_position.range(n - root..n), outputs.range(0..root));
        }
    }
}
