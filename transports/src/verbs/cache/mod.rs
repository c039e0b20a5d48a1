//! Keeps the program's buffers registered between transfers.
//!
//! Memory that cannot stay registered gets no lease, and its transfers pass through the rail's
//! buffers, which is faster than a registration for each.
//!
//! The table has a lock because a thread of the monitor unpins freed memory while the program
//! computes. Only transfers longer than a frame take it. Its holder may allocate and unmap, and so
//! wait for the thread that reads the kernel's events, which never takes it.

mod maps;
mod monitor;
mod refusals;
mod table;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::table::{Counts, Lease};
use self::table::{Devices, Table};
use super::Options;
use super::device::{Access, Device, Keys};

pub struct Cache<D: Device>(Arc<Mutex<Table<D>>>);

/// Why no memory can be watched in this process, if so.
pub fn can_watch(hides_pinned_pages: bool) -> io::Result<()> {
    table::subscribe(hides_pinned_pages, || ()).map(drop)
}

impl<D: Device> Cache<D> {
    pub fn new(options: Options) -> Self {
        Self(Arc::new_cyclic(|this| Mutex::new(Table::new(options, this.clone()))))
    }

    /// `least` is `Source` or `Payload`. `None` if the memory is to be copied.
    pub fn lease(
        &mut self,
        devices: Devices<D>,
        memory: Range<usize>,
        least: Access,
    ) -> Option<Lease> {
        self.0.lock().lease(devices, memory, least)
    }

    /// Zeros for a rail that was not asked for.
    pub fn keys(&self, lease: &Lease, rail: usize) -> Keys {
        self.0.lock().keys(lease, rail)
    }

    pub fn release(&mut self, lease: Lease) {
        self.0.lock().release(lease);
    }

    /// Runs `register`, and again with no idle entry left if there was no memory to pin.
    pub fn retry_when_empty<T>(&mut self, register: impl Fn() -> io::Result<T>) -> io::Result<T> {
        self.0.lock().retry_when_empty(register)
    }

    pub fn counts(&self) -> Counts {
        let mut table = self.0.lock();
        table.release_stale();
        table.counts()
    }
}
