//! The little that the transport asks of an RDMA port.
//!
//! [`Adapter`](super::Adapter) answers with `libibverbs`; the tests have a simulated device. The
//! words and rules are those of verbs.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{BorrowedFd, RawFd};

use rdma_mummy_sys::{ibv_wc, ibv_wc_status};

use super::route::{PathRecord, Port};

/// How deep a device's queues are.
#[derive(Clone, Copy, Debug)]
pub struct Depths {
    /// For all queue pairs together.
    pub receives: usize,
    /// Zero if they share one receive queue, and else the depth of each one's own.
    pub own_receives: usize,
    /// For each queue pair.
    pub sends: u32,
    /// For all queue pairs together.
    pub send_completions: usize,
    /// The most parts in the gather list of a read or write. At least one.
    pub parts: usize,
}

/// A list of this many makes no adapter's work requests longer than its inline data does.
pub const MOST_PARTS: usize = 4;

impl Depths {
    /// What a device provides, unless its limits are lower.
    pub const WANTED: Self = Self {
        receives: 4096,
        own_receives: 0,
        sends: 128,
        send_completions: 4095,
        parts: MOST_PARTS,
    };
}

/// What a region is registered for. The device may read any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the device itself writes to it.
    Local,
    /// Peers read it, and it may be mapped read-only.
    Source,
    /// Peers read it and the device writes to it, in any order until the completion.
    Payload,
    /// Like `Payload`, but not pinned: the device follows the page tables.
    OnDemand,
    /// Peers do as they like, and their writes keep their order.
    Shared,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

/// Memory of ours. The key is ignored for work that is inline.
#[derive(Clone, Copy, Debug)]
pub struct Local {
    pub address: usize,
    pub len: u32,
    pub key: u32,
}

impl Local {
    pub const NOTHING: Self = Self { address: 0, len: 0, key: 0 };
}

/// Memory of a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct RemoteAddress {
    pub address: u64,
    pub key: u32,
}

impl RemoteAddress {
    #[inline]
    pub fn at(self, offset: usize) -> Self {
        Self { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// An access to a peer's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteOp {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug)]
pub enum Verb {
    Send,
    Remote(RemoteOp, RemoteAddress),
}

/// One work request.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub id: u64,
    pub verb: Verb,
    pub local: Local,
    /// The bytes are taken during the post.
    pub inline: bool,
    /// It asks for a completion. Earlier work keeps its place in the queue until one is polled.
    pub signalled: bool,
}

/// Laid out as `libibverbs` writes it, so that polling converts nothing.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Completion(ibv_wc);

impl Completion {
    /// `status` is an `ibv_wc_status`.
    #[cfg(any(test, feature = "simulation"))]
    pub fn new(id: u64, queue: u32, len: u32, status: u32) -> Self {
        // SAFETY: every field is an integer.
        let blank = unsafe { std::mem::zeroed() };
        Self(ibv_wc { wr_id: id, qp_num: queue, byte_len: len, status, ..blank })
    }

    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// The number of the queue pair.
    #[inline]
    pub fn queue(&self) -> u32 {
        self.0.qp_num
    }

    /// Meaningful only for a receive that succeeded.
    #[inline]
    pub fn received(&self) -> usize {
        self.0.byte_len as usize
    }

    /// The status and the vendor's syndrome, unless it succeeded.
    #[inline]
    pub fn failure(&self) -> Option<(u32, u32)> {
        (self.0.status != ibv_wc_status::IBV_WC_SUCCESS)
            .then_some((self.0.status, self.0.vendor_err))
    }
}

/// The two completion queues of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Send,
    Receive,
}

/// What a device reports outside its completion queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    PortDown,
    PortUp,
    /// The queue pair of this number is broken.
    QueueFailed(u32, String),
    /// All queue pairs are.
    Fatal(String),
}

/// Registered memory. Dropping it ends all access by its keys.
pub trait Region: Send + Sync {
    fn keys(&self) -> Keys;
}

/// A queue pair. Dropping it ends its work, and may lose completions that were not polled.
pub trait Queue: Send {
    /// Fits in 24 bits.
    fn number(&self) -> u32;

    fn max_inline(&self) -> usize;

    /// Makes it ready to receive and to send.
    fn connect(&mut self, path: &PathRecord) -> io::Result<()>;

