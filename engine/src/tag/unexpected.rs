//! Messages that arrive before their receive.
//!
//! Their memory is bounded: past the limit, each sender is throttled, and then sends only RTSs. An
//! RTS costs the sender a request, so a blocking sender waits, and a program that does not count on
//! buffering cannot deadlock.

use slab::Slab;

use super::spares::{Bytes, Spares};
use crate::endpoint::{Endpoint, Endpoints};
use crate::error::Error;
use crate::ids::{EndpointId, RequestId};
use crate::packet::{Envelope, Rts};

/// What keeping a message costs beyond its bytes, roughly.
const OVERHEAD: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(u32);

pub enum Body {
    /// As much as has arrived.
    Bytes(Bytes),
    /// It holds its endpoint.
    Rts(Rts),
    /// A send of our own, which waits.
    Local(RequestId),
    /// Its sender was lost before we had all of it, or could not read it.
    Lost(Error),
}

pub struct Arrival {
    /// Valid only while the body still depends on the sender.
    pub from: EndpointId,
    pub envelope: Envelope,
    pub body: Body,
}

impl Arrival {
    fn cost(&self) -> usize {
        OVERHEAD + if matches!(self.body, Body::Bytes(_)) { self.envelope.len } else { 0 }
    }

    /// Whether more fragments are on their way.
    pub fn is_partial(&self) -> bool {
        matches!(&self.body, Body::Bytes(bytes) if bytes.len() < self.envelope.len)
    }
}

pub struct Unexpected {
    arrivals: Slab<Arrival>,
    bytes: usize,
    limit: usize,
    is_throttling: bool,
    spares: Spares,
    total: u64,
}

impl Unexpected {
    pub fn new(limit: usize) -> Self {
        let (arrivals, spares) = (Slab::new(), Spares::new());
        Self { arrivals, bytes: 0, limit, is_throttling: false, spares, total: 0 }
    }

    /// How many there have been.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// There have been at least so many at once. The table doubles when it is full and never
    /// shrinks, so no message has to be counted for this.
    pub fn least_peak(&self) -> usize {
        self.arrivals.capacity() / 2
    }

    pub fn spares(&mut self) -> &mut Spares {
        &mut self.spares
    }

    pub fn has_room_for(&self, len: usize) -> bool {
        self.bytes.saturating_add(len) <= self.limit
    }

    pub fn add(&mut self, arrival: Arrival, endpoints: &mut Endpoints) -> MessageId {
        self.bytes += arrival.cost();
        self.total += 1;
        if !self.has_room_for(0) && !endpoints[arrival.from].is_throttling() {
            self.is_throttling = true;
            endpoints.add_to_backlog(arrival.from).throttle(true);
        }
        MessageId(self.arrivals.insert(arrival) as u32)
    }

    pub fn remove(&mut self, id: MessageId, endpoints: &mut Endpoints) -> Arrival {
        let arrival = self.arrivals.remove(id.0 as usize);
        self.bytes -= arrival.cost();
        if self.is_throttling && self.bytes <= self.limit / 2 {
            self.is_throttling = false;
            endpoints.update(Endpoint::is_throttling, |it| it.throttle(false));
        }
        arrival
    }

    /// `None`, and it stays, unless all its bytes have arrived.
    #[inline]
    pub fn remove_whole(&mut self, id: MessageId, endpoints: &mut Endpoints) -> Option<Bytes> {
        let Arrival { body: Body::Bytes(bytes), envelope, .. } = &mut self.arrivals[id.0 as usize]
        else {
            return None;
        };
        let bytes = (bytes.len() == envelope.len).then(|| std::mem::take(bytes))?;
        self.remove(id, endpoints);
        Some(bytes)
    }

    pub fn envelope(&self, id: MessageId) -> Envelope {
        self.arrivals[id.0 as usize].envelope
    }

    /// Whether the message stands for that send of that process.
    pub fn is_send(&self, id: MessageId, from: EndpointId, send: RequestId) -> bool {
        let arrival = &self.arrivals[id.0 as usize];
        arrival.from == from
            && matches!(arrival.body, Body::Rts(Rts { send: it, .. }) | Body::Local(it) if it == send)
    }

    pub fn append(&mut self, id: MessageId, more: &[u8]) {
        if let Body::Bytes(bytes) = &mut self.arrivals[id.0 as usize].body {
            bytes.extend_from_slice(more);
        }
    }

    /// Makes receives of the peer's incomplete messages fail.
    pub fn lose(&mut self, peer: EndpointId, loss: &Error, endpoints: &mut Endpoints) {
        for (_, arrival) in self.arrivals.iter_mut().filter(|(_, it)| it.from == peer) {
            if matches!(arrival.body, Body::Rts(_)) {
                endpoints.release(peer);
            } else if !arrival.is_partial() {
                continue;
            }
            self.bytes -= arrival.cost() - OVERHEAD;
            arrival.body = Body::Lost(loss.clone());
        }
    }
}
