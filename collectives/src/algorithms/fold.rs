//! Fits any number of ranks to an algorithm that needs a product of small factors.
//!
//! The first ranks pair up, and one of each pair sits out. Those who remain are the *core*, and
//! are known by their *index*. An index stands for consecutive ranks, so rank order is kept.

use std::ops::Range;

use super::powers;
use crate::schedule::{Builder, Span};

#[derive(Clone, Copy)]
pub struct Fold {
    /// The size of the core.
    pub size: u32,
    radix: u32,
    pairs: u32,
    root: u32,
}

impl Fold {
    /// The core is a power of `radix` times a smaller factor, and includes `root`.
    pub fn new(n: u32, radix: u32, root: u32) -> Self {
        let power = radix.pow(n.ilog(radix));
        let size = n / power * power;
        Self { size, radix, pairs: n - size, root }
    }

    pub fn index(self, rank: u32) -> u32 {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The ranks that some indices stand for.
    pub fn ranks(self, indices: Range<u32>) -> Range<u32> {
        let first = |index: u32| index + index.min(self.pairs);
        first(indices.start)..first(indices.end)
    }

    pub fn rank(self, index: u32) -> u32 {
        let ranks = self.ranks(index..index + 1);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    pub fn partner(self, rank: u32) -> Option<u32> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    pub fn sits_out(self, rank: u32) -> bool {
        self.rank(self.index(rank)) != rank
    }

    /// For each round of recursive multiplying, the distance between the indices that meet in it,
    /// and those that meet `index`, itself included.
    pub fn rounds(self, index: u32) -> impl Iterator<Item = (u32, Vec<u32>)> {
        powers(self.radix, self.size).map(move |distance| {
            let count = self.radix.min(self.size / distance);
            let first = index - index / distance % count * distance;
            (distance, (0..count).map(|nth| first + nth * distance).collect())
        })
    }

    /// Reduces each pair's inputs into `work`. Returns where a core rank's data then is.
    pub fn reduce_pairs(self, s: &mut Builder, input: Span, work: Span) -> Option<Span> {
        let (me, _) = s.place();
        let Some(partner) = self.partner(me) else { return Some(input) };
        if self.sits_out(me) {
            s.send(partner, input);
            return None;
        }
        s.scoped(|s| {
            let theirs = s.scratch(input.len);
            s.receive(partner, theirs);
            let [left, right] = if me < partner { [input, theirs] } else { [theirs, input] };
            s.reduce(left, right, work);
        });
        Some(work)
    }

    /// Passes a result to the ranks that sat out.
    pub fn share(self, s: &mut Builder, result: Span) {
        let (me, _) = s.place();
        match self.partner(me) {
            Some(partner) if self.sits_out(me) => s.receive(partner, result),
            Some(partner) => s.send(partner, result),
            None => {}
        }
    }
}
