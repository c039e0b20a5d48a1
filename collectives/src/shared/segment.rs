//! The real [`Memory`]: a segment that a communicator's ranks on one node map.
//!
//! A slot is one cache line: the step's number, which readers poll, and a short payload. A longer
//! payload lies in the slot's bulk buffer.
//!
//! A rank looks for sleepers only when it has to wait itself or ends its call. By then its stores
//! have left the core, so the fence costs little.

use std::cell::{Cell, UnsafeCell};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use ferrule_datatype::Buffer;
use ferrule_datatype::memory::STAGING_SKEW;
use ferrule_engine::node::{Layout, NodeGroup, NodeMemory, page_size};
use ferrule_engine::{ContextId, Engine, Stores};

use super::memory::{Extent, Limits, Memory};
use crate::Reducer;
use crate::error::Result;

/// A rank's bulk buffers together exceed a core's own cache, so one has left it before it is reused.
const MOST_SLOTS: usize = 32;
const FEWEST_SLOTS: usize = 4;
const LONGEST_PAYLOAD: usize = 64 << 10;

/// Of all ranks' bulk buffers. Every rank may read all of them, so this bounds its page tables.
const MOST_BULK: usize = 32 << 20;

/// With more ranks, each has fewer slots, and then shorter ones.
pub fn limits_for(ranks: u32) -> Limits {
    let each = MOST_BULK / (ranks as usize).next_power_of_two();
    let slots = (each / LONGEST_PAYLOAD).clamp(FEWEST_SLOTS, MOST_SLOTS);
    Limits {
        slots: slots as u64,
        payload: LONGEST_PAYLOAD.min(each / slots),
        solo_reduction: 8 << 10,
        has_central_barrier: ranks > MOST_IN_FLAT_BARRIER,
        batch: 1,
    }
}

/// With more ranks, reading every other's line takes longer than a second crossing.
const MOST_IN_FLAT_BARRIER: u32 = 32;

/// After this many payloads that reach new pages, all of a rank's slots get pages for that length.
/// A fault for each would cost several times what a call does, throughout the first lap.
const PAYLOADS_BEFORE_POPULATING: u32 = 3;

const INLINE_BYTES: usize = 48;

/// Polls of a flag before the engine takes over the waiting. About half a microsecond.
const SPINS: u32 = 1024;

/// A rank that never has to wait still lets the engine make a pass after this many calls.
const CALLS_PER_PASS: u32 = 16;

#[repr(C, align(64))]
struct Slot {
    step: AtomicU64,
    call_size: UnsafeCell<usize>,
    payload: UnsafeCell<[u8; INLINE_BYTES]>,
}

/// Keeps a value apart from its neighbours, even for a prefetcher that fetches pairs of lines.
#[repr(C, align(128))]
struct Padded<T>(T);

/// What one rank writes, but for its bulk buffers. All zeros is its state before the first step.
/// Those of all ranks lie together, so a short call touches few pages.
#[repr(C)]
struct Area {
    slots: [Padded<Slot>; MOST_SLOTS],
    finished: Padded<AtomicU64>,
}

/// How far we have mapped one rank's bulk buffers.
#[derive(Clone, Default)]
struct Populated {
    len: Cell<usize>,
    longer_payloads: Cell<u32>,
}

pub struct SegmentMemory {
    memory: NodeMemory,
    /// The address of the first rank's area.
    areas: usize,
    /// The address of the first rank's bulk buffers, and the distance to the next rank's.
    bulk: usize,
    stride: usize,
    limits: Limits,
    rank: u32,
    size: u32,
    stores: Stores,
    /// By rank. It is empty if there are so few slots that a lap is soon over.
    populated: Box<[Populated]>,
    engine: &'static Engine,
    context: ContextId,
    /// Each member's rank in the context.
    ranks: Box<[u32]>,
    calls: u32,
    has_drivers: bool,
}

impl SegmentMemory {
    /// It is collective. Every member gets `None` unless all are `willing` and can map the segment.
    pub fn open(group: &NodeGroup, willing: bool) -> Result<Option<Self>> {
        let NodeGroup { engine, context, ranks, member: rank, .. } = *group;
        let size = ranks.len() as u32;
        let (mut layout, limits) = (Layout::new(size), limits_for(size));
        let areas = layout.allocate_array::<Area>(size as usize);
        let stride = STAGING_SKEW + limits.slots as usize * limits.payload;
        let stride = stride.next_multiple_of(page_size());
        let bulk = layout.allocate_pages(size as usize * stride, 1) + STAGING_SKEW;
        let memory = NodeMemory::share_with_all(group, willing.then_some(&layout))?;
        Ok(memory.map(|memory| {
            let (areas, bulk) = (memory.address(areas), memory.address(bulk));
            let (stores, ranks, calls) = (Stores::default(), ranks.into(), 0);
            let tracked = if limits.slots == MOST_SLOTS as u64 { size as usize } else { 0 };
            Self {
                memory,
                areas,
                bulk,
                stride,
                limits,
                rank,
                size,
                stores,
                populated: vec![Populated::default(); tracked].into(),
                engine,
                context,
                ranks,
                calls,
                has_drivers: false,
            }
        }))
    }

    /// Whether any member has a GPU's driver.
    #[inline(always)]
    pub fn has_drivers(&self) -> bool {
        self.has_drivers
    }

    pub fn set_has_drivers(&mut self, has_drivers: bool) {
        self.has_drivers = has_drivers;
    }

    /// Ranks that take turns on cores then leave a barrier behind the first, which is the usual root,
    /// and get further in each turn.
    pub fn adapt_to_shared_cores(&mut self) {
        self.limits.has_central_barrier = true;
        self.limits.batch = self.limits.slots as usize / 4;
    }

