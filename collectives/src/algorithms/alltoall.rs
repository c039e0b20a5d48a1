//! All-to-all.

use super::{after, before, multiples, powers};
use crate::schedule::{Blocks, Builder, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, inputs: Blocks, outputs: Blocks) {
    let algorithm = match outputs.is_even() {
        true => s.choose(Collective::Alltoall, outputs.get(0).len),
        // No size is known to all ranks.
        false => s.choose(Collective::Alltoallv, 0),
    };
    match algorithm.family {
        Family::Bruck if outputs.is_even() => bruck(s, algorithm.radix, inputs, outputs),
        Family::Bruck => bruck_in_cells(s, algorithm.radix, inputs, outputs),
        _ if s.shape.in_place => swap(s, outputs),
        _ => pairwise(s, algorithm.radix, inputs, outputs),
    }
}

/// Every block goes straight to its rank, with at most `window` on their way from each.
fn pairwise(s: &mut Builder, window: u32, inputs: Blocks, outputs: Blocks) {
    let (me, n) = s.place();
    for distance in 1..n {
        s.throttle(2 * (window as usize - 1));
        let (to, from) = (after(me, distance, n), before(me, distance, n));
        s.send(to, inputs.get(to));
        s.receive(from, outputs.get(from));
    }
    s.copy(inputs.get(me), outputs.get(me));
}

/// In place: in round `r`, the ranks whose sum is `r` swap their blocks, a segment at a time.
fn swap(s: &mut Builder, blocks: Blocks) {
    let (me, n) = s.place();
    for partner in (0..n).map(|round| before(round, me, n)).filter(|&partner| partner != me) {
        let block = blocks.get(partner);
        s.in_segments(s.segment(), [block, block], |s, piece, _| {
            let going = s.scratch(piece.len);
            s.copy(piece, going);
            s.send(partner, going);
            s.receive(partner, piece);
        });
    }
}

/// A block travels the digits of its distance, one in each round, with all that go the same way.
fn bruck(s: &mut Builder, radix: u32, inputs: Blocks, outputs: Blocks) {
    let (me, n) = s.place();
    let by_distance = outputs.over(s.scratch(outputs.all.len));
    s.copy(inputs.range(me..n), by_distance.range(0..n - me));
    s.copy(inputs.range(0..me), by_distance.range(n - me..n));
    for power in powers(radix, n) {
        s.scoped(|s| {
            let mut arrivals = Vec::new();
            for hop in multiples(power, radix, n) {
                let firsts = (hop..n).step_by(power as usize * radix as usize);
                let runs = firsts.map(|first| by_distance.range(first..n.min(first + power)));
                let len = runs.clone().map(|run| run.len).sum();
                let [going, coming] = [(); 2].map(|()| s.scratch(len));
                packed(runs.clone(), going).for_each(|(run, place)| s.copy(run, place));
                s.send(after(me, hop, n), going);
                s.receive(before(me, hop, n), coming);
                arrivals.extend(packed(runs, coming));
            }
            arrivals.into_iter().for_each(|(run, place)| s.copy(place, run));
        });
    }
    for distance in 0..n {
        s.copy(by_distance.get(distance), outputs.get(before(me, distance, n)));
    }
}

/// Blocks that fit in cells go by [`bruck`], and the others straight to their ranks.
fn bruck_in_cells(s: &mut Builder, radix: u32, inputs: Blocks, outputs: Blocks) {
    let ((me, n), len) = (s.place(), s.cell_len(8));
    let cells = s.cells(n, len);
    (0..n).for_each(|rank| s.wrap(inputs.get(rank), cells.get(rank)));
    bruck(s, radix, cells, cells);
    for round in 0..n {
        // In place, a block must leave before its partner's arrives, so the rounds are those of `swap`.
        let (to, from) = match s.shape.in_place {
            true => (before(round, me, n), before(round, me, n)),
            false => (after(me, round, n), before(me, round, n)),
        };
        if to == me {
            continue;
        }
        s.scoped(|s| {
            let (block, cell) = (inputs.get(to), cells.get(from));
            let is_replaced = s.shape.in_place && !block.fits_in(cell);
            let going = if is_replaced { s.scratch(block.len) } else { block };
            s.copy(block, going);
            s.send_unwrapped(to, going, cell);
            s.unwrap(from, cell, outputs.get(from));
        });
    }
    s.copy(inputs.get(me), outputs.get(me));
}

/// Each run with its place in a message.
fn packed(runs: impl Iterator<Item = Span>, message: Span) -> impl Iterator<Item = (Span, Span)> {
    runs.scan(0, move |offset, run| {
        *offset += run.len;
        Some((run, message.part(*offset - run.len, run.len)))
    })
}
