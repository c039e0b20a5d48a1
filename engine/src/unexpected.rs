//! Messages that arrive before their receive.
//!
//! Their memory is bounded: past the limit, each sender is throttled, and then only offers its
//! messages. An offer costs the sender a request, so a blocking sender waits, and a program that
//! does not count on buffering cannot deadlock.

use slab::Slab;

use crate::Error;
use crate::context::ContextId;
use crate::core::Protocol;
use crate::packet::{Address, Control, Offer};
use crate::peer::{MYSELF, PeerId};
use crate::receive::Target;
use crate::request::{Envelope, RequestId, Stage};
use crate::spares::{Bytes, Spares};

/// What keeping a message costs beyond its bytes, roughly.
const OVERHEAD: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

/// A message that was claimed, and that no other receive can match.
#[derive(Debug)]
#[must_use]
pub struct Message(pub(crate) MessageId);

pub enum Body {
    /// As much as has arrived.
    Bytes(Bytes),
    Offer(Offer),
    /// A send of our own, which waits.
    Local(RequestId),
    /// Its sender was lost before we had all of it.
    Lost(Error),
}

struct Kept {
    /// Valid only while the body still depends on the peer.
    peer: PeerId,
    envelope: Envelope,
    body: Body,
}

impl Kept {
    fn cost(&self) -> usize {
        OVERHEAD + if matches!(self.body, Body::Bytes(_)) { self.envelope.len } else { 0 }
    }

    fn depends_on(&self, peer: PeerId) -> bool {
        self.peer == peer
            && match &self.body {
                Body::Bytes(bytes) => bytes.len() < self.envelope.len,
                Body::Offer(_) | Body::Local(_) => true,
                Body::Lost(_) => false,
            }
    }
}

pub struct Unexpected {
    kept: Slab<Kept>,
    bytes: usize,
    limit: usize,
    throttling: bool,
    pub spares: Spares,
    /// How many there have been.
    pub count: u64,
}

impl Unexpected {
    pub fn new(limit: usize) -> Self {
        let (kept, spares) = (Slab::new(), Spares::new());
        Self { kept, bytes: 0, limit, throttling: false, spares, count: 0 }
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        self.bytes.saturating_add(len) <= self.limit
    }

    pub fn envelope(&self, id: MessageId) -> Envelope {
        self.kept[id.0 as usize].envelope
    }

    pub fn append(&mut self, id: MessageId, more: &[u8]) {
        if let Body::Bytes(bytes) = &mut self.kept[id.0 as usize].body {
            bytes.extend_from_slice(more);
        }
    }

    /// Makes receives of the peer's incomplete messages fail.
    pub fn lose(&mut self, peer: PeerId, loss: &Error) {
        for (_, kept) in self.kept.iter_mut().filter(|(_, kept)| kept.depends_on(peer)) {
            self.bytes -= kept.cost() - OVERHEAD;
            kept.body = Body::Lost(loss.clone());
        }
    }
}

impl Protocol {
    #[inline(never)]
    pub fn keep_bytes(&mut self, peer: PeerId, address: Address, bytes: &[u8]) {
        let copy = self.unexpected.spares.copy_of(bytes);
        self.keep(peer, address, bytes.len(), Body::Bytes(copy));
    }

    /// `None` if the context is gone or abandoned, and the message with it.
    pub fn keep(
        &mut self,
        peer: PeerId,
        address: Address,
        len: usize,
        body: Body,
    ) -> Option<MessageId> {
        let Address { context: id, source, tag } = address;
        let kept = Kept { peer, envelope: Envelope { source, tag, len }, body };
        let Some(context) = self.contexts.get(id).filter(|it| !it.is_abandoned) else {
            self.decline(kept);
            return None;
        };
        self.unexpected.bytes += kept.cost();
        self.unexpected.count += 1;
        let message = MessageId(self.unexpected.kept.insert(kept) as u32);
        self.matcher.keep(&mut context.queues, source, tag, message);
        self.stirred = true;
        if let Some(waker) = context.on_arrival {
            self.scheduler.wake(waker);
        }
        if !self.unexpected.has_room_for(0) {
            self.throttle(peer, true);
        }
        Some(message)
    }

