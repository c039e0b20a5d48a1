//! A layout compiled for copying: one flat array of pieces, each a run, a loop or a list.
//!
//! Invariants: a piece refers only to pieces before it, none of those is empty, and a piece's size
//! is the sum of its parts' sizes. A plan's length does not depend on any repeat count, and
//! finding a packed byte takes one division or binary search per level.
#![forbid(unsafe_code)]

mod compile;
mod table;
mod walk;
mod wire;

use std::sync::{Arc, OnceLock};

use ferrule_cuda::kernels::Table;
use serde::{Deserialize, Serialize};
pub(crate) use walk::{Fields, Visitor};

use crate::{Bounds, Layout};

/// Where the bytes of a layout lie. A deserialised plan has been checked, and can be trusted to stay
/// within its [`Plan::span`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "wire::Unchecked", into = "wire::Unchecked")]
pub struct Plan {
    root: Piece,
    pieces: Vec<Piece>,
    bounds: Bounds,
    true_bounds: Bounds,
    /// Its pieces nest too deep to be walked by recursion.
    is_deep: bool,
    /// Made when a GPU first needs it.
    table: OnceLock<Arc<Table>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Piece {
    /// From the origin of the enclosing piece.
    displacement: isize,
    /// Packed bytes.
    size: usize,
    /// The packed bytes before it in the enclosing list.
    start: usize,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Shape {
    /// Consecutive bytes.
    Run,
    /// Copies of `pieces[body]`, `stride` bytes apart.
    Loop { body: u32, stride: isize },
    /// `pieces[first..end]`, in turn.
    List { first: u32, end: u32 },
}

/// How runs follow each other in memory, from the most orderly to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sequence {
    /// Each begins after the one before has ended.
    Ascending,
    /// None begins before the one before it.
    Overlapping,
    /// Some go backwards.
    Unordered,
}

impl Plan {
    /// Compiles a layout.
    pub fn new(layout: &Layout) -> Self {
        let (root, pieces) = compile::compile(layout);
        // A level of a layout is at most a list of loops.
        let is_deep = 2 * layout.depth() >= walk::MOST_RECURSION
            && wire::measure(&root, &pieces).is_none_or(|measure| measure.is_deep());
        let (bounds, true_bounds) = (layout.bounds(), layout.true_bounds());
        Self { root, pieces, bounds, true_bounds, is_deep, table: OnceLock::new() }
    }

    /// The packed size of one copy, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.root.size
    }

    /// The distance between consecutive copies.
    #[inline]
    pub fn extent(&self) -> isize {
        self.bounds.extent()
    }

    /// The bounds that place consecutive copies.
    #[inline]
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The bounds of one copy's data.
    #[inline]
    pub fn true_bounds(&self) -> Bounds {
        self.true_bounds
    }

    /// The bounds of the data of `count` copies, or `None` if they or the packed size overflow.
    #[inline]
    pub fn span(&self, count: usize) -> Option<Bounds> {
        match isize::try_from(self.size().checked_mul(count)?).ok()? {
            0 => Some(Bounds::default()),
            _ => self.true_bounds.repeated(0, count, self.extent()),
        }
    }

    /// The bounds of the copies that hold the first `len` packed bytes of an array that exists.
    pub(crate) fn span_of_bytes(&self, len: usize) -> Bounds {
        self.span(len.div_ceil(self.size().max(1))).expect("a buffer's size does not overflow")
    }

    /// The displacement of `count` copies, if they are a single run of bytes.
    #[inline]
    pub fn as_run(&self, count: usize) -> Option<isize> {
        let dense = count <= 1 || self.size() == 0 || self.extent() == self.size() as isize;
        (self.root.shape == Shape::Run && dense).then_some(self.root.displacement)
    }

    /// Calls `visit` with the displacement and length of each maximal run that holds the packed
    /// bytes `offset..offset + len` of an endless array of copies.
    pub fn for_each_run(&self, offset: usize, len: usize, visit: impl FnMut(isize, usize)) {
        let mut runs = walk::Coalescer::new(visit);
        self.walk(0, offset, len, &mut runs);
        runs.flush();
    }

    /// The displacement of packed byte `offset` of an endless array of copies.
    pub fn displacement_of(&self, offset: usize) -> isize {
        let mut found = 0;
        self.for_each_run(offset, 1, |displacement, _| found = displacement);
        found
    }

    /// How the runs of one copy follow each other.
    pub fn sequence(&self) -> Sequence {
        wire::measure(&self.root, &self.pieces).map_or(Sequence::Unordered, |it| it.sequence)
    }
}
