//! The words that order accesses to one target.
//!
//! The epoch lock is Mellor-Crummey and Scott's fair reader-writer lock. It needs only
//! fetch-and-add, so CPUs and RDMA adapters run the same protocol, and nobody starves.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use serde::{Deserialize, Serialize};

/// After this many spins, the guard's holder has probably lost its core.
const SPINS: u32 = 200;

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Only exclusive lockers.
    Shared,
    /// Everyone.
    Exclusive,
}

impl LockKind {
    /// Exclusive locks are counted in the low half of a word, and shared ones in the high half.
    pub(super) fn weight(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << u32::BITS }
    }
}

/// A place in the queue for a lock.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub kind: LockKind,
    /// What `requests` held before.
    pub ahead: u64,
}

impl Ticket {
    pub fn is_due(self, releases: u64) -> bool {
        match self.kind {
            LockKind::Exclusive => releases == self.ahead,
            LockKind::Shared => releases as u32 == self.ahead as u32,
        }
    }
}

/// All zeros at first. It has a pair of cache lines to itself.
#[repr(C, align(128))]
pub(super) struct Control {
    pub requests: AtomicU64,
    pub releases: AtomicU64,
    /// Non-zero while someone accumulates.
    pub guard: AtomicU64,
}

impl Control {
    pub fn take_ticket(&self, kind: LockKind) -> Ticket {
        Ticket { kind, ahead: self.requests.fetch_add(kind.weight(), SeqCst) }
    }

    pub fn admits(&self, ticket: Ticket) -> bool {
        ticket.is_due(self.releases.load(SeqCst))
    }

    /// Whether someone may be waiting for this.
    pub fn release(&self, kind: LockKind) -> bool {
        let releases = self.releases.fetch_add(kind.weight(), SeqCst).wrapping_add(kind.weight());
        !Ticket { kind, ahead: self.requests.load(SeqCst) }.is_due(releases)
    }

    /// Runs `update`, which must not wait, while no other accumulate does. That costs one atomic
    /// instruction, as a bare fetch-and-add would, and lets long accumulates use vectors.
    #[inline(always)]
    pub fn guarded<T>(&self, update: impl FnOnce() -> T) -> T {
        while self.guard.swap(1, Acquire) != 0 {
            self.await_guard();
        }
        let result = update();
        self.guard.store(0, Release);
        result
    }

    #[cold]
    fn await_guard(&self) {
        for _ in 0..SPINS {
            if self.guard.load(Relaxed) == 0 {
                return;
            }
            std::hint::spin_loop();
        }
        std::thread::yield_now();
    }
}
