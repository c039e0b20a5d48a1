//! One queue pair, and the count of what is in its send queue.
//!
//! Each work request has a *position* in the send queue. A completion frees its own position and
//! all before it, so most work asks for none. Invariant: whenever something has run out, be it the
//! send queue or send buffers, a completion that frees some of it has been asked for.
//!
//! A completion says that the peer's device has acknowledged the work, whose bytes may still be on
//! the bus to the peer's memory. A read cannot pass them there, so a *flush* is a read of one byte.

use std::collections::VecDeque;
use std::io;

use super::device::{Device, Local, Queue, RemoteAddress, RemoteOp, Verb, Work};
use super::kept::SLOT;
use super::packet::BUFFER;
use super::rail::{Owner, Rail};

/// The low half of a work id is its position. The high half is one of these, or names a fragment.
pub const NO_FRAGMENT: u32 = u32::MAX;
pub const PROBE: u32 = NO_FRAGMENT - 1;

/// Where the inline work of transfers is put together.
#[repr(align(64))]
pub struct Scratch([u8; SLOT]);

impl Default for Scratch {
    fn default() -> Self {
        Self([0; SLOT])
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
    owner: Owner,
    /// The index of our port, and of the peer's.
    pub rail: usize,
    pub peer_rail: usize,
    pub max_message: usize,
    /// Larger work goes by a send buffer, whatever the device would take.
    max_inline: usize,
    /// Zero once it is halted.
    depth: u32,
    /// The last position that was given out, signalled and completed.
    posted: u32,
    signalled: u32,
    completed: u32,
    /// The position of the last flush.
    flushed: u32,
    /// The last position up to which nothing follows that flush but credits, signals and probes.
    settled: u32,
    writes: Writes,
    /// Our share of the rail's `awaited`.
    awaited: usize,
    /// Send buffers in use, each with its position.
    buffers: VecDeque<(u32, u16)>,
    /// Whether it is among the rail's borrowers.
    is_borrower: bool,
    /// Bytes of transfers under way.
    pub load: usize,
}

impl<D: Device> QueuePair<D> {
    pub fn new(
        queue: D::Queue,
        owner: Owner,
        [rail, peer_rail]: [usize; 2],
        max_message: usize,
        on: &Rail<D>,
    ) -> Self {
        Self {
            owner,
            rail,
            peer_rail,
            max_message,
            max_inline: queue.max_inline().min(SLOT),
            depth: on.interface.device.depths().sends,
            posted: 0,
            signalled: 0,
            completed: 0,
            flushed: 0,
            settled: 0,
            writes: Writes::Landed,
            awaited: 0,
            buffers: VecDeque::new(),
            is_borrower: false,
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
        self.buffers.len() < rail.sends.most_each && rail.sends.has_free()
    }

    #[inline]
    pub fn takes_inline(&self, len: usize) -> bool {
        len <= self.max_inline
    }

    /// Whether work of `len` bytes that has to be copied can be posted now.
    #[inline]
    pub fn can_copy(&self, rail: &Rail<D>, len: usize) -> bool {
        self.has_room(rail) && (self.takes_inline(len) || self.has_buffer(rail))
    }

    /// Sends or writes the `len` bytes that `fill` makes.
    pub fn post_copy(
        &mut self,
        (rail, scratch): (&mut Rail<D>, &mut Scratch),
        verb: Verb,
        len: usize,
        fragment: u32,
        fill: impl FnOnce(&mut [u8]),
    ) {
        if self.takes_inline(len) {
            fill(&mut scratch.0[..len]);
            self.post_bytes(rail, verb, &scratch.0[..len], fragment);
        } else {
            self.post_buffer(rail, verb, len, fragment, fill);
        }
    }

    /// Sends or writes a copy of `bytes`.
    #[inline(always)]
    pub fn post_bytes(&mut self, rail: &mut Rail<D>, verb: Verb, bytes: &[u8], fragment: u32) {
        if self.takes_inline(bytes.len()) {
            let address = bytes.as_ptr().expose_provenance();
            let local = Local { address, len: bytes.len() as u32, key: 0 };
            // SAFETY: inline bytes are taken during the call.
            unsafe { self.post(rail, verb, local, true, fragment, false) };
        } else {
            self.post_buffer(rail, verb, bytes.len(), fragment, |it| it.copy_from_slice(bytes));
        }
    }

    /// As [`Self::post_bytes`], for what the peer need not get before the link closes.
    pub fn post_control(&mut self, rail: &mut Rail<D>, verb: Verb, bytes: &[u8], is_probe: bool) {
        self.skip_flush();
        self.post_bytes(rail, verb, bytes, if is_probe { PROBE } else { NO_FRAGMENT });
    }

    /// Says that the next work needs no flush.
    fn skip_flush(&mut self) {
        self.settled = self.settled.wrapping_add((self.settled == self.posted).into());
    }

    /// As [`Self::post_copy`], always by a send buffer, which it returns.
    #[inline(never)]
    pub fn post_buffer(
        &mut self,
        rail: &mut Rail<D>,
        verb: Verb,
        len: usize,
        fragment: u32,
        fill: impl FnOnce(&mut [u8]),
    ) -> u16 {
        assert!(len <= BUFFER);
        let (buffer, urgent) = self.take_buffer(rail);
        // SAFETY: it has room for `len` bytes, and the device is not using it.
        fill(unsafe { std::slice::from_raw_parts_mut(rail.interface.buffer(buffer), len) });
        let local = rail.interface.local(buffer, len);
        // SAFETY: the buffer is held until its completion.
        unsafe { self.post(rail, verb, local, false, fragment, urgent) };
        buffer
    }

    /// A send buffer that is held until the next work completes, and whether buffers run low.
    pub fn take_buffer(&mut self, rail: &mut Rail<D>) -> (u16, bool) {
        let buffer = rail.sends.take();
        if !std::mem::replace(&mut self.is_borrower, true) {
            rail.sends.borrowers.push(self.owner);
        }
        self.buffers.push_back((self.posted.wrapping_add(1), buffer));
        let unsignalled = self.posted.wrapping_sub(self.signalled) as usize + 1;
        let low_here = unsignalled.min(self.buffers.len()) >= rail.sends.most_each.div_ceil(2);
        (buffer, low_here || rail.sends.are_low())
    }

    /// Sees to it that a completion will free its send buffers. Returns whether it stays a borrower.
    pub fn ask_for_buffers(&mut self, rail: &mut Rail<D>, link_keeps_buffers: bool) -> bool {
        if self.buffers.back().is_some_and(|&(position, _)| is_after(position, self.signalled)) {
            self.probe(rail);
        }
        self.is_borrower = link_keeps_buffers || !self.buffers.is_empty();
        self.is_borrower
    }

    /// Posts a buffer of its own receive queue again, once its frame has been delivered.
    #[inline(never)]
    pub fn repost(&mut self, rail: &mut Rail<D>, buffer: u16) {
        let buffers = rail.interface.pool.receives([buffer]);
        // SAFETY: it came back in a completion, and is the link's until this queue pair is gone.
        if let Err(error) = unsafe { self.queue.post_receives(buffers) } {
            rail.fail(self.owner.0, format_args!("cannot post a receive: {error}"));
        }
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
        self.take_position(
            rail,
            fragment,
            urgent,
            #[inline(always)]
            |queue, id, signalled| {
                // SAFETY: the caller's promise.
                unsafe { queue.post(Work { id, verb, local, inline, signalled }) }
            },
        );
    }

    /// As [`Self::post`], for a fragment whose memory is in `parts`.
    ///
    /// # Safety
    ///
    /// As for [`Queue::post_list`].
    pub unsafe fn post_list(
        &mut self,
        rail: &mut Rail<D>,
        verb: Verb,
        parts: &[Local],
        fragment: u32,
    ) {
        // SAFETY: the caller's promise.
        self.take_position(rail, fragment, true, |queue, id, _| unsafe {
            queue.post_list(id, verb, parts)
        });
    }

    /// `post` is given the work's id, and whether it must be signalled.
    #[inline(always)]
    fn take_position(
        &mut self,
        rail: &mut Rail<D>,
        fragment: u32,
        urgent: bool,
        post: impl FnOnce(&mut D::Queue, u64, bool) -> io::Result<()>,
    ) {
        self.posted = self.posted.wrapping_add(1);
        let due = self.posted.wrapping_sub(self.signalled) >= self.depth / 2;
        let signalled = due || urgent || fragment != NO_FRAGMENT;
        let id = u64::from(fragment) << 32 | u64::from(self.posted);
        if let Err(error) = post(&mut self.queue, id, signalled) {
            rail.fail(self.owner.0, format_args!("cannot post work: {error}"));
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
            self.skip_flush();
            // SAFETY: it names no memory.
            unsafe { self.post(rail, verb, Local::NOTHING, false, NO_FRAGMENT, true) };
        }
    }

    /// Whether a completion is due, which would tell if the link is cut.
    pub fn awaits_completion(&self) -> bool {
        self.awaited != 0
    }

    /// The last position that has completed.
    pub fn progress(&self) -> u32 {
        self.completed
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
        (self.flushed, self.settled, self.writes) = (self.posted, self.posted, Writes::Flushing);
    }

    /// Whether all work, frames included, is in the peer's memory. If not, a completion will come.
    pub fn flush_all(&mut self, rail: &mut Rail<D>, readable: RemoteAddress) -> bool {
        if self.settled != self.posted && self.has_room(rail) {
            self.post_flush(rail, readable, NO_FRAGMENT);
        }
        self.settled == self.posted && !is_after(self.flushed, self.completed)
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
        self.release_buffers(rail, position);
    }

    /// For the work up to `position`, which has completed or failed.
    pub fn release_buffers(&mut self, rail: &mut Rail<D>, position: u32) {
        while let Some((_, buffer)) = self.buffers.pop_front_if(|it| !is_after(it.0, position)) {
            rail.sends.release(buffer);
        }
    }

    /// Fails its work, takes no more from the peer, and never has room again.
    pub fn halt(&mut self) {
        if std::mem::take(&mut self.depth) != 0 {
            self.queue.halt();
        }
    }

    /// Destroys the queue pair, and gives back what it held.
    pub fn close(mut self, rail: &mut Rail<D>) {
        self.halt();
        // mlx5 wipes a destroyed pair's completions, and their receive buffers would be lost.
        rail.hold_arrivals();
        let number = self.queue.number();
        drop(self.queue);
        // Other providers keep them, and the number may soon be that of a new pair.
        rail.hold_arrivals();
        let held = std::mem::take(&mut rail.held).into_iter();
        let (ours, others) = held.partition(|arrival| arrival.queue() == number);
        rail.held = others;
        ours.iter().for_each(|arrival| rail.recycle(arrival.id() as u16));
        rail.owners.remove(number);
        rail.awaited -= self.awaited;
        self.buffers.iter().for_each(|&(_, buffer)| rail.sends.release(buffer));
        rail.sends.borrowers.retain(|&owner| owner != self.owner);
    }
}

/// Compares two positions, which wrap.
fn is_after(position: u32, other: u32) -> bool {
    position.wrapping_sub(other).cast_signed() > 0
}
