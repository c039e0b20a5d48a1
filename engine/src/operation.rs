//! Asynchronous work of every kind, and the scheduler that polls it when it is ready.
//!
//! The [`Scheduler`] lives under the engine's lock, and operations run outside it: a pass takes
//! the ready ones out as a [`Batch`], runs that, and puts it back. An operation that is out cannot
//! be taken again, so it is never polled twice at once. Its wake-ups are kept until it is back.

use std::any::Any;
use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::Instant;

use ferrule_base::abort_on_panic;

use crate::error::Error;

#[cfg(test)]
mod tests;

/// Work that takes more than one message, and advances when it is polled.
///
/// Either the engine polls it, with no lock held, or a caller who waits for it or tests it does.
/// No method may wait. A panic in a poll by the engine ends the process.
pub trait Operation: Any + Send {
    /// How it ends. The engine itself polls only operations that end in `()`.
    type Output;

    /// Takes all the steps that it can, and returns the result once there is one. After that it
    /// is not polled until it is restarted.
    ///
    /// Before it returns `None`, it gives `waker` to whatever it waits for. There is no waker if
    /// the caller polls again after every pass. It may be polled when nothing has changed.
    fn poll(&mut self, waker: Option<Waker>) -> Option<Self::Output>;

    /// Asks it to give up because of `cause`. It is still polled to its end, which comes only
    /// once nothing can touch its buffers.
    fn abort(&mut self, cause: Error);

    /// The failure that suspends a receive from any source, if it waits for one.
    fn suspension(&self) -> Option<Error> {
        None
    }

    /// `MPI_Cancel`: asks it to end as if it had never started. False if its kind never can.
    fn cancel(&mut self) -> bool {
        false
    }

    /// Begins a round of a persistent operation. An error is the result of a round that could
    /// not begin.
    fn restart(&mut self) -> Result<(), Self::Output> {
        Ok(())
    }
}

/// Names an operation that the engine polls. Waking one that has ended is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waker(NonZeroU32);

impl Waker {
    /// The low bits are the slot, and the others its generation, which is never zero.
    const SLOT_BITS: u32 = 24;

    fn first(slot: usize) -> Self {
        assert!(slot < 1 << Self::SLOT_BITS, "too many operations are under way");
        Self(NonZeroU32::new(1 << Self::SLOT_BITS).expect("a bit is set") | slot as u32)
    }

    fn successor(self) -> Self {
        self.0.checked_add(1 << Self::SLOT_BITS).map_or_else(|| Self::first(self.slot()), Self)
    }

    fn slot(self) -> usize {
        self.0.get() as usize % (1 << Self::SLOT_BITS)
    }
}

/// Which threads may poll an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    /// The program's threads, inside calls that wait or test.
    InCalls,
    /// The service thread too, so the operation must never run the program's callbacks.
    InBackground,
}

struct Slot {
    /// Of the operation that has the slot, or else of the next one that will.
    waker: Waker,
    runs: Runs,
    /// `None` while the slot is free, or the operation is out in a batch.
    operation: Option<Box<dyn Operation<Output = ()>>>,
    /// It is in a ready queue, or will join one when it is back.
    is_woken: bool,
    /// It is in an each-pass queue, or will join one when it is back.
    wants_next_pass: bool,
    abort: Option<Error>,
}

/// The operations of one kind of [`Runs`] that a pass may poll.
#[derive(Default)]
struct Queues {
    ready: Vec<Waker>,
    each_pass: Vec<Waker>,
}

/// The operations that the engine polls, and which of them are ready.
#[derive(Default)]
pub struct Scheduler {
    /// Whether [`Self::take_ready`] has anything to do.
    has_ready: bool,
    slots: Vec<Slot>,
    /// The oldest is used first, so that a waker comes round again as late as possible.
    free: VecDeque<usize>,
    /// By [`Runs`].
    queues: [Queues; 2],
    /// At most one for each operation.
    deadlines: Vec<(Waker, Instant)>,
    in_background: usize,
    /// Batches that are out with an operation that waits for each pass.
    each_pass_batches: usize,
    /// A pass has gone by without such an operation, perhaps the one after its wake-up.
    has_missed_pass: bool,
    spare_batches: Vec<Vec<Entry>>,
}

impl Scheduler {
    /// Takes an operation, which is ready at once.
    pub fn spawn(&mut self, operation: Box<dyn Operation<Output = ()>>, runs: Runs) -> Waker {
        let reused = self.free.pop_front();
        let waker =
            reused.map_or_else(|| Waker::first(self.slots.len()), |at| self.slots[at].waker);
        let operation = Some(operation);
        let slot =
            Slot { waker, runs, operation, is_woken: false, wants_next_pass: false, abort: None };
        match reused {
            Some(index) => self.slots[index] = slot,
            None => self.slots.push(slot),
        }
        self.in_background += usize::from(runs == Runs::InBackground);
        self.wake(waker);
        waker
    }

    /// Has the operation polled in the next pass.
    pub fn wake(&mut self, waker: Waker) {
        let Some(slot) = find(&mut self.slots, waker) else { return };
        if !std::mem::replace(&mut slot.is_woken, true) && slot.operation.is_some() {
            self.queues[slot.runs as usize].ready.push(waker);
            self.has_ready = true;
        }
    }

    /// Wakes the operation at `time`, or at an earlier time that it has named and is still to come.
    pub fn wake_at(&mut self, waker: Waker, time: Instant) {
        if find(&mut self.slots, waker).is_none() {
            return;
        }
        match self.deadlines.iter_mut().find(|(other, _)| *other == waker) {
            Some((_, deadline)) => *deadline = time.min(*deadline),
            None => self.deadlines.push((waker, time)),
        }
        self.has_ready = true;
    }