    /// A writer comes here before its readers, so the pages lie in its own memory.
    #[cold]
    fn populate(&self, rank: u32, populated: &Populated, len: usize) {
        let count = (populated.longer_payloads.get() + 1) % PAYLOADS_BEFORE_POPULATING;
        populated.longer_payloads.set(count);
        if count == 0 {
            let len = len.next_power_of_two().max(STAGING_SKEW);
            let first = self.bulk + rank as usize * self.stride;
            for slot in 0..MOST_SLOTS {
                self.memory.populate(first + slot * self.limits.payload, len);
            }
            populated.len.set(len);
        }
    }

    #[inline(always)]
    fn area(&self, rank: u32) -> &Area {
        assert!(rank < self.size);
        // SAFETY: the segment has `size` areas, whose fields that are used are all cells.
        unsafe { &*with_exposed_provenance(self.areas + rank as usize * size_of::<Area>()) }
    }

    /// Returns when a store by `rank` has made `ready` true.
    #[inline(always)]
    fn wait(&self, rank: u32, ready: impl Fn() -> bool) -> Result<()> {
        if ready() || self.engine.has_own_core() && (0..SPINS).any(|_| ready()) {
            return Ok(());
        }
        self.wait_in_engine(rank, &ready)
    }

    /// It fails as a schedule's receive from `rank` would.
    #[inline(never)]
    fn wait_in_engine(&self, rank: u32, ready: &dyn Fn() -> bool) -> Result<()> {
        self.wake_sleepers();
        let look = |is_sleeper| match ready() {
            true => Some(Ok(())),
            false if is_sleeper || self.engine.tolerates_failures() => {
                let checked = self.engine.check_awaited(self.context, self.ranks[rank as usize]);
                checked.err().map(|error| Err(error.into()))
            }
            false => None,
        };
        let wait = || self.memory.waits().wait_until(rank, look);
        self.engine.awaiting(self.context, || Some(self.ranks[rank as usize]), wait)
    }

    #[inline(always)]
    fn wake_sleepers(&self) {
        self.memory.waits().wake(move |_, awaited| awaited == self.rank);
    }
}

impl Extent for Buffer {
    const EMPTY: Self = Buffer::EMPTY;

    #[inline(always)]
    fn len(&self) -> usize {
        Buffer::len(self)
    }

    #[inline(always)]
    fn part(&self, offset: usize, len: usize) -> Self {
        Buffer::part(self, offset, len)
    }
}

impl Memory for SegmentMemory {
    type Buffer = Buffer;
    type Reducer = Reducer;

    #[inline(always)]
    fn rank(&self) -> u32 {
        self.rank
    }

    #[inline(always)]
    fn size(&self) -> u32 {
        self.size
    }

    #[inline(always)]
    fn limits(&self) -> Limits {
        self.limits
    }

    #[inline(always)]
    fn payload(&self, rank: u32, slot: usize, len: usize) -> Buffer {
        let area = self.area(rank);
        let first: *mut u8 = if len <= INLINE_BYTES {
            area.slots[slot].0.payload.get().cast()
        } else {
            assert!(len <= self.limits.payload && slot < self.limits.slots as usize);
            if let Some(short) = self.populated.get(rank as usize).filter(|it| it.len.get() < len) {
                self.populate(rank, short, len);
            }
            let offset = rank as usize * self.stride + slot * self.limits.payload;
            with_exposed_provenance_mut(self.bulk + offset)
        };
        // SAFETY: it has `len` bytes, and the invariant of `Steps` keeps its writer and readers apart.
        unsafe { Buffer::contiguous(first, len) }
    }

    #[inline(always)]
    fn post(&self, slot: usize, step: u64, call_size: usize) {
        let slot = &self.area(self.rank).slots[slot].0;
        // SAFETY: the slot is reserved, and nobody reads it before the store below.
        unsafe { slot.call_size.get().write(call_size) };
        slot.step.store(step, Release);
    }

    #[inline(always)]
    fn await_post(&self, rank: u32, slot: usize, step: u64) -> Result<usize> {
        let slot = &self.area(rank).slots[slot].0;
        self.wait(rank, || slot.step.load(Acquire) == step)?;
        // SAFETY: the slot is posted, and stays as it is until we finish the step.
        Ok(unsafe { slot.call_size.get().read() })
    }

    #[inline(always)]
    fn finish(&self, step: u64) {
        self.area(self.rank).finished.0.store(step, Release);
    }

    #[inline(always)]
    fn await_finish(&self, rank: u32, step: u64) -> Result<u64> {
        let finished = &self.area(rank).finished.0;
        self.wait(rank, || finished.load(Acquire) >= step)?;
        Ok(finished.load(Acquire))
    }

    #[inline(always)]
    fn end_call(&mut self) {
        self.calls = self.calls.wrapping_add(1);
        if self.calls.is_multiple_of(CALLS_PER_PASS) {
            self.engine.pass();
        }
        self.wake_sleepers();
    }

    #[inline(always)]
    fn store(&mut self, from: &Buffer, mut to: Buffer) {
        let room = to.bytes_mut().expect("a payload is contiguous");
        let len = from.len().min(room.len());
        self.stores.pack(from, 0, &mut room[..len]);
    }

    #[inline(always)]
    fn copy(&self, from: &Buffer, to: &Buffer) {
        from.copy_to(to);
    }

    #[inline(always)]
    fn unit(reducer: &Reducer) -> usize {
        reducer.unit()
    }

    #[inline(always)]
    fn combine(&self, reducer: &Reducer, left: &Buffer, right: &Buffer, into: &Buffer) {
        reducer.combine(left, right, into);
    }
}
