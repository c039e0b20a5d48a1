//! The ways to make a datatype. A datatype keeps its [`Constructor`], which answers
//! `MPI_Type_get_envelope` and `MPI_Type_get_contents`.

use std::collections::HashMap;
use std::sync::Arc;

use ferrule_datatype::{Block, Layout, MAX_DEPTH, Order, Share, Slice, post_order};

use super::{Datatype, Handle, Inner, Predefined, TypeClass};
use crate::attribute::Attributed;
use crate::bail;
use crate::error::Result;

const NO_DIMENSIONS: &str = "ndims is 0, but an array has at least one dimension";

/// A datatype constructor with its arguments. The `H` forms and `Struct` measure strides and
/// displacements in bytes, the others in extents of `item`. A block is a displacement and a length.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the arguments of the standard's functions")]
pub enum Constructor {
    Named(Predefined),
    Dup(Datatype),
    Contiguous { item: Datatype, count: usize },
    Vector { item: Datatype, count: usize, block_len: usize, stride: isize },
    HVector { item: Datatype, count: usize, block_len: usize, stride: isize },
    Indexed { item: Datatype, blocks: Vec<(isize, usize)> },
    HIndexed { item: Datatype, blocks: Vec<(isize, usize)> },
    IndexedBlock { item: Datatype, block_len: usize, displacements: Vec<isize> },
    HIndexedBlock { item: Datatype, block_len: usize, displacements: Vec<isize> },
    Struct { fields: Vec<(isize, usize, Datatype)> },
    Subarray { item: Datatype, slices: Vec<Slice>, order: Order },
    Darray { item: Datatype, shares: Vec<Share>, processes: usize, rank: usize, order: Order },
    Resized { item: Datatype, lower: isize, extent: isize },
    Fortran { class: TypeClass, precision: Option<i32>, range: Option<i32> },
}

/// Whether a datatype was made by a large-count function, which its envelope shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountWidth {
    /// By the function that takes `int`.
    Int,
    /// By the `_c` function.
    Large,
}

impl Datatype {
    /// Makes a datatype, which must be committed before data is moved with it.
    pub fn new(constructor: Constructor, width: CountWidth) -> Result<Self> {
        if let Constructor::Named(named) = constructor {
            return Ok(named.into());
        }
        let parts = Vec::from_iter(constructor.datatypes().map(|part| part.layout().clone()));
        let inner = Inner::new(constructor.layout(&parts)?, constructor, width);
        if inner.depth > MAX_DEPTH {
            return Err(ferrule_datatype::Error::TooDeep.into());
        }
        Ok(Self(Handle::Derived(Arc::new(inner))))
    }

    /// A new datatype just like this one, with the attributes that their callbacks copy.
    pub fn duplicate(&self) -> Result<Self> {
        let duplicate = Self::new(Constructor::Dup(self.clone()), CountWidth::Int)?;
        match self.copy_attributes_to(&duplicate) {
            Ok(()) => Ok(duplicate),
            Err(error) => duplicate.delete_attributes().and(Err(error)),
        }
    }

    /// How it was made.
    pub fn constructor(&self) -> &Constructor {
        &self.inner().constructor
    }

    /// Which form of the constructor made it.
    pub fn count_width(&self) -> CountWidth {
        self.inner().width
    }

    /// Its type map if each basic value took `size` bytes and needed no alignment, as in a file
    /// with another representation. Strides and displacements in bytes stay as they are.
    pub(crate) fn layout_with(&self, size: &dyn Fn(Predefined) -> Result<usize>) -> Result<Layout> {
        let mut layouts = HashMap::<usize, Layout>::new();
        for datatype in post_order(self, Self::identity, |it| it.constructor().datatypes()) {
            let layout = if datatype.is_permanent() {
                datatype.basic_layout_with(size)?
            } else {
                let parts = datatype.constructor().datatypes();
                let parts = Vec::from_iter(parts.map(|part| layouts[&part.identity()].clone()));
                datatype.constructor().layout(&parts)?
            };
            layouts.insert(datatype.identity(), layout);
        }
        Ok(layouts[&self.identity()].clone())
    }

    fn basic_layout_with(&self, size: &dyn Fn(Predefined) -> Result<usize>) -> Result<Layout> {
        let Some(named) = self.uniform().filter(|named| named.size() > 0) else {
            return Ok(self.layout().clone());
        };
        let len = match named.halves() {
            Some((first, second)) => size(first)?.saturating_add(size(second)?),
            None => size(named)?,
        };
        Ok(Layout::bytes(len)?)
    }

    /// `count` consecutive copies, committed.
    pub fn contiguous(&self, count: usize) -> Result<Self> {
        Constructor::Contiguous { item: self.clone(), count }.commit()
    }

    /// `count` blocks of `block_len` copies whose starts are `stride` extents apart, committed.
    pub fn vector(&self, count: usize, block_len: usize, stride: isize) -> Result<Self> {
        Constructor::Vector { item: self.clone(), count, block_len, stride }.commit()
    }

    /// A box within an array of this type, committed.
    pub fn subarray(&self, slices: &[Slice], order: Order) -> Result<Self> {
        Constructor::Subarray { item: self.clone(), slices: slices.to_vec(), order }.commit()
    }

