//! What happens to a message that arrives: whole, in fragments, as an RTS, or from this process.

use std::ops::ControlFlow;

use ferrule_datatype::memory;

use super::unexpected::{Arrival, Body, MessageId};
use super::{Destination, Reassembly, Tags, copy_locally, decline, start_rendezvous};
use crate::endpoint::{Endpoints, SendMode};
use crate::error::Error;
use crate::ids::{EndpointId, RequestId, SELF};
use crate::packet::{Address, Part, Rts};
use crate::request::{Deferred, Requests, Stage};

/// Messages of this length in all would be out of the cache before the program reads them, so
/// their lines are not fetched just to be overwritten.
const BEYOND_CACHES: usize = 8 << 20;

/// A longer message to ourselves waits for its receive, to be copied only once.
const LOCAL_EAGER_LIMIT: usize = 128 << 10;

impl Tags {
    /// The oldest receive for a message, and whether its context has further ones.
    #[inline(always)]
    fn take_receive(
        &mut self,
        address: Address,
        requests: &mut Requests,
    ) -> Option<(RequestId, bool)> {
        let context = self.contexts.get(address.context)?;
        let receive =
            self.matcher.take_receive(context.queues_mut(), address.source, address.tag)?;
        let has_more = context.queues().has_posted();
        if !has_more && context.is_closed() {
            std::hint::cold_path();
            requests.defer(Deferred::FreeContext(address.context));
        }
        Some((receive, has_more))
    }

    /// The oldest receive for a message, now tied to it, and how many bytes fit.
    fn match_receive(
        &mut self,
        address: Address,
        len: usize,
        requests: &mut Requests,
    ) -> Option<(RequestId, usize)> {
        let (receive, _) = self.take_receive(address, requests)?;
        Some((receive, requests.accept(receive, address.envelope(len))))
    }

    /// `None` if the context is gone or abandoned, and the message with it.
    fn keep(
        &mut self,
        (from, address): (EndpointId, Address),
        len: usize,
        body: Body,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) -> Option<MessageId> {
        let arrival = Arrival { from, envelope: address.envelope(len), body };
        let Some(context) = self.contexts.get(address.context).filter(|it| !it.is_abandoned())
        else {
            decline(arrival, requests, endpoints);
            return None;
        };
        let message = self.unexpected.add(arrival, endpoints);
        self.matcher.keep(context.queues_mut(), address.source, address.tag, message);
        if let Some(waker) = context.waker() {
            requests.defer(Deferred::Wake(waker));
        }
        Some(message)
    }

