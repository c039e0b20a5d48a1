//! The values with which data moves from buffer to buffer, beside a link.

use std::ops::Range;

use ferrule_datatype::{Buffer, MemoryKind};
use serde::{Deserialize, Serialize};

use crate::TransportId;
use crate::runs::Stride;

/// A key holds this many remote keys at most, one for each of its owner's ports. Further ports are
/// not used.
pub const MAX_RAILS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathCapabilities {
    /// The kinds of memory that it may reach, at either end.
    pub memory: &'static [MemoryKind],
    /// Less than this is better sent in frames.
    pub min_len: usize,
    /// The most to expose at once.
    pub segment: usize,
    /// Strided data can be exposed if its blocks have this many bytes.
    pub min_block: Option<usize>,
    /// The caller's CPU copies, before the call returns.
    pub uses_cpu: bool,
}

/// A place in a peer's memory, with the right to use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub(crate) address: u64,
    /// `None` for memory that needs no registration. A port that it is not registered on has zero.
    pub(crate) remote_keys: Option<[u32; MAX_RAILS]>,
    /// `None` if the bytes are consecutive.
    pub(crate) stride: Option<Stride>,
}

impl Key {
    /// For a path that needs no registration.
    pub fn of_address(address: usize) -> Self {
        Self { address: address as u64, remote_keys: None, stride: None }
    }

    /// The place that is `offset` bytes further on, in memory that is not strided.
    #[must_use]
    pub fn at(self, offset: usize) -> Self {
        debug_assert!(self.stride.is_none());
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// What a peer may do with exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Memory that one peer may use until it is retired.
#[must_use]
#[derive(Debug)]
pub struct Exposure {
    pub(crate) transport: TransportId,
    pub(crate) access: Access,
    pub(crate) key: Key,
    /// What the transport needs to retire it.
    pub(crate) handle: usize,
}

impl Exposure {
    pub fn key(&self) -> Key {
        self.key
    }
}

/// Memory that any peer may read and write until this is dropped.
pub struct Registration {
    key: Key,
    len: usize,
    _regions: Box<dyn Send + Sync>,
}

impl Registration {
    pub(crate) fn new(key: Key, len: usize, regions: impl Send + Sync + 'static) -> Self {
        Self { key, len, _regions: Box::new(regions) }
    }

    pub fn key(&self) -> Key {
        self.key
    }

    /// The memory that a peer's key names, if `len` bytes at it lie within this.
    pub fn locate(&self, key: Key, len: usize) -> Option<*mut u8> {
        let offset = usize::try_from(key.address.checked_sub(self.key.address)?).ok()?;
        (offset.checked_add(len)? <= self.len)
            .then(|| std::ptr::with_exposed_provenance_mut(key.address as usize))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferKind {
    Get,
    Put,
    Flush,
}

/// A transfer as it was started. Any part of it may have been done. A flush has an empty buffer.
pub struct UnfinishedTransfer {
    pub token: u64,
    pub kind: TransferKind,
    pub key: Key,
    pub buffer: Buffer,
    pub range: Range<usize>,
}

/// What became of a get, put or flush.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    Done,
    /// The buffer is in use until the sink hears of the token, or the link is detached.
    Started,
    /// The data has to go in frames. A part of it may have been copied.
    Refused,
}
