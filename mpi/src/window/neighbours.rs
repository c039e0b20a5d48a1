//! The neighbours' parts of a window from `MPI_Win_create`, where they are from `MPI_Alloc_mem`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapRaw;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::memory::Location;

/// In all windows. It is an eighth of the mappings that Linux allows a process by default.
const MOST_PARTS: usize = 8192;

static PARTS: AtomicUsize = AtomicUsize::new(0);

/// By rank, in ascending order.
#[derive(Default)]
pub(super) struct NeighbourParts(Vec<(u32, MmapRaw)>);

impl NeighbourParts {
    /// Maps all of them or none. A limited address space is left to the program.
    pub fn map<'a>(parts: impl Iterator<Item = (u32, &'a Location, usize)>) -> Option<Self> {
        getrlimit(Resource::RLIMIT_AS).ok().filter(|&(limit, _)| limit == RLIM_INFINITY)?;
        let mut mapped = Self::default();
        for (rank, location, len) in parts {
            mapped.0.push((rank, location.map(len)?));
            if PARTS.fetch_add(1, Relaxed) >= MOST_PARTS {
                return None;
            }
        }
        Some(mapped)
    }

    /// Its provenance is exposed.
    pub fn address(&self, rank: u32) -> Option<usize> {
        let index = self.0.binary_search_by_key(&rank, |&(rank, _)| rank).ok()?;
        Some(self.0[index].1.as_mut_ptr().expose_provenance())
    }
}

impl Drop for NeighbourParts {
    fn drop(&mut self) {
        PARTS.fetch_sub(self.0.len(), Relaxed);
    }
}
