//! Progress in the calls that have nothing to wait for.
//!
//! A program may poll a mapped part for a value that arrives only once this process has served an
//! origin, of that window or another, or has moved a message. No call in such a loop has to wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::Window;
use crate::request::progress;

/// Of the calls on a window, at least one in this many makes a pass.
pub(super) const CALLS_PER_PASS: u32 = 64;

/// What a call that completes accesses counts for.
const COMPLETION: u32 = 2;

/// This process's windows that active messages may arrive for.
pub(super) static SERVED_WINDOWS: AtomicUsize = AtomicUsize::new(0);

/// Serves the origins of this process's windows, if any depend on it. It is for a wait, test or
/// probe that has its answer already, and so would make no progress.
#[doc(hidden)]
#[inline(always)]
pub fn serve_origins() {
    if SERVED_WINDOWS.load(Relaxed) != 0 {
        pass();
    }
}

impl Window {
    /// For a call that completes accesses. It makes a pass each time if the process serves a window,
    /// and else now and then.
    #[inline(always)]
    pub(super) fn progress_on_completion(&self) {
        self.count_calls(if SERVED_WINDOWS.load(Relaxed) == 0 { COMPLETION } else { u32::MAX });
    }

    /// Makes a pass now and then.
    #[inline(always)]
    pub(super) fn count_calls(&self, calls: u32) {
        let mut epochs = self.0.epochs.lock();
        if epochs.calls_to_pass > calls {
            epochs.calls_to_pass -= calls;
        } else {
            epochs.calls_to_pass = CALLS_PER_PASS;
            drop(epochs);
            pass();
        }
    }
}

#[inline(never)]
fn pass() {
    progress();
}
