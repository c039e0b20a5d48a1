//! Passes, operations and waiting, on the program's threads and on the service thread.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use ferrule_base::abort_on_panic;
use ferrule_transports::Armed;
use parking_lot::Mutex;

use super::{Engine, Worker};
use crate::error::Error;
use crate::lock::{self, Guard};
use crate::operation::{Operation, Runs, Waker};
use crate::progress::{self, Backoff, Idle, Next};

/// A sleep is cut into naps, which double from the first to the longest. Between two, a stall is
/// reported, and the second look is taken.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(128);

/// A sleeper counts as stalled after this long.
const STALL: Duration = Duration::from_millis(20);

/// The service thread returns to its handshakes after this many passes.
const BACKGROUND_PASSES: u32 = 256;

/// The lock.
impl Engine {
    /// Runs `action` under the lock.
    #[inline(always)]
    pub(super) fn with<T>(&self, action: impl FnOnce(&mut Worker) -> T) -> T {
        let mut worker = self.worker.lock();
        let result = action(&mut worker);
        self.unlock(worker);
        result
    }

    /// As [`Self::with`], for a change that a sleeper may be waiting for.
    pub(super) fn update<T>(&self, action: impl FnOnce(&mut Worker) -> T) -> T {
        self.with(|worker| {
            let result = action(worker);
            worker.run_deferred();
            worker.sleepers.note(true);
            result
        })
    }

    #[inline(always)]
    pub(super) fn unlock(&self, worker: Guard<Worker>) {
        if worker.sleepers.any() | worker.links.has_lookups() {
            self.unlock_and_follow_up(worker);
        }
    }

    /// Tells the sleepers what has changed, and does what must not be done under the lock.
    #[cold]
    #[inline(never)]
    fn unlock_and_follow_up(&self, mut worker: Guard<Worker>) {
        if worker.sleepers.remove_service() {
            worker.transports.disarm();
            self.hand_back(&worker);
        }
        if worker.sleepers.any() && worker.sleepers.take_news() {
            self.wakeup.wake_all();
        }
        let lookups = worker.links.take_lookups();
        drop(worker);
        for (process, error) in lookups.into_iter().filter_map(|it| it.dial(&self.service).err()) {
            self.update(|Worker { protocols, .. }| {
                let endpoints = &mut protocols.endpoints;
                if let Some(id) = endpoints.find(process).filter(|&id| endpoints[id].is_dialing()) {
                    endpoints.add_to_backlog(id).start_failing(error);
                }
            });
        }
    }

    /// Makes waiters look at their conditions again. Any thread may call it, at any thread level.
    #[cold]
    pub fn wake_sleepers(&self) {
        self.wakeup.wake_all();
    }

    /// Tells waiting threads that something their conditions look at has changed.
    pub fn notify(&self) {
        self.update(|_| {});
    }
}

/// Operations.
impl Engine {
    /// Has an operation polled, when it is ready, inside calls that wait or test.
    pub fn spawn(&self, operation: impl Operation<Output = ()>) -> Waker {
        let operation = Box::new(operation);
        self.update(|worker| worker.scheduler.spawn(operation, Runs::InCalls))
    }

    /// As [`Self::spawn`], and the service thread polls it while the program computes.
    pub fn spawn_in_background(&'static self, operation: impl Operation<Output = ()>) -> Waker {
        self.background_started.call_once(|| {
            let stand_in = Box::new(|| abort_on_panic(|| self.stand_in()));
            self.service.watch(self.background.descriptor(), stand_in);
        });
        let operation = Box::new(operation);
        self.update(|worker| {
            let waker = worker.scheduler.spawn(operation, Runs::InBackground);
            self.hand_back(worker);
            waker
        })
    }

    pub fn wake(&self, waker: Waker) {
        self.update(|worker| worker.scheduler.wake(waker));
    }

    /// For a thread of the library's own, at any thread level.
    pub fn wake_from_any_thread(&self, waker: Waker) {
        lock::with_threads(|| self.wake(waker));
    }

    pub fn wake_at(&self, waker: Waker, time: Instant) {
        self.update(|worker| worker.scheduler.wake_at(waker, time));
    }

    /// For an operation that waits on shared memory: it is polled in the next pass, whenever that is.
    pub fn wake_on_each_pass(&self, waker: Waker) {
        self.worker.lock().scheduler.wake_on_each_pass(waker);
    }

    /// The operation is still polled to its end.
    pub fn abort(&self, waker: Waker, cause: Error) {
        self.update(|worker| worker.scheduler.abort(waker, cause));
    }

