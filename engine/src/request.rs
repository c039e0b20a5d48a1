//! Sends, receives and RMA transfers that are under way.
//!
//! Invariant: a request completes only once no transport, kernel, GPU or peer can touch its buffer.

use std::collections::VecDeque;

use ferrule_datatype::{Buffer, OnGpu, memory};
use ferrule_transports::Concern;
use slab::Slab;

use crate::error::Error;
use crate::ids::{ContextId, EndpointId, RequestId};
use crate::matching::Ticket;
use crate::operation::Waker;
use crate::packet::{Control, Envelope, Part, Rts};

/// The caller's handle. It must end in `finish`, `wait` or `detach`.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Request(RequestId);

impl Request {
    /// A send that was over at once. It takes no storage.
    pub const DONE: Self = Self(RequestId(u32::MAX));

    #[inline(always)]
    pub(crate) fn new(id: RequestId) -> Self {
        Self(id)
    }

    #[inline(always)]
    pub(crate) fn id(&self) -> RequestId {
        self.0
    }
}

/// How a request ended. Only a receive fills in the envelope.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub envelope: Envelope,
    pub cancelled: bool,
    pub error: Option<Error>,
}

impl Outcome {
    pub fn into_result(self) -> Result<Envelope, Error> {
        self.error.map_or(Ok(self.envelope), Err)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// A receive that has no message yet.
    Posted(ContextId, Ticket),
    /// Bytes are to go to the peer, or come from it, with no answer needed.
    Eager(EndpointId),
    /// A send that the peer must match in this context of its own, and its tag.
    RtsSent(EndpointId, ContextId, i32),
    /// A receive that has matched an RTS.
    RtsMatched(EndpointId),
    /// A put, get or flush.
    Rma(EndpointId),
    /// A peer's get or put by frames, on the registration of this index.
    Serving(EndpointId, u32),
    Done,
}

impl Stage {
    pub fn endpoint(self) -> Option<EndpointId> {
        match self {
            Self::Eager(id)
            | Self::RtsSent(id, ..)
            | Self::RtsMatched(id)
            | Self::Rma(id)
            | Self::Serving(id, _) => Some(id),
            Self::Posted(..) | Self::Done => None,
        }
    }
}

/// What an arrival or a completion leaves to be done before the engine's lock is released. A
/// transport is borrowed while it delivers, so nothing can be sent at that moment.
pub enum Deferred {
    Wake(Waker),
    /// A receive has matched an RTS.
    Fetch(RequestId, Rts),
    /// A frame whose answer needs a transport.
    Control(EndpointId, Control),
    /// A request that held its endpoint, and perhaps registered memory, has completed.
    Release(RequestId, EndpointId),
    /// A closed context has lost a posted receive, perhaps its last.
    FreeContext(ContextId),
    /// A transport has something to say about a link.
    Concern(EndpointId, Concern),
}

/// Who is told of a request's completion.
#[derive(Clone, Copy)]
enum Observer {
    Caller,
    Operation(Waker),
    /// It was detached.
    Nobody,
}

struct Entry {
    buffer: Buffer,
    stage: Stage,
    outcome: Outcome,
    /// Bytes that have yet to be moved, or waived.
    remaining: usize,
    observer: Observer,
}

impl Entry {
    #[inline(always)]
    fn accept(&mut self, envelope: Envelope) -> usize {
        let room = self.buffer.len();
        self.outcome.envelope = envelope;
        if envelope.len > room {
            std::hint::cold_path();
            self.outcome.envelope.len = room;
            self.outcome.error = Some(Error::Truncated { sent: envelope.len, room });
        }
        self.outcome.envelope.len
    }

    #[inline(never)]
    fn unpack(&mut self, bytes: &[u8]) {
        self.buffer.unpack(0, bytes);
        self.finish_on_gpu();
    }

