//! Reduce-scatter. The output may be the start of the input, whose rest then stays as it is.

use super::fold::Fold;
use super::{after, before, powers};
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, inputs: Blocks, output: Span) {
    match s.choose(Collective::ReduceScatter, inputs.all.len).family {
        Family::Halving => recursive_halving(s, inputs, output),
        _ => pairwise(s, inputs, output),
    }
}

/// Each round gives away half of the blocks. The farthest ranks meet first, so the operation has
/// to be commutative.
fn recursive_halving(s: &mut Builder, inputs: Blocks, output: Span) {
    let (me, n) = s.place();
    let fold = Fold::new(n, 2, 0);
    let work = s.scratch(inputs.all.len);
    let Some(source) = fold.reduce_pairs(s, inputs.all, work) else {
        return s.receive(fold.rank(fold.index(me)), output);
    };
    let (index, mut partials) = (fold.index(me), inputs.over(source));
    for distance in Vec::from_iter(powers(2, fold.size)).into_iter().rev() {
        let half_of = |index: u32| {
            let first = index / distance * distance;
            fold.ranks(first..first + distance)
        };
        let (partner, mine) = (fold.rank(index ^ distance), partials.range(half_of(index)));
        s.scoped(|s| {
            let theirs = s.scratch(mine.len);
            s.send(partner, partials.range(half_of(index ^ distance)));
            s.receive(partner, theirs);
            s.reduce(theirs, mine, inputs.over(work).range(half_of(index)));
        });
        partials = inputs.over(work);
    }
    if let Some(partner) = fold.partner(me) {
        s.send(partner, partials.get(partner));
    }
    s.copy(partials.get(me), output);
}

/// Every block goes straight to its owner, a segment at a time. The lower ranks are heard from in
/// falling order, and then the higher ones, so two running sums keep rank order.
fn pairwise(s: &mut Builder, inputs: Blocks, output: Span) {
    let (me, n) = s.place();
    let len = s.segment();
    let longest = (0..n).map(|rank| inputs.get(rank).len).max().unwrap_or(0);
    let [arrival, upper] = [(); 2].map(|()| s.scratch(output.len.min(len)));
    // In place, a segment's sum would overwrite blocks that have yet to leave.
    let apart = output.overlaps(inputs.all).then(|| s.scratch(output.len.min(len)));
    for offset in (0..longest).step_by(len) {
        let result = output.part(offset, len);
        let sum = apart.map_or(result, |apart| apart.first(result.len));
        let (arrival, upper) = (arrival.first(sum.len), upper.first(sum.len));
        let mut lower = inputs.get(me).part(offset, len);
        for distance in 1..n {
            let (to, from) = (after(me, distance, n), before(me, distance, n));
            s.send(to, inputs.get(to).part(offset, len));
            if from < me {
                s.receive(from, arrival);
                s.reduce(arrival, lower, sum);
                lower = sum;
            } else if from == n - 1 {
                s.receive(from, upper);
            } else {
                s.receive(from, arrival);
                s.reduce(arrival, upper, upper);
            }
        }
        if me == n - 1 {
            s.copy(lower, sum)
        } else {
            s.reduce(lower, upper, sum)
        }
        s.copy(sum, result);
    }
}
