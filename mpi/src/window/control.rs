//! The words that order accesses to one target.
//!
//! The epoch lock is Mellor-Crummey and Scott's fair reader-writer lock. It needs only
//! fetch-and-add, and nobody starves.
//!
//! Its two counters cannot tell whose release is missing. So each ticket is also recorded in the
//! [`TicketRecord`] of its owner, from before it is taken until before it is released. The records
//! say whom to wake, and whether all who are still ahead of a ticket have died.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use serde::{Deserialize, Serialize};

/// Whom a lock keeps out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockKind {
    /// Only exclusive lockers.
    Shared,
    /// Everyone.
    Exclusive,
}

impl LockKind {
    /// Exclusive locks are counted in the low half of a word, and shared ones in the high half.
    fn weight(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << u32::BITS }
    }
}

/// A place in the queue for a lock.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub kind: LockKind,
    /// What `requests` held before.
    pub ahead: u64,
}

impl Ticket {
    pub fn is_due(self, releases: u64) -> bool {
        match self.kind {
            LockKind::Exclusive => releases == self.ahead,
            LockKind::Shared => releases as u32 == self.ahead as u32,
        }
    }

    fn waits_for(self, other: Self) -> bool {
        let number = |it: Self| (it.ahead as u32).wrapping_add((it.ahead >> u32::BITS) as u32);
        let conflicts = self.kind == LockKind::Exclusive || other.kind == LockKind::Exclusive;
        conflicts && number(self).wrapping_sub(number(other)).cast_signed() > 0
    }
}

/// One origin's ticket for one target. All zeros at first.
#[derive(Default)]
#[repr(C)]
pub(super) struct TicketRecord {
    state: AtomicU32,
    ahead: AtomicU64,
}

impl TicketRecord {
    const NONE: u32 = 0;
    /// The origin is taking a ticket, and may have it already.
    const TAKING: u32 = 1;
    const SHARED: u32 = 2;
    const EXCLUSIVE: u32 = 3;

    pub fn ticket(&self) -> Option<Ticket> {
        let kind = match self.state.load(Acquire) {
            Self::SHARED => LockKind::Shared,
            Self::EXCLUSIVE => LockKind::Exclusive,
            _ => return None,
        };
        Some(Ticket { kind, ahead: self.ahead.load(Acquire) })
    }

    /// Whether `ticket` may have to wait for this record's owner.
    pub fn blocks(&self, ticket: Ticket) -> bool {
        self.state.load(Acquire) == Self::TAKING
            || self.ticket().is_some_and(|other| ticket.waits_for(other))
    }

    pub fn withdraw(&self) {
        self.state.store(Self::NONE, Release);
    }
}

/// All zeros at first. It has a pair of cache lines to itself.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Control {
    pub requests: AtomicU64,
    pub releases: AtomicU64,
    /// While a rank accumulates, one more than its number.
    pub guard: AtomicU64,
    /// Waiters that have asked by message, and so depend on the target's process.
    pub remote_waiters: AtomicU32,
    /// A waiter knows of a death, so a ticket may be admitted though it is not due.
    pub has_lost_rank: AtomicBool,
}

impl Control {
    pub fn take_ticket(&self, record: &TicketRecord, kind: LockKind) -> Ticket {
        // Whoever takes a later ticket sees this store, by way of `requests`.
        record.state.store(TicketRecord::TAKING, Release);
        let ahead = self.requests.fetch_add(kind.weight(), SeqCst);
        record.ahead.store(ahead, Release);
        let state =
            if kind == LockKind::Shared { TicketRecord::SHARED } else { TicketRecord::EXCLUSIVE };
        record.state.store(state, Release);
        Ticket { kind, ahead }
    }

    pub fn is_due(&self, ticket: Ticket) -> bool {
        ticket.is_due(self.releases.load(SeqCst))
    }

    /// Returns whether another ticket may be waiting for this release.
    pub fn release(&self, record: &TicketRecord, kind: LockKind) -> bool {
        record.withdraw();
        let releases = self.releases.fetch_add(kind.weight(), SeqCst).wrapping_add(kind.weight());
        !Ticket { kind, ahead: self.requests.load(SeqCst) }.is_due(releases)
    }

    /// Takes the guard for `rank` if `holder` has it, or if nobody does for `None`. Otherwise it
    /// returns who does.
    #[inline(always)]
    pub fn take_guard(&self, holder: Option<u32>, rank: u32) -> Result<(), Option<u32>> {
        let (old, new) = (guard_word(holder), guard_word(Some(rank)));
        self.guard.compare_exchange(old, new, Acquire, Relaxed).map(drop).map_err(guard_holder)
    }
}

#[inline(always)]
fn guard_word(holder: Option<u32>) -> u64 {
    holder.map_or(0, |rank| u64::from(rank) + 1)
}

pub(super) fn guard_holder(word: u64) -> Option<u32> {
    word.checked_sub(1).map(|rank| rank as u32)
}

#[cfg(test)]
mod tests {
    use super::LockKind::{Exclusive, Shared};
    use super::*;

    #[test]
    fn claims_keep_the_order_of_the_counters_even_where_those_wrap() {
        for start in [0, u64::from(u32::MAX) - 1, u64::MAX - 1] {
            let control =
                Control { requests: start.into(), releases: start.into(), ..Control::default() };
            let kinds = [Exclusive, Shared, Shared, Exclusive, Exclusive, Shared];
            let records = kinds.map(|_| TicketRecord::default());
            let take = |(record, kind)| control.take_ticket(record, kind);
            let tickets = Vec::from_iter(records.iter().zip(kinds).map(take));
            for (first, record) in records.iter().enumerate() {
                assert!(control.is_due(tickets[first]));
                for &ticket in &tickets[first..] {
                    let is_blocked = records.iter().any(|record| record.blocks(ticket));
                    assert_eq!(is_blocked, !control.is_due(ticket));
                }
                control.release(record, kinds[first]);
            }
        }
    }
}
