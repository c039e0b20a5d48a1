//! Shared memory between processes on one node.
//!
//! Invariant: every link is either *watched*, and then polled on each pass, or *parked*, and then
//! its peer rings our bell when it writes. So a pass costs nothing for idle neighbours.

pub mod arena;
pub mod barrier;
mod bell;
mod bounce;
mod connection;
mod doorbell;
mod kernel_copy;
mod link;
pub mod passing;
mod peer_arena;
mod ring;
mod segment;
mod stores;
mod sync;

use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use ferrule_base::counters::{Counter, Counters};
use ferrule_datatype::Buffer;

use self::arena::Arena;
pub use self::connection::{Connection, Connector, Presence};
pub use self::doorbell::Doorbell;
use self::link::Link;
pub use self::segment::{Segment, SegmentPath};
pub use self::stores::Stores;
use crate::frame::Traffic;
use crate::link_map::LinkMap;
use crate::transport::{PollCost, Properties, SHORTEST_SLEEP, SocketKind, Transport};
use crate::{Armed, Capabilities, Header, Limits, LinkId, Options, Retry, Sink};

/// Frames taken from one ring in one pass, so that a flood cannot starve the other links.
const BATCH: usize = 64;

/// Slots that are fetched ahead, enough to cover the time that a line takes from another core.
const PREFETCHED: u32 = 8;

/// This many links are polled for less than it costs to park one.
const ALWAYS_WATCHED: usize = 4;

/// Long enough to spread the cost of a frame, short enough for both ends to copy at once.
/// Packing is slower than copying, so it gains more from an early start of the reader.
const FRAMES: Range<usize> = 32 << 10..64 << 10;
const PACKED_FRAMES: Range<usize> = 8 << 10..32 << 10;

/// Beyond this, the round trip of a rendezvous costs less than a third copy might.
const EAGER: usize = 256 << 10;

/// The same for data in the arena, which a rendezvous copies once and with no system call.
const EAGER_FROM_ARENA: usize = 32 << 10;

/// A look at one ring costs a fraction of a pass, so a direct receive takes this many for each pass
/// that a waiter would spin.
const LOOKS_PER_SPIN: u32 = 2;

const _: () = assert!(crate::SHORT == ring::INLINE);

pub(crate) struct Shm {
    links: LinkMap<Link>,
    watched: Vec<LinkId>,
    parked: Vec<LinkId>,
    connector: Connector,
    kernel_copy: bool,
    /// A rendezvous then costs a turn of the scheduler.
    shares_cores: bool,
    /// What went through the rings, and what went straight between the programs' buffers.
    traffic: Traffic,
    by_kernel: Traffic,
}

/// Links share the 64 bits of the bell.
fn bell_bit(id: LinkId) -> u64 {
    1 << (id.0 % 64)
}

impl Transport for Shm {
    type Connector = Connector;

    const PROPERTIES: Properties = Properties {
        title: "shared memory",
        capabilities: Capabilities { shares_memory: true, is_resumable: false },
        path: Some(kernel_copy::CAPABILITIES),
        poll_cost: PollCost::Loads,
        socket: SocketKind::Unix,
        needs_ready: false,
        falls_back: false,
        is_for_tests: false,
    };

    fn new(connector: &Connector, options: &Options) -> io::Result<Self> {
        Ok(Self {
            links: LinkMap::new(),
            watched: Vec::new(),
            parked: Vec::new(),
            connector: connector.clone(),
            kernel_copy: options.kernel_copy,
            shares_cores: options.ranks_per_core > 1,
            traffic: Traffic::default(),
            by_kernel: Traffic::default(),
        })
    }

    fn attach(
        &mut self,
        id: LinkId,
        connection: Connection,
        socket: Option<Arc<OwnedFd>>,
    ) -> io::Result<()> {
        self.links.insert(id, Link::new(connection, socket.expect("the link is not resumable")));
        self.watched.push(id);
        Ok(())
    }

    fn detach(&mut self, id: LinkId) {
        self.links.remove(id);
        self.watched.retain(|&other| other != id);
        self.parked.retain(|&other| other != id);
    }

    fn is_active(&self) -> bool {
        true
    }

    #[inline]
    fn limits(&self, id: LinkId, message: &Buffer) -> Limits {
        let frames = if message.as_contiguous().is_some() { FRAMES } else { PACKED_FRAMES };
        let frame = (message.len() / 4).clamp(frames.start, frames.end);
        // The writer has room to fill one frame while the reader empties another.
        let most = self.links[id].connection.bulk_len as usize / 4;
        let is_direct = message.len() > EAGER_FROM_ARENA && self.is_read_directly(id, message);
        let eager = if is_direct { EAGER_FROM_ARENA } else { EAGER };
        Limits { frame: frame.min(most), eager: most.min(eager) }
    }

    #[inline(always)]
    fn try_send_short(&mut self, id: LinkId, header: Header, bytes: &[u8]) -> Result<(), Retry> {
        self.links[id].try_send_short(header, bytes)?;
        self.traffic.sent += bytes.len() as u64;
        Ok(())
    }

    #[inline]
    fn try_send(&mut self, id: LinkId, header: Header, message: &Buffer) -> Result<(), Retry> {
        self.send(id, header, message, 0)
    }

    fn send(
        &mut self,
        id: LinkId,
        header: Header,
        message: &Buffer,
        offset: usize,
    ) -> Result<(), Retry> {
        self.links[id].try_send(header, message, offset)?;
        self.traffic.sent += header.payload_len() as u64;
        Ok(())
    }

