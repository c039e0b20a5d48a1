//! Type maps: what MPI's datatype constructors describe.
//!
//! Invariant: a layout's size, bounds and extents fit in an `isize`. The constructors check that,
//! so nothing that reads a layout has to.
#![forbid(unsafe_code)]

mod array;
mod bounds;
mod signature;

use std::sync::Arc;

pub use array::{Distribution, Order, Share, Slice};
pub use bounds::Bounds;
use bounds::Summary;

use crate::{Element, Error, Primitive};

/// How deep layouts may nest.
pub const MAX_DEPTH: usize = 2048;

/// A sequence of elements with their displacements. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Layout(Arc<Node>);

#[derive(Debug)]
struct Node {
    summary: Summary,
    structure: Structure,
}

impl Drop for Node {
    /// In a loop, since the derived code would recurse once for each level.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.structure.release_parts(&mut orphans);
        while let Some(mut node) = orphans.pop() {
            node.structure.release_parts(&mut orphans);
        }
    }
}

#[derive(Debug)]
pub(crate) enum Structure {
    Element(Element),
    Repeat { count: usize, stride: isize, body: Layout },
    Blocks(Vec<Block>),
}

impl Structure {
    /// Lets go of its parts. Those that nothing else holds are added to `orphans`.
    fn release_parts(&mut self, orphans: &mut Vec<Node>) {
        let orphan = |part: Layout| Arc::into_inner(part.0);
        match std::mem::replace(self, Self::Blocks(Vec::new())) {
            Self::Element(_) => {}
            Self::Repeat { body, .. } => orphans.extend(orphan(body)),
            Self::Blocks(blocks) => {
                orphans.extend(blocks.into_iter().filter_map(|block| orphan(block.layout)));
            }
        }
    }
}

/// `count` consecutive copies of a layout, the first at `displacement` bytes.
#[derive(Clone, Debug)]
pub struct Block {
    pub displacement: isize,
    pub count: usize,
    pub layout: Layout,
}

impl Layout {
    /// A single element. Value-index pairs are built with [`Layout::structure`].
    pub fn element(element: impl Into<Element>) -> Self {
        let element = element.into();
        Self::new(Summary::of_element(element), Structure::Element(element))
    }

    /// `len` bytes without a gap.
    pub fn bytes(len: usize) -> Result<Self, Error> {
        Self::element(Primitive::Byte).contiguous(len)
    }

    /// No data, only a lower-bound marker: `MPI_LB`.
    pub fn lower_marker() -> Self {
        Self::new(Summary::of_markers(Some(0), None), Structure::Blocks(Vec::new()))
    }

    /// No data, only an upper-bound marker: `MPI_UB`.
    pub fn upper_marker() -> Self {
        Self::new(Summary::of_markers(None, Some(0)), Structure::Blocks(Vec::new()))
    }

    /// `count` copies, one extent apart.
    pub fn contiguous(&self, count: usize) -> Result<Self, Error> {
        self.repeat(count, self.extent())
    }

    /// `count` blocks of `block_len` copies each, whose starts are `stride` bytes apart.
    pub fn vector(&self, count: usize, block_len: usize, stride: isize) -> Result<Self, Error> {
        self.contiguous(block_len)?.repeat(count, stride)
    }

    /// Blocks of this layout, each given by its displacement in bytes and its length in copies.
    pub fn indexed(&self, blocks: impl IntoIterator<Item = (isize, usize)>) -> Result<Self, Error> {
        let block = |(displacement, count)| Block { displacement, count, layout: self.clone() };
        Self::from_blocks(blocks.into_iter().map(block).collect(), Ok)
    }

    /// Blocks of any layouts. The extent is padded as a C compiler pads a struct.
    pub fn structure(blocks: Vec<Block>) -> Result<Self, Error> {
        Self::from_blocks(blocks, Summary::padded)
    }

    /// The same data with new bounds, which later constructors keep.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self, Error> {
        let upper = lower.checked_add(extent).ok_or(Error::Overflow)?;
        let summary = self.0.summary.with_markers(lower, upper).nested()?;
        Ok(Self::new(summary, Structure::Repeat { count: 1, stride: 0, body: self.clone() }))
    }

    /// The packed size in bytes.
    pub fn size(&self) -> usize {
        self.0.summary.size
    }

    /// The size in external32.
    pub fn external_size(&self) -> usize {
        self.0.summary.external_size
    }

    /// The bounds that place consecutive copies.
    pub fn bounds(&self) -> Bounds {
        self.0.summary.bounds()
    }

    /// The distance between consecutive copies.
    pub fn extent(&self) -> isize {
        self.bounds().extent()
    }

    /// The bounds of the data itself.
    pub fn true_bounds(&self) -> Bounds {
        self.0.summary.data.unwrap_or_default()
    }

    /// `displacement` extents, in bytes.
    pub fn scale(&self, displacement: isize) -> Result<isize, Error> {
        displacement.checked_mul(self.extent()).ok_or(Error::Overflow)
    }

    pub(crate) fn depth(&self) -> usize {
        self.0.summary.depth
    }

    pub(crate) fn shape(&self) -> &Structure {
        &self.0.structure
    }

    /// The layouts that it is directly made of.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &Self> {
        let (body, blocks) = match self.shape() {
            Structure::Element(_) => (None, &[][..]),
            Structure::Repeat { body, .. } => (Some(body), &[][..]),
            Structure::Blocks(blocks) => (None, &blocks[..]),
        };
        body.into_iter().chain(blocks.iter().map(|block| &block.layout))
    }

    /// Equal for clones, and different otherwise while both layouts live.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    fn new(summary: Summary, structure: Structure) -> Self {
        Self(Arc::new(Node { summary, structure }))
    }

    fn repeat(&self, count: usize, stride: isize) -> Result<Self, Error> {
        if count == 1 {
            return Ok(self.clone());
        }
        let summary = self.0.summary.repeated(0, count, stride)?.nested()?;
        Ok(Self::new(summary, Structure::Repeat { count, stride, body: self.clone() }))
    }

    fn from_blocks(
        mut blocks: Vec<Block>,
        finish: fn(Summary) -> Result<Summary, Error>,
    ) -> Result<Self, Error> {
        let mut summary = Summary::default();
        for Block { displacement, count, layout } in &blocks {
            summary.append(&layout.0.summary.repeated(
                *displacement,
                *count,
                layout.extent(),
            )?)?;
        }
        blocks.retain(|block| block.count > 0 && block.layout.size() > 0);
        Ok(Self::new(finish(summary)?.nested()?, Structure::Blocks(blocks)))
    }
}
