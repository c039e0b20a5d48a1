//! Sends and receives that need no request and no queue.
//!
//! Invariant: a shortcut is taken only when the long way would do exactly the same, and one that
//! is refused has changed nothing. Their arguments all fit in registers.

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::{Buffer, memory};
use ferrule_transports::Header;

use crate::context::ContextId;
use crate::core::Core;
use crate::packet::{Address, EAGER};
use crate::peer::PeerId;
use crate::send::PER_MESSAGE;
use crate::wire::Wire;
use crate::{Engine, Envelope, Pattern, lock};

/// A look at one ring costs a fraction of a pass, so a receive takes this many for each pass that
/// a waiter would spin.
const LOOKS_PER_SPIN: u32 = 2;

/// A look at a verbs ring also polls the queue. This leaves time for a round trip on a network.
const SPINS_PER_VERBS_LOOK: u32 = 4;

impl Engine {
    /// For at most [`Wire::SHORT`] bytes.
    #[inline(never)]
    pub(crate) fn send_short(&self, id: ContextId, rank: u32, tag: i32, bytes: &[u8]) -> bool {
        let core = &mut *self.core.lock();
        let Some((transport, peer, header)) = core.direct_frame(id, rank, tag, bytes.len()) else {
            return false;
        };
        core.wire.try_send_short(transport, peer, header, bytes).is_ok()
    }

    /// Takes a neighbour's next frame straight from its ring, if that comes within a microsecond
    /// or so and is a message that matches and fits.
    #[inline(always)]
    pub(crate) fn receive_next(&self, wanted: Wanted, room: &mut [u8]) -> Option<Envelope> {
        let (spins, core) = (self.spins_under_lock(), &mut *self.core.lock());
        let peer = core.lone_source(wanted, Transport::Shm)?;
        let header = core.wire.shm.await_header(peer, spins * LOOKS_PER_SPIN)?;
        let (envelope, room) = wanted.place(header, room)?;
        core.wire.shm.receive_one(
            peer,
            #[inline(always)]
            |payload| memory::copy_slice(payload, room),
        );
        Some(envelope)
    }

    /// The same for a ring that a peer fills by RDMA.
    #[inline(always)]
    pub(crate) fn receive_next_by_verbs(
        &self,
        wanted: Wanted,
        room: &mut [u8],
    ) -> Option<Envelope> {
        let (spins, core) = (self.spins_under_lock(), &mut *self.core.lock());
        let peer = core.lone_source(wanted, Transport::Verbs)?;
        core.wire.verbs.receive_next(peer, spins / SPINS_PER_VERBS_LOOK, |header, payload| {
            let (envelope, room) = wanted.place(header, room)?;
            memory::copy_slice(payload, room);
            Some(envelope)
        })
    }

    /// Other threads must not wait for the lock while we spin.
    #[inline(always)]
    fn spins_under_lock(&self) -> u32 {
        if lock::is_threaded() { 0 } else { self.waiters.spins() }
    }
}

/// What a receive accepts.
#[derive(Clone, Copy)]
pub struct Wanted {
    id: ContextId,
    source: u32,
    tag: Option<i32>,
}

impl Wanted {
    /// `None` for a wildcard source.
    #[inline(always)]
    pub fn new(id: ContextId, Pattern { source, tag }: Pattern) -> Option<Self> {
        Some(Self { id, source: source?, tag })
    }

    /// The part of `room` for this frame, if it is such a message and fits.
    #[inline(always)]
    fn place(self, header: Header, room: &mut [u8]) -> Option<(Envelope, &mut [u8])> {
        let (address, len) = (Address::of(header), header.payload_len());
        let matches = (header.kind(), address.context, address.source)
            == (EAGER, self.id, self.source)
            && self.tag.map_or(address.tag >= 0, |tag| tag == address.tag);
        Some((address.envelope(len), room.get_mut(..len).filter(|_| matches)?))
    }
}

impl Core {
    /// Sends a message of any layout in one frame, if nothing is queued ahead of it.
    pub fn try_send(&mut self, id: ContextId, rank: u32, tag: i32, message: &Buffer) -> bool {
        message.len() <= Wire::DIRECT
            && self.direct_frame(id, rank, tag, message.len()).is_some_and(
                |(transport, peer, header)| {
                    self.wire.try_send(transport, peer, header, message, 0).is_ok()
                },
            )
    }

    #[inline(always)]
    fn direct_frame(
        &mut self,
        id: ContextId,
        rank: u32,
        tag: i32,
        len: usize,
    ) -> Option<(Transport, PeerId, Header)> {
        let context = &self.protocol.contexts[id];
        let route = context.known_route(rank)?;
        let peer = &mut self.protocol.peers[route.peer];
        let transport = peer.direct?;
        peer.until_poll = peer.until_poll.checked_sub(len + PER_MESSAGE)?;
        let header = Address { context: route.context, source: context.my_rank, tag }.header(len);
        Some((transport, route.peer, header))
    }

    /// The peer behind the source, if it is on `transport`, no older message could match and nothing
    /// else needs us.
    #[inline(always)]
    fn lone_source(&mut self, wanted: Wanted, transport: Transport) -> Option<PeerId> {
        let context = &self.protocol.contexts[wanted.id];
        let peer = context.known_route(wanted.source)?.peer;
        self.protocol.peers[peer].direct.filter(|&direct| direct == transport)?;
        // Now and then a receive goes the long way, so that other peers are heard too.
        self.shortcuts = self.shortcuts.wrapping_add(1);
        let is_busy = self.has_work()
            | self.protocol.scheduler.has_ready()
            | !self.protocol.requests.is_empty();
        (!is_busy && self.shortcuts != 0 && !context.queues.has_waiting()).then_some(peer)
    }
}