    #[inline(always)]
    fn receive_direct(
        &mut self,
        id: LinkId,
        spins: u32,
        room: &mut [u8],
        wanted: impl FnOnce(Header) -> bool,
    ) -> Option<Header> {
        let link = &mut self.links[id];
        let header = link.receive_into(room, spins * LOOKS_PER_SPIN, wanted)?;
        self.traffic.received += header.payload_len() as u64;
        link.was_active = true;
        link.made_room();
        Some(header)
    }

    #[inline(always)]
    fn poll(&mut self, sink: &mut impl Sink) -> bool {
        if self.connector.bell.get().is_rung() {
            self.answer_bell();
        }
        let mut found = false;
        for &id in &self.watched {
            let link = &mut self.links[id];
            if link.has_frame() {
                self.traffic.received += receive_batch(id, link, sink);
                found = true;
            }
        }
        found
    }

    /// Parks the links that were silent since the last call.
    fn sweep(&mut self) {
        if self.watched.len() <= ALWAYS_WATCHED {
            return;
        }
        let silent = |&mut id: &mut LinkId| !std::mem::take(&mut self.links[id].was_active);
        let silent = Vec::from_iter(self.watched.extract_if(.., silent));
        let parked = self.park(&silent);
        for id in silent {
            let link = &self.links[id];
            if parked && !link.has_frame() {
                self.parked.push(id);
            } else {
                link.frame_flag().clear();
                self.watched.push(id);
            }
        }
    }

    fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        while self.links[id].has_frame() {
            self.traffic.received += receive_batch(id, &mut self.links[id], sink);
        }
    }

    fn is_flushed(&mut self, _: LinkId) -> bool {
        true
    }

    fn arm(&mut self, armed: &mut Armed) -> bool {
        // The barrier covers only watched links, and we may be waiting for room on a parked one.
        let waits_for_room =
            |&mut id: &mut LinkId| self.links[id].is_blocked() || self.links[id].socket_was_full;
        self.watched.extend(self.parked.extract_if(.., waits_for_room));
        let mut needs_deadline = false;
        for &id in &self.watched {
            let link = &self.links[id];
            if link.is_blocked() {
                link.room_flag().park(bell_bit(id));
            }
            needs_deadline |= link.socket_was_full;
        }
        let bell = self.connector.bell.get();
        bell.set_asleep(true);
        // Without the barrier, a neighbour may miss that we have parked.
        needs_deadline |= !self.park(&self.watched);
        armed.descriptors.push(self.connector.doorbell.descriptor());
        armed.wake_by(needs_deadline.then(|| Instant::now() + SHORTEST_SLEEP));
        !bell.is_rung()
    }

    fn disarm(&mut self) {
        self.connector.bell.get().set_asleep(false);
        for &id in &self.watched {
            self.links[id].frame_flag().clear();
            self.links[id].room_flag().clear();
        }
        self.connector.doorbell.clear();
    }

    fn send_descriptor(&mut self, id: LinkId, descriptor: BorrowedFd) -> io::Result<u64> {
        self.links[id].send_descriptor(descriptor)
    }

    fn take_descriptor(&mut self, id: LinkId, number: u64) -> Option<OwnedFd> {
        self.links[id].take_descriptor(number)
    }

    fn count(&self, counters: &mut Counters) {
        counters[Counter::ShmSent] += self.traffic.sent + self.by_kernel.sent;
        counters[Counter::ShmReceived] += self.traffic.received + self.by_kernel.received;
        counters[Counter::ShmCopied] += self.traffic.sent + self.traffic.received;
    }
}

impl Shm {
    pub fn doorbell(&self) -> Arc<Doorbell> {
        self.connector.doorbell.clone()
    }

    #[inline(never)]
    fn is_read_directly(&self, id: LinkId, message: &Buffer) -> bool {
        message.as_contiguous().is_some_and(|start| Arena::holding(start.addr()).is_some())
            && self.kernel_copy
            && !self.shares_cores
            && self.links[id].neighbour().is_some()
    }

    #[cold]
    fn answer_bell(&mut self) {
        let rung = self.connector.bell.get().answer();
        let rang = |&mut id: &mut LinkId| {
            bell_bit(id) & rung != 0 && !self.links[id].frame_flag().is_set()
        };
        self.watched.extend(self.parked.extract_if(.., rang));
    }

    /// After true, a frame that the caller does not find on these links will ring the bell.
    fn park(&self, ids: &[LinkId]) -> bool {
        for &id in ids {
            self.links[id].frame_flag().park(bell_bit(id));
        }
        barrier::heavy(ids.iter().any(|&id| self.links[id].connection.asymmetric))
    }
}

/// Returns the payload bytes received.
#[inline(always)]
fn receive_batch(id: LinkId, link: &mut Link, sink: &mut impl Sink) -> u64 {
    let mut bytes = 0;
    for taken in 0..BATCH {
        let flow = link.try_receive(
            #[inline(always)]
            |header, payload| {
                bytes += payload.len() as u64;
                sink.frame(id, header, payload)
            },
        );
        if flow.is_none_or(|flow| flow.is_break()) {
            break;
        }
        // Only in a run of frames: fetching a slot that is still to be written slows its writer.
        match taken {
            0 => {}
            1 => (1..=PREFETCHED).for_each(|ahead| link.prefetch(ahead)),
            _ => link.prefetch(PREFETCHED),
        }
    }
    link.was_active = true;
    link.made_room();
    bytes
}
