//! Keeps the program's buffers registered between transfers.
//!
//! Memory that cannot stay registered gets no lease, and its transfers pass through the rail's
//! buffers, which is faster than a registration for each.
//!
//! The table has a lock because a thread of the monitor unpins freed memory while the program
//! computes. Only transfers longer than a frame take it. Its holder may allocate and unmap, and so
//! wait for the thread that reads the kernel's events, which never takes it.

mod gpu;
mod maps;
mod monitor;
mod refusals;
mod table;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use self::gpu::GpuTable;
pub use self::table::Counts;
use self::table::{Devices, Hold, Table};
use super::Options;
use super::device::{Access, Device, Keys};

pub struct Cache<D: Device> {
    host: Arc<Mutex<Table<D>>>,
    gpu: GpuTable<D>,
}

/// Keeps memory registered until it is given to `release`.
#[must_use]
pub enum Lease {
    Host(Hold),
    Gpu(Hold),
}

impl Lease {
    pub fn into_handle(self) -> usize {
        match self {
            Self::Host(Hold(index)) => 2 * index,
            Self::Gpu(Hold(index)) => 2 * index + 1,
        }
    }

    pub fn from_handle(handle: usize) -> Self {
        (if handle.is_multiple_of(2) { Self::Host } else { Self::Gpu })(Hold(handle / 2))
    }
}

/// Why no memory can be watched in this process, if so.
pub fn can_watch(hides_pinned_pages: bool) -> io::Result<()> {
    table::subscribe(hides_pinned_pages, || ()).map(drop)
}

impl<D: Device> Cache<D> {
    pub fn new(options: Options) -> Self {
        let host = Arc::new_cyclic(|this| Mutex::new(Table::new(options, this.clone())));
        Self { host, gpu: GpuTable::new(options.cache_limit) }
    }

    /// `least` is `Source` or `Payload`. `None` if the memory is to be copied.
    pub fn lease(
        &mut self,
        devices: Devices<D>,
        memory: Range<usize>,
        least: Access,
    ) -> Option<Lease> {
        self.host.lock().lease(devices, memory, least).map(Lease::Host)
    }

    /// `None` if a device cannot reach the memory.
    pub fn lease_on_gpu(&mut self, devices: Devices<D>, memory: Range<usize>) -> Option<Lease> {
        self.gpu.lease(&devices, &memory).map(Lease::Gpu)
    }

    /// Zeros for a rail that was not asked for.
    pub fn keys(&self, lease: &Lease, rail: usize) -> Keys {
        match lease {
            Lease::Host(hold) => self.host.lock().keys(hold, rail),
            Lease::Gpu(hold) => self.gpu.keys(hold, rail),
        }
    }

    pub fn release(&mut self, lease: Lease) {
        match lease {
            Lease::Host(hold) => self.host.lock().release(hold),
            Lease::Gpu(hold) => self.gpu.release(hold),
        }
    }

    /// Runs `register`, and again with no idle entry left if there was no memory to pin.
    pub fn retry_when_empty<T>(&mut self, register: impl Fn() -> io::Result<T>) -> io::Result<T> {
        self.host.lock().retry_when_empty(register)
    }

    pub fn counts(&self) -> Counts {
        let mut table = self.host.lock();
        table.release_stale();
        table.counts()
    }
}
