//! Hands each frame that arrives to the protocol that it belongs to.

use std::io;
use std::ops::ControlFlow;

use ferrule_transports::{Concern, Header, Sink};

use super::Protocols;
use crate::endpoint::Trouble;
use crate::error::Error;
use crate::fault::{Faults, Traffic};
use crate::ids::{ContextId, EndpointId};
use crate::packet::{Address, CONTROL, Control, EAGER, FRAGMENT};
use crate::rendezvous;
use crate::request::{Deferred, Stage};
use crate::rma::{self, Token};
use crate::tag::Route;

impl Protocols {
    #[inline]
    pub(super) fn route(&mut self, id: ContextId, rank: u32) -> Route {
        self.tags.contexts_mut()[id].route(rank, &mut self.endpoints)
    }

    pub(super) fn faults(&mut self) -> (&mut Faults, Traffic<'_>) {
        let Self { faults, tags, requests, endpoints, .. } = self;
        (faults, Traffic { tags, requests, endpoints })
    }

    #[inline(never)]
    fn keep_whole(&mut self, from: EndpointId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        let origin = (from, Address::of(header));
        self.tags.keep_whole(origin, payload, &mut self.requests, &mut self.endpoints);
        ControlFlow::Continue(())
    }

    /// `None` if the peer has broken the protocol.
    #[inline(never)]
    fn control(&mut self, from: EndpointId, payload: &[u8]) -> Option<()> {
        let Self { endpoints, requests, tags, rendezvous, registered, faults } = self;
        match Control::decode(payload)? {
            Control::Eager(address, len) => (len <= Header::MAX_LEN)
                .then(|| tags.begin_eager((from, address), len, requests, endpoints))?,
            Control::Rts(address, rts) => {
                tags.receive_rts((from, address), rts, requests, endpoints);
            }
            Control::Data(part) => {
                let row = rendezvous.bytes_in_row(from);
                requests
                    .holds(part.receive, from, part)
                    .then(|| tags.begin_part(from, part, row))?;
            }
            Control::Abandon => {
                let sender = endpoints[from].process();
                let error =
                    Error::system(format!("{sender} could not read the message from its GPU"));
                tags.abandon_fragments(from, error, requests)?;
            }
            Control::Fin(request, len) => (requests.is_rendezvous_with(request, from))
                .then(|| rendezvous.receive_fin(request, len, requests))?,
            Control::Cancel(context, send) => {
                if tags.take_back(from, context, send, endpoints) {
                    endpoints.add_to_backlog(from).reply(Control::Cancelled(send), None);
                    endpoints.release(from);
                }
            }
            Control::Cancelled(send) => (requests.is_rendezvous_with(send, from))
                .then(|| requests.complete_as_cancelled(send))?,
            Control::Throttle(on) => endpoints.add_to_backlog(from).set_throttled(on),
            Control::Close(message) => endpoints.add_to_backlog(from).receive_close(message),
            Control::Switch => endpoints.add_to_backlog(from).open_mut()?.receive_switch(),
            Control::Park => endpoints.add_to_backlog(from).open_mut()?.receive_park(),
            Control::Resume(received) => {
                endpoints.add_to_backlog(from).open_mut()?.receive_resume(received)?;
            }
            Control::Get(receive, key, len) => {
                let origin = (from, endpoints.add_to_backlog(from));
                registered.serve_get(origin, receive, (key, len), requests)?;
            }
            Control::Put(key, len) => {
                tags.begin_part(from, registered.serve_put(from, (key, len), requests)?, 0);
            }
            Control::Flush(request) => {
                endpoints.add_to_backlog(from).push_back(Control::Flushed(request));
            }
            Control::Flushed(request) => {
                requests
                    .is_rma_with(request, from)
                    .then(|| endpoints[from].receive_flushed())??;
                requests.settle(request, 1);
            }
            Control::Mail(part, is_last) => {
                let sender = (from, endpoints[from].process());
                faults.notices.receive_mail(sender, (part, is_last), requests);
            }
            control => requests.defer(Deferred::Control(from, control)),
        }
        Some(())
    }

    #[cold]
    pub(super) fn nonsense_from(&mut self, from: EndpointId) {
        let cause = io::Error::other("it sent a frame that makes no sense");
        self.endpoints.add_to_backlog(from).note(Trouble::Violation, cause);
    }
}

impl Sink for Protocols {
    #[inline(always)]
    fn frame(&mut self, from: EndpointId, header: Header, payload: &[u8]) -> ControlFlow<()> {
        match header.kind() {
            EAGER => {
                let flow = self.tags.fill_receive(Address::of(header), payload, &mut self.requests);
                return flow.unwrap_or_else(|| self.keep_whole(from, header, payload));
            }
            FRAGMENT => self.piece(from, payload),
            CONTROL if self.control(from, payload).is_some() => {}
            _ => self.nonsense_from(from),
        }
        ControlFlow::Continue(())
    }

    fn begin(&mut self, from: EndpointId, header: Header) {
        let (origin, len) = ((from, Address::of(header)), header.payload_len());
        match header.kind() {
            EAGER => self.tags.begin_eager(origin, len, &mut self.requests, &mut self.endpoints),
            FRAGMENT => {}
            _ => self.nonsense_from(from),
        }
    }

    #[inline(never)]
    fn piece(&mut self, from: EndpointId, bytes: &[u8]) {
        if self.tags.receive_fragment(from, bytes, &mut self.requests).is_none() {
            self.nonsense_from(from);
        }
    }

    fn landing(&mut self, from: EndpointId) -> Option<&mut [u8]> {
        self.tags.landing(from, &mut self.requests)
    }

    fn landed(&mut self, from: EndpointId, len: usize) {
        self.tags.landed(from, len, &mut self.requests);
    }

    fn transferred(&mut self, peer: EndpointId, token: u64, len: usize) {
        let Token { ours, theirs } = Token::from_bits(token);
        match self.requests.stage(ours) {
            Stage::Rma(_) => rma::transferred(ours, &mut self.requests),
            _ => rendezvous::send_fin(self.endpoints.add_to_backlog(peer), ours, theirs, len),
        }
    }

    fn concern(&mut self, peer: EndpointId, concern: Concern) {
        self.requests.defer(Deferred::Concern(peer, concern));
    }

    fn failed(&mut self, peer: EndpointId, cause: io::Error) {
        self.endpoints.add_to_backlog(peer).note(Trouble::Failed, cause);
    }
}
