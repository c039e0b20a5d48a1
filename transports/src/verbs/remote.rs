//! Memory that peers may use, and how they are told of it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use super::cache::Lease;
use super::device::{Access, Device, Region, RemoteAddress};
use super::{Error, MAX_RAILS, Verbs};
use crate::LinkId;

/// Atomics on one word must all go through one device, so each process keeps them to this port.
pub(super) const ATOMIC_RAIL: usize = 0;

/// An address in another process, with a key for each of that process's ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    address: u64,
    keys: [u32; MAX_RAILS],
    atomics: bool,
}

impl Remote {
    pub(super) fn of(key: crate::Key) -> Option<Self> {
        Some(Self { address: key.address, keys: key.remote_keys?, atomics: false })
    }

    pub fn key(self) -> crate::Key {
        crate::Key { address: self.address, remote_keys: Some(self.keys) }
    }

    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }

    /// Whether an atomic may be aimed at it.
    pub fn is_aligned(&self) -> bool {
        self.address.is_multiple_of(size_of::<u64>() as u64)
    }

    pub fn has_atomics(&self) -> bool {
        self.atomics
    }

    pub(super) fn on(&self, peer_rail: usize) -> RemoteAddress {
        RemoteAddress { address: self.address, key: self.keys[peer_rail] }
    }
}

/// The ports that a process has open, for comparison with another process of the same node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PortSet {
    /// Digests of all their names, and of the name of the device that does the atomics.
    all: u64,
    atomic_device: u64,
}

impl PortSet {
    fn of(names: &[&str]) -> Self {
        let digests = BuildHasherDefault::<DefaultHasher>::default();
        let device = names[ATOMIC_RAIL].split(':').next();
        Self { all: digests.hash_one(names), atomic_device: digests.hash_one(device) }
    }

    /// Whether the two processes' atomics exclude each other. Those of two devices do not.
    pub fn shares_atomics_with(&self, other: &Self) -> bool {
        self.atomic_device == other.atomic_device
    }
}

/// Memory that one peer may read until it is retired.
#[must_use]
pub struct Exposure {
    lease: Lease,
    remote: Remote,
    len: usize,
}

impl Exposure {
    pub fn remote(&self) -> Remote {
        self.remote
    }
}

/// Memory that any peer may read, write and update until this is dropped.
pub struct Published<D: Device = Adapter> {
    _regions: Vec<D::Region>,
    remote: Remote,
    ports: PortSet,
}

impl<D: Device> Published<D> {
    pub fn remote(&self) -> Remote {
        self.remote
    }

    /// Those that it is registered with.
    pub fn ports(&self) -> PortSet {
        self.ports
    }
}

impl<D: Device> Verbs<D> {
    /// `None` if it cannot be registered now. `bytes` must stay as they are until `retire`.
    pub fn expose(&mut self, id: LinkId, bytes: &[u8]) -> Option<Exposure> {
        let (start, len) = (bytes.as_ptr().expose_provenance(), bytes.len());
        let lease = self.lease(id, start..start + len, Access::Source)?;
        let keys = std::array::from_fn(|rail| self.cache.keys(&lease, rail).remote);
        Some(Exposure {
            lease,
            remote: Remote { address: start as u64, keys, atomics: false },
            len,
        })
    }

    pub fn retire(&mut self, exposure: Exposure) {
        self.counts.direct.sent += exposure.len as u64;
        self.cache.release(exposure.lease);
    }

    /// A registration on each of a link's rails.
    pub(super) fn lease(
        &mut self,
        id: LinkId,
        memory: Range<usize>,
        least: Access,
    ) -> Option<Lease> {
        let mut devices = [None; MAX_RAILS];
        for qp in &self.links[id].qps {
            devices[qp.rail] = Some(&self.rails[qp.rail].interface.device);
        }
        self.cache.lease(devices, memory, least)
    }

    /// `None` if there is no active port.
    ///
    /// # Safety
    ///
    /// While the result lives, the memory must stay mapped and may change at any time.
    pub unsafe fn publish(&mut self, memory: Range<usize>) -> Result<Option<Published<D>>, Error> {
        let interfaces = self.connector.interfaces()?;
        let Some(first) = interfaces.get(ATOMIC_RAIL) else { return Ok(None) };
        let (mut regions, mut keys) = (Vec::new(), [0; MAX_RAILS]);
        // Verbs refuses to register nothing.
        for (interface, key) in interfaces.iter().zip(&mut keys).filter(|_| !memory.is_empty()) {
            // SAFETY: the caller's promise.
            let register = || unsafe { interface.device.register(memory.clone(), Access::Shared) };
            let region = self.cache.retry_when_empty(register);
            let region =
                region.map_err(Error::on(&interface.device.port().name, "register memory"))?;
            *key = region.keys().remote;
            regions.push(region);
        }
        let remote =
            Remote { address: memory.start as u64, keys, atomics: first.device.port().atomics };
        let names = Vec::from_iter(interfaces.iter().map(|it| it.device.port().name.as_str()));
        Ok(Some(Published { _regions: regions, remote, ports: PortSet::of(&names) }))
    }

    /// Whether a link has the queue pair that atomics on its peer's memory need.
    pub fn can_do_atomics(&self, id: LinkId) -> bool {
        let qp = self.links[id].qps.iter().find(|qp| qp.peer_rail == ATOMIC_RAIL);
        qp.is_some_and(|qp| self.rails[qp.rail].interface.device.port().atomics)
    }
}
