//! This rank's part of a hang report: for `mpiexec` when it asks, or printed after a set time.
//!
//! The thread that waits answers for itself, and finds the name of its call on its own stack. So
//! no call records anything, and a rank that is outside MPI simply does not answer.

use std::ffi::{CStr, c_void};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ferrule_base::hang::Wait;
use ferrule_base::log;
use ferrule_base::settings::launch::HANG_REPORT;
use ferrule_pmi::extension::Channel;
use ferrule_pmi::{Launcher, framed};
use parking_lot::Mutex;

use super::process::Process;

/// The socket on which `mpiexec` asks.
static INSPECTOR: OnceLock<UnixStream> = OnceLock::new();
/// When this rank last printed its part. The lock also lets only one thread answer.
static PRINTED: Mutex<Option<Instant>> = Mutex::new(None);

/// Lets the launcher ask, if it is Ferrule's.
pub fn listen(launcher: &Launcher) {
    // Out of descriptors, the job can still run without reports.
    if INSPECTOR.get().is_none()
        && let Ok(Some(socket)) = launcher.open_channel(Channel::Inspection)
        && socket.set_nonblocking(true).is_ok()
    {
        INSPECTOR.get_or_init(|| socket);
    }
}

/// The engine's [`StallHook`](ferrule_engine::StallHook).
pub fn on_stall(idle: Option<Duration>) {
    // It is idle whenever the program computes.
    if super::background::is_this_thread() {
        return;
    }
    let Some(mut printed) = PRINTED.try_lock() else { return };
    if let Some(mut inspector) = INSPECTOR.get()
        && let Ok(1..) = inspector.read(&mut [0; 64])
    {
        // If `mpiexec` does not read, it no longer cares.
        let _ = framed::send(inspector, &describe(idle));
    }
    let limit = Duration::from_secs((*HANG_REPORT.get()).into());
    let is_news = |idle| idle >= limit && printed.is_none_or(|at| at.elapsed() > idle);
    if !limit.is_zero() && idle.is_some_and(is_news) {
        log::tell(describe(idle));
        *printed = Some(Instant::now());
    }
}

fn describe(idle: Option<Duration>) -> Wait {
    let (engine, call) = (&Process::get().engine, current_call());
    let probing = call.as_ref().is_some_and(|call| call.to_ascii_lowercase().ends_with("probe"));
    Wait { process: engine.id(), call, idle, pending: engine.pending(probing) }
}

unsafe extern "C" {
    /// From the unwinder that Rust links: the start of the function that a return address is in.
    fn _Unwind_FindEnclosingFunction(address: *mut c_void) -> *mut c_void;
}

/// The innermost MPI function on this thread's stack.
fn current_call() -> Option<String> {
    let mut frames = [std::ptr::null_mut(); 128];
    // SAFETY: the array has room for that many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
    frames[..depth as usize].iter().find_map(|&frame| {
        // SAFETY: both calls take any address. `Dl_info` is plain data, and the name in it, if
        // there is one, lives as long as the code that is on our stack.
        let name = unsafe {
            let (start, mut found) = (_Unwind_FindEnclosingFunction(frame), std::mem::zeroed());
            let is_exported = libc::dladdr(start, &mut found) != 0 && found.dli_saddr == start;
            (is_exported && !found.dli_sname.is_null()).then(|| CStr::from_ptr(found.dli_sname))?
        };
        let name = name.to_str().ok()?.trim_start_matches('P');
        name.starts_with("MPI_").then(|| name.to_owned())
    })
}
