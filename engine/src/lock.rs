//! A mutex that costs next to nothing in a program whose threads take turns.
//!
//! While they do, a holder only sets a flag in the lock, with plain stores. Another thread may turn
//! locking on at any moment, for a while or for good. The holder stores the flag and then loads
//! `THREADED`; that thread stores `THREADED` and has every thread pass a barrier. So either the holder
//! sees the change and takes the mutex, or whoever takes the mutex afterwards sees the flag and waits
//! for it to clear.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::time::Duration;

use parking_lot::lock_api::RawMutex as _;
use parking_lot::{Mutex, RawMutex};

/// Where the kernel refuses `membarrier`, a store has long left its processor's buffer after this.
const STORES_ARE_VISIBLE: Duration = Duration::from_millis(20);

static THREADED: AtomicBool = AtomicBool::new(true);
/// `THREADED` changes only under this lock.
static REASONS: Mutex<Reasons> =
    Mutex::new(Reasons { is_serialized: false, for_good: false, visitors: 0 });

/// Why locks lock, or need not.
struct Reasons {
    is_serialized: bool,
    for_good: bool,
    /// Threads inside [`with_threads`].
    visitors: u32,
}

impl Reasons {
    fn change(change: impl FnOnce(&mut Self)) {
        let mut reasons = REASONS.lock();
        change(&mut reasons);
        let is_needed = !reasons.is_serialized || reasons.for_good || reasons.visitors > 0;
        if !THREADED.swap(is_needed, SeqCst) && is_needed && !interrupt_other_threads() {
            reasons.for_good = true;
            std::thread::sleep(STORES_ARE_VISIBLE);
        }
    }
}

/// Has every running thread of this process pass a full barrier. False if the kernel refuses.
fn interrupt_other_threads() -> bool {
    // SAFETY: the call takes no pointer.
    let membarrier =
        |command: libc::c_int| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 };
    let interrupt = || membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    interrupt() || membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && interrupt()
}

/// Turns every [`Lock`] in the process into a plain cell, unless [`allow_threads`] was called.
///
/// # Safety
/// No guard may exist now. Until [`allow_threads`] returns, no lock may be taken while a guard of it
/// exists, and threads that use the same lock must synchronise by other means.
pub unsafe fn serialize_threads() {
    Reasons::change(|reasons| reasons.is_serialized = true);
}

/// Makes every [`Lock`] lock from now on, even one that another thread holds as a plain cell.
pub fn allow_threads() {
    Reasons::change(|reasons| reasons.for_good = true);
}

/// Makes every [`Lock`] lock while `work` runs, on a thread that the program does not know of.
pub fn with_threads(work: impl FnOnce()) {
    Reasons::change(|reasons| reasons.visitors += 1);
    work();
    Reasons::change(|reasons| reasons.visitors -= 1);
}

/// Whether a [`Lock`] locks.
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

pub struct Lock<T> {
    mutex: RawMutex,
    is_held_as_cell: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or else the caller of `serialize_threads`, admits one guard at a time. The
// module's comment covers the change from the second to the first.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    has_mutex: bool,
    /// It lends the value, and stays in its thread.
    marker: PhantomData<(&'a mut T, *const ())>,
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> std::fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lock").finish_non_exhaustive()
    }
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        let is_held_as_cell = AtomicBool::new(false);
        Self { mutex: RawMutex::INIT, is_held_as_cell, value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if let Some(guard) = self.lock_as_cell() {
            return guard;
        }
        std::hint::cold_path();
        self.lock_mutex()
    }

    /// `None` if it would take the mutex.
    #[inline(always)]
    pub fn lock_as_cell(&self) -> Option<Guard<'_, T>> {
        if is_threaded() {
            return None;
        }
        debug_assert!(
            !self.is_held_as_cell.load(Relaxed),
            "a lock is taken twice below MPI_THREAD_MULTIPLE"
        );
        self.is_held_as_cell.store(true, Relaxed);
        compiler_fence(SeqCst);
        let guard = Guard { lock: self, has_mutex: false, marker: PhantomData };
        // It acquires what a thread has done inside `with_threads`.
        (!THREADED.load(Acquire)).then_some(guard)
    }

    /// Locks at every thread level. A lock that any thread may need must always be taken this way.
    #[inline(always)]
    pub fn lock_mutex(&self) -> Guard<'_, T> {
        self.mutex.lock();
        while self.is_held_as_cell.load(Acquire) {
            std::thread::yield_now();
        }
        Guard { lock: self, has_mutex: true, marker: PhantomData }
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T> Guard<'_, T> {
    /// Whether other threads may be waiting for it.
    #[inline(always)]
    pub fn is_contested(&self) -> bool {
        self.has_mutex
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.has_mutex {
            std::hint::cold_path();
            // SAFETY: this guard holds the mutex.
            unsafe { self.lock.mutex.unlock() };
        } else {
            self.lock.is_held_as_cell.store(false, Release);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: see `Sync` above.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: see `Sync` above.
        unsafe { &mut *self.lock.value.get() }
    }
}
