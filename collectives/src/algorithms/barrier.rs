//! Barrier.

use super::tree::Tree;
use super::{after, before, multiples, powers, two_level};
use crate::schedule::Builder;
use crate::{Collective, Family};

pub fn build(s: &mut Builder) {
    let algorithm = s.choose(Collective::Barrier, 0);
    match algorithm.family {
        Family::TwoLevel => two_level::barrier(s),
        Family::Knomial => around(s, algorithm.radix, |_| {}),
        _ => dissemination(s, algorithm.radix),
    }
}

/// After each round, a rank has heard of `radix` times as many arrivals.
fn dissemination(s: &mut Builder, radix: u32) {
    let (me, n) = s.place();
    for power in powers(radix, n) {
        for distance in multiples(power, radix, n) {
            s.signal(after(me, distance, n));
            s.expect_signal(before(me, distance, n));
        }
        s.wait_all();
    }
}

/// Up a tree and down again. In between, rank 0 takes the steps of `at_top`.
pub fn around<'a>(s: &mut Builder<'a>, radix: u32, at_top: impl FnOnce(&mut Builder<'a>)) {
    let tree = Tree::knomial(s.place(), 0, radix);
    tree.children.iter().for_each(|child| s.expect_signal(child.rank));
    s.wait_all();
    match tree.parent {
        Some(parent) => {
            s.signal(parent);
            s.expect_signal(parent);
        }
        None => at_top(s),
    }
    s.wait_all();
    tree.children.iter().rev().for_each(|child| s.signal(child.rank));
}
