//! The calls that move data: sends, receives, RMA, and segments for neighbours.
//!
//! A *direct* send or receive needs no request and no queue. It is made only when the long way
//! would do exactly the same, and one that is refused has changed nothing.

use std::io::ErrorKind;

use ferrule_datatype::Buffer;
use ferrule_transports::{DIRECT, Header, Key, Link, SHORT, Segment, TransferKind};

use super::{Engine, Protocols, Worker};
use crate::endpoint::{self, Outgoing, SendMode, Status};
use crate::error::{Error, explain};
use crate::fault::Traffic;
use crate::ids::{ContextId, RequestId, SELF};
use crate::matching::Pattern;
use crate::operation::Waker;
use crate::packet::{Address, Control, EAGER, Envelope};
use crate::request::{Outcome, Request, Stage};
use crate::rma;
use crate::tag::{Claimed, Message};

/// Descriptors are numbered from one.
const NOT_SHARED: u64 = 0;

/// Sending.
impl Engine {
    #[inline(always)]
    pub fn start_send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Request {
        if mode == SendMode::Standard
            && let Some(bytes) = buffer.bytes().filter(|bytes| bytes.len() <= SHORT)
            && self.send_short(id, rank, tag, bytes)
        {
            return Request::DONE;
        }
        self.start_any_send(id, rank, tag, buffer, mode)
    }

    /// Its arguments all fit in registers.
    #[inline(never)]
    fn send_short(&self, id: ContextId, rank: u32, tag: i32, bytes: &[u8]) -> bool {
        self.worker.lock().send_short(id, rank, tag, bytes)
    }

    /// A standard send, if it is direct. Any `rank` may be given.
    #[inline(always)]
    pub fn try_send(&self, id: ContextId, rank: u32, tag: i32, bytes: &[u8]) -> bool {
        if bytes.len() > SHORT {
            return bytes.len() <= DIRECT && self.try_send_frame(id, rank, tag, bytes);
        }
        match self.worker.lock_as_cell() {
            Some(mut worker) => worker.send_short(id, rank, tag, bytes),
            None => false,
        }
    }

    #[inline(never)]
    fn try_send_frame(&self, id: ContextId, rank: u32, tag: i32, bytes: &[u8]) -> bool {
        // SAFETY: the buffer ends with this call, and is only read.
        let buffer = unsafe { Buffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()) };
        self.with(|worker| worker.send_frame(id, rank, tag, &buffer))
    }

    #[inline(never)]
    fn start_any_send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Request {
        self.with(|worker| {
            if mode == SendMode::Standard
                && buffer.len() <= DIRECT
                && buffer.on_gpu().is_none()
                && worker.send_frame(id, rank, tag, &buffer)
            {
                return Request::DONE;
            }
            Request::new(worker.queue_send(id, rank, tag, buffer, mode))
        })
    }

    #[inline(always)]
    pub fn send(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> Result<(), Error> {
        match self.start_send(id, rank, tag, buffer, mode) {
            Request::DONE => Ok(()),
            request => self.wait(request).into_result().map(drop),
        }
    }
}

/// Receiving.
impl Engine {
    #[inline(always)]
    pub fn start_receive(&self, id: ContextId, pattern: Pattern, buffer: Buffer) -> Request {
        let mut worker = self.worker.lock();
        let Protocols { requests, tags, faults, .. } = &mut worker.protocols;
        let receive = requests.add(buffer, Stage::Done);
        let message = tags.post(id, pattern, receive, requests);
        if message.is_some() | faults.any() {
            worker.continue_receive(Some(id), receive, message);
            self.unlock(worker);
        }
        Request::new(receive)
    }

    pub fn start_receive_claimed(&self, message: Message, buffer: Buffer) -> Request {
        self.with(|worker| {
            let receive = worker.protocols.requests.add(buffer, Stage::Done);
            worker.continue_receive(None, receive, Some(message));
            Request::new(receive)
        })
    }

