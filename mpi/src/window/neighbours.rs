//! The neighbours' parts of a window from `MPI_Win_create`, where they are from `MPI_Alloc_mem`.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_transports::SegmentPath;
use ferrule_transports::arena::{Arena, has_addresses_to_spare};
use memmap2::{Advice, MmapOptions, MmapRaw};
use serde::{Deserialize, Serialize};

/// In all windows. It is an eighth of the mappings that Linux allows a process by default.
const MOST_PARTS: usize = 8192;

static PARTS: AtomicUsize = AtomicUsize::new(0);

/// Where a neighbour finds a part.
#[derive(Serialize, Deserialize)]
pub(super) struct Location {
    path: SegmentPath,
    offset: usize,
}

impl Location {
    /// `None` unless the bytes, of which there are some, are in the arena.
    pub fn of(address: usize, len: usize) -> Option<Self> {
        Arena::holding(address.checked_add(len - 1)?)?;
        Arena::holding(address).map(|(arena, offset)| Self { path: arena.path(), offset })
    }

    fn map(&self, len: usize) -> Option<MmapRaw> {
        let file = self.path.open()?;
        let map = MmapOptions::new().offset(self.offset as u64).len(len).map_raw(&file).ok()?;
        _ = map.advise(Advice::DontDump);
        Some(map)
    }
}

/// By rank, in ascending order.
#[derive(Default)]
pub(super) struct NeighbourParts(Vec<(u32, MmapRaw)>);

impl NeighbourParts {
    /// Maps all of them or none.
    pub fn map<'a>(parts: impl Iterator<Item = (u32, &'a Location, usize)>) -> Option<Self> {
        has_addresses_to_spare().then_some(())?;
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
