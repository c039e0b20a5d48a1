//! Signals are blocked in every thread and read where they are wanted, so there is no handler.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, signal};

/// What the head acts on.
const FOR_HEAD: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2];

/// Call it before starting any thread.
pub fn block() -> nix::Result<()> {
    // SAFETY: no handler is installed. Were the signal ignored, exit statuses would be lost.
    unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
    // With `SIGTTIN` blocked, reading the terminal from the background fails instead of stopping.
    SigSet::from_iter(FOR_HEAD.into_iter().chain([SIGCHLD, SIGTTIN])).thread_block()
}

/// The signals for the head, as they come. Under `nohup`, a hang-up is not among them.
pub fn incoming() -> impl Iterator<Item = Signal> {
    let wanted = FOR_HEAD.into_iter().filter(|&signal| signal != SIGHUP || !is_ignored(signal));
    let wanted = SigSet::from_iter(wanted);
    std::iter::from_fn(move || wanted.wait().ok())
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives a child no blocked signal and a process group of its own, so that the terminal's signals
/// reach only the head.
pub fn detach(command: &mut Command) {
    let unblock = || SigSet::empty().thread_set_mask().map_err(io::Error::from);
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.process_group(0).pre_exec(unblock) };
}

/// "SIGSEGV (Segmentation fault)"
pub fn describe(number: i32) -> String {
    let Ok(signal) = Signal::try_from(number) else { return format!("signal {number}") };
    // SAFETY: for a known signal the C library returns a constant string.
    let meaning = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(number)) };
    format!("{signal} ({})", meaning.to_string_lossy())
}
