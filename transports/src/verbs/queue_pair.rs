//! One queue pair, and the count of what is in its send queue.
//!
//! Each work request has a *position* in the send queue. A completion frees its own position and
//! all before it, so most work asks for none. Invariant: whenever something has run out, be it the
//! send queue or send buffers, a completion that frees some of it has been asked for.
//!
//! A completion says that the peer's device has acknowledged the work, whose bytes may still be on
//! the bus to the peer's memory. A read cannot pass them there, so a *flush* is a read of one byte.

use std::collections::VecDeque;

use super::device::{Device, Local, Queue, RemoteAddress, RemoteOp, Verb, Work};
use super::interface::BUFFER;
use super::rail::Rail;
use crate::LinkId;

/// Larger work goes by a send buffer, whatever the device would take.
const MOST_INLINE: usize = 256;

/// The low half of a work id is its position. The high half is this, or else names a fragment.
pub const NO_FRAGMENT: u32 = u32::MAX;

/// Where inline work is put together.
#[repr(align(64))]
pub struct Scratch([u8; MOST_INLINE]);

impl Default for Scratch {
    fn default() -> Self {
        Self([0; MOST_INLINE])
    }
}

/// What is known of the writes of a queue pair's transfers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writes {
    Unknown,
    /// The last flush is behind them all.
    Flushing,
    Landed,
}

pub struct QueuePair<D: Device> {
    pub queue: D::Queue,
    link: LinkId,
    /// The index of our port, and of the peer's.
    pub rail: usize,
    pub peer_rail: usize,
    pub max_message: usize,
    max_inline: usize,
    depth: u32,
    /// The last position that was given out, signalled and completed.
    posted: u32,
    signalled: u32,
    completed: u32,
    /// The position of the last flush.
    flushed: u32,
    writes: Writes,
    /// Our share of the rail's `awaited`.
    awaited: usize,
    /// Send buffers in use, each with its position.
    buffers: VecDeque<(u32, u16)>,
    /// A peer that takes nothing must leave send buffers for the others.
    most_buffers: usize,
    /// Bytes of transfers under way.
    pub load: usize,
}

impl<D: Device> QueuePair<D> {
    pub fn new(
        queue: D::Queue,
        link: LinkId,
        [rail, peer_rail]: [usize; 2],
        max_message: usize,
        on: &Rail<D>,
    ) -> Self {
        Self {
            link,
            rail,
            peer_rail,
            max_message,
            max_inline: queue.max_inline().min(MOST_INLINE),
            depth: on.interface.device.depths().sends,
            posted: 0,
            signalled: 0,
            completed: 0,
            flushed: 0,
            writes: Writes::Landed,
            awaited: 0,
            buffers: VecDeque::new(),
            most_buffers: usize::from(on.interface.sends).div_ceil(4),
            load: 0,
            queue,
        }
    }

    /// For a queue that holds this much unsignalled work already, which nothing waits for.
    pub fn with_posted(self, posted: u32) -> Self {
        Self { depth: self.depth - posted, ..self }
    }

    #[inline]
    pub fn has_room(&self, rail: &Rail<D>) -> bool {
        self.posted.wrapping_sub(self.completed) < self.depth && rail.awaited < rail.most_awaited
    }

    #[inline]
    pub fn has_buffer(&self, rail: &Rail<D>) -> bool {
        self.buffers.len() < self.most_buffers && !rail.free_sends.is_empty()
    }

    /// Whether [`Self::post_copy`] can take `len` bytes now.
    #[inline]
    pub fn can_copy(&self, rail: &Rail<D>, len: usize) -> bool {
        self.has_room(rail) && (len <= self.max_inline || self.has_buffer(rail))
    }

    /// Sends or writes the `len` bytes that `fill` makes, which are aligned to a cache line.
    #[inline(always)]
    pub fn post_copy(
        &mut self,
        (rail, scratch): (&mut Rail<D>, &mut Scratch),
        verb: Verb,
        len: usize,
        fragment: u32,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let inline = len <= self.max_inline;
        let (start, local, urgent) = if inline {
            let start = scratch.0.as_mut_ptr();
            (start, Local { address: start.expose_provenance(), len: len as u32, key: 0 }, false)
        } else {
            assert!(len <= BUFFER);
            let (buffer, urgent) = self.take_buffer(rail);
            (rail.interface.buffer(buffer), rail.interface.local(buffer, len), urgent)
        };
        // SAFETY: both have room for `len` bytes, and the device is not using either.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len) });
        // SAFETY: the scratch is only posted inline, and a buffer is held until its completion.
        unsafe { self.post(rail, verb, local, inline, fragment, urgent) };
    }

