//! A port's receive buffers, and how many of them are promised to peers.
//!
//! Each link has a *window* of frames that its peer may send before we have delivered them. That is
//! a small base, and a *loan* out of a fixed part of the pool. Buffers are pinned a chunk at a time,
//! so that all windows are covered until the pool has reached its capacity. Past that, a shared
//! receive queue counts on the peers not all sending at once.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::device::{Access, Device, Local};
use super::packet::BUFFER;
use super::pinned::Pinned;

/// Buffers that are pinned together.
const CHUNK: usize = 64;

/// Completions taken in one poll, and receive buffers given back in one post.
pub const BATCH: usize = 16;

/// Frames that are delivered, and whose buffers wait to be posted again.
const SLACK: usize = 2 * BATCH;

const BASE_WINDOW: usize = 8;
const LARGEST_WINDOW: usize = 384;

/// Receives for a link's signals, which take no credit. More than this are seldom under way.
const SIGNALS: usize = 2;

pub struct Pool<D: Device> {
    chunks: Box<[OnceLock<Pinned<D>>]>,
    capacity: usize,
    /// The depth of each queue pair's receive queue, or zero if they share one.
    own_depth: usize,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    pinned: usize,
    /// The sum of all shares, and of the loans within them.
    promised: usize,
    lent: usize,
    /// Without a shared receive queue, the buffers that no link has.
    free: Vec<u16>,
}

/// One link's part of the pool.
pub struct Share {
    base: usize,
    loan: usize,
    /// Without a shared receive queue, the buffers for the link's own. Its window is then fixed.
    pub buffers: Vec<u16>,
}

impl Share {
    pub fn window(&self) -> usize {
        self.base + self.loan
    }

    pub fn loan(&self) -> usize {
        self.loan
    }

    /// The loan that would bring the window as near to `window` as it may come.
    pub fn shortfall(&self, window: usize) -> usize {
        let largest = if self.buffers.is_empty() { LARGEST_WINDOW } else { 0 };
        window.min(largest).saturating_sub(self.window())
    }
}

impl<D: Device> Pool<D> {
    pub fn new(device: &D, capacity: usize) -> io::Result<Self> {
        let pool = Self {
            chunks: (0..capacity.div_ceil(CHUNK)).map(|_| OnceLock::new()).collect(),
            capacity,
            own_depth: device.depths().own_receives,
            ledger: Mutex::default(),
        };
        pool.cover(device, &mut pool.ledger.lock(), 1)?;
        Ok(pool)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn is_shared(&self) -> bool {
        self.own_depth == 0
    }

    /// Pins chunks until there are `count` buffers, or the pool is at its capacity.
    fn cover(&self, device: &D, ledger: &mut Ledger, count: usize) -> io::Result<()> {
        while ledger.pinned < count.min(self.capacity) {
            let new = ledger.pinned..self.capacity.min(ledger.pinned + CHUNK);
            let chunk = Pinned::new(device, new.len() * BUFFER, Access::Local)?;
            self.chunks[new.start / CHUNK].get_or_init(|| chunk);
            ledger.pinned = new.end;
            let new: Range<u16> = new.start as u16..new.end as u16;
            if self.is_shared() {
                // SAFETY: nothing has used them yet, and the pool outlives every queue pair.
                unsafe { device.post_receives(self.receives(new))? };
            } else {
                ledger.free.extend(new);
            }
        }
        Ok(())
    }

    /// The share of a new link. Its window starts large while the pool can afford that, since only
    /// a process that is in the library can enlarge it later.
    pub fn open(&self, device: &D) -> io::Result<Share> {
        let ledger = &mut *self.ledger.lock();
        let (base, largest) = match self.own_depth.checked_sub(SIGNALS + 1) {
            None => (BASE_WINDOW, LARGEST_WINDOW),
            Some(room) => {
                let left = self.capacity - ledger.promised;
                ((left / 32).clamp(2, BASE_WINDOW).min(room + 1), LARGEST_WINDOW.min(room + 1))
            }
        };
        let mut share = Share { base, loan: 0, buffers: Vec::new() };
        ledger.promised += base + SIGNALS;
        self.lend_from(device, ledger, &mut share, largest - base);
        if !self.is_shared() {
            let Some(left) = ledger.free.len().checked_sub(share.window() + SIGNALS) else {
                ledger.close(&mut share);
                return Err(io::Error::other("no receive buffers are left for it"));
            };
            share.buffers = ledger.free.split_off(left);
        }
        Ok(share)
    }

    /// Enlarges a window by up to `wanted`, and returns by how much.
    pub fn lend(&self, device: &D, share: &mut Share, wanted: usize) -> usize {
        self.lend_from(device, &mut self.ledger.lock(), share, wanted)
    }

    fn lend_from(&self, device: &D, ledger: &mut Ledger, to: &mut Share, wanted: usize) -> usize {
        // Each loan leaves as much again for others.
        let mut loan = wanted.min((self.capacity * 3 / 8 - ledger.lent) / 2);
        let needed = ledger.promised + if self.is_shared() { SLACK } else { 0 };
        let covered = self.cover(device, ledger, needed + loan);
        if let Err(error) = &covered {
            tracing::info!(%error, "the receive buffers stay at {}", ledger.pinned);
        }
        if covered.is_err() || !self.is_shared() {
            loan = loan.min(ledger.pinned.saturating_sub(needed));
        }
        to.loan += loan;
        ledger.lent += loan;
        ledger.promised += loan;
        loan
    }

    /// Takes back `count` of a loan, which the peer has given up.
    pub fn repay(&self, share: &mut Share, count: usize) {
        self.ledger.lock().repay(share, count);
    }

    /// For a link whose queue pairs are gone.
    pub fn close(&self, share: &mut Share) {
        self.ledger.lock().close(share);
    }

    #[inline]
    fn place(&self, buffer: u16) -> (&Pinned<D>, usize) {
        let chunk = self.chunks[usize::from(buffer) / CHUNK].get();
        (chunk.expect("the buffer is pinned"), usize::from(buffer) % CHUNK * BUFFER)
    }

    #[inline]
    pub fn buffer(&self, buffer: u16) -> *mut u8 {
        let (chunk, offset) = self.place(buffer);
        chunk.at(offset)
    }

    /// These buffers as a device takes them.
    pub fn receives(
        &self,
        buffers: impl IntoIterator<Item = u16>,
    ) -> impl Iterator<Item = (u64, Local)> {
        buffers.into_iter().map(|buffer| {
            let (chunk, offset) = self.place(buffer);
            (buffer.into(), chunk.local(offset, BUFFER))
        })
    }
}

impl Ledger {
    fn repay(&mut self, share: &mut Share, count: usize) {
        share.loan -= count;
        self.lent -= count;
        self.promised -= count;
    }

    fn close(&mut self, share: &mut Share) {
        self.repay(share, share.loan);
        self.promised -= share.base + SIGNALS;
        self.free.append(&mut share.buffers);
    }
}
