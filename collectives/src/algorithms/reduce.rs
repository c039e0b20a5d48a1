//! Reduce. Only the root has an output.

use super::fold::Fold;
use super::tree::Tree;
use super::{allreduce, two_level};
use crate::schedule::{Blocks, Builder, Span};
use crate::{Algorithm, Collective, Family};

pub fn build(s: &mut Builder, root: u32, input: Span, output: Span) {
    let algorithm = s.choose(Collective::Reduce, input.len);
    match algorithm.family {
        Family::TwoLevel => two_level::reduce(s, root, input, output),
        Family::Halving => s.in_segments(s.segment(), [input, output], |s, input, output| {
            halve_and_gather(s, root, input, output);
        }),
        Family::Pairwise if s.place().1 > 1 => {
            s.in_segments(s.segment(), [input, output], |s, input, output| {
                pairwise(s, root, input, output);
            })
        }
        Family::Pairwise => s.copy(input, output),
        _ => by_tree(s, algorithm, root, input, output),
    }
}

/// Only a tree from rank 0 keeps rank order, so there the result may take one more hop.
fn by_tree(s: &mut Builder, algorithm: Algorithm, root: u32, input: Span, output: Span) {
    let (me, _) = s.place();
    let top = if s.shape.commutative { root } else { 0 };
    let mut tree = Tree::of(algorithm, s.place(), top);
    if me == top && top != root {
        tree.parent = Some(root);
    }
    let len = if algorithm.family == Family::Pipeline { s.stage() } else { s.segment() };
    // One partial result is on its way while the next is made.
    let needed = if tree.parent.is_some() && !tree.children.is_empty() { len } else { 0 };
    let mut partials = [0, len].map(|offset| s.scratch(input.part(offset, needed).len));
    s.in_segments(len, [input, output], |s, input, output| {
        let work = if tree.parent.is_some() { partials[0].first(input.len) } else { output };
        up(s, &tree, input, work);
        partials.swap(0, 1);
        if me == root && top != root {
            s.receive(top, output);
        }
    });
}

/// Reduces our subtree into `work`, and passes that on. A leaf does not use `work`.
pub fn up(s: &mut Builder, tree: &Tree, input: Span, work: Span) {
    let mut partial = input;
    for child in &tree.children {
        s.scoped(|s| {
            let theirs = if partial == work { s.scratch(input.len) } else { work };
            s.receive(child.rank, theirs);
            s.reduce(partial, theirs, work);
        });
        partial = work;
    }
    match tree.parent {
        Some(parent) => s.send(parent, partial),
        None => s.copy(partial, work),
    }
}

/// Every rank reduces one block, and sends that to the root.
fn pairwise(s: &mut Builder, root: u32, input: Span, output: Span) {
    let (me, n) = s.place();
    let inputs = Blocks::even(input, n, s.shape.unit);
    let outputs = inputs.over(output);
    let result = if me == root { outputs.get(me) } else { s.scratch(inputs.get(me).len) };
    allreduce::reduce_own_block(s, inputs, result);
    if me != root {
        return s.send(root, result);
    }
    (0..n).filter(|&rank| rank != me).for_each(|rank| s.receive(rank, outputs.get(rank)));
}

/// Rabenseifner's: a reduce-scatter by recursive halving, whose rounds a gather retraces.
fn halve_and_gather(s: &mut Builder, root: u32, input: Span, output: Span) {
    let (me, n) = s.place();
    let fold = Fold::new(n, 2, root);
    let work = if me == root { output } else { s.scratch(input.len) };
    let differences = fold.index(me) ^ fold.index(root);
    for (round, halves) in allreduce::halve(s, fold, input, work).iter().enumerate().rev() {
        if differences >> round & 1 == 1 {
            return s.send(halves.partner, halves.kept);
        }
        s.receive(halves.partner, halves.given);
    }
}