    /// A send buffer that is held until the next work completes, and whether buffers run low.
    #[inline(never)]
    pub fn take_buffer(&mut self, rail: &mut Rail<D>) -> (u16, bool) {
        let buffer = rail.free_sends.pop().expect("`has_buffer` was asked");
        self.buffers.push_back((self.posted.wrapping_add(1), buffer));
        let unsignalled = self.posted.wrapping_sub(self.signalled) as usize + 1;
        let low_here = unsignalled.min(self.buffers.len()) >= self.most_buffers.div_ceil(2);
        (buffer, low_here || rail.free_sends.len() < self.most_buffers)
    }

    /// There must be room. A refusal breaks the link.
    ///
    /// # Safety
    ///
    /// As for [`Queue::post`].
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        rail: &mut Rail<D>,
        verb: Verb,
        local: Local,
        inline: bool,
        fragment: u32,
        urgent: bool,
    ) {
        self.posted = self.posted.wrapping_add(1);
        let due = self.posted.wrapping_sub(self.signalled) >= self.depth / 2;
        let signalled = due || urgent || fragment != NO_FRAGMENT;
        let id = u64::from(fragment) << 32 | u64::from(self.posted);
        // SAFETY: the caller's promise.
        if let Err(error) = unsafe { self.queue.post(Work { id, verb, local, inline, signalled }) }
        {
            rail.fail(self.link, format_args!("cannot post work: {error}"));
        }
        rail.posts += 1;
        if signalled {
            self.signalled = self.posted;
            self.awaited += 1;
            rail.awaited += 1;
        }
    }

    /// Posts an empty write, which completes once the peer's device has all earlier work.
    pub fn probe(&mut self, rail: &mut Rail<D>) {
        if self.has_room(rail) {
            let verb = Verb::Remote(RemoteOp::Write, RemoteAddress::default());
            // SAFETY: it names no memory.
            unsafe { self.post(rail, verb, Local::NOTHING, false, NO_FRAGMENT, true) };
        }
    }

    /// To be called for each fragment of a transfer that changes the peer's memory.
    pub fn note_write(&mut self) {
        self.writes = Writes::Unknown;
    }

    /// Whether all such fragments are known to be in the peer's memory.
    pub fn writes_have_landed(&self) -> bool {
        self.writes == Writes::Landed
    }

    /// There must be room. `readable` is any byte of the peer's that has no relaxed ordering.
    pub fn post_flush(&mut self, rail: &mut Rail<D>, readable: RemoteAddress, fragment: u32) {
        let (verb, local) = (Verb::Remote(RemoteOp::Read, readable), rail.interface.flush_byte());
        // SAFETY: the byte outlives the queue pair, and nobody looks at it.
        unsafe { self.post(rail, verb, local, false, fragment, true) };
        (self.flushed, self.writes) = (self.posted, Writes::Flushing);
    }

    /// Whether all work, frames included, is in the peer's memory. If not, a completion will come.
    pub fn flush_all(&mut self, rail: &mut Rail<D>, readable: RemoteAddress) -> bool {
        if self.flushed != self.posted && self.has_room(rail) {
            self.post_flush(rail, readable, NO_FRAGMENT);
        }
        self.flushed == self.posted && self.is_idle()
    }

    pub fn is_idle(&self) -> bool {
        self.completed == self.posted
    }

    pub fn complete(&mut self, rail: &mut Rail<D>, position: u32) {
        self.completed = position;
        if self.writes == Writes::Flushing && position == self.flushed {
            self.writes = Writes::Landed;
        }
        self.awaited -= 1;
        rail.awaited -= 1;
        rail.send_completions += 1;
        let is_done = |held: &mut (u32, u16)| position.wrapping_sub(held.0).cast_signed() >= 0;
        while let Some((_, buffer)) = self.buffers.pop_front_if(is_done) {
            rail.free_sends.push(buffer);
        }
    }

    /// Destroys the queue pair, and gives back what it held.
    pub fn close(mut self, rail: &mut Rail<D>) {
        self.queue.halt();
        // mlx5 wipes a destroyed pair's completions, and their receive buffers would be lost.
        rail.hold_arrivals();
        let number = self.queue.number();
        drop(self.queue);
        // Other providers keep them, and the number may soon be that of a new pair.
        rail.hold_arrivals();
        rail.held.retain(|arrival| {
            rail.spent_receives.extend((arrival.queue() == number).then_some(arrival.id() as u16));
            arrival.queue() != number
        });
        rail.owners.remove(number);
        rail.awaited -= self.awaited;
        rail.free_sends.extend(self.buffers.iter().map(|&(_, buffer)| buffer));
    }
}
