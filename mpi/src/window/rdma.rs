//! Puts and gets by RDMA, in which the target's CPU takes no part.
//!
//! The completion of a put does not prove that it is in the target's memory, and a message may
//! overtake it. So a flush comes between it and whatever depends on it.

use ferrule_datatype::Buffer;
use ferrule_engine::Key;

use super::Window;
use super::active_message::BACKLOG;
use super::region::Region;
use crate::request::{Request, progress};
use crate::runtime::engine;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Put,
    Get,
}

impl Window {
    fn key(&self, rank: u32) -> Option<Key> {
        *self.0.keys.get(rank as usize)?
    }

    /// The target's key, if the link to it has RDMA. Asking at each access connects only the ranks
    /// that talk. If the target is lost, the active message that is sent instead reports that.
    pub(super) fn usable_key(&self, rank: u32) -> Option<Key> {
        let reaches = |key: &Key| engine().reaches(self.0.comm.context(), rank, key);
        self.key(rank).filter(|key| reaches(key).unwrap_or(false))
    }

    /// Starts one transfer for each run of `region`.
    pub(super) fn transfer(
        &self,
        rank: u32,
        key: Key,
        region: &Region,
        direction: Direction,
        local: &Buffer,
    ) {
        let (context, mut requests) = (self.0.comm.context(), Vec::new());
        region.for_each_run(|offset, packed| {
            let (key, part) = (key.at(offset), local.part(packed.start, packed.len()));
            requests.push(Request::of_send(match direction {
                Direction::Put => engine().start_put(context, rank, key, part),
                Direction::Get => engine().start_get(context, rank, key, part),
            }));
        });
        let mut outstanding = self.0.outstanding.lock();
        let backlog =
            requests.into_iter().fold(0, |_, request| outstanding.push(rank, request.into()));
        if direction == Direction::Put {
            outstanding.count_write(rank);
        }
        drop(outstanding);
        if backlog > BACKLOG {
            progress();
        }
    }

    /// Afterwards, [`Self::wait_for_transfers`] also waits until the puts by RDMA have taken effect.
    pub(super) fn flush_writes(&self, rank: u32) {
        let Some(key) = self.key(rank) else { return };
        let Some(writes) = self.0.outstanding.lock().unflushed(rank) else { return };
        let flush = Request::of_send(engine().start_flush(self.0.comm.context(), rank, key));
        self.0.outstanding.lock().push_flush(rank, writes, flush);
    }
}