    /// One pass that never yields the core. Returns whether anything moved.
    #[inline(never)]
    pub fn pass(&self) -> bool {
        self.has_polled.store(true, Relaxed);
        self.pass_for(Runs::InCalls)
    }

    #[inline(always)]
    pub(super) fn pass_for(&self, thread: Runs) -> bool {
        let (moved, has_ready) = self.with(
            #[inline(always)]
            |worker| (worker.poll(), worker.scheduler.has_ready()),
        );
        moved | (has_ready && self.run_operations(thread))
    }

    #[inline(never)]
    fn run_operations(&self, thread: Runs) -> bool {
        let batch = self.worker.lock().scheduler.take_ready(thread == Runs::InBackground);
        let Some(mut batch) = batch else { return false };
        let moved = batch.run();
        self.with(|worker| {
            let had_background = worker.scheduler.has_background();
            let is_wanted = worker.scheduler.put_back(batch);
            worker.sleepers.note(moved | is_wanted);
            if had_background && !worker.scheduler.has_background() {
                self.hand_back(worker);
            }
        });
        moved
    }
}

/// Waiting.
impl Engine {
    /// One pass, for a caller that tests. One that keeps finding nothing yields the core.
    #[inline]
    pub fn progress(&self) {
        if self.contention.note_test(self.pass()) {
            self.on_stall(None);
        }
    }

    /// As [`Self::progress`], with up to `more` further passes while things keep arriving.
    pub fn progress_while_busy(&self, more: usize) {
        /// Passes that may find nothing between two messages of a stream.
        const PATIENCE: usize = 64;
        let moved = self.pass();
        if self.contention.note_test(moved) {
            self.on_stall(None);
        }
        let mut patience = if moved { PATIENCE } else { 0 };
        for _ in 0..more {
            if patience == 0 {
                break;
            }
            patience = if self.pass() { PATIENCE } else { patience - 1 };
        }
    }

    #[cold]
    fn on_stall(&self, idle: Option<Duration>) {
        self.with(Worker::look_for_losses);
        (self.options.on_stall)(idle);
    }

    /// Whether waiters spin, because nobody else seems to want the core.
    #[inline(always)]
    pub fn has_own_core(&self) -> bool {
        self.contention.spins() > 0
    }

    /// Whether the launcher has put more ranks on the node than it has cores.
    pub fn is_oversubscribed(&self) -> bool {
        self.contention.is_oversubscribed()
    }

