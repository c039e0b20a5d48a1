//! The one segment that a window's ranks on a node map together.
//!
//! It holds a table of claims for each of them, then their controls, then their data. A table has
//! room for every rank of the window, but its pages exist only where one has taken a lock.

use std::collections::BTreeMap;
use std::fs::File;
use std::num::NonZero;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::{NonNull, with_exposed_provenance, with_exposed_provenance_mut};

use ferrule_engine::Segment;
use nix::sys::mman::{MRemapFlags, MapFlags, ProtFlags, mmap_anonymous, mremap, munmap};
use nix::sys::sysinfo::sysinfo;

use super::Site;
use super::control::{Claim, Control};
use crate::comm::{Comm, tags};
use crate::error::Result;
use crate::runtime::engine;
use crate::{bail, error};

/// What one rank needs in an arena.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Need {
    pub size: usize,
    /// A power of two.
    pub alignment: usize,
    /// Its data must follow the previous rank's with no gap.
    pub contiguous: bool,
}

pub(super) struct Arena {
    segment: Segment,
    /// The address of the mapping that is used: the segment's own, or one in `_reservation`.
    base: usize,
    _reservation: Option<Reservation>,
    layout: Layout,
}

struct Layout {
    /// The length of a table of claims.
    origins: usize,
    /// The offsets of the controls.
    controls: Range<usize>,
    /// By rank.
    offsets: BTreeMap<u32, Site>,
    len: usize,
    /// What the base must be a multiple of.
    alignment: usize,
}