    #[inline(always)]
    pub fn receive(&self, id: ContextId, pattern: Pattern, mut buffer: Buffer) -> Outcome {
        if let (Some(source), Some(room)) = (pattern.source, buffer.bytes_mut()) {
            let mut worker = self.worker.lock();
            // Other threads must not wait for the lock while we spin.
            let spins = if worker.is_contested() { 0 } else { self.contention.spins() };
            if let Some(envelope) = worker.receive_direct(id, (source, pattern.tag), spins, room) {
                return Outcome { envelope, ..Outcome::default() };
            }
        }
        self.receive_by_request(id, pattern, buffer)
    }

    /// The direct part of [`Self::receive`], which must follow on `None`. Any `source` may be given.
    #[inline(always)]
    pub fn try_receive(
        &self,
        id: ContextId,
        source: u32,
        tag: Option<i32>,
        room: &mut [u8],
    ) -> Option<Envelope> {
        let mut worker = self.worker.lock_as_cell()?;
        let envelope = worker.receive_direct(id, (source, tag), self.contention.spins(), room);
        if envelope.is_none() {
            // It has spun for long enough.
            worker.receives = u8::MAX;
        }
        envelope
    }

    /// Out of line, so that the inlined direct receive saves no registers for it.
    #[inline(never)]
    fn receive_by_request(&self, id: ContextId, pattern: Pattern, buffer: Buffer) -> Outcome {
        self.wait(self.start_receive(id, pattern, buffer))
    }

    /// The oldest message that matches. Like `claim`, it makes no progress.
    pub fn probe(&self, id: ContextId, pattern: Pattern) -> Result<Option<Envelope>, Error> {
        Ok(self.with(|worker| worker.probe(id, pattern, false))?.map(|(_, envelope)| envelope))
    }

    pub fn claim(
        &self,
        id: ContextId,
        pattern: Pattern,
    ) -> Result<Option<(Message, Envelope)>, Error> {
        self.with(|worker| worker.probe(id, pattern, true))
    }

    /// As [`Self::claim`], but a message that has arrived whole needs no receive.
    #[inline]
    pub fn claim_bytes(&self, id: ContextId, pattern: Pattern) -> Option<(Claimed, Envelope)> {
        self.with(|worker| {
            let (message, envelope) = worker.probe(id, pattern, true).ok()??;
            let Protocols { tags, endpoints, .. } = &mut worker.protocols;
            Some((tags.take_if_whole(message, endpoints), envelope))
        })
    }
}

/// Requests.
impl Engine {
    #[inline(always)]
    pub fn is_done(&self, request: &Request) -> bool {
        *request == Request::DONE || self.worker.lock().protocols.requests.is_done(request.id())
    }

    /// Whether the request is done. If not, its completion wakes the last waker that was given.
    #[inline]
    pub fn poll_request(&self, request: &Request, waker: Option<Waker>) -> bool {
        let Some(waker) = waker else { return self.is_done(request) };
        self.worker.lock().protocols.requests.poll(request.id(), waker)
    }

    pub fn peek(&self, request: &Request) -> Option<Outcome> {
        let requests = &self.worker.lock().protocols.requests;
        requests.is_done(request.id()).then(|| requests.outcome(request.id()))
    }

    /// For a request that is done.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Outcome {
        if request == Request::DONE {
            return Outcome::default();
        }
        let requests = &mut self.worker.lock().protocols.requests;
        assert!(requests.is_done(request.id()));
        requests.remove(request.id())
    }

    /// [`Self::finish`] for a receive that has ended well, after which `request` must not be used.
    /// On `None`, nothing has happened.
    #[inline(always)]
    pub fn finish_if_received(&self, request: &Request) -> Option<Envelope> {
        self.worker.lock().protocols.requests.remove_received(request.id())
    }

    #[inline(always)]
    pub fn wait(&self, request: Request) -> Outcome {
        self.wait_for(&request);
        self.finish(request)
    }

    /// A receive that is [suspended](Self::suspension) fails.
    #[inline(always)]
    pub fn wait_for(&self, request: &Request) {
        if !self.is_done(request) {
            self.keep_waiting_for(request.id(), true);
        }
    }

    /// Whether it is done, and not [suspended](Self::suspension).
    #[inline(always)]
    pub fn wait_unless_suspended(&self, request: &Request) -> bool {
        self.is_done(request) || self.keep_waiting_for(request.id(), false)
    }

    /// The one copy of the waiting loop that short messages go through.
    #[inline(never)]
    fn keep_waiting_for(&self, id: RequestId, must_end: bool) -> bool {
        self.wait_until(
            #[inline(always)]
            move || {
                let worker = self.worker.lock();
                if worker.protocols.requests.is_done(id) {
                    return Some(true);
                }
                let may_be_suspended = worker.protocols.faults.any();
                drop(worker);
                may_be_suspended.then(|| self.stop_if_suspended(id, must_end))?
            },
        )
    }

    /// Lets the request finish unobserved.
    pub fn detach(&self, request: Request) {
        self.worker.lock().protocols.requests.detach(request.id());
    }

    /// The request still has to finish, and its outcome says whether this came in time.
    pub fn cancel(&self, request: &Request) {
        self.update(|worker| worker.cancel(request.id()));
    }
}

