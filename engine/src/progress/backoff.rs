//! What a waiter does after a pass that found nothing: spin, yield, or sleep.
//!
//! How long a yield takes tells who else wants the core. Nobody: spin on. Other ranks, which soon
//! hand it back: yield at once from now on. Someone who keeps it: sleep, because the kernel runs
//! a thread that is woken much sooner than one that has yielded.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Passes between yields on a core of our own.
const SPINS: u32 = 1024;

/// A `pause` can take as long as a message, so the first passes go without.
const SPINS_WITHOUT_PAUSE: u32 = 256;

/// A yield that took longer let another thread run.
const BARE_YIELD: Duration = Duration::from_nanos(1500);

/// On an oversubscribed node, it takes this many bare yields in a row to show that the core is ours. One may only
/// mean that the kernel thinks that the others have had their share.
const CONVINCING_YIELDS: u32 = 8;

/// A yield that took longer let a thread run that is not waiting.
const BRIEF_YIELD: Duration = Duration::from_micros(700);

const UNTIL_SLEEP: Duration = Duration::from_millis(1);

/// A round of more ranks than this may outlast both limits although all of them wait, so the limits
/// grow with their number. Otherwise all would sleep, and the cost of waking them would keep it so.
const RANKS_IN_A_BRIEF_YIELD: u32 = 4;

const MOST_SKIPPED_YIELDS: u32 = 256;

/// A program that tests may be computing between its tests, so it always gets this many.
const TESTS_PER_YIELD: u32 = 32;

/// It counts as stalled after yielding this often.
const FRUITLESS_YIELDS: u32 = 128;

/// A moment in a stretch of waiting in which nothing moves. The end of the stretch is not told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    /// The first, after a few hundred passes.
    Begins,
    /// After as many more passes.
    Spins,
    /// Before or after a yield, or after a sleep.
    Pauses,
}

/// What past yields have shown. Threads share it without care, since it is only a guess.
pub struct Contention {
    /// The node has more ranks than cores.
    is_oversubscribed: bool,
    brief_yield: Duration,
    until_sleep: Duration,
    spins: AtomicU32,
    bare_yields: AtomicU32,
    yields_to_skip: AtomicU32,
    /// Doubles with each long yield in a row.
    penalty: AtomicU32,
    idle_tests: AtomicU32,
    fruitless_yields: AtomicU32,
    on_idle: Option<fn(Idle)>,
}

impl Contention {
    pub fn new(ranks_per_core: u32, on_idle: Option<fn(Idle)>) -> Self {
        let is_oversubscribed = ranks_per_core > 1;
        let stretch = (ranks_per_core / RANKS_IN_A_BRIEF_YIELD).max(1);
        Self {
            is_oversubscribed,
            brief_yield: BRIEF_YIELD * stretch,
            until_sleep: UNTIL_SLEEP * stretch,
            spins: if is_oversubscribed { 0 } else { SPINS }.into(),
            bare_yields: 0.into(),
            yields_to_skip: 0.into(),
            penalty: 1.into(),
            idle_tests: 0.into(),
            fruitless_yields: 0.into(),
            on_idle,
        }
    }

    pub fn is_oversubscribed(&self) -> bool {
        self.is_oversubscribed
    }

    pub fn note_idle(&self, moment: Idle) {
        self.on_idle.inspect(|on_idle| on_idle(moment));
    }

    #[inline]
    pub fn spins(&self) -> u32 {
        self.spins.load(Relaxed)
    }

    /// For a caller that tests, and so cannot sleep. Returns whether it has stalled.
    #[inline]
    pub fn note_test(&self, moved: bool) -> bool {
        let idle = if moved { 0 } else { self.idle_tests.load(Relaxed) + 1 };
        self.idle_tests.store(idle, Relaxed);
        idle > self.spins().max(TESTS_PER_YIELD) && self.yield_between_tests()
    }

    #[cold]
    fn yield_between_tests(&self) -> bool {
        // On an oversubscribed node it must not keep the core.
        if self.try_yield().is_none() && self.is_oversubscribed {
            std::thread::yield_now();
        }
        let yields = (self.fruitless_yields.load(Relaxed) + 1) % FRUITLESS_YIELDS;
        self.fruitless_yields.store(yields, Relaxed);
        self.idle_tests.store(0, Relaxed);
        yields == 0
    }

    /// Yields, unless that is unwise. Returns when it began.
    fn try_yield(&self) -> Option<Instant> {
        if let Some(rest) = self.yields_to_skip.load(Relaxed).checked_sub(1) {
            self.yields_to_skip.store(rest, Relaxed);
            return None;
        }
        let start = Instant::now();
        std::thread::yield_now();
        let (took, penalty) = (start.elapsed(), self.penalty.load(Relaxed));
        let hogged = took > self.brief_yield;
        let bare = if took <= BARE_YIELD { self.bare_yields.load(Relaxed) + 1 } else { 0 };
        self.bare_yields.store(bare.min(CONVINCING_YIELDS), Relaxed);
        let spins =
            if self.is_oversubscribed { bare >= CONVINCING_YIELDS } else { bare > 0 || hogged };
        self.spins.store(if spins { SPINS } else { 0 }, Relaxed);
        self.yields_to_skip.store(if hogged { penalty } else { 0 }, Relaxed);
        let penalty = if hogged { 2 * penalty } else { penalty - penalty / 8 };
        self.penalty.store(penalty.min(MOST_SKIPPED_YIELDS), Relaxed);
        Some(start)
    }
}

pub enum Next {
    Spin,
    Yielded,
    Sleep,
}

/// One stretch of waiting in which nothing moves.
#[derive(Default)]
pub struct Backoff {
    spins: u32,
    first_yield: Option<Instant>,
}

impl Backoff {
    #[inline(always)]
    pub fn pause(&mut self, contention: &Contention) -> Next {
        if self.spins >= contention.spins() {
            return self.stop_spinning(contention);
        }
        self.spins += 1;
        if self.spins > SPINS_WITHOUT_PAUSE {
            std::hint::spin_loop();
            if self.spins % SPINS_WITHOUT_PAUSE == 1 {
                self.note_spins(contention);
            }
        }
        Next::Spin
    }

    #[cold]
    #[inline(never)]
    fn note_spins(&self, contention: &Contention) {
        let is_first = self.first_yield.is_none() && self.spins == SPINS_WITHOUT_PAUSE + 1;
        contention.note_idle(if is_first { Idle::Begins } else { Idle::Spins });
    }

    /// When this stretch began, to within the time spent spinning.
    #[cold]
    pub fn since(&mut self) -> Instant {
        *self.first_yield.get_or_insert_with(Instant::now)
    }

    #[cold]
    fn stop_spinning(&mut self, contention: &Contention) -> Next {
        let is_first = self.first_yield.is_none() && self.spins <= SPINS_WITHOUT_PAUSE;
        contention.note_idle(if is_first { Idle::Begins } else { Idle::Pauses });
        self.spins = 0;
        let yielded = contention.try_yield();
        contention.note_idle(Idle::Pauses);
        match yielded {
            Some(now) if now - *self.first_yield.get_or_insert(now) < contention.until_sleep => {
                Next::Yielded
            }
            _ => Next::Sleep,
        }
    }
}
