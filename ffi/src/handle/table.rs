//! The objects of one kind, by handle.
//!
//! Invariant: a slot never moves and is never deallocated, and it holds an object exactly while
//! its `handle` is that object's. So a look-up is two loads and a comparison, with no lock.

use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use ferrule::error;
use ferrule::error::Result;
use ferrule_engine::{Guard, Lock};
use parking_lot::Mutex;

use super::Object;
use crate::failure::Owner;

/// From the top, a handle of ours is ones, a stamp, and the index of its slot. The stamp changes
/// when the slot is reused, and starts differently for each kind.
const INDEX_BITS: u32 = 24;
const STAMP_BITS: u32 = 6;
pub(super) const FIRST_HANDLE: usize = usize::MAX << (INDEX_BITS + STAMP_BITS);
const INDEX_MASK: usize = (1 << INDEX_BITS) - 1;
const STAMPS_PER_KIND: usize = 5;

const CHUNK_SLOTS: usize = 4096;
const CHUNKS: usize = (1 << INDEX_BITS) / CHUNK_SLOTS;
/// The last index is left out, so that -1 is never a handle.
const CAPACITY: usize = INDEX_MASK;

/// The handle of [`Object::TRIVIAL`]. It has that last index.
pub const TRIVIAL: usize = FIRST_HANDLE | CAPACITY;

/// Predefined handles are found in a direct-mapped cache of this many bits.
const CACHE_BITS: u32 = 10;

/// All zeros is a slot that was never used. Its handle comes first, as [`Table::vacant`] needs.
#[repr(C)]
struct Slot<T> {
    handle: AtomicUsize,
    /// How often the program was given the handle and has not freed it. Changed under the lock.
    holders: AtomicUsize,
    entry: UnsafeCell<MaybeUninit<(T, Owner)>>,
}

#[repr(C)]
pub struct Table<T: 'static> {
    /// It stands for a slot where the cache has none, so that a look-up needs no test for that. No
    /// handle that is looked for in the cache has its value.
    vacant: AtomicUsize,
    chunks: [AtomicPtr<Slot<T>>; CHUNKS],
    /// Distances from `vacant`. Pointers to it would each take the loader a relocation.
    cache: [AtomicUsize; 1 << CACHE_BITS],
    trivial: Option<T>,
    spare: Lock<Spare>,
    /// Any thread may need `MPI_COMM_SELF`, for its error handler.
    named: Mutex<Vec<&'static Slot<T>>>,
}

struct Spare {
    /// The next handle of each slot that was freed.
    handles: Vec<usize>,
    /// Slots from here on were never used.
    fresh: usize,
}

impl Spare {
    #[inline(always)]
    fn recycle(&mut self, handle: usize) {
        self.handles.push(handle.wrapping_add(1 << INDEX_BITS) | FIRST_HANDLE);
    }
}

// SAFETY: a slot's entry is written only by the thread that has taken the slot from `spare`, before
// it publishes the handle, and is moved out only by the thread that frees that handle. MPI forbids
// the use of a handle meanwhile, and the use of one request by two threads at once.
unsafe impl<T: Send> Sync for Table<T> {}

impl<T: Object> Default for Table<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Object> Table<T> {
    pub const fn new() -> Self {
        Self {
            chunks: [const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS],
            vacant: AtomicUsize::new(FIRST_HANDLE),
            cache: [const { AtomicUsize::new(0) }; 1 << CACHE_BITS],
            trivial: T::TRIVIAL,
            spare: Lock::new(Spare { handles: Vec::new(), fresh: 0 }),
            named: Mutex::new(Vec::new()),
        }
    }

    #[inline(always)]
    fn origin(&self) -> usize {
        ptr::from_ref(&self.vacant).expose_provenance()
    }

