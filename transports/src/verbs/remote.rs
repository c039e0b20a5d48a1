//! Memory that peers may use, and how they are told of it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::adapter::Adapter;
use super::cache::Lease;
use super::device::{Access, Device, Region, Target};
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

    pub(super) fn on(&self, peer_rail: usize) -> Target {
        Target { address: self.address, key: self.keys[peer_rail] }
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
}

impl<D: Device> Published<D> {
    pub fn remote(&self) -> Remote {
        self.remote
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
        for lane in &self.links[id].lanes {
            devices[lane.rail] = Some(&self.rails[lane.rail].station.device);
        }
        self.cache.lease(devices, memory, least)
    }

    /// `None` if there is no active port.
    ///
    /// # Safety
    ///
    /// While the result lives, the memory must stay mapped and may change at any time.
    pub unsafe fn publish(&mut self, memory: Range<usize>) -> Result<Option<Published<D>>, Error> {
        let stations = self.connector.stations()?;
        let Some(first) = stations.get(ATOMIC_RAIL) else { return Ok(None) };
        let (mut regions, mut keys) = (Vec::new(), [0; MAX_RAILS]);
        // Verbs refuses to register nothing.
        for (station, key) in stations.iter().zip(&mut keys).filter(|_| !memory.is_empty()) {
            // SAFETY: the caller's promise.
            let register = || unsafe { station.device.register(memory.clone(), Access::Shared) };
            let region = self.cache.retry_when_empty(register);
            let region =
                region.map_err(Error::on(&station.device.port().name, "register memory"))?;
            *key = region.keys().remote;
            regions.push(region);
        }
        let remote =
            Remote { address: memory.start as u64, keys, atomics: first.device.port().atomics };
        Ok(Some(Published { _regions: regions, remote }))
    }

    /// Whether a link has the lane that atomics on its peer's memory need.
    pub fn can_do_atomics(&self, id: LinkId) -> bool {
        let lane = self.links[id].lanes.iter().find(|lane| lane.peer_rail == ATOMIC_RAIL);
        lane.is_some_and(|lane| self.rails[lane.rail].station.device.port().atomics)
    }
}
