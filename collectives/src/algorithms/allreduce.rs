//! Allreduce.
//!
//! Invariant: every rank gets the same bits. Either one rank computes an element and the others
//! copy it, or all of them combine the same operands in the same order.

use super::fold::Fold;
use super::tree::Tree;
use super::{after, allgather, bcast, before, powers, reduce, two_level};
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, input: Span, output: Span) {
    let (_, n) = s.place();
    if n == 1 {
        return s.copy(input, output);
    }
    let algorithm = s.choose(Collective::Allreduce, input.len);
    let len = match algorithm.family {
        Family::TwoLevel => return two_level::allreduce(s, input, output),
        Family::Ring => s.segment().saturating_mul(n as usize),
        _ => s.segment(),
    };
    s.in_segments(len, [input, output], |s, input, output| match algorithm.family {
        Family::Ring => ring(s, input, output),
        Family::Pairwise => pairwise(s, input, output),
        Family::Halving => halve_and_double(s, input, output),
        Family::Knomial => {
            let tree = Tree::of(algorithm, s.place(), 0);
            reduce::up(s, &tree, input, output);
            bcast::down(s, &tree, output, output.len);
        }
        _ => recursive_multiplying(s, algorithm.radix, input, output),
    });
}

/// In each round, `radix` ranks swap all that they have. Radix 2 is recursive doubling.
fn recursive_multiplying(s: &mut Builder, radix: u32, input: Span, output: Span) {
    let (me, n) = s.place();
    let fold = Fold::new(n, radix, 0);
    if let Some(mut partial) = fold.reduce_pairs(s, input, output) {
        for (_, indices) in fold.rounds(fold.index(me)) {
            s.scoped(|s| {
                let ranks = indices.iter().map(|&index| fold.rank(index));
                ranks.clone().filter(|&rank| rank != me).for_each(|rank| s.send(rank, partial));
                let operands = Vec::from_iter(ranks.map(|rank| {
                    if rank == me {
                        return partial;
                    }
                    let theirs = s.scratch(input.len);
                    s.receive(rank, theirs);
                    theirs
                }));
                reduce_all(s, &operands, output);
            });
            partial = output;
        }
    }
    fold.share(s, output);
}

/// There are at least two operands, and `into` may be any of them.
fn reduce_all(s: &mut Builder, operands: &[Span], into: Span) {
    let [first, middle @ .., last] = operands else { unreachable!("a round has two ranks") };
    let work = s.scratch(if middle.is_empty() { 0 } else { into.len });
    let rest = middle.iter().rfold(*last, |right, &left| {
        s.reduce(left, right, work);
        work
    });
    s.reduce(*first, rest, into);
}

/// How one round of recursive halving divided the work.
pub struct Halves {
    pub partner: u32,
    pub kept: Span,
    pub given: Span,
}

/// Leaves each core rank with one part of the result in `work`: what it kept in the last round.
/// The nearest ranks meet first, which keeps rank order.
pub fn halve(s: &mut Builder, fold: Fold, input: Span, work: Span) -> Vec<Halves> {
    let Some(mut source) = fold.reduce_pairs(s, input, work) else { return Vec::new() };
    if fold.size == 1 {
        s.copy(source, work);
    }
    let (index, mut kept) = (fold.index(s.place().0), work);
    let round = |distance| {
        let partner = fold.rank(index ^ distance);
        let side = u32::from(index & distance != 0);
        let halves = Blocks::even(kept, 2, s.shape.unit);
        let given = halves.get(1 - side);
        kept = halves.get(side);
        s.scoped(|s| {
            let mine = source.like(kept, work);
            let theirs = if mine == kept { s.scratch(kept.len) } else { kept };
            s.send(partner, source.like(given, work));
            s.receive(partner, theirs);
            let [left, right] = if side == 0 { [mine, theirs] } else { [theirs, mine] };
            s.reduce(left, right, kept);
        });
        source = work;
        Halves { partner, kept, given }
    };
    powers(2, fold.size).map(round).collect()
}

/// Rabenseifner's: a reduce-scatter by recursive halving, whose rounds an allgather retraces.
fn halve_and_double(s: &mut Builder, input: Span, output: Span) {
    let fold = Fold::new(s.place().1, 2, 0);
    for Halves { partner, kept, given } in halve(s, fold, input, output).into_iter().rev() {
        s.send(partner, kept);
        s.receive(partner, given);
    }
    fold.share(s, output);
}

/// Every rank reduces one block, from the last rank's operand to the first's, and leaves it in `into`.
/// That is `inputs.get(me)`, or apart from all inputs.
pub fn reduce_own_block(s: &mut Builder, inputs: Blocks, into: Span) {
    let (me, n) = s.place();
    let mut operands = vec![inputs.get(me); n as usize];
    for distance in 1..n {
        let (from, to) = (before(me, distance, n), after(me, distance, n));
        operands[from as usize] = s.scratch(into.len);
        s.receive(from, operands[from as usize]);
        s.send(to, inputs.get(to));
    }
    reduce_all(s, &operands, into);
}

/// Two rounds, in each of which every rank talks to every other.
fn pairwise(s: &mut Builder, input: Span, output: Span) {
    let (me, n) = s.place();
    let inputs = Blocks::even(input, n, s.shape.unit);
    let outputs = inputs.over(output);
    reduce_own_block(s, inputs, outputs.get(me));
    // In place, a block must have left before its result can come.
    s.wait_all();
    for distance in 1..n {
        let from = before(me, distance, n);
        s.receive(from, outputs.get(from));
        s.send(after(me, distance, n), outputs.get(me));
    }
}

/// Each block goes around once to be reduced, and once more to be shared.
fn ring(s: &mut Builder, input: Span, output: Span) {
    let (me, n) = s.place();
    let inputs = Blocks::even(input, n, s.shape.unit);
    let outputs = inputs.over(output);
    let spare = s.scratch(if input == output { inputs.get(0).len } else { 0 });
    let mut partial = inputs.get(before(me, 1, n));
    for distance in 2..=n {
        let block = before(me, distance, n);
        let (mine, sum) = (inputs.get(block), outputs.get(block));
        let theirs = if mine == sum { spare.first(sum.len) } else { sum };
        s.send(after(me, 1, n), partial);
        s.receive(before(me, 1, n), theirs);
        s.reduce(mine, theirs, sum);
        partial = sum;
    }
    allgather::ring(s, partial, outputs);
}
