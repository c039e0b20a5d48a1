//! The shared file pointer.
//!
//! It is the sum of two numbers. Independent calls add to a *counter* in a small locked file, so
//! they need nothing from any other process. Collective calls change a *base*, of which every
//! process has a copy. They learn the counter from the processes that added to it, so a program
//! that uses only collective calls never creates that file.

use std::ffi::OsStr;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use ferrule_base::JobId;
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Mode;
use super::storage::{self, Storage};
use crate::error::Result;

/// Rank 0's proposal for where to count. Processes that can all see its memory file use that, which
/// needs no writable folder and leaves nothing behind; others use a hidden file beside the data.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CounterPlace {
    name: String,
    in_memory: Option<PathBuf>,
}

impl CounterPlace {
    /// The descriptor keeps the memory file alive.
    pub fn propose() -> (Self, Option<OwnedFd>) {
        let name = format!(".ferrule-pointer-{}", JobId::random());
        let memory = memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC).ok();
        let path = |fd: &OwnedFd| format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd());
        (Self { name, in_memory: memory.as_ref().map(|fd| path(fd).into()) }, memory)
    }

    /// On another node, or in another container, the same path is something else.
    pub fn sees_memory(&self) -> bool {
        let target = self.in_memory.as_ref().and_then(|path| fs::read_link(path).ok());
        let target = target.as_deref().map(Path::as_os_str).and_then(OsStr::to_str);
        target.is_some_and(|target| target.contains(&self.name))
    }
}

/// It counts etypes.
pub(super) struct SharedPointer {
    path: PathBuf,
    is_hidden_file: bool,
    _memory: Option<OwnedFd>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It wraps around when the pointer is behind the counter.
    base: usize,
    /// The counter after this process last added to it.
    counted: usize,
    counter: Option<Storage>,
}

impl SharedPointer {
    pub fn new(place: CounterPlace, memory: Option<OwnedFd>, all_see: bool, data: &Path) -> Self {
        let in_memory = place.in_memory.filter(|_| all_see);
        Self {
            is_hidden_file: in_memory.is_none(),
            path: in_memory.unwrap_or_else(|| data.with_file_name(place.name)),
            _memory: memory,
            state: Mutex::default(),
        }
    }

    /// Moves the pointer on, and returns where it was.
    pub fn advance(&self, etypes: usize) -> Result<usize> {
        let State { base, counted, counter } = &mut *self.state.lock();
        let counter = match counter {
            Some(counter) => counter,
            None => counter.insert(Storage::open(&self.path, Mode::READ_WRITE, 0o600)?),
        };
        let mut bytes = [0; size_of::<usize>()];
        counter.locked(0..bytes.len(), || {
            counter.read(0, &mut bytes)?;
            let before = usize::from_le_bytes(bytes);
            let after = before.saturating_add(etypes);
            counter.write(0, &after.to_le_bytes())?;
            *counted = after;
            Ok(base.wrapping_add(before))
        })
    }

    /// In a collective call, the counter is the greatest of these among the processes.
    pub fn counted(&self) -> usize {
        self.state.lock().counted
    }

    /// Where the pointer is, given the counter.
    pub fn get(&self, counter: usize) -> usize {
        self.state.lock().base.wrapping_add(counter)
    }

    /// Every process must do the same.
    pub fn set(&self, counter: usize, etypes: usize) {
        self.state.lock().base = etypes.wrapping_sub(counter);
    }

    /// For one process to call once all are done.
    pub fn remove(&self) {
        self.state.lock().counter = None;
        if self.is_hidden_file {
            // It exists only if some process has used it.
            let _ = storage::delete(&self.path);
        }
    }
}
