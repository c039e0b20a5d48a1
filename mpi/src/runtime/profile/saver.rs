//! Keeps this rank's record in a file: now and then, and when the rank is about to end.

use std::ffi::c_int;
use std::mem::replace;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use ferrule_base::settings::profile::PROFILE_DIR;
use ferrule_base::{log, spawn_thread};
use ferrule_pmi::{Launcher, environment};
use ferrule_profile::{Files, Record};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use parking_lot::Mutex;

use super::snapshot::Subject;

/// The pause between two saves starts at a second for each so many ranks, to spare the file
/// system, and grows to a tenth of the time so far.
const RANKS_PER_SECOND: u32 = 256;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A rank that is ending waits so many milliseconds for its record to be saved.
const LAST_SAVE_MILLISECONDS: u32 = 3000;

/// Those by which a launcher, a scheduler or the user ends a job.
const ENDING_SIGNALS: [Signal; 4] =
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGXCPU];

/// The thread that saves, and its process. A forked child has no such thread.
static THREAD: OnceLock<(Thread, u32)> = OnceLock::new();
/// A signal handler has asked for a save, and that has not been made yet.
static IS_ASKED: AtomicBool = AtomicBool::new(false);

pub struct Saver {
    subject: Subject,
    files: Files,
    /// Nobody else will make a report of the saved records, so this rank says how to.
    gives_advice: bool,
    /// Held during a save.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_over: bool,
    has_complained: bool,
    has_advised: bool,
}

impl Saver {
    pub fn start(launcher: &Launcher) -> &'static Self {
        // The program may change its working folder.
        let folder = PROFILE_DIR.get().clone().unwrap_or(".".into());
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        let name: Option<String> = environment::read(environment::PROFILE_NAME);
        let saver = &*Box::leak(Box::new(Self {
            subject: Subject::new(launcher.rank(), launcher.size()),
            gives_advice: name.is_none(),
            files: Files::of_job(&folder, name.unwrap_or_else(|| launcher.job().to_string())),
            state: Mutex::default(),
        }));
        let first_pause = Duration::from_secs(launcher.size().div_ceil(RANKS_PER_SECOND).into());
        match spawn_thread("ferrule-profile", move || saver.keep_saving(first_pause)) {
            Ok(handle) => {
                THREAD.get_or_init(|| (handle.thread().clone(), std::process::id()));
                ENDING_SIGNALS.into_iter().for_each(catch);
            }
            Err(error) => {
                log::tell(format_args!("if the job is killed, its profile is lost: {error}"))
            }
        }
        saver
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Returns the last record, and saves no more.
    pub fn stop(&self) -> Record {
        let record = self.subject.record(true);
        self.state.lock().is_over = true;
        record
    }

    /// A rank that fails gives the advice itself, since rank 0 may be killed without warning.
    pub fn save_at_end(&self, is_complete: bool) {
        let is_forked = THREAD.get().is_some_and(|&(_, process)| process != std::process::id());
        let patience = Duration::from_millis(LAST_SAVE_MILLISECONDS.into());
        if !is_forked && let Some(mut state) = self.state.try_lock_for(patience) {
            self.save(&mut state, is_complete, true);
            if !replace(&mut state.is_over, true) && !is_complete {
                self.advise(&mut state);
            }
        }
    }

    fn keep_saving(&self, first_pause: Duration) {
        let start = Instant::now();
        loop {
            thread::park_timeout((start.elapsed() / 10).min(LONGEST_PAUSE).max(first_pause));
            let (is_asked, mut state) = (IS_ASKED.load(SeqCst), self.state.lock());
            self.save(&mut state, false, is_asked);
            if is_asked {
                IS_ASKED.store(false, SeqCst);
            }
        }
    }

    /// Only rank 0 speaks here, so that nothing is said once for each rank.
    fn save(&self, state: &mut State, is_complete: bool, is_ending: bool) {
        if state.is_over {
            return;
        }
        let (record, folder) = (self.subject.record(is_complete), self.files.records());
        match (self.files.save(&record), folder.display()) {
            _ if record.rank != 0 => {}
            (Err(error), folder) if !replace(&mut state.has_complained, true) => {
                log::tell(format!(
                    "cannot save the profile in {folder}: {error}; set FERRULE_PROFILE_DIR to a folder \
                 that you may write to"
                ))
            }
            (Ok(()), _) if is_ending => self.advise(state),
            _ => {}
        }
    }

    fn advise(&self, state: &mut State) {
        if self.gives_advice && !replace(&mut state.has_advised, true) {
            let folder = self.files.records();
            log::tell(format!("for the job's profile, run: ferrule-info --profile {folder:?}"));
        }
    }
}

/// Has the record saved, and waits a while for that. It is safe in a signal handler.
pub fn save_from_signal() {
    let Some((thread, _)) = THREAD.get().filter(|it| it.1 == std::process::id()) else { return };
    IS_ASKED.store(true, SeqCst);
    thread.unpark();
    for _ in (0..LAST_SAVE_MILLISECONDS).take_while(|_| IS_ASKED.load(SeqCst)) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Only a signal that would end the process anyway is caught.
fn catch(signal: Signal) {
    if handler_of(signal) == libc::SIG_DFL {
        set_handler(signal, SigHandler::Handler(save_and_die));
    }
}

extern "C" fn save_and_die(number: c_int) {
    save_from_signal();
    // If the program has installed a handler of its own that calls this one, it decides.
    if let Ok(signal) = Signal::try_from(number)
        && handler_of(signal) == (save_and_die as *const ()).addr()
    {
        set_handler(signal, SigHandler::SigDfl);
        // It is blocked until this handler returns.
        let _ = raise(signal);
    }
}

fn handler_of(signal: Signal) -> usize {
    // SAFETY: the structure is plain data, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as c_int, std::ptr::null(), &mut current);
        current.sa_sigaction
    }
}

fn set_handler(signal: Signal, handler: SigHandler) {
    // Go requires `SA_ONSTACK` of every handler in its process.
    let action =
        SigAction::new(handler, SaFlags::SA_RESTART | SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: our one handler makes only system calls, and waits for a bounded time.
    unsafe { sigaction(signal, &action) }.expect("the signal can be caught");
}
