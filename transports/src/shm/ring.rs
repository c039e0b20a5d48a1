//! A queue of frames from one writer to one reader, in memory that both have mapped.
//!
//! Each frame takes one slot, a cache line that holds the stamp that the reader polls, the header
//! and a short payload. So a short frame costs one line transfer, and no payload byte can ever be
//! mistaken for a stamp. A longer payload goes into a bounce buffer, which the slot names, or else
//! into the bulk area, at a place that both ends work out from the lengths alone.
//!
//! Invariant: the writer owns a slot and its bulk bytes until it stamps the slot; the reader then
//! owns them until it stores a `consumed` position beyond them.

use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferrule_datatype::memory;

use super::bounce::BounceBuffers;
use super::sync::{AtomicU32, AtomicU64, SLOTS, UnsafeCell};
use super::{Header, Retry};

const LINE: usize = 64;

/// The longest payload that travels in its slot.
pub const INLINE: usize = LINE - Header::SIZE - size_of::<u32>();

/// A writer asks for the slot that is this far ahead, so that a run of frames waits for no line.
const CLAIMED_AHEAD: u32 = 8;

/// In the first byte of a slot whose payload is neither there nor in a bounce buffer.
const IN_BULK: u8 = u8::MAX;

/// All zeros is an empty ring.
#[repr(C)]
pub struct Ring {
    pub consumed: Consumed,
    pub slots: [Slot; SLOTS],
}

/// The reader's `Position`. Processors fetch lines in pairs, so it has a pair to itself.
#[repr(C, align(128))]
pub struct Consumed(pub AtomicU64);

#[repr(C, align(64))]
pub struct Slot {
    pub body: UnsafeCell<Body>,
    /// The number of frames written, this one included.
    pub stamp: AtomicU32,
}

#[repr(C)]
pub struct Body {
    pub payload: [u8; INLINE],
    pub header: Header,
}

/// Frames and bulk bytes since the start. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    frames: u32,
    bulk: u32,
}

impl Position {
    #[inline]
    fn to_bits(self) -> u64 {
        u64::from(self.bulk) << 32 | u64::from(self.frames)
    }

    #[inline]
    fn from_bits(bits: u64) -> Self {
        Self { frames: bits as u32, bulk: (bits >> 32) as u32 }
    }
}

/// Where a ring lies in this process.
#[derive(Clone, Copy)]
pub struct Place {
    pub ring: NonNull<Ring>,
    pub bulk: NonNull<u8>,
    /// A power of two.
    pub bulk_len: u32,
}

// SAFETY: a `Place` is only addresses; `Writer::new` and `Reader::new` say who may use them.
unsafe impl Send for Place {}

/// What the writer and the reader have in common.
struct End {
    place: Place,
    at: Position,
}

impl End {
    #[inline]
    fn ring(&self) -> &Ring {
        // SAFETY: whoever made this end keeps the ring mapped, and its fields are all cells.
        unsafe { self.place.ring.as_ref() }
    }

    #[inline]
    fn slot(&self) -> &Slot {
        &self.ring().slots[self.at.frames as usize % SLOTS]
    }

    #[inline(always)]
    fn slot_address(&self, ahead: u32) -> *const u8 {
        (&raw const self.ring().slots[self.at.frames.wrapping_add(ahead) as usize % SLOTS]).cast()
    }

    /// Where the next frame's payload lies, if not in its slot, and the position after the frame.
    #[inline(always)]
    fn next(
        &self,
        len: usize,
        buffer: Option<u8>,
        buffers: &BounceBuffers,
    ) -> (Option<NonNull<u8>>, Position) {
        let frames = self.at.frames.wrapping_add(1);
        if len <= INLINE || buffer.is_some() {
            return (
                buffer.map(|number| buffers.address(number, len)),
                Position { frames, ..self.at },
            );
        }
        let size = self.place.bulk_len;
        assert!(len <= size as usize / 2, "a payload takes at most half of the bulk area");
        let span = len.next_multiple_of(LINE) as u32;
        let offset = self.at.bulk & (size - 1);
        // A payload is never split: one that would pass the end starts over.
        let (offset, skipped) = if offset + span > size { (0, size - offset) } else { (offset, 0) };
        // SAFETY: `offset + len` is within the bulk area.
        let start = unsafe { self.place.bulk.add(offset as usize) };
        (Some(start), Position { frames, bulk: self.at.bulk.wrapping_add(skipped + span) })
    }
}

pub struct Writer {
    end: End,
    /// The reader's position when we last looked, which we do only when the ring seems full.
    consumed: Position,
    /// Our count of frames when a frame last found no room.
    refused_at: Option<u32>,
}

impl Writer {
    /// # Safety
    /// `place` is an empty ring that outlives the result and has no other writer.
    pub unsafe fn new(place: Place) -> Self {
        let end = End { place, at: Position::default() };
        Self { end, consumed: Position::default(), refused_at: None }
    }

    /// `fill` gets room for exactly the payload that `header` announces.
    #[inline(always)]
    pub fn try_push(
        &mut self,
        header: Header,
        buffers: &mut BounceBuffers,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let len = header.payload_len();
        let buffer = if len > INLINE { buffers.next_for(len) } else { None };
        let (outside, next) = self.end.next(len, buffer, buffers);
        self.find_room(|writer| writer.has_room_up_to(next))?;
        let slot = self.end.slot();
        slot.body.with_mut(
            #[inline(always)]
            |body| {
                // SAFETY: we saw, with Acquire, that the reader has left this slot, and it stays out
                // until it sees the stamp stored below.
                let body = unsafe { &mut *body };
                if let Some(start) = outside {
                    // SAFETY: the same holds for the bulk bytes up to `next`, and we hold the
                    // bounce buffer.
                    fill(unsafe { slice::from_raw_parts_mut(start.as_ptr(), len) });
                    body.payload[0] = buffer.unwrap_or(IN_BULK);
                } else {
                    fill(&mut body.payload[..len]);
                }
                body.header = header;
            },
        );
        slot.stamp.store(next.frames, Release);
        self.end.at = next;
        self.claim_ahead();
        if buffer.is_some() {
            buffers.give_up();
        }
        Ok(())
    }

