//! One process's descriptor of a POSIX file. Transfers are whole or fail, and errors name the path.
//!
//! Where caches are not coherent, data goes around them with `O_DIRECT`. Exactly the given bytes
//! then reach the server before a write ends, and no lock is needed. If the file system refuses
//! that, an access locks the whole file, drops the cache first, and flushes it afterwards.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};

use ferrule_base::host_name;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, OFlag, fallocate, fcntl};
use parking_lot::{Mutex, RwLock};

use super::filesystem::{FileSystem, drop_cache, fetch_len, refresh_lookups};
use super::locks::{self, Locking, WHOLE_FILE};
use super::mapped::Mapping;
use super::striping::{DELAY_LAYOUT, Layout, Striping};
use super::{Direction, Mode};
use crate::error::{Class, Error, Result};

/// Where space cannot be reserved, so many zeros are written at a time.
const ZEROS_BYTES: usize = 1 << 20;

pub(super) struct Storage {
    file: fs::File,
    path: PathBuf,
    file_system: FileSystem,
    readable: bool,
    /// Whether the descriptor has `O_DIRECT`. An access that relies on that holds this lock.
    direct: RwLock<bool>,
    /// A transfer has failed as one does where `O_DIRECT` needs aligned blocks.
    misaligned: AtomicBool,
    /// Held with a range lock, which does not keep out the threads that share this descriptor.
    locking: Mutex<()>,
    /// Why range locks are of no use, once that is known.
    no_locks: OnceLock<Error>,
    /// It has been changed through this descriptor since the last sync.
    dirty: AtomicBool,
    /// Taken out for the length of a write.
    mapping: Mutex<Option<Mapping>>,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode, permissions: u32) -> Result<Self> {
        Self::open_with_layout(path, mode, permissions, None)
    }

    /// A file that this creates on Lustre gets `layout`.
    pub fn open_with_layout(
        path: &Path,
        mode: Mode,
        permissions: u32,
        layout: Option<Layout>,
    ) -> Result<Self> {
        let layout = layout.filter(|_| mode.create);
        let flags = if layout.is_some() { DELAY_LAYOUT } else { 0 };
        let open = |readable| {
            let mut options = OpenOptions::new();
            options.read(readable).write(mode.write).mode(permissions).custom_flags(flags);
            options.create(mode.create).create_new(mode.create && mode.exclusive);
            // Opening a FIFO would wait for its other end.
            let file = match options.clone().custom_flags(flags | libc::O_NONBLOCK).open(path) {
                // A regular file has a lease, such as an NFS client's, which is being recalled.
                Err(error) if error.kind() == ErrorKind::WouldBlock => options.open(path),
                opened => opened,
            }?;
            layout.map_or(Ok(()), |layout| layout.apply(&file))?;
            Self::new(file, std::path::absolute(path)?, readable)
        };
        refresh_lookups(path);
        // Sieving reads even when the program only writes.
        let opened = open(true).or_else(|error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied if !mode.read => open(false),
            _ => Err(error),
        });
        opened.map_err(|error| failure("open", path, &error))
    }

    /// Takes over a descriptor that no other process uses.
    pub fn new(file: fs::File, path: PathBuf, readable: bool) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Err(Errno::EISDIR.into());
        }
        let file_system =
            if metadata.is_file() { FileSystem::of(&file) } else { FileSystem::Local };
        // Either call clears `O_NONBLOCK`, with which Lustre would fail transfers that must wait.
        let direct = !file_system.is_coherent() && set_flags(&file, OFlag::O_DIRECT).is_ok();
        if !direct {
            set_flags(&file, OFlag::empty())?;
        }
        Ok(Self {
            file,
            path,
            file_system,
            readable,
            direct: direct.into(),
            misaligned: false.into(),
            locking: Mutex::new(()),
            no_locks: OnceLock::new(),
            dirty: false.into(),
            mapping: Mutex::new(None),
        })
    }

    /// It is absolute, so it survives a change of the working directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file_system(&self) -> FileSystem {
        self.file_system
    }

    pub fn striping(&self) -> Option<Striping> {
        Striping::of(&self.file)
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Runs `transfers`, which reads or writes within `span`, so that it neither sees nor leaves
    /// stale data. It may be run again after a failure.
    pub fn access<T>(
        &self,
        direction: Direction,
        span: Range<usize>,
        locking: Locking,
        mut transfers: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if self.file_system.is_coherent() || span.is_empty() {
            return self.locked(direction, span, locking, transfers);
        }
        let drop_cache = || self.explain("refresh", drop_cache(&self.file));
        let direct = self.direct.read();
        if *direct {
            let result = match self.file_system {
                FileSystem::Nfs => self.locked(direction, span, locking, &mut transfers),
                _ => self.locked(direction, span, locking.max(Locking::IfGranted), || {
                    drop_cache().and_then(|()| transfers())
                }),
            };
            if result.is_ok() || !self.misaligned.load(Relaxed) {
                return result;
            }
            drop(direct);
            let mut direct = self.direct.write();
            self.explain("access", set_flags(&self.file, OFlag::empty()))?;
            *direct = false;
        }
        let writes = direction == Direction::Write;
        let locking = locking.max(if writes { Locking::Required } else { Locking::IfGranted });
        self.locked(direction, WHOLE_FILE, locking, || {
            let result = drop_cache().and_then(|()| transfers());
            let flushed =
                if writes { self.explain("write", self.file.sync_data()) } else { Ok(()) };
            result.and_then(|value| flushed.map(|()| value))
        })
    }

    /// For use within [`Self::access`]. Returns the bytes read, which are fewer than asked only at
    /// the end of the file.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], (offset + done) as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.failed_transfer("read", &error)),
            }
        }
        Ok(done)
    }

    /// For use within [`Self::access`].
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all_at(bytes, offset as u64);
        self.dirty.store(true, Release);
        written.map_err(|error| self.failed_transfer("write", &error))
    }

    /// Whether [`Self::write_runs`] is faster than a write for each.
    pub fn can_map(&self) -> bool {
        self.readable && self.file_system == FileSystem::Local
    }

    /// For use within [`Self::access`]. `bytes` fill `runs`, which ascend.
    pub fn write_runs(&self, runs: &[Range<usize>], mut bytes: &[u8]) -> Result<()> {
        let Some(last) = runs.last() else { return Ok(()) };
        // A mapping cannot make the file longer.
        self.write(last.start, &bytes[bytes.len() - last.len()..])?;
        let span = runs[0].start..last.end;
        let kept = self.mapping.lock().take().filter(|mapping| mapping.covers(&span));
        let mapping = kept.or_else(|| Mapping::around(&self.file, &span));
        let is_written = mapping.as_ref().and_then(|it| it.scatter(runs, bytes)).is_some();
        *self.mapping.lock() = mapping;
        self.dirty.store(true, Release);
        // Plain writes also tell what is wrong.
        runs.iter().filter(|_| !is_written).try_for_each(|run| {
            self.write(run.start, bytes.split_off(..run.len()).expect("they fill the runs"))
        })
    }

    pub fn len(&self) -> Result<usize> {
        let len = match self.file_system.is_coherent() {
            true => self.file.metadata().map(|metadata| metadata.len()),
            false => fetch_len(&self.file),
        };
        self.explain("measure", len.map(|len| len as usize))
    }

    pub fn resize(&self, len: usize) -> Result<()> {
        // An NFS client does nothing if the new length is the one that it has cached.
        self.len()?;
        self.explain("resize", self.file.set_len(len as u64))?;
        self.dirty.store(true, Release);
        Ok(())
    }

    pub fn preallocate(&self, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let reserve = |len| fallocate(&self.file, FallocateFlags::empty(), 0, len);
        match len.try_into().map_err(|_| Errno::EFBIG).and_then(reserve) {
            Err(Errno::EINTR) => return self.preallocate(len),
            // The C library would write single bytes, each a call to the server.
            Err(Errno::EOPNOTSUPP) => self.write_zeros(self.len()?..len)?,
            reserved => self.explain("preallocate", reserved.map_err(Into::into))?,
        }
        self.dirty.store(true, Release);
        Ok(())
    }

    fn write_zeros(&self, range: Range<usize>) -> Result<()> {
        let zeros = vec![0; range.len().min(ZEROS_BYTES)];
        self.access(Direction::Write, range.clone(), Locking::No, || {
            let write = |at: usize| self.write(at, &zeros[..zeros.len().min(range.end - at)]);
            range.clone().step_by(ZEROS_BYTES).try_for_each(write)
        })
    }

    pub fn is_dirty(&self) -> bool {
        self.dirty.load(Relaxed)
    }

    pub fn sync(&self) -> Result<()> {
        let was_dirty = self.dirty.swap(false, AcqRel);
        self.explain("sync", sync_if_possible(&self.file)).inspect_err(|_| {
            self.dirty.fetch_or(was_dirty, Relaxed);
        })
    }

    /// Some file systems report a full disk only now.
    pub fn close(self) -> Result<()> {
        drop(self.mapping);
        nix::unistd::close(self.file).map_err(|errno| failure("close", &self.path, &errno.into()))
    }

    /// See [`locks::set_probe`].
    pub fn set_probe(&self, number: u32, held: bool) -> Result<()> {
        locks::set_probe(&self.file, number, held).map_err(|error| self.refused_lock(&error))
    }

    /// See [`locks::sees_probe`].
    pub fn sees_probe(&self, number: u32) -> Result<bool> {
        locks::sees_probe(&self.file, number).map_err(|error| self.refused_lock(&error))
    }

    /// From now on, an access that requires a lock fails with this error.
    pub fn distrust_locks(&self, why: Error) {
        self.no_locks.get_or_init(|| why);
    }

    fn locked<T>(
        &self,
        direction: Direction,
        range: Range<usize>,
        locking: Locking,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if locking == Locking::No || range.is_empty() {
            return action();
        }
        let _turn = self.locking.lock();
        let granted = self.no_locks.get().cloned().map_or(Ok(()), Err).and_then(|()| {
            locks::lock(&self.file, self.file_system, &range, direction == Direction::Write)
                .map_err(|error| self.refused_lock(&error))
        });
        match granted {
            Ok(()) => {
                let result = action();
                let unlocked = self.explain("unlock", locks::unlock(&self.file, &range));
                result.and_then(|value| unlocked.map(|()| value))
            }
            Err(refusal) if locking == Locking::Required => Err(refusal),
            Err(refusal) => {
                self.distrust_locks(refusal);
                action()
            }
        }
    }

    #[cold]
    fn refused_lock(&self, error: &io::Error) -> Error {
        let failure = failure("lock", &self.path, error);
        Error::new(Class::Io, format_args!("{failure}; {}", locks::ADVICE))
    }

    #[cold]
    fn failed_transfer(&self, action: &str, error: &io::Error) -> Error {
        self.misaligned.fetch_or(error.kind() == ErrorKind::InvalidInput, Relaxed);
        failure(action, &self.path, error)
    }

    fn explain<T>(&self, action: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| failure(action, &self.path, &error))
    }
}

