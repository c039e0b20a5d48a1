//! Waiting for another rank's store, while the engine keeps other traffic moving.
//!
//! A rank that is about to sleep says whom it waits for, and then looks once more. That rank
//! stores, passes a fence, and looks for sleepers, so no wake-up is lost. It puts off the look
//! until it has to wait itself or ends its call, by when the fence costs little.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use ferrule_engine::{ContextId, Engine, Pattern};

use crate::error::Result;

/// Looks at a flag before the engine takes over the waiting. About half a microsecond.
const KEEN_LOOKS: u32 = 1024;

/// A rank that never has to wait still lets the engine make a pass after this many calls.
const CALLS_PER_PASS: u32 = 16;

/// In shared memory, and followed there by a bed for each rank.
#[repr(C, align(128))]
pub struct Dormitory {
    sleepers: AtomicU32,
}

#[repr(C)]
pub struct Bed {
    /// One more than the rank that the owner waits for, or zero if it is awake.
    awaited: AtomicU32,
    /// Ranks that are connecting to the owner. It stays until they have, lest it exit first.
    callers: AtomicU32,
}

pub struct Waiter {
    engine: &'static Engine,
    context: ContextId,
    tag: i32,
    rank: u32,
    /// For each rank on the node, its rank in the context and whether we have a link to it.
    peers: Vec<(u32, Cell<bool>)>,
    dormitory: *const Dormitory,
    calls: u32,
}

// SAFETY: the pointer is to atomics, in a mapping that moves with the waiter.
unsafe impl Send for Waiter {}

impl Waiter {
    /// # Safety
    /// `dormitory` and a bed for each of `ranks` are zeroed at first, and outlive the waiter.
    pub unsafe fn new(
        (engine, context, tag): (&'static Engine, ContextId, i32),
        rank: u32,
        ranks: &[u32],
        dormitory: *const Dormitory,
    ) -> Self {
        let peers = ranks.iter().map(|&rank| (rank, Cell::new(false))).collect();
        Self { engine, context, tag, rank, peers, dormitory, calls: 0 }
    }

    #[inline(always)]
    fn sleepers(&self) -> &AtomicU32 {
        // SAFETY: the maker vouched for it.
        unsafe { &(*self.dormitory).sleepers }
    }

    fn beds(&self) -> &[Bed] {
        // SAFETY: the maker vouched for them.
        unsafe { std::slice::from_raw_parts(self.dormitory.add(1).cast(), self.peers.len()) }
    }

    /// Returns when a store by `rank` has made `ready` true.
    #[inline(always)]
    pub fn wait(&self, rank: u32, ready: impl Fn() -> bool) -> Result<()> {
        if ready() || self.engine.has_own_core() && (0..KEEN_LOOKS).any(|_| ready()) {
            return Ok(());
        }
        self.wait_politely(rank, &ready)
    }

    #[inline(never)]
    fn wait_politely(&self, rank: u32, ready: &dyn Fn() -> bool) -> Result<()> {
        self.wake_others()?;
        let (bed, in_bed) = (&self.beds()[self.rank as usize], Cell::new(false));
        let result = self.engine.wait_until_announcing_sleep(
            || if ready() { Some(Ok(())) } else { in_bed.get().then(|| self.loss())? },
            || {
                if !in_bed.replace(true) {
                    bed.awaited.store(rank + 1, SeqCst);
                    self.sleepers().fetch_add(1, SeqCst);
                }
            },
        );
        if !in_bed.get() {
            return result;
        }
        bed.awaited.store(0, SeqCst);
        self.sleepers().fetch_sub(1, SeqCst);
        let unattended = || (bed.callers.load(SeqCst) == 0).then_some(Ok(()));
        result.and(self.engine.wait_until(|| unattended().or_else(|| self.loss())))
    }

    /// An error if a member of the context is lost.
    fn loss(&self) -> Option<Result<()>> {
        let pattern =
            Pattern { source: Some(self.peers[self.rank as usize].0), tag: Some(self.tag) };
        self.engine.probe(self.context, pattern).err().map(|loss| Err(loss.into()))
    }

    #[inline(always)]
    pub fn leave(&mut self) -> Result<()> {
        self.calls = self.calls.wrapping_add(1);
        if self.calls.is_multiple_of(CALLS_PER_PASS) {
            self.engine.pass();
        }
        self.wake_others()
    }

    #[inline(always)]
    fn wake_others(&self) -> Result<()> {
        fence(SeqCst);
        if self.sleepers().load(SeqCst) == 0 { Ok(()) } else { self.wake_sleepers() }
    }

    #[cold]
    fn wake_sleepers(&self) -> Result<()> {
        let awaits_us = |bed: &Bed, order| bed.awaited.load(order) == self.rank + 1;
        let beds = self.beds().iter().zip(&self.peers);
        for (bed, (peer, is_linked)) in beds.filter(|(bed, _)| awaits_us(bed, Relaxed)) {
            if !is_linked.get() {
                bed.callers.fetch_add(1, SeqCst);
                let link = awaits_us(bed, SeqCst).then(|| self.engine.connect(self.context, *peer));
                bed.callers.fetch_sub(1, SeqCst);
                is_linked.set(link.transpose()?.is_some());
            }
            self.engine.nudge(self.context, *peer);
        }
        Ok(())
    }
}
