//! Passes, callbacks and waiting.
//!
//! Any number of threads may wait. Each spins for itself; of those that sleep, the first arms the
//! transports and waits in the kernel, and the others wait for it. Whoever changes something
//! while any of them sleeps wakes them all.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use ferrule_transports::shm::Presence;
use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::{Condvar, Mutex};

use crate::connect::signal;
use crate::core::Core;
use crate::operation::{Runs, Scheduler};
use crate::patience::{Company, Next, Patience};
use crate::wire::PerDescriptor;
use crate::{Engine, Error, Operation, StallHook, Waker};

/// A sleeper looks at its condition again after this many milliseconds, doubling each time,
/// because it may depend on something that cannot wake us, such as the clock.
const NAPS_MS: std::ops::RangeInclusive<u8> = 1..=128;

/// A sleeper counts as stalled after this long, and one who tests after giving way this often.
const STALL: Duration = Duration::from_millis(20);
const FRUITLESS_YIELDS: u32 = 128;

/// A program that tests may be computing between its tests, so even in a crowd it gets this many.
const TESTS_PER_YIELD: u32 = 32;

pub struct Waiters {
    company: Company,
    presence: Presence,
    /// Counts the times that sleepers were woken.
    wakings: Mutex<u64>,
    woken: Condvar,
    /// Descriptors that threads wait on, beside those of the transports.
    awaited: Mutex<Vec<RawFd>>,
    /// Wake-ups from threads that may not take the lock.
    foreign_wakes: Mutex<Vec<Waker>>,
    has_foreign_wakes: AtomicBool,
    idle_tests: AtomicU32,
    fruitless_yields: AtomicU32,
    on_stall: StallHook,
}

impl Waiters {
    pub fn new(ranks_per_core: u32, presence: Presence, on_stall: StallHook) -> Self {
        let (wakings, woken, has_foreign_wakes, idle_tests, fruitless_yields) = Default::default();
        Self {
            company: Company::new(ranks_per_core),
            presence,
            wakings,
            woken,
            awaited: Mutex::default(),
            foreign_wakes: Mutex::default(),
            has_foreign_wakes,
            idle_tests,
            fruitless_yields,
            on_stall,
        }
    }

    #[inline(always)]
    pub fn spins(&self) -> u32 {
        self.company.spins()
    }

    #[cold]
    fn give_way_after_tests(&self) {
        self.company.give_way_awake();
        let yields = (self.fruitless_yields.load(Relaxed) + 1) % FRUITLESS_YIELDS;
        self.fruitless_yields.store(yields, Relaxed);
        if yields == 0 {
            (self.on_stall)(None);
        }
    }
}

