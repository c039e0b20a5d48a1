//! Sessions: a library's own use of MPI, independent of `MPI_Init` and of other sessions.

use std::sync::{Arc, Weak};

use ferrule_engine::{Lock, Members};

use crate::bail;
use crate::comm::{self, Comm};
use crate::errhandler::{ErrorHandler, Subject};
use crate::error::Result;
use crate::group::Group;
use crate::info::{Info, memory_kinds};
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
    communicators: Lock<Communicators>,
}

/// Those that stem from a session, whose sends it finishes when it ends.
#[derive(Default)]
struct Communicators {
    all: Vec<Weak<comm::Inner>>,
    /// The program has freed these, with operations under way whose requests it has also freed.
    freed: Vec<Comm>,
}

impl Session {
    /// The names of the process sets.
    pub const PROCESS_SETS: [&str; 2] = [WORLD, SELF];

    /// Starts the library if nothing else has, and waits for no other process. Any thread may use a session at any time.
    pub fn open() -> Result<Self> {
        runtime::open_session()?;
        Ok(Self(Arc::default()))
    }

    /// To be called once, when the session's communicators have finished their work. It waits for
    /// the operations whose requests were freed.
    pub fn finalize(&self) -> Result<()> {
        let synced = crate::file::sync_open_files(Some(self));
        let detached = self.0.send_buffer.detach();
        let Communicators { all, freed } = std::mem::take(&mut *self.0.communicators.lock());
        for comm in all.iter().filter_map(Weak::upgrade) {
            runtime::engine().finish_detached(Comm(comm).context());
        }
        drop(freed);
        runtime::close_session();
        synced.and(detached.map(drop))
    }

    pub(crate) fn add(&self, comm: &Comm) {
        let all = &mut self.0.communicators.lock().all;
        if all.len() == all.capacity() {
            all.retain(|comm| comm.strong_count() > 0);
            all.reserve(all.len());
        }
        all.push(Arc::downgrade(&comm.0));
    }

    /// Keeps a communicator that the program frees, for as long as it has operations under way.
    pub(crate) fn keep_if_sending(&self, comm: &Comm) {
        let mut freed = std::mem::take(&mut self.0.communicators.lock().freed);
        freed.push(comm.clone());
        freed.retain(|comm| runtime::engine().has_detached(comm.context()));
        self.0.communicators.lock().freed.append(&mut freed);
    }

    /// The hints in force.
    pub fn info(&self) -> Info {
        Info::from_iter([("thread_level", "MPI_THREAD_MULTIPLE"), memory_kinds()])
    }

    /// The processes of one of [`Self::PROCESS_SETS`].
    pub fn group(&self, name: &str) -> Result<Group> {
        let members = process_set(name)?;
        if members.len() > 1 {
            runtime::note_world_group();
        }
        Ok(Group::new(members.clone(), Some(self.clone())))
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
