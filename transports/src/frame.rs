//! The seam between the transports and the engine.

use std::io;
use std::ops::ControlFlow;

/// The engine's name for a peer: a small index. It has one link at a time, on any transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub u32);

impl LinkId {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The 16 bytes in front of every frame. Only the length means anything to a transport.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Header {
    pub words: [u32; 3],
    kind_and_len: u32,
}

impl Header {
    pub const SIZE: usize = size_of::<Self>();
    pub const MAX_LEN: usize = (1 << 24) - 1;

    #[inline]
    pub fn new(kind: u8, words: [u32; 3], len: usize) -> Self {
        debug_assert!(len <= Self::MAX_LEN);
        Self { words, kind_and_len: (len as u32) << 8 | u32::from(kind) }
    }

    #[inline]
    pub fn kind(self) -> u8 {
        self.kind_and_len as u8
    }

    /// Bytes of payload after this header.
    #[inline]
    pub fn payload_len(self) -> usize {
        (self.kind_and_len >> 8) as usize
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let [a, b, c] = self.words.map(u128::from);
        (a | b << 32 | c << 64 | u128::from(self.kind_and_len) << 96).to_le_bytes()
    }

    #[inline]
    pub fn from_bytes(bytes: [u8; Self::SIZE]) -> Self {
        let bits = u128::from_le_bytes(bytes);
        let word = |i: u32| (bits >> (32 * i)) as u32;
        Self { words: [word(0), word(1), word(2)], kind_and_len: word(3) }
    }
}

/// There is no room now. Nothing was sent; poll, then try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry;

/// What a transport cannot settle by itself about a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    /// The peer does not answer. It may be dead, or only stopped.
    Silent,
    /// The link carries so much that it deserves a faster successor.
    Busy,
}

/// Where a transport delivers what it finds while it is polled.
pub trait Sink {
    /// A frame arrived; `payload` is valid only during the call. `Break` asks the transport to
    /// return soon, because a caller can go on; a transport may still finish its batch.
    fn frame(&mut self, link: LinkId, header: Header, payload: &[u8]) -> ControlFlow<()>;

    /// Stands for [`Self::frame`] where a long payload is delivered as it comes. The payload
    /// follows through `piece`, or through `landing` and `landed`.
    fn begin(&mut self, link: LinkId, header: Header);

    fn piece(&mut self, link: LinkId, bytes: &[u8]);

    /// Where the next bytes of the payload belong, if that is one stretch of memory.
    fn landing(&mut self, link: LinkId) -> Option<&mut [u8]>;

    /// `len` bytes were read to the start of the landing.
    fn landed(&mut self, link: LinkId, len: usize);

    /// The remote memory access of `len` bytes that was started with `token` is complete.
    fn transferred(&mut self, link: LinkId, token: u64, len: usize);

    fn concern(&mut self, _: LinkId, _: Concern) {}

    /// The link is broken for good. Once it is detached, its transfers touch no memory. One that is
    /// resumable may stay attached: it refuses frames, lists new transfers, and is never flushed.
    fn failed(&mut self, link: LinkId, cause: io::Error);
}

/// Payload bytes that were moved in one way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub sent: u64,
    pub received: u64,
}
