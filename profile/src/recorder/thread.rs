//! One thread's tables, and a call that is being timed. Times are in ticks.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;

use super::callers::Callers;
use super::clock::Clock;
use super::tally::{CallTally, Number, PeerTable};
use super::waits::{Awaited, Moment, Peer, Waits};
use crate::record::{Calls, Traffic};

/// Each time that a function has taken this long, its caller is looked up and charged with it.
const SAMPLE_PERIOD: Duration = Duration::from_millis(1);
const REFRESH_PERIOD: Duration = Duration::from_millis(250);

/// A program that tests again within this time does nothing but wait.
const TEST_LOOP: Duration = Duration::from_micros(1);

/// Reading the clock would add a third to a short message's latency. So once this many calls of a
/// function in a row have been quick, only one in eight on short messages is timed from its start.
const TRUSTED_AFTER: u64 = 1000;
const QUICK: Duration = Duration::from_micros(10);

/// As the start of a call that is not timed, unless it comes to wait.
const UNTIMED: u64 = 0;

/// About how long the library spins between two moments, and the most that it does.
const SPIN_ROUND: Duration = Duration::from_micros(2);
const LONGEST_SPIN_ROUND: Duration = Duration::from_micros(200);

/// A thread that a signal has interrupted may never release its lock.
const PATIENCE: Duration = Duration::from_millis(200);

/// What the recorder needs of the library. The last two are called only by threads inside MPI.
#[derive(Clone, Copy)]
pub struct Library {
    pub functions: usize,
    pub name: fn(usize) -> &'static str,
    /// Adds what this thread, which is in the named function, may be waiting for.
    pub awaited: fn(&str, &mut Vec<Awaited>),
    /// Is called a few times a second, to read what only such a thread may.
    pub refresh: fn(),
}

/// What all threads share.
pub struct Common {
    library: Library,
    clock: Clock,
    start: u64,
    sample_period: u64,
    test_loop: u64,
    quick: u64,
}

impl Common {
    pub fn new(library: Library) -> Self {
        let clock = Clock::new();
        let (sample_period, test_loop) = (clock.ticks(SAMPLE_PERIOD), clock.ticks(TEST_LOOP));
        Self {
            library,
            clock,
            start: clock.now(),
            sample_period,
            test_loop,
            quick: clock.ticks(QUICK),
        }
    }

    pub fn name(&self, function: usize) -> &'static str {
        (self.library.name)(function)
    }

    pub fn elapsed(&self) -> f64 {
        self.clock.seconds(self.clock.now().saturating_sub(self.start))
    }
}

/// Only its own thread changes it.
pub struct Thread {
    common: &'static Common,
    /// One more than the function that the thread is in, or zero.
    current: Number,
    /// When that call began.
    since: Number,
    /// One if that call has been idle.
    has_waited: Number,
    /// When the last test that found nothing ended.
    last_test: Number,
    /// The time of such tests that is not charged to a peer yet.
    tested: Number,
    calls: Box<[CallTally]>,
    peers: PeerTable,
    waited_for_any: Number,
    slow: Mutex<Slow>,
}

/// What no quick call touches.
struct Slow {
    waits: Waits,
    callers: Callers,
    /// By function and return address.
    samples: HashMap<(usize, usize), u64>,
    next_refresh: u64,
}

/// The tables of all threads, in seconds.
#[derive(Default)]
pub struct Sums {
    pub calls: BTreeMap<usize, Calls>,
    pub peers: BTreeMap<u32, Traffic>,
    pub waited_for_any: f64,
    /// By function and return address.
    pub samples: BTreeMap<usize, BTreeMap<usize, f64>>,
}

impl Thread {
    pub fn new(common: &'static Common) -> Self {
        let clock = &common.clock;
        let waits = Waits::new(clock.ticks(SPIN_ROUND), clock.ticks(LONGEST_SPIN_ROUND));
        let (callers, samples, next_refresh) = Default::default();
        let (current, since, has_waited, last_test, tested, waited_for_any) = Default::default();
        Self {
            common,
            current,
            since,
            has_waited,
            last_test,
            tested,
            calls: (0..common.library.functions).map(|_| CallTally::default()).collect(),
            peers: PeerTable::default(),
            waited_for_any,
            slow: Mutex::new(Slow { waits, callers, samples, next_refresh }),
        }
    }

