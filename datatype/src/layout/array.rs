//! Parts of multi-dimensional arrays: subarrays and block-cyclic distributions.
//!
//! Both are built one dimension at a time, innermost first. After each step the layout's extent is
//! that of the whole array so far, so it can serve as the next dimension's item.

use super::{Block, Layout};
use crate::Error;

/// Which index of an array varies fastest in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last.
    C,
    /// The first.
    Fortran,
}

/// One dimension of a subarray: `len` items from `start`, out of `size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub size: usize,
    pub start: usize,
    pub len: usize,
}

/// How one dimension is dealt out to processes. A block length of `None` asks for the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// One block each, by default as even as can be.
    Block(Option<usize>),
    /// Blocks in turn, by default of one item.
    Cyclic(Option<usize>),
    /// Not distributed. The block length is ignored, but MPI reports it back.
    Whole(Option<usize>),
}

/// One dimension of a distributed array: `size` items dealt out to `processes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub size: usize,
    pub distribution: Distribution,
    pub processes: usize,
}

impl Layout {
    /// A box within an array of this layout, with the extent of the whole array.
    pub fn subarray(&self, slices: &[Slice], order: Order) -> Result<Self, Error> {
        order.inner_first(slices.len()).try_fold(self.clone(), |item, dimension| {
            let Slice { size, start, len } = slices[dimension];
            if len > size || start > size - len {
                let problem = format!("{len} items from index {start} exceed the size {size}");
                return Err(Error::Dimension { dimension, problem });
            }
            item.indexed([(item.offset_of(start)?, len)])?.resized(0, item.offset_of(size)?)
        })
    }

    /// What process `rank` of a row-major grid owns of an array of this layout, with the extent of
    /// the whole array.
    pub fn distributed(&self, shares: &[Share], rank: usize, order: Order) -> Result<Self, Error> {
        let mut coordinates = vec![0; shares.len()];
        let mut rest = rank;
        for (dimension, share) in shares.iter().enumerate().rev() {
            let problem = || Error::Dimension { dimension, problem: "it has no processes".into() };
            coordinates[dimension] = rest.checked_rem(share.processes).ok_or_else(problem)?;
            rest /= share.processes;
        }
        order.inner_first(shares.len()).try_fold(self.clone(), |item, dimension| {
            let share = &shares[dimension];
            let block = share.block().map_err(|problem| Error::Dimension { dimension, problem })?;
            let owned = item.cyclic(share, block, coordinates[dimension])?;
            owned.resized(0, item.offset_of(share.size)?)
        })
    }

    /// The items of one dimension that fall to `coordinate`: full blocks, then perhaps a short one.
    fn cyclic(&self, share: &Share, block: usize, coordinate: usize) -> Result<Self, Error> {
        let Share { size, processes, .. } = *share;
        let period = block.saturating_mul(processes);
        let first = block.saturating_mul(coordinate).min(size);
        let full = (size / block).saturating_sub(coordinate).div_ceil(processes);
        let last = first.saturating_add(full.saturating_mul(period)).min(size);
        let stride = if full > 1 { self.offset_of(period)? } else { 0 };
        let full_blocks = self.vector(full, block.min(size), stride)?;
        let blocks = vec![
            Block { displacement: self.offset_of(first)?, count: 1, layout: full_blocks },
            Block { displacement: self.offset_of(last)?, count: size - last, layout: self.clone() },
        ];
        Self::from_blocks(blocks, Ok)
    }

    fn offset_of(&self, index: usize) -> Result<isize, Error> {
        self.scale(index.try_into().map_err(|_| Error::Overflow)?)
    }
}

impl Share {
    /// The block length that makes this distribution a cyclic one.
    fn block(&self) -> Result<usize, String> {
        let Self { size, processes, .. } = *self;
        match self.distribution {
            Distribution::Block(Some(0)) | Distribution::Cyclic(Some(0)) => {
                Err("the block length is 0".into())
            }
            Distribution::Block(Some(block)) if block.saturating_mul(processes) < size => {
                Err(format!("{processes} blocks of {block} do not cover the size {size}"))
            }
            Distribution::Block(block) => Ok(block.unwrap_or(size.div_ceil(processes).max(1))),
            Distribution::Cyclic(block) => Ok(block.unwrap_or(1)),
            Distribution::Whole(_) if processes > 1 => {
                Err(format!("it is not distributed, but has {processes} processes"))
            }
            Distribution::Whole(_) => Ok(size.max(1)),
        }
    }
}

impl Order {
    fn inner_first(self, dimensions: usize) -> impl Iterator<Item = usize> {
        (0..dimensions).map(move |i| if self == Self::C { dimensions - 1 - i } else { i })
    }
}
