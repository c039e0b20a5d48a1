//! Starting and ending MPI.
//!
//! The world model and each session *use* the one `Process`. When the last of them ends, the process
//! finishes its sends and tells its peers and its launcher that it may exit. It keeps its engine and
//! its card, so a later session takes that back and goes on.

mod background;
mod barrier;
mod connections;
mod crash;
#[doc(hidden)]
pub mod entry_points;
mod hang;
mod process;
mod profile;
mod users;

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::thread::{self, ThreadId};

use ferrule_engine::{Engine, Members};
use ferrule_pmi::Launcher;
use parking_lot::Mutex;

pub(crate) use self::connections::Connections;
use self::process::Process;
pub use self::process::abort;
pub(crate) use self::process::{exit_alone, note_lost_peer};
pub(crate) use self::users::{close_session, note_world_group, open_session};
use crate::attribute::Attributed;
use crate::comm::Comm;
use crate::error::Result;
use crate::{bail, ulfm};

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

type Hook = Box<dyn FnOnce() -> Result<()> + Send>;

static INIT_WAS_CALLED: AtomicBool = AtomicBool::new(false);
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
    if INIT_WAS_CALLED.swap(true, SeqCst) {
        bail!(Other, "MPI_Init was called before; a process may call it only once");
    }
    let process = users::open_world_model()?;
    barrier::at_init(process)?;
    hang::listen(process.launcher);
    if level < ThreadLevel::Multiple {
        // SAFETY: the caller promised, and any other thread that uses a lock first allows threads.
        unsafe { ferrule_engine::serialize_threads() };
    }
    WORLD_MODEL.get_or_init(|| (level, thread::current().id()));
    if ulfm::is_on() {
        ulfm::monitor_world();
    }
    crate::dynamic::join_parent()?;
    profile::start(&process.engine, process.launcher);
    Ok(())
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
    let process = Process::get();
    profile::finish(process.launcher, process.barrier)?;
    let cards = barrier::at_finalize(process)?;
    users::close_world_model(cards)?;
    FINALIZED.store(true, Release);
    Ok(())
}

/// Has `hook` run at the start of [`finalize`], while MPI still works. The last runs first.
pub fn at_finalize(hook: impl FnOnce() -> Result<()> + Send + 'static) {
    HOOKS.lock().push(Box::new(hook));
}

/// Waits, while messages keep moving, until a member of a group can be called. Without the world
/// model, it may not have opened a session yet.
pub(crate) fn await_card(members: &Members, index: u32) -> Result<()> {
    if !launcher().has_fenced() && !members.has_card(index) {
        engine().run_blocking(|| members.node(index))?;
    }
    Ok(())
}

/// Has the library take its locks from now on, whatever level [`init`] is given.
pub fn keep_locks() {
    ferrule_engine::allow_threads();
}

/// Whether the library has started, for the world model or for a session.
pub fn has_started() -> bool {
    Process::started().is_some()
}

/// What this process has moved so far, if it has started. Any thread may ask at any time.
pub fn stats() -> Option<ferrule_base::counters::Counters> {
    let process = Process::started()?;
    if !(is_main_thread() && thread_level() <= ThreadLevel::Funneled) {
        keep_locks();
    }
    Some(process.engine.counters())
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