    #[inline(always)]
    pub fn enter(&'static self, function: usize, is_short: bool) -> Option<Call> {
        (self.current.get() == 0).then(|| {
            let tally = &self.calls[function];
            // The hash keeps the choice out of step with the program's loops.
            let is_skipped = is_short
                && tally.quick_calls.get() >= TRUSTED_AFTER
                && tally.count.get().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61 != 0;
            self.since.set(if is_skipped { UNTIMED } else { self.common.clock.now() });
            self.current.set(function as u64 + 1);
            Call { thread: self, function }
        })
    }

    pub fn current_call(&'static self) -> Option<Call> {
        Some(Call { thread: self, function: self.current.get().checked_sub(1)? as usize })
    }

    #[inline(always)]
    pub fn note_transfer(&self, rank: u32, sent: usize, fetched: usize) {
        let peer = self.peers.entry(rank);
        peer.messages.add(1);
        peer.sent.add(sent as u64);
        peer.fetched.add(fetched as u64);
    }

    pub fn add_to(&'static self, sums: &mut Sums) {
        let seconds = |ticks| self.common.clock.seconds(ticks);
        let slow = self.slow.try_lock_for(PATIENCE);
        for (function, tally) in self.calls.iter().enumerate() {
            if tally.count.get() > 0 {
                let calls = sums.calls.entry(function).or_default();
                calls.count += tally.count.get();
                calls.seconds += seconds(tally.time.get());
                calls.waiting += seconds(tally.waiting.get());
                calls.bytes = calls.bytes.saturating_add(tally.bytes.get());
                calls.largest = calls.largest.max(tally.largest.get());
            }
        }
        for (rank, peer) in self.peers.iter() {
            sums.peers.entry(rank).or_default().add(&Traffic {
                messages: peer.messages.get(),
                sent: peer.sent.get(),
                fetched: peer.fetched.get(),
                waited: seconds(peer.waited.get()),
                transferring: seconds(peer.transferring.get()),
            });
        }
        sums.waited_for_any += seconds(self.waited_for_any.get());
        for (&(function, address), &time) in slow.iter().flat_map(|slow| &slow.samples) {
            *sums.samples.entry(function).or_default().entry(address).or_default() += seconds(time);
        }

        let Some(Call { function, .. }) = self.current_call() else { return };
        let calls = sums.calls.entry(function).or_default();
        calls.count += 1;
        let since = Some(self.since.get()).filter(|&since| since != UNTIMED);
        calls.seconds +=
            since.map_or(0.0, |it| seconds(self.common.clock.now().saturating_sub(it)));
        let Some(slow) = slow else { return };
        slow.waits.share_open(|Awaited { peer, is_moving, .. }, time| {
            let time = if is_moving { return } else { seconds(time) };
            calls.waiting += time;
            match peer {
                Peer::Rank(rank) => sums.peers.entry(rank).or_default().waited += time,
                Peer::Any => sums.waited_for_any += time,
                Peer::Other => {}
            }
        });
    }
}

/// A call that this thread is in. It must end in [`Self::leave`] or one of its kin.
#[must_use]
pub struct Call {
    thread: &'static Thread,
    function: usize,
}

