//! Allgather, of blocks that are alike or not.

use super::fold::Fold;
use super::{after, before, multiples, powers, two_level};
use crate::schedule::{Blocks, Builder, Space, Span};
use crate::{Collective, Family};

pub fn build(s: &mut Builder, mine: Span, outputs: Blocks) {
    let (me, n) = s.place();
    let collective = if outputs.is_even() { Collective::Allgather } else { Collective::Allgatherv };
    let algorithm = s.choose(collective, outputs.all.len / n as usize);
    let on_dense_blocks = match algorithm.family {
        Family::TwoLevel => return two_level::allgather(s, mine, outputs),
        Family::Bruck => bruck,
        Family::Recursive => recursive_multiplying,
        _ => return ring(s, mine, outputs),
    };
    let is_dense = outputs.is_even() || outputs.all.space == Space::Scratch;
    let dense = if is_dense { outputs } else { outputs.over(s.scratch(outputs.all.len)) };
    s.copy(mine, dense.get(me));
    on_dense_blocks(s, algorithm.radix, dense);
    if !is_dense {
        (0..n).for_each(|rank| s.copy(dense.get(rank), outputs.get(rank)));
    }
}

/// Every block goes around once, straight between the users' buffers.
pub fn ring(s: &mut Builder, mine: Span, outputs: Blocks) {
    let (me, n) = s.place();
    let mut going = mine;
    for distance in 1..n {
        s.send(after(me, 1, n), going);
        going = outputs.get(before(me, distance, n));
        s.receive(before(me, 1, n), going);
        if distance == 1 {
            s.copy(mine, outputs.get(me));
        }
    }
    if n == 1 {
        s.copy(mine, outputs.get(me));
    }
}

/// A rank holds the blocks that follow its own, and `radix` times as many after each round. A run
/// that wraps around goes as two messages, which saves Bruck's final rotation.
fn bruck(s: &mut Builder, radix: u32, blocks: Blocks) {
    let (me, n) = s.place();
    let run = |first: u32, count: u32| {
        let end = first + count;
        [blocks.range(first..end.min(n)), blocks.range(0..end.saturating_sub(n))]
    };
    for held in powers(radix, n) {
        for distance in multiples(held, radix, n) {
            let (from, count) = (after(me, distance, n), held.min(n - distance));
            run(me, count).into_iter().for_each(|part| s.send(before(me, distance, n), part));
            run(from, count).into_iter().for_each(|part| s.receive(from, part));
        }
    }
}

/// In each round, `radix` ranks swap all that they have. Radix 2 is recursive doubling.
fn recursive_multiplying(s: &mut Builder, radix: u32, blocks: Blocks) {
    let (me, n) = s.place();
    let fold = Fold::new(n, radix, 0);
    match fold.partner(me) {
        Some(partner) if fold.sits_out(me) => {
            s.send(partner, blocks.get(me));
            return fold.share(s, blocks.all);
        }
        Some(partner) => s.receive(partner, blocks.get(partner)),
        None => {}
    }
    let index = fold.index(me);
    for (distance, indices) in fold.rounds(index) {
        let held_by = |index: u32| {
            let first = index / distance * distance;
            blocks.range(fold.ranks(first..first + distance))
        };
        for other in indices.into_iter().filter(|&other| other != index) {
            s.send(fold.rank(other), held_by(index));
            s.receive(fold.rank(other), held_by(other));
        }
    }
    fold.share(s, blocks.all);
}
