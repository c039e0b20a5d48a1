//! One process moves its own data, with as few system calls as is safe.
//!
//! Short runs that lie close together are *sieved*: the range around them is read whole. A sieving
//! write puts the gaps back, so it could undo another process's write. It is therefore done only on
//! request, and then every write of every process locks its range. Otherwise such runs of a local
//! file are written through a [mapping](super::mapped).

use std::ops::Range;
use std::sync::Arc;

use ferrule_datatype::Buffer;

use super::Direction;
use super::hints::{Choice, Hints};
use super::locks::Locking;
use super::storage::Storage;
use super::view::Region;
use crate::error::Result;

/// Copying a gap of this length costs about as much as the system call that it saves.
const SIEVED_GAP_BYTES: usize = 8 << 10;
/// A fault in a mapping costs about as much as a write, and the mapping itself as much as this many.
const MAPPED_GAP_BYTES: usize = 4 << 10;
const FEWEST_MAPPED_RUNS: usize = 32;
/// A direct read has no read-ahead, so it must be long to keep the network busy.
const STAGED_READ_BYTES: usize = 16 << 20;

/// An access that has been checked. It touches no state of the library's, so any thread may run it.
pub(super) struct Transfer {
    pub storage: Arc<Storage>,
    pub direction: Direction,
    pub region: Region,
    /// In the file's representation, and as long as the region.
    pub buffer: Buffer,
    pub atomic: bool,
    pub locking: Locking,
    pub hints: Hints,
}

impl Transfer {
    /// Returns the bytes moved, which are fewer than asked only if a read meets the end of the file.
    pub fn run(&self) -> Result<usize> {
        let Self { storage, direction, region, locking, .. } = self;
        storage.access(*direction, region.span(), *locking, || self.run_in_batches())
    }

    fn may_sieve(&self) -> bool {
        match self.direction {
            Direction::Read => self.hints.sieve(Direction::Read) != Choice::Disable,
            Direction::Write => self.hints.sieve(Direction::Write) == Choice::Enable,
        }
    }

    fn run_in_batches(&self) -> Result<usize> {
        let (len, span) = (self.region.len(), self.region.span());
        let mut stage = Vec::new();
        if span.len() == len && self.buffer.as_contiguous().is_some() {
            return self.move_run(0, span, &mut stage);
        }
        let limit = self.hints.sieve_bytes(self.direction);
        let maps =
            self.direction == Direction::Write && !self.may_sieve() && self.storage.can_map();
        let widest_gap = match maps {
            true => MAPPED_GAP_BYTES,
            false if self.may_sieve() && self.storage.is_readable() => SIEVED_GAP_BYTES,
            false => 0,
        };
        let mut done = 0;
        while done < len {
            let runs = self.region.runs(done..len.min(done + limit));
            let mut runs = &runs[..];
            while !runs.is_empty() {
                let group = runs.split_off(..close_together(runs, widest_gap, limit));
                let group = group.expect("a group is a prefix");
                let moved = match group {
                    [run] => self.move_run(done, run.clone(), &mut stage)?,
                    _ if maps => self.write_runs(done, group, &mut stage)?,
                    _ => self.sieve(done, group, &mut stage)?,
                };
                done += moved;
                if moved < group.iter().map(Range::len).sum() {
                    return Ok(done);
                }
            }
        }
        Ok(done)
    }

    /// Moves the data from byte `index` on to or from one run of the file.
    fn move_run(&self, index: usize, run: Range<usize>, stage: &mut Vec<u8>) -> Result<usize> {
        let part = index..index + run.len();
        if self.direction == Direction::Write {
            return self.storage.write(run.start, self.packed(part, stage)).map(|()| run.len());
        }
        // A direct read that meets the end of the file may overwrite the rest of its buffer.
        if self.storage.file_system().is_coherent()
            && let Some(bytes) = self.buffer.clone().bytes_mut()
        {
            return self.storage.read(run.start, &mut bytes[part]);
        }
        let mut done = 0;
        while done < run.len() {
            let piece = at_least(stage, STAGED_READ_BYTES.min(run.len() - done));
            let filled = self.storage.read(run.start + done, piece)?;
            self.buffer.unpack(index + done, &piece[..filled]);
            done += filled;
            if filled < piece.len() {
                break;
            }
        }
        Ok(done)
    }

    /// Part of the data, which is put in `stage` unless it is consecutive already.
    fn packed<'a>(&'a self, part: Range<usize>, stage: &'a mut Vec<u8>) -> &'a [u8] {
        self.buffer.bytes().map(|bytes| &bytes[part.clone()]).unwrap_or_else(|| {
            let stage = at_least(stage, part.len());
            self.buffer.pack(part.start, stage);
            stage
        })
    }

    /// It leaves the gaps alone.
    fn write_runs(
        &self,
        index: usize,
        runs: &[Range<usize>],
        stage: &mut Vec<u8>,
    ) -> Result<usize> {
        let len = runs.iter().map(Range::len).sum();
        let bytes = self.packed(index..index + len, stage);
        if runs.len() >= FEWEST_MAPPED_RUNS {
            return self.storage.write_runs(runs, bytes).map(|()| len);
        }
        let mut rest = bytes;
        for touching in runs.chunk_by(|lower, higher| lower.end == higher.start) {
            let part = rest.split_off(..touching.iter().map(Range::len).sum());
            self.storage.write(touching[0].start, part.expect("it has them all"))?;
        }
        Ok(len)
    }

    fn sieve(&self, index: usize, runs: &[Range<usize>], stage: &mut Vec<u8>) -> Result<usize> {
        let start = runs[0].start;
        let window = at_least(stage, runs[runs.len() - 1].end - start);
        let filled = self.storage.read(start, window)?;
        if self.direction == Direction::Read {
            return Ok(gather(&window[..filled], start, runs, &self.buffer, index));
        }
        window[filled..].fill(0);
        let moved = scatter(&self.buffer, index, runs, window, start);
        self.storage.write(start, window).map(|()| moved)
    }
}

/// Copies `data`, from byte `index` on, to the `runs` of a `window` that begins at offset `start`.
/// Returns the bytes copied.
pub(super) fn scatter(
    data: &Buffer,
    index: usize,
    runs: &[Range<usize>],
    window: &mut [u8],
    start: usize,
) -> usize {
    runs.iter().fold(0, |done, run| {
        data.pack(index + done, &mut window[run.start - start..run.end - start]);
        done + run.len()
    })
}

/// The reverse of [`scatter`], as far as the window reaches.
pub(super) fn gather(
    window: &[u8],
    start: usize,
    runs: &[Range<usize>],
    data: &Buffer,
    index: usize,
) -> usize {
    runs.iter().fold(0, |done, run| {
        let [from, to] = [run.start, run.end].map(|offset| window.len().min(offset - start));
        data.unpack(index + done, &window[from..to]);
        done + to - from
    })
}

/// How many of the first runs ascend with short gaps, within `limit` bytes of the file.
fn close_together(runs: &[Range<usize>], widest_gap: usize, limit: usize) -> usize {
    let joins = |pair: &&[Range<usize>]| {
        pair[1].start.checked_sub(pair[0].end).is_some_and(|gap| gap <= widest_gap)
            && pair[1].end - runs[0].start <= limit
    };
    1 + runs.windows(2).take_while(joins).count()
}

/// The first `len` bytes of `stage`, which grows if it must.
pub(super) fn at_least(stage: &mut Vec<u8>, len: usize) -> &mut [u8] {
    stage.resize(len.max(stage.len()), 0);
    &mut stage[..len]
}
