//! The clock of every time limit in `mpiexec`. It stands still while the process is stopped.
//!
//! Nothing tells a process that it was frozen, or for how long it was stopped. So a thread with a
//! deadline reads the clock at every tick, and a long gap between two readings counts as a short one.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// A reading of the clock.
pub type Time = Duration;

pub const TICK: Duration = Duration::from_millis(100);
const LONGEST_STEP: Duration = TICK.saturating_mul(2);

pub fn now() -> Time {
    static LAST: LazyLock<Mutex<(Instant, Time)>> =
        LazyLock::new(|| Mutex::new((Instant::now(), Time::ZERO)));
    let mut last = LAST.lock().expect("nothing panics under this lock");
    let real = Instant::now();
    *last = (real, last.1 + (real - last.0).min(LONGEST_STEP));
    last.1
}

/// How long a thread with that deadline may sleep before it reads the clock again.
pub fn sleep_before(deadline: Option<Time>) -> Duration {
    deadline.map_or(Duration::MAX, |deadline| deadline.saturating_sub(now()).min(TICK))
}

/// The time since the first call, stops included.
pub fn since_start() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}
