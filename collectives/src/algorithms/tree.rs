//! One rank's view of a spanning tree.
//!
//! A rank's *position* is its distance after the root. Every subtree is a range of positions that
//! begins with its own root, so reducing children in turn keeps the order of positions.

use std::ops::Range;

use super::{after, before, multiples, powers};
use crate::{Algorithm, Family};

pub struct Child {
    pub rank: u32,
    pub subtree: Range<u32>,
}

pub struct Tree {
    pub parent: Option<u32>,
    pub subtree: Range<u32>,
    /// By rising position.
    pub children: Vec<Child>,
}

impl Tree {
    pub fn of(algorithm: Algorithm, place: (u32, u32), root: u32) -> Self {
        match algorithm.family {
            Family::Pipeline => Self::balanced(place, root, algorithm.radix),
            _ => Self::knomial(place, root, algorithm.radix),
        }
    }

    /// The tree that spreads a short message soonest. Radix 2 gives the binomial tree.
    pub fn knomial((me, n): (u32, u32), root: u32, radix: u32) -> Self {
        let position = before(me, root, n);
        let (mut parent, mut end, mut children) = (None, n, Vec::new());
        for power in powers(radix, n) {
            let digit = position / power % radix;
            if digit != 0 {
                (parent, end) = (Some(position - digit * power), n.min(position + power));
                break;
            }
            let firsts = multiples(power, radix, n - position).map(|step| position + step);
            children.extend(firsts.map(|first| first..n.min(first + power)));
        }
        Self::from_positions(parent, position..end, children, root, n)
    }

    /// No rank has more than `width` children, which suits a pipeline. Width 1 gives a chain.
    pub fn balanced((me, n): (u32, u32), root: u32, width: u32) -> Self {
        let position = before(me, root, n);
        let split = |Range { start, end }: Range<u32>| {
            let each = u32::div_ceil(end - start - 1, width).max(1);
            (start + 1..end).step_by(each as usize).map(move |first| first..end.min(first + each))
        };
        let (mut parent, mut subtree) = match width {
            1 => (position.checked_sub(1), position..n),
            _ => (None, 0..n),
        };
        while let Some(lower) = split(subtree.clone()).find(|child| child.contains(&position)) {
            (parent, subtree) = (Some(subtree.start), lower);
        }
        Self::from_positions(parent, subtree.clone(), split(subtree).collect(), root, n)
    }

    fn from_positions(
        parent: Option<u32>,
        subtree: Range<u32>,
        children: Vec<Range<u32>>,
        root: u32,
        n: u32,
    ) -> Self {
        let child = |subtree: Range<u32>| Child { rank: after(root, subtree.start, n), subtree };
        let parent = parent.map(|position| after(root, position, n));
        Self { parent, subtree, children: children.into_iter().map(child).collect() }
    }

    /// A child's subtree, counted from our own position.
    pub fn offsets(&self, child: &Child) -> Range<u32> {
        child.subtree.start - self.subtree.start..child.subtree.end - self.subtree.start
    }
}
