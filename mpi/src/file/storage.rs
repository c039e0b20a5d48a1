//! One process's descriptor of a POSIX file. Transfers are whole or fail, and errors name the path.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl, posix_fallocate};
use parking_lot::Mutex;

use super::Mode;
use crate::error::{Class, Error, Result};

pub(super) struct Storage {
    file: fs::File,
    path: PathBuf,
    readable: bool,
    writable: bool,
    /// Held with a range lock, which does not keep out the threads that share this descriptor.
    locking: Mutex<()>,
}

impl Storage {
    pub fn open(path: &Path, mode: Mode, permissions: u32) -> Result<Self> {
        let open = |readable| {
            let file = OpenOptions::new()
                .read(readable)
                .write(mode.write)
                .create(mode.create)
                .create_new(mode.create && mode.exclusive)
                .mode(permissions)
                // Opening a FIFO would wait for its other end. Regular files ignore this.
                .custom_flags(libc::O_NONBLOCK)
                .open(path)?;
            if file.metadata()?.is_dir() {
                return Err(Errno::EISDIR.into());
            }
            let (path, writable) = (std::path::absolute(path)?, mode.write);
            Ok(Self { file, path, readable, writable, locking: Mutex::new(()) })
        };
        // Sieving reads even when the program only writes.
        let opened = open(true).or_else(|error: io::Error| match error.kind() {
            ErrorKind::PermissionDenied if !mode.read => open(false),
            _ => Err(error),
        });
        opened.map_err(|error| failure("open", path, &error))
    }

    /// It is absolute, so it survives a change of the working directory.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Returns the bytes read, which are fewer than asked only at the end of the file.
    pub fn read(&self, offset: usize, out: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < out.len() {
            match self.file.read_at(&mut out[done..], (offset + done) as u64) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return self.explain("read", Err(error)),
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.explain("write", self.file.write_all_at(bytes, offset as u64))
    }

    pub fn len(&self) -> Result<usize> {
        self.explain("measure", self.file.metadata().map(|metadata| metadata.len() as usize))
    }

    pub fn resize(&self, len: usize) -> Result<()> {
        self.explain("resize", self.file.set_len(len as u64))
    }

    pub fn preallocate(&self, len: usize) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        let len = len.try_into().map_err(|_| Errno::EFBIG);
        let result = len.and_then(|len| posix_fallocate(&self.file, 0, len));
        self.explain("preallocate", result.map_err(Into::into))
    }

    pub fn sync(&self) -> Result<()> {
        self.explain("sync", sync_if_possible(&self.file))
    }

    /// Puts the file's name on disk. Syncing a new file does not promise that.
    pub fn sync_name(&self) -> Result<()> {
        // A folder that we may not read cannot be synced.
        let folder = self.path.parent().and_then(|folder| fs::File::open(folder).ok());
        self.explain("sync the folder of", folder.as_ref().map_or(Ok(()), sync_if_possible))
    }

    /// Network file systems send their data, and report a full disk, whenever a descriptor closes.
    pub fn flush(&self) -> Result<()> {
        let closed = self.file.try_clone().and_then(|copy| Ok(nix::unistd::close(copy)?));
        self.explain("close", closed)
    }

    /// Runs `action` while no other locking process writes `range`. If this process may write, none
    /// reads it either.
    pub fn locked<T>(&self, range: Range<usize>, action: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.locking.lock();
        self.set_lock(&range, if self.writable { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let result = action();
        self.set_lock(&range, libc::F_UNLCK).and(result)
    }

    fn set_lock(&self, range: &Range<usize>, kind: i32) -> Result<()> {
        let lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: range.start as i64,
            l_len: range.len() as i64,
            l_pid: 0,
        };
        loop {
            // Unlike a classic lock, this one survives when the program closes the file elsewhere.
            match fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&lock)) {
                Err(Errno::EINTR) => {}
                result => return self.explain("lock", result.map(drop).map_err(Into::into)),
            }
        }
    }

    fn explain<T>(&self, action: &str, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| failure(action, &self.path, &error))
    }
}

pub(super) fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|error| failure("delete", path, &error))
}

/// Devices such as `/dev/null` have nothing to sync, and say so with `EINVAL`.
fn sync_if_possible(file: &fs::File) -> io::Result<()> {
    file.sync_all().or_else(|e| if e.kind() == ErrorKind::InvalidInput { Ok(()) } else { Err(e) })
}

#[cold]
pub(super) fn failure(action: &str, path: &Path, error: &io::Error) -> Error {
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
        Some(Errno::ENOLCK | Errno::ENOSYS) => {
            (Class::Io, "; mount the file system with locks (on Lustre, `-o flock`)")
        }
        _ => (Class::Io, ""),
    };
    Error::new(class, format_args!("cannot {action} {path:?}: {error}{advice}"))
}
