//! Signals are blocked in every thread and read where they are wanted, so there is no handler.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigHandler, SigSet, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

/// What the head acts on, beside `SIGTSTP` and `PASSED_ON`.
const FOR_HEAD: [Signal; 5] = [SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM];
/// What means something only to the ranks.
pub const PASSED_ON: [Signal; 6] = [SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGURG, SIGXCPU];

/// What ends the job, after the ranks have had it.
pub const ENDING: [Signal; 3] = [SIGHUP, SIGINT, SIGTERM];

/// A batch system signals a node's processes one by one. It is taken to be done after this time.
pub const TIME_TO_SPREAD: Duration = Duration::from_millis(300);
/// The longest that it may take over all nodes.
pub const LONGEST_SPREAD: Duration = Duration::from_secs(5);

pub fn is_for_ranks(signal: Signal) -> bool {
    PASSED_ON.contains(&signal) || ENDING.contains(&signal)
}

/// Those signals, as they come.
pub fn for_ranks() -> impl Iterator<Item = Signal> {
    let wanted = SigSet::from_iter(PASSED_ON.into_iter().chain(ENDING));
    std::iter::from_fn(move || wanted.wait().ok())
}

/// Whether the ranks get `signal` if `mpiexec` does.
pub fn reaches_ranks(signal: Signal) -> bool {
    is_for_ranks(signal) || [SIGCONT, SIGTSTP].contains(&signal)
}

/// Call it before starting any thread.
pub fn block() -> nix::Result<()> {
    // SAFETY: no handler is installed. Were the signal ignored, exit statuses would be lost.
    unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
    // With the last two blocked, a read of the terminal from the background and a write past the
    // limit on file sizes return errors.
    let others = [SIGTSTP, SIGCHLD, SIGTTIN, SIGXFSZ];
    SigSet::from_iter(FOR_HEAD.into_iter().chain(PASSED_ON).chain(others)).thread_block()
}

/// A descriptor that is readable while one of `signals` is pending.
pub fn descriptor(signals: impl IntoIterator<Item = Signal>) -> nix::Result<SignalFd> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    SignalFd::with_flags(&SigSet::from_iter(signals), flags)
}

/// The signals for the head, as they come. Under `nohup`, a hang-up is not among them.
///
/// `SIGTSTP` is left pending for [`stop`], so that the kernel discards it if `SIGCONT` follows.
pub fn incoming() -> nix::Result<impl Iterator<Item = Signal>> {
    let wanted = FOR_HEAD.into_iter().filter(|&signal| signal != SIGHUP || !is_ignored(signal));
    let (wanted, stops) = (descriptor(wanted.chain(PASSED_ON))?, descriptor([SIGTSTP])?);
    Ok(std::iter::from_fn(move || {
        loop {
            if let Some(info) = wanted.read_signal().ok()? {
                return Signal::try_from(info.ssi_signo as i32).ok();
            }
            if is_pending(SIGTSTP) {
                return Some(SIGTSTP);
            }
            let mut fds = [&wanted, &stops].map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN));
            poll(&mut fds, PollTimeout::NONE)
                .err()
                .is_none_or(|it| it == Errno::EINTR)
                .then_some(())?;
        }
    }))
}

/// Lets the pending `SIGTSTP` stop this process, unless `SIGCONT` has come since.
pub fn stop() -> nix::Result<()> {
    let pending = SigSet::from(SIGTSTP);
    pending.thread_unblock()?;
    pending.thread_block()?;
    // `SIGTSTP` does nothing if it is ignored, or if no shell controls our process group.
    if is_pending(SIGCONT) { Ok(()) } else { raise(SIGSTOP) }
}

fn is_pending(signal: Signal) -> bool {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: both calls get a valid set.
    unsafe { libc::sigpending(&mut set) == 0 && libc::sigismember(&set, signal as i32) == 1 }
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
    // These may have come from the terminal while the child was still in our group.
    let stale = SigSet::from_iter([SIGTSTP, SIGQUIT]);
    let unblock = move || {
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the time are valid, and no details are asked for.
        while unsafe { libc::sigtimedwait(stale.as_ref(), std::ptr::null_mut(), &no_wait) } > 0 {}
        SigSet::empty().thread_set_mask().map_err(io::Error::from)
    };
    // SAFETY: the closure makes only system calls and allocates nothing.
    unsafe { command.process_group(0).pre_exec(unblock) };
}

/// "SIGSEGV (Segmentation fault)"
pub fn describe(number: i32) -> String {
    let Ok(signal) = Signal::try_from(number) else { return format!("signal {number}") };
    // SAFETY: for a known signal the C library returns a constant string.
    let meaning = unsafe { std::ffi::CStr::from_ptr(libc::strsignal(number)) };
    format!("{signal} ({})", meaning.to_string_lossy())
}
