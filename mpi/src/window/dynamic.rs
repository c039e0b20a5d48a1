//! The memory that a process has attached to a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;

use super::region::Region;
use super::{Flavor, Window};
use crate::error::Result;
use crate::{bail, error};

/// From each piece's start to its end. Pieces do not overlap.
#[derive(Default)]
pub(super) struct Attached(BTreeMap<usize, usize>);

impl Attached {
    /// An access may span pieces, and skip the gaps between them.
    pub fn covers(&self, region: &Region) -> bool {
        region.span().is_some_and(|span| self.covers_range(span)) || {
            let mut all = true;
            region.for_each_run(|start, packed| {
                all &= self.covers_range(start..start + packed.len())
            });
            all
        }
    }

    fn covers_range(&self, Range { mut start, end }: Range<usize>) -> bool {
        while start < end {
            match self.0.range(..=start).next_back() {
                Some((_, &piece_end)) if start < piece_end => start = piece_end,
                _ => return false,
            }
        }
        true
    }
}

impl Window {
    /// Exposes `len` bytes at `base`.
    ///
    /// # Safety
    /// Until they are detached, the bytes must stay valid and may change at any time.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        self.check_dynamic()?;
        let start = base.expose_provenance();
        let end = start.checked_add(len).filter(|_| start != 0 || len == 0);
        let end =
            end.ok_or_else(|| error!(RmaAttach, "there cannot be {len} bytes at {base:p}"))?;
        let pieces = &mut self.0.attached.lock().0;
        match pieces.range(..end).next_back() {
            Some((&other, &other_end)) if start < other_end && len > 0 => {
                bail!(RmaAttach, "{len} bytes at {base:p} overlap what is attached at {other:#x}")
            }
            _ => pieces.entry(start).and_modify(|known| *known = end.max(*known)).or_insert(end),
        };
        Ok(())
    }

    /// Withdraws the bytes that were attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let removed = self.0.attached.lock().0.remove(&base.addr());
        removed.map(drop).ok_or_else(|| error!(Base, "base is {base:p}, where nothing is attached"))
    }

    fn check_dynamic(&self) -> Result<()> {
        if self.0.flavor != Flavor::Dynamic {
            bail!(RmaFlavor, "the window is not from MPI_Win_create_dynamic");
        }
        Ok(())
    }
}
