//! Looks after the peers whose links are parked, where the launcher would not tell of their deaths.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use ferrule_base::ProcessId;

/// A rank that waits checks so many of them in each period.
const CHECKS: usize = 16;
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Rounds {
    /// Those that have not been checked in this round.
    left: VecDeque<ProcessId>,
    next: Option<Instant>,
}

impl Rounds {
    /// The peers to check now. `awaited` lists all that a new round should have.
    pub fn due(&mut self, awaited: impl FnOnce() -> Vec<ProcessId>) -> Vec<ProcessId> {
        let now = Instant::now();
        if self.next.is_some_and(|next| now < next) {
            return Vec::new();
        }
        self.next = Some(now + PERIOD);
        if self.left.is_empty() {
            self.left = awaited().into();
        }
        self.left.drain(..CHECKS.min(self.left.len())).collect()
    }
}
