//! Locks on ranges of a file, and the test of whether they hold between nodes.
//!
//! They belong to the open file description. So, unlike classic locks, they keep apart two opens in
//! one process, and survive when the program closes the file elsewhere. The kernel, or the file
//! server, releases those of a process that dies.

use std::fs;
use std::io;
use std::ops::Range;
use std::time::Duration;

use ferrule_base::{JobId, host_name};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

use super::File;
use super::filesystem::FileSystem;
use crate::error;
use crate::error::Result;

/// Locks on data end here. The bytes beyond are *probes*: one process locks such a byte so that
/// others can test whether they see the lock, and no access waits for it.
const FIRST_PROBE: usize = 1 << 62;
pub(super) const WHOLE_FILE: Range<usize> = 0..FIRST_PROBE;

/// The pauses between tries for a busy lock double from the first to the last.
const PAUSES: Range<Duration> = Duration::from_micros(100)..Duration::from_millis(20);

pub(super) const ADVICE: &str = "mount it with locks that hold between nodes \
    (NFS: without `nolock` or `local_lock`, and with rpc.statd running; Lustre: `-o flock`)";

/// Whether an access locks its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Locking {
    No,
    /// It goes on without the lock if the file system refuses.
    IfGranted,
    Required,
}

/// Waits for the lock.
pub(super) fn lock(
    file: &fs::File,
    file_system: FileSystem,
    range: &Range<usize>,
    exclusive: bool,
) -> io::Result<()> {
    let lock = describe(data(range), if exclusive { libc::F_WRLCK } else { libc::F_RDLCK });
    let mut pause = PAUSES.start;
    loop {
        // An NFS client that waits in the kernel may ask again only after 30 s.
        let waits = file_system != FileSystem::Nfs;
        let call = if waits { FcntlArg::F_OFD_SETLKW(&lock) } else { FcntlArg::F_OFD_SETLK(&lock) };
        match fcntl(file, call) {
            Err(Errno::EINTR) => {}
            Err(Errno::EAGAIN) => {
                std::thread::sleep(pause);
                pause = PAUSES.end.min(2 * pause);
            }
            result => return Ok(result.map(drop)?),
        }
    }
}

pub(super) fn unlock(file: &fs::File, range: &Range<usize>) -> io::Result<()> {
    set(file, data(range), libc::F_UNLCK)
}

/// Locks or unlocks a probe. The file must be writable.
pub(super) fn set_probe(file: &fs::File, number: u32, held: bool) -> io::Result<()> {
    set(file, probe(number), if held { libc::F_WRLCK } else { libc::F_UNLCK })
}

/// Whether this process sees that another holds a probe.
pub(super) fn sees_probe(file: &fs::File, number: u32) -> io::Result<bool> {
    let mut lock = describe(probe(number), libc::F_WRLCK);
    uninterrupted(|| fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

fn set(file: &fs::File, range: Range<usize>, kind: i32) -> io::Result<()> {
    let lock = describe(range, kind);
    uninterrupted(|| fcntl(file, FcntlArg::F_OFD_SETLK(&lock)))
}

fn uninterrupted(mut call: impl FnMut() -> nix::Result<i32>) -> io::Result<()> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return Ok(result.map(drop)?),
        }
    }
}

fn data(range: &Range<usize>) -> Range<usize> {
    range.start.min(FIRST_PROBE - 1)..range.end.min(FIRST_PROBE)
}

fn probe(number: u32) -> Range<usize> {
    let offset = FIRST_PROBE + number as usize;
    offset..offset + 1
}

fn describe(range: Range<usize>, kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: range.start as i64,
        l_len: range.len() as i64,
        l_pid: 0,
    }
}

impl File {
    /// Whether the locks of this writable file keep all its processes apart. It is collective.
    ///
    /// Mount options would not tell: FUSE has none for this, and each node may have its own.
    pub(super) fn test_locks(&self) -> Result<Result<()>> {
        if let Some(known) = self.0.locks_hold.get() {
            return Ok(known.clone());
        }
        let (storage, rank) = (self.storage()?, self.0.comm.rank());
        // Another open of the file may be testing at the same time.
        let [a, b, c, d, ..] = JobId::random().0;
        let probe = u32::from_le_bytes([a, b, c, d]);
        let held = if rank == 0 { storage.set_probe(probe, true) } else { Ok(()) };
        let sees = |probe| {
            let (path, host) = (self.path(), host_name());
            let unseen = || {
                error!(Io, "rank {rank} on {host} does not see rank 0's lock on {path:?}; {ADVICE}")
            };
            (rank == 0 || storage.sees_probe(probe)?).then_some(()).ok_or_else(unseen)
        };
        let seen = self
            .combine(Ok(held.clone().map(|()| probe)), |first, _| first)
            .and_then(|probe| self.combine(Ok(probe.and_then(sees)), Result::and));
        if rank == 0 && held.is_ok() {
            // If this fails, the probe is held until the file is closed, which harms nobody.
            let _ = storage.set_probe(probe, false);
        }
        let hold = seen?;
        if let Err(why) = &hold {
            storage.distrust_locks(why.clone());
        }
        Ok(self.0.locks_hold.get_or_init(|| hold).clone())
    }
}
