//! A mutex that costs nothing in a program whose threads take turns.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

static THREADED: AtomicBool = AtomicBool::new(true);

/// Turns every [`Lock`] in the process into a plain cell.
///
/// # Safety
/// Until [`allow_threads`], no lock may be taken while a guard of it exists, and threads that use
/// the same lock must synchronise by other means.
pub unsafe fn serialize_threads() {
    THREADED.store(false, Relaxed);
}

/// Makes every [`Lock`] lock, as it does at the start.
pub fn allow_threads() {
    THREADED.store(true, Relaxed);
}

/// Whether a [`Lock`] locks.
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

#[derive(Debug, Default)]
pub struct Lock<T> {
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or else the caller of `serialize_threads`, admits one guard at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    value: &'a mut T,
    _held: Option<MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let held = if is_threaded() {
            std::hint::cold_path();
            Some(self.mutex.lock())
        } else if cfg!(debug_assertions) {
            Some(self.mutex.try_lock().expect("a lock is taken twice below MPI_THREAD_MULTIPLE"))
        } else {
            None
        };
        // SAFETY: see `Sync` above.
        Guard { value: unsafe { &mut *self.value.get() }, _held: held }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}
