//! Sleeping until another member has stored something to shared memory.
//!
//! A sleeper writes what it waits for into its entry, passes a fence, and looks at its condition.
//! A waker stores, passes a fence, and looks at the entries. At least one of them sees the other's
//! store, so no wake-up is lost. The waker clears the entry and rings the sleeper's doorbell, which
//! needs no link. That makes every sleeping thread of the process look again.

use std::cell::Cell;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use ferrule_transports::Doorbell;

use crate::engine::Engine;

/// It has a pair of cache lines to itself, since every waker reads it. The entries follow.
#[repr(C, align(128))]
struct Header {
    /// The sleeping threads of all members.
    sleepers: AtomicU32,
}

#[repr(C)]
struct Entry {
    doorbell: AtomicU64,
    /// The sleeping threads of this member.
    sleepers: AtomicU32,
    /// One more than the event that they wait for, or zero once the doorbell has been rung.
    event: AtomicU32,
}

/// Says which members of a segment sleep, and for what.
pub struct WaitTable {
    engine: &'static Engine,
    /// The address of the header.
    address: usize,
    members: u32,
    member: u32,
    doorbell: Arc<Doorbell>,
}

impl WaitTable {
    pub(super) fn bytes_for(members: u32) -> usize {
        size_of::<Header>() + members as usize * size_of::<Entry>()
    }

    /// # Safety
    /// `address` is that of a page with [`Self::bytes_for`] bytes from it on, which were zero at
    /// first, serve no other purpose, and outlive the result.
    pub(super) unsafe fn new(
        engine: &'static Engine,
        address: usize,
        members: u32,
        member: u32,
    ) -> Self {
        let table = Self { engine, address, members, member, doorbell: engine.doorbell() };
        table.entries()[member as usize].doorbell.store(table.doorbell.name(), SeqCst);
        table
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the caller of `new` has vouched for the memory, and it holds only atomics.
        unsafe { &*with_exposed_provenance(self.address) }
    }

    fn entries(&self) -> &[Entry] {
        let first = with_exposed_provenance(self.address + size_of::<Header>());
        // SAFETY: as for the header.
        unsafe { std::slice::from_raw_parts(first, self.members as usize) }
    }

    /// Makes progress until `ready` has a result. `ready` is told whether this wait has come as far
    /// as sleeping, so that it can put off costly checks until then.
    ///
    /// Wakers choose by `event`. Threads of one member that wait at once must pass the same one.
    #[inline]
    pub fn wait_until<T>(&self, event: u32, mut ready: impl FnMut(bool) -> Option<T>) -> T {
        let (entry, is_sleeper) = (&self.entries()[self.member as usize], Cell::new(false));
        let counts = [&entry.sleepers, &self.header().sleepers];
        let look = || {
            // A waker may clear the entry at any time, so it is renewed before every look.
            if is_sleeper.get() {
                if entry.event.load(SeqCst) != event + 1 {
                    entry.event.store(event + 1, SeqCst);
                }
                fence(SeqCst);
            }
            ready(is_sleeper.get())
        };
        let result = self.engine.wait_until_announcing_sleep(look, || {
            if !is_sleeper.replace(true) {
                counts.iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
            }
        });
        if is_sleeper.get() {
            counts.iter().for_each(|count| _ = count.fetch_sub(1, SeqCst));
        }
        result
    }

    /// Follows the stores that sleepers may wait for. It wakes each sleeping member for which
    /// `is_due(member, event)` holds.
    #[inline(always)]
    pub fn wake(&self, is_due: impl Fn(u32, u32) -> bool) {
        fence(SeqCst);
        if self.header().sleepers.load(SeqCst) != 0 {
            self.wake_sleepers(is_due);
        }
    }

    #[cold]
    fn wake_sleepers(&self, is_due: impl Fn(u32, u32) -> bool) {
        for (member, entry) in (0..).zip(self.entries()) {
            if entry.sleepers.load(SeqCst) != 0
                && let event @ 1.. = entry.event.load(SeqCst)
                && is_due(member, event - 1)
                && entry.event.compare_exchange(event, 0, SeqCst, SeqCst).is_ok()
            {
                self.ring(member);
            }
        }
    }

    /// Has a member make a pass, whatever it waits for.
    pub fn ring(&self, member: u32) {
        match member == self.member {
            true => self.engine.notify(),
            false => self.doorbell.ring(self.entries()[member as usize].doorbell.load(Relaxed)),
        }
    }
}
