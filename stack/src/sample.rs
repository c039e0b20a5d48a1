//! Reads the stack of a process that does not ask for it, by stopping it as a debugger does.
//!
//! A signal would end a `sleep` early, and a process that has not started MPI has no handler.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::registers::Registers;
use crate::stack::Trace;
use crate::unwind::Unwinder;

/// A thread that waits for a disk or a file server does not stop until that is over.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// The stack of the main thread of `process`, which must be one that we may trace.
///
/// Call it on a thread that ends soon: only that releases a process which has not stopped in time.
/// If `process` is our child, `waitpid` may report the stop, which must be ignored.
pub fn sample(process: i32) -> io::Result<Trace> {
    let open = |name| File::open(format!("/proc/{process}/{name}"));
    let (mut unwinder, root) = (Unwinder::new(open("mem")?, open("maps")?)?, open("root")?);
    let (_stopped, registers) = Stopped::new(process)?;
    Ok(Trace::new(&mut unwinder, registers, root, false))
}

/// The thread goes on when this is dropped.
struct Stopped(i32);

impl Stopped {
    fn new(thread: i32) -> nix::Result<(Self, Registers)> {
        // SAFETY: these requests take no pointer.
        unsafe {
            ptrace(libc::PTRACE_SEIZE, thread, 0, null_mut())?;
            ptrace(libc::PTRACE_INTERRUPT, thread, 0, null_mut())?;
        }
        let (stopped, deadline) = (Self(thread), Instant::now() + TIME_TO_STOP);
        // `waitpid` might take the exit status from the thread that watches our children.
        loop {
            match stopped.registers() {
                Err(Errno::ESRCH) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_micros(200));
                }
                registers => return Ok((stopped, registers?)),
            }
        }
    }

    fn registers(&self) -> nix::Result<Registers> {
        // SAFETY: the registers are plain data, and the kernel is told their size.
        unsafe {
            let mut all: libc::user_regs_struct = std::mem::zeroed();
            let mut place =
                libc::iovec { iov_base: (&raw mut all).cast(), iov_len: size_of_val(&all) };
            let general = libc::NT_PRSTATUS as usize;
            ptrace(libc::PTRACE_GETREGSET, self.0, general, (&raw mut place).cast())?;
            Ok(Registers::of_tracee(&all))
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // SAFETY: `siginfo_t` is plain data, and is what the first request fills in. The second takes
        // a number.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let _ = ptrace(libc::PTRACE_GETSIGINFO, self.0, 0, (&raw mut info).cast());
            // It may have stopped for a signal first, which it must still get.
            let is_ours = info.si_code >> 8 == libc::PTRACE_EVENT_STOP;
            let signal = if is_ours { 0 } else { info.si_signo as usize };
            let _ = ptrace(libc::PTRACE_DETACH, self.0, 0, signal as _);
        }
    }
}

/// # Safety
/// `data` is what `request` takes.
unsafe fn ptrace(request: u32, thread: i32, address: usize, data: *mut c_void) -> nix::Result<()> {
    // SAFETY: the caller promised.
    Errno::result(unsafe { libc::ptrace(request, thread, address, data) }).map(drop)
}
