//! The memory that a process has attached to a dynamic window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferrule_base::checkers;
use ferrule_cuda::Allocation;

use super::region::Region;
use super::{Flavor, Window};
use crate::error::Result;
use crate::runtime::engine;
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

/// Some of a rank's pieces in the host's memory, where its neighbours can read them. Only that rank
/// writes them, under its lock of [`Attached`].
#[repr(C)]
pub(super) struct Published([Piece; 32]);

/// It is vacant while `end` is zero.
#[repr(C)]
struct Piece {
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Published {
    /// If there is no room, neighbours go by message.
    fn add(&self, Range { start, end }: Range<usize>) {
        if let Some(vacant) = self.0.iter().find(|piece| piece.end.load(Relaxed) == 0) {
            vacant.start.store(start, Release);
            vacant.end.store(end, Release);
        }
    }

    fn remove(&self, start: usize) {
        let pieces = self.0.iter().filter(|piece| piece.start.load(Relaxed) == start);
        pieces.for_each(|piece| piece.end.store(0, Release));
    }

    /// For a span that is not empty.
    pub fn covers(&self, span: &Range<usize>) -> bool {
        self.0.iter().any(|piece| {
            let end = piece.end.load(Acquire);
            // The second look at `end` shows that `start` is of the same piece.
            span.end <= end
                && piece.start.load(Acquire) <= span.start
                && piece.end.load(Acquire) == end
        })
    }
}

impl Window {
    /// For a dynamic window. `None` unless the rank shares our segment.
    pub(super) fn published(&self, rank: u32) -> Option<&Published> {
        let address = self.0.segment.part(rank)?.data;
        // SAFETY: that is what each member of such a window has in the segment, and it is atomics.
        Some(unsafe { &*std::ptr::with_exposed_provenance(address) })
    }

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
        let is_on_host = len > 0 && matches!(Allocation::at(start), Ok(None));
        if is_on_host {
            engine().publish_arena(start);
            // A memory checker does not see what a neighbour has the kernel store.
            checkers::mark_defined(start..end);
        }
        let pieces = &mut self.0.attached.lock().0;
        match pieces.range(..end).next_back() {
            Some((&other, &other_end)) if start < other_end && len > 0 => {
                bail!(RmaAttach, "{len} bytes at {base:p} overlap what is attached at {other:#x}")
            }
            _ => pieces.entry(start).and_modify(|known| *known = end.max(*known)).or_insert(end),
        };
        self.published(self.0.comm.rank()).filter(|_| is_on_host).inspect(|it| it.add(start..end));
        Ok(())
    }

    /// Withdraws the bytes that were attached at `base`.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.check_dynamic()?;
        let pieces = &mut self.0.attached.lock().0;
        self.published(self.0.comm.rank()).inspect(|it| it.remove(base.addr()));
        let removed = pieces.remove(&base.addr());
        removed.map(drop).ok_or_else(|| error!(Base, "base is {base:p}, where nothing is attached"))
    }

    fn check_dynamic(&self) -> Result<()> {
        if self.0.flavor != Flavor::Dynamic {
            bail!(RmaFlavor, "the window is not from MPI_Win_create_dynamic");
        }
        Ok(())
    }
}
