//! The rules for using the slots.
//!
//! The ranks go through the same numbered *steps*. In a step, a rank may *post* one slot, which any
//! other may read until it *finishes* that step. The part of a payload that concerns only one other
//! rank may be written by that rank.
//!
//! Invariant: a rank reuses a slot only when every rank has finished the step that used it last.

use super::memory::{Extent, Memory};
use crate::Error;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Step(u64);

impl Step {
    /// This one and those after it.
    #[inline(always)]
    pub fn onwards(self) -> impl Iterator<Item = Self> {
        (self.0..).map(Self)
    }
}

/// One rank's place in the sequence of steps.
#[derive(Clone)]
pub struct Steps<M> {
    memory: M,
    last: Step,
    /// Every rank is known to have finished this step.
    all_finished: u64,
}

impl<M: Memory> Steps<M> {
    /// No rank has used the memory yet.
    pub fn new(memory: M) -> Self {
        Self { memory, last: Step(0), all_finished: 0 }
    }

    #[inline(always)]
    pub fn memory(&self) -> &M {
        &self.memory
    }

    pub fn memory_mut(&mut self) -> &mut M {
        &mut self.memory
    }

    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.memory.rank()
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.memory.size()
    }

    #[inline(always)]
    pub fn others(&self) -> impl Iterator<Item = u32> + use<M> {
        // Starting after our own rank spreads the readers over the writers.
        (self.rank() + 1..self.size()).chain(0..self.rank())
    }

    /// What [`Self::next_step`] will return.
    #[inline(always)]
    pub fn coming_step(&self) -> Step {
        Step(self.last.0 + 1)
    }

    #[inline(always)]
    pub fn next_step(&mut self) -> Step {
        self.last.0 += 1;
        self.last
    }

    #[inline(always)]
    fn slot(&self, step: Step) -> usize {
        (step.0 & (self.memory.limits().slots - 1)) as usize
    }

    /// Waits until our slot for `step` is free, and returns the room for a payload of `len` bytes.
    #[inline(always)]
    pub fn reserve(&mut self, step: Step, len: usize) -> Result<M::Buffer> {
        let needed = step.0.saturating_sub(self.memory.limits().slots);
        if self.all_finished < needed {
            self.wait_for_readers(needed)?;
        }
        Ok(self.memory.payload(self.rank(), self.slot(step), len))
    }

    /// It changes each time that the steps have gone through all slots.
    #[inline(always)]
    pub fn is_in_odd_lap(&self, step: Step) -> bool {
        step.0 & self.memory.limits().slots != 0
    }

    /// Any rank's room for a step that we have reserved or seen posted.
    #[inline(always)]
    pub fn payload(&self, rank: u32, step: Step, len: usize) -> M::Buffer {
        self.memory.payload(rank, self.slot(step), len)
    }

    #[inline(never)]
    fn wait_for_readers(&mut self, needed: u64) -> Result<()> {
        let mut least = u64::MAX;
        for rank in self.others() {
            least = least.min(self.memory.await_finish(rank, needed)?);
        }
        self.all_finished = least;
        Ok(())
    }

    /// Copies what `data` has for `room`, which is part of a reserved payload.
    #[inline(always)]
    pub fn store(&mut self, data: &M::Buffer, room: M::Buffer) {
        self.memory.store(data, room);
    }

    /// Publishes the slot that was reserved for `step`. Readers compare `call_size` with theirs.
    #[inline(always)]
    pub fn post(&self, step: Step, call_size: usize) {
        self.memory.post(self.slot(step), step.0, call_size);
    }

    /// Reserves, fills and posts.
    #[inline(always)]
    pub fn post_copy(
        &mut self,
        step: Step,
        data: &M::Buffer,
        call_size: usize,
    ) -> Result<M::Buffer> {
        let payload = self.reserve(step, data.len())?;
        self.store(data, payload.clone());
        self.post(step, call_size);
        Ok(payload)
    }

    /// Waits for a rank's post, and returns the size of its call.
    #[inline(always)]
    pub fn await_post(&self, rank: u32, step: Step) -> Result<usize> {
        self.memory.await_post(rank, self.slot(step), step.0)
    }

    /// Waits for the payload of a rank whose call must have the same size as ours. It is valid until
    /// we finish the step.
    #[inline(always)]
    pub fn read(&self, rank: u32, step: Step, len: usize, call_size: usize) -> Result<M::Buffer> {
        match self.await_post(rank, step)? {
            sent if sent == call_size => Ok(self.memory.payload(rank, self.slot(step), len)),
            sent => Err(Error::Size { sent, expected: call_size }),
        }
    }

    /// Says that we are done with everyone's slots, up to those of `step`.
    #[inline(always)]
    pub fn finish(&self, step: Step) {
        self.memory.finish(step.0);
    }

    /// As `finish`, having seen every rank's post, for a step that no rank posts before it has
    /// finished the last but one. That saves looking at how far they are.
    #[inline(always)]
    pub fn finish_with_all(&mut self, step: Step) {
        self.finish(step);
        self.all_finished = self.all_finished.max(step.0.saturating_sub(2));
    }

    /// It must follow every call, even one that has failed.
    #[inline(always)]
    pub fn end_call(&mut self) {
        self.finish(self.last);
        self.memory.end_call();
    }
}
