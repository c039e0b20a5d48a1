//! The origin's record of accesses that are not complete, in order for each target.

use std::collections::VecDeque;

use crate::error;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::staging::Staging;

/// One transfer.
pub(super) struct Pending {
    pub request: Request,
    /// The length of a reply. The target refuses an access by sending none of it.
    pub reply: Option<usize>,
    /// Memory of ours that the transfer uses.
    pub _staging: Staging,
}

impl From<Request> for Pending {
    fn from(request: Request) -> Self {
        Self { request, reply: None, _staging: Staging::default() }
    }
}

/// A point in the sequence of transfers to one target.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    rank: u32,
    count: u64,
}

#[derive(Default)]
struct Lane {
    pending: VecDeque<Pending>,
    retired: u64,
    /// An order may not have been carried out, though its transfers are done.
    unconfirmed: bool,
    /// Counts the puts by RDMA, and those of them that a flush in `pending` or before it covers.
    writes: u64,
    flushed: u64,
    /// It is in `busy`.
    listed: bool,
    failure: Option<Error>,
}

impl Lane {
    fn retire(&mut self, rank: u32) {
        while let Some(done) = self.pending.pop_front_if(|oldest| oldest.request.is_done()) {
            self.retired += 1;
            let failure = match done.request.finish().into_result() {
                Ok(status) if done.reply.is_some_and(|len| len != status.len) => Some(error!(
                    RmaRange,
                    "an access reached outside the memory that rank {rank} has attached"
                )),
                result => result.err(),
            };
            self.failure = self.failure.take().or(failure);
        }
    }
}

#[derive(Default)]
pub(super) struct Outbox {
    /// By rank, as far as they have been used.
    lanes: Vec<Lane>,
    /// The targets that a flush may have to wait for.
    busy: Vec<u32>,
}

impl Outbox {
    fn lane(&mut self, rank: u32) -> &mut Lane {
        self.lanes.resize_with(self.lanes.len().max(rank as usize + 1), Lane::default);
        let lane = &mut self.lanes[rank as usize];
        if !std::mem::replace(&mut lane.listed, true) {
            self.busy.push(rank);
        }
        lane
    }

    /// Returns how many transfers to the target are under way.
    pub fn push(&mut self, rank: u32, pending: Pending) -> usize {
        let lane = self.lane(rank);
        lane.pending.push_back(pending);
        lane.retire(rank);
        lane.pending.len()
    }

    pub fn set_unconfirmed(&mut self, rank: u32, unconfirmed: bool) {
        self.lane(rank).unconfirmed = unconfirmed;
    }

    pub fn is_unconfirmed(&self, rank: u32) -> bool {
        self.lanes.get(rank as usize).is_some_and(|lane| lane.unconfirmed)
    }

    pub fn count_write(&mut self, rank: u32) {
        self.lane(rank).writes += 1;
    }

    /// The count of the target's writes, unless a flush covers them all.
    pub fn unflushed(&self, rank: u32) -> Option<u64> {
        let lane = self.lanes.get(rank as usize)?;
        (lane.flushed < lane.writes).then_some(lane.writes)
    }

    /// For a flush that was started after that many writes.
    pub fn push_flush(&mut self, rank: u32, writes: u64, flush: Request) {
        self.push(rank, flush.into());
        let lane = self.lane(rank);
        lane.flushed = lane.flushed.max(writes);
    }

    /// The targets that are not known to be complete.
    pub fn busy(&mut self) -> Vec<u32> {
        self.busy.retain(|&rank| {
            let lane = &mut self.lanes[rank as usize];
            let is_settled = lane.pending.is_empty() && lane.failure.is_none();
            lane.listed = lane.unconfirmed || lane.flushed < lane.writes || !is_settled;
            lane.listed
        });
        self.busy.clone()
    }

    /// After all that has been issued to the target.
    pub fn mark(&self, rank: u32) -> Mark {
        let lane = self.lanes.get(rank as usize);
        Mark { rank, count: lane.map_or(0, |lane| lane.retired + lane.pending.len() as u64) }
    }

    /// Has a result once the transfers before `mark` are done.
    pub fn poll(&mut self, Mark { rank, count }: Mark) -> Option<Result<()>> {
        let Some(lane) = self.lanes.get_mut(rank as usize) else { return Some(Ok(())) };
        lane.retire(rank);
        (lane.retired >= count).then(|| lane.failure.take().map_or(Ok(()), Err))
    }
}
