//! Sending: straight into the transport where possible, and else through the peer's queue.
//!
//! Invariant: messages leave in the order in which they were started, and the `MORE` frames of one
//! are never mixed with those of another.

use std::ops::Range;

use ferrule_base::settings::engine::Transport;
use ferrule_datatype::Buffer;
use ferrule_transports::{Header, Retry};

use crate::context::ContextId;
use crate::core::{Core, Protocol};
use crate::packet::{Address, Control, MORE};
use crate::peer::{Connection, MYSELF, PeerId};
use crate::request::{Request, RequestId, Stage};
use crate::wire::Wire;

/// A sender that never has to wait still polls after this many bytes, a cache line for each
/// message included.
const POLL_PERIOD: usize = 1 << 20;
pub const PER_MESSAGE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// Completes only once a receive has matched it.
    Synchronous,
}

pub enum Outgoing {
    /// Its protocol is chosen when its turn comes and the transport is known.
    Message {
        send: RequestId,
        /// Our own, where `address` has the receiver's.
        context: ContextId,
        address: Address,
        mode: SendMode,
    },
    /// A message in one frame.
    Whole {
        send: RequestId,
        address: Address,
    },
    /// A short message that was started before the link was open. Other MPIs copy one at once,
    /// and programs that wrongly send from a local variable depend on that.
    Copied {
        send: RequestId,
        address: Address,
        bytes: Vec<u8>,
    },
    /// Bytes for `MORE` frames.
    Bytes {
        send: RequestId,
        range: Range<usize>,
    },
    Control {
        control: Control,
        settles: Option<(RequestId, usize)>,
    },
}

impl Outgoing {
    pub fn control(control: Control) -> Self {
        Self::Control { control, settles: None }
    }
}

impl Protocol {
    /// The send ends as cancelled, unless the peer has matched it.
    pub fn ask_offer_back(&mut self, peer: PeerId, context: ContextId, send: RequestId) {
        // Not a notice, since it must not overtake the offer.
        let withdraw = Outgoing::control(Control::Withdraw(context, send));
        self.peers.add_to_backlog(peer).messages.push_back(withdraw);
    }
}

