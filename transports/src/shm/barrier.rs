//! A memory barrier whose whole cost falls on the side that is about to wait.
//!
//! `membarrier` makes every running thread of every registered process pass a full barrier. Where
//! both ends of a link are registered, the sending side thus needs only a compiler barrier.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{compiler_fence, fence};

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Whether this process can use the cheap scheme. The first call takes microseconds in a process
/// with one thread, and milliseconds afterwards.
pub fn register() -> bool {
    static REGISTERED: LazyLock<bool> =
        LazyLock::new(|| membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED));
    *REGISTERED
}

/// Between changing a ring and looking for a waiter.
#[inline(always)]
pub fn light(asymmetric: bool) {
    if asymmetric { compiler_fence(SeqCst) } else { fence(SeqCst) }
}

/// Between parking and the last look. False if the kernel refused, so that waiting is not safe.
pub fn heavy(asymmetric: bool) -> bool {
    fence(SeqCst);
    !asymmetric || membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED)
}
