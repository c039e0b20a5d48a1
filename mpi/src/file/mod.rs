//! MPI-IO on POSIX files.
//!
//! Nothing is cached: when a write has ended, the kernel or the file server has its data. Every
//! collective call ends in an agreement, so that it fails on all processes or on none.

mod access;
mod background;
mod close;
mod filesystem;
mod hints;
mod locks;
mod mapped;
mod mode;
mod open;
mod outstanding;
mod pointer;
mod queue;
mod representation;
mod seek;
mod site_hints;
mod storage;
mod striping;
mod transfer;
mod two_phase;
mod view;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ferrule_engine::Lock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::access::Split;
pub use self::access::{Access, Data, Position};
use self::background::Background;
pub(crate) use self::close::sync_open_files;
use self::hints::{Choice, Hints};
pub use self::mode::{Direction, Mode};
use self::outstanding::Outstanding;
use self::pointer::SharedPointer;
use self::queue::CallQueue;
pub use self::representation::{Conversion, Representation};
use self::storage::Storage;
use self::view::Tiling;
pub use self::view::View;
use crate::agreement::{Agreement, Uniform};
use crate::comm::Comm;
use crate::errhandler::{ErrorHandler, Subject};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::info::Info;
use crate::object::Alias;
use crate::request::Status;
use crate::request::future::{self, block_on};
use crate::{bail, error};

/// A file that a group of processes has opened together. Clones are the same open file.
///
/// Dropping the last clone without [`File::close`] syncs what this process wrote. If that fails,
/// so does the end of MPI.
#[derive(Clone)]
pub struct File(Arc<Inner>);

struct Inner {
    /// For this file's traffic alone.
    comm: Comm,
    /// All ranks, those that should aggregate first.
    candidates: Vec<u32>,
    calls: CallQueue,
    buffers: Lock<two_phase::Buffers>,
    path: PathBuf,
    /// As the program gave it.
    name: PathBuf,
    mode: Mode,
    /// This process may have created the file, and has not yet synced its folder.
    name_is_new: AtomicBool,
    /// No lower rank is of this process's job.
    leads_its_job: bool,
    /// The file is on a network, but its processes are on one host. So they cannot test whether its
    /// locks hold against a process that opens it elsewhere.
    has_untestable_locks: bool,
    /// The result of [`File::test_locks`].
    locks_hold: OnceLock<Result<()>>,
    shared: SharedPointer,
    outstanding: Outstanding,
    background: Background,
    state: Lock<State>,
    alias: Alias,
}

struct State {
    /// `None` once the file is closed.
    storage: Option<Arc<Storage>>,
    tiling: Arc<Tiling>,
    /// Rank 0's, on every process.
    hints: Hints,
    /// This process's own, in etypes.
    pointer: usize,
    atomic: bool,
    split: Option<Split>,
    error_handler: ErrorHandler,
}

static DEFAULT_ERROR_HANDLER: Lock<ErrorHandler> = Lock::new(ErrorHandler::Return);

impl File {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How it was opened.
    pub fn mode(&self) -> Mode {
        self.0.mode
    }

    /// The processes that opened it.
    pub fn group(&self) -> Group {
        self.0.comm.group()
    }

    /// Its length in bytes.
    pub fn size(&self) -> Result<usize> {
        self.storage()?.len()
    }

    /// Truncates or extends it. It is collective.
    pub fn set_size(&self, size: usize) -> Result<()> {
        self.change_size(size, Storage::resize)
    }

    /// Reserves disk space for its first `size` bytes, extending it if need be. It is collective.
    pub fn preallocate(&self, size: usize) -> Result<()> {
        self.change_size(size, Storage::preallocate)
    }

    /// Whether accesses that overlap take place one after the other.
    pub fn is_atomic(&self) -> bool {
        self.0.state.lock().atomic
    }

