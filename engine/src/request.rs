//! Sends and receives that are under way.

use std::ops::{Index, IndexMut};

use ferrule_datatype::Buffer;
use slab::Slab;

use crate::context::ContextId;
use crate::matching::Ticket;
use crate::peer::PeerId;
use crate::{Error, Waker};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct RequestId(pub u32);

/// The caller's hold on an operation. It must end in `finish`, `wait` or `detach`.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Request(pub(crate) RequestId);

impl Request {
    /// A send that was over at once. It takes no storage.
    pub const DONE: Self = Self(RequestId(u32::MAX));
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub source: u32,
    pub tag: i32,
    /// In an [`Outcome`], the bytes that were stored.
    pub len: usize,
}

/// How an operation ended. Only a receive fills in the envelope.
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
    Eager(PeerId),
    /// A send that the peer must match in this context of its own, and its tag.
    Offered(PeerId, ContextId, i32),
    /// A receive that has matched an offer.
    Fetching(PeerId),
    Done,
}

pub struct Operation {
    pub buffer: Buffer,
    pub stage: Stage,
    pub outcome: Outcome,
    /// Bytes that have yet to be moved, or waived.
    pub unsettled: usize,
    pub waiter: Waiter,
}

/// Who is told when a request completes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiter {
    /// The caller looks for itself.
    Caller,
    /// Nobody will ask for the outcome.
    Detached,
    Operation(Waker),
}

impl Operation {
    pub fn peer(&self) -> Option<PeerId> {
        match self.stage {
            Stage::Eager(peer) | Stage::Offered(peer, ..) | Stage::Fetching(peer) => Some(peer),
            Stage::Posted(..) | Stage::Done => None,
        }
    }

    /// Ties a receive to its message, and returns how many of its bytes fit.
    #[inline(always)]
    pub fn accept(&mut self, envelope: Envelope) -> usize {
        let room = self.buffer.len();
        self.outcome.envelope = envelope;
        if envelope.len > room {
            std::hint::cold_path();
            self.outcome.envelope.len = room;
            self.outcome.error = Some(Error::Truncated { sent: envelope.len, room });
        }
        self.outcome.envelope.len
    }
}

#[derive(Default)]
pub struct Requests(Slab<Operation>);

impl Requests {
    /// The caller sets the stage.
    #[inline(always)]
    pub fn add(&mut self, buffer: Buffer) -> RequestId {
        let (unsettled, outcome) = (buffer.len(), Outcome::default());
        let operation =
            Operation { buffer, stage: Stage::Done, outcome, unsettled, waiter: Waiter::Caller };
        RequestId(self.0.insert(operation) as u32)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For an id that came over the wire.
    pub fn with_peer(&self, id: RequestId, peer: PeerId) -> Option<&Operation> {
        self.0.get(id.0 as usize).filter(|operation| operation.peer() == Some(peer))
    }

    /// An id that is not in the table stands for [`Request::DONE`].
    #[inline(always)]
    pub fn is_done(&self, id: RequestId) -> bool {
        self.0.get(id.0 as usize).is_none_or(|operation| matches!(operation.stage, Stage::Done))
    }

    pub fn outcome(&self, id: RequestId) -> Outcome {
        self.0.get(id.0 as usize).map(|operation| operation.outcome.clone()).unwrap_or_default()
    }

    #[inline(always)]
    pub fn remove(&mut self, id: RequestId) -> Outcome {
        self.0.try_remove(id.0 as usize).map(|operation| operation.outcome).unwrap_or_default()
    }

    /// Removes a receive, if it is done and there is nothing to tell but its envelope.
    #[inline(always)]
    pub fn remove_received(&mut self, id: RequestId) -> Option<Envelope> {
        let Operation { stage: Stage::Done, outcome, .. } = self.0.get(id.0 as usize)? else {
            return None;
        };
        let Outcome { envelope, cancelled: false, error: None } = *outcome else { return None };
        self.0.try_remove(id.0 as usize);
        Some(envelope)
    }

    pub fn find_all(&self, mut wanted: impl FnMut(&Operation) -> bool) -> Vec<RequestId> {
        let found = self.0.iter().filter(|(_, operation)| wanted(operation));
        found.map(|(index, _)| RequestId(index as u32)).collect()
    }
}

impl Index<RequestId> for Requests {
    type Output = Operation;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Operation {
        &self.0[id.0 as usize]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Operation {
        &mut self.0[id.0 as usize]
    }
}
