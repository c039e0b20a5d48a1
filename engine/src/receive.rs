//! Receiving: posting receives, and what happens to each frame that arrives.

use std::io;
use std::ops::ControlFlow;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::{Buffer, memory};
use ferrule_transports::{Header, Sink};

use crate::context::ContextId;
use crate::core::{Chore, Protocol};
use crate::matching::Pattern;
use crate::packet::{Address, CONTROL, Control, EAGER, MORE, Offer, Part};
use crate::peer::PeerId;
use crate::request::{RequestId, Stage, Waiter};
use crate::unexpected::{Body, MessageId};

/// A message of this length would be out of the cache before the program reads it, so its lines
/// are not fetched just to be overwritten.
const BEYOND_CACHES: usize = 8 << 20;

/// Where the bytes of a peer's `MORE` frames go.
#[derive(Clone, Copy)]
pub struct Inbound {
    pub target: Target,
    offset: usize,
    end: usize,
}

#[derive(Clone, Copy)]
pub enum Target {
    Receive(RequestId),
    Unexpected(MessageId),
    Nowhere,
}

impl Protocol {
    #[inline(always)]
    pub fn start_receive(&mut self, id: ContextId, pattern: Pattern, buffer: Buffer) -> RequestId {
        let receive = self.requests.add(buffer);
        let context = &mut self.contexts[id];
        if let Some(message) = self.matcher.take_message(&mut context.queues, pattern) {
            self.deliver(message, receive);
        } else {
            let ticket = self.matcher.post(&mut context.queues, pattern, receive);
            self.requests[receive].stage = Stage::Posted(id, ticket);
            if context.broken.is_some() {
                self.fail_if_affected(receive);
            }
        }
        receive
    }

    /// Takes a receive out of its queue, if it is still there.
    pub fn unpost(&mut self, receive: RequestId) -> bool {
        let Stage::Posted(id, ticket) = self.requests[receive].stage else { return false };
        self.matcher.unpost(&mut self.contexts[id].queues, ticket);
        self.unposted(id);
        true
    }

    /// The oldest receive for a message, now tied to it.
    #[inline(always)]
    pub fn match_receive(&mut self, address: Address, len: usize) -> Option<RequestId> {
        let (receive, _) = self.take_receive(address)?;
        self.requests[receive].accept(address.envelope(len));
        Some(receive)
    }

    /// Also says whether the context has further receives.
    #[inline(always)]
    fn take_receive(&mut self, address: Address) -> Option<(RequestId, bool)> {
        let queues = &mut self.contexts.get(address.context)?.queues;
        let receive = self.matcher.take_receive(queues, address.source, address.tag)?;
        let has_more = queues.has_posted();
        if !has_more {
            self.unposted(address.context);
        }
        Some((receive, has_more))
    }

