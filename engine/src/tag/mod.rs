//! Tagged messages: where each arrival meets its receive.
//!
//! This file is the side of receives, probes and contexts, and `arrival` that of messages. A message
//! is *eager* if it is sent before its receive is known. Otherwise an RTS stands for it, and the
//! match starts a rendezvous.

mod arrival;
mod context;
mod spares;
mod unexpected;

pub use self::context::{Binding, Context, Contexts, Route, Slots};
pub use self::spares::Bytes;
use self::unexpected::{Arrival, Body, MessageId, Unexpected};
use crate::endpoint::Endpoints;
use crate::error::Error;
use crate::ids::{ContextId, EndpointId, RequestId};
use crate::matching::{Matcher, Pattern, Ticket};
use crate::packet::{Control, Envelope, Rts};
use crate::request::{Deferred, Requests, Stage};

/// A message that was claimed, and that no other receive can match.
#[derive(Debug)]
#[must_use]
pub struct Message(MessageId);

/// A claimed message, or its bytes if they are all here.
pub enum Claimed {
    Whole(Bytes),
    Message(Message),
}

/// Where a peer's next fragments go.
#[derive(Clone, Copy)]
struct Reassembly {
    destination: Destination,
    offset: usize,
    end: usize,
    /// They are stored past the cache.
    is_streamed: bool,
}

#[derive(Clone, Copy)]
enum Destination {
    Receive(RequestId),
    Unexpected(MessageId),
    Nowhere,
}

pub struct Tags {
    contexts: Contexts,
    matcher: Matcher<RequestId, MessageId>,
    unexpected: Unexpected,
    /// By endpoint.
    reassemblies: Vec<Option<Reassembly>>,
    /// Kept only to tell what a stalled probe waits for.
    failed_probe: Option<(ContextId, Pattern)>,
}

impl Tags {
    pub fn new(unexpected_limit: usize) -> Self {
        Self {
            contexts: Contexts::default(),
            matcher: Matcher::new(),
            unexpected: Unexpected::new(unexpected_limit),
            reassemblies: Vec::new(),
            failed_probe: None,
        }
    }

    #[inline(always)]
    pub fn contexts(&self) -> &Contexts {
        &self.contexts
    }

    pub fn contexts_mut(&mut self) -> &mut Contexts {
        &mut self.contexts
    }

    pub fn unexpected_peak(&self) -> usize {
        self.unexpected.least_peak()
    }

    pub fn unexpected_total(&self) -> u64 {
        self.unexpected.total()
    }

    /// Posts a receive, unless it matches a message. Then the caller must [`Self::deliver`] that.
    #[inline(always)]
    pub fn post(
        &mut self,
        id: ContextId,
        pattern: Pattern,
        receive: RequestId,
        requests: &mut Requests,
    ) -> Option<Message> {
        let queues = self.contexts[id].queues_mut();
        if let Some(message) = self.matcher.take_message(queues, pattern) {
            return Some(Message(message));
        }
        requests.set_stage(receive, Stage::Posted(id, self.matcher.post(queues, pattern, receive)));
        None
    }

    /// Takes a receive out of its queue, if it is still there.
    pub fn unpost(&mut self, receive: RequestId, requests: &mut Requests) -> bool {
        let Stage::Posted(id, ticket) = requests.stage(receive) else { return false };
        self.matcher.unpost(self.contexts[id].queues_mut(), ticket);
        if self.contexts[id].is_closed() {
            requests.defer(Deferred::FreeContext(id));
        }
        true
    }

    pub fn pattern(&self, ticket: Ticket) -> Pattern {
        self.matcher.pattern(ticket)
    }

    /// The oldest message that matches. It may be delivered only if `take` is set.
    pub fn probe(
        &mut self,
        id: ContextId,
        pattern: Pattern,
        take: bool,
    ) -> Option<(Message, Envelope)> {
        let queues = self.contexts[id].queues_mut();
        let found = match take {
            true => self.matcher.take_message(queues, pattern),
            false => self.matcher.peek_message(queues, pattern),
        };
        if found.is_none() {
            self.failed_probe = Some((id, pattern));
        }
        found.map(|message| (Message(message), self.unexpected.envelope(message)))
    }

    pub fn failed_probe(&self) -> Option<(ContextId, Pattern)> {
        self.failed_probe
    }

    /// The source and tag of each unexpected message of a context, oldest first.
    pub fn unexpected_in(&self, context: &Context) -> impl Iterator<Item = (u32, i32)> {
        self.matcher.messages(context.queues())
    }

