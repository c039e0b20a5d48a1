//! Opening and deleting files.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use ferrule_base::{JobId, host_name};
use ferrule_engine::Lock;
use serde::{Deserialize, Serialize};

use super::filesystem::FileSystem;
use super::hints::{self, Hints};
use super::pointer::{CounterPlace, SharedPointer};
use super::storage::{self, Storage};
use super::striping::Layout;
use super::view::Tiling;
use super::{File, Inner, Mode, State, View, site_hints};
use crate::agreement::{self, Uniform};
use crate::comm::Comm;
use crate::error::{Class, Result};
use crate::info::Info;
use crate::runtime::engine;

/// ROMIO lets a name begin with its driver for the file system. All of these are POSIX to us.
const DRIVER_PREFIXES: [&str; 7] = ["ufs:", "nfs:", "lustre:", "gpfs:", "panfs:", "xfs:", "auto:"];

/// What a process tells all others when it has opened its descriptor.
#[derive(Serialize, Deserialize)]
struct Opened {
    host: String,
    job: JobId,
    file_system: FileSystem,
    /// It can count the shared pointer in rank 0's memory.
    has_memory: bool,
    /// Rank 0's is where the pointers start.
    pointer: usize,
}

impl File {
    /// Opens a file on all processes of `comm`. If one fails, all do.
    pub fn open(comm: &Comm, path: impl AsRef<Path>, mode: Mode, info: &Info) -> Result<Self> {
        comm.check_intra()?;
        let comm = comm.twin()?;
        engine().make_internal(comm.context());
        let path = without_driver(path.as_ref());

        let mine = mode.check().map(|()| Uniform::new(comm.rank(), mode));
        agreement::combine(&comm, mine, Uniform::merge)?.into_value("amode")?;

        // Rank 0 goes first, so that only one process creates the file.
        let info = &if comm.rank() == 0 { site_hints::under(info) } else { info.duplicate() };
        let permissions = hints::permissions(info);
        let first = (comm.rank() == 0)
            .then(|| Storage::open_with_layout(path, mode, permissions, Layout::hinted(info)));
        let (place, memory) = first.is_some().then(CounterPlace::propose).unzip();
        let opened = first.as_ref().and_then(|first| first.as_ref().err().cloned());
        let place = agreement::combine(&comm, opened.map_or(Ok(place), Err), Option::or)?;
        let place = place.expect("rank 0 proposes a place");

        let storage = first.unwrap_or_else(|| open_after_first(path, mode, permissions));
        let memory = memory.unwrap_or_else(|| place.open_memory());
        let mine = storage.as_ref().map_err(Clone::clone).and_then(|storage| {
            Ok(Opened {
                host: host_name().to_owned(),
                job: engine().id().job,
                file_system: storage.file_system(),
                has_memory: memory.is_some(),
                pointer: if mode.append && comm.rank() == 0 { storage.len()? } else { 0 },
            })
        });
        let all = agreement::gather(&comm, mine)?;
        let storage = storage?;

        let memory = memory.filter(|_| all.iter().all(|opened| opened.has_memory));
        let shared = SharedPointer::new(place, memory, storage.path());
        shared.set(0, all[0].pointer);
        let (candidates, hosts) = spread_over_hosts(all.iter().map(|opened| opened.host.as_str()));
        // Rank 0's hints will replace the others'.
        let striping = (comm.rank() == 0).then(|| storage.striping()).flatten();
        let lower_ranks = &all[..comm.rank() as usize];
        let file = Self(Arc::new(Inner {
            name_is_new: (mode.create && comm.rank() == 0).into(),
            leads_its_job: lower_ranks.iter().all(|opened| opened.job != engine().id().job),
            has_untestable_locks: hosts == 1
                && all.iter().any(|opened| opened.file_system != FileSystem::Local),
            comm,
            candidates,
            path: storage.path().to_owned(),
            name: path.to_owned(),
            mode,
            shared,
            state: Lock::new(State {
                storage: Some(Arc::new(storage)),
                tiling: Tiling::new(View::default(), mode.write)?,
                hints: Hints::new(hosts, striping),
                pointer: all[0].pointer,
                atomic: false,
                split: None,
                error_handler: Self::default_error_handler(),
            }),
            locks_hold: Default::default(),
            outstanding: Default::default(),
            calls: Default::default(),
            buffers: Default::default(),
            background: Default::default(),
            alias: Default::default(),
        }));
        if mode.write && hosts > 1 && all.iter().any(|it| it.file_system == FileSystem::Unknown) {
            // If it turns out that writes need locks, they then fail unless the locks hold.
            let _ = file.test_locks()?;
        }
        file.sync_at_finalize();
        // A process that has died may have finished this call, and used the shared pointer.
        let clean_up = |error: &crate::error::Error| {
            if error.is_loss() {
                file.0.shared.remove_file();
            }
        };
        file.set_info(info).inspect_err(clean_up)?;
        Ok(file)
    }

    /// Deletes a file. It is not collective.
    pub fn delete(path: impl AsRef<Path>) -> Result<()> {
        storage::delete(without_driver(path.as_ref()))
    }
}

/// Opens the file that rank 0 has opened. A folder that only looks the same from here, such as
/// `/tmp` on another node, must not get a second file.
fn open_after_first(path: &Path, mode: Mode, permissions: u32) -> Result<Storage> {
    Storage::open(path, Mode { create: false, ..mode }, 0).or_else(|error| {
        // The folder's time stamps may be too coarse to show the change, and so may leave a failed
        // lookup in the cache. A call to create goes to the server all the same.
        let is_on_network = || {
            let folder = std::path::absolute(path).ok()?.parent()?.to_owned();
            Some(!FileSystem::of_folder(&folder).is_coherent())
        };
        if mode.create && error.class() == Class::NoSuchFile && is_on_network() == Some(true) {
            return Storage::open(path, Mode { exclusive: false, ..mode }, permissions);
        }
        Err(error)
    })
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