    #[inline(always)]
    fn whole_message(&mut self, peer: PeerId, address: Address, payload: &[u8]) -> ControlFlow<()> {
        let Some((receive, has_more)) = self.take_receive(address) else {
            self.keep_bytes(peer, address, payload);
            return ControlFlow::Continue(());
        };
        let operation = &mut self.requests[receive];
        let len = operation.accept(address.envelope(payload.len()));
        operation.buffer.unpack(0, &payload[..len]);
        (operation.stage, self.stirred) = (Stage::Done, true);
        if operation.waiter != Waiter::Caller {
            std::hint::cold_path();
            self.tell_waiter(receive);
        }
        // With no receive left for it, the next message is better off in the ring than in a copy.
        if has_more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn begin_message(&mut self, peer: PeerId, address: Address, len: usize) {
        let target = match self.match_receive(address, len) {
            Some(receive) => {
                let operation = &mut self.requests[receive];
                (operation.stage, operation.unsettled) = (Stage::Eager(peer), len);
                Target::Receive(receive)
            }
            None => {
                let body = Body::Bytes(self.unexpected.spares.take(len));
                self.keep(peer, address, len, body).map_or(Target::Nowhere, Target::Unexpected)
            }
        };
        self.peers[peer].inbound = Some(Inbound { target, offset: 0, end: len });
    }

    fn offered(&mut self, peer: PeerId, address: Address, len: usize, offer: Offer) {
        self.peers[peer].offers += 1;
        match self.match_receive(address, len) {
            Some(receive) => self.start_fetch(peer, receive, len, offer),
            None => _ = self.keep(peer, address, len, Body::Offer(offer)),
        }
    }

    pub fn start_fetch(&mut self, peer: PeerId, receive: RequestId, len: usize, offer: Offer) {
        let operation = &mut self.requests[receive];
        operation.stage = Stage::Fetching(peer);
        operation.unsettled = operation.outcome.envelope.len;
        self.chores.push_back(Chore::Fetch(receive, len, offer));
    }

    /// `None` if the peer has broken the protocol.
    #[inline(never)]
    fn control(&mut self, peer: PeerId, payload: &[u8]) -> Option<()> {
        let holds = |this: &Self, request, part: Part| {
            let room = this.requests.with_peer(request, peer)?.buffer.len();
            (part.offset.checked_add(part.len)? <= room).then_some(())
        };
        match Control::decode(payload)? {
            Control::Head(address, len) => {
                (len <= Header::MAX_LEN).then(|| self.begin_message(peer, address, len))?;
            }
            Control::Offer(address, len, offer) => self.offered(peer, address, len, offer),
            Control::Ask { send, part, address } => {
                holds(self, send, part)?;
                self.chores.push_back(Chore::Give(send, part, address));
            }
            Control::Expose(send, part) => {
                holds(self, send, part)?;
                self.chores.push_back(Chore::Expose(send, part));
            }
            Control::Exposed(send, part, remote) => {
                holds(self, part.receive, part)?;
                self.chores.push_back(Chore::Read(send, part, remote));
            }
            Control::Range(part @ Part { receive, offset, len }) => {
                holds(self, receive, part)?;
                let inbound =
                    Inbound { target: Target::Receive(receive), offset, end: offset + len };
                self.peers[peer].inbound = Some(inbound);
            }
            Control::Placed(part) => {
                holds(self, part.receive, part)?;
                self.settle(part.receive, part.len);
            }
            Control::Taken(send, len) => {
                self.requests.with_peer(send, peer)?;
                if self.peers[peer].link().is_some_and(|link| link.transport == Transport::Shm) {
                    self.kernel_copied.sent += len as u64;
                }
                self.settle(send, len);
            }
            Control::Withdraw(context, send) => self.withdraw(peer, context, send),
            Control::Withdrawn(send) => {
                self.requests.with_peer(send, peer)?;
                self.cancelled(send);
            }
            Control::Throttle(throttled) => {
                self.peers.add_to_backlog(peer).link()?.throttled = throttled;
            }
            Control::Farewell(word) => self.peers.add_to_backlog(peer).link()?.farewell.hear(word),
            Control::Segment(context, number) => {
                self.chores.push_back(Chore::KeepSegment(peer, context, number));
            }
        }
        Some(())
    }

    #[cold]
    fn nonsense_from(&mut self, peer: PeerId) {
        self.failed(peer, io::Error::other("it sent a frame that makes no sense"));
    }
}

impl Sink for Protocol {
    #[inline(always)]
    fn frame(&mut self, peer: PeerId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        match header.kind() {
            EAGER => return self.whole_message(peer, Address::of(header), payload),
            MORE => self.piece(peer, payload),
            CONTROL if self.control(peer, payload).is_some() => {}
            _ => self.nonsense_from(peer),
        }
        ControlFlow::Continue(())
    }

    fn transferred(&mut self, peer: PeerId, token: u64, len: usize) {
        self.transfer_done(peer, token, len);
    }

    fn failed(&mut self, peer: PeerId, cause: io::Error) {
        self.ended.push((peer, cause));
    }

    fn begin(&mut self, peer: PeerId, header: Header) {
        match header.kind() {
            EAGER => self.begin_message(peer, Address::of(header), header.payload_len()),
            MORE => {}
            _ => self.nonsense_from(peer),
        }
    }

    #[inline(never)]
    fn piece(&mut self, peer: PeerId, bytes: &[u8]) {
        let inbound = self.peers[peer].inbound.filter(|it| bytes.len() <= it.end - it.offset);
        let Some(Inbound { target, offset, end }) = inbound else {
            return self.nonsense_from(peer);
        };
        if end >= BEYOND_CACHES
            && let Some(room) = self.landing(peer)
        {
            memory::copy_past_cache(bytes, &mut room[..bytes.len()]);
            return self.landed(peer, bytes.len());
        }
        match target {
            Target::Receive(receive) => {
                let buffer = &self.requests[receive].buffer;
                // What does not fit a truncated receive is dropped.
                if let Some(room) = buffer.len().checked_sub(offset) {
                    buffer.unpack(offset, &bytes[..bytes.len().min(room)]);
                }
            }
            Target::Unexpected(message) => self.unexpected.append(message, bytes),
            Target::Nowhere => {}
        }
        self.landed(peer, bytes.len());
    }

    fn landing(&mut self, peer: PeerId) -> Option<&mut [u8]> {
        let Inbound { target: Target::Receive(receive), offset, end } = self.peers[peer].inbound?
        else {
            return None;
        };
        self.requests[receive].buffer.bytes_mut()?.get_mut(offset..end)
    }

    fn landed(&mut self, peer: PeerId, len: usize) {
        let slot = &mut self.peers[peer].inbound;
        let Some(inbound) = slot else { return };
        inbound.offset += len;
        let target = inbound.target;
        slot.take_if(|inbound| inbound.offset == inbound.end);
        if let Target::Receive(receive) = target {
            self.settle(receive, len);
        }
    }
}
