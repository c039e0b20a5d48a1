//! The cached registrations, and what keeps them true.
//!
//! A registration names pages, not addresses, so one that outlives its pages corrupts data in
//! silence. Invariant: an entry is in the index only if its whole mapping was watched before it
//! was pinned, and a hit counts only after every change to those mappings has been applied.
//!
//! One change raises no event: `shmat` with `SHM_REMAP`. But whatever it puts in place is not
//! watched, so a hit also checks that its pages still are, and so does a new watch before it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Weak;

use ferrule_base::log;
use ferrule_base::settings::verbs::{CacheMode, Uncached};
use parking_lot::Mutex;
use slab::Slab;

use super::maps;
use super::monitor::{self, Subscription};
use super::refusals::Refusals;
use crate::verbs::device::{Access, Device, Keys, Region};
use crate::verbs::{MAX_RAILS, Options};

/// A device has room for only so many regions, which all ranks of the node share.
const MOST_IDLE_ENTRIES: usize = 1024;

/// The devices to register with, by rail.
pub type Devices<'a, D> = [Option<&'a D>; MAX_RAILS];

/// A hold on an entry, to be given back by `release`.
#[must_use]
pub struct Hold(pub usize);

struct Entry<D: Device> {
    pages: Range<usize>,
    /// `pages`, cut where one watched mapping ended and the next began.
    watched: Vec<Range<usize>>,
    regions: [Option<D::Region>; MAX_RAILS],
    leases: usize,
    /// When the last lease ended.
    idle_since: u64,
}

impl<D: Device> Entry<D> {
    /// The kernel counts a page once for each registration.
    fn pinned(&self) -> usize {
        self.pages.len() * self.regions.iter().flatten().count()
    }
}

/// Why a cached registration is still true.
enum Trust {
    /// Not settled before the first large message, which spares other jobs a thread.
    Undecided,
    Watched(Subscription),
    /// The device follows the page tables.
    OnDemand,
    Never,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub registrations: u64,
    pub hits: u64,
    pub invalidations: u64,
}

pub struct Table<D: Device> {
    /// For the thread that unpins freed memory.
    this: Weak<Mutex<Self>>,
    entries: Slab<Entry<D>>,
    /// The entries that may be reused, by first address. They may overlap.
    index: BTreeSet<(usize, usize)>,
    /// No entry in the index is longer, which bounds a search.
    longest: usize,
    /// Those of them that have no lease, least recently used first.
    idle: BTreeMap<u64, usize>,
    clock: u64,
    pinned: usize,
    options: Options,
    trust: Trust,
    refusals: Refusals,
    counts: Counts,
}

/// Where a forked child goes without pinned pages, none may stay pinned between transfers.
pub fn subscribe(
    hides_pinned_pages: bool,
    on_change: impl Fn() + Send + Sync + 'static,
) -> io::Result<Subscription> {
    if hides_pinned_pages {
        return Err(io::Error::other("a forked child would lack the cached pages"));
    }
    Subscription::new(on_change)
}

