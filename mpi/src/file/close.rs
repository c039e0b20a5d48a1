//! Syncing and closing files, and what is done for one that the program never closes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, Weak};

use ferrule_base::log;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::storage::{self, Storage};
use super::{File, Inner};
use crate::error::{Error, Result};
use crate::runtime;
use crate::session::Session;

/// Every file that is still open is among these.
static OPENED: Mutex<Vec<Weak<Inner>>> = Mutex::new(Vec::new());

/// What a process tells all others when it has closed its descriptor.
#[derive(Serialize, Deserialize)]
struct Closed {
    result: Result<()>,
    was_dirty: bool,
    has_counter_file: bool,
}

impl Closed {
    fn merge(self, other: Self) -> Self {
        Self {
            result: self.result.and(other.result),
            was_dirty: self.was_dirty || other.was_dirty,
            has_counter_file: self.has_counter_file || other.has_counter_file,
        }
    }
}

impl File {
    /// Returns once all that any process has written is on disk. It is collective. It also reports
    /// the failure of a nonblocking access whose request was freed.
    pub fn sync(&self) -> Result<()> {
        self.check_no_split()?;
        let storage = self.storage()?;
        let settled = self.0.outstanding.settle();
        self.confirm(settled.and(storage.sync().and_then(|()| self.sync_name())))
    }

    /// Closes the file on all processes, after a [`File::sync`] if it was written.
    ///
    /// It is refused while a split collective is pending. After any other failure, such as the
    /// death of a process, the file is closed all the same.
    pub fn close(&self) -> Result<()> {
        self.check_no_split()?;
        let Inner { shared, outstanding, background, state, .. } = &*self.0;
        let storage = state.lock().storage.take().ok_or_else(|| self.closed())?;
        let settled = outstanding.settle();
        background.stop();
        let was_dirty = self.0.needs_sync(&storage);
        let result = settled.and(self.0.close_storage(storage));
        let closed =
            self.finish_close(Closed { result, was_dirty, has_counter_file: shared.has_file() });
        let has_lost = closed.as_ref().is_err_and(Error::is_loss);
        if has_lost && shared.has_file() {
            // We may have created it anew, after our leader had removed it.
            shared.remove_file();
        }
        if has_lost && (self.0.leads_its_job || crate::ulfm::is_on()) {
            // Rank 0 may be among the dead, or may have done this already.
            let _ = self.remove_files();
        }
        closed
    }

    /// Whether [`File::close`] has ended it.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().storage.is_none()
    }

    /// Files are removed only when nobody has them open. NFS would rename one that is open on the
    /// same node, and fail the close on any other.
    fn finish_close(&self, mine: Closed) -> Result<()> {
        let all = self.combine(Ok(mine), Closed::merge);
        self.0.shared.close();
        let Closed { result, was_dirty, has_counter_file } = all?;
        if has_counter_file {
            self.confirm(Ok(()))?;
        }
        let syncs_name = self.mode().create && was_dirty;
        let mut ended = Ok(());
        if has_counter_file || syncs_name || self.mode().delete_on_close {
            ended = self.on_first_rank(|| {
                self.remove_files()?;
                if syncs_name { self.sync_name() } else { Ok(()) }
            });
        }
        result.and(ended)
    }

    fn remove_files(&self) -> Result<()> {
        self.0.shared.remove_file();
        if self.mode().delete_on_close { storage::delete(self.path()) } else { Ok(()) }
    }

    fn sync_name(&self) -> Result<()> {
        if self.0.name_is_new.load(Relaxed) {
            storage::sync_name(self.path())?;
            self.0.name_is_new.store(false, Relaxed);
        }
        Ok(())
    }

    /// Has the end of MPI, or of its session, sync this file if it is still open then.
    pub(super) fn sync_at_finalize(&self) {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| runtime::at_finalize(|| sync_open_files(None)));
        let mut opened = OPENED.lock();
        opened.retain(|file| file.strong_count() > 0);
        opened.push(Arc::downgrade(&self.0));
    }
}

/// Does for the open files of a session, or of the world model, what [`File::sync`] does locally.
pub(crate) fn sync_open_files(session: Option<&Session>) -> Result<()> {
    let identity = |session: Option<&Session>| session.map(|session| Arc::as_ptr(&session.0));
    let mut files = Vec::from_iter(OPENED.lock().iter().filter_map(Weak::upgrade).map(File));
    files.retain(|file| identity(file.0.comm.session()) == identity(session));
    let sync = |file: File| {
        let Ok(storage) = file.storage() else { return Ok(()) };
        let settled = file.0.outstanding.settle();
        settled.and(file.0.sync_if_needed(&storage))
    };
    Vec::from_iter(files.into_iter().map(sync)).into_iter().collect()
}

impl Inner {
    fn needs_sync(&self, storage: &Storage) -> bool {
        storage.is_dirty() && !self.mode.delete_on_close
    }

    fn sync_if_needed(&self, storage: &Storage) -> Result<()> {
        if self.needs_sync(storage) { storage.sync() } else { Ok(()) }
    }

    /// If another thread is still in an access, the descriptor is closed when that ends.
    fn close_storage(&self, storage: Arc<Storage>) -> Result<()> {
        let synced = self.sync_if_needed(&storage);
        synced.and(Arc::into_inner(storage).map_or(Ok(()), Storage::close))
    }
}

/// No access is under way, since each holds the file.
impl Drop for Inner {
    fn drop(&mut self) {
        let Some(storage) = self.state.get_mut().storage.take() else { return };
        match self.outstanding.take_failure().and(self.close_storage(storage)) {
            Ok(()) => {}
            Err(error) if runtime::check_world_model().is_ok() => {
                runtime::at_finalize(|| Err(error))
            }
            Err(error) => log::tell(error),
        }
    }
}
