//! How a process that has stopped watching a ring learns that it changed.
//!
//! The waiter parks on the ring, passes a barrier, and looks at the ring again. The other end
//! changes the ring, passes a barrier, and looks whether anyone is parked. At least one of them
//! sees the other's store, so no wake-up is lost. `barrier` makes the second barrier free.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::sync::{AtomicU32, AtomicU64};

/// One per process, mapped by all its neighbours.
#[derive(Default)]
#[repr(C)]
pub struct Bell {
    /// A bit for each class of links on which someone rang.
    rung: AtomicU64,
    asleep: AtomicU32,
}

/// One per ring and end: zero, or the bits to set in the waiter's bell.
#[derive(Default)]
#[repr(transparent)]
pub struct WaitFlag(AtomicU64);

impl WaitFlag {
    pub fn park(&self, bit: u64) {
        self.0.store(bit, SeqCst);
    }

    pub fn clear(&self) {
        self.0.store(0, Relaxed);
    }

    #[inline]
    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// Rings the waiter's bell. If this returns true, the caller must ring its doorbell.
    pub fn ring(&self, bell: &Bell) -> bool {
        let bit = self.0.swap(0, SeqCst);
        if bit == 0 {
            return false;
        }
        bell.rung.fetch_or(bit, SeqCst);
        bell.asleep.swap(0, SeqCst) != 0
    }
}

impl Bell {
    #[inline]
    pub fn is_rung(&self) -> bool {
        self.rung.load(Relaxed) != 0
    }

    pub fn answer(&self) -> u64 {
        self.rung.swap(0, SeqCst)
    }

    /// Like parking, this is followed by a barrier and one more look at the bell.
    pub fn set_asleep(&self, asleep: bool) {
        self.asleep.swap(asleep.into(), SeqCst);
    }
}