    /// The same data with another lower bound and extent, committed.
    pub fn resized(&self, lower: isize, extent: isize) -> Result<Self> {
        Constructor::Resized { item: self.clone(), lower, extent }.commit()
    }
}

impl Constructor {
    /// Makes the datatype and commits it.
    pub fn commit(self) -> Result<Datatype> {
        Datatype::new(self, CountWidth::Large).inspect(Datatype::commit)
    }

    /// The datatypes among its arguments, in order.
    pub fn datatypes(&self) -> impl Iterator<Item = &Datatype> {
        use Constructor::*;
        let (item, fields) = match self {
            Named(_) | Fortran { .. } => (None, &[][..]),
            Struct { fields } => (None, &fields[..]),
            Dup(item)
            | Contiguous { item, .. }
            | Vector { item, .. }
            | HVector { item, .. }
            | Indexed { item, .. }
            | HIndexed { item, .. }
            | IndexedBlock { item, .. }
            | HIndexedBlock { item, .. }
            | Subarray { item, .. }
            | Darray { item, .. }
            | Resized { item, .. } => (Some(item), &[][..]),
        };
        item.into_iter().chain(fields.iter().map(|(_, _, datatype)| datatype))
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Named(named) => named.name(),
            Self::Dup(_) => "dup",
            Self::Contiguous { .. } => "contiguous",
            Self::Vector { .. } => "vector",
            Self::HVector { .. } => "hvector",
            Self::Indexed { .. } => "indexed",
            Self::HIndexed { .. } => "hindexed",
            Self::IndexedBlock { .. } => "indexed_block",
            Self::HIndexedBlock { .. } => "hindexed_block",
            Self::Struct { .. } => "struct",
            Self::Subarray { .. } => "subarray",
            Self::Darray { .. } => "darray",
            Self::Resized { .. } => "resized",
            Self::Fortran { .. } => "Fortran kind",
        }
    }

    pub(super) fn is_born_committed(&self) -> bool {
        match self {
            Self::Named(_) | Self::Fortran { .. } => true,
            Self::Dup(original) => original.is_committed(),
            _ => false,
        }
    }

    pub(super) fn uniform(&self) -> Option<Predefined> {
        match *self {
            Self::Named(named) => Some(named),
            Self::Fortran { class, precision, range } => class.select(precision, range).ok(),
            Self::Struct { ref fields } => {
                let filled = fields.iter().filter(|(_, len, item)| *len > 0 && item.size() > 0);
                let kinds = filled.map(|(_, _, item)| item.uniform());
                kinds.reduce(|a, b| a.filter(|_| a == b))?
            }
            _ => self.datatypes().next()?.uniform(),
        }
    }

    /// The type map that it makes, given those of its [`Constructor::datatypes`].
    fn layout(&self, parts: &[Layout]) -> Result<Layout> {
        use Constructor::*;
        let item = || &parts[0];
        let scaled = |blocks: &mut dyn Iterator<Item = (isize, usize)>| {
            let blocks = blocks.map(|(displacement, len)| Ok((item().scale(displacement)?, len)));
            item().indexed(blocks.collect::<Result<Vec<_>, _>>()?)
        };
        let layout = match *self {
            Named(named) => Ok(named.layout()),
            Fortran { class, precision, range } => Ok(class.select(precision, range)?.layout()),
            Dup(_) => Ok(item().clone()),
            Contiguous { count, .. } => item().contiguous(count),
            Vector { count, block_len, stride, .. } => {
                item().vector(count, block_len, item().scale(stride)?)
            }
            HVector { count, block_len, stride, .. } => item().vector(count, block_len, stride),
            Indexed { ref blocks, .. } => scaled(&mut blocks.iter().copied()),
            HIndexed { ref blocks, .. } => item().indexed(blocks.iter().copied()),
            IndexedBlock { block_len, ref displacements, .. } => {
                scaled(&mut displacements.iter().map(|&at| (at, block_len)))
            }
            HIndexedBlock { block_len, ref displacements, .. } => {
                item().indexed(displacements.iter().map(|&at| (at, block_len)))
            }
            Struct { ref fields } => {
                let blocks = fields.iter().zip(parts.iter().cloned());
                let blocks = blocks.map(|(&(displacement, count, _), layout)| Block {
                    displacement,
                    count,
                    layout,
                });
                Layout::structure(blocks.collect())
            }
            Subarray { ref slices, .. } if slices.is_empty() => bail!(Arg, "{NO_DIMENSIONS}"),
            Darray { ref shares, .. } if shares.is_empty() => bail!(Arg, "{NO_DIMENSIONS}"),
            Subarray { ref slices, order, .. } => item().subarray(slices, order),
            Darray { ref shares, processes, rank, order, .. } => {
                check_grid(shares, processes, rank)?;
                item().distributed(shares, rank, order)
            }
            Resized { lower, extent, .. } => item().resized(lower, extent),
        };
        Ok(layout?)
    }
}

fn check_grid(shares: &[Share], processes: usize, rank: usize) -> Result<()> {
    let grid = shares.iter().fold(1, |product, share| share.processes.saturating_mul(product));
    if grid != processes {
        bail!(Arg, "size is {processes}, but array_of_psizes describes a grid of {grid} processes");
    }
    if rank >= processes {
        bail!(Rank, "rank is {rank}, but the grid has {processes} processes");
    }
    Ok(())
}