    /// See [`File::is_atomic`]. It is collective, and fails where the file system's locks would not
    /// keep the processes apart.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.agree_on("flag", Ok(atomic))?;
        if atomic && self.has_several_writers() {
            self.test_locks()?.map_err(|why| error!(Io, "atomic mode needs locks: {why}"))?;
        }
        self.0.state.lock().atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let info = self.0.state.lock().hints.to_info();
        info.set("filename", self.0.name.display());
        info
    }

    /// Changes hints. It is collective, and rank 0's count.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        let hints = self.safe_hints(self.combine(Ok(self.hints_with(info)), |first, _| first)?)?;
        self.0.state.lock().hints = hints;
        Ok(())
    }

    /// What the bindings do when a call on this file fails.
    pub fn error_handler(&self) -> ErrorHandler {
        self.0.state.lock().error_handler.clone()
    }

    /// See [`File::error_handler`].
    pub fn set_error_handler(&self, handler: ErrorHandler) -> Result<()> {
        handler.check_suits(Subject::File)?;
        self.0.state.lock().error_handler = handler;
        Ok(())
    }

    /// The handler of `MPI_FILE_NULL`, which new files inherit.
    pub fn default_error_handler() -> ErrorHandler {
        DEFAULT_ERROR_HANDLER.lock().clone()
    }

    /// See [`File::default_error_handler`].
    pub fn set_default_error_handler(handler: ErrorHandler) -> Result<()> {
        handler.check_suits(Subject::File)?;
        *DEFAULT_ERROR_HANDLER.lock() = handler;
        Ok(())
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.0.alias
    }

    /// Takes this process's part in a collective call whose arguments it has found to be bad, so
    /// that the others fail with it and do not wait for ever. Returns `error` at once.
    pub fn decline(&self, error: Error) -> Error {
        let (file, ticket, refusal) = (self.0.clone(), self.0.calls.ticket(), error.clone());
        let declined = future::spawn(async move {
            let agreed = async { Agreement::new(&file.comm).confirm(Err(refusal)).await };
            file.calls.run(ticket, agreed).await.map(|()| Status::default())
        });
        // The caller has the error already.
        let _ = declined.free();
        error
    }

    fn storage(&self) -> Result<Arc<Storage>> {
        self.0.state.lock().storage.clone().ok_or_else(|| self.closed())
    }

    fn closed(&self) -> Error {
        error!(File, "{:?} has been closed", self.path())
    }

    fn has_several_writers(&self) -> bool {
        self.mode().write && self.0.comm.size() > 1
    }

    /// Turns off the sieving of writes unless locks are known to make it safe. It is collective.
    fn safe_hints(&self, mut hints: Hints) -> Result<Hints> {
        if self.mode().write
            && hints.sieve(Direction::Write) == Choice::Enable
            && (self.0.has_untestable_locks || self.test_locks()?.is_err())
        {
            hints.forgo_sieving_writes();
        }
        Ok(hints)
    }

    fn tiling(&self) -> Arc<Tiling> {
        self.0.state.lock().tiling.clone()
    }

    fn hints_with(&self, info: &Info) -> Hints {
        self.0.state.lock().hints.with(info, self.0.candidates.len())
    }

    fn change_size(&self, size: usize, change: fn(&Storage, usize) -> Result<()>) -> Result<()> {
        self.check_allows(Direction::Write)?;
        self.check_seekable()?;
        self.agree_on("size", Ok(size))?;
        self.on_first_rank(|| change(&*self.storage()?, size))
    }

    /// Runs an agreement, after the collective calls that are under way.
    fn agree<T, F>(&self, agree: impl FnOnce(Agreement) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let Inner { comm, calls, .. } = &*self.0;
        block_on(calls.run(calls.ticket(), async { agree(Agreement::new(comm)).await }))
    }

    /// See [`Agreement::combine`].
    fn combine<T>(&self, mine: Result<T>, merge: impl Fn(T, T) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        self.agree(|agreement| agreement.combine(mine, merge))
    }

    /// See [`Agreement::confirm`].
    fn confirm(&self, mine: Result<()>) -> Result<()> {
        self.agree(|agreement| agreement.confirm(mine))
    }

    /// Agrees on a value that must be the same everywhere.
    fn agree_on<T>(&self, what: &str, mine: Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + PartialEq + Debug,
    {
        let mine = mine.map(|value| Uniform::new(self.0.comm.rank(), value));
        self.combine(mine, Uniform::merge)?.into_value(what)
    }

    fn on_first_rank(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.confirm(if self.0.comm.rank() == 0 { action() } else { Ok(()) })
    }

    fn check_allows(&self, direction: Direction) -> Result<()> {
        let (path, mode) = (self.path(), self.mode());
        match direction {
            Direction::Read if !mode.read => bail!(Access, "{path:?} was opened MPI_MODE_WRONLY"),
            Direction::Write if !mode.write => {
                bail!(ReadOnly, "{path:?} was opened MPI_MODE_RDONLY")
            }
            _ => Ok(()),
        }
    }

    fn check_seekable(&self) -> Result<()> {
        if self.mode().sequential {
            let (path, only) = (self.path(), "which allows only access at the shared pointer");
            bail!(UnsupportedOperation, "{path:?} was opened MPI_MODE_SEQUENTIAL, {only}");
        }
        Ok(())
    }

    fn check_no_split(&self) -> Result<()> {
        if self.0.state.lock().split.is_some() {
            bail!(Io, "a split collective is pending on {:?}; call its `_end` first", self.path());
        }
        Ok(())
    }
}
