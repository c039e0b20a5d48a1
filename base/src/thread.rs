//! The library's own threads.

use std::io;
use std::thread::{Builder, JoinHandle};

use nix::sys::signal::Signal::{SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::checkers;

/// Starts a thread that takes none of the program's signals.
pub fn spawn_thread(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // A fault that is blocked kills the process with no report.
    let mut blocked = SigSet::all();
    [SIGBUS, SIGFPE, SIGILL, SIGSEGV].into_iter().for_each(|fault| blocked.remove(fault));
    // A thread inherits its maker's mask.
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = Builder::new().name(name.to_owned()).spawn(checkers::without_race_detection(run));
    mask.thread_set_mask()?;
    thread.map_err(|cause| {
        let advice = "raise `ulimit -u`, or the job's limit on processes or memory";
        io::Error::new(cause.kind(), format!("no thread can be started: {cause}; {advice}"))
    })
}
