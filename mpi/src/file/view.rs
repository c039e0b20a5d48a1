//! Views: the bytes of a file that one process sees, as one endless sequence.
//!
//! A *position* counts the bytes that the view shows, an *offset* counts those of the file.

use std::ops::Range;
use std::sync::Arc;

use ferrule_datatype::{Plan, Sequence};

use super::Representation;
use crate::datatype::Datatype;
use crate::error::{Error, Result};
use crate::{bail, error};

/// What a process sees of a file: copies of `filetype`, from `displacement` on.
#[derive(Clone)]
pub struct View {
    /// In bytes from the start of the file.
    pub displacement: usize,
    /// The unit of offsets and file pointers.
    pub etype: Datatype,
    /// Made of copies of `etype`. Its gaps are hidden.
    pub filetype: Datatype,
    /// The form of the data in the file.
    pub representation: Representation,
}

impl View {
    /// Native values of `etype`, where `filetype` has them.
    pub fn new(displacement: usize, etype: Datatype, filetype: Datatype) -> Self {
        Self { displacement, etype, filetype, representation: Representation::NATIVE }
    }
}

/// The whole file, as bytes.
impl Default for View {
    fn default() -> Self {
        Self::new(0, Datatype::BYTE, Datatype::BYTE)
    }
}

/// A view, measured in the file's representation.
pub(super) struct Tiling {
    pub view: View,
    pub etype_size: usize,
    plan: Arc<Plan>,
    /// Within one tile, offsets rise with positions.
    ascending: bool,
}

impl Tiling {
    pub fn new(view: View, writable: bool) -> Result<Arc<Self>> {
        let View { etype, filetype, representation, .. } = &view;
        etype.check_committed()?;
        filetype.check_committed()?;
        let (etype_size, plan) =
            (representation.plan(etype)?.size(), representation.plan(filetype)?);
        if !plan.size().is_multiple_of(etype_size) {
            let size = plan.size();
            bail!(Type, "filetype has {size} bytes, which is no multiple of etype's {etype_size}");
        }
        let sequence = plan.sequence();
        let problem = match sequence {
            _ if plan.true_bounds().lower < 0 => "has a negative displacement",
            Sequence::Unordered => "has displacements that decrease",
            Sequence::Overlapping if writable => "overlaps itself, which needs MPI_MODE_RDONLY",
            _ => {
                let ascending = sequence == Sequence::Ascending;
                return Ok(Arc::new(Self { view, etype_size, plan, ascending }));
            }
        };
        // Programs expect ROMIO's class here.
        bail!(Io, "filetype {filetype} {problem}")
    }

    /// The position that is `etypes` into the view.
    pub fn position(&self, etypes: usize) -> Result<usize> {
        etypes.checked_mul(self.etype_size).ok_or_else(|| beyond_any_file(etypes))
    }

    /// How many etypes start before `position`.
    pub fn etypes(&self, position: usize) -> usize {
        position.div_ceil(self.etype_size.max(1))
    }

    /// Where the byte at `position` is in the file.
    pub fn offset(&self, position: usize) -> Result<usize> {
        self.check(position, 1)?;
        Ok(self.locate(position))
    }

    /// The first etype that starts at or after the end of a file of `len` bytes.
    pub fn end(&self, len: usize) -> usize {
        let tiles = len.saturating_sub(self.view.displacement) / self.plan.extent().max(1) as usize;
        self.etypes(self.position_at(len, 0..(tiles + 1).saturating_mul(self.plan.size())))
    }

    /// The `len` bytes from `position` on.
    pub fn region(self: &Arc<Self>, position: usize, len: usize) -> Result<Region> {
        if len > 0 && self.plan.size() == 0 {
            bail!(Type, "{len} bytes are to be moved, but the view's filetype is empty");
        }
        self.check(position, len)?;
        Ok(Region { tiling: self.clone(), start: position, len })
    }

    /// Makes sure that no arithmetic on the offsets of these bytes can overflow.
    fn check(&self, position: usize, len: usize) -> Result<()> {
        let fits = || {
            let tiles = position.checked_add(len)?.div_ceil(self.plan.size().max(1));
            let span = self.plan.span(tiles).filter(|span| span.lower >= 0)?;
            span.upper.checked_add_unsigned(self.view.displacement)
        };
        fits().map(drop).ok_or_else(|| beyond_any_file(self.etypes(position)))
    }

    fn locate(&self, position: usize) -> usize {
        self.view.displacement.wrapping_add_signed(self.plan.displacement_of(position))
    }

    /// The first of `positions` that lies at `offset` or later, if they ascend.
    fn position_at(&self, offset: usize, positions: Range<usize>) -> usize {
        let Range { mut start, mut end } = positions;
        while start < end {
            let middle = start.midpoint(end);
            if self.locate(middle) < offset { start = middle + 1 } else { end = middle }
        }
        start
    }
}

fn beyond_any_file(etypes: usize) -> Error {
    error!(Arg, "an access at offset {etypes} of the view would reach outside any file")
}

/// The bytes of a file that one access covers.
pub(super) struct Region {
    tiling: Arc<Tiling>,
    start: usize,
    len: usize,
}

impl Region {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its offsets rise strictly. Views that are only read may overlap themselves.
    pub fn is_ascending(&self) -> bool {
        let Tiling { plan, ascending, .. } = &*self.tiling;
        let in_one_tile = || self.start % plan.size() + self.len <= plan.size();
        self.len == 0
            || *ascending && (plan.extent() >= plan.true_bounds().extent() || in_one_tile())
    }

    /// Offsets that include all its bytes. If it ascends, no fewer would.
    pub fn span(&self) -> Range<usize> {
        match self.len {
            0 => 0..0,
            _ if !self.is_ascending() => 0..isize::MAX as usize,
            len => self.offset(0)..self.offset(len - 1) + 1,
        }
    }

    /// Where its byte `index` is in the file.
    pub fn offset(&self, index: usize) -> usize {
        self.tiling.locate(self.start + index)
    }

    /// Which of the bytes of an ascending region lie within `offsets`.
    pub fn part_within(&self, offsets: &Range<usize>) -> Range<usize> {
        let end = self.start + self.len;
        let first = self.tiling.position_at(offsets.start, self.start..end);
        let last = self.tiling.position_at(offsets.end, first..end.min(first + offsets.len()));
        first - self.start..last - self.start
    }

    /// The offsets of the maximal runs that hold some of its bytes, in their order.
    pub fn runs(&self, part: Range<usize>) -> Vec<Range<usize>> {
        let mut runs = Vec::new();
        self.tiling.plan.for_each_run(self.start + part.start, part.len(), |at, len| {
            let offset = self.tiling.view.displacement.wrapping_add_signed(at);
            runs.push(offset..offset + len);
        });
        runs
    }
}