    /// `None` also for a predefined handle that is not in the cache.
    #[inline(always)]
    pub(super) fn get(&self, handle: usize) -> Option<&'static T> {
        let slot: *const Slot<T> = match handle < FIRST_HANDLE {
            true => ptr::with_exposed_provenance(
                self.origin().wrapping_add(self.cache[cache_line(handle)].load(Acquire)),
            ),
            false => self.slot(handle)?,
        };
        // SAFETY: it points to `vacant`, which is only a handle and never matches, or to a slot that
        // lives for ever. That holds an object while its handle matches.
        unsafe {
            let is_live = (*slot.cast::<AtomicUsize>()).load(Acquire) == handle;
            is_live.then(|| &(*(*slot).entry.get()).assume_init_ref().0)
        }
    }

    #[inline(always)]
    pub(super) fn owner(&self, handle: usize) -> Owner {
        self.live(handle).and_then(|slot| slot.entry(handle)).map_or(Owner::NOBODY, |entry| entry.1)
    }

    /// Whether `handle` is one of ours, and freeing it once more would end it.
    pub(super) fn is_last(&self, handle: usize) -> bool {
        self.live(handle).is_some_and(|slot| slot.holders.load(Relaxed) == 1)
    }

    /// Has one of our handles stand for another object.
    ///
    /// # Safety
    /// Nothing refers to the old one.
    pub unsafe fn replace(&self, handle: usize, object: T) {
        if let Some(slot) = self.live(handle) {
            // SAFETY: a live slot holds an object, and the caller promised the rest.
            unsafe { (*slot.entry.get()).assume_init_mut().0 = object };
        }
    }

    pub(super) fn trivial(&self) -> Option<&T> {
        self.trivial.as_ref()
    }

    /// The object of a predefined handle, which `make` is asked for once.
    pub(super) fn get_or_name(
        &self,
        handle: usize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<&'static T> {
        let find = |named: &[&'static Slot<T>]| {
            named.iter().find_map(|&slot| Some((slot, &slot.entry(handle)?.0)))
        };
        let known = find(&self.named.lock());
        let (slot, object) = match known {
            Some(known) => known,
            None => {
                let slot = Slot::named(handle, make()?);
                let mut named = self.named.lock();
                // If another thread was quicker, its slot comes first and stays the one in use.
                named.push(slot);
                find(&named).expect("it was just added")
            }
        };
        let distance = ptr::from_ref(slot).expose_provenance().wrapping_sub(self.origin());
        self.cache[cache_line(handle)].store(distance, Release);
        Ok(object)
    }

    /// Has predefined handles ask for their objects anew. The old ones are never dropped.
    pub fn forget_named(&self) {
        for slot in self.named.lock().drain(..) {
            // No handle that is looked for in the cache has this value.
            slot.handle.store(FIRST_HANDLE, Relaxed);
        }
    }

    /// An object that has a handle already keeps it.
    #[inline(always)]
    pub fn insert(&self, object: T, owner: Owner) -> Result<usize> {
        if object.is_trivial() {
            std::mem::forget(object);
            return Ok(TRIVIAL);
        }
        let mut spare = self.spare();
        if let Some(handle) = object.alias().and_then(|alias| alias.get()) {
            if let Some(slot) = self.live(handle).filter(|_| T::KIND.is_shared()) {
                slot.holders.store(slot.holders.load(Relaxed) + 1, Relaxed);
            }
            return Ok(handle);
        }
        let handle = match spare.handles.pop() {
            Some(handle) => handle,
            None => self.fresh_handle(&mut spare)?,
        };
        self.occupy(handle, object, owner);
        Ok(handle)
    }

    /// For an object that gets a handle of its own. It is not made unless a freed one is at hand.
    #[inline(always)]
    pub fn insert_if_spare(&self, owner: Owner, make: impl FnOnce() -> T) -> Option<usize> {
        let handle = self.spare.lock_as_cell()?.handles.pop()?;
        self.occupy(handle, make(), owner);
        Some(handle)
    }

    /// `handle` was taken from `spare`.
    #[inline(always)]
    fn occupy(&self, handle: usize, object: T, owner: Owner) {
        let slot = self.slot(handle).expect("a spare handle has a slot");
        object.alias().inspect(|alias| alias.set(handle));
        // SAFETY: the slot is vacant, and we took it from `spare`.
        unsafe { slot.entry.get().write(MaybeUninit::new((object, owner))) };
        slot.holders.store(1, Relaxed);
        slot.handle.store(handle, Release);
    }

    /// Returns the object if that was the last hold on a handle of ours.
    #[inline(always)]
    pub(crate) fn remove(&self, handle: usize) -> Option<T> {
        let mut spare = self.spare();
        let slot = self.live(handle)?;
        if T::KIND.is_shared() && slot.holders.load(Relaxed) > 1 {
            slot.holders.store(slot.holders.load(Relaxed) - 1, Relaxed);
            return None;
        }
        slot.handle.store(0, Relaxed);
        // SAFETY: the slot was live, and under the lock only we have seen it so and ended that.
        let (object, _) = unsafe { slot.entry.get().read().assume_init() };
        object.alias().inspect(|alias| alias.set(0));
        spare.recycle(handle);
        Some(object)
    }

    /// Frees a handle that is not shared, if `end` has ended its object in its place.
    #[inline(always)]
    pub(super) fn remove_ended<R>(
        &self,
        handle: usize,
        end: impl FnOnce(&T) -> Option<R>,
    ) -> Option<R> {
        let slot = self.live(handle)?;
        // SAFETY: a live slot holds an object.
        let result = end(unsafe { &(*slot.entry.get()).assume_init_ref().0 })?;
        slot.handle.store(0, Relaxed);
        self.spare().recycle(handle);
        Some(result)
    }

    #[inline(always)]
    fn spare(&self) -> Guard<'_, Spare> {
        if T::KIND.is_always_available() { self.spare.lock_mutex() } else { self.spare.lock() }
    }

    #[cold]
    fn fresh_handle(&self, spare: &mut Spare) -> Result<usize> {
        let (index, noun) = (spare.fresh, T::KIND.noun());
        if index == CAPACITY {
            return Err(error!(NoMem, "there are {index} {noun} handles; are some never freed?"));
        }
        if index.is_multiple_of(CHUNK_SLOTS) {
            // SAFETY: the size is not zero.
            let chunk = unsafe { alloc::alloc_zeroed(Layout::new::<[Slot<T>; CHUNK_SLOTS]>()) };
            let chunk = NonNull::new(chunk).ok_or_else(|| error!(NoMem, "no room for a {noun}"))?;
            self.chunks[index / CHUNK_SLOTS].store(chunk.cast().as_ptr(), Release);
        }
        spare.fresh += 1;
        Ok(FIRST_HANDLE | (T::KIND as usize * STAMPS_PER_KIND) << INDEX_BITS | index)
    }

    #[inline(always)]
    fn live(&self, handle: usize) -> Option<&'static Slot<T>> {
        let slot = self.slot(handle).filter(|_| handle >= FIRST_HANDLE)?;
        (slot.handle.load(Acquire) == handle).then_some(slot)
    }

    #[inline(always)]
    fn slot(&self, handle: usize) -> Option<&'static Slot<T>> {
        let index = handle & INDEX_MASK;
        let chunk = NonNull::new(self.chunks[index / CHUNK_SLOTS].load(Acquire))?;
        // SAFETY: a chunk has `CHUNK_SLOTS` slots, and lives for ever.
        Some(unsafe { chunk.add(index % CHUNK_SLOTS).as_ref() })
    }
}

impl<T: Object> Slot<T> {
    fn named(handle: usize, object: T) -> &'static Self {
        object.alias().inspect(|alias| alias.set(handle));
        let entry = UnsafeCell::new(MaybeUninit::new((object, Owner::NOBODY)));
        Box::leak(Box::new(Self { handle: handle.into(), holders: 0.into(), entry }))
    }

    /// `handle` is not what a vacant slot of this sort holds.
    #[inline(always)]
    fn entry(&self, handle: usize) -> Option<&(T, Owner)> {
        // SAFETY: see the invariant, and `Sync` above.
        (self.handle.load(Acquire) == handle)
            .then(|| unsafe { (*self.entry.get()).assume_init_ref() })
    }
}

/// Fibonacci hashing, which spreads small numbers and aligned addresses alike.
#[inline(always)]
fn cache_line(handle: usize) -> usize {
    ((handle as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - CACHE_BITS)) as usize
}