impl Core {
    pub fn start_send(
        &mut self,
        context: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Request {
        let route = self.protocol.route(context, rank);
        let source = self.protocol.contexts[context].my_rank;
        let (id, address) = (route.peer, Address { context: route.context, source, tag });
        let peer = &mut self.protocol.peers[id];
        peer.until_poll = peer.until_poll.saturating_sub(buffer.len() + PER_MESSAGE);
        if peer.until_poll == 0 {
            peer.until_poll = POLL_PERIOD;
            self.poll();
        }
        let send = self.protocol.requests.add(buffer);
        self.protocol.requests[send].stage = Stage::Eager(id);
        if id == MYSELF {
            self.protocol.send_to_myself(send, address, mode);
        } else if let Connection::Failed(loss) = &self.protocol.peers[id].connection {
            self.protocol.fail(send, loss.clone());
        } else {
            let buffer = &self.protocol.requests[send].buffer;
            let is_open = matches!(self.protocol.peers[id].connection, Connection::Open(_));
            let message = if !is_open && mode == SendMode::Standard && buffer.len() <= Wire::DIRECT
            {
                Outgoing::Copied { send, address, bytes: buffer.to_vec() }
            } else {
                Outgoing::Message { send, context, address, mode }
            };
            self.protocol.peers.add_to_backlog(id).messages.push_back(message);
            self.flush(id);
            self.review(id);
            self.protocol.stirred = true;
        }
        Request(send)
    }

    /// Sends what is queued for a peer until the transport is full. Whether anything went out.
    pub fn flush(&mut self, id: PeerId) -> bool {
        let mut moved = false;
        loop {
            let peer = &mut self.protocol.peers[id];
            let Connection::Open(link) = &peer.connection else { return moved };
            let (transport, unused) = (link.transport, link.farewell.is_unused());
            let next = peer.stalled.take().or_else(|| peer.notices.pop_front());
            let Some(next) = next.or_else(|| peer.messages.pop_front_if(|_| !unused)) else {
                return moved;
            };
            if self.transmit(transport, id, &next).is_err() {
                self.protocol.peers[id].stalled = Some(next);
                return moved;
            }
            moved = true;
        }
    }

    /// Sends one frame of `item`, or plans it, and puts what remains back at the queue's front.
    fn transmit(&mut self, transport: Transport, id: PeerId, item: &Outgoing) -> Result<(), Retry> {
        match *item {
            Outgoing::Message { send, context, address, mode } => {
                self.plan(transport, id, send, context, address, mode)
            }
            Outgoing::Whole { send, address } => {
                let buffer = &self.protocol.requests[send].buffer;
                self.wire.send(transport, id, address.header(buffer.len()), buffer, 0)?;
                self.protocol.complete(send);
            }
            Outgoing::Copied { send, address, ref bytes } => {
                self.send_bytes(transport, id, address.header(bytes.len()), bytes)?;
                self.protocol.complete(send);
            }
            Outgoing::Bytes { send, range: Range { start, end } } => {
                let buffer = &self.protocol.requests[send].buffer;
                let len = self.wire.limits(transport, id, buffer).frame.min(end - start);
                self.wire.send(transport, id, Header::new(MORE, [0; 3], len), buffer, start)?;
                if start + len < end {
                    let rest = Outgoing::Bytes { send, range: start + len..end };
                    self.protocol.peers[id].messages.push_front(rest);
                }
                self.protocol.settle(send, len);
            }
            Outgoing::Control { ref control, settles } => {
                let (header, payload) = control.encode();
                self.send_bytes(transport, id, header, &payload)?;
                if let Some((request, bytes)) = settles {
                    self.protocol.settle(request, bytes);
                }
            }
        }
        Ok(())
    }

    fn send_bytes(
        &mut self,
        transport: Transport,
        id: PeerId,
        header: Header,
        payload: &[u8],
    ) -> Result<(), Retry> {
        // SAFETY: the payload outlives the buffer, which is only read.
        let buffer = unsafe { Buffer::contiguous(payload.as_ptr().cast_mut(), payload.len()) };
        self.wire.send(transport, id, header, &buffer, 0)
    }

    fn plan(
        &mut self,
        transport: Transport,
        id: PeerId,
        send: RequestId,
        context: ContextId,
        address: Address,
        mode: SendMode,
    ) {
        let buffer = &self.protocol.requests[send].buffer;
        let (len, limits) = (buffer.len(), self.wire.limits(transport, id, buffer));
        let throttled = self.protocol.peers[id].link().is_some_and(|link| link.throttled);
        let first = if len > limits.eager || mode == SendMode::Synchronous || throttled {
            let context = self.protocol.contexts.get(context);
            if let Some(loss) = context.and_then(|it| it.internal_loss(Some(address.tag))).cloned()
            {
                return self.protocol.fail(send, loss);
            }
            Outgoing::control(Control::Offer(
                address,
                len,
                self.offer(transport, id, send, address),
            ))
        } else if len > limits.frame {
            self.protocol.peers[id].messages.push_front(Outgoing::Bytes { send, range: 0..len });
            Outgoing::control(Control::Head(address, len))
        } else {
            Outgoing::Whole { send, address }
        };
        self.protocol.peers[id].messages.push_front(first);
    }

    /// A send can be taken back until it has left eagerly or been matched.
    pub fn cancel_send(&mut self, id: RequestId) {
        match self.protocol.requests[id].stage {
            Stage::Offered(MYSELF, context, _) => self.protocol.withdraw_from_myself(context, id),
            Stage::Offered(peer, context, _) => {
                self.protocol.ask_offer_back(peer, context, id);
                self.flush(peer);
            }
            Stage::Eager(peer) => {
                let queue = &mut self.protocol.peers[peer].messages;
                let is_it = |item: &Outgoing| match item {
                    Outgoing::Message { send, .. } | Outgoing::Copied { send, .. } => *send == id,
                    _ => false,
                };
                if let Some(index) = queue.iter().position(is_it) {
                    queue.remove(index);
                    self.protocol.cancelled(id);
                }
            }
            Stage::Posted(..) | Stage::Fetching(_) | Stage::Done => {}
        }
    }
}