    fn throttle(&mut self, peer: PeerId, on: bool) {
        if let Some(link) = self.peers[peer].link()
            && std::mem::replace(&mut link.throttling, on) != on
        {
            self.unexpected.throttling = on;
            self.notify(peer, Control::Throttle(on), None);
        }
    }

    fn release(&mut self, id: MessageId) -> Kept {
        let kept = self.unexpected.kept.remove(id.0 as usize);
        self.unexpected.bytes -= kept.cost();
        if self.unexpected.throttling && self.unexpected.bytes <= self.unexpected.limit / 2 {
            self.unexpected.throttling = false;
            for peer in self.peers.find_all(|_| true) {
                self.throttle(peer, false);
            }
        }
        kept
    }

    /// Hands a message, already out of its queues, to a receive.
    #[inline(never)]
    pub fn deliver(&mut self, id: MessageId, receive: RequestId) {
        let Kept { peer, envelope, body } = self.release(id);
        let operation = &mut self.requests[receive];
        let fits = operation.accept(envelope);
        match body {
            Body::Bytes(bytes) => {
                operation.buffer.unpack(0, &bytes[..bytes.len().min(fits)]);
                if bytes.len() < envelope.len {
                    (operation.stage, operation.unsettled) =
                        (Stage::Eager(peer), envelope.len - bytes.len());
                    self.redirect(peer, Target::Receive(receive));
                }
                self.unexpected.spares.put_back(bytes);
            }
            Body::Offer(offer) => self.start_fetch(peer, receive, envelope.len, offer),
            Body::Local(send) => self.copy_locally(send, receive),
            Body::Lost(loss) => operation.outcome.error = Some(loss),
        }
    }

    /// Drops a message, already out of its queues, that nobody will receive.
    pub fn discard(&mut self, id: MessageId) {
        let kept = self.release(id);
        if matches!(kept.body, Body::Bytes(_)) && kept.depends_on(kept.peer) {
            self.redirect(kept.peer, Target::Nowhere);
        }
        self.decline(kept);
    }

    fn redirect(&mut self, peer: PeerId, target: Target) {
        self.peers[peer].inbound.as_mut().expect("the rest is on its way").target = target;
    }

    /// Lets the sender go on.
    fn decline(&mut self, Kept { peer, envelope, body }: Kept) {
        match body {
            Body::Offer(offer) => {
                self.peers[peer].offers -= 1;
                self.notify(peer, Control::Taken(offer.send, envelope.len), None);
            }
            Body::Local(send) => self.complete(send),
            Body::Bytes(_) | Body::Lost(_) => {}
        }
    }

    /// Removes the offer of a send, unless it has been matched.
    fn take_back(&mut self, peer: PeerId, context: ContextId, send: RequestId) -> Option<Kept> {
        let is_it = |id: MessageId| match &self.unexpected.kept[id.0 as usize] {
            Kept {
                peer: from,
                body: Body::Offer(Offer { send: it, .. }) | Body::Local(it),
                ..
            } => (*from, *it) == (peer, send),
            _ => false,
        };
        let id = self.matcher.take_message_where(&mut self.contexts.get(context)?.queues, is_it)?;
        Some(self.release(id))
    }

    pub fn withdraw(&mut self, peer: PeerId, context: ContextId, send: RequestId) {
        if self.take_back(peer, context, send).is_some() {
            self.peers[peer].offers -= 1;
            self.notify(peer, Control::Withdrawn(send), None);
        }
    }

    pub fn withdraw_from_myself(&mut self, context: ContextId, send: RequestId) {
        if self.take_back(MYSELF, context, send).is_some() {
            self.cancelled(send);
        }
    }
}
