//! The three transports behind one `match`.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::{Buffer, memory};
use ferrule_transports::shm::{self, Shm};
use ferrule_transports::tcp::Tcp;
use ferrule_transports::verbs::{self, Verbs};
use ferrule_transports::{Header, Retry, Sink};
use smallvec::{SmallVec, smallvec};

use crate::connect::Channel;
use crate::peer::PeerId;

/// One item for each descriptor that a sleeper watches. With up to four rails, it needs no heap.
pub type PerDescriptor<T> = SmallVec<[T; 11]>;

/// A poll of the sockets is a system call, so while other transports are busier it is left out of
/// this many passes.
const TCP_REST: u32 = 63;

/// Passes between two looks for idle rings.
const SWEEP_PERIOD: u32 = 1 << 14;

/// Bounds how long a notice waits behind a frame, and the memory for packing one.
const TCP_FRAME: usize = 8 << 20;
const TCP_PACKED_FRAME: usize = 128 << 10;

/// Long enough to spread the cost of a frame, short enough for both ends to copy at once.
/// Packing is slower than copying, so it gains more from an early start of the reader.
const SHM_FRAMES: Range<usize> = 32 << 10..64 << 10;
const SHM_PACKED_FRAMES: Range<usize> = 8 << 10..32 << 10;

/// Beyond this, the round trip of an offer costs less than a third copy might.
const SHM_EAGER: usize = 256 << 10;

/// When a link switches protocols.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The longest payload of one frame of this message.
    pub frame: usize,
    /// The longest message that is sent before it is matched.
    pub eager: usize,
}

pub struct Wire {
    pub shm: Shm,
    pub verbs: Verbs,
    pub tcp: Tcp,
    passes: u32,
    tcp_rest: u32,
    /// TCP writes from memory, so what is not contiguous is packed here first.
    staging: Vec<u8>,
    pub staged_bytes: u64,
}

impl Wire {
    /// This much shares a cache line with its header.
    pub const SHORT: usize = shm::INLINE;

    /// No transport needs more than one frame for this much.
    pub const DIRECT: usize = 4 << 10;

    pub fn new(shm: shm::Connector, verbs: verbs::Connector) -> io::Result<Self> {
        let (shm, verbs, tcp) = (Shm::new(shm)?, Verbs::new(verbs), Tcp::new()?);
        Ok(Self { shm, verbs, tcp, passes: 0, tcp_rest: 0, staging: Vec::new(), staged_bytes: 0 })
    }

    pub fn attach(
        &mut self,
        peer: PeerId,
        channel: Channel,
        socket: Arc<OwnedFd>,
    ) -> io::Result<Transport> {
        match channel {
            Channel::Shm(connection) => {
                self.shm.attach(peer, connection, socket).map(|()| Transport::Shm)
            }
            Channel::Verbs(connection) => {
                self.verbs.attach(peer, connection);
                Ok(Transport::Verbs)
            }
            Channel::Tcp => self.tcp.attach(peer, socket).map(|()| Transport::Tcp),
        }
    }

    pub fn detach(&mut self, transport: Transport, peer: PeerId) {
        match transport {
            Transport::Shm => self.shm.detach(peer),
            Transport::Verbs => self.verbs.detach(peer),
            Transport::Tcp => self.tcp.detach(peer),
        }
    }

    pub fn limits(&self, transport: Transport, peer: PeerId, message: &Buffer) -> Limits {
        match transport {
            Transport::Shm => {
                let frames =
                    if message.as_contiguous().is_some() { SHM_FRAMES } else { SHM_PACKED_FRAMES };
                let frame = (message.len() / 4).clamp(frames.start, frames.end);
                let most = self.shm.max_payload(peer);
                Limits { frame: frame.min(most), eager: most.min(SHM_EAGER) }
            }
            Transport::Verbs => Limits { frame: verbs::MAX_PAYLOAD, eager: 2 * verbs::MAX_PAYLOAD },
            Transport::Tcp => {
                let frame =
                    if message.as_contiguous().is_some() { TCP_FRAME } else { TCP_PACKED_FRAME };
                Limits { frame, eager: TCP_PACKED_FRAME }
            }
        }
    }

