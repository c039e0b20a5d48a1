//! What the shared-memory collectives ask of a node. The library implements it with a segment, and
//! the checker with a model, so both run the same steps.

use crate::error::Result;

/// A range of packed bytes.
pub trait Extent: Clone {
    const EMPTY: Self;

    fn len(&self) -> usize;

    fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[must_use]
    fn part(&self, offset: usize, len: usize) -> Self;
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How many slots each rank has. A power of two, and at least two.
    pub slots: u64,
    /// The most bytes in the payload of a slot.
    pub payload: usize,
    /// If a rank would have to read more than this of the others' data, they divide a reduction.
    pub solo_reduction: usize,
    /// In a barrier, the first rank waits for all and the others for it. Otherwise all wait for all.
    pub has_central_barrier: bool,
    /// An alltoall of up to this many steps posts all before it reads any. At most half the slots.
    pub batch: usize,
}

/// One rank's view of the memory. Each rank has a ring of slots and a count of finished steps,
/// which only it writes. Whoever sees a post or a finish also sees what its writer did before.
pub trait Memory {
    type Buffer: Extent;
    type Reducer;

    fn rank(&self) -> u32;
    fn size(&self) -> u32;
    fn limits(&self) -> Limits;

    /// Where a rank's slot keeps a payload of `len` bytes.
    fn payload(&self, rank: u32, slot: usize, len: usize) -> Self::Buffer;

    /// Publishes our slot as that of `step`.
    fn post(&self, slot: usize, step: u64, call_size: usize);

    /// Waits until a rank's slot is that of `step`, and returns its `call_size`.
    fn await_post(&self, rank: u32, slot: usize, step: u64) -> Result<usize>;

    fn finish(&self, step: u64);

    /// Waits until a rank has finished `step`, and returns the last step that it has finished.
    fn await_finish(&self, rank: u32, step: u64) -> Result<u64>;

    /// Wakes the ranks that sleep for our posts and finishes. So does a wait that blocks.
    fn end_call(&mut self);

    /// As [`Self::copy`], into part of one of our payloads.
    fn store(&mut self, from: &Self::Buffer, to: Self::Buffer);

    /// Copies as many bytes as both have.
    fn copy(&self, from: &Self::Buffer, to: &Self::Buffer);

    /// The bytes of one element.
    fn unit(reducer: &Self::Reducer) -> usize;

    /// `into = left ∘ right`.
    fn combine(
        &self,
        reducer: &Self::Reducer,
        left: &Self::Buffer,
        right: &Self::Buffer,
        into: &Self::Buffer,
    );
}
