//! The one segment that a window's ranks on a node map together: their controls, then their data.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use ferrule_engine::Segment;
use nix::sys::sysinfo::sysinfo;

use super::Site;
use super::control::Control;
use crate::comm::{Comm, tags};
use crate::error::Result;
use crate::runtime::engine;
use crate::{bail, error};

const PAGE: usize = 4096;

/// What one rank needs in an arena.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(super) struct Need {
    pub size: usize,
    /// Its data must follow the previous rank's with no gap.
    pub contiguous: bool,
}

pub(super) struct Arena {
    segment: Segment,
    /// By rank.
    offsets: BTreeMap<u32, Site<usize>>,
}

/// Where each member's part goes, and the length of it all.
fn lay_out(members: &[(u32, Need)]) -> Result<(BTreeMap<u32, Site<usize>>, usize)> {
    let contiguous = members.iter().any(|(_, need)| need.contiguous);
    let mut end = members.len() * size_of::<Control>();
    let mut offsets = BTreeMap::new();
    for (index, &(rank, Need { size, .. })) in members.iter().enumerate() {
        // A page lives on the NUMA node of whoever touches it first, so ranks should not share one.
        let alignment = if contiguous && index > 0 { 1 } else { PAGE };
        let data = end.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
        offsets.insert(rank, Site { data, control: index * size_of::<Control>() });
        end = data.saturating_add(size);
    }
    // The kernel would agree to any length, and kill the program when it touches too much.
    let memory = sysinfo().map_or(u64::MAX, |it| it.ram_total().saturating_add(it.swap_total()));
    if end as u64 > memory {
        bail!(NoMem, "the window needs {end} bytes on this node, which has only {memory}");
    }
    Ok((offsets, end))
}

fn identity(path: &str) -> Option<(u64, u64)> {
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Arena {
    /// An arena that no other rank has mapped yet.
    pub fn create(members: &[(u32, Need)]) -> Result<Self> {
        let (offsets, len) = lay_out(members)?;
        let refused = |cause| error!(NoMem, "cannot map {len} bytes for the window: {cause}");
        Ok(Self { segment: Segment::create(len).map_err(refused)?, offsets })
    }

    /// Collective over `members`, of which the first creates the arena. `None` if we cannot map it.
    pub fn share(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let (context, (leader, _)) = (comm.context(), members[0]);
        if comm.rank() != leader {
            let segment = engine().receive_segment(context, leader, tags::WINDOW)?;
            let (offsets, _) = lay_out(members)?;
            return Ok(segment.map(|segment| Self { segment, offsets }));
        }
        let arena = Self::create(members);
        let segment = arena.as_ref().ok().map(|arena| &arena.segment);
        for &(rank, _) in &members[1..] {
            engine().send_segment(context, rank, tags::WINDOW, segment)?;
        }
        arena.map(Some)
    }

    /// As [`Self::share`], for all of `comm`, where there is no link to pass a descriptor over.
    pub fn share_by_path(comm: &Comm, members: &[(u32, Need)]) -> Result<Option<Self>> {
        let ours = (comm.rank() == 0).then(|| Self::create(members));
        let descriptor = ours.iter().flatten().find_map(|arena| arena.segment.descriptor());
        let path =
            descriptor.map(|it| format!("/proc/{}/fd/{}", std::process::id(), it.as_raw_fd()));
        let place = path.map(|path| (identity(&path), path));
        let place = comm.broadcast_value(0, ours.is_some().then_some(place))?;
        if let Some(arena) = ours {
            return arena.map(Some);
        }
        let (offsets, _) = lay_out(members)?;
        // In another pid namespace the path may name some other file.
        let same =
            place.filter(|(expected, path)| expected.is_some() && identity(path) == *expected);
        let file =
            same.and_then(|(_, path)| File::options().read(true).write(true).open(path).ok());
        let segment = file.and_then(|file| Segment::map(file.into()).ok());
        Ok(segment.map(|segment| Self { segment, offsets }))
    }

    /// To be called once all members have mapped it, so that a window holds no descriptor.
    pub fn seal(&mut self) {
        self.segment.close_descriptor();
    }

    pub fn base(&self) -> *mut u8 {
        self.segment.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.segment.len()
    }

    /// Where a member's part lies, from the base.
    pub fn offsets(&self, rank: u32) -> Option<Site<usize>> {
        self.offsets.get(&rank).copied()
    }
}