    /// [`Self::try_send`] for at most [`Self::SHORT`] bytes.
    #[inline(always)]
    pub fn try_send_short(
        &mut self,
        transport: Transport,
        peer: PeerId,
        header: Header,
        bytes: &[u8],
    ) -> Result<(), Retry> {
        match transport {
            Transport::Shm => self.shm.try_send_short(peer, header, bytes),
            Transport::Verbs => self.try_send_short_by_verbs(peer, header, bytes),
            Transport::Tcp => Err(Retry),
        }
    }

    /// Out of line, so that the path through shared memory saves no registers for it.
    #[inline(never)]
    fn try_send_short_by_verbs(
        &mut self,
        peer: PeerId,
        header: Header,
        bytes: &[u8],
    ) -> Result<(), Retry> {
        self.verbs.try_send(
            peer,
            header,
            #[inline(always)]
            |room| memory::copy_slice(bytes, room),
        )
    }

    /// For the transports that take a frame whole or not at all. The payload is at `offset` in
    /// `message`.
    pub fn try_send(
        &mut self,
        transport: Transport,
        peer: PeerId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        match transport {
            Transport::Shm => self.shm.try_send(peer, header, message, offset),
            Transport::Verbs => {
                self.verbs.try_send(peer, header, |room| message.pack(offset, room))
            }
            Transport::Tcp => Err(Retry),
        }
    }

    /// After `Retry`, the same frame must be the next that is tried on this link.
    pub fn send(
        &mut self,
        transport: Transport,
        peer: PeerId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        if transport != Transport::Tcp {
            return self.try_send(transport, peer, header, message, offset);
        }
        self.tcp_rest = 0;
        let len = header.payload_len();
        if let Some(bytes) = message.bytes() {
            return self.tcp.send(peer, header, &bytes[offset..offset + len]);
        }
        self.staging.resize(len, 0);
        message.pack(offset, &mut self.staging);
        self.staged_bytes += len as u64;
        self.tcp.send(peer, header, &self.staging)
    }

    /// Whether all that we sent will arrive even if we close the link now.
    pub fn is_flushed(&mut self, transport: Transport, peer: PeerId) -> bool {
        match transport {
            Transport::Shm => true,
            Transport::Verbs => self.verbs.is_flushed(peer),
            Transport::Tcp => self.tcp.is_flushed(peer),
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
        let mut moved = self.shm.poll(sink);
        self.passes = self.passes.wrapping_add(1);
        if self.verbs.is_active() | self.tcp.is_active() {
            moved |= self.poll_network(moved, sink);
        }
        if self.passes.is_multiple_of(SWEEP_PERIOD) {
            self.shm.sweep();
        }
        moved
    }

    #[inline(never)]
    fn poll_network(&mut self, rings_moved: bool, sink: &mut impl Sink) -> bool {
        let mut moved = self.verbs.is_active() && self.verbs.poll(sink);
        if rings_moved || moved {
            self.tcp_rest = TCP_REST;
        }
        if self.tcp.is_active() && self.passes & self.tcp_rest == 0 && self.tcp.poll(sink) {
            (moved, self.tcp_rest) = (true, 0);
        }
        moved
    }

    /// For when passes come slowly anyway.
    pub fn poll_sockets_always(&mut self) {
        self.tcp_rest = 0;
    }

    /// Delivers all that a peer sent before it left.
    pub fn drain(&mut self, transport: Transport, peer: PeerId, sink: &mut impl Sink) {
        match transport {
            Transport::Shm => self.shm.drain(peer, sink),
            Transport::Verbs => self.verbs.drain(peer, sink),
            Transport::Tcp => self.tcp.drain(peer, sink),
        }
    }

    /// Prepares to sleep. After `Some`, whatever one more pass does not find makes one of the
    /// descriptors readable.
    pub fn arm(&mut self) -> Option<PerDescriptor<RawFd>> {
        self.poll_sockets_always();
        let mut descriptors =
            smallvec![self.shm.descriptor().as_raw_fd(), self.tcp.descriptor().as_raw_fd()];
        if self.verbs.is_active() {
            let mut armed = ferrule_transports::Armed::default();
            self.verbs.arm(&mut armed);
            descriptors.extend(armed.descriptors);
        }
        self.shm.arm(&mut Default::default()).then_some(descriptors)
    }

    pub fn disarm(&mut self) {
        self.shm.disarm();
        if self.verbs.is_active() {
            self.verbs.disarm();
        }
    }
}
