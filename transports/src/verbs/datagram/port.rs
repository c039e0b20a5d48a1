//! The queue pair that all datagram links of one port and partition share, with its buffers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::net::Ipv6Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use crate::verbs::device::{Access, DatagramQueue, Device, Local};
use crate::verbs::pinned::Pinned;
use crate::verbs::route::PathRecord;

/// Each receive starts with room for a global routing header, whether or not the packet has one.
const ROUTING_HEADER: usize = 40;

const MOST_RECEIVES: usize = 1024;
const FEWEST_RECEIVES: usize = 32;

pub type Address<D> = <<D as Device>::Datagrams as DatagramQueue>::Address;

/// What tells one [`Address`] from another.
type Destination = (u16, Option<(u8, Ipv6Addr)>);

pub struct DatagramPort<D: Device> {
    /// First, so that it is dropped before what its work uses.
    pub queue: D::Datagrams,
    /// One for each of the peers' ports, since on RoCE making one takes ARP.
    addresses: Mutex<HashMap<Destination, Arc<Address<D>>>>,
    /// The send buffers come first.
    buffers: Pinned<D>,
    buffer_len: usize,
    pub sends: u16,
    pub partition: u16,
    /// New links get another queue pair.
    pub has_failed: AtomicBool,
}

impl<D: Device> DatagramPort<D> {
    /// It pins about `budget` bytes at most.
    pub fn new(device: &D, partition: u16, budget: usize) -> io::Result<Self> {
        let buffer_len = (ROUTING_HEADER + usize::from(device.port().mtu)).next_multiple_of(64);
        let receives = (budget / buffer_len).clamp(FEWEST_RECEIVES, MOST_RECEIVES);
        let receives = receives.min(device.depths().receives) as u16;
        let sends = receives.div_ceil(4).min(device.depths().sends as u16);
        let port = Self {
            addresses: Mutex::default(),
            queue: device.create_datagram_queue(partition, [sends, receives].map(u32::from))?,
            buffers: Pinned::new(
                device,
                usize::from(sends + receives) * buffer_len,
                Access::Local,
            )?,
            buffer_len,
            sends,
            partition,
            has_failed: AtomicBool::new(false),
        };
        // SAFETY: nothing has used them yet.
        unsafe { port.post_receives(sends..sends + receives)? };
        Ok(port)
    }

    pub fn resolve(&self, path: &PathRecord) -> io::Result<Arc<Address<D>>> {
        Ok(match self.addresses.lock().entry((path.lid, path.global)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => place.insert(Arc::new(self.queue.resolve(path)?)).clone(),
        })
    }

    /// # Safety
    ///
    /// They are receive buffers that are neither posted nor borrowed.
    pub unsafe fn post_receives(&self, buffers: impl Iterator<Item = u16>) -> io::Result<()> {
        let buffers = buffers.map(|buffer| (buffer.into(), self.local(buffer, self.buffer_len)));
        // SAFETY: the caller's promise, and the buffers outlive the queue pair.
        unsafe { self.queue.post_receives(buffers) }
    }

    pub fn local(&self, buffer: u16, len: usize) -> Local {
        self.buffers.local(usize::from(buffer) * self.buffer_len, len)
    }

    /// # Safety
    ///
    /// The buffer has come back in a completion of `len` bytes, and is not posted meanwhile.
    pub unsafe fn packet(&self, buffer: u16, len: usize) -> &[u8] {
        let start = self.buffers.at(usize::from(buffer) * self.buffer_len + ROUTING_HEADER);
        let len = len.min(self.buffer_len).saturating_sub(ROUTING_HEADER);
        // SAFETY: it lies within the buffer, which the device is done with.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// # Safety
    ///
    /// It is a send buffer that is neither posted nor borrowed.
    pub unsafe fn fill(&self, buffer: u16, len: usize, fill: impl FnOnce(&mut [u8])) {
        assert!(len <= self.buffer_len);
        let start = self.buffers.at(usize::from(buffer) * self.buffer_len);
        // SAFETY: the caller's promise.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len) });
    }
}
