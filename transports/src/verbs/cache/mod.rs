//! Keeps the program's buffers registered between transfers.
//!
//! A registration names pages, not addresses, so one that outlives its pages corrupts data in
//! silence. Invariant: an entry is in the index only if its whole mapping was watched before it
//! was pinned, and a hit counts only after every change to those mappings has been applied.
//! Memory that cannot be watched is registered for one transfer.

mod maps;
mod monitor;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;

use ferrule_base::log;
use ferrule_base::settings::verbs::CacheMode;
use slab::Slab;

use self::monitor::Subscription;
use super::device::{Access, Device, Keys, Region};
use super::{MAX_RAILS, Options};

/// A device has room for only so many regions, which all ranks of the node share.
const MOST_IDLE_ENTRIES: usize = 1024;

/// The devices to register with, by rail.
type Devices<'a, D> = [Option<&'a D>; MAX_RAILS];

/// A hold on an entry, to be given back by `release`.
#[must_use]
pub struct Lease(usize);

struct Entry<D: Device> {
    pages: Range<usize>,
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

#[derive(Default)]
pub struct Counts {
    pub registrations: u64,
    pub hits: u64,
    pub invalidations: u64,
}

pub struct Cache<D: Device> {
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
    pub counts: Counts,
}

/// Why registrations cannot be cached in this process, if so.
pub fn can_watch_memory() -> io::Result<()> {
    Subscription::new().map(drop)
}

impl<D: Device> Cache<D> {
    pub fn new(options: Options) -> Self {
        Self {
            entries: Slab::new(),
            index: BTreeSet::new(),
            longest: 0,
            idle: BTreeMap::new(),
            clock: 0,
            pinned: 0,
            options,
            trust: Trust::Undecided,
            counts: Counts::default(),
        }
    }

    /// `least` is `Source` or `Payload`. `None` if the memory cannot be registered now.
    pub fn lease(
        &mut self,
        devices: Devices<D>,
        memory: Range<usize>,
        least: Access,
    ) -> Option<Lease> {
        let page = monitor::page_size();
        let pages = memory.start / page * page..memory.end.next_multiple_of(page);
        if matches!(self.trust, Trust::Undecided) {
            self.trust = decide(self.options.cache, &devices);
        }
        let current = self.catch_up();
        if current && let Some(key) = self.find(&devices, &pages) {
            let entry = &mut self.entries[key];
            self.idle.remove(&entry.idle_since);
            entry.leases += 1;
            self.counts.hits += 1;
            return Some(Lease(key));
        }
        self.make_room(pages.len() * devices.iter().flatten().count())?;
        // A page that is pinned only for reading may be replaced at the next write, with no event.
        let lasting = match &self.trust {
            Trust::Watched(subscription) if current => {
                let watched = maps::around(&pages).is_some_and(|it| subscription.watch(it).is_ok());
                watched.then_some(Access::Payload)
            }
            Trust::OnDemand => Some(Access::OnDemand),
            _ => None,
        };
        let Some(key) = lasting.and_then(|access| self.register(&devices, &pages, access)) else {
            return self.register(&devices, &pages, least).map(Lease);
        };
        self.longest = self.longest.max(pages.len());
        self.index.insert((pages.start, key));
        Some(Lease(key))
    }

    /// Zeros for a rail that was not asked for.
    pub fn keys(&self, lease: &Lease, rail: usize) -> Keys {
        self.entries[lease.0].regions[rail].as_ref().map(Region::keys).unwrap_or_default()
    }

    pub fn release(&mut self, Lease(key): Lease) {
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
            let from = changed.start.saturating_sub(self.longest);
            let nearby = self.index.range((from, 0)..(changed.end, 0)).map(|&(_, key)| key);
            let stale = nearby.filter(|&key| self.entries[key].pages.end > changed.start);
            for key in Vec::from_iter(stale) {
                self.counts.invalidations += 1;
                self.discard(key);
            }
        }
    }

    /// Runs `register`, and again with no idle entry left if there was no memory to pin.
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
        let entry = Entry { pages: pages.clone(), regions, leases: 1, idle_since: 0 };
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

fn decide<D: Device>(mode: CacheMode, devices: &Devices<D>) -> Trust {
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
    Subscription::new().map(Trust::Watched).unwrap_or_else(|error| {
        tracing::info!(%error, "no userfaultfd, so each transfer registers its buffer");
        Trust::Never
    })
}
