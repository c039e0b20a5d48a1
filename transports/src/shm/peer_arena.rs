//! A neighbour's [`Arena`], which is mapped once a message needs it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};

use memmap2::{Advice, MmapRaw};
use nix::unistd::Pid;

use super::SegmentPath;
use super::arena::{Arena, SPAN, has_addresses_to_spare};

/// How a process tells its neighbours of its arena.
#[repr(C, align(128))]
pub(super) struct Notice {
    /// Zero while there is none.
    base: AtomicUsize,
    descriptor: AtomicI32,
    identity: [AtomicU64; 2],
}

impl Notice {
    pub fn publish(&self, arena: &Arena) {
        if self.base.load(Relaxed) == 0 {
            let SegmentPath { descriptor, identity, .. } = arena.path();
            self.descriptor.store(descriptor, Relaxed);
            self.identity.iter().zip(identity).for_each(|(place, it)| place.store(it, Relaxed));
            self.base.store(arena.base(), Release);
        }
    }
}

#[derive(Default)]
pub(super) struct PeerArena {
    /// As much as the file had when it was last too short.
    map: Option<MmapRaw>,
    is_refused: bool,
}

impl PeerArena {
    /// Where `len` bytes at the peer's `address` are in this process, until the next call.
    pub fn find(&mut self, notice: &Notice, pid: Pid, address: u64, len: usize) -> Option<*mut u8> {
        let base = notice.base.load(Acquire);
        let start = (address as usize).checked_sub(base).filter(|_| base != 0)?;
        let end = start.checked_add(len).filter(|&end| end <= SPAN && !self.is_refused)?;
        if self.map.as_ref().is_none_or(|map| map.len() < end) {
            self.map = map(notice, pid);
            self.is_refused = self.map.is_none();
        }
        Some(self.map.as_ref().filter(|map| end <= map.len())?.as_mut_ptr().wrapping_add(start))
    }
}

#[cold]
fn map(notice: &Notice, pid: Pid) -> Option<MmapRaw> {
    let path = SegmentPath {
        pid: pid.as_raw() as u32,
        descriptor: notice.descriptor.load(Relaxed),
        identity: notice.identity.each_ref().map(|it| it.load(Relaxed)),
    };
    let map = MmapRaw::map_raw(&path.open().filter(|_| has_addresses_to_spare())?).ok()?;
    _ = map.advise(Advice::DontDump);
    Some(map)
}