fn page_size() -> usize {
    // SAFETY: it only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

impl Layout {
    fn new(comm: &Comm, members: &[(u32, Need)]) -> Result<Self> {
        let (page, origins, needs) =
            (page_size(), comm.size() as usize, members.iter().map(|it| it.1));
        // The kernel would agree to any length, and kill the program when it touches too much.
        let bytes = needs.clone().fold(0, |sum, need| need.size.saturating_add(sum));
        let memory =
            sysinfo().map_or(u64::MAX, |it| it.ram_total().saturating_add(it.swap_total()));
        if bytes as u64 > memory {
            bail!(NoMem, "the window needs {bytes} bytes on this node, which has only {memory}");
        }
        let contiguous = needs.clone().any(|need| need.contiguous);
        let strictest = needs.fold(page, |strictest, need| need.alignment.max(strictest));
        let first =
            (members.len() * origins * size_of::<Claim>()).next_multiple_of(size_of::<Control>());
        let controls = first..first + members.len() * size_of::<Control>();
        let (mut len, mut offsets) = (controls.end, BTreeMap::new());
        for (index, &(rank, need)) in members.iter().enumerate() {
            let alignment = match (contiguous, index) {
                (true, 0) => strictest,
                (true, _) => 1,
                // A page lives on the NUMA node of whoever touches it first, so none is shared.
                (false, _) => need.alignment.max(page),
            };
            let data = len.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
            offsets.insert(rank, Site { data, control: first + index * size_of::<Control>() });
            len = data.saturating_add(need.size);
        }
        Ok(Self { origins, controls, offsets, len, alignment: strictest })
    }
}

/// A range of addresses that is unmapped when this is dropped.
struct Reservation(Range<usize>);

impl Reservation {
    /// Maps `segment` once more, at a multiple of `alignment`, which is returned too.
    fn map_aligned(segment: &Segment, alignment: usize) -> nix::Result<(Self, usize)> {
        let len = NonZero::new(segment.len().saturating_add(alignment)).expect("it is a sum");
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: the kernel picks addresses that are not in use.
        let start = unsafe { mmap_anonymous(None, len, ProtFlags::PROT_NONE, flags) }?;
        let start = start.as_ptr().expose_provenance();
        let (reservation, base) =
            (Self(start..start + len.get()), start.next_multiple_of(alignment));
        let from = NonNull::new(segment.as_ptr().cast()).expect("it is mapped");
        let to = NonNull::new(with_exposed_provenance_mut(base));
        let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
        // SAFETY: an old length of zero leaves the old mapping alone, and the new one replaces
        // only pages of the reservation.
        unsafe { mremap(from, 0, segment.len(), flags, to) }?;
        Ok((reservation, base))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let start = NonNull::new(with_exposed_provenance_mut(self.0.start)).expect("it is mapped");
        // SAFETY: the range is ours, and the arena that used it is being dropped.
        _ = unsafe { munmap(start, self.0.len()) };
    }
}

fn identity(path: &str) -> Option<(u64, u64)> {
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Arena {
    fn new(segment: Segment, layout: Layout) -> Result<Self> {
        let (base, alignment) = (segment.as_ptr().expose_provenance(), layout.alignment);
        if base.is_multiple_of(alignment) {
            return Ok(Self { segment, base, _reservation: None, layout });
        }
        let refused =
            |cause| error!(NoMem, "cannot align the window to {alignment} bytes: {cause}");
        let (reservation, base) = Reservation::map_aligned(&segment, alignment).map_err(refused)?;
        Ok(Self { segment, base, _reservation: Some(reservation), layout })
    }

    /// An arena that no other rank has mapped yet.
    pub fn create(comm: &Comm, members: &[(u32, Need)]) -> Result<Self> {
        let layout @ Layout { len, .. } = Layout::new(comm, members)?;
        let refused = |cause| error!(NoMem, "cannot map {len} bytes for the window: {cause}");
        Self::new(Segment::create(len).map_err(refused)?, layout)
    }

    /// Collective over `members`, of which the first creates the arena. `None` if we cannot map it.
    pub fn share(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let (context, (leader, _)) = (comm.context(), members[0]);
        if comm.rank() != leader {
            let segment = engine().receive_segment(context, leader, tags::WINDOW)?;
            let layout = Layout::new(comm, members)?;
            return segment.map(|segment| Self::new(segment, layout)).transpose();
        }
        let arena = Self::create(comm, members);
        let segment = arena.as_ref().ok().map(|arena| &arena.segment);
        for &(rank, _) in &members[1..] {
            engine().send_segment(context, rank, tags::WINDOW, segment)?;
        }
        arena.map(Some)
    }

    /// As [`Self::share`], for all of `comm`, where there is no link to pass a descriptor over.
    pub fn share_by_path(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let ours = (comm.rank() == 0).then(|| Self::create(comm, members));
        let descriptor = ours.iter().flatten().find_map(|arena| arena.segment.descriptor());
        let path =
            descriptor.map(|it| format!("/proc/{}/fd/{}", std::process::id(), it.as_raw_fd()));
        let place = path.map(|path| (identity(&path), path));
        let place = comm.broadcast_value(0, ours.is_some().then_some(place))?;
        if let Some(arena) = ours {
            return arena.map(Some);
        }
        let layout = Layout::new(comm, members)?;
        // In another pid namespace the path may name some other file.
        let same =
            place.filter(|(expected, path)| expected.is_some() && identity(path) == *expected);
        let file =
            same.and_then(|(_, path)| File::options().read(true).write(true).open(path).ok());
        let segment = file.and_then(|file| Segment::map(file.into()).ok());
        segment.map(|segment| Self::new(segment, layout)).transpose()
    }

    /// To be called once all members have mapped it, so that a window holds no descriptor.
    pub fn seal(&mut self) {
        self.segment.close_descriptor();
    }

    /// The addresses of a member's part.
    pub fn site(&self, rank: u32) -> Option<Site> {
        let Site { data, control } = self.layout.offsets.get(&rank)?;
        Some(Site { data: self.base + data, control: self.base + control })
    }

    /// The table that goes with one of the arena's controls.
    #[inline]
    pub fn claims(&self, control: &Control) -> &[Claim] {
        let Layout { origins, ref controls, .. } = self.layout;
        let offset = std::ptr::from_ref(control).addr() - self.base;
        assert!(controls.contains(&offset));
        let index = (offset - controls.start) / size_of::<Control>();
        let tables = with_exposed_provenance::<Claim>(self.base);
        // SAFETY: the segment begins with a table for each control, and a claim consists of atomics.
        unsafe { std::slice::from_raw_parts(tables.add(index * origins), origins) }
    }
}
