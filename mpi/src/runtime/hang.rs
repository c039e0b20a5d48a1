//! This rank's part of a hang report: for `mpiexec` when it asks, or printed after a set time.
//!
//! The thread that waits answers for itself, and finds the name of its call on its own stack. So
//! no call records anything, and a rank that is outside MPI simply does not answer.

use std::ffi::{CStr, c_void};
use std::fs;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ferrule_base::hang::{Evidence, Question, Wait};
use ferrule_base::log;
use ferrule_base::settings::launch::HANG_REPORT;
use ferrule_pmi::extension::Channel;
use ferrule_pmi::{Launcher, framed};
use parking_lot::Mutex;

use super::process::Process;
use super::{ThreadLevel, crash};

/// The socket on which `mpiexec` asks.
static INSPECTOR: OnceLock<UnixStream> = OnceLock::new();
/// The lock also lets only one thread answer.
static REPORTS: Mutex<Reports> =
    Mutex::new(Reports { is_asked: false, wants_stack: false, answered: None, printed: None });

struct Reports {
    /// A question has been read, and not yet answered.
    is_asked: bool,
    wants_stack: bool,
    /// When this rank last answered `mpiexec`, and when it last printed its part itself.
    answered: Option<Instant>,
    printed: Option<Instant>,
}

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
    let Some(mut reports) = REPORTS.try_lock() else { return };
    let since = idle.map(|idle| Instant::now() - idle);
    if let Some(inspector) = INSPECTOR.get() {
        reports.answer(inspector, since);
    }
    let limit = Duration::from_secs((*HANG_REPORT.get()).into());
    if !limit.is_zero() && idle >= Some(limit) && reports.printed < since {
        reports.printed = Some(Instant::now());
        log::tell(describe(idle));
        crash::on_standard_error(Process::get().launcher).report_wait();
    }
}

impl Reports {
    /// A sleeper answers one nap after it has read the question. That nap shows that nothing which
    /// arrived before the question is still to be looked at. `since` is when something last moved.
    fn answer(&mut self, mut inspector: &UnixStream, since: Option<Instant>) {
        let mut bytes = [0; 64];
        let len = inspector.read(&mut bytes).unwrap_or(0);
        if len > 0 {
            self.wants_stack |= bytes[..len].contains(&(Question::WaitAndStack as u8));
            self.is_asked = true;
        }
        if !self.is_asked || (len > 0 && since.is_some()) {
            return;
        }
        let Process { engine, launcher, .. } = Process::get();
        let mut wait = describe(since.map(|since| since.elapsed()));
        let is_unchanged = since.is_some() && since < self.answered;
        let has_other_threads = has_other_threads(wait.call.as_deref());
        wait.evidence = Evidence { is_unchanged, has_other_threads, ..engine.evidence() };
        (self.is_asked, self.answered) = (false, Some(Instant::now()));
        // If `mpiexec` does not read, it no longer cares.
        let _ = framed::send(inspector, &wait);
        if std::mem::take(&mut self.wants_stack)
            && let Some(reporter) = crash::through_launcher(launcher)
        {
            reporter.report_wait();
        }
    }
}

fn describe(idle: Option<Duration>) -> Wait {
    let (engine, call) = (&Process::get().engine, current_call());
    let probing = call.as_ref().is_some_and(|call| call.to_ascii_lowercase().ends_with("probe"));
    let pending = engine.pending(probing);
    Wait { process: engine.id(), call, idle, pending, evidence: Evidence::default() }
}

/// Whether a thread other than this one could end the wait of `call`, or that of another rank.
fn has_other_threads(call: Option<&str>) -> bool {
    /// The library's threads that start nothing by themselves. The kernel keeps 15 bytes of a name.
    const PASSIVE: [&str; 5] =
        ["ferrule", "ferrule-tcp", "ferrule-unmaps", "ferrule-progres", "ferrule-profile"];
    let Ok(threads) = fs::read_dir("/proc/self/task") else { return true };
    let names = threads.flatten().map(|thread| fs::read_to_string(thread.path().join("comm")));
    let may_call = super::thread_level() == ThreadLevel::Multiple || ferrule_engine::is_threaded();
    let may_wait_for_file = call.is_none_or(|call| call.starts_with("MPI_Wait"));
    let mut callers = 0;
    for name in names {
        match name.unwrap_or_default().trim_end() {
            "ferrule-io" if may_wait_for_file => return true,
            name => callers += usize::from(!PASSIVE.contains(&name) && name != "ferrule-io"),
        }
    }
    may_call && callers > 1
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
        // SAFETY: it takes any address.
        let start = unsafe { _Unwind_FindEnclosingFunction(frame) };
        if let Some(name) = super::entry_points::name_at(start.addr()) {
            return Some(name.to_owned());
        }
        // SAFETY: `dladdr` takes any address. `Dl_info` is plain data, and the name in it, if there
        // is one, lives as long as the code that is on our stack.
        let name = unsafe {
            let mut found = std::mem::zeroed();
            let is_exported = libc::dladdr(start, &mut found) != 0 && found.dli_saddr == start;
            (is_exported && !found.dli_sname.is_null()).then(|| CStr::from_ptr(found.dli_sname))?
        };
        ferrule_stack::mpi_call(name.to_str().ok()?)
    })
}
