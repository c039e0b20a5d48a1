//! Writes many short runs of a local file through a mapping.
//!
//! Unlike a sieving write it stores only its own bytes, so it is safe beside any other writer, and
//! needs no lock. The kernel makes the stores, so a full disk is an error and no `SIGBUS`.

use std::fs;
use std::ops::Range;

use ferrule_engine::node::page_size;
use memmap2::MmapOptions;

/// Linux's `IOV_MAX`.
const RUNS_PER_CALL: usize = 1024;

/// `runs` ascend, and lie within the file. `None` if any of them may be unwritten.
pub(super) fn scatter(file: &fs::File, runs: &[Range<usize>], mut bytes: &[u8]) -> Option<()> {
    let (start, end) = (runs.first()?.start / page_size() * page_size(), runs.last()?.end);
    let mapping = MmapOptions::new().offset(start as u64).len(end - start).map_raw(file).ok()?;
    let vector =
        |base: *const u8, iov_len| libc::iovec { iov_base: base.cast_mut().cast(), iov_len };
    let place =
        |run: &Range<usize>| vector(mapping.as_ptr().wrapping_add(run.start - start), run.len());
    for runs in runs.chunks(RUNS_PER_CALL) {
        let places = Vec::from_iter(runs.iter().map(place));
        let part = bytes.split_off(..runs.iter().map(Range::len).sum())?;
        let (me, source) = (std::process::id().cast_signed(), vector(part.as_ptr(), part.len()));
        // SAFETY: it reads `part`, and writes only to the mapping, to which no reference exists.
        let copied = unsafe {
            libc::process_vm_readv(me, places.as_ptr(), places.len() as _, &source, 1, 0)
        };
        (copied == part.len().cast_signed()).then_some(())?;
    }
    Some(())
}
