//! Allocations that neighbours can map, so that a window on them is as fast as an allocated one.
//!
//! They are ranges of one `memfd`, which a neighbour opens through `/proc`. No offset is used twice,
//! so a mapping that outlasts its allocation reaches nobody else's data.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_engine::node::{SegmentPath, page_size};
use ferrule_transports::Segment;
use memmap2::{MmapMut, MmapOptions, MmapRaw};
use nix::fcntl::{FallocateFlags, fallocate};
use serde::{Deserialize, Serialize};

/// In all. Shared pages are seldom huge ones, and `fork` has to copy them.
const MOST_BYTES: usize = 512 << 20;

/// Each is a mapping of whole pages. One that is shorter than a page gets room only among the first.
const MOST_ALLOCATIONS: usize = 1024;
const MOST_WITH_SHORT: usize = 64;

/// Freed allocations that are kept for others of their length, which then take no page faults.
const MOST_SPARES: usize = 8;
const MOST_SPARE_BYTES: usize = 32 << 20;

static ARENA: Mutex<Arena> = Mutex::new(Arena {
    file: None,
    end: 0,
    live: BTreeMap::new(),
    live_bytes: 0,
    spares: VecDeque::new(),
    is_in_child: false,
});

struct Arena {
    file: Option<File>,
    end: usize,
    /// By address.
    live: BTreeMap<usize, Pages>,
    live_bytes: usize,
    /// The latest come first.
    spares: VecDeque<Pages>,
    /// The file is the parent's then.
    is_in_child: bool,
}

struct Pages {
    map: MmapRaw,
    offset: usize,
}

/// Where a neighbour finds some bytes of an allocation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Location {
    path: SegmentPath,
    offset: usize,
}

impl Location {
    /// `None` unless the bytes lie within one shareable allocation.
    pub fn of(address: usize, len: usize) -> Option<Self> {
        let arena = arena();
        let (start, pages) = arena.live.range(..=address).next_back()?;
        let skipped = address - start;
        if skipped.checked_add(len)? > pages.map.len() {
            return None;
        }
        let path = SegmentPath::of(arena.file.as_ref()?.as_raw_fd())?;
        Some(Self { path, offset: pages.offset + skipped })
    }

    pub fn map(&self, len: usize) -> Option<MmapRaw> {
        MmapOptions::new().offset(self.offset as u64).len(len).map_raw(&self.path.open()?).ok()
    }
}

fn arena() -> MutexGuard<'static, Arena> {
    ARENA.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `len` bytes at the start of a page, or `None` where the heap has to serve.
pub fn allocate(len: usize) -> Option<NonNull<u8>> {
    let mut arena = arena();
    let most = if len < page_size() { MOST_WITH_SHORT } else { MOST_ALLOCATIONS };
    let len = len.checked_next_multiple_of(page_size())?;
    if arena.is_in_child || arena.live.len() >= most || len > MOST_BYTES - arena.live_bytes {
        return None;
    }
    let pages = match arena.spares.iter().position(|spare| spare.map.len() == len) {
        Some(index) => arena.spares.remove(index)?,
        None => arena.grow(len)?,
    };
    let base = NonNull::new(pages.map.as_mut_ptr())?;
    arena.live_bytes += len;
    arena.live.insert(base.addr().get(), pages);
    Some(base)
}

/// False if `base` is not from [`allocate`].
///
/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn free(base: NonNull<u8>) -> bool {
    let mut arena = arena();
    let Some(pages) = arena.live.remove(&base.addr().get()) else { return false };
    arena.live_bytes -= pages.map.len();
    if !arena.is_in_child {
        arena.keep(pages);
    }
    true
}

impl Arena {
    fn grow(&mut self, len: usize) -> Option<Pages> {
        let offset = self.end;
        let end = offset.checked_add(len).filter(|&end| end <= Segment::longest())?;
        if self.file.is_none() {
            self.file = Some(Segment::empty_file().ok()?);
            // SAFETY: the handlers are plain functions that do not unwind.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
        let file = self.file.as_ref()?;
        file.set_len(end as u64).ok()?;
        let map = MmapOptions::new().offset(offset as u64).len(len).map_raw(file).ok()?;
        self.end = end;
        Some(Pages { map, offset })
    }

    fn keep(&mut self, pages: Pages) {
        if pages.map.len() > MOST_SPARE_BYTES {
            return self.release(pages);
        }
        self.spares.push_front(pages);
        while (self.spares.len() > MOST_SPARES
            || self.spares.iter().map(|spare| spare.map.len()).sum::<usize>() > MOST_SPARE_BYTES)
            && let Some(oldest) = self.spares.pop_back()
        {
            self.release(oldest);
        }
    }

    fn release(&self, Pages { map, offset }: Pages) {
        let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let file = self.file.as_ref().expect("the pages are in it");
        _ = fallocate(file, hole, offset as i64, map.len() as i64);
    }

    fn copy(&self, pages: &Pages) -> Option<MmapMut> {
        let mut copy = MmapMut::map_anon(pages.map.len()).ok()?;
        self.file.as_ref()?.read_exact_at(&mut copy, pages.offset as u64).ok()?;
        Some(copy)
    }
}

/// A forked child must see the memory as it was, and neither process the other's later stores. So it
/// gets a private copy of each allocation.
struct Fork {
    arena: MutexGuard<'static, Arena>,
    copies: Vec<Option<MmapMut>>,
}

thread_local!(static FORK: Cell<Option<Fork>> = const { Cell::new(None) });

extern "C" fn before_fork() {
    let arena = arena();
    let shared = arena.live.values().filter(|_| !arena.is_in_child);
    let copies = shared.map(|pages| arena.copy(pages)).collect();
    _ = FORK.try_with(|fork| fork.set(Some(Fork { arena, copies })));
}

extern "C" fn in_parent() {
    _ = FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(Fork { mut arena, copies })) = FORK.try_with(Cell::take) else { return };
    for (Pages { map, .. }, copy) in arena.live.values().zip(copies) {
        let (place, len) = (map.as_mut_ptr().cast::<libc::c_void>(), map.len());
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: it replaces an allocation with its copy. Without one, a fault is better than a
        // store to the parent's memory.
        unsafe {
            match copy.map(std::mem::ManuallyDrop::new) {
                Some(mut copy) => {
                    _ = libc::mremap(copy.as_mut_ptr().cast(), len, len, flags, place)
                }
                None => _ = libc::mprotect(place, len, libc::PROT_NONE),
            }
        }
    }
    arena.spares.clear();
    (arena.file, arena.is_in_child) = (None, true);
}