    #[inline(always)]
    fn finish_on_gpu(&mut self) {
        if let Some(Err(error)) = self.buffer.on_gpu().map(OnGpu::finish) {
            self.outcome.error = Some(error.into());
        }
    }
}

#[derive(Default)]
pub struct Requests {
    entries: Slab<Entry>,
    deferred: VecDeque<Deferred>,
}

impl Requests {
    #[inline(always)]
    pub fn add(&mut self, buffer: Buffer, stage: Stage) -> RequestId {
        let (remaining, outcome) = (buffer.len(), Outcome::default());
        let entry = Entry { buffer, stage, outcome, remaining, observer: Observer::Caller };
        RequestId(self.entries.insert(entry) as u32)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub fn buffer(&self, id: RequestId) -> &Buffer {
        &self.entries[id.index()].buffer
    }

    pub fn bytes_mut(&mut self, id: RequestId) -> Option<&mut [u8]> {
        self.entries[id.index()].buffer.bytes_mut()
    }

    /// An id that is not in the table stands for [`Request::DONE`].
    #[inline(always)]
    pub fn stage(&self, id: RequestId) -> Stage {
        self.entries.get(id.index()).map_or(Stage::Done, |entry| entry.stage)
    }

    #[inline(always)]
    pub fn set_stage(&mut self, id: RequestId, stage: Stage) {
        self.entries[id.index()].stage = stage;
    }

    #[inline(always)]
    pub fn is_done(&self, id: RequestId) -> bool {
        self.entries.get(id.index()).is_none_or(|entry| matches!(entry.stage, Stage::Done))
    }

    /// Whether an id that came over the wire is of a rendezvous with that peer.
    pub fn is_rendezvous_with(&self, id: RequestId, peer: EndpointId) -> bool {
        matches!(self.stage(id), Stage::RtsSent(it, ..) | Stage::RtsMatched(it) if it == peer)
    }

    pub fn is_rma_with(&self, id: RequestId, peer: EndpointId) -> bool {
        matches!(self.stage(id), Stage::Rma(it) if it == peer)
    }

    /// Whether it is of either kind, and its buffer has room for a part that came over the wire.
    pub fn holds(&self, id: RequestId, peer: EndpointId, part: Part) -> bool {
        (self.is_rendezvous_with(id, peer) || self.is_rma_with(id, peer))
            && part.offset.checked_add(part.len).is_some_and(|end| end <= self.buffer(id).len())
    }

    /// Ties a receive to its message, and returns how many of its bytes fit.
    pub fn accept(&mut self, id: RequestId, envelope: Envelope) -> usize {
        self.entries[id.index()].accept(envelope)
    }

    /// Has a request complete after so many more bytes.
    pub fn expect(&mut self, id: RequestId, stage: Stage, bytes: usize) {
        let entry = &mut self.entries[id.index()];
        (entry.stage, entry.remaining) = (stage, bytes);
        entry.buffer.start_pipeline();
    }

    pub fn remaining(&self, id: RequestId) -> usize {
        self.entries[id.index()].remaining
    }

    /// Completes a receive with a whole message.
    #[inline(always)]
    pub fn fill(&mut self, id: RequestId, envelope: Envelope, payload: &[u8]) {
        let entry = &mut self.entries[id.index()];
        let len = entry.accept(envelope);
        match entry.buffer.bytes_mut() {
            Some(room) => memory::copy_slice(&payload[..len], &mut room[..len]),
            None => entry.unpack(&payload[..len]),
        }
        entry.stage = Stage::Done;
        if !matches!(entry.observer, Observer::Caller) {
            self.tell_observer(id);
        }
    }

    /// Stores a receive's first bytes.
    pub fn unpack(&mut self, id: RequestId, bytes: &[u8]) {
        self.entries[id.index()].unpack(bytes);
    }

    /// Counts bytes as moved or waived. The last ones complete the request.
    pub fn settle(&mut self, id: RequestId, bytes: usize) {
        let entry = &mut self.entries[id.index()];
        entry.remaining = entry.remaining.saturating_sub(bytes);
        if entry.remaining == 0 {
            self.complete(id);
        }
    }

    /// The request will fail when it completes.
    pub fn set_error(&mut self, id: RequestId, error: Error) {
        self.entries[id.index()].outcome.error = Some(error);
    }

    pub fn fail(&mut self, id: RequestId, error: Error) {
        self.set_error(id, error);
        self.complete(id);
    }

    pub fn complete_as_cancelled(&mut self, id: RequestId) {
        self.entries[id.index()].outcome.cancelled = true;
        self.complete(id);
    }

    pub fn complete(&mut self, id: RequestId) {
        let entry = &mut self.entries[id.index()];
        entry.finish_on_gpu();
        if let Stage::RtsSent(endpoint, ..) | Stage::RtsMatched(endpoint) | Stage::Rma(endpoint) =
            std::mem::replace(&mut entry.stage, Stage::Done)
        {
            self.deferred.push_back(Deferred::Release(id, endpoint));
        }
        if !matches!(entry.observer, Observer::Caller) {
            self.tell_observer(id);
        }
    }

    #[cold]
    fn tell_observer(&mut self, id: RequestId) {
        match self.entries[id.index()].observer {
            Observer::Caller => {}
            Observer::Operation(waker) => self.deferred.push_back(Deferred::Wake(waker)),
            Observer::Nobody => drop(self.entries.remove(id.index())),
        }
    }

    /// Whether it is done. If not, its completion wakes `waker`.
    pub fn poll(&mut self, id: RequestId, waker: Waker) -> bool {
        self.observe(id, Observer::Operation(waker))
    }

    pub fn detach(&mut self, id: RequestId) {
        if self.observe(id, Observer::Nobody) {
            self.remove(id);
        }
    }

    fn observe(&mut self, id: RequestId, observer: Observer) -> bool {
        let is_done = self.is_done(id);
        if !is_done {
            self.entries[id.index()].observer = observer;
        }
        is_done
    }

    pub fn outcome(&self, id: RequestId) -> Outcome {
        self.entries.get(id.index()).map(|entry| entry.outcome.clone()).unwrap_or_default()
    }

    #[inline(always)]
    pub fn remove(&mut self, id: RequestId) -> Outcome {
        self.entries.try_remove(id.index()).map(|entry| entry.outcome).unwrap_or_default()
    }

    /// Removes a receive, if it is done and there is nothing to tell but its envelope.
    #[inline(always)]
    pub fn remove_received(&mut self, id: RequestId) -> Option<Envelope> {
        let Entry { stage: Stage::Done, outcome, .. } = self.entries.get(id.index())? else {
            return None;
        };
        let Outcome { envelope, cancelled: false, error: None } = *outcome else { return None };
        self.entries.try_remove(id.index());
        Some(envelope)
    }

    /// Those that are under way and pass `wanted`.
    pub fn find_all(&self, wanted: impl Fn(Stage) -> bool) -> Vec<RequestId> {
        let all = self.entries.iter().filter(|(_, entry)| !matches!(entry.stage, Stage::Done));
        all.filter(|(_, entry)| wanted(entry.stage)).map(|(id, _)| RequestId(id as u32)).collect()
    }

    pub fn stages(&self) -> impl Iterator<Item = (RequestId, Stage)> {
        self.entries.iter().map(|(id, entry)| (RequestId(id as u32), entry.stage))
    }

    /// The stages of those that were detached.
    pub fn detached(&self) -> impl Iterator<Item = Stage> {
        let all = self.entries.iter().map(|(_, entry)| entry);
        all.filter(|entry| matches!(entry.observer, Observer::Nobody)).map(|entry| entry.stage)
    }

    pub fn defer(&mut self, work: Deferred) {
        self.deferred.push_back(work);
    }

    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn next_deferred(&mut self) -> Option<Deferred> {
        self.deferred.pop_front()
    }
}
