//! What `ring` and `bell` are built from. `tests/loom.rs` builds the same files on loom's.

pub use std::sync::atomic::{AtomicU32, AtomicU64};

/// Frames that one ring holds.
pub const SLOTS: usize = 256;

#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}
