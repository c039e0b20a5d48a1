//! Buffers that go back and forth between two neighbours, with their frames.
//!
//! Whoever has read a bounce buffer keeps it, and writes its own next payload there. Those lines
//! are in its cache, whereas a ring's must first be taken back from the reader. So when data flows
//! both ways, each line crosses between the cores once and not twice. When it flows one way, the
//! writer soon has no bounce buffer left, and uses the ring's bulk area.
//!
//! Invariant: each bounce buffer is held by one end, or is named by one frame in a ring.

use std::ptr::NonNull;

/// What a bounce buffer carries at most.
pub const CAPACITY: usize = 64 << 10;

/// One end's share.
pub struct BounceBuffers {
    first: NonNull<u8>,
    count: u8,
    /// The last one was read most recently.
    held: Vec<u8>,
}

// SAFETY: the pointer is only an address; `new` says who may use it.
unsafe impl Send for BounceBuffers {}

impl BounceBuffers {
    /// # Safety
    /// `count` times [`CAPACITY`] bytes at `first` outlive the result. Their only other user is the
    /// other `end`, 0 or 1, and only the two rings between these ends are given bounce buffers.
    pub unsafe fn new(first: NonNull<u8>, count: u8, end: u8) -> Self {
        let mut held = Vec::with_capacity(count.into());
        held.extend((end..count).step_by(2));
        Self { first, count, held }
    }

    /// The one that a payload of this length would take.
    #[inline(always)]
    pub fn next_for(&self, len: usize) -> Option<u8> {
        self.held.last().copied().filter(|_| len <= CAPACITY)
    }

    /// The one from [`Self::next_for`] has gone into a frame.
    #[inline(always)]
    pub fn give_up(&mut self) {
        self.held.pop();
    }

    /// A frame has brought this one.
    #[inline(always)]
    pub fn keep(&mut self, number: u8) {
        self.held.push(number);
    }

    /// Where a bounce buffer's `len` bytes lie.
    #[inline(always)]
    pub fn address(&self, number: u8, len: usize) -> NonNull<u8> {
        assert!(number < self.count && len <= CAPACITY, "a payload lies within a buffer");
        // SAFETY: just checked.
        unsafe { self.first.add(usize::from(number) * CAPACITY) }
    }
}