    /// Has an operation that waits on shared memory polled in the next pass, where it may ask
    /// again. That is not movement, and keeps nobody from sleeping.
    pub fn wake_on_each_pass(&mut self, waker: Waker) {
        let Some(slot) = find(&mut self.slots, waker) else { return };
        if !std::mem::replace(&mut slot.wants_next_pass, true) && slot.operation.is_some() {
            self.queues[slot.runs as usize].each_pass.push(waker);
            self.has_ready = true;
        }
    }

    /// Has [`Operation::abort`] called before the next poll. The caller must know that the
    /// operation has not ended long ago, since wakers come round again.
    pub fn abort(&mut self, waker: Waker, cause: Error) {
        if let Some(slot) = find(&mut self.slots, waker) {
            slot.abort.get_or_insert(cause);
            self.wake(waker);
        }
    }

    /// Whether a pass has to call [`Self::take_ready`]. It holds while any operation waits for a
    /// deadline or for each pass, so it does not say that a thread must stay awake.
    #[inline(always)]
    pub fn has_ready(&self) -> bool {
        self.has_ready
    }

    /// When a sleeper must make a pass, at the latest.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadlines.iter().map(|&(_, time)| time).min()
    }

    /// Whether any operation runs [in the background](Runs::InBackground).
    pub fn has_background(&self) -> bool {
        self.in_background > 0
    }

    /// The operations to poll now. Several batches may be out at once.
    pub fn take_ready(&mut self, background_only: bool) -> Option<Batch> {
        self.wake_overdue();
        self.has_missed_pass |= self.each_pass_batches > 0;
        let mut entries = self.spare_batches.pop().unwrap_or_default();
        let first = if background_only { Runs::InBackground } else { Runs::InCalls };
        let (mut has_woken, mut has_each_pass) = (false, false);
        for Queues { ready, each_pass } in &mut self.queues[first as usize..] {
            has_woken |= !ready.is_empty();
            has_each_pass |= !each_pass.is_empty();
            for waker in ready.drain(..).chain(each_pass.drain(..)) {
                let slot = &mut self.slots[waker.slot()];
                (slot.is_woken, slot.wants_next_pass) = (false, false);
                // One that is in both queues has been taken already.
                if let operation @ Some(_) = slot.operation.take() {
                    entries.push(Entry { waker, operation, abort: slot.abort.take() });
                }
            }
        }
        self.each_pass_batches += usize::from(has_each_pass);
        self.update_has_ready();
        if entries.is_empty() {
            self.spare_batches.push(entries);
            return None;
        }
        Some(Batch { entries, has_woken, has_each_pass })
    }

    /// Takes back a batch that has run. Returns whether sleepers must make another pass, because
    /// one of its operations was wanted while it was out.
    pub fn put_back(&mut self, Batch { mut entries, has_each_pass, .. }: Batch) -> bool {
        let mut is_wanted = has_each_pass && self.has_missed_pass;
        self.each_pass_batches -= usize::from(has_each_pass);
        self.has_missed_pass &= self.each_pass_batches > 0;
        for Entry { waker, operation, .. } in entries.drain(..) {
            let slot = &mut self.slots[waker.slot()];
            if operation.is_none() {
                (slot.waker, slot.abort) = (waker.successor(), None);
                self.in_background -= usize::from(slot.runs == Runs::InBackground);
                self.deadlines.retain(|&(other, _)| other != waker);
                self.free.push_back(waker.slot());
                continue;
            }
            slot.operation = operation;
            let Queues { ready, each_pass } = &mut self.queues[slot.runs as usize];
            if slot.is_woken {
                ready.push(waker);
                is_wanted = true;
            }
            if slot.wants_next_pass {
                each_pass.push(waker);
            }
        }
        self.spare_batches.push(entries);
        self.update_has_ready();
        is_wanted
    }

    fn wake_overdue(&mut self) {
        if self.deadlines.is_empty() {
            return;
        }
        let now = Instant::now();
        while let Some(index) = self.deadlines.iter().position(|&(_, time)| time <= now) {
            let (waker, _) = self.deadlines.swap_remove(index);
            self.wake(waker);
        }
    }

    fn update_has_ready(&mut self) {
        self.has_ready = self.queues.iter().any(|it| it.ready.len() + it.each_pass.len() > 0)
            || !self.deadlines.is_empty()
            || self.each_pass_batches > 0;
    }
}

/// A stale waker that has come round again finds another operation, or a free slot.
fn find(slots: &mut [Slot], waker: Waker) -> Option<&mut Slot> {
    slots.get_mut(waker.slot()).filter(|slot| slot.waker == waker)
}

struct Entry {
    waker: Waker,
    /// `None` once it has ended.
    operation: Option<Box<dyn Operation<Output = ()>>>,
    abort: Option<Error>,
}

/// Operations that one thread has taken out to poll.
#[must_use = "it must be run, and put back"]
pub struct Batch {
    entries: Vec<Entry>,
    has_woken: bool,
    has_each_pass: bool,
}

impl Batch {
    /// Polls each operation, and drops those that end. No lock may be held. Returns whether
    /// anything moved: an operation had been woken, or has ended.
    pub fn run(&mut self) -> bool {
        let mut moved = self.has_woken;
        abort_on_panic(|| {
            for Entry { waker, operation, abort } in &mut self.entries {
                let ended = operation.take_if(|operation| {
                    if let Some(cause) = abort.take() {
                        operation.abort(cause);
                    }
                    operation.poll(Some(*waker)).is_some()
                });
                moved |= ended.is_some();
            }
        });
        moved
    }
}
