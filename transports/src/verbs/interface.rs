//! An open port with its buffers: what the thread that connects shares with the one that polls.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use parking_lot::Mutex;

use super::device::{Access, Device, Local};
use super::pinned::Pinned;
use crate::LinkId;

/// The longest payload of a frame.
pub const MAX_PAYLOAD: usize = 8 << 10;

/// A cache line more, for the prefix and the header.
pub const BUFFER: usize = MAX_PAYLOAD + 64;

/// With fewer receive buffers than this, TCP is the better choice.
const FEWEST_RECEIVES: usize = 16;

/// Links with a higher id never get to write to a ring.
pub const CREDITS: usize = 16 << 10;

pub struct Interface<D: Device> {
    /// The receive buffers, the send buffers, and a byte for flushes. All peers share them.
    buffers: Pinned<D>,
    pub receives: u16,
    pub sends: u16,
    /// One byte for each link, by which its peer says how much of its ring we may fill.
    pub credits: Pinned<D>,
    /// Queue pairs that can receive already, but whose link the engine has not attached yet.
    unattached: Mutex<HashSet<u32>>,
    pub device: D,
}

impl<D: Device> Interface<D> {
    /// Pins about `budget` bytes at most, and gets ready to receive.
    pub fn new(device: D, budget: usize) -> io::Result<Self> {
        let receives = (budget / BUFFER * 2 / 3).max(FEWEST_RECEIVES).min(device.depths().receives);
        let sends = receives.div_ceil(2);
        let interface = Self {
            buffers: Pinned::new(&device, (receives + sends) * BUFFER + 1, Access::Local)?,
            receives: receives as u16,
            sends: sends as u16,
            credits: Pinned::new(&device, CREDITS, Access::Shared)?,
            unattached: Mutex::default(),
            device,
        };
        // SAFETY: nothing has used the buffers yet.
        unsafe { interface.post_receives(0..interface.receives)? };
        Ok(interface)
    }

    /// # Safety
    ///
    /// They are receive buffers, not posted now, and not looked at again before their completion.
    pub unsafe fn post_receives(&self, buffers: impl Iterator<Item = u16>) -> io::Result<()> {
        let buffers = buffers.map(|buffer| (buffer.into(), self.local(buffer, BUFFER)));
        // SAFETY: the caller gives them up, and every queue pair is dropped before its interface.
        unsafe { self.device.post_receives(buffers) }
    }

    #[inline]
    pub fn buffer(&self, buffer: u16) -> *mut u8 {
        self.buffers.at(usize::from(buffer) * BUFFER)
    }

    #[inline]
    pub fn local(&self, buffer: u16, len: usize) -> Local {
        self.buffers.local(usize::from(buffer) * BUFFER, len)
    }

    /// Where every flush puts the byte that it reads.
    pub fn flush_byte(&self) -> Local {
        self.local(self.receives + self.sends, 1)
    }

    /// `None` for a link that has none.
    #[inline]
    pub fn credit(&self, id: LinkId) -> Option<&AtomicU8> {
        // SAFETY: the byte is within the mapping, and an atomic may change under us.
        (id.index() < CREDITS).then(|| unsafe { AtomicU8::from_ptr(self.credits.at(id.index())) })
    }

    pub fn is_unattached(&self, queue: u32) -> bool {
        self.unattached.lock().contains(&queue)
    }
}

/// Has what arrives on a queue pair kept for as long as it lives.
pub struct Reservation<D: Device> {
    interface: Arc<Interface<D>>,
    queue: u32,
}

impl<D: Device> Reservation<D> {
    pub fn new(interface: &Arc<Interface<D>>, queue: u32) -> Self {
        interface.unattached.lock().insert(queue);
        Self { interface: interface.clone(), queue }
    }
}

impl<D: Device> Drop for Reservation<D> {
    fn drop(&mut self) {
        self.interface.unattached.lock().remove(&self.queue);
    }
}
