//! The shared file pointer.
//!
//! It is the sum of two numbers. Independent calls add to a *counter* in a small locked file, so
//! they need nothing from any other process. Collective calls change a *base*, of which every
//! process has a copy. They learn the counter from the processes that added to it, so a program
//! that uses only collective calls never creates that file.

use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use ferrule_base::{JobId, host_name};
use ferrule_engine::Error::PeerLost;
use nix::sys::memfd::{MFdFlags, memfd_create};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::locks::{self, Locking};
use super::storage::{self, Storage};
use super::{Direction, Mode};
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;
use crate::runtime::engine;

/// Where the counter is in its file. A byte for each rank follows, which is zero or a mark.
const COUNTER: Range<usize> = 0..size_of::<usize>();
/// The rank holds the probe of its number.
const ARRIVED: u8 = 1;
/// The rank has also found that it shares its locks with all others that count.
const ADMITTED: u8 = 2;

/// Rank 0's proposal for where to count. Processes that can all open its memory file use that, which
/// needs no writable folder and leaves nothing behind; others use a hidden file beside the data.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CounterPlace {
    name: String,
    in_memory: Option<PathBuf>,
}

impl CounterPlace {
    /// Also returns the memory file.
    pub fn propose() -> (Self, Option<Storage>) {
        let name = format!(".ferrule-pointer-{}", JobId::random());
        let memory = memfd_create(name.as_str(), MFdFlags::MFD_CLOEXEC).ok().and_then(|fd| {
            let path = format!("/proc/{}/fd/{}", std::process::id(), fd.as_raw_fd());
            Storage::new(fd.into(), path.into(), true).ok()
        });
        (Self { name, in_memory: memory.as_ref().map(|it| it.path().to_owned()) }, memory)
    }

    /// On another node, or in another container, the same path is something else. So it is once
    /// rank 0 has died, which is why this is not left until the first use.
    pub fn open_memory(&self) -> Option<Storage> {
        let path = self.in_memory.as_ref()?;
        let is_ours = fs::read_link(path).ok()?.to_str()?.contains(&self.name);
        let file = is_ours.then(|| OpenOptions::new().read(true).write(true).open(path))?.ok()?;
        Storage::new(file, path.clone(), true).ok()
    }
}

/// It counts etypes.
pub(super) struct SharedPointer {
    /// `None` if the counter is in memory.
    hidden_file: Option<PathBuf>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// It wraps around when the pointer is behind the counter.
    base: usize,
    /// The counter after this process last added to it.
    counted: usize,
    counter: Option<Storage>,
    /// This process has tried to create the hidden file.
    has_file: bool,
}

impl SharedPointer {
    /// All processes must have the `memory`, or none.
    pub fn new(place: CounterPlace, memory: Option<Storage>, data: &Path) -> Self {
        Self {
            hidden_file: memory.is_none().then(|| data.with_file_name(place.name)),
            state: Mutex::new(State { counter: memory, ..State::default() }),
        }
    }

    /// Moves the pointer on, and returns where it was.
    pub fn advance(&self, comm: &Comm, etypes: usize) -> Result<usize> {
        let State { base, counted, counter, has_file } = &mut *self.state.lock();
        let counter = match (counter, &self.hidden_file) {
            (Some(counter), _) => counter,
            (counter, Some(path)) => {
                *has_file = true;
                counter.insert(join_counter(path, comm)?)
            }
            (None, None) => bail!(File, "the file has been closed"),
        };
        let mut bytes = [0; COUNTER.end];
        counter.access(Direction::Write, COUNTER, Locking::Required, || {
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

    /// Whether this process may have created the hidden file.
    pub fn has_file(&self) -> bool {
        self.state.lock().has_file
    }

    /// For each process to call once all are done, since it gives up its probe.
    pub fn close(&self) {
        self.state.lock().counter = None;
    }

    /// For one process to call once all have closed.
    pub fn remove_file(&self) {
        if let Some(path) = &self.hidden_file {
            // It exists only if some process has used it.
            let _ = storage::delete(path);
        }
    }
}

/// Opens the hidden file, unless its locks would not keep this process from others that count.
///
/// The call is independent, so [`File::test_locks`](super::File::test_locks) cannot be used. Each
/// process holds a probe, leaves its mark, and then reads the marks. Of any two, at least one finds
/// the other's mark, and it fails if it does not see the other's probe too.
fn join_counter(path: &Path, comm: &Comm) -> Result<Storage> {
    engine().progress();
    let (loss, rank) = (engine().loss(comm.context()), comm.rank());
    // After a death, a close waits for nobody, so it may have removed a counter that was in use.
    let opened = Storage::open(path, Mode { create: loss.is_none(), ..Mode::READ_WRITE }, 0o600);
    let counter = opened.map_err(|error| loss.clone().map_or(error, Into::into))?;
    let is_dead = |other| {
        let job = comm.members().get(other).job;
        match crate::ulfm::is_on() {
            true => engine().loss_of(comm.context(), other).is_some(),
            false => {
                job != engine().id().job
                    && matches!(&loss, Some(PeerLost(lost)) if lost.peer.job == job)
            }
        }
    };
    counter.set_probe(rank, true)?;
    let mut marks = vec![0; comm.size() as usize];
    counter.access(Direction::Write, 0..COUNTER.end + marks.len(), Locking::Required, || {
        let leave = |mark| counter.write(COUNTER.end + rank as usize, &[mark]);
        leave(ARRIVED)?;
        counter.read(COUNTER.end, &mut marks)?;
        let marked = |mark| (0..).zip(&marks).filter(move |it| it.0 != rank && *it.1 == mark);
        let mut unseen = None;
        for (other, &mark) in marked(ADMITTED).chain(marked(ARRIVED)) {
            if !counter.sees_probe(other)? {
                unseen = if is_dead(other) { unseen } else { Some(other) };
            } else if mark == ADMITTED {
                // That one has compared itself with the rest.
                return leave(ADMITTED);
            }
        }
        let Some(other) = unseen else { return leave(ADMITTED) };
        if let Some(loss) = &loss {
            // That rank may have closed the file.
            return Err(loss.clone().into());
        }
        let (host, advice) = (host_name(), locks::ADVICE);
        bail!(
            Io,
            "rank {rank} on {host} cannot use the shared pointer: it does not see rank {other}'s \
             lock on {path:?}; unless that rank has died, {advice}"
        )
    })?;
    Ok(counter)
}
