//! Scatter. Only the root has inputs.

use super::after;
use super::tree::Tree;
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, root: u32, inputs: Blocks, mine: Span) {
    let block = if s.place().0 == root { inputs.get(0).len } else { mine.len };
    let algorithm = s.choose(Collective::Scatter, block);
    match algorithm.family {
        Family::Knomial => knomial(s, algorithm.radix, root, block, inputs, mine),
        _ => linear(s, root, inputs, mine),
    }
}

/// Blocks that fit in cells go down a tree, and the others straight from the root.
pub fn build_varying(s: &mut Builder, root: u32, inputs: Blocks, mine: Span) {
    let (algorithm, (me, n)) = (s.choose(Collective::Scatterv, 0), s.place());
    if algorithm.family != Family::Knomial {
        return linear(s, root, inputs, mine);
    }
    let (len, count) = (s.cell_len(1), if me == root { n } else { 0 });
    let (cell, cells) = (s.scratch(len), s.cells(count, len));
    (0..count).for_each(|rank| s.wrap(inputs.get(rank), cells.get(rank)));
    knomial(s, algorithm.radix, root, len, cells, cell);
    if me != root {
        return s.unwrap(root, cell, mine);
    }
    for rank in (1..n).map(|distance| after(me, distance, n)) {
        s.send_unwrapped(rank, inputs.get(rank), cell);
    }
    s.copy(inputs.get(me), mine);
}

pub fn linear(s: &mut Builder, root: u32, inputs: Blocks, mine: Span) {
    let (me, n) = s.place();
    if me != root {
        return s.receive(root, mine);
    }
    for rank in (1..n).map(|distance| after(me, distance, n)) {
        s.send(rank, inputs.get(rank));
    }
    s.copy(inputs.get(me), mine);
}

fn knomial(s: &mut Builder, radix: u32, root: u32, block: usize, inputs: Blocks, mine: Span) {
    let (me, n) = s.place();
    let tree = Tree::knomial((me, n), root, radix);
    let count = tree.subtree.len() as u32;
    let held = match tree.parent {
        None if root == 0 => inputs.all,
        Some(_) if count == 1 => mine,
        _ => s.scratch(block * count as usize),
    };
    let by_position = Blocks::even(held, count, 1);
    match tree.parent {
        Some(parent) => s.receive(parent, held),
        None => {
            s.copy(inputs.range(root..n), by_position.range(0..n - root));
            s.copy(inputs.range(0..root), by_position.range(n - root..n));
        }
    }
    for child in tree.children.iter().rev() {
        s.send(child.rank, by_position.range(tree.offsets(child)));
    }
    s.copy(if me == root { inputs.get(me) } else { by_position.get(0) }, mine);
}