impl<D: Device> Table<D> {
    pub fn new(options: Options, this: Weak<Mutex<Self>>) -> Self {
        Self {
            this,
            entries: Slab::new(),
            index: BTreeSet::new(),
            longest: 0,
            idle: BTreeMap::new(),
            clock: 0,
            pinned: 0,
            options,
            trust: Trust::Undecided,
            refusals: Refusals::default(),
            counts: Counts::default(),
        }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn lease(
        &mut self,
        devices: Devices<D>,
        memory: Range<usize>,
        least: Access,
    ) -> Option<Hold> {
        let page = monitor::page_size();
        let pages = memory.start / page * page..memory.end.next_multiple_of(page);
        if matches!(self.trust, Trust::Undecided) {
            let this = self.this.clone();
            let unpin = move || this.upgrade().iter().for_each(|it| it.lock().release_stale());
            self.trust = decide(self.options.cache, &devices, unpin);
        }
        let bytes = pages.len() * devices.iter().flatten().count();
        if self.may_cache(&pages, bytes) {
            if !self.catch_up() {
                // Another thread is changing the mappings just now, which will soon be over.
                match maps::around(&pages) {
                    Ok(_) => return self.register_once(&devices, &pages, least),
                    Err(refused) => self.refusals.add(refused),
                }
            } else if let Some(key) =
                self.reuse(&devices, &pages).or_else(|| self.insert(&devices, &pages))
            {
                return Some(Hold(key));
            }
        }
        match self.options.uncached {
            Uncached::Copy => None,
            Uncached::Register => self.register_once(&devices, &pages, least),
        }
    }

    /// It makes no system call.
    fn may_cache(&mut self, pages: &Range<usize>, bytes: usize) -> bool {
        let is_trusted = match &self.trust {
            Trust::Watched(subscription) => !subscription.has_ended(),
            trust => matches!(trust, Trust::OnDemand),
        };
        is_trusted && bytes <= self.options.cache_limit && !self.refusals.holds_for(pages)
    }

    /// Holds an entry that holds `pages`.
    fn reuse(&mut self, devices: &Devices<D>, pages: &Range<usize>) -> Option<usize> {
        let key = self.find(devices, pages)?;
        if !self.is_still_watched(key, pages) {
            self.invalidate(key);
            return None;
        }
        let entry = &mut self.entries[key];
        self.idle.remove(&entry.idle_since);
        entry.leases += 1;
        self.counts.hits += 1;
        Some(key)
    }

    /// Holds a new entry, which stays in the index.
    fn insert(&mut self, devices: &Devices<D>, pages: &Range<usize>) -> Option<usize> {
        self.make_room(pages.len() * devices.iter().flatten().count())?;
        // A page that is pinned only for reading may be replaced at the next write, with no event.
        let (access, watched) = match self.trust {
            Trust::OnDemand => (Access::OnDemand, Ok(Vec::new())),
            _ => (Access::Payload, self.watch(pages)),
        };
        let watched = watched.map_err(|refused| self.refusals.add(refused)).ok()?;
        let Some(key) = self.register(devices, pages, access) else {
            self.refusals.add(pages.clone());
            return None;
        };
        self.refusals.remove(pages);
        self.entries[key].watched = watched;
        self.longest = self.longest.max(pages.len());
        self.index.insert((pages.start, key));
        Some(key)
    }

    fn register_once(
        &mut self,
        devices: &Devices<D>,
        pages: &Range<usize>,
        access: Access,
    ) -> Option<Hold> {
        self.make_room(pages.len() * devices.iter().flatten().count())?;
        self.register(devices, pages, access).map(Hold)
    }

    pub fn keys(&self, lease: &Hold, rail: usize) -> Keys {
        self.entries[lease.0].regions[rail].as_ref().map(Region::keys).unwrap_or_default()
    }

    pub fn release(&mut self, Hold(key): Hold) {
        let entry = &mut self.entries[key];
        entry.leases -= 1;
        if entry.leases > 0 {
            return;
        }
        if !self.index.contains(&(entry.pages.start, key)) {
            return self.discard(key);
        }
        self.clock += 1;
        entry.idle_since = self.clock;
        self.idle.insert(self.clock, key);
        while (self.pinned > self.options.cache_limit || self.idle.len() > MOST_IDLE_ENTRIES)
            && self.evict()
        {}
    }

    /// Unpins pages that the program has freed.
    pub fn release_stale(&mut self) {
        while let Trust::Watched(subscription) = &self.trust
            && let Some(changed) = subscription.next_change()
        {
            self.invalidate_all(&changed);
        }
    }

    pub fn retry_when_empty<T>(&mut self, register: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match register() {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory && self.evict() => {
                while self.evict() {}
                register()
            }
            result => result,
        }
    }

    /// Whether the index can be trusted now.
    fn catch_up(&mut self) -> bool {
        let settled = match &self.trust {
            Trust::Watched(subscription) => subscription.settle(),
            trust => matches!(trust, Trust::OnDemand),
        };
        self.release_stale();
        settled
    }

    /// Watches the mappings under `pages`, and returns the part of `pages` in each. The error is
    /// the memory that cannot be watched.
    fn watch(&mut self, pages: &Range<usize>) -> Result<Vec<Range<usize>>, Range<usize>> {
        let mappings = maps::around(pages)?;
        for mapping in &mappings {
            // A mapping is watched as a whole or not at all, so one entry speaks for all in it.
            let any = self.overlapping(mapping).next();
            if any.is_some_and(|key| !self.is_still_watched(key, mapping)) {
                self.invalidate_all(mapping);
            }
        }
        let whole = mappings[0].start..mappings[mappings.len() - 1].end;
        match &self.trust {
            Trust::Watched(subscription) if subscription.watch(whole).is_ok() => {
                Ok(mappings.iter().map(|mapping| intersection(mapping, pages)).collect())
            }
            _ => Err(pages.clone()),
        }
    }

    /// For the part of an entry that lies in `pages`.
    fn is_still_watched(&self, key: usize, pages: &Range<usize>) -> bool {
        let Trust::Watched(subscription) = &self.trust else { return true };
        let mut parts = self.entries[key].watched.iter().map(|part| intersection(part, pages));
        parts.all(|part| part.is_empty() || subscription.watches(part))
    }

    fn overlapping(&self, pages: &Range<usize>) -> impl Iterator<Item = usize> {
        let from = pages.start.saturating_sub(self.longest);
        let nearby = self.index.range((from, 0)..(pages.end, 0)).map(|&(_, key)| key);
        nearby.filter(|&key| self.entries[key].pages.end > pages.start)
    }

    fn invalidate_all(&mut self, pages: &Range<usize>) {
        Vec::from_iter(self.overlapping(pages)).into_iter().for_each(|key| self.invalidate(key));
    }

    fn invalidate(&mut self, key: usize) {
        self.counts.invalidations += 1;
        self.discard(key);
    }

    fn find(&self, devices: &Devices<D>, pages: &Range<usize>) -> Option<usize> {
        let from = pages.end.saturating_sub(self.longest).min(pages.start);
        let nearby = self.index.range((from, 0)..=(pages.start, usize::MAX));
        nearby.rev().map(|&(_, key)| key).find(|&key| {
            let entry = &self.entries[key];
            let mut rails = devices.iter().zip(&entry.regions);
            entry.pages.end >= pages.end
                && rails.all(|(wanted, has)| wanted.is_none() || has.is_some())
        })
    }

    /// Keeps to half of the limit for pinning, since new queue pairs need some of it too.
    fn make_room(&mut self, bytes: usize) -> Option<()> {
        let limit = (self.options.memlock)().filter(|_| !matches!(self.trust, Trust::OnDemand));
        let spare = limit.map_or(usize::MAX, |limit| limit / 2).checked_sub(bytes)?;
        while self.pinned > spare {
            self.evict().then_some(())?;
        }
        Some(())
    }

    fn register(
        &mut self,
        devices: &Devices<D>,
        pages: &Range<usize>,
        access: Access,
    ) -> Option<usize> {
        let mut regions = [const { None }; MAX_RAILS];
        for (device, region) in devices.iter().zip(&mut regions) {
            let Some(device) = device else { continue };
            // SAFETY: none of these kinds of access lets a peer write.
            let result =
                self.retry_when_empty(|| unsafe { device.register(pages.clone(), access) });
            let result =
                result.inspect_err(|error| tracing::debug!(%error, ?access, "not registered"));
            *region = Some(result.ok()?);
        }
        let entry =
            Entry { pages: pages.clone(), watched: Vec::new(), regions, leases: 1, idle_since: 0 };
        self.pinned += entry.pinned();
        self.counts.registrations += 1;
        Some(self.entries.insert(entry))
    }

    /// Whether there was an idle entry.
    fn evict(&mut self) -> bool {
        let oldest = self.idle.values().next().copied();
        oldest.map(|key| self.discard(key)).is_some()
    }

    /// Keeps an entry from being reused. It is deregistered once it has no lease.
    fn discard(&mut self, key: usize) {
        let entry = &self.entries[key];
        self.index.remove(&(entry.pages.start, key));
        self.idle.remove(&entry.idle_since);
        if entry.leases == 0 {
            self.pinned -= self.entries.remove(key).pinned();
        }
    }
}

fn intersection(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

fn decide<D: Device>(
    mode: CacheMode,
    devices: &Devices<D>,
    unpin: impl Fn() + Send + Sync + 'static,
) -> Trust {
    let pages_on_demand = |device: &&D| {
        let page = (&raw const mode).addr() / monitor::page_size() * monitor::page_size();
        // SAFETY: nobody is told the key, and the region is dropped at once.
        unsafe { device.register(page..page + 1, Access::OnDemand) }.is_ok()
    };
    match mode {
        CacheMode::Off => return Trust::Never,
        CacheMode::OnDemand if devices.iter().flatten().all(pages_on_demand) => {
            return Trust::OnDemand;
        }
        CacheMode::OnDemand => {
            log::tell("FERRULE_VERBS_CACHE=odp is ignored: the device has no on-demand paging");
        }
        CacheMode::Userfaultfd => {}
    }
    let hides_pinned_pages = devices.iter().flatten().any(|device| device.hides_pinned_pages());
    subscribe(hides_pinned_pages, unpin).map(Trust::Watched).unwrap_or_else(|error| {
        tracing::info!(%error, "memory cannot be watched, so there is no cache");
        Trust::Never
    })
}