    /// Makes progress until `ready` has a result. It is called with no lock held. Whatever it
    /// depends on must wake the sleepers, or else it must call [`Self::look_again_at`].
    #[inline(always)]
    pub fn wait_until<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        self.wait_until_announcing_sleep(ready, || {})
    }

    /// For a condition that depends on the clock.
    pub fn look_again_at(&self, time: Instant) {
        progress::look_again_at(time);
    }

    /// What a condition returns if it depends on something that cannot wake us.
    pub fn look_again_soon<T>(&self) -> Option<T> {
        self.look_again_at(Instant::now() + FIRST_NAP);
        None
    }

    /// As [`Self::wait_until`]. Before each sleep it calls `announce`, and then `ready` once more.
    #[inline(always)]
    pub fn wait_until_announcing_sleep<T>(
        &self,
        mut ready: impl FnMut() -> Option<T>,
        mut announce: impl FnMut(),
    ) -> T {
        let mut backoff = Backoff::default();
        let result = loop {
            if let Some(result) = ready() {
                break result;
            }
            self.presence.set(self.has_own_core());
            if self.pass() {
                backoff = Backoff::default();
                continue;
            }
            match backoff.pause(&self.contention) {
                Next::Spin => {}
                Next::Yielded => self.worker.lock().transports.poll_everything_next(),
                Next::Sleep => {
                    announce();
                    self.presence.set(false);
                    let mut result = None;
                    if self.sleep(backoff.since(), &mut || {
                        result = ready();
                        result.is_some()
                    }) {
                        backoff = Backoff::default();
                    }
                    if let Some(result) = result {
                        break result;
                    }
                }
            }
        };
        self.presence.set(false);
        result
    }

    /// Returns when woken, or `ready`, or with true when a pass has moved something.
    #[cold]
    fn sleep(&self, idle_since: Instant, ready: &mut dyn FnMut() -> bool) -> bool {
        let (leads, armed, epoch) = self.with(|worker| {
            worker.sleepers.remove_service();
            let leads = worker.sleepers.add();
            self.hand_back(worker);
            (leads, leads.then(|| worker.transports.arm()).flatten(), self.wakeup.epoch())
        });
        let block = |timeout| match &armed {
            Some(armed) => self.wakeup.wait_in_kernel(&armed.descriptors, timeout),
            None => leads || self.wakeup.wait_behind_leader(epoch, timeout),
        };
        let mut nap = FIRST_NAP;
        let moved = 'sleep: loop {
            let moved = self.pass();
            if moved || ready() {
                break moved;
            }
            let engine = armed.as_ref().map(|it| [it.deadline, self.worker.lock().deadline()]);
            let deadline = engine.into_iter().flatten().chain([progress::take_deadline()]);
            let deadline = deadline.flatten().min();
            loop {
                let left = deadline.map(|time| time.saturating_duration_since(Instant::now()));
                let is_woken = block(left.map_or(nap, |left| left.min(nap)));
                self.contention.note_idle(Idle::Pauses);
                if !is_woken && idle_since.elapsed() > STALL {
                    self.on_stall(Some(idle_since.elapsed()));
                }
                if is_woken || left.is_some_and(|left| left <= nap) {
                    break 'sleep false;
                }
                nap = LONGEST_NAP.min(2 * nap);
                if self.options.second_look {
                    break;
                }
            }
        };
        self.with(|worker| {
            worker.sleepers.remove(leads);
            if leads {
                worker.transports.disarm();
                self.wakeup.wake_followers();
                self.hand_back(worker);
            }
        });
        moved
    }

    /// As [`Self::wait_until`], for a condition that holds once `descriptor` is readable. Each look is
    /// a system call, so a rank that shares its core sleeps at once.
    pub fn wait_on<T>(&self, descriptor: BorrowedFd, mut ready: impl FnMut() -> Option<T>) -> T {
        self.wakeup.including(descriptor, || {
            self.notify();
            let mut result = None;
            if !self.has_own_core() {
                self.sleep(Instant::now(), &mut || {
                    result = ready();
                    result.is_some()
                });
            }
            result.unwrap_or_else(|| self.wait_until(ready))
        })
    }

    /// Runs `work`, which may block and must not use the engine, while this thread progresses. If no
    /// thread can be started, this one does the work, and messages wait.
    pub fn run_blocking<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (is_finished, work) = (AtomicBool::new(false), Mutex::new(Some(work)));
        let run = || {
            let work = work.lock().take().expect("only one thread runs it");
            let result = catch_unwind(AssertUnwindSafe(work));
            is_finished.store(true, SeqCst);
            self.wake_sleepers();
            result
        };
        let result = std::thread::scope(|scope| {
            let Ok(thread) = std::thread::Builder::new().spawn_scoped(scope, run) else {
                return run();
            };
            self.wait_until(|| is_finished.load(SeqCst).then_some(()));
            thread.join().flatten()
        });
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Progress while the program computes.
impl Engine {
    /// Leaves the passes to the program: the service thread watches it, or need not even do that.
    fn hand_back(&self, worker: &Worker) {
        match worker.scheduler.has_background() && !worker.sleepers.has_leader() {
            true => self.background.watch(),
            false => self.background.pause(),
        }
    }

    /// What the service thread does each time that it is woken for the program.
    fn stand_in(&self) {
        if self.background.is_due(self.has_polled.swap(false, Relaxed)) {
            lock::with_threads(|| self.make_passes_until_idle());
        }
    }

    fn make_passes_until_idle(&self) {
        // `Some` after an idle pass: if the next one is idle too, nothing can be missed.
        let mut armed: Option<Armed> = None;
        let mut is_idle = false;
        for _ in 0..BACKGROUND_PASSES {
            let mut worker = self.worker.lock();
            let was_armed = worker.sleepers.remove_service() || armed.is_some();
            let is_needed = worker.scheduler.has_background()
                && !worker.sleepers.any()
                && !self.has_polled.load(Relaxed);
            is_idle &= is_needed && !worker.sleepers.take_news();
            if let Some(Armed { descriptors, deadline }) = armed.take().filter(|_| is_idle) {
                let descriptors = descriptors.into_iter().chain([self.wakeup.event().as_raw_fd()]);
                worker.sleepers.add_service();
                return self
                    .background
                    .arm(descriptors, deadline.into_iter().chain(worker.deadline()).min());
            }
            if was_armed && !worker.sleepers.has_leader() {
                worker.transports.disarm();
            }
            if !is_needed {
                return self.hand_back(&worker);
            }
            if is_idle {
                // No thread sleeps, and one that does later looks at its condition first.
                self.wakeup.clear();
                armed = worker.transports.arm();
            }
            worker.sleepers.take_news();
            drop(worker);
            is_idle = !self.pass_for(Runs::InBackground);
        }
        self.background.resume_at_once();
    }
}
