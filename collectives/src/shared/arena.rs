//! The memory that a communicator's ranks on one node share, and the rules for using it.
//!
//! The ranks go through the same numbered *steps*. In a step, a rank may post one *note*, which
//! any other may read until it finishes that step. A note is one cache line: the step's number,
//! which readers poll, and a short payload. A longer payload lies in a *tray*.
//!
//! Invariant: only its owner writes a desk, and it reuses a note or a tray only when every rank
//! has finished the step that used it last.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferrule_datatype::Buffer;
use ferrule_datatype::memory::STAGING_SKEW;
use ferrule_engine::{Segment, Stores};

use super::waiting::{Bed, Dormitory, Waiter};
use crate::Error;
use crate::error::Result;

pub const TRAY_BYTES: usize = 64 << 10;
/// Together more than a core's own cache, which then has let go of a tray before it is reused.
const TRAYS: u64 = 32;
const NOTES: u64 = 32;
const INLINE_BYTES: usize = 48;

#[repr(C, align(64))]
struct Note {
    step: AtomicU64,
    /// The size that the writer's call has, for readers to compare with theirs.
    call_size: UnsafeCell<usize>,
    payload: UnsafeCell<[u8; INLINE_BYTES]>,
}

/// Keeps a value apart from its neighbours, even for a prefetcher that fetches pairs of lines.
#[repr(C, align(128))]
struct Apart<T>(T);

/// One rank's part of the segment. All zeroes is its state before the first step.
#[repr(C, align(4096))]
struct Desk {
    _skew: [u8; STAGING_SKEW],
    trays: [UnsafeCell<[u8; TRAY_BYTES]>; TRAYS as usize],
    notes: [Apart<Note>; NOTES as usize],
    finished: Apart<AtomicU64>,
}

impl Desk {
    #[inline(always)]
    fn note(&self, step: Step) -> &Note {
        &self.notes[(step.0 % NOTES) as usize].0
    }

    #[inline(always)]
    fn payload(&self, step: Step, len: usize) -> Buffer {
        assert!(len <= TRAY_BYTES);
        let first: *mut u8 = match len <= INLINE_BYTES {
            true => self.note(step).payload.get().cast(),
            false => self.trays[(step.0 % TRAYS) as usize].get().cast(),
        };
        // SAFETY: it has `len` bytes, and callers keep to the module's rules of who may use them.
        unsafe { Buffer::contiguous(first, len) }
    }
}

#[derive(Clone, Copy)]
pub struct Step(u64);

pub struct Arena {
    segment: Segment,
    waiter: Waiter,
    stores: Stores,
    pub rank: u32,
    pub size: u32,
    last: Step,
    /// Every rank is known to have finished this step.
    all_finished: u64,
}

impl Arena {
    /// The desks, then the dormitory, then the beds.
    pub fn bytes_for(size: u32) -> usize {
        size as usize * (size_of::<Desk>() + size_of::<Bed>()) + size_of::<Dormitory>()
    }

    /// The segment is new, and every rank passes the same one.
    pub fn new(
        segment: Segment,
        waiter: impl FnOnce(*const Dormitory) -> Waiter,
        rank: u32,
        size: u32,
    ) -> Self {
        assert!(segment.len() >= Self::bytes_for(size));
        let waiter = waiter(segment.as_ptr().cast::<Desk>().wrapping_add(size as usize).cast());
        Self {
            segment,
            waiter,
            stores: Stores::default(),
            rank,
            size,
            last: Step(0),
            all_finished: 0,
        }
    }

    #[inline(always)]
    fn desk(&self, rank: u32) -> &Desk {
        assert!(rank < self.size);
        // SAFETY: the segment is page-aligned and has `size` desks, whose fields are all cells.
        unsafe { &*self.segment.as_ptr().cast::<Desk>().add(rank as usize) }
    }

    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = u32> + use<> {
        // Starting after our own rank spreads the readers over the writers.
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    #[inline(always)]
    pub fn next_step(&mut self) -> Step {
        self.last.0 += 1;
        self.last
    }

    /// Where to write a payload of `len` bytes, once that is free.
    #[inline(always)]
    pub fn claim(&mut self, step: Step, len: usize) -> Result<Buffer> {
        let needed = step.0.saturating_sub(if len <= INLINE_BYTES { NOTES } else { TRAYS });
        if self.all_finished < needed {
            self.wait_for_readers(needed)?;
        }
        Ok(self.desk(self.rank).payload(step, len))
    }

    #[inline(never)]
    fn wait_for_readers(&mut self, needed: u64) -> Result<()> {
        let mut least = u64::MAX;
        for rank in self.others() {
            let finished = &self.desk(rank).finished.0;
            self.waiter.wait(rank, || finished.load(Acquire) >= needed)?;
            least = least.min(finished.load(Acquire));
        }
        self.all_finished = least;
        Ok(())
    }

    /// Copies what `data` has for `room`, which is part of a claimed payload.
    #[inline(always)]
    pub fn store(&mut self, data: &Buffer, mut room: Buffer) {
        let room = room.bytes_mut().expect("a payload is contiguous");
        let len = data.len().min(room.len());
        self.stores.pack(data, 0, &mut room[..len]);
    }

    /// Publishes what was claimed for `step`.
    #[inline(always)]
    pub fn post(&self, step: Step, call_size: usize) {
        let note = self.desk(self.rank).note(step);
        // SAFETY: the note is claimed, and nobody reads it before the store below.
        unsafe { note.call_size.get().write(call_size) };
        note.step.store(step.0, Release);
    }

    /// Claims, fills and posts.
    #[inline(always)]
    pub fn post_copy(&mut self, step: Step, data: &Buffer, call_size: usize) -> Result<Buffer> {
        let payload = self.claim(step, data.len())?;
        self.store(data, payload.clone());
        self.post(step, call_size);
        Ok(payload)
    }

    /// Waits for a rank's note, and returns the size of its call.
    #[inline(always)]
    pub fn await_note(&self, rank: u32, step: Step) -> Result<usize> {
        let note = self.desk(rank).note(step);
        self.waiter.wait(rank, || note.step.load(Acquire) == step.0)?;
        // SAFETY: the note is posted, and stays as it is until we finish the step.
        Ok(unsafe { note.call_size.get().read() })
    }

    /// The payload of a note that has been seen. It is good until we finish the step.
    #[inline(always)]
    pub fn payload(&self, rank: u32, step: Step, len: usize) -> Buffer {
        self.desk(rank).payload(step, len)
    }

    /// Waits for the payload of a rank whose call must have the same size as ours.
    #[inline(always)]
    pub fn read(&self, rank: u32, step: Step, len: usize, call_size: usize) -> Result<Buffer> {
        match self.await_note(rank, step)? {
            sent if sent == call_size => Ok(self.payload(rank, step, len)),
            sent => Err(Error::Size { sent, expected: call_size }),
        }
    }

    /// We are done with everyone's notes, up to those of `step`.
    #[inline(always)]
    pub fn finish(&self, step: Step) {
        self.desk(self.rank).finished.0.store(step.0, Release);
    }

    /// As `finish`, having read every rank's note. No rank posts for a step before it has finished
    /// the last but one, so that saves looking at how far they are.
    #[inline(always)]
    pub fn finish_with_all(&mut self, step: Step) {
        self.finish(step);
        self.all_finished = self.all_finished.max(step.0.saturating_sub(2));
    }

    /// Ends a call, whether or not it has failed.
    #[inline(always)]
    pub fn leave(&mut self) -> Result<()> {
        self.finish(self.last);
        self.waiter.leave()
    }
}