    pub fn deliver(
        &mut self,
        Message(id): Message,
        receive: RequestId,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) {
        let Arrival { from, envelope, body } = self.unexpected.remove(id, endpoints);
        let fits = requests.accept(receive, envelope);
        match body {
            Body::Bytes(bytes) => {
                requests.unpack(receive, &bytes[..bytes.len().min(fits)]);
                if bytes.len() < envelope.len {
                    requests.expect(receive, Stage::Eager(from), envelope.len - bytes.len());
                    self.redirect(from, Destination::Receive(receive));
                }
                self.unexpected.spares().put_back(bytes);
            }
            Body::Rts(rts) => start_rendezvous(from, receive, fits, rts, requests),
            Body::Local(send) => copy_locally(send, receive, requests),
            Body::Lost(loss) => requests.set_error(receive, loss),
        }
    }

    #[inline]
    pub fn take_if_whole(&mut self, Message(id): Message, endpoints: &mut Endpoints) -> Claimed {
        let bytes = self.unexpected.remove_whole(id, endpoints);
        bytes.map_or(Claimed::Message(Message(id)), Claimed::Whole)
    }

    fn redirect(&mut self, from: EndpointId, destination: Destination) {
        let reassembly = self.reassemblies[from.index()].as_mut();
        reassembly.expect("the rest is on its way").destination = destination;
    }

    /// Drops a context's unexpected messages and all later ones, and lets their senders go on.
    pub fn abandon(&mut self, id: ContextId, requests: &mut Requests, endpoints: &mut Endpoints) {
        self.contexts[id].abandon();
        while let Some(message) =
            self.matcher.take_message_where(self.contexts[id].queues_mut(), |_| true)
        {
            let arrival = self.unexpected.remove(message, endpoints);
            if arrival.is_partial() {
                self.redirect(arrival.from, Destination::Nowhere);
            }
            decline(arrival, requests, endpoints);
        }
    }

    /// Closes a context. Returns it if it is freed, which it is once no receive is posted.
    pub fn close(
        &mut self,
        id: ContextId,
        requests: &mut Requests,
        endpoints: &mut Endpoints,
    ) -> Option<Context> {
        let context = self.contexts.get(id)?;
        context.close();
        if context.queues().has_posted() {
            return None;
        }
        self.abandon(id, requests, endpoints);
        let context = self.contexts.free(id);
        for Route { endpoint, .. } in context.routes() {
            if endpoints[endpoint].remove_route() {
                endpoints.add_to_backlog(endpoint);
            }
        }
        Some(context)
    }

    /// Removes the RTS of a send, or a send to ourselves. False if that has been matched.
    pub fn take_back(
        &mut self,
        from: EndpointId,
        id: ContextId,
        send: RequestId,
        endpoints: &mut Endpoints,
    ) -> bool {
        let Some(context) = self.contexts.get(id) else { return false };
        let is_it = |message| self.unexpected.is_send(message, from, send);
        let found = self.matcher.take_message_where(context.queues_mut(), is_it);
        found.map(|message| self.unexpected.remove(message, endpoints)).is_some()
    }

    /// Makes receives of a lost peer's incomplete messages fail.
    pub fn lose(&mut self, peer: EndpointId, loss: &Error, endpoints: &mut Endpoints) {
        self.unexpected.lose(peer, loss, endpoints);
        self.reassemblies.get_mut(peer.index()).map(Option::take);
    }
}

/// The receive takes over the RTS's hold on the endpoint.
fn start_rendezvous(
    from: EndpointId,
    receive: RequestId,
    fits: usize,
    rts: Rts,
    requests: &mut Requests,
) {
    requests.expect(receive, Stage::RtsMatched(from), fits);
    requests.defer(Deferred::Fetch(receive, rts));
}

fn copy_locally(send: RequestId, receive: RequestId, requests: &mut Requests) {
    requests.buffer(send).copy_to(requests.buffer(receive));
    requests.complete(send);
    requests.complete(receive);
}

/// Lets the sender of a message that nobody will receive go on.
fn decline(
    Arrival { from, body, .. }: Arrival,
    requests: &mut Requests,
    endpoints: &mut Endpoints,
) {
    match body {
        Body::Rts(rts) => {
            endpoints.add_to_backlog(from).reply(Control::Fin(rts.send, rts.len), None);
            endpoints.release(from);
        }
        Body::Local(send) => requests.complete(send),
        Body::Bytes(_) | Body::Lost(_) => {}
    }
}
