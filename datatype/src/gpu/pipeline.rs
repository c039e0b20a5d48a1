//! Passes a long message between a GPU and a transport's short frames.
//!
//! A copy to or from a GPU takes as long to start as several frames take to send. So the data goes
//! in *chunks* of pinned memory, which are fetched ahead of the packs or stored behind the unpacks.
//! Any order gives the right bytes, and ascending order is fast.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use ferrule_cuda::kernels::Direction;
use ferrule_cuda::{Lane, Pending, Pinned, Result};

use super::{OnGpu, copy};

/// One is with the transport while the others are with the GPU.
const DEPTH: usize = 3;

struct Chunk {
    /// Before the memory, so that it is waited for first. `None` while unpacks still fill the chunk.
    copy: Option<Pending>,
    memory: Pinned,
    /// Which packed bytes it holds, counted as a view's `skipped` is.
    range: Range<usize>,
}

impl Chunk {
    fn start(&mut self, data: OnGpu, direction: Direction) -> Result<()> {
        let part = OnGpu { skipped: self.range.start, len: self.range.len(), ..data };
        let mut queue = data.context().queue(Lane::Background)?;
        // SAFETY: the chunk has room, and is left alone until the copy has been waited for.
        unsafe { part.start(&mut queue, direction, self.memory.address()) }?;
        self.copy = Some(queue.submit()?);
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.copy.as_mut().map_or(Ok(()), Pending::wait)
    }
}

/// It serves packs or unpacks, and never both.
pub struct Pipeline {
    /// The oldest first.
    chunks: VecDeque<Chunk>,
    end: usize,
}

impl Pipeline {
    pub fn new(end: usize) -> Self {
        Self { chunks: VecDeque::new(), end }
    }

    /// Afterwards the chunks hold `data`, unless it is too long or pinned memory is short.
    pub fn fetch(&mut self, data: OnGpu) -> Result<()> {
        let wanted = data.skipped..data.skipped + data.len;
        while self.chunks.pop_front_if(|it| !it.range.contains(&wanted.start)).is_some() {}
        let mut next = self.chunks.back().map_or(wanted.start, |last| last.range.end);
        while self.chunks.len() < DEPTH && next < self.end && data.context().has_pinned_to_spare() {
            let range = next..self.end.min(next + Pinned::LEN);
            let mut chunk = Chunk { copy: None, memory: data.context().pinned()?, range };
            chunk.start(data, Direction::Pack)?;
            next = chunk.range.end;
            self.chunks.push_back(chunk);
        }
        self.chunks.iter_mut().filter(|it| it.range.start < wanted.end).try_for_each(Chunk::wait)
    }

    pub fn pack(&mut self, data: OnGpu, out: &mut [u8]) -> Result<()> {
        self.fetch(data)?;
        let mut done = 0;
        for Chunk { memory, range, .. } in &self.chunks {
            if done < out.len() {
                let held = &memory[data.skipped + done - range.start..range.len()];
                let len = held.len().min(out.len() - done);
                out[done..][..len].copy_from_slice(&held[..len]);
                done += len;
            }
        }
        copy::to_host(data.part(done..data.len), &mut out[done..])
    }

    pub fn unpack(&mut self, room: OnGpu, bytes: &[u8]) -> Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            let Some(Chunk { memory, range, .. }) =
                self.chunk_to_fill(room, room.skipped + done)?
            else {
                return copy::from_host(&bytes[done..], room.part(done..room.len));
            };
            let len = (Pinned::LEN - range.len()).min(bytes.len() - done);
            memory[range.len()..][..len].copy_from_slice(&bytes[done..][..len]);
            range.end += len;
            done += len;
        }
        Ok(())
    }

    /// A chunk that has room, and ends at `position`.
    fn chunk_to_fill(&mut self, room: OnGpu, position: usize) -> Result<Option<&mut Chunk>> {
        let fits = |it: &Chunk| {
            it.copy.is_none() && it.range.end == position && it.range.len() < Pinned::LEN
        };
        if !self.chunks.back().is_some_and(fits) {
            self.store_last(room)?;
            if self.chunks.len() == DEPTH {
                self.chunks.pop_front().map_or(Ok(()), |mut oldest| oldest.wait())?;
            }
            if !room.context().has_pinned_to_spare() {
                return Ok(None);
            }
            let (memory, range) = (room.context().pinned()?, position..position);
            self.chunks.push_back(Chunk { copy: None, memory, range });
        }
        Ok(self.chunks.back_mut())
    }

    fn store_last(&mut self, room: OnGpu) -> Result<()> {
        let last = self.chunks.back_mut().filter(|last| last.copy.is_none());
        last.map_or(Ok(()), |last| last.start(room, Direction::Unpack))
    }

    /// Stores what has been unpacked, and lets go of all chunks.
    pub fn drain(&mut self, data: OnGpu) -> Result<()> {
        let stored = self.store_last(data);
        self.chunks.drain(..).try_for_each(|mut chunk| chunk.wait()).and(stored)
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.chunks.iter().map(|chunk| &chunk.range)).finish()
    }
}
