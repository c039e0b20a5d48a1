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
struct TargetQueue {
    pending: VecDeque<Pending>,
    retired: u64,
    /// An active message may not have been carried out, though its transfers are done.
    unacknowledged: bool,
    /// The acknowledgement of an access that has asked for one itself. Only a flush waits for it.
    early: Option<Pending>,
    /// The active messages since the last flush that fetch nothing, and whether that flush had one.
    unanswered: u32,
    was_lone: bool,
    /// Counts the puts by RDMA, and those of them that a flush in `pending` or before it covers.
    writes: u64,
    flushed: u64,
    /// It is in `busy`.
    listed: bool,
    failure: Option<Error>,
}

impl TargetQueue {
    #[inline(always)]
    fn retire(&mut self, rank: u32) {
        while let Some(done) = self.pending.pop_front_if(|oldest| oldest.request.is_done()) {
            self.finish(done, rank);
        }
    }

    fn finish(&mut self, Pending { request, reply, _staging }: Pending, rank: u32) {
        self.retired += 1;
        let failure = match request.finish().into_result() {
            Ok(status) if reply.is_none_or(|len| len == status.len) => return,
            Ok(_) => {
                error!(
                    RmaRange,
                    "an access reached outside the memory that rank {rank} has attached"
                )
            }
            Err(failure) => failure,
        };
        self.failure.get_or_insert(failure);
    }
}

#[derive(Default)]
pub(super) struct Outstanding {
    /// By rank, as far as they have been used.
    queues: Vec<TargetQueue>,
    /// The targets that a flush may have to wait for.
    busy: Vec<u32>,
    /// Short accesses that the kernel could have made, since the last call that completes any.
    in_row: u32,
}

impl Outstanding {
    fn queue(&mut self, rank: u32) -> &mut TargetQueue {
        if self.queues.len() <= rank as usize {
            self.queues.resize_with(rank as usize + 1, TargetQueue::default);
        }
        let queue = &mut self.queues[rank as usize];
        if !std::mem::replace(&mut queue.listed, true) {
            self.busy.push(rank);
        }
        queue
    }

    /// Returns how many transfers to the target are under way.
    pub fn push(&mut self, rank: u32, pending: Pending) -> usize {
        let queue = self.queue(rank);
        queue.retire(rank);
        if !pending.request.is_trivial() {
            queue.pending.push_back(pending);
        }
        queue.pending.len()
    }

    pub fn set_unacknowledged(&mut self, rank: u32, unacknowledged: bool) {
        self.queue(rank).unacknowledged = unacknowledged;
    }

    /// Counts an access that fetches nothing. True if it is likely to be the only one before a flush.
    pub fn count_unanswered(&mut self, rank: u32) -> bool {
        let queue = self.queue(rank);
        queue.unanswered = queue.unanswered.saturating_add(1);
        std::mem::take(&mut queue.was_lone)
    }

    pub fn keep_early(&mut self, rank: u32, acknowledgement: Pending) {
        let queue = self.queue(rank);
        queue.pending.extend(queue.early.replace(acknowledgement));
    }

    /// Whether the flush needs an active message. One that `is_unlock` has that anyway.
    pub fn begin_flush(&mut self, rank: u32, is_unlock: bool) -> bool {
        let Some(queue) = self.queues.get_mut(rank as usize) else { return false };
        if let Some(early) = queue.early.take() {
            queue.pending.push_back(early);
        }
        let accesses = std::mem::take(&mut queue.unanswered);
        queue.was_lone = !is_unlock && (accesses == 1 || accesses == 0 && queue.was_lone);
        queue.unacknowledged
    }

    /// Whether all active messages to the target have been carried out.
    pub fn is_settled(&mut self, rank: u32) -> bool {
        self.queues.get_mut(rank as usize).is_none_or(|queue| {
            queue.retire(rank);
            queue.pending.is_empty() && queue.early.is_none() && !queue.unacknowledged
        })
    }

    pub fn count_in_row(&mut self) -> u32 {
        self.in_row = self.in_row.saturating_add(1);
        self.in_row
    }

    pub fn end_row(&mut self) {
        self.in_row = 0;
    }

    pub fn count_write(&mut self, rank: u32) {
        self.queue(rank).writes += 1;
    }

    /// The count of the target's writes, unless a flush covers them all.
    pub fn unflushed(&self, rank: u32) -> Option<u64> {
        let queue = self.queues.get(rank as usize)?;
        (queue.flushed < queue.writes).then_some(queue.writes)
    }

    /// For a flush that was started after that many writes.
    pub fn push_flush(&mut self, rank: u32, writes: u64, flush: Request) {
        self.push(rank, flush.into());
        let queue = self.queue(rank);
        queue.flushed = queue.flushed.max(writes);
    }

    /// The targets that are not known to be complete.
    pub fn busy(&mut self) -> Vec<u32> {
        self.busy.retain(|&rank| {
            let queue = &mut self.queues[rank as usize];
            let is_done =
                queue.pending.is_empty() && queue.early.is_none() && queue.failure.is_none();
            queue.listed = queue.unacknowledged || queue.flushed < queue.writes || !is_done;
            queue.listed
        });
        self.busy.clone()
    }

    /// The point after all transfers that have been issued to the target.
    pub fn mark(&self, rank: u32) -> Mark {
        let queue = self.queues.get(rank as usize);
        Mark { rank, count: queue.map_or(0, |queue| queue.retired + queue.pending.len() as u64) }
    }

    /// Has a result once the transfers before `mark` are done.
    pub fn poll(&mut self, Mark { rank, count }: Mark) -> Option<Result<()>> {
        let Some(queue) = self.queues.get_mut(rank as usize) else { return Some(Ok(())) };
        queue.retire(rank);
        (queue.retired >= count).then(|| queue.failure.take().map_or(Ok(()), Err))
    }
}
