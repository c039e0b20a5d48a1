//! Shared memory between processes on one node.
//!
//! Invariant: every link is either *watched*, and then polled on each pass, or *parked*, and then
//! its peer rings our bell when it writes. So a pass costs nothing for idle neighbours.

pub mod barrier;
mod bell;
mod bounce;
mod connection;
mod doorbell;
mod kernel_copy;
mod link;
pub mod passing;
mod ring;
mod seam;
mod segment;
mod stores;
mod sync;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak};
use std::time::Instant;

use ferrule_datatype::Buffer;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};

pub use self::connection::{Connection, Connector, Presence};
pub use self::doorbell::Doorbell;
pub use self::kernel_copy::Neighbour;
use self::link::Link;
pub use self::ring::INLINE;
pub use self::segment::Segment;
pub use self::stores::Stores;
use crate::link_map::LinkMap;
use crate::transport::SHORTEST_SLEEP;
use crate::{Armed, Header, LinkId, Retry, Sink, Traffic};

/// Frames taken from one ring in one pass, so that a flood cannot starve the other links.
const BATCH: usize = 64;

/// Slots that are fetched ahead, enough to cover the time that a line takes from another core.
const PREFETCHED: usize = 3;

/// This many links are polled for less than it costs to park one.
const ALWAYS_WATCHED: usize = 4;

/// About a microsecond. A peer's frame can be here before the peer has begun to wait for the answer.
const LOOKS_FOR_PRESENCE: u32 = 2048;

/// Stands for the doorbell among the links' sockets.
const DOORBELL: u64 = u64::MAX;

pub struct Shm {
    links: LinkMap<Link>,
    watched: Vec<LinkId>,
    parked: Vec<LinkId>,
    connector: Connector,
    /// The links' sockets, which become readable to wake us.
    sockets: Epoll,
    doorbell: Weak<Doorbell>,
    kernel_copy: bool,
    /// What went through the rings, and what the kernel copied.
    traffic: Traffic,
    by_kernel: Traffic,
}

/// Links share the 64 bits of the bell.
fn bell_bit(id: LinkId) -> u64 {
    1 << (id.0 % 64)
}

impl Shm {
    pub fn new(connector: Connector) -> io::Result<Self> {
        Ok(Self {
            links: LinkMap::new(),
            watched: Vec::new(),
            parked: Vec::new(),
            connector,
            sockets: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            doorbell: Weak::new(),
            kernel_copy: true,
            traffic: Traffic::default(),
            by_kernel: Traffic::default(),
        })
    }

