//! Time-outs that do not run while the process is stopped.

use std::time::{Duration, Instant};

/// A length of time that passes only while its owner keeps looking at it. No clock of the kernel's
/// leaves out the time spent stopped, so a long gap between two looks counts as a short one.
#[derive(Clone, Copy, Debug)]
pub struct Countdown {
    left: Duration,
    looked: Instant,
}

impl Countdown {
    /// The longest that the owner should sleep between two looks.
    pub const STEP: Duration = Duration::from_millis(100);

    pub fn new(length: Duration) -> Self {
        Self { left: length, looked: Instant::now() }
    }

    pub fn is_over(&mut self) -> bool {
        self.is_over_at(Instant::now())
    }

    fn is_over_at(&mut self, now: Instant) -> bool {
        let gap = now - std::mem::replace(&mut self.looked, now);
        self.left = self.left.saturating_sub(gap.min(2 * Self::STEP));
        self.left.is_zero()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_spent_stopped_counts_as_two_steps() {
        let mut countdown = Countdown::new(10 * Countdown::STEP);
        let resumed = countdown.looked + Duration::from_secs(3600);
        let end = (0..).find(|&steps| countdown.is_over_at(resumed + steps * Countdown::STEP));
        assert_eq!(end, Some(8));
    }
}