pub(super) fn delete(path: &Path) -> Result<()> {
    refresh_lookups(path);
    fs::remove_file(path).map_err(|error| failure("delete", path, &error))
}

/// Puts the name of a file on disk. Syncing a new file does not promise that.
pub(super) fn sync_name(path: &Path) -> Result<()> {
    // A folder that we may not read cannot be synced.
    let folder = path.parent().and_then(|folder| fs::File::open(folder).ok());
    let synced = folder.as_ref().map_or(Ok(()), sync_if_possible);
    synced.map_err(|error| failure("sync the folder of", path, &error))
}

fn set_flags(file: &fs::File, flags: OFlag) -> io::Result<()> {
    Ok(fcntl(file, FcntlArg::F_SETFL(flags)).map(drop)?)
}

/// Devices such as `/dev/null` have nothing to sync, and say so with `EINVAL`.
fn sync_if_possible(file: &fs::File) -> io::Result<()> {
    file.sync_all().or_else(|e| if e.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(e) })
}

#[cold]
fn failure(action: &str, path: &Path, error: &io::Error) -> Error {
    let (class, advice) = match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT) => (Class::NoSuchFile, ""),
        Some(Errno::EEXIST) => (Class::FileExists, "; without MPI_MODE_EXCL it would be opened"),
        Some(Errno::EACCES | Errno::EPERM) => (Class::Access, ""),
        Some(Errno::EROFS) => (Class::ReadOnly, ""),
        Some(Errno::ENOSPC) => (Class::NoSpace, ""),
        Some(Errno::EDQUOT) => (Class::Quota, ""),
        Some(Errno::EBUSY | Errno::ETXTBSY) => (Class::FileInUse, ""),
        Some(Errno::ENAMETOOLONG | Errno::ENOTDIR | Errno::EISDIR | Errno::ELOOP) => {
            (Class::BadFile, "")
        }
        Some(Errno::EMFILE) => (Class::Io, "; close some files, or raise `ulimit -n`"),
        Some(Errno::ESTALE) => (Class::Io, "; was it deleted on another node while it was open?"),
        _ => (Class::Io, ""),
    };
    let host = host_name();
    Error::new(class, format_args!("cannot {action} {path:?} on {host}: {error}{advice}"))
}