    pub fn attach(
        &mut self,
        id: LinkId,
        connection: Connection,
        socket: Arc<OwnedFd>,
    ) -> io::Result<()> {
        self.sockets.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, id.0.into()))?;
        self.links.insert(id, Link::new(connection, socket));
        self.watched.push(id);
        Ok(())
    }

    pub fn detach(&mut self, id: LinkId) {
        self.sockets.delete(&self.links.remove(id).socket).expect("attach added the socket");
        self.watched.retain(|&other| other != id);
        self.parked.retain(|&other| other != id);
    }

    /// Leaves room for the writer to fill one frame while the reader empties another.
    #[inline]
    pub fn max_payload(&self, id: LinkId) -> usize {
        self.links[id].connection.bulk_len as usize / 4
    }

    /// For at most [`INLINE`] bytes.
    #[inline(always)]
    pub fn try_send_short(
        &mut self,
        id: LinkId,
        header: Header,
        bytes: &[u8],
    ) -> Result<(), Retry> {
        self.links[id].try_send_short(header, bytes)?;
        self.traffic.sent += bytes.len() as u64;
        Ok(())
    }

    /// The payload is at `offset` in `message`.
    pub fn try_send(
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

    /// The header of a link's next frame, if that comes within so many further looks.
    #[inline(always)]
    pub fn await_header(&self, id: LinkId, looks: u32) -> Option<Header> {
        let link = &self.links[id];
        (0..=looks).find_map(
            #[inline(always)]
            |_| link.peek(),
        )
    }

    /// Takes the frame that [`Self::await_header`] found.
    #[inline(always)]
    pub fn receive_one(&mut self, id: LinkId, take: impl FnOnce(&[u8])) {
        let link = &mut self.links[id];
        link.try_receive(
            #[inline(always)]
            |_, payload| {
                self.traffic.received += payload.len() as u64;
                take(payload);
            },
        );
        link.was_active = true;
        link.made_room();
    }

    /// Whether any frame arrived.
    #[inline(always)]
    pub fn poll(&mut self, sink: &mut impl Sink) -> bool {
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

    /// Delivers all that a peer wrote before it left.
    pub fn drain(&mut self, id: LinkId, sink: &mut impl Sink) {
        while self.links[id].has_frame() {
            self.traffic.received += receive_batch(id, &mut self.links[id], sink);
        }
    }

    #[cold]
    fn answer_bell(&mut self) {
        let rung = self.connector.bell.get().answer();
        let rang = |&mut id: &mut LinkId| {
            bell_bit(id) & rung != 0 && !self.links[id].frame_flag().is_set()
        };
        self.watched.extend(self.parked.extract_if(.., rang));
    }

    /// Parks the links that were silent since the last call.
    pub fn sweep(&mut self) {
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

    /// After true, a frame that the caller does not find on these links will ring the bell.
    fn park(&self, ids: &[LinkId]) -> bool {
        for &id in ids {
            self.links[id].frame_flag().park(bell_bit(id));
        }
        barrier::heavy(ids.iter().any(|&id| self.links[id].connection.asymmetric))
    }

    /// Prepares to sleep. After true, whatever one more poll or send does not find makes
    /// [`Self::descriptor`] readable.
    pub fn arm(&mut self, armed: &mut Armed) -> bool {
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
        armed.descriptors.push(self.descriptor().as_raw_fd());
        armed.wake_by(needs_deadline.then(|| Instant::now() + SHORTEST_SLEEP));
        !bell.is_rung()
    }

    pub fn disarm(&mut self) {
        self.connector.bell.get().set_asleep(false);
        for &id in &self.watched {
            self.links[id].frame_flag().clear();
            self.links[id].room_flag().clear();
        }
        let mut events = [EpollEvent::empty(); 16];
        let ready = self.sockets.wait(&mut events, EpollTimeout::ZERO).unwrap_or(0);
        for event in &events[..ready] {
            match event.data() {
                DOORBELL => self.doorbell.upgrade().into_iter().for_each(|it| it.silence()),
                id => self.links[LinkId(id as u32)].read_socket(),
            }
        }
    }

    /// The process's one doorbell, which is open while anyone holds it.
    pub fn doorbell(&mut self) -> io::Result<Arc<Doorbell>> {
        if let Some(doorbell) = self.doorbell.upgrade() {
            return Ok(doorbell);
        }
        let doorbell = Arc::new(Doorbell::new()?);
        // Edge-triggered, since a forked child may keep the socket open after we have closed it.
        let readable = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, DOORBELL);
        self.sockets.add(doorbell.descriptor(), readable)?;
        self.doorbell = Arc::downgrade(&doorbell);
        Ok(doorbell)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.sockets.0.as_fd()
    }

    /// Wakes the peer, as a frame would, after a store to other memory that it shares with us.
    #[inline]
    pub fn nudge(&self, id: LinkId) {
        self.links[id].nudge();
    }

    /// Whether the peer spins in the library, and so would answer at once.
    pub fn is_present(&self, id: LinkId) -> bool {
        let connection = &self.links[id].connection;
        (0..LOOKS_FOR_PRESENCE).any(|_| connection.peer_is_present())
    }

    /// The peer's address space, if the kernel lets us into it.
    pub fn neighbour(&self, id: LinkId) -> Option<Neighbour> {
        self.links[id].neighbour()
    }

    /// Returns the number by which the peer can take the descriptor.
    pub fn send_descriptor(&mut self, id: LinkId, descriptor: BorrowedFd) -> io::Result<u64> {
        self.links[id].send_descriptor(descriptor)
    }

    /// `None` if it was lost to our descriptor limit.
    pub fn take_descriptor(&mut self, id: LinkId, number: u64) -> Option<OwnedFd> {
        self.links[id].take_descriptor(number)
    }

    /// What went through the rings, all of it copied.
    pub fn traffic(&self) -> Traffic {
        Traffic { copied: self.traffic.sent + self.traffic.received, ..self.traffic }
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
        if taken > 0 {
            link.prefetch(PREFETCHED);
        }
    }
    link.was_active = true;
    link.made_room();
    bytes
}