/// RMA.
impl Engine {
    /// Connects to a peer, and says whether a path reaches what it has registered.
    pub fn reaches(&self, id: ContextId, rank: u32, key: &Key) -> Result<bool, Error> {
        self.when_connected(id, rank, |Worker { protocols, transports, .. }, id| {
            match protocols.endpoints[id].status() {
                Status::Failed(loss) => Err(loss.clone()),
                _ => Ok(rma::path_to(&protocols.endpoints[id], key, transports).is_some()),
            }
        })
    }

    pub fn start_get(&self, id: ContextId, rank: u32, key: Key, room: Buffer) -> Request {
        self.start_rma(id, rank, (TransferKind::Get, key, room))
    }

    /// The request is done when the buffer may be used again.
    pub fn start_put(&self, id: ContextId, rank: u32, key: Key, data: Buffer) -> Request {
        self.start_rma(id, rank, (TransferKind::Put, key, data))
    }

    /// The request is done when the puts that were started before are in the target's memory. `key`
    /// is any byte that it has registered.
    pub fn start_flush(&self, id: ContextId, rank: u32, key: Key) -> Request {
        self.start_rma(id, rank, (TransferKind::Flush, key, Buffer::EMPTY))
    }

    fn start_rma(
        &self,
        id: ContextId,
        rank: u32,
        transfer: (TransferKind, Key, Buffer),
    ) -> Request {
        self.when_connected(id, rank, |worker, id| {
            let Protocols { endpoints, requests, .. } = &mut worker.protocols;
            let endpoint = (id, &mut endpoints[id]);
            let request = rma::start(endpoint, transfer.clone(), requests, &mut worker.transports);
            if endpoints[id].has_queued() {
                endpoints.add_to_backlog(id);
                worker.advance(id, &mut false);
            }
            worker.run_deferred();
            worker.sleepers.note(true);
            Request::new(request)
        })
    }
}

/// Segments.
impl Engine {
    /// False if the peer is no neighbour. It calls [`Self::receive_segment`] either way.
    pub fn send_segment(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
        segment: Option<&Segment>,
    ) -> Result<bool, Error> {
        self.connect(id, rank)?;
        let mut number = segment.and_then(Segment::descriptor).map_or(NOT_SHARED, |descriptor| {
            self.wait_until(|| {
                let sent = self.with(|worker| worker.send_descriptor(id, rank, descriptor));
                // The peer's socket is full, and nothing says when it has room again.
                sent.or_else(|| self.look_again_soon())
            })
        });
        // SAFETY: `number` outlives the blocking send, which only reads it.
        let buffer = unsafe { Buffer::contiguous((&raw mut number).cast(), size_of::<u64>()) };
        self.send(id, rank, tag, buffer, SendMode::Standard)?;
        Ok(number != NOT_SHARED)
    }

    pub fn receive_segment(
        &self,
        id: ContextId,
        rank: u32,
        tag: i32,
    ) -> Result<Option<Segment>, Error> {
        let mut number = NOT_SHARED;
        // SAFETY: `number` outlives the blocking receive, and nothing else touches it meanwhile.
        let buffer = unsafe { Buffer::contiguous((&raw mut number).cast(), size_of::<u64>()) };
        self.receive(id, Pattern { source: Some(rank), tag: Some(tag) }, buffer).into_result()?;
        let descriptor = self.with(|Worker { protocols, descriptors, .. }| {
            let wanted = (id, protocols.route(id, rank).endpoint, number);
            let at =
                descriptors.iter().position(|it| (it.context, it.from, it.number) == wanted)?;
            Some(descriptors.swap_remove(at).descriptor)
        });
        let cannot_map =
            |error| Error::system(format!("cannot map shared memory: {}", explain(&error)));
        descriptor.map(Segment::open).transpose().map_err(cannot_map)
    }
}

