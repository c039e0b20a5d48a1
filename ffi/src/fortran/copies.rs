//! The definitions of Fortran's sentinels other than those that this library is bound to.
//!
//! A plug-in that is opened after us uses its own common blocks unless the global scope has them,
//! and a library that hides its symbols always does. So we list the definitions in all loaded
//! objects, and again whenever one has been loaded or unloaded.
//!
//! Every buffer and status of every call is checked against the list, so knowing that the list is
//! current must cost next to nothing. `dl_iterate_phdr` would tell, but takes a lock. What it counts
//! is in glibc's `_rtld_global`, at offsets that differ between versions. We watch each word there
//! that holds the number of loads or of objects. If there is none, each call takes the lock.

use std::ops::Range;
use std::ptr::{self, with_exposed_provenance};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use parking_lot::Mutex;

use super::loaded::{self, Changes, Object};
use super::special::{Fortran, Sentinel};

#[derive(Clone, Default)]
struct Snapshot {
    /// Words of the loader, with their values. One of them changes with each load and unload.
    watched: Vec<(&'static AtomicU32, u32)>,
    /// Covers the addresses in `copies`.
    span: Range<usize>,
    /// Sorted by address.
    copies: Vec<(usize, Sentinel)>,
    changes: Changes,
    objects: usize,
    /// Where `_rtld_global` is.
    loader_state: Range<usize>,
}

/// The last of `SNAPSHOTS`, or null.
static LATEST: AtomicPtr<Snapshot> = AtomicPtr::new(ptr::null_mut());
/// None is ever freed, since another thread may be reading it.
static SNAPSHOTS: Mutex<Vec<&'static Snapshot>> = Mutex::new(Vec::new());

#[inline(always)]
pub fn sentinel_at<A: Fortran>(address: usize) -> Option<Sentinel> {
    // SAFETY: it is null or one of `SNAPSHOTS`, which are never changed or freed.
    match unsafe { LATEST.load(Acquire).as_ref() } {
        Some(latest) if latest.is_current() => latest.sentinel_at(address),
        _ => refresh::<A>().sentinel_at(address),
    }
}

#[cold]
fn refresh<A: Fortran>() -> &'static Snapshot {
    let mut snapshots = SNAPSHOTS.lock();
    loaded::while_unchanged(|changes| {
        let next = match snapshots.last() {
            Some(&last) if last.changes == changes && (last.is_current() || last.is_blind()) => {
                return last;
            }
            // New objects come last in the loader's list.
            Some(&last) if last.changes.unloads == changes.unloads => last.clone(),
            _ => Snapshot::default(),
        };
        let next = &*Box::leak(Box::new(next.completed::<A>(changes)));
        snapshots.push(next);
        LATEST.store(ptr::from_ref(next).cast_mut(), Release);
        next
    })
}

impl Snapshot {
    #[inline(always)]
    fn is_blind(&self) -> bool {
        self.watched.is_empty()
    }

    #[inline(always)]
    fn is_current(&self) -> bool {
        !self.is_blind() && self.watched.iter().all(|(word, value)| word.load(Relaxed) == *value)
    }

    #[inline(always)]
    fn sentinel_at(&self, address: usize) -> Option<Sentinel> {
        if self.span.contains(&address) { self.search(address) } else { None }
    }

    fn search(&self, address: usize) -> Option<Sentinel> {
        let index = self.copies.binary_search_by_key(&address, |copy| copy.0).ok()?;
        Some(self.copies[index].1)
    }

    /// Adds the objects beyond those that it has.
    fn completed<A: Fortran>(mut self, changes: Changes) -> Self {
        let mut objects = 0;
        loaded::for_each(|object| {
            objects += 1;
            if objects > self.objects {
                self.add::<A>(object);
            }
        });
        self.copies.retain(|&(address, sentinel)| !A::is_at(sentinel, address));
        self.copies.sort_unstable_by_key(|copy| copy.0);
        let ends = self.copies.first().zip(self.copies.last());
        let span = ends.map_or(0..0, |(first, last)| first.0..last.0 + 1);
        let watched = self.words_holding([changes.loads as u32, objects as u32]);
        Self { watched, span, changes, objects, ..self }
    }

    fn add<A: Fortran>(&mut self, object: &Object) {
        if let Some(state) = object.exported_variable("_rtld_global") {
            self.loader_state = state;
        }
        let known = self.copies.len();
        for place in A::PLACES {
            let block = object.exported_variable(place.symbol);
            self.copies.extend(block.map(|block| (block.start + place.offset, place.sentinel)));
        }
        // Reading a file is slow, so it is done only for a caller that seems to hide its sentinels.
        let is_procedure = |name: &[u8]| {
            (name.starts_with(b"mpi_") || name.starts_with(b"pmpi_")) && name.ends_with(b"_")
        };
        if self.copies.len() == known && object.dynamic_names().any(is_procedure) {
            object.for_each_variable_in_file(|name, address| {
                let places = A::PLACES.iter().filter(|place| place.symbol == name);
                self.copies.extend(places.map(|place| (address + place.offset, place.sentinel)));
            });
        }
    }

    /// The words of the loader's state that hold one of `values`, or none unless each is held.
    fn words_holding(&self, values: [u32; 2]) -> Vec<(&'static AtomicU32, u32)> {
        let words = self.loader_state.clone().step_by(size_of::<u32>()).map(|address| {
            // SAFETY: the loader's state is aligned and lasts for ever, and we only read it.
            let word = unsafe { &*with_exposed_provenance::<AtomicU32>(address) };
            (word, word.load(Relaxed))
        });
        let words = Vec::from_iter(words.filter(|(_, value)| values.contains(value)));
        let is_held = |wanted: &u32| words.iter().any(|(_, value)| value == wanted);
        if values.iter().all(is_held) { words } else { Vec::new() }
    }
}