    /// As [`Self::try_push`], for a payload of `len` bytes that fits in its slot.
    #[inline(always)]
    pub fn try_push_inline(
        &mut self,
        header: Header,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Retry> {
        let frames = self.end.at.frames.wrapping_add(1);
        self.find_room(|writer| writer.has_slot_for(frames))?;
        let slot = self.end.slot();
        slot.body.with_mut(
            #[inline(always)]
            |body| {
                // SAFETY: as in `try_push`.
                let body = unsafe { &mut *body };
                fill(&mut body.payload[..len]);
                body.header = header;
            },
        );
        slot.stamp.store(frames, Release);
        self.end.at.frames = frames;
        self.claim_ahead();
        Ok(())
    }

    /// In a ring that is nearly full this takes a line from the reader, who is behind anyway.
    #[inline(always)]
    fn claim_ahead(&self) {
        memory::claim_line(self.end.slot_address(CLAIMED_AHEAD));
    }

    /// Looks at the reader's position only if there seems to be no room.
    #[inline(always)]
    fn find_room(&mut self, has_room: impl Fn(&Self) -> bool) -> Result<(), Retry> {
        if !has_room(self) {
            std::hint::cold_path();
            self.consumed = Position::from_bits(self.end.ring().consumed.0.load(Acquire));
            if !has_room(self) {
                self.refused_at = Some(self.end.at.frames);
                return Err(Retry);
            }
        }
        Ok(())
    }

    /// Whether the last frame that was tried found no room.
    pub fn is_blocked(&self) -> bool {
        self.refused_at == Some(self.end.at.frames)
    }

    /// The lines that the next payload would take if it had this length, if they are known free.
    pub fn free_lines(
        &self,
        len: usize,
        buffers: &BounceBuffers,
    ) -> impl Iterator<Item = *const u8> + use<> {
        let (bulk, next) = self.end.next(len, None, buffers);
        let start = bulk.filter(|_| self.has_room_up_to(next));
        let lines = move |start: NonNull<u8>| {
            (0..len)
                .step_by(LINE)
                .map(move |offset| start.as_ptr().wrapping_add(offset).cast_const())
        };
        start.into_iter().flat_map(lines)
    }

    #[inline]
    fn has_slot_for(&self, frames: u32) -> bool {
        frames.wrapping_sub(self.consumed.frames) as usize <= SLOTS
    }

    #[inline]
    fn has_room_up_to(&self, next: Position) -> bool {
        self.has_slot_for(next.frames)
            && next.bulk.wrapping_sub(self.consumed.bulk) <= self.end.place.bulk_len
    }
}

pub struct Reader(End);

impl Reader {
    /// # Safety
    /// `place` is a ring that outlives the result and has never had another reader.
    pub unsafe fn new(place: Place) -> Self {
        Self(End { place, at: Position::default() })
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.0.slot().stamp.load(Acquire) == self.0.at.frames.wrapping_add(1)
    }

    /// The oldest frame's header.
    #[inline(always)]
    pub fn peek(&self) -> Option<Header> {
        // SAFETY: as in `pop`.
        self.has_frame().then(|| self.0.slot().body.with(|body| unsafe { (*body).header }))
    }

    /// Starts to fetch the frame that is `ahead` of the oldest.
    #[inline(always)]
    pub fn prefetch(&self, ahead: u32) {
        memory::fetch_line(self.0.slot_address(ahead));
    }

    /// Shows the oldest frame to `take`, then frees it.
    #[inline(always)]
    pub fn try_pop<R>(
        &mut self,
        buffers: &mut BounceBuffers,
        take: impl FnOnce(Header, &[u8]) -> R,
    ) -> Option<R> {
        if !self.has_frame() {
            return None;
        }
        // SAFETY: just checked.
        Some(unsafe { self.pop(buffers, take) })
    }

    /// # Safety
    /// [`Self::has_frame`] or [`Self::peek`] has found a frame since the last pop.
    #[inline(always)]
    pub unsafe fn pop<R>(
        &mut self,
        buffers: &mut BounceBuffers,
        take: impl FnOnce(Header, &[u8]) -> R,
    ) -> R {
        let (result, next) = self.0.slot().body.with(
            #[inline(always)]
            |body| {
                // SAFETY: we saw the stamp with Acquire, and the writer stays out until it sees
                // the position stored below.
                let body = unsafe { &*body };
                let len = body.header.payload_len();
                let (outside, next) = if len <= INLINE || body.payload[0] == IN_BULK {
                    self.0.next(len, None, buffers)
                } else {
                    buffers.keep(body.payload[0]);
                    self.0.next(len, Some(body.payload[0]), buffers)
                };
                let payload = match outside {
                    None => &body.payload[..len],
                    // SAFETY: the same holds for the frame's bulk bytes or bounce buffer.
                    Some(start) => unsafe { slice::from_raw_parts(start.as_ptr(), len) },
                };
                (take(body.header, payload), next)
            },
        );
        self.0.at = next;
        self.0.ring().consumed.0.store(next.to_bits(), Release);
        result
    }
}