impl Worker {
    /// The link and header for a message in one frame, if nothing is queued ahead of it.
    #[inline(always)]
    fn direct_frame(
        &mut self,
        id: ContextId,
        rank: u32,
        tag: i32,
        len: usize,
    ) -> Option<(Link, Header)> {
        let context = &self.protocols.tags.contexts()[id];
        let route = context.known_route(rank)?;
        let transport = self.protocols.endpoints[route.endpoint].direct_for(len)?;
        let address = Address { context: route.context, source: context.my_rank(), tag };
        Some((Link::new(route.endpoint, transport), address.header(len)))
    }

    #[inline(always)]
    fn send_short(&mut self, id: ContextId, rank: u32, tag: i32, bytes: &[u8]) -> bool {
        let Some((link, header)) = self.direct_frame(id, rank, tag, bytes.len()) else {
            return false;
        };
        self.transports.try_send_short(link, header, bytes).is_ok()
    }

    #[inline(always)]
    fn send_frame(&mut self, id: ContextId, rank: u32, tag: i32, buffer: &Buffer) -> bool {
        let Some((link, header)) = self.direct_frame(id, rank, tag, buffer.len()) else {
            return false;
        };
        self.transports.try_send(link, header, buffer).is_ok()
    }

    /// Takes the source's next frame straight from its link, if that comes within so many spins and
    /// is a message that matches and fits.
    #[inline(always)]
    fn receive_direct(
        &mut self,
        id: ContextId,
        (source, tag): (u32, Option<i32>),
        spins: u32,
        room: &mut [u8],
    ) -> Option<Envelope> {
        let (link, pattern) =
            (self.direct_source(id, source)?, Pattern { source: Some(source), tag });
        let header = self.transports.receive_direct(
            link,
            spins,
            room,
            #[inline(always)]
            move |header| {
                let Address { context, source, tag } = Address::of(header);
                header.kind() == EAGER && context == id && pattern.accepts(source, tag)
            },
        )?;
        Some(Address::of(header).envelope(header.payload_len()))
    }

    /// The link from a rank, if no older message could match and nothing else needs us.
    #[inline(always)]
    fn direct_source(&mut self, id: ContextId, source: u32) -> Option<Link> {
        let Protocols { tags, endpoints, requests, .. } = &self.protocols;
        let context = &tags.contexts()[id];
        let endpoint = context.known_route(source)?.endpoint;
        let link = Link::new(endpoint, endpoints[endpoint].direct()?);
        // Now and then a receive goes the long way, so that other peers are heard too.
        self.receives = self.receives.wrapping_add(1);
        let is_busy = endpoints.has_backlog() | self.scheduler.has_ready() | !requests.is_empty();
        (!is_busy && self.receives != 0 && !context.queues().has_waiting()).then_some(link)
    }

    fn queue_send(
        &mut self,
        context: ContextId,
        rank: u32,
        tag: i32,
        buffer: Buffer,
        mode: SendMode,
    ) -> RequestId {
        let route = self.protocols.route(context, rank);
        let id = route.endpoint;
        if self.protocols.endpoints[id].is_due_to_poll(buffer.len()) {
            self.poll();
        }
        let Protocols { endpoints, requests, tags, faults, .. } = &mut self.protocols;
        let source = tags.contexts()[context].my_rank();
        let address = Address { context: route.context, source, tag };
        let send = requests.add(buffer, Stage::Eager(id));
        if faults.is_revoked(context) {
            requests.fail(send, Error::Revoked);
        } else if id == SELF {
            tags.send_to_self(send, (address, mode), requests, endpoints);
            self.run_deferred();
        } else if let Status::Failed(loss) = endpoints[id].status() {
            requests.fail(send, loss.clone());
            if tag < 0 {
                faults.break_context(context, &mut Traffic { tags, requests, endpoints });
                self.run_deferred();
            }
        } else {
            // Other MPIs copy a short message at once even if there is no link yet, and programs
            // that wrongly send from a local variable depend on that.
            let buffer = requests.buffer(send);
            let is_copied = endpoints[id].link().is_none()
                && mode == SendMode::Standard
                && buffer.len() <= DIRECT;
            let copy = is_copied.then(|| buffer.to_vec().into());
            let message = endpoint::Message { send, context, address, mode, copy };
            endpoints.add_to_backlog(id).push_back(Outgoing::Message(message));
            self.advance(id, &mut false);
        }
        self.sleepers.note(true);
        send
    }

