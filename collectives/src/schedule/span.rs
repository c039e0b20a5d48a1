//! The names that steps have for data: ranges of packed bytes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    Input,
    Output,
    Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub space: Space,
    pub start: usize,
    pub len: usize,
}

impl Span {
    pub const EMPTY: Self = Self::whole(Space::Scratch, 0);

    pub const fn whole(space: Space, len: usize) -> Self {
        Self { space, start: 0, len }
    }

    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// What it has of `len` bytes from `offset` on.
    pub fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { space: self.space, start: self.start + offset, len: len.min(self.len - offset) }
    }

    pub fn first(self, len: usize) -> Self {
        self.part(0, len)
    }

    /// The part that is to `self` as `part` is to `whole`.
    pub fn like(self, part: Self, whole: Self) -> Self {
        self.part(part.start - whole.start, part.len)
    }

    pub fn pieces(self, len: usize) -> impl Iterator<Item = Self> {
        (0..self.len).step_by(len.max(1)).map(move |offset| self.part(offset, len))
    }

    /// Whether it goes in `cell`, behind its length.
    pub fn fits_in(self, cell: Self) -> bool {
        self.len < cell.len
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.space == other.space
            && self.start.max(other.start) < self.range().end.min(other.range().end)
    }
}

/// A span that is cut into blocks, usually one for each rank.
#[derive(Clone, Copy, Debug)]
pub struct Blocks<'a> {
    pub all: Span,
    cuts: Cuts<'a>,
}

#[derive(Clone, Copy, Debug)]
enum Cuts<'a> {
    /// The first `longer` blocks have `unit` bytes more than `len`.
    Even {
        len: usize,
        longer: usize,
        unit: usize,
    },
    At(&'a [usize]),
}

impl<'a> Blocks<'a> {
    /// `count` blocks of whole units, as alike as can be.
    pub fn even(all: Span, count: u32, unit: usize) -> Self {
        let (units, count) = (all.len / unit, count.max(1) as usize);
        Self { all, cuts: Cuts::Even { len: units / count * unit, longer: units % count, unit } }
    }

    /// Blocks that may lie anywhere in memory. No step may use two of them as one span, unless
    /// they are scratch or are to be reduced.
    pub fn ending_at(all: Span, ends: &'a [usize]) -> Self {
        Self { all, cuts: Cuts::At(ends) }
    }

    pub fn is_even(self) -> bool {
        matches!(self.cuts, Cuts::Even { .. })
    }

    /// The same cuts in another span.
    pub fn over(self, all: Span) -> Self {
        Self { all, ..self }
    }

    fn offset(self, block: u32) -> usize {
        let block = block as usize;
        match self.cuts {
            Cuts::Even { len, longer, unit } => block * len + block.min(longer) * unit,
            Cuts::At(ends) => block.checked_sub(1).map_or(0, |before| ends[before]),
        }
    }

    pub fn get(self, block: u32) -> Span {
        self.range(block..block + 1)
    }

    pub fn range(self, blocks: Range<u32>) -> Span {
        let start = self.offset(blocks.start);
        self.all.part(start, self.offset(blocks.end) - start)
    }
}
