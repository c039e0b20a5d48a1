//! The receiving end of a channel.

use ferrule_datatype::Buffer;
use ferrule_engine::Pattern;

use super::{Channel, End, Invitation, Key, SHAPE, Shape};
use crate::comm::{Comm, tags};
use crate::error::{Error, Result};
use crate::notes::{self, Expected};
use crate::request::{Cause, Peer, Request, Status, Waker};
use crate::runtime::engine;

pub(super) struct Receiver {
    /// `None` for `MPI_PROC_NULL`.
    source: Option<(Channel, Key)>,
    buffer: Buffer,
    shape: Shape,
    answer: Option<Expected<Shape>>,
    /// The sender's, once it has answered or is lost.
    sent: Option<Result<Shape>>,
    active: bool,
    /// By partition of the sender's; `None` once it is in place.
    receives: Vec<Option<Request>>,
    /// All before this one are in place.
    landed: usize,
    len: usize,
    failure: Option<Error>,
}

impl Receiver {
    pub fn new(comm: &Comm, key: Option<Key>, buffer: Buffer, shape: Shape) -> Self {
        let source = key.map(|key @ Key { rank, tag, nth }| {
            let channel = Channel::open(comm, None);
            let invitation = Invitation { tag, nth, channel: channel.0 };
            notes::post(comm.context(), rank, tags::PARTITIONED, &invitation);
            (channel, key)
        });
        let (sent, active, receives, landed, len, failure) = Default::default();
        let answer =
            source.as_ref().map(|(channel, key)| Expected::new(channel.0, Some(key.rank), SHAPE));
        Self { source, buffer, shape, answer, sent, active, receives, landed, len, failure }
    }

    pub fn has_arrived(&mut self, partition: usize) -> Result<bool> {
        self.shape.check(partition)?;
        let paired = self.pair(None);
        let Some(sent) = self.sent.clone().transpose()? else { return Ok(paired) };
        // Empty partitions are messages too. They count as equal shares of the whole.
        let (ours, theirs) = match (self.shape.each, sent.each) {
            (0, _) | (_, 0) => (sent.partitions, self.shape.partitions),
            sizes => sizes,
        };
        let overlapping = partition * ours / theirs..((partition + 1) * ours).div_ceil(theirs);
        Ok(overlapping.into_iter().all(|index| self.land(index)))
    }

    fn post(&mut self) {
        let (Some((channel, key)), Some(Ok(sent)), true) = (&self.source, &self.sent, self.active)
        else {
            return;
        };
        self.receives.extend((0..sent.partitions).map(|index| {
            let pattern = Pattern { source: Some(key.rank), tag: Some(index as i32) };
            let room = sent.cut(&self.buffer, index);
            Some(Request::of_receive(engine().start_receive(channel.0, pattern, room)))
        }));
    }

    /// Whether a partition of the sender's is in place.
    fn land(&mut self, index: usize) -> bool {
        let Some(slot) = self.receives.get_mut(index) else { return true };
        if let Some(done) = slot.take_if(|receive| receive.is_done()) {
            let completion = done.finish();
            self.len += completion.status.len;
            self.failure = self.failure.take().or(completion.error);
        }
        slot.is_none()
    }
}

impl End for Receiver {
    fn pair(&mut self, waker: Option<Waker>) -> bool {
        if let Some(note) = self.answer.as_mut().and_then(|answer| answer.poll(waker)) {
            (self.answer, self.sent) = (None, Some(note.map(|(shape, _)| shape)));
            self.post();
        }
        self.answer.is_none()
    }

    fn abort(&mut self, cause: Cause) {
        self.receives.iter().flatten().for_each(|receive| receive.abort(cause.clone()));
        (self.answer, self.sent) = (None, Some(Err(cause.into())));
    }

    fn start(&mut self) {
        (self.active, self.landed, self.len) = (true, 0, 0);
        self.post();
    }

    fn poll(&mut self) -> Option<Result<Status>> {
        self.pair(None).then_some(())?;
        while self.landed < self.receives.len() {
            self.land(self.landed).then_some(())?;
            self.landed += 1;
        }
        self.active = false;
        self.receives.clear();
        let status = self.source.as_ref().map_or(Status::FROM_NOBODY, |(_, key)| Status {
            source: Peer::Rank(key.rank),
            tag: Some(key.tag),
            ..Status::of_len(self.len)
        });
        let loss = self.sent.clone().and_then(Result::err);
        Some(self.failure.take().or(loss).map_or(Ok(status), Err))
    }
}
