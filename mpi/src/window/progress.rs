//! Progress in the calls that have nothing to wait for.
//!
//! A program may poll a mapped part for a value that arrives only once this process has served an
//! origin, of that window or another, or has moved a message. No call in such a loop has to wait.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_engine::Guard;

use super::Window;
use super::epoch::Epochs;
use crate::request::progress;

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
    #[inline(always)]
    pub(super) fn progress_on_completion(&self) {
        count_completion(self.0.epochs.lock());
    }
}

/// For a call that completes accesses. It makes a pass each time if the process serves a window, and
/// else now and then.
#[inline(always)]
pub(super) fn count_completion(epochs: Guard<Epochs>) {
    count_calls(epochs, if SERVED_WINDOWS.load(Relaxed) == 0 { COMPLETION } else { u32::MAX });
}

/// Makes a pass now and then.
#[inline(always)]
pub(super) fn count_calls(mut epochs: Guard<Epochs>, calls: u32) {
    if !epochs.count_calls(calls) {
        drop(epochs);
        pass();
    }
}

#[inline(never)]
fn pass() {
    progress();
}
