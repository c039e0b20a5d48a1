//! Passes now and then while the program computes, for work that is rare and can wait a little.
//!
//! An operation in the background is served at once, but then every message that arrives wakes the
//! service thread, and is copied before its receive is posted.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_base::abort_on_panic;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::Engine;
use crate::lock;
use crate::operation::Runs;

/// The period starts again from the shortest when there was work, and doubles while there is none.
const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);

/// The service thread returns to its handshakes after this many.
const MOST_PASSES: usize = 256;

impl Engine {
    /// After each period in which the program has made no pass, the service thread makes some and
    /// calls `work`. That says whether it had anything to do, and runs no code of the program's.
    pub fn serve_periodically(&'static self, work: fn() -> bool) -> io::Result<()> {
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC)?;
        let timer: &'static TimerFd = Box::leak(Box::new(timer));
        // It also forgets an expiry that is past.
        let set = |period: Duration| {
            timer.set(Expiration::OneShot(period.into()), TimerSetTimeFlags::empty())
        };
        let mut period = LONGEST_PERIOD;
        set(period)?;
        let tick = move || {
            let mut had_work = false;
            if !self.has_polled.swap(false, Relaxed) {
                abort_on_panic(|| lock::with_threads(|| had_work = self.serve(work)));
            }
            period = if had_work { SHORTEST_PERIOD } else { LONGEST_PERIOD.min(2 * period) };
            set(period).expect("the timer and the time are valid");
        };
        self.service.watch(timer.as_fd(), Box::new(tick));
        Ok(())
    }

    fn serve(&self, work: fn() -> bool) -> bool {
        // A thread of the program's sleeps in the library, and is woken by whatever arrives.
        if self.worker.lock().sleepers.has_leader() {
            return false;
        }
        // A link that has been silent is otherwise looked at only in some passes.
        self.worker.lock().transports.poll_everything_next();
        (0..MOST_PASSES).all(|_| self.pass_for(Runs::InBackground));
        work()
    }
}
