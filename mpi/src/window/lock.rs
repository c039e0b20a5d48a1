//! A neighbour's two locks, as CPUs take them: the epoch's lock, and the accumulates' guard.
//!
//! A waiter for the epoch's lock sleeps in the segment's wait table. The guard is held only for the
//! length of one update and its release looks for nobody, so its waiters never sleep. A rank that
//! has died is passed over.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::fence;

use super::control::{Control, Ticket, TicketRecord, guard_holder};
use super::{LockKind, Window};
use crate::error::Result;
use crate::runtime::engine;

/// After this many spins, the guard's holder has probably lost its core.
const SPINS: u32 = 200;

/// The one event that a window's waiters name. Their tickets say which release they need.
const LOCK_RELEASED: u32 = 0;

/// The epoch lock of a target that shares our segment.
#[derive(Clone, Copy)]
pub(super) struct EpochLock<'a> {
    window: &'a Window,
    target: u32,
    pub control: &'a Control,
    /// By origin.
    records: &'a [TicketRecord],
}

impl EpochLock<'_> {
    /// Waits for the lock. It fails only if the target is lost.
    pub fn acquire(self, kind: LockKind) -> Result<()> {
        let me = self.window.0.comm.rank();
        let ticket = self.take_ticket(me, kind);
        if self.control.is_due(ticket) { Ok(()) } else { self.wait(me, ticket) }
    }

    #[cold]
    fn wait(self, me: u32, ticket: Ticket) -> Result<()> {
        let ready = |_| match self.admits(ticket) {
            true => Some(Ok(())),
            // It can no longer release the locks that it has taken for others.
            false => self.window.loss_of(self.target).map(Err),
        };
        let wait = || self.window.0.segment.waits().wait_until(LOCK_RELEASED, ready);
        let result = engine().awaiting(self.window.0.comm.context(), || self.holder(), wait);
        result.inspect_err(|_| self.records[me as usize].withdraw())
    }

    /// One of the ranks that hold it.
    fn holder(self) -> Option<u32> {
        let holds =
            |record: &TicketRecord| record.ticket().is_some_and(|it| self.control.is_due(it));
        self.records.iter().position(holds).map(|rank| rank as u32)
    }

    /// For this rank, or in the target's process for one that has asked by message.
    pub fn take_ticket(self, origin: u32, kind: LockKind) -> Ticket {
        let ticket = self.control.take_ticket(&self.records[origin as usize], kind);
        if !self.control.is_due(ticket) {
            fence(SeqCst);
            // A waiter that goes by the records may have seen ours before it had a ticket.
            if self.control.has_lost_rank.load(SeqCst) {
                self.wake_waiters();
            }
        }
        ticket
    }

    pub fn admits(self, ticket: Ticket) -> bool {
        self.control.is_due(ticket) || self.window.loss().is_some() && self.only_dead_block(ticket)
    }

    #[cold]
    fn only_dead_block(self, ticket: Ticket) -> bool {
        self.control.has_lost_rank.store(true, SeqCst);
        fence(SeqCst);
        let mut records = self.window.ranks().zip(self.records);
        records.all(|(rank, record)| !record.blocks(ticket) || self.window.loss_of(rank).is_some())
    }

    pub fn release(self, origin: u32, kind: LockKind) {
        if self.control.release(&self.records[origin as usize], kind) {
            self.wake_waiters();
        }
    }

    /// Wakes those whose turn it may be.
    #[inline(never)]
    fn wake_waiters(self) {
        let (control, segment) = (self.control, &self.window.0.segment);
        if control.remote_waiters.load(SeqCst) != 0 {
            segment.waits().ring(segment.owner(control) as u32);
        }
        let may_enter = |ticket| control.is_due(ticket) || control.has_lost_rank.load(SeqCst);
        segment.waits().wake(|member, _| {
            self.records[segment.rank_of(member) as usize].ticket().is_some_and(may_enter)
        });
    }
}

impl Window {
    /// `None` if the target does not share our segment.
    #[inline]
    pub(super) fn epoch_lock(&self, target: u32) -> Option<EpochLock<'_>> {
        let control = self.0.targets[target as usize].control()?;
        Some(EpochLock { window: self, target, control, records: self.0.segment.records(control) })
    }

    /// Runs `update`, which must not wait, while no other accumulate does. That costs one atomic
    /// instruction, as a bare fetch-and-add would, and lets long accumulates use vectors.
    #[inline(always)]
    pub(super) fn guarded<T>(&self, control: &Control, update: impl FnOnce() -> T) -> T {
        if control.take_guard(None, self.0.comm.rank()).is_err() {
            self.await_guard(control);
        }
        let result = update();
        control.guard.store(0, Release);
        result
    }

    /// As [`Self::guarded`], but it gives up after a short spin.
    pub(super) fn try_guarded<T>(
        &self,
        control: &Control,
        update: impl FnOnce() -> T,
    ) -> Option<T> {
        let result = self.spin_for_guard(control).then(update)?;
        control.guard.store(0, Release);
        Some(result)
    }

    #[cold]
    fn await_guard(&self, control: &Control) {
        while !self.spin_for_guard(control) {
            // Only a pass brings news of a death.
            engine().pass();
            std::thread::yield_now();
        }
    }

    /// Whether it has taken the guard, which it does from a holder that has died too.
    fn spin_for_guard(&self, control: &Control) -> bool {
        let holder = || guard_holder(control.guard.load(Relaxed));
        let take_from = |holder| control.take_guard(holder, self.0.comm.rank()).is_ok();
        for _ in 0..SPINS {
            if holder().is_none() && take_from(None) {
                return true;
            }
            std::hint::spin_loop();
        }
        holder().is_some_and(|rank| self.loss_of(rank).is_some() && take_from(Some(rank)))
    }
}
