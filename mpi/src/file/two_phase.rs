//! Collective access in two phases: processes trade small pieces, so that the file sees large ones.
//!
//! The file is cut into aligned *chunks*, which are dealt out to the *aggregators* in turn. In each
//! round every aggregator handles one chunk. A process whose span touches that chunk sends the list
//! of its runs there, and the data follows, one way or the other. An aggregator writes only the runs
//! that it was given, never the gaps between them.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::filesystem::FileSystem;
use super::hints::Choice;
use super::transfer::{Transfer, at_least, gather, scatter};
use super::{Direction, Inner};
use crate::agreement::Agreement;
use crate::comm::{Channel, Comm};
use crate::datatype::Equivalent;
use crate::error::Result;
use crate::staging::Staging;

/// One tag is enough, since messages keep their order and collective calls run one at a time.
const TAG: i32 = 0;

/// From this length on, a run is worth a system call of its own.
const LONG_RUN_BYTES: usize = 32 << 10;
/// The length of a process's runs is judged by this many of its first bytes.
const SAMPLE_BYTES: usize = 2 * LONG_RUN_BYTES;
/// With less data than this in the average chunk, rounds cost more than they save.
const SPARSE_CHUNK_BYTES: usize = 512;

/// Processes that each sieve at most this many times their data from the page cache are quicker
/// than one that reads for all.
const WIDEST_LOCAL_SIEVE: usize = 8;

/// What a process tells all others about its access.
#[derive(Serialize, Deserialize)]
struct Outline {
    span: Range<usize>,
    len: usize,
    has_short_runs: bool,
    /// It writes runs that are shorter than a stripe, while other hosts may write the rest.
    shares_stripes: bool,
    reads_well_alone: bool,
    must_go_alone: bool,
}

impl Outline {
    fn of(transfer: &Transfer) -> Self {
        let (region, len) = (&transfer.region, transfer.region.len());
        let sample = region.runs(0..len.min(SAMPLE_BYTES));
        let has_short_runs = sample.len() > SAMPLE_BYTES / LONG_RUN_BYTES + 1;
        let is_within_stripes = |stripe: usize| {
            has_short_runs || len < stripe || region.runs(0..len.min(2 * stripe)).len() > 2
        };
        let stripe = transfer.hints.contended_stripe(transfer.direction);
        Self {
            span: region.span(),
            len,
            has_short_runs,
            shares_stripes: len > 0 && stripe.is_some_and(is_within_stripes),
            reads_well_alone: transfer.direction == Direction::Read
                && transfer.storage.file_system() == FileSystem::Local
                && transfer.hints.sieve(Direction::Read) != Choice::Disable
                && region.span().len() / WIDEST_LOCAL_SIEVE <= len,
            must_go_alone: transfer.atomic || !region.is_ascending(),
        }
    }
}

/// Carries out the transfers of all of a file's processes, and returns the bytes that this one
/// moved. If any fails, all do.
pub(super) async fn run(file: &Inner, transfer: &Transfer) -> Result<usize> {
    let comm = &file.comm;
    if comm.size() == 1 {
        return transfer.run();
    }
    let outlines = &Agreement::new(comm).gather(Ok(Outline::of(transfer))).await?;
    let mut moved = Ok(0);
    if let Some(chunks) = chunks_to_aggregate(transfer, outlines) {
        let buffers = &mut std::mem::take(&mut *file.buffers.lock());
        let channel = Channel::new(comm, TAG);
        let rounds = Rounds { comm, transfer, outlines, buffers, channel, moved: &mut moved };
        rounds.run(chunks, &file.candidates[..transfer.hints.aggregators]).await?;
        std::mem::swap(buffers, &mut file.buffers.lock());
    } else {
        moved = transfer.run();
    }
    Agreement::new(comm).confirm(moved.clone().map(drop)).await.and(moved)
}

/// The numbers of the chunks that are accessed, unless each process is better off alone.
fn chunks_to_aggregate(transfer: &Transfer, outlines: &[Outline]) -> Option<Range<usize>> {
    let spans = outlines.iter().map(|outline| outline.span.clone());
    let mut spans = Vec::from_iter(spans.filter(|span| !span.is_empty()));
    spans.sort_unstable_by_key(|span| span.start);
    let (start, end) = (spans.first()?.start, spans.iter().map(|span| span.end).max()?);
    let chunks = start / transfer.hints.chunk_bytes..end.div_ceil(transfer.hints.chunk_bytes);

    let helps = match transfer.hints.aggregate(transfer.direction) {
        Choice::Enable => true,
        Choice::Disable => false,
        Choice::Automatic => {
            let interleaved = spans.windows(2).any(|pair| pair[1].start < pair[0].end);
            interleaved
                && outlines.iter().any(|outline| outline.has_short_runs)
                && !outlines.iter().all(|outline| outline.reads_well_alone)
                || outlines.iter().filter(|outline| outline.shares_stripes).count() > 1
        }
    };
    let total = outlines.iter().fold(0, |total, outline| outline.len.saturating_add(total));
    let sparse = total / SPARSE_CHUNK_BYTES + 2 < chunks.len();
    (helps && !sparse && !outlines.iter().any(|outline| outline.must_go_alone)).then_some(chunks)
}

/// An aggregator's memory. It is kept between calls, because fresh pages cost more than the copies.
#[derive(Default)]
pub(super) struct Buffers {
    /// The current chunk.
    chunk: Vec<u8>,
    /// One process's data for it.
    share: Vec<u8>,
}

struct Rounds<'a> {
    comm: &'a Comm,
    transfer: &'a Transfer,
    outlines: &'a [Outline],
    buffers: &'a mut Buffers,
    channel: Channel,
    /// Or the first failure of the file. The rounds go on after that, lest the others wait for ever.
    moved: &'a mut Result<usize>,
}