impl Engine {
    /// Runs `action` under the lock.
    #[inline(always)]
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Core) -> T) -> T {
        let mut core = self.core.lock();
        let result = action(&mut core);
        if core.sleepers != 0 && std::mem::take(&mut core.protocol.stirred) {
            self.wake_sleepers();
        }
        result
    }

    /// Makes waiters look at their conditions again. Any thread may call it, at any thread level.
    #[cold]
    pub fn wake_sleepers(&self) {
        signal(&self.mailbox.wake_engine);
        self.wake_followers();
    }

    fn wake_followers(&self) {
        *self.waiters.wakings.lock() += 1;
        self.waiters.woken.notify_all();
    }

    /// Tells waiting threads that something their conditions look at has changed.
    #[inline]
    pub fn notify(&self) {
        self.with(|core| core.protocol.stirred = true);
    }

    /// One pass that never gives way. Returns whether anything moved.
    #[inline(never)]
    pub fn pass(&self) -> bool {
        let (moved, has_ready) = self.with(
            #[inline(always)]
            |core| (core.poll(), core.protocol.scheduler.has_ready()),
        );
        let has_ready = has_ready | self.waiters.has_foreign_wakes.load(Relaxed);
        moved | (has_ready && self.run_operations())
    }

    #[inline(never)]
    fn run_operations(&self) -> bool {
        let Waiters { foreign_wakes, has_foreign_wakes, .. } = &self.waiters;
        if has_foreign_wakes.load(Relaxed) && has_foreign_wakes.swap(false, SeqCst) {
            let wakers = std::mem::take(&mut *foreign_wakes.lock());
            wakers.into_iter().for_each(|waker| self.wake(waker));
        }
        let Some(mut batch) = self.with(|core| core.protocol.scheduler.take_ready(false)) else {
            return false;
        };
        let moved = batch.run();
        self.with(|core| core.protocol.stirred |= moved | core.protocol.scheduler.put_back(batch));
        moved
    }

    /// One pass, for a caller that tests. One that keeps finding nothing gives way to others.
    #[inline]
    pub fn progress(&self) {
        let Waiters { company, idle_tests, .. } = &self.waiters;
        let mut idle = if self.pass() { 0 } else { idle_tests.load(Relaxed) + 1 };
        if idle > company.spins().max(TESTS_PER_YIELD) {
            self.waiters.give_way_after_tests();
            idle = 0;
        }
        idle_tests.store(idle, Relaxed);
    }

    /// Makes progress until `ready` has a result. It is called with no lock held.
    #[inline(always)]
    pub fn wait_until<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_until_announcing_sleep(ready, || {})
    }

    /// Whether waiters spin, because nobody else seems to want the core.
    #[inline(always)]
    pub fn has_own_core(&self) -> bool {
        self.waiters.company.spins() > 0
    }

    /// As [`Self::wait_until`]. Before each sleep it calls `announce`, and then `ready` once more.
    #[inline(always)]
    pub fn wait_until_announcing_sleep<T>(
        &self,
        mut ready: impl FnMut() -> Option<T>,
        mut announce: impl FnMut(),
    ) -> T {
        let Waiters { company, presence, .. } = &self.waiters;
        let mut patience = Patience::default();
        let result = loop {
            if let Some(result) = ready() {
                break result;
            }
            if self.pass() {
                patience = Patience::default();
                continue;
            }
            match patience.pause(company) {
                Next::Spin => presence.set(true),
                Next::Yielded => self.with(|core| core.wire.poll_sockets_always()),
                Next::Sleep => {
                    announce();
                    presence.set(false);
                    let mut result = None;
                    if self.sleep(patience.since(), &mut || {
                        result = ready();
                        result.is_some()
                    }) {
                        patience = Patience::default();
                    }
                    if let Some(result) = result {
                        break result;
                    }
                }
            }
        };
        presence.set(false);
        result
    }

    /// Returns when woken, or `ready`, or with true when a pass has moved something.
    #[cold]
    fn sleep(&self, idle_since: Instant, ready: &mut dyn FnMut() -> bool) -> bool {
        let (leads, descriptors, wakings) = self.with(|core| {
            core.protocol.stirred &= core.sleepers > 0;
            core.sleepers += 1;
            let leads = !std::mem::replace(&mut core.armed, true);
            (leads, leads.then(|| core.wire.arm()).flatten(), *self.waiters.wakings.lock())
        });
        let mut nap = *NAPS_MS.start();
        let moved = loop {
            let moved = self.pass();
            let woken = moved
                || ready()
                || match &descriptors {
                    Some(descriptors) => self.nap_in_kernel(descriptors, nap),
                    None => leads || self.nap_behind_leader(wakings, nap),
                };
            if woken {
                break moved;
            }
            if idle_since.elapsed() > STALL {
                (self.waiters.on_stall)(Some(idle_since.elapsed()));
            }
            nap = nap.saturating_mul(2).min(*NAPS_MS.end());
        };
        self.with(|core| {
            core.sleepers -= 1;
            if leads {
                core.armed = false;
                core.wire.disarm();
                self.wake_followers();
            }
        });
        moved
    }

    fn nap_in_kernel(&self, descriptors: &[RawFd], nap_ms: u8) -> bool {
        let awaited = self.waiters.awaited.lock().clone();
        // SAFETY: the transports keep theirs open for as long as the engine lives, and the callers
        // of `wait_on` keep theirs open for good.
        let borrow = |&raw| unsafe { BorrowedFd::borrow_raw(raw) };
        let all = descriptors
            .iter()
            .chain(&awaited)
            .map(borrow)
            .chain([self.mailbox.wake_engine.as_fd()]);
        let mut watched =
            PerDescriptor::from_iter(all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let woken = poll(&mut watched, nap_ms) != Ok(0);
        if watched.last().and_then(PollFd::any) == Some(true) {
            // It fails only if the count is zero already.
            let _ = self.mailbox.wake_engine.read();
        }
        woken
    }

    fn nap_behind_leader(&self, seen: u64, nap_ms: u8) -> bool {
        let mut wakings = self.waiters.wakings.lock();
        let nap = Duration::from_millis(nap_ms.into());
        !self.waiters.woken.wait_while_for(&mut wakings, |now| *now == seen, nap).timed_out()
    }

    /// As [`Self::wait_until`], for a condition that holds once `descriptor` is readable.
    pub fn wait_on<T>(
        &self,
        descriptor: BorrowedFd<'static>,
        ready: impl FnMut() -> Option<T>,
    ) -> T {
        let raw = descriptor.as_raw_fd();
        self.waiters.awaited.lock().push(raw);
        self.notify();
        let result = self.wait_until(ready);
        self.waiters.awaited.lock().retain(|&other| other != raw);
        result
    }

    /// Runs `work`, which may block and must not use the engine, while this thread progresses. If no
    /// thread can be started, this one does the work, and messages wait.
    pub fn run_blocking<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (finished, work) = (AtomicBool::new(false), Mutex::new(Some(work)));
        let run = || {
            let result = work.lock().take().expect("only one thread runs it")();
            finished.store(true, SeqCst);
            self.wake_sleepers();
            result
        };
        std::thread::scope(|scope| {
            let Ok(worker) = std::thread::Builder::new().spawn_scoped(scope, run) else {
                return run();
            };
            self.wait_until(|| (finished.load(SeqCst) || worker.is_finished()).then_some(()));
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Has `operation` polled inside calls that wait or test: at once, and then when it is woken.
    pub fn spawn(&self, operation: impl Operation<Output = ()>) -> Waker {
        let operation = Box::new(operation);
        self.schedule(|scheduler| scheduler.spawn(operation, Runs::InCalls))
    }

    /// As [`Self::spawn`], for one that the service thread may poll too.
    pub fn spawn_in_background(&'static self, operation: impl Operation<Output = ()>) -> Waker {
        let operation = Box::new(operation);
        self.schedule(|scheduler| scheduler.spawn(operation, Runs::InBackground))
    }

    pub fn wake(&self, waker: Waker) {
        self.schedule(|scheduler| scheduler.wake(waker));
    }

    /// As [`Self::wake`], for a thread of the library's own, at any thread level.
    pub fn wake_from_any_thread(&self, waker: Waker) {
        self.waiters.foreign_wakes.lock().push(waker);
        self.waiters.has_foreign_wakes.store(true, SeqCst);
        self.wake_sleepers();
    }

    pub fn wake_at(&self, waker: Waker, time: Instant) {
        self.schedule(|scheduler| scheduler.wake_at(waker, time));
    }

    /// Has an operation that waits on shared memory polled in the next pass.
    pub fn wake_on_each_pass(&self, waker: Waker) {
        self.with(|core| core.protocol.scheduler.wake_on_each_pass(waker));
    }

    /// Asks an operation that has not ended to give up.
    pub fn abort(&self, waker: Waker, cause: Error) {
        self.schedule(|scheduler| scheduler.abort(waker, cause));
    }

    fn schedule<T>(&self, action: impl FnOnce(&mut Scheduler) -> T) -> T {
        self.with(|core| {
            core.protocol.stirred = true;
            action(&mut core.protocol.scheduler)
        })
    }
}