    /// Completes the receive for a whole message, if there is one.
    #[inline(always)]
    pub fn fill_receive(
        &mut self,
        address: Address,
        payload: &[u8],
        requests: &mut Requests,
    ) -> Option<ControlFlow<()>> {
        let (receive, has_more) = self.take_receive(address, requests)?;
        requests.fill(receive, address.envelope(payload.len()), payload);
        // With no receive left for it, the next message is better off in the ring than in a copy.
        Some(if has_more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    /// For a message that [`Self::fill_receive`] found no receive for.
    pub fn keep_whole(
        &mut self,
        origin: (EndpointId, Address),
        payload: &[u8],
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        let body = Body::Bytes(self.unexpected.spares().copy_of(payload));
        self.keep(origin, payload.len(), body, requests, endpoints);
    }

    pub fn receive_rts(
        &mut self,
        origin @ (from, address): (EndpointId, Address),
        rts: Rts,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        endpoints[from].hold();
        match self.match_receive(address, rts.len, requests) {
            Some((receive, fits)) => start_rendezvous(from, receive, fits, rts, requests),
            None => _ = self.keep(origin, rts.len, Body::Rts(rts), requests, endpoints),
        }
    }

    pub fn send_to_self(
        &mut self,
        send: RequestId,
        (address, mode): (Address, SendMode),
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        let len = requests.buffer(send).len();
        if let Some((receive, _)) = self.match_receive(address, len, requests) {
            return copy_locally(send, receive, requests);
        }
        let is_eager = mode == SendMode::Standard
            && len <= LOCAL_EAGER_LIMIT
            && self.unexpected.has_room_for(len);
        let body = if is_eager {
            let mut bytes = self.unexpected.spares().take(len);
            bytes.resize(len, 0);
            requests.buffer(send).pack(0, &mut bytes);
            let packed = requests.buffer(send).check_gpu();
            requests.complete(send);
            packed.map_or_else(|error| Body::Lost(error.into()), |()| Body::Bytes(bytes))
        } else {
            requests.set_stage(send, Stage::RtsSent(SELF, address.context, address.tag));
            endpoints[SELF].hold();
            Body::Local(send)
        };
        self.keep((SELF, address), len, body, requests, endpoints);
    }

    /// An eager message of `len` bytes follows in fragments.
    pub fn begin_eager(
        &mut self,
        origin @ (from, address): (EndpointId, Address),
        len: usize,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        let destination = match self.match_receive(address, len, requests) {
            Some((receive, _)) => {
                requests.expect(receive, Stage::Eager(from), len);
                Destination::Receive(receive)
            }
            None => {
                let body = Body::Bytes(self.unexpected.spares().take(len));
                let kept = self.keep(origin, len, body, requests, endpoints);
                kept.map_or(Destination::Nowhere, Destination::Unexpected)
            }
        };
        self.begin(
            from,
            Reassembly { destination, offset: 0, end: len, is_streamed: len >= BEYOND_CACHES },
        );
    }

    /// A part of a rendezvous follows in fragments. The receives that overlap it have `row` bytes.
    pub fn begin_part(&mut self, from: EndpointId, part: Part, row: usize) {
        let (destination, end) = (Destination::Receive(part.receive), part.range().end);
        let is_streamed = end.max(row) >= BEYOND_CACHES;
        self.begin(from, Reassembly { destination, offset: part.offset, end, is_streamed });
    }

    fn begin(&mut self, from: EndpointId, reassembly: Reassembly) {
        self.reassemblies.resize(self.reassemblies.len().max(from.index() + 1), None);
        self.reassemblies[from.index()] = Some(reassembly);
    }

    /// `None` if no such bytes were announced.
    pub fn receive_fragment(
        &mut self,
        from: EndpointId,
        bytes: &[u8],
        requests: &mut Requests,
    ) -> Option<()> {
        let reassembly = *self.reassemblies.get(from.index())?;
        let Reassembly { destination, offset, is_streamed, .. } =
            reassembly.filter(|it| bytes.len() <= it.end - it.offset)?;
        if is_streamed && let Some(room) = self.landing(from, requests) {
            memory::copy_past_cache(bytes, &mut room[..bytes.len()]);
        } else if let Destination::Receive(receive) = destination {
            let buffer = requests.buffer(receive);
            // What does not fit a truncated receive is dropped.
            if let Some(room) = buffer.len().checked_sub(offset) {
                buffer.unpack(offset, &bytes[..bytes.len().min(room)]);
            }
        } else if let Destination::Unexpected(message) = destination {
            self.unexpected.append(message, bytes);
        }
        self.landed(from, bytes.len(), requests);
        Some(())
    }

    /// Fails the receive whose fragments a peer has given up. `None` if there is none.
    pub fn abandon_fragments(
        &mut self,
        from: EndpointId,
        error: Error,
        requests: &mut Requests,
    ) -> Option<()> {
        let Reassembly { destination, offset, end, .. } =
            (*self.reassemblies.get(from.index())?)?;
        let Destination::Receive(receive) = destination else { return None };
        requests.set_error(receive, error);
        self.landed(from, end - offset, requests);
        Some(())
    }

    /// Where a peer's next fragments belong, if that is one stretch of memory.
    pub fn landing<'a>(
        &self,
        from: EndpointId,
        requests: &'a mut Requests,
    ) -> Option<&'a mut [u8]> {
        let Reassembly { destination, offset, end, .. } =
            (*self.reassemblies.get(from.index())?)?;
        let Destination::Receive(receive) = destination else { return None };
        requests.bytes_mut(receive)?.get_mut(offset..end)
    }

    /// `len` bytes of fragments are in their place.
    pub fn landed(&mut self, from: EndpointId, len: usize, requests: &mut Requests) {
        let slot = &mut self.reassemblies[from.index()];
        let Some(reassembly) = slot else { return };
        reassembly.offset += len;
        if let Destination::Receive(receive) = reassembly.destination {
            requests.settle(receive, len);
        }
        slot.take_if(|it| it.offset == it.end);
    }
}
