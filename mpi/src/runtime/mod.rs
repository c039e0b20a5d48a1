//! Starting and ending MPI.
//!
//! The world model and each session *use* the one [`Process`]. A launcher can be left only once,
//! so a program that has opened a session, and might open another, leaves it at exit.

mod background;
mod hang;
mod process;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use ferrule_base::log;
use ferrule_engine::Engine;
use ferrule_pmi::Launcher;
use parking_lot::Mutex;

use self::process::Process;
pub use self::process::abort;
pub(crate) use self::process::note_lost_peer;
use crate::attribute::Attributed;
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;

/// Which of a program's threads call MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    /// There is one thread.
    Single,
    /// Only the thread that started MPI.
    Funneled,
    /// Any, one at a time.
    Serialized,
    /// Any, at any time.
    Multiple,
}

struct Users {
    /// Open sessions, and the world model.
    count: usize,
    /// The process that first opened a session. Its forked children must not leave in its name.
    leaves_at_exit: Option<u32>,
    has_left: bool,
    /// Threads may call at once, whatever level the world model has.
    needs_locks: bool,
}

impl Users {
    fn start_process(&mut self) -> Result<()> {
        Process::start()?;
        if background::start_if_wanted()? {
            self.keep_locks();
        }
        Ok(())
    }

    fn keep_locks(&mut self) {
        self.needs_locks = true;
        ferrule_engine::allow_threads();
    }
}

type Hook = Box<dyn FnOnce() -> Result<()> + Send>;

static USERS: Mutex<Users> =
    Mutex::new(Users { count: 0, leaves_at_exit: None, has_left: false, needs_locks: false });
static WORLD_MODEL: OnceLock<(ThreadLevel, ThreadId)> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);
static HOOKS: Mutex<Vec<Hook>> = Mutex::new(Vec::new());

/// Starts MPI, gives `main` the communicator of all processes, and ends MPI. Any thread may call
/// MPI meanwhile. An error is shown to the user and ends the whole job, so that no other process
/// waits for this one. A process can do this only once.
pub fn run<T>(main: impl FnOnce(&Comm) -> Result<T, Box<dyn std::error::Error>>) -> T {
    let whole = || {
        // SAFETY: this level asks nothing of the program.
        unsafe { init(ThreadLevel::Multiple) }?;
        let value = main(world())?;
        finalize()?;
        Ok(value)
    };
    whole().unwrap_or_else(|error: Box<dyn std::error::Error>| abort(1, &error.to_string()))
}

/// Starts the world model.
///
/// # Safety
///
/// The program must keep to `level`: below [`ThreadLevel::Multiple`] the library takes no locks.
pub unsafe fn init(level: ThreadLevel) -> Result<()> {
    let mut users = USERS.lock();
    if is_initialized() {
        bail!(Other, "MPI_Init was called before; a process may call it only once");
    }
    users.start_process()?;
    users.count += 1;
    WORLD_MODEL.get_or_init(|| (level, thread::current().id()));
    if level < ThreadLevel::Multiple && !users.needs_locks {
        // SAFETY: the caller promised, and whoever else needs them turns the locks on again.
        unsafe { ferrule_engine::serialize_threads() };
    }
    drop(users);
    crate::dynamic::join_parent()
}

/// Ends the world model. It is collective over all connected processes.
pub fn finalize() -> Result<()> {
    check_world_model()?;
    // First, so that their delete functions find all of MPI working.
    this().delete_attributes()?;
    world().delete_attributes()?;
    // A hook may add hooks.
    for hook in std::iter::from_fn(|| HOOKS.lock().pop()) {
        hook()?;
    }
    FINALIZED.store(true, Release);
    let mut users = USERS.lock();
    users.count -= 1;
    if users.leaves_at_exit.is_some() {
        return Ok(());
    }
    users.has_left = true;
    Process::get().stop()
}

/// Has `hook` run at the start of [`finalize`], while MPI still works. The last runs first.
pub fn at_finalize(hook: impl FnOnce() -> Result<()> + Send + 'static) {
    HOOKS.lock().push(Box::new(hook));
}

/// Starts the library for a session, if nothing else has.
pub(crate) fn open_session() -> Result<()> {
    let mut users = USERS.lock();
    if users.has_left {
        bail!(Other, "MPI_Finalize has left the job; open the first session before calling it");
    }
    users.start_process()?;
    // Sessions are independent, so different threads may use them at once at any level.
    users.keep_locks();
    users.count += 1;
    if users.leaves_at_exit.replace(std::process::id()).is_none() {
        // SAFETY: the library is never unloaded, so the function outlives the process.
        unsafe { libc::atexit(leave_at_exit) };
    }
    Ok(())
}

pub(crate) fn close_session() {
    USERS.lock().count -= 1;
}

extern "C" fn leave_at_exit() {
    let users = USERS.try_lock();
    if users.is_some_and(|it| it.count == 0 && it.leaves_at_exit == Some(std::process::id()))
        && let Err(error) = Process::get().stop()
    {
        log::tell(error);
    }
}

/// Lets any thread call [`stats`] at any time, whatever level [`init`] is given.
pub fn keep_locks() {
    USERS.lock().keep_locks();
}

/// Whether the library has started, for the world model or for a session.
pub fn has_started() -> bool {
    Process::started().is_some()
}

/// What this process has moved so far, if it has started.
pub fn stats() -> Option<ferrule_engine::Stats> {
    Process::started().map(|process| process.engine.stats())
}

/// Whether [`init`] has ever succeeded.
pub fn is_initialized() -> bool {
    WORLD_MODEL.get().is_some()
}

pub fn is_finalized() -> bool {
    FINALIZED.load(Acquire)
}

/// Refuses a call that comes before [`init`] or after [`finalize`].
pub fn check_world_model() -> Result<()> {
    match (is_initialized(), is_finalized()) {
        (false, _) => bail!(Other, "MPI has not been started; call MPI_Init first"),
        (_, true) => bail!(Other, "MPI has been ended by MPI_Finalize"),
        _ => Ok(()),
    }
}

/// The level that [`init`] was given.
pub fn thread_level() -> ThreadLevel {
    WORLD_MODEL.get().map_or(ThreadLevel::Multiple, |&(level, _)| level)
}

/// Whether this thread called [`init`].
pub fn is_main_thread() -> bool {
    WORLD_MODEL.get().is_some_and(|&(_, main)| main == thread::current().id())
}

/// All processes of this launch. Panics before the library has started.
pub fn world() -> &'static Comm {
    &Process::get().world
}

/// This process alone. Panics before the library has started.
pub fn this() -> &'static Comm {
    &Process::get().this
}

#[doc(hidden)]
#[inline(always)]
pub fn engine() -> &'static Engine {
    &Process::get().engine
}

#[doc(hidden)]
pub fn launcher() -> &'static Launcher {
    Process::get().launcher
}
