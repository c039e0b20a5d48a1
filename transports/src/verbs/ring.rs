//! A ring that a busy peer fills by RDMA write, and that we poll in memory.
//!
//! One packet is one write to one slot. Invariant: a slot is all zeros until its packet begins to
//! land, and the reader zeroes it again before the writer may reuse it. A packet is whole once its
//! trailer is right: a flag in the last byte where the device writes in order, and else a checksum.
//!
//! A packet takes the ring only while fewer frames are undelivered than it has slots. Otherwise the
//! writer goes back to the queue, so it never waits for the ring.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::device::{Access, Device, RemoteAddress};
use super::packet::{OVERHEAD, Prefix};
use super::pinned::Pinned;

pub const SLOTS: u32 = 128;
const WORD: usize = size_of::<u64>();
const SLOT_WORDS: usize = 32;
const SLOT: usize = SLOT_WORDS * WORD;

/// The whole packet stays within the 220 bytes that we ask a device to take inline.
pub const MAX_PAYLOAD: usize = 184;

/// Those of a packet with one value. Where the compiler is told this case apart, it has no loops.
pub const USUAL_WORDS: u8 = words_for(WORD);

/// The words of a packet before its trailer.
#[inline(always)]
pub const fn words_for(payload: usize) -> u8 {
    // Unlike `div_ceil`, this takes two instructions.
    ((payload + (OVERHEAD + WORD - 1)) / WORD) as u8
}

/// With the trailer.
#[inline(always)]
pub fn packet_len(words: u8) -> usize {
    (usize::from(words) + 1) * WORD
}

#[inline(always)]
fn trailer(in_order: bool, words: impl Iterator<Item = u64>) -> u64 {
    const FLAG: u64 = 1 << 56;
    if in_order {
        return FLAG;
    }
    // Each step is one-to-one, so a packet that lacks one word never passes.
    let mix =
        |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    words.fold(FLAG, mix).max(1)
}

#[inline]
fn offset_of(count: u32) -> usize {
    (count % SLOTS) as usize * SLOT
}

#[derive(Clone, Copy)]
pub struct Writer {
    ring: RemoteAddress,
    in_order: bool,
    written: u32,
}

impl Writer {
    pub fn new(ring: RemoteAddress, in_order: bool) -> Self {
        Self { ring, in_order, written: 0 }
    }

    #[inline]
    pub fn claim_slot(&mut self) -> RemoteAddress {
        let slot = self.ring.at(offset_of(self.written));
        self.written = self.written.wrapping_add(1);
        slot
    }

    /// Has `fill` write the packet, and adds the padding and the trailer.
    #[inline(always)]
    pub fn seal(&self, packet: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let [body @ .., last] = packet.as_chunks_mut::<WORD>().0 else { return };
        if let Some(padded) = body.last_mut() {
            *padded = [0; WORD];
        }
        fill(body.as_flattened_mut());
        *last = trailer(self.in_order, body.iter().copied().map(u64::from_le_bytes)).to_le_bytes();
    }
}

pub struct Reader<D: Device> {
    memory: Pinned<D>,
    in_order: bool,
    pub read: u32,
}

impl<D: Device> Reader<D> {
    pub fn new(device: &D, in_order: bool) -> io::Result<Self> {
        let memory = Pinned::new(device, SLOTS as usize * SLOT, Access::Shared)?;
        Ok(Self { memory, in_order, read: 0 })
    }

    pub fn remote_address(&self) -> RemoteAddress {
        self.memory.remote_address()
    }

    #[inline]
    fn slot(&self) -> &[AtomicU64; SLOT_WORDS] {
        // SAFETY: the slot is within the mapping and aligned, and atomics may change under us.
        unsafe { &*self.memory.at(offset_of(self.read)).cast() }
    }

    /// A cheap look at whether a packet has begun to land.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slot()[0].load(Relaxed) == 0
    }

    /// Those of the next packet, or zero before it has begun to land.
    #[inline(always)]
    pub fn words(&self) -> u8 {
        Prefix::from_bits(u64::from_le(self.slot()[0].load(Acquire))).words
    }

    /// The next packet without its trailer, once it is whole. `words` is from [`Self::words`].
    #[inline(always)]
    pub fn peek(&self, words: u8) -> Option<&[u8]> {
        let (slot, words) = (self.slot(), usize::from(words));
        let load = |word: &AtomicU64| u64::from_le(word.load(Acquire));
        let found = load(slot.get(words).filter(|_| words != 0)?);
        (found == trailer(self.in_order, slot[..words].iter().map(load))).then(|| {
            // SAFETY: these words have landed, and the credit keeps the writer off them until
            // `pop`.
            unsafe { std::slice::from_raw_parts(slot.as_ptr().cast(), words * WORD) }
        })
    }

    /// Frees the slot of the packet of `len` bytes that `peek` gave.
    #[inline(always)]
    pub fn pop(&mut self, len: usize) {
        self.slot()[..len / WORD + 1].iter().for_each(|word| word.store(0, Relaxed));
        self.read = self.read.wrapping_add(1);
    }
}
