//! Registrations of GPU memory, for GPUDirect RDMA.
//!
//! An entry is found by its allocation's id, which the driver is asked for each time. So memory that
//! was freed is never served from it, whatever has its address now.

use std::collections::{HashSet, VecDeque};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;

use ferrule_base::settings::cuda::CUDA_RDMA;
use ferrule_cuda::Allocation;
use parking_lot::Mutex;
use slab::Slab;

use super::monitor::page_size;
use super::table::{Devices, Hold};
use crate::verbs::MAX_RAILS;
use crate::verbs::device::{Access, Device, Keys, Region};

/// A registration takes milliseconds, so it covers this much around a message.
const WINDOW: usize = 32 << 20;

const MOST_ENTRIES: usize = 256;

/// After so many failures with no success between, the devices are taken to lack GPUDirect.
const MOST_FAILURES: u8 = 3;

struct Entry<D: Device> {
    allocation: u64,
    pages: Range<usize>,
    regions: [Option<D::Region>; MAX_RAILS],
}

struct Cached<D: Device> {
    /// The least recently used first.
    entries: VecDeque<Arc<Entry<D>>>,
    /// The allocations whose end we will hear of.
    watched: HashSet<u64>,
}

pub struct GpuTable<D: Device> {
    /// Another thread drops the entries of memory that is freed.
    cached: Arc<Mutex<Cached<D>>>,
    leased: Slab<Arc<Entry<D>>>,
    limit: usize,
    failures: u8,
}

impl<D: Device> GpuTable<D> {
    pub fn new(limit: usize) -> Self {
        let cached = Cached { entries: VecDeque::new(), watched: HashSet::new() };
        Self { cached: Arc::new(Mutex::new(cached)), leased: Slab::new(), limit, failures: 0 }
    }

    pub fn lease(&mut self, devices: &Devices<D>, memory: &Range<usize>) -> Option<Hold> {
        if !CUDA_RDMA.get() || self.failures == MOST_FAILURES {
            return None;
        }
        let allocation = Allocation::at(memory.start).ok()??;
        if allocation.is_managed || !allocation.contains(memory) {
            return None;
        }
        let serves = |entry: &Arc<Entry<D>>| {
            let mut rails = devices.iter().zip(&entry.regions);
            (entry.allocation == allocation.id)
                && (entry.pages.start <= memory.start && memory.end <= entry.pages.end)
                && rails.all(|(wanted, has)| wanted.is_none() || has.is_some())
        };
        let known = {
            let entries = &mut self.cached.lock().entries;
            entries.iter().rposition(serves).and_then(|at| entries.remove(at))
        };
        let entry = known.or_else(|| self.register(devices, &allocation, memory).map(Arc::new))?;
        self.keep(entry.clone(), &allocation, memory.start);
        Some(Hold(self.leased.insert(entry)))
    }

    fn keep(&self, entry: Arc<Entry<D>>, allocation: &Allocation, address: usize) {
        let (id, this, mut cached) =
            (allocation.id, Arc::downgrade(&self.cached), self.cached.lock());
        let forget = move || {
            let Some(this) = this.upgrade() else { return };
            let mut cached = this.lock();
            cached.watched.remove(&id);
            cached.entries.retain(|entry| entry.allocation != id);
        };
        if cached.watched.contains(&id) || allocation.when_freed(address, forget) {
            cached.watched.insert(id);
            cached.entries.push_back(entry);
        }
        let entries = &mut cached.entries;
        while entries.len() > MOST_ENTRIES
            || entries.iter().map(|it| it.pages.len()).sum::<usize>() > self.limit
        {
            entries.pop_front();
        }
    }

    fn register(
        &mut self,
        devices: &Devices<D>,
        allocation: &Allocation,
        memory: &Range<usize>,
    ) -> Option<Entry<D>> {
        let around = |unit: usize, range: &Range<usize>| {
            range.start / unit * unit..range.end.next_multiple_of(unit)
        };
        let (window, whole) = (around(WINDOW, memory), around(page_size(), &allocation.range));
        let pages = window.start.max(whole.start)..window.end.min(whole.end);
        let registered = register(devices, allocation, &pages).or_else(|_| {
            // The window through which a GPU is seen may be full.
            self.cached.lock().entries.clear();
            register(devices, allocation, &pages)
        });
        self.failures = if registered.is_ok() { 0 } else { self.failures + 1 };
        let regions =
            registered.inspect_err(|error| tracing::info!(%error, "no GPUDirect RDMA")).ok()?;
        Some(Entry { allocation: allocation.id, pages, regions })
    }

    pub fn keys(&self, &Hold(index): &Hold, rail: usize) -> Keys {
        self.leased[index].regions[rail].as_ref().map(Region::keys).unwrap_or_default()
    }

    pub fn release(&mut self, Hold(index): Hold) {
        self.leased.remove(index);
    }
}

/// By dma-buf, or else by address, which works where the kernel has `nvidia_peermem`.
fn register<D: Device>(
    devices: &Devices<D>,
    allocation: &Allocation,
    pages: &Range<usize>,
) -> io::Result<[Option<D::Region>; MAX_RAILS]> {
    let (dma_buf, mut regions) = (allocation.dma_buf(pages), [const { None }; MAX_RAILS]);
    for (device, region) in devices.iter().zip(&mut regions) {
        let Some(device) = device else { continue };
        // SAFETY: peers may only read it.
        let made = unsafe {
            let made = dma_buf
                .as_ref()
                .and_then(|it| device.register_dma_buf(it.as_fd(), pages.clone()).ok());
            made.map_or_else(|| device.register(pages.clone(), Access::Payload), Ok)
        };
        *region = Some(made?);
    }
    Ok(regions)
}
