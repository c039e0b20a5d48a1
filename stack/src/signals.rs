//! The handler that reports a crash, and then lets it take its course.
//!
//! Invariant: we take only signals that would end the process, and after the report each is
//! delivered again to whatever would have had it. So the exit status, the core file and gfortran's
//! own report are as they would be without us. Any other handler may be one that recovers, as a
//! JVM's does thousands of times in a second, and we do not stand in its way.

use std::ffi::{CStr, c_int, c_void};
use std::io::Write;
use std::num::NonZero;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
use nix::unistd::{Pid, gettid};

use crate::registers::Registers;
use crate::sender::{Message, Reporter};

const SIGNALS: [Signal; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];
/// The program's own handlers run there too, if they ask for an alternate stack.
const ALTERNATE_STACK: NonZero<usize> = NonZero::new(1 << 20).unwrap();

struct Watch {
    reporter: Reporter,
    before: fn(),
    /// The beginning of the line that is printed if the reporter fails.
    prefix: String,
    /// A child that was forked from this process is not the rank.
    process: Pid,
    /// For each of [`SIGNALS`].
    earlier: [libc::sigaction; SIGNALS.len()],
}

static WATCH: OnceLock<Watch> = OnceLock::new();
/// The thread that reports its crash, or one of the two values below.
static REPORTING: AtomicI32 = AtomicI32::new(NOT_YET);
const NOT_YET: i32 = 0;
const REPORTED: i32 = -1;

/// Has `reporter` report this process's crash. `prefix` begins a line of ours on standard error.
/// `before` is called first, in the handler.
pub fn watch(reporter: Reporter, prefix: String, before: fn()) {
    // Valgrind prints a stack itself, and takes a fault that is sent again for one of its own.
    let preloaded = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    if preloaded.to_string_lossy().contains("vgpreload_core") {
        return;
    }
    let earlier = SIGNALS.map(action_of);
    if WATCH.set(Watch { reporter, before, prefix, process: Pid::this(), earlier }).is_err() {
        return;
    }
    provide_alternate_stack();
    let flags = SaFlags::SA_ONSTACK | SaFlags::SA_RESTART;
    let ours = SigAction::new(SigHandler::SigAction(on_signal), flags, SigSet::all());
    for signal in SIGNALS.into_iter().filter(|&signal| is_fatal(signal)) {
        // SAFETY: the handler calls only what is safe in one.
        unsafe { sigaction(signal, &ours) }.expect("these signals can be handled");
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::atexit(await_death) };
}

fn action_of(signal: Signal) -> libc::sigaction {
    // SAFETY: `sigaction` is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal as c_int, null(), &mut action);
        action
    }
}

/// Whether the signal has its default action, or gfortran's handler, which never recovers.
fn is_fatal(signal: Signal) -> bool {
    let mut action = [0_usize; 4];
    // SAFETY: the kernel's `sigaction` fits, and begins with the handler. `dladdr` takes any address,
    // and the name that it gives lives as long as the library that has the handler.
    unsafe {
        // ThreadSanitizer's `sigaction` hides its own handlers.
        libc::syscall(
            libc::SYS_rt_sigaction,
            signal as c_int,
            null::<u8>(),
            &raw mut action,
            8_usize,
        );
        let mut found: libc::Dl_info = std::mem::zeroed();
        action[0] == libc::SIG_DFL
            || libc::dladdr(action[0] as _, &mut found) != 0
                && CStr::from_ptr(found.dli_fname).to_string_lossy().contains("/libgfortran")
    }
}

/// Without one, no handler can run once this thread's stack has overflowed.
fn provide_alternate_stack() {
    let mut stack = libc::stack_t { ss_sp: null_mut(), ss_flags: 0, ss_size: 0 };
    let (access, flags) = (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_PRIVATE);
    // SAFETY: the mapping is new, is never unmapped, and serves nothing else.
    unsafe {
        libc::sigaltstack(null(), &mut stack);
        if stack.ss_flags == libc::SS_DISABLE
            && let Ok(start) =
                mmap_anonymous(None, ALTERNATE_STACK, access, flags | MapFlags::MAP_STACK)
        {
            stack = libc::stack_t {
                ss_sp: start.as_ptr(),
                ss_flags: 0,
                ss_size: ALTERNATE_STACK.get(),
            };
            libc::sigaltstack(&stack, null_mut());
        }
    }
}

extern "C" fn on_signal(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let index = SIGNALS.iter().position(|&signal| signal as c_int == number);
    let (Some(watch), Some(index)) = (WATCH.get(), index) else { return };
    let (errno, signal) = (Errno::last_raw(), SIGNALS[index]);
    // A later handler that passes the signal on may give us only its number. So does the kernel
    // once the program has put us back with `signal`.
    let action = action_of(signal);
    let has_details = action.sa_sigaction == on_signal as extern "C" fn(_, _, _) as usize
        && action.sa_flags & libc::SA_SIGINFO != 0;
    // SAFETY: the kernel has called us with both.
    let details = has_details.then(|| unsafe { (&*info, &*context.cast::<libc::ucontext_t>()) });

    if Pid::this() == watch.process {
        let thread = gettid().as_raw();
        match REPORTING.compare_exchange(NOT_YET, thread, SeqCst, SeqCst) {
            Ok(_) => report(watch, signal, details),
            // The other thread's report takes a limited time.
            Err(_) => {
                while ![REPORTED, thread].contains(&REPORTING.load(SeqCst)) {
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        }
        REPORTING.store(REPORTED, SeqCst);
    }
    // SAFETY: the action is the one that we replaced, and a thread may send itself any details.
    // The signal is blocked until we return, so it comes with the registers of the crash.
    unsafe {
        libc::sigaction(number, &watch.earlier[index], null_mut());
        let (process, thread) = (libc::getpid(), gettid().as_raw());
        let send = libc::SYS_rt_tgsigqueueinfo;
        if !has_details || libc::syscall(send, process, thread, number, info) != 0 {
            libc::raise(number);
        }
    }
    Errno::set_raw(errno);
}

fn report(watch: &Watch, signal: Signal, details: Option<(&libc::siginfo_t, &libc::ucontext_t)>) {
    let is_fault = |info: &&libc::siginfo_t| {
        matches!(signal, SIGSEGV | SIGBUS) && (1..libc::SI_KERNEL).contains(&info.si_code)
    };
    // SAFETY: the details of a fault have an address.
    let address = details.map(|it| it.0).filter(is_fault).map(|info| unsafe { info.si_addr() });
    let message = Message {
        signal: signal as c_int,
        has_address: address.is_some().into(),
        address: address.map_or(0, |address| address.addr() as u64),
        ..Message::default()
    };
    (watch.before)();
    if !watch.reporter.report(message, details.map(|(_, context)| Registers::of_context(context))) {
        let mut line = std::io::Cursor::new([0; 512]);
        let _ =
            writeln!(line, "{}crashed with {signal}; its stack could not be read", watch.prefix);
        // SAFETY: so many bytes of the array have been written.
        unsafe { libc::write(2, line.get_ref().as_ptr().cast(), line.position() as usize) };
    }
}

/// Keeps another thread from ending the process with success while the crash is being reported.
extern "C" fn await_death() {
    if WATCH.get().is_some_and(|watch| watch.process == Pid::this()) && REPORTING.load(SeqCst) > 0 {
        while REPORTING.load(SeqCst) != REPORTED {
            std::thread::sleep(Duration::from_millis(10));
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