    /// For a receive that has matched a message at once, or may be affected by a loss.
    #[inline(never)]
    fn continue_receive(
        &mut self,
        id: Option<ContextId>,
        receive: RequestId,
        message: Option<Message>,
    ) {
        let Protocols { endpoints, requests, tags, faults, .. } = &mut self.protocols;
        match message {
            Some(message) => {
                if id.is_some_and(|id| faults.is_revoked(id)) {
                    requests.set_error(receive, Error::Revoked);
                }
                tags.deliver(message, receive, requests, endpoints);
            }
            None => {
                faults.fail_if_affected(receive, &mut Traffic { tags, requests, endpoints });
                self.attend_after_loss();
            }
        }
        self.attend_to_deferred();
    }

    fn probe(
        &mut self,
        id: ContextId,
        pattern: Pattern,
        take: bool,
    ) -> Result<Option<(Message, Envelope)>, Error> {
        let (faults, mut traffic) = self.protocols.faults();
        if faults.is_revoked(id) {
            return Err(Error::Revoked);
        }
        let found = traffic.tags.probe(id, pattern, take);
        if found.is_some() || !faults.any() {
            return Ok(found);
        }
        let error = faults.error_for_receive(id, pattern, &mut traffic);
        let error = error.or_else(|| faults.suspension(id, pattern));
        self.attend_after_loss();
        error.map_or(Ok(None), Err)
    }

    /// Asking about a loss may have started a dial, or dropped messages.
    pub(super) fn attend_after_loss(&mut self) {
        let moved = self.attend();
        self.sleepers.note(moved);
    }

    /// A receive can be taken back until it is matched, and a send until it has left eagerly or been
    /// matched.
    fn cancel(&mut self, id: RequestId) {
        let Protocols { endpoints, requests, tags, .. } = &mut self.protocols;
        let is_cancelled = match requests.stage(id) {
            Stage::Posted(..) => tags.unpost(id, requests),
            Stage::Eager(endpoint) => endpoints[endpoint].unqueue(id),
            Stage::RtsSent(SELF, context, _) => tags.take_back(SELF, context, id, endpoints),
            Stage::RtsSent(endpoint, context, _) => {
                // It must not overtake the RTS, so it goes behind the messages.
                endpoints.add_to_backlog(endpoint).push_back(Control::Cancel(context, id));
                self.advance(endpoint, &mut false);
                return;
            }
            Stage::RtsMatched(_) | Stage::Rma(_) | Stage::Serving(..) | Stage::Done => false,
        };
        if is_cancelled {
            requests.complete_as_cancelled(id);
        }
    }

    /// Returns the number by which the peer can take it. `None` if its socket is full.
    fn send_descriptor(
        &mut self,
        id: ContextId,
        rank: u32,
        descriptor: std::os::fd::BorrowedFd,
    ) -> Option<u64> {
        let route = self.protocols.route(id, rank);
        let link = self.protocols.endpoints[route.endpoint].link();
        let link = link.filter(|&link| self.transports.capabilities(link).shares_memory);
        match link.map(|link| self.transports.send_descriptor(link, descriptor)) {
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => None,
            Some(Ok(number)) => {
                // It goes out ahead of the message with the number.
                let endpoint = self.protocols.endpoints.add_to_backlog(route.endpoint);
                endpoint.reply(Control::Descriptor(route.context, number), None);
                Some(number)
            }
            _ => Some(NOT_SHARED),
        }
    }
}
