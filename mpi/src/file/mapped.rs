//! Writes many short runs of a local file through a mapping.
//!
//! Unlike a sieving write it stores only its own bytes, so it is safe beside any other writer, and
//! needs no lock. The kernel makes the stores, so a full disk is an error and no `SIGBUS`.

use std::fs;
use std::ops::Range;

use memmap2::{Advice, MmapOptions, MmapRaw};

/// Linux's `IOV_MAX`.
const RUNS_PER_CALL: usize = 1024;

/// A mapping starts and ends at multiples of this.
const GRANULE: usize = 16 << 20;

/// Part of a file. It is kept for the next write, since its faults cost more than the copies.
pub(super) struct Mapping {
    start: usize,
    map: MmapRaw,
}

impl Mapping {
    /// It may reach beyond the end of the file.
    pub fn around(file: &fs::File, span: &Range<usize>) -> Option<Self> {
        let (start, end) = (span.start / GRANULE * GRANULE, span.end.next_multiple_of(GRANULE));
        let map = MmapOptions::new().offset(start as u64).len(end - start).map_raw(file).ok()?;
        // A child would keep the open file, and so its locks, beyond our death.
        _ = map.advise(Advice::DontFork);
        Some(Self { start, map })
    }

    pub fn covers(&self, span: &Range<usize>) -> bool {
        self.start <= span.start && span.end - self.start <= self.map.len()
    }

    /// `runs` lie within the file. `None` if any of them may be unwritten.
    pub fn scatter(&self, runs: &[Range<usize>], mut bytes: &[u8]) -> Option<()> {
        let vector =
            |base: *const u8, iov_len| libc::iovec { iov_base: base.cast_mut().cast(), iov_len };
        let place = |run: &Range<usize>| {
            assert!(self.covers(run));
            vector(self.map.as_ptr().wrapping_add(run.start - self.start), run.len())
        };
        let me = std::process::id().cast_signed();
        for runs in runs.chunks(RUNS_PER_CALL) {
            let places = Vec::from_iter(runs.iter().map(place));
            let part = bytes.split_off(..runs.iter().map(Range::len).sum())?;
            let source = vector(part.as_ptr(), part.len());
            // SAFETY: it reads `part`, and writes only to the mapping, to which no reference exists.
            let copied = unsafe {
                libc::process_vm_readv(me, places.as_ptr(), places.len() as _, &source, 1, 0)
            };
            (copied == part.len().cast_signed()).then_some(())?;
        }
        Some(())
    }
}