impl Call {
    #[inline(always)]
    fn tally(&self) -> &'static CallTally {
        &self.thread.calls[self.function]
    }

    #[inline]
    pub fn note_bytes(&self, bytes: usize) {
        let tally = self.tally();
        tally.bytes.add(bytes as u64);
        tally.largest.set(tally.largest.get().max(bytes as u64));
    }

    /// Counts one message to a peer, or one access to its window.
    #[inline]
    pub fn note_transfer(&self, rank: u32, sent: usize, fetched: usize) {
        self.thread.note_transfer(rank, sent, fetched);
    }

    #[inline(never)]
    pub fn leave(self) {
        let (now, since) = (self.thread.common.clock.now(), self.thread.since.get());
        self.end(now, now.saturating_sub(since));
    }

    /// Ends a call that may be on a short message.
    #[inline(always)]
    pub fn leave_message(self, is_short: bool) {
        let (thread, tally) = (self.thread, self.tally());
        if thread.since.get() == UNTIMED {
            return self.end(UNTIMED, tally.typical.get());
        }
        let now = thread.common.clock.now();
        let time = now.saturating_sub(thread.since.get());
        if thread.has_waited.get() == 0 && time >= thread.common.quick {
            tally.quick_calls.set(0);
        } else if thread.has_waited.get() == 0 && is_short {
            tally.quick_calls.add(1);
            tally.typical.set((15 * tally.typical.get() + time + 8) / 16);
        }
        self.end(now, time);
    }

    /// Ends a call that tests. One that has found nothing counts as waiting, and so does the time
    /// since the last such call if the program has done nothing else.
    #[inline(never)]
    pub fn leave_test(self, has_found: bool) {
        let thread = self.thread;
        if has_found || thread.has_waited.get() != 0 {
            return self.leave();
        }
        let (now, since, last) =
            (thread.common.clock.now(), thread.since.get(), thread.last_test.get());
        let is_loop = since.wrapping_sub(last) < thread.common.test_loop;
        let time = now.saturating_sub(if is_loop { last } else { since });
        thread.last_test.set(now);
        thread.tested.add(time);
        if thread.tested.get() >= thread.common.sample_period {
            self.charge_tests();
        }
        self.end(now, time);
    }

    #[inline(always)]
    fn end(self, now: u64, time: u64) {
        let (thread, tally) = (self.thread, self.tally());
        // First, so that a reader never counts the call twice.
        thread.current.set(0);
        tally.count.add(1);
        tally.time.add(time);
        if (thread.has_waited.get() != 0) | (tally.time.get() >= tally.next_sample.get()) {
            self.end_slowly(now);
        }
    }

    #[cold]
    #[inline(never)]
    fn end_slowly(self, now: u64) {
        let (thread, tally) = (self.thread, self.tally());
        let now = if now == UNTIMED { thread.common.clock.now() } else { now };
        let slow = &mut *thread.slow.lock();
        if thread.has_waited.get() != 0 {
            thread.has_waited.set(0);
            slow.waits.finish(now, |found| self.look(found), |it, time| self.charge(it, time));
        }
        // The rest of a period is left for the next sample, so that short calls get their share.
        if let Some(excess) = tally.time.get().checked_sub(tally.next_sample.get()) {
            let period = thread.common.sample_period;
            let time = (excess / period + 1) * period;
            tally.next_sample.add(time);
            if let Some(address) = slow.callers.find() {
                *slow.samples.entry((self.function, address)).or_default() += time;
            }
            self.refresh(slow, now);
        }
    }

    #[cold]
    #[inline(never)]
    fn charge_tests(&self) {
        let (time, waits) = (self.thread.tested.get(), &mut self.thread.slow.lock().waits);
        self.thread.tested.set(0);
        waits.charge_tests(time, |found| self.look(found), |it, time| self.charge(it, time));
    }

    pub(super) fn note_idle(&self, moment: Moment) {
        let (thread, slow) = (self.thread, &mut *self.thread.slow.lock());
        let now = thread.common.clock.now();
        thread.has_waited.set(1);
        if thread.since.get() == UNTIMED {
            thread.since.set(now - thread.common.clock.ticks(SPIN_ROUND));
        }
        let (look, charge) = (|found: &mut _| self.look(found), |it, time| self.charge(it, time));
        slow.waits.note((moment, now), thread.since.get(), look, charge);
        self.refresh(slow, now);
    }

    fn look(&self, found: &mut Vec<Awaited>) {
        let common = self.thread.common;
        (common.library.awaited)(common.name(self.function), found);
    }

    fn charge(&self, Awaited { peer, is_moving, .. }: Awaited, time: u64) {
        let thread = self.thread;
        if !is_moving {
            self.tally().waiting.add(time);
        }
        match peer {
            Peer::Rank(rank) if is_moving => thread.peers.entry(rank).transferring.add(time),
            Peer::Rank(rank) => thread.peers.entry(rank).waited.add(time),
            Peer::Any => thread.waited_for_any.add(time),
            Peer::Other => {}
        }
    }

    fn refresh(&self, slow: &mut Slow, now: u64) {
        let Common { library, clock, .. } = self.thread.common;
        if now >= slow.next_refresh {
            slow.next_refresh = now + clock.ticks(REFRESH_PERIOD);
            (library.refresh)();
        }
    }
}
