//! The frames of one link that its peer is not known to have delivered.
//!
//! An adapter's acknowledgement does not prove delivery, so a frame is kept until the peer's
//! software has counted it. That costs no copy: a short frame stays in the slot in which its packet
//! was built, and a long one in its send buffer, unless those run low.

use std::collections::VecDeque;

use super::device::Device;
use super::packet::{self, BUFFER};
use super::rail::Rail;
use crate::Header;

/// The longest packet that is built in a slot.
pub const SLOT: usize = 256;

/// A link starts with this many slots, and doubles them whenever all are in use.
const FEWEST_SLOTS: usize = 2;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Slot([u8; SLOT]);

/// Frames are numbered from zero, and the numbers wrap.
#[derive(Default)]
pub struct Kept {
    sent: u32,
    /// The count of delivered frames in the peer's last packet. `delivered` may be newer.
    pub heard: u32,
    delivered: u32,
    /// Frame `n` has the slot `n` modulo their number, which is zero or a power of two.
    slots: Box<[Slot]>,
    /// Long frames by number, oldest first. Those on the heap are older than the others.
    on_heap: VecDeque<(u32, Box<[u8]>)>,
    in_buffers: VecDeque<(u32, u16)>,
}

impl Kept {
    #[inline(always)]
    pub fn sent(&self) -> u32 {
        self.sent
    }

    /// How many frames are kept, at most. It is exact after [`Self::acknowledge`].
    #[inline(always)]
    pub fn count(&self) -> u32 {
        self.sent.wrapping_sub(self.heard)
    }

    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    /// Lets go of the frames that are known to be delivered, by `heard` or by another count.
    pub fn acknowledge<D: Device>(&mut self, other: Option<u32>, rail: &mut Rail<D>) {
        let sent = self.sent;
        // A frame whose slot was reused was delivered, even if an older count has been heard since.
        let counts = [self.heard, self.delivered].into_iter().chain(other);
        let left = counts.map(|count| sent.wrapping_sub(count)).fold(self.capacity(), u32::min);
        self.delivered = sent.wrapping_sub(left);
        self.heard = self.delivered;
        let is_delivered = |number: u32| sent.wrapping_sub(number) > left;
        while self.on_heap.pop_front_if(|it| is_delivered(it.0)).is_some() {}
        while let Some((_, buffer)) = self.in_buffers.pop_front_if(|it| is_delivered(it.0)) {
            rail.sends.release(buffer);
        }
    }

    /// Makes sure of a slot for one more frame. It follows [`Self::acknowledge`].
    pub fn reserve(&mut self) {
        if self.count() == self.capacity() {
            let mut slots = vec![Slot([0; SLOT]); FEWEST_SLOTS.max(2 * self.slots.len())];
            let (old_len, new_len) = (self.slots.len(), slots.len());
            for number in self.numbers().map(|number| number as usize) {
                slots[number % new_len] = self.slots[number % old_len];
            }
            self.slots = slots.into();
        }
    }

    /// Gives back the memory of a link that was busy, if it keeps nothing now.
    pub fn shrink(&mut self) {
        if self.count() == 0 && self.slots.len() > 8 * FEWEST_SLOTS {
            self.slots = self.slots[..8 * FEWEST_SLOTS].into();
            (self.on_heap, self.in_buffers) = Default::default();
        }
    }

    fn numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let first = self.heard;
        (0..self.count()).map(move |index| first.wrapping_add(index))
    }

    /// Counts a short frame, and returns the room for its packet. A slot must be free.
    #[inline(always)]
    pub fn push_short(&mut self) -> &mut [u8; SLOT] {
        let index = self.sent as usize & self.slots.len().wrapping_sub(1);
        self.sent = self.sent.wrapping_add(1);
        &mut self.slots[index].0
    }

    /// Counts a long frame whose packet is in a send buffer. A slot must be free.
    pub fn push_long<D: Device>(&mut self, buffer: u16, rail: &mut Rail<D>) {
        rail.sends.hold(buffer);
        self.in_buffers.push_back((self.sent, buffer));
        self.sent = self.sent.wrapping_add(1);
    }

    pub fn has_buffers(&self) -> bool {
        !self.in_buffers.is_empty()
    }

    /// Moves the frames that the adapter is done with out of their send buffers.
    pub fn move_to_heap<D: Device>(&mut self, rail: &mut Rail<D>) {
        while let Some((number, buffer)) =
            self.in_buffers.pop_front_if(|it| rail.sends.has_one_holder(it.1))
        {
            let packet = bytes_of(buffer, rail);
            let len = packet::OVERHEAD + frame_in(packet).1.len();
            self.on_heap.push_back((number, packet[..len].into()));
            rail.sends.release(buffer);
        }
    }

    /// All that are kept, oldest first. It follows [`Self::acknowledge`].
    pub fn frames<D: Device>(&self, rail: &Rail<D>) -> VecDeque<(Header, Box<[u8]>)> {
        let on_heap = self.on_heap.iter().map(|(number, packet)| (*number, &**packet));
        let in_buffers = self.in_buffers.iter().map(|&(number, it)| (number, bytes_of(it, rail)));
        let mut long = on_heap.chain(in_buffers).peekable();
        let frame = |number: u32| {
            let slot = &self.slots[number as usize % self.slots.len()].0[..];
            let packet = long.next_if(|it| it.0 == number).map_or(slot, |it| it.1);
            let (header, payload) = frame_in(packet);
            (header, payload.into())
        };
        self.numbers().map(frame).collect()
    }

    pub fn close<D: Device>(self, rail: &mut Rail<D>) {
        self.in_buffers.into_iter().for_each(|(_, buffer)| rail.sends.release(buffer));
    }
}

fn bytes_of<D: Device>(buffer: u16, rail: &Rail<D>) -> &[u8] {
    // SAFETY: a kept frame holds the send buffer, so the device at most reads it.
    unsafe { std::slice::from_raw_parts(rail.interface.buffer(buffer), BUFFER) }
}

fn frame_in(packet: &[u8]) -> (Header, &[u8]) {
    let (_, header, payload) = packet::parse(packet).expect("we built the packet");
    (header, payload)
}
