//! RDMA as a path: memory that peers may use, and the keys by which they do.

use std::ops::Range;

use ferrule_datatype::{Buffer, MemoryKind};

use super::cache::Lease;
use super::device::{self, Device, Region, RemoteOp};
use super::transfer::Remote;
use super::{Error, MAX_PAYLOAD, MAX_RAILS, Verbs};
use crate::transport::Rma;
use crate::{Access, Exposure, Key, LinkId, PathCapabilities, Registration, Transfer};

/// Reading one segment takes much longer than asking for the next.
const SEGMENT: usize = 8 << 20;

pub const CAPABILITIES: PathCapabilities = PathCapabilities {
    memory: &[MemoryKind::Host, MemoryKind::Cuda],
    // One frame is cheaper to copy than to register.
    min_len: MAX_PAYLOAD + 1,
    segment: SEGMENT,
    // Each block takes a read of its own, which should carry as much as a frame.
    min_block: Some(MAX_PAYLOAD),
    uses_cpu: false,
};

impl<D: Device> Rma for Verbs<D> {
    fn has_path(&self, id: LinkId) -> bool {
        !self.datagrams.has(id)
    }

    fn expose(
        &mut self,
        id: LinkId,
        memory: (Range<usize>, MemoryKind),
        access: Access,
    ) -> Option<(Key, usize)> {
        // The cache's registrations outlive a transfer, so peers must not be able to write to them.
        if access == Access::Write || memory.0.is_empty() {
            return None;
        }
        let address = memory.0.start as u64;
        let lease = self.lease(id, memory, device::Access::Source)?;
        let remote_keys = Some(std::array::from_fn(|rail| self.cache.keys(&lease, rail).remote));
        Some((Key { address, remote_keys, stride: None }, lease.into_handle()))
    }

    fn retire(&mut self, exposure: Exposure, moved: usize) {
        self.counts.direct.sent += moved as u64;
        self.cache.release(Lease::from_handle(exposure.handle));
    }

    fn accepts(&self, id: LinkId, key: &Key) -> bool {
        // A key that was made for an earlier link may lack this one's ports.
        let qps = &self.links[id].qps;
        key.remote_keys.is_some_and(|keys| qps.iter().all(|qp| keys[qp.peer_rail] != 0))
    }

    fn get(&mut self, id: LinkId, key: Key, into: (Buffer, Range<usize>), token: u64) -> Transfer {
        let Some(remote) = Remote::new(key) else { return Transfer::Refused };
        if self.start(id, RemoteOp::Read, into, remote, token) {
            Transfer::Started
        } else {
            Transfer::Refused
        }
    }

    fn put(&mut self, id: LinkId, key: Key, from: (Buffer, Range<usize>), token: u64) -> Transfer {
        let Some(remote) = Remote::new(key) else { return Transfer::Refused };
        if self.start(id, RemoteOp::Write, from, remote, token) {
            Transfer::Started
        } else {
            Transfer::Refused
        }
    }

    fn flush(&mut self, id: LinkId, key: Key, token: u64) -> Transfer {
        let Some(remote) = Remote::new(key) else { return Transfer::Refused };
        self.start_flush(id, remote, token);
        Transfer::Started
    }

    unsafe fn register(&mut self, memory: Range<usize>) -> Option<Registration> {
        let log = |error: &Error| tracing::info!(%error, "memory stays private");
        let interfaces = self.connector.interfaces().inspect_err(log).ok()?;
        interfaces.first()?;
        let (mut regions, mut keys) = (Vec::new(), [u32::MAX; MAX_RAILS]);
        // Verbs refuses to register nothing, and no transfer will use those keys.
        for (interface, key) in interfaces.iter().zip(&mut keys).filter(|_| !memory.is_empty()) {
            let device = &interface.device;
            // SAFETY: the caller's promise.
            let register = || unsafe { device.register(memory.clone(), device::Access::Shared) };
            let region = self.cache.retry_when_empty(register);
            let region = region.map_err(Error::on(&device.port().name, "register memory"));
            let region = region.inspect_err(log).ok()?;
            *key = region.keys().remote;
            regions.push(region);
        }
        let key = Key { address: memory.start as u64, remote_keys: Some(keys), stride: None };
        Some(Registration::new(key, memory.len(), regions))
    }
}

impl<D: Device> Verbs<D> {
    /// A registration on each of a link's rails.
    pub(super) fn lease(
        &mut self,
        id: LinkId,
        (memory, kind): (Range<usize>, MemoryKind),
        least: device::Access,
    ) -> Option<Lease> {
        let mut devices = [None; MAX_RAILS];
        for qp in &self.links[id].qps {
            devices[qp.rail] = Some(&self.rails[qp.rail].interface.device);
        }
        match kind {
            MemoryKind::Host => self.cache.lease(devices, memory, least),
            MemoryKind::Cuda => self.cache.lease_on_gpu(devices, memory),
        }
    }
}
