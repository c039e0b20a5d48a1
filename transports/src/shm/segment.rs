//! Memory that neighbours can map.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use memmap2::{Advice, MmapRaw};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

/// A mapped `memfd`, zeroed at first. It has no name, so a killed job leaves nothing behind.
#[derive(Debug)]
pub struct Segment {
    map: MmapRaw,
    file: Option<File>,
}

impl Segment {
    /// The limit on the size of files holds for segments too. Passing it would raise `SIGXFSZ`.
    pub fn longest() -> usize {
        getrlimit(Resource::RLIMIT_FSIZE).map_or(usize::MAX, |(limit, _)| limit as usize)
    }

    /// The registration cache knows our own memory by this name.
    pub(super) fn empty_file() -> io::Result<File> {
        Ok(memfd_create(c"ferrule", MFdFlags::MFD_CLOEXEC)?.into())
    }

    pub fn create(len: usize) -> io::Result<Self> {
        if len > Self::longest() {
            let (limit, needed) = (Self::longest() >> 10, len.div_ceil(1 << 10));
            let advice = format!("`ulimit -f` is {limit} KiB, and this needs {needed}; raise it");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, advice));
        }
        let file = Self::empty_file()?;
        file.set_len(len as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file: Some(file) })
    }

    /// Maps a neighbour's segment, and keeps its descriptor.
    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        Ok(Self { map: MmapRaw::map_raw(&file)?, file: Some(file) })
    }

    /// As [`Self::open`], and closes the descriptor.
    pub fn map(descriptor: OwnedFd) -> io::Result<Self> {
        Ok(Self { file: None, ..Self::open(descriptor)? })
    }

    /// What a neighbour needs to map the segment, unless it has been closed.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.as_ref().map(File::as_fd)
    }

    /// Frees the descriptor once every neighbour has been sent it. The memory stays.
    pub fn close_descriptor(&mut self) {
        self.file = None;
    }

    /// Spares a range its page faults, if the kernel can (Linux 5.14).
    pub fn populate(&self, offset: usize, len: usize) {
        _ = self.map.advise_range(Advice::PopulateWrite, offset, len);
    }

    /// Aligned to a page.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.map.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// How to open a segment through `/proc`, where no link carries its descriptor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SegmentPath {
    pub(super) pid: u32,
    pub(super) descriptor: RawFd,
    /// The device and inode. In another pid namespace the path may name some other file.
    pub(super) identity: [u64; 2],
}

impl SegmentPath {
    /// It is valid while this process keeps the descriptor open.
    pub fn of(descriptor: BorrowedFd) -> Option<Self> {
        let unchecked =
            Self { pid: std::process::id(), descriptor: descriptor.as_raw_fd(), identity: [0; 2] };
        Some(Self { identity: unchecked.identity_found()?, ..unchecked })
    }

    pub fn open(&self) -> Option<File> {
        let open = || File::options().read(true).write(true).open(self.text()).ok();
        (self.identity_found()? == self.identity).then(open)?
    }

    fn text(&self) -> String {
        format!("/proc/{}/fd/{}", self.pid, self.descriptor)
    }

    fn identity_found(&self) -> Option<[u64; 2]> {
        std::fs::metadata(self.text()).ok().map(|file| [file.dev(), file.ino()])
    }
}
