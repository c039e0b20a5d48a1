//! Registered memory of our own.

use std::io;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::device::{Access, Device, Keys, Local, Region, RemoteAddress};

/// Zeroed at first. The device writes to it at any time, so it is only ever seen by pointer.
pub struct Pinned<D: Device> {
    /// Dropped before the mapping.
    _region: D::Region,
    map: MmapRaw,
    keys: Keys,
}

impl<D: Device> Pinned<D> {
    pub fn new(device: &D, len: usize, access: Access) -> io::Result<Self> {
        let map = MmapRaw::from(MmapMut::map_anon(len)?);
        // A child has no use for it, and `fork` would have to copy each pinned page at once.
        map.advise(Advice::DontFork)?;
        let start = map.as_ptr().expose_provenance();
        // SAFETY: the memory is ours, and no reference to it outlives an access by the device.
        let region = unsafe { device.register(start..start + len, access)? };
        Ok(Self { keys: region.keys(), _region: region, map })
    }

    #[inline]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(offset)
    }

    #[inline]
    pub fn local(&self, offset: usize, len: usize) -> Local {
        Local { address: self.at(offset).addr(), len: len as u32, key: self.keys.local }
    }

    pub fn remote_address(&self) -> RemoteAddress {
        RemoteAddress { address: self.at(0).addr() as u64, key: self.keys.remote }
    }
}
