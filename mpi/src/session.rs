//! Sessions: a library's own use of MPI, independent of `MPI_Init` and of other sessions.

use std::sync::Arc;

use ferrule_engine::{Lock, Members};

use crate::bail;
use crate::errhandler::{ErrorHandler, Subject};
use crate::error::Result;
use crate::group::Group;
use crate::info::{Info, MEMORY_KINDS};
use crate::object::Alias;
use crate::p2p::SendBuffer;
use crate::runtime;

const WORLD: &str = "mpi://WORLD";
const SELF: &str = "mpi://SELF";

/// An open session. Clones are the same session.
#[derive(Clone)]
pub struct Session(pub(crate) Arc<Inner>);

#[derive(Default)]
pub(crate) struct Inner {
    error_handler: Lock<ErrorHandler>,
    alias: Alias,
    pub(crate) send_buffer: SendBuffer,
}

impl Session {
    /// The names of the process sets.
    pub const PROCESS_SETS: [&str; 2] = [WORLD, SELF];

    /// Starts the library if nothing else has. Any thread may use a session at any time.
    pub fn open() -> Result<Self> {
        runtime::open_session()?;
        Ok(Self(Arc::default()))
    }

    /// To be called once, when the session's communicators have finished their work.
    pub fn finalize(&self) -> Result<()> {
        let detached = self.0.send_buffer.detach();
        runtime::close_session();
        detached.map(drop)
    }

    /// The hints in force.
    pub fn info(&self) -> Info {
        Info::from_iter([("thread_level", "MPI_THREAD_MULTIPLE"), MEMORY_KINDS])
    }

    /// The processes of one of [`Self::PROCESS_SETS`].
    pub fn group(&self, name: &str) -> Result<Group> {
        Ok(Group::new(process_set(name)?.clone(), Some(self.clone())))
    }

    /// What is known of a process set: its `mpi_size`.
    pub fn process_set_info(&self, name: &str) -> Result<Info> {
        Ok(Info::from_iter([("mpi_size", process_set(name)?.len())]))
    }

    /// What the bindings do when a call on this session fails.
    pub fn error_handler(&self) -> ErrorHandler {
        self.0.error_handler.lock().clone()
    }

    /// Fails for a handler of another kind of object.
    pub fn set_error_handler(&self, handler: ErrorHandler) -> Result<()> {
        handler.check_suits(Subject::Session)?;
        *self.0.error_handler.lock() = handler;
        Ok(())
    }

    /// What the bindings know it by.
    pub fn alias(&self) -> &Alias {
        &self.0.alias
    }
}

pub(crate) fn process_set(name: &str) -> Result<&'static Members> {
    match name.trim() {
        name if name.eq_ignore_ascii_case(WORLD) => Ok(runtime::world().members()),
        name if name.eq_ignore_ascii_case(SELF) => Ok(runtime::this().members()),
        _ => bail!(Arg, "pset_name is {name:?}, but the process sets are {WORLD} and {SELF}"),
    }
}