/// The runs that one process has in a chunk.
type Share = (u32, Vec<Range<usize>>);

impl Rounds<'_> {
    /// It fails only if communication does.
    async fn run(mut self, chunks: Range<usize>, aggregators: &[u32]) -> Result<()> {
        let size = self.transfer.hints.chunk_bytes;
        for first in chunks.clone().step_by(aggregators.len()) {
            let round = first..chunks.end.min(first + aggregators.len());
            let round = round.map(|chunk| {
                (aggregators[chunk % aggregators.len()], chunk * size..(chunk + 1) * size)
            });
            let exchanged = self.round(round).await;
            self.channel.flush(exchanged).await?;
        }
        Ok(())
    }

    async fn round(&mut self, chunks: impl Iterator<Item = (u32, Range<usize>)>) -> Result<()> {
        let Transfer { direction, region, buffer, .. } = self.transfer;
        let (me, mut own_chunk, mut expected) = (self.comm.rank(), None, Vec::new());
        for (aggregator, chunk) in chunks {
            if aggregator == me {
                own_chunk = Some(chunk);
            } else if self.touches(me, &chunk) {
                let part = region.part_within(&chunk);
                let runs = postcard::to_stdvec(&region.runs(part.clone()))?;
                self.channel.send_sized(aggregator, &runs);
                let data = buffer.part(part.start, part.len());
                if *direction == Direction::Read {
                    expected.push((aggregator, data));
                } else {
                    self.channel.send(aggregator, data);
                    self.count(Ok(part.len()));
                }
            }
        }
        match (own_chunk, direction) {
            (Some(chunk), Direction::Read) => self.read(chunk).await?,
            (Some(chunk), Direction::Write) => self.write(chunk).await?,
            (None, _) => {}
        }
        for (aggregator, data) in expected {
            let len = self.channel.receive_into(aggregator, data).await?;
            self.count(Ok(len));
        }
        Ok(())
    }

    async fn write(&mut self, chunk: Range<usize>) -> Result<()> {
        let Transfer { storage, region, buffer, locking, .. } = self.transfer;
        let part = region.part_within(&chunk);
        let (mut covered, shares) = (region.runs(part.clone()), self.shares(&chunk).await?);
        let window = at_least(&mut self.buffers.chunk, chunk.len());
        scatter(buffer, part.start, &covered, window, chunk.start);
        for (rank, runs) in shares {
            let share = at_least(&mut self.buffers.share, runs.iter().map(Range::len).sum());
            // SAFETY: nothing else uses the bytes during this iteration.
            let data = unsafe { u8::target(share) };
            self.channel.receive_into(rank, data.clone()).await?;
            scatter(&data, 0, &runs, window, chunk.start);
            covered.extend(runs);
        }
        let covered = merged(covered);
        let span = covered.first().zip(covered.last()).map_or(0..0, |(a, z)| a.start..z.end);
        let written = storage.access(Direction::Write, span, *locking, || {
            covered.iter().try_for_each(|&Range { start, end }| {
                storage.write(start, &window[start - chunk.start..end - chunk.start])
            })
        });
        self.count(written.map(|()| part.len()));
        Ok(())
    }

    async fn read(&mut self, chunk: Range<usize>) -> Result<()> {
        let Transfer { storage, region, buffer, locking, .. } = self.transfer;
        let part = region.part_within(&chunk);
        let (own, shares) = (region.runs(part.clone()), self.shares(&chunk).await?);
        let lists = || shares.iter().map(|(_, runs)| runs).chain([&own]);
        let start = lists().filter_map(|runs| Some(runs.first()?.start)).min().unwrap_or(0);
        let end = lists().filter_map(|runs| Some(runs.last()?.end)).max().unwrap_or(0);

        let window = at_least(&mut self.buffers.chunk, end - start);
        let filled =
            storage.access(Direction::Read, start..end, *locking, || storage.read(start, window));
        let window = &window[..*filled.as_ref().unwrap_or(&0)];
        for (rank, runs) in &shares {
            let mut bytes = Staging::zeroed(runs.iter().map(Range::len).sum())?;
            // SAFETY: nothing else uses the bytes during this statement.
            let len = gather(window, start, runs, &unsafe { bytes.buffer() }, 0);
            bytes.truncate(len);
            self.channel.send_staged(*rank, bytes);
        }
        let moved = gather(window, start, &own, buffer, part.start);
        self.count(filled.map(|_| moved));
        Ok(())
    }

    /// Receives the runs that the other processes have in this aggregator's chunk.
    async fn shares(&self, chunk: &Range<usize>) -> Result<Vec<Share>> {
        let mut shares = Vec::new();
        for rank in 0..self.comm.size() {
            if rank != self.comm.rank() && self.touches(rank, chunk) {
                shares
                    .push((rank, postcard::from_bytes(&self.channel.receive_sized(rank).await?)?));
            }
        }
        Ok(shares)
    }

    fn touches(&self, rank: u32, chunk: &Range<usize>) -> bool {
        let span = &self.outlines[rank as usize].span;
        span.start < chunk.end && chunk.start < span.end
    }

    fn count(&mut self, moved: Result<usize>) {
        if let Ok(before) = *self.moved {
            *self.moved = moved.map(|moved| before + moved);
        }
    }
}

/// The same bytes in as few runs as can be.
fn merged(mut runs: Vec<Range<usize>>) -> Vec<Range<usize>> {
    // They are a few sorted lists, which the stable sort merges.
    runs.sort_by_key(|run| run.start);
    runs.dedup_by(|next, run| {
        let joins = next.start <= run.end;
        if joins {
            run.end = run.end.max(next.end);
        }
        joins
    });
    runs
}
