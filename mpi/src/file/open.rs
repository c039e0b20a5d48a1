//! Opening, closing and deleting files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use ferrule_base::host_name;
use ferrule_engine::Lock;

use super::exchange::{agree, block_on};
use super::hints::{self, Hints};
use super::pointer::{CounterPlace, SharedPointer};
use super::storage::{self, Storage};
use super::view::Tiling;
use super::{File, Inner, Mode, State, View};
use crate::bail;
use crate::comm::Comm;
use crate::error::Result;
use crate::info::Info;

/// ROMIO lets a name begin with its driver for the file system. All of these are POSIX to us.
const DRIVER_PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:", "auto:"];

impl File {
    /// Opens a file on all processes of `comm`. If one fails, all do.
    pub fn open(comm: &Comm, path: impl AsRef<Path>, mode: Mode, info: &Info) -> Result<Self> {
        comm.check_intra()?;
        let comm = comm.twin()?;
        let path = without_driver(path.as_ref());

        let modes = block_on(agree(&comm, mode.check().map(|()| mode)))?;
        if let Some(rank) = modes.iter().position(|other| *other != modes[0]) {
            bail!(NotSame, "amode differs between ranks 0 and {rank}");
        }

        // Rank 0 goes first, so that only one process creates the file.
        let first = (comm.rank() == 0).then(|| Storage::open(path, mode, hints::permissions(info)));
        let (place, memory) = first.is_some().then(CounterPlace::propose).unzip();
        let opened = first.as_ref().and_then(|first| first.as_ref().err().cloned());
        let place = block_on(agree(&comm, opened.map_or(Ok(place), Err)))?.swap_remove(0);
        let place = place.expect("rank 0 proposes a place");

        let storage =
            first.unwrap_or_else(|| Storage::open(path, Mode { create: false, ..mode }, 0));
        let len = storage.as_ref().map_err(Clone::clone).and_then(Storage::len);
        let mine = len.map(|len| (host_name().to_owned(), place.sees_memory(), len));
        let all = block_on(agree(&comm, mine))?;
        let storage = Arc::new(storage?);

        let all_see = all.iter().all(|&(_, sees, _)| sees);
        let shared = SharedPointer::new(place, memory.flatten(), all_see, storage.path());
        let pointer = if mode.append { all[0].2 } else { 0 };
        shared.set(0, pointer);
        let (candidates, hosts) = spread_over_hosts(all.iter().map(|(host, ..)| host.as_str()));
        let state = State {
            tiling: Tiling::new(View::default(), mode.write)?,
            hints: Hints::new(hosts),
            pointer,
            atomic: false,
            closed: false,
            split: None,
            error_handler: Self::default_error_handler(),
        };
        let file = Self(Arc::new(Inner {
            name_is_new: (mode.create && comm.rank() == 0).into(),
            comm,
            candidates,
            storage,
            name: path.to_owned(),
            mode,
            shared,
            state: Lock::new(state),
            turns: Default::default(),
            room: Default::default(),
            background: Default::default(),
            alias: Default::default(),
        }));
        file.set_info(info).map(|()| file)
    }

    /// Closes the file on all processes. Afterwards any process that opens it sees all that was
    /// written, but only [`File::sync`] puts that on disk.
    pub fn close(&self) -> Result<()> {
        self.check_no_split()?;
        self.0.state.lock().closed = true;
        let Inner { comm, storage, mode, shared, .. } = &*self.0;
        let flushed = self.agree(storage.flush());
        if comm.rank() == 0 {
            shared.remove();
        }
        if mode.delete_on_close {
            self.on_first_rank(|| storage::delete(storage.path()))?;
        }
        flushed.map(drop)
    }

    /// Whether [`File::close`] has ended it, as it does even when it fails.
    pub fn is_closed(&self) -> bool {
        self.0.state.lock().closed
    }

    /// Deletes a file. It is not collective.
    pub fn delete(path: impl AsRef<Path>) -> Result<()> {
        storage::delete(without_driver(path.as_ref()))
    }
}

fn without_driver(path: &Path) -> &Path {
    let name = path.as_os_str().as_bytes();
    let rest = DRIVER_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix.as_bytes()));
    rest.map_or(path, |rest| OsStr::from_bytes(rest).as_ref())
}

/// The ranks, with the first of every host before the second of any, and the number of hosts.
fn spread_over_hosts<'a>(hosts: impl Iterator<Item = &'a str>) -> (Vec<u32>, usize) {
    let mut counts = HashMap::new();
    let place_on_host = |host| *counts.entry(host).and_modify(|count| *count += 1).or_insert(0);
    let mut ranks = Vec::from_iter(hosts.map(place_on_host).zip(0..));
    ranks.sort_unstable();
    (ranks.into_iter().map(|(_, rank)| rank).collect(), counts.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn aggregators_are_spread_over_the_hosts() {
        let hosts = ["a", "a", "a", "b", "c", "b"];
        assert_eq!(spread_over_hosts(hosts.into_iter()), (vec![0, 3, 4, 1, 5, 2], 3));
    }
}
