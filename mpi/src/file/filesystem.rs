//! What a file system caches on each node, and how to make it ask its server again.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use nix::sys::statfs::{Statfs, fstatfs, statfs};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use serde::{Deserialize, Serialize};

pub(super) const LUSTRE: u32 = 0x0bd0_0bd0;
pub(super) const GPFS: u32 = 0x4750_4653;

/// As many as Linux follows.
const MAX_SYMLINKS: usize = 40;

/// How one process sees a file. An NFS server sees as local what its clients see as NFS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum FileSystem {
    Local,
    /// It keeps the caches of all nodes coherent, but its locks may hold on one node only.
    Parallel,
    /// A client widens a write to whole pages of its cache, and so undoes what other clients wrote
    /// there. It also answers reads, sizes and lookups from its cache.
    Nfs,
    /// It may do all that NFS does, and may ignore `O_DIRECT`.
    Unknown,
}

impl FileSystem {
    pub fn of(file: impl AsFd) -> Self {
        fstatfs(file).map_or(Self::Unknown, Self::from)
    }

    pub fn of_folder(folder: &Path) -> Self {
        statfs(folder).map_or(Self::Unknown, Self::from)
    }

    /// Whether every process sees a write as soon as it has ended.
    pub fn is_coherent(self) -> bool {
        matches!(self, Self::Local | Self::Parallel)
    }
}

impl From<Statfs> for FileSystem {
    fn from(statfs: Statfs) -> Self {
        match statfs.filesystem_type().0 as u32 {
            0x0000_ef53 // ext2, ext3 and ext4
            | 0x5846_5342 // XFS
            | 0x9123_683e // Btrfs
            | 0x2fc1_2fc1 // ZFS
            | 0xf2f5_2010 // F2FS
            | 0xca45_1a4e // bcachefs
            | 0x3153_464a // JFS
            | 0x5265_4973 // ReiserFS
            | 0x0000_3434 // NILFS
            | 0x0000_4d44 // FAT
            | 0x2011_bab0 // exFAT
            | 0x7366_746e // NTFS
            | 0x0000_f15f // eCryptfs
            | 0x794c_7630 // OverlayFS
            | 0x7371_7368 // SquashFS
            | 0xe0f5_e1e2 // EROFS
            | 0x0000_9660 // ISO 9660
            | 0x0102_1994 // tmpfs
            | 0x8584_58f6 // ramfs
            | 0x9584_58f6 // hugetlbfs
            | 0x0000_9fa0 // proc
            => Self::Local,
            LUSTRE
            | GPFS
            | 0x00c3_6400 // CephFS
            | 0xaad7_aaea // PanFS
            | 0x0116_1970 // GFS2
            | 0x7461_636f // OCFS2
            => Self::Parallel,
            0x0000_6969 => Self::Nfs,
            _ => Self::Unknown,
        }
    }
}

/// The length that the server has, which also becomes this node's cached one.
pub(super) fn fetch_len(file: impl AsFd) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
    Ok(statx(file, "", flags, StatxFlags::SIZE | StatxFlags::CTIME)?.stx_size)
}

/// Makes this node forget the length and the pages that it has cached.
pub(super) fn drop_cache(file: impl AsFd) -> io::Result<()> {
    fetch_len(&file)?;
    Ok(posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?)
}

/// Makes this node notice what other nodes have created, deleted or renamed along `path`. An NFS
/// client trusts a cached lookup, even a failed one, until it sees that the folder has changed.
pub(super) fn refresh_lookups(path: &Path) {
    let target = |link: &Path| Some(link.parent()?.join(link.read_link().ok()?));
    let mut path = path.to_owned();
    for _ in 0..MAX_SYMLINKS {
        for folder in Vec::from_iter(path.ancestors().skip(1)).into_iter().rev() {
            // An empty path is the working folder. What fails here fails again for the caller.
            let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
            let _ = statx(CWD, folder, flags, StatxFlags::MTIME | StatxFlags::CTIME);
        }
        let Some(next) = target(&path) else { break };
        path = next;
    }
}
