//! Memory for the program that neighbours can map. They then reach it by loads and stores, where the
//! heap needs the kernel or a second copy.
//!
//! It is one `memfd` at one address, so a neighbour finds any allocation by its address alone. The
//! file is only as long as the allocations have reached.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use memmap2::{MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use super::{Segment, SegmentPath};

/// Shared pages are seldom huge ones, and `fork` has to copy them.
pub(super) const SPAN: usize = 512 << 20;

/// Each takes whole pages. One that is shorter than a page gets room only among the first.
const MOST_ALLOCATIONS: usize = 1024;
const MOST_WITH_SHORT: usize = 64;

/// Freed allocations that are kept for others of their length, which then take no page faults.
const MOST_SPARES: usize = 8;
const MOST_SPARE_BYTES: usize = 32 << 20;

static ARENA: OnceLock<Option<Arena>> = OnceLock::new();

pub struct Arena {
    file: File,
    map: MmapRaw,
    path: SegmentPath,
    blocks: Mutex<Blocks>,
}

/// Ranges of the file.
#[derive(Default)]
struct Blocks {
    file_len: usize,
    /// From start to end, with the spares.
    taken: BTreeMap<usize, usize>,
    /// The latest come first.
    spares: VecDeque<Range<usize>>,
    /// The file is the parent's then, and the mapping a private copy.
    is_in_child: bool,
}

/// A limited address space is left to the program.
pub fn has_addresses_to_spare() -> bool {
    getrlimit(Resource::RLIMIT_AS).is_ok_and(|(limit, _)| limit == RLIM_INFINITY)
}

impl Arena {
    /// The first call makes it, if that is possible.
    pub fn get() -> Option<&'static Self> {
        ARENA.get_or_init(Self::new).as_ref()
    }

    fn new() -> Option<Self> {
        let file = has_addresses_to_spare().then(Segment::empty_file)?.ok()?;
        let map = MmapOptions::new().len(SPAN).map_raw(&file).ok()?;
        let path = SegmentPath::of(file.as_fd())?;
        // SAFETY: the handlers are plain functions that do not unwind.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        Some(Self { file, map, path, blocks: Mutex::default() })
    }

    /// The arena that has `address`, and the offset in it.
    #[inline]
    pub fn holding(address: usize) -> Option<(&'static Self, usize)> {
        let arena = ARENA.get()?.as_ref()?;
        Some((arena, address.checked_sub(arena.base()).filter(|&offset| offset < SPAN)?))
    }

    pub fn path(&self) -> SegmentPath {
        self.path
    }

    #[inline]
    pub(super) fn base(&self) -> usize {
        self.map.as_ptr().addr()
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `len` bytes at the start of a page of `page` bytes, or `None` where the heap has to serve.
    pub fn allocate(&self, len: usize, page: usize) -> Option<NonNull<u8>> {
        let mut blocks = self.blocks();
        let most = if len < page { MOST_WITH_SHORT } else { MOST_ALLOCATIONS };
        if blocks.is_in_child || blocks.taken.len() >= most {
            return None;
        }
        let len = len.checked_next_multiple_of(page)?;
        let start = match blocks.spares.iter().position(|spare| spare.len() == len) {
            Some(index) => blocks.spares.remove(index)?.start,
            None => blocks.take(len, &self.file)?,
        };
        NonNull::new(self.map.as_mut_ptr().wrapping_add(start))
    }

    /// False unless an allocation starts at `offset`.
    ///
    /// # Safety
    /// Nothing may use the allocation afterwards.
    pub unsafe fn free(&self, offset: usize) -> bool {
        let mut blocks = self.blocks();
        let Some(freed) = blocks.live_at(offset) else { return false };
        match freed.len() > MOST_SPARE_BYTES {
            true => blocks.spares.push_back(freed),
            false => blocks.spares.push_front(freed),
        }
        while (blocks.spares.len() > MOST_SPARES
            || blocks.spares.iter().map(Range::len).sum::<usize>() > MOST_SPARE_BYTES)
            && let Some(oldest) = blocks.spares.pop_back()
        {
            blocks.taken.remove(&oldest.start);
            // SAFETY: it is free. Unlike `fallocate`, this tells the registration cache.
            _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::Remove, oldest.start, oldest.len())
            };
        }
        true
    }

    fn copy(&self, blocks: &Blocks) -> Option<MmapMut> {
        let mut copy = MmapMut::map_anon(blocks.file_len).ok()?;
        for live in blocks.taken.keys().filter_map(|&start| blocks.live_at(start)) {
            self.file.read_exact_at(&mut copy[live.clone()], live.start as u64).ok()?;
        }
        Some(copy)
    }
}

impl Blocks {
    fn live_at(&self, start: usize) -> Option<Range<usize>> {
        Some(start..*self.taken.get(&start)?).filter(|block| !self.spares.contains(block))
    }

    /// The first gap that is long enough.
    fn take(&mut self, len: usize, file: &File) -> Option<usize> {
        let starts = [&0].into_iter().chain(self.taken.values());
        let ends = self.taken.keys().chain([&SPAN]);
        let start = *starts.zip(ends).find(|&(start, end)| end - start >= len)?.0;
        let end = start + len;
        if end > self.file_len {
            (end <= Segment::longest()).then(|| file.set_len(end as u64))?.ok()?;
            self.file_len = end;
        }
        self.taken.insert(start, end);
        Some(start)
    }
}

/// A forked child must see the memory as it was, and neither process the other's later stores. So the
/// child gets a private copy.
struct Fork {
    arena: &'static Arena,
    blocks: MutexGuard<'static, Blocks>,
    copy: Option<MmapMut>,
}

thread_local!(static FORK: Cell<Option<Fork>> = const { Cell::new(None) });

extern "C" fn before_fork() {
    let Some(Some(arena)) = ARENA.get() else { return };
    let blocks = arena.blocks();
    if !blocks.is_in_child {
        let copy = arena.copy(&blocks);
        _ = FORK.try_with(|fork| fork.set(Some(Fork { arena, blocks, copy })));
    }
}

extern "C" fn in_parent() {
    _ = FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(Fork { arena, mut blocks, copy })) = FORK.try_with(Cell::take) else { return };
    let (place, len) = (arena.map.as_mut_ptr().cast::<libc::c_void>(), blocks.file_len);
    blocks.is_in_child = true;
    // SAFETY: the copy takes the file's place. Without one, a fault is better than a store to the
    // parent's memory.
    unsafe {
        libc::mprotect(place, SPAN, libc::PROT_NONE);
        if let Some(mut copy) = copy.map(std::mem::ManuallyDrop::new) {
            let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
            libc::mremap(copy.as_mut_ptr().cast(), len, len, flags, place);
        }
    }
}