    /// Whether the bytes of each of the peer's writes become visible from first to last.
    fn writes_in_order(&self) -> bool;

    /// # Safety
    ///
    /// The local memory must stay valid, and unused by others, until the work is complete or the
    /// queue pair is dropped; if it is inline, during the call.
    unsafe fn post(&mut self, work: Work) -> io::Result<()>;

    /// Posts a signalled read or write whose local memory is `parts`, none of them empty.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`].
    unsafe fn post_list(&mut self, id: u64, verb: Verb, parts: &[Local]) -> io::Result<()>;

    /// As [`Device::post_receives`], for a connected queue pair with a receive queue of its own.
    ///
    /// # Safety
    ///
    /// Each is the device's until its completion, or until the queue pair is dropped.
    unsafe fn post_receives(
        &mut self,
        buffers: impl Iterator<Item = (u64, Local)>,
    ) -> io::Result<()>;

    /// Fails its work, and takes no more from the peer.
    fn halt(&mut self);
}

/// A queue pair for unreliable datagrams, which is ready to receive and to send. Its completion
/// queues are its own, but make the device's descriptors readable.
pub trait DatagramQueue: Send + Sync {
    /// The way to one port.
    type Address: Send + Sync;

    fn number(&self) -> u32;

    fn max_inline(&self) -> usize;

    fn resolve(&self, path: &PathRecord) -> io::Result<Self::Address>;

    /// Sends at most one MTU to the queue pair of this number.
    ///
    /// # Safety
    ///
    /// As for [`Queue::post`]. The address must live as long as the memory.
    unsafe fn post(&self, work: Work, to: &Self::Address, queue: u32) -> io::Result<()>;

    /// # Safety
    ///
    /// As for [`Queue::post_receives`].
    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()>;

    /// As [`Device::poll`].
    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]>;

    /// As [`Device::arm`].
    fn arm(&self) -> io::Result<()>;
}

/// One port, with a protection domain, two completion queues, and mostly a shared receive queue.
pub trait Device: Send + Sync + 'static {
    type Region: Region;
    type Queue: Queue;
    type Datagrams: DatagramQueue;

    fn port(&self) -> &Port;

    /// Whether the port is still active. It may take a system call.
    fn is_up(&self) -> bool {
        true
    }

    fn depths(&self) -> Depths;

    /// # Safety
    ///
    /// Whoever is told the remote key can use the memory as `access` allows.
    unsafe fn register(&self, memory: Range<usize>, access: Access) -> io::Result<Self::Region>;

    /// As [`Self::register`] for [`Access::Payload`], of another device's memory that has these addresses.
    ///
    /// # Safety
    ///
    /// Whoever is told the remote key can read the memory.
    unsafe fn register_dma_buf(&self, _: BorrowedFd, _: Range<usize>) -> io::Result<Self::Region> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Whether a forked child goes without the pages that are pinned at the time.
    fn hides_pinned_pages(&self) -> bool;

    fn create_queue(&self) -> io::Result<Self::Queue>;

    /// Takes the index of a partition key, and the depths by [`Side`].
    fn create_datagram_queue(
        &self,
        partition: u16,
        depths: [u32; 2],
    ) -> io::Result<Self::Datagrams>;

    /// Posts buffers to the shared receive queue, each with the id for its completion.
    ///
    /// # Safety
    ///
    /// Each is the device's until its completion, or until no queue pair is left.
    unsafe fn post_receives(&self, buffers: impl Iterator<Item = (u64, Local)>) -> io::Result<()>;

    /// Returns the part of `room` that it has filled.
    fn poll<'a>(
        &self,
        side: Side,
        room: &'a mut [MaybeUninit<Completion>],
    ) -> io::Result<&'a [Completion]>;

    /// Has the next completion make a descriptor readable.
    fn arm(&self) -> io::Result<()>;

    fn descriptors(&self) -> impl Iterator<Item = RawFd>;

    /// Takes the notifications of completions off their descriptor.
    fn clear_notifications(&self);

    /// Never blocks. After `None`, no descriptor is readable for an event until there is a new one.
    fn next_event(&self) -> Option<Event>;

    /// The status of a completion, in words.
    fn describe(&self, status: u32) -> String;
}
