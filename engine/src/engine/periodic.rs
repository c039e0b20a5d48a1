//! Passes now and then while the program computes, for work that is rare and can wait a little: the
//! news of a failure, a datagram that was lost, a link that the peer wants parked.
//!
//! An operation in the background is served at once, but then every message that arrives wakes the
//! service thread, and is copied before its receive is posted.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule_base::abort_on_panic;

use super::Engine;
use crate::lock;
use crate::operation::Runs;

/// The period starts again from the shortest when there was work, and doubles while there is none.
const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);

/// The service thread returns to its handshakes after this many.
const MOST_PASSES: usize = 256;

impl Engine {
    /// After each period in which the program has made no pass, the service thread makes some.
    pub(super) fn serve_periodically(&'static self, work: fn() -> bool) {
        let mut period = LONGEST_PERIOD;
        self.service.periodically(Box::new(move |for_links| {
            let mut had_work = false;
            if !self.has_polled.swap(false, Relaxed) {
                abort_on_panic(|| lock::with_threads(|| had_work = self.serve(for_links, work)));
            }
            period = if had_work { SHORTEST_PERIOD } else { LONGEST_PERIOD.min(2 * period) };
            period
        }));
    }

    fn serve(&self, for_links: bool, work: fn() -> bool) -> bool {
        // A thread of the program's sleeps in the library, and is woken by whatever arrives.
        if self.worker.lock().sleepers.has_leader() {
            return false;
        }
        // A link that has been silent is otherwise looked at only in some passes.
        self.worker.lock().transports.poll_everything_next();
        let busy_passes =
            (0..MOST_PASSES).take_while(|_| self.pass_for(Runs::InBackground)).count();
        work() || for_links && busy_passes > 0
    }
}
