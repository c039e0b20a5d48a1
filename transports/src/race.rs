//! Picks the faster of two ways to do one thing, by timing both now and then.
//!
//! Which way wins depends on the processor, on how far apart two cores are, and on where the
//! program left its data. All but the first change while a job runs.

use std::time::Duration;

/// Each way's turns in a race. The first is not timed: it pays for what the other way left behind.
const TRIALS: u16 = 3;

/// Turns from one race to the next.
const PERIOD: u16 = 512;

/// Turns before the first race, so that a rare operation never runs one.
const WARM_UP: u16 = 24;

/// Timings are noisy, so the other way has to win clearly.
const HANDICAP: f32 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Usual,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Winner(Way),
    Untimed(Way),
    /// To be followed by [`Race::record`].
    Timed(Way),
}

impl Turn {
    pub fn way(self) -> Way {
        let (Self::Winner(way) | Self::Untimed(way) | Self::Timed(way)) = self;
        way
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Race {
    turn: u16,
    winner: Way,
    /// Each way's least time for a byte in this race.
    best: [f32; 2],
}

impl Default for Race {
    fn default() -> Self {
        Self { turn: PERIOD - WARM_UP, winner: Way::Usual, best: [f32::INFINITY; 2] }
    }
}

impl Race {
    /// A turn that cannot be timed. It brings the next race nearer, but is no part of one.
    pub fn pass_turn(&mut self) -> Way {
        if self.turn > 2 * TRIALS { self.next_turn().way() } else { self.winner }
    }

    #[inline]
    pub fn next_turn(&mut self) -> Turn {
        let turn = self.turn;
        self.turn = (turn + 1) % PERIOD;
        let way = match turn / TRIALS {
            0 => Way::Usual,
            1 => Way::Other,
            _ if turn == 2 * TRIALS => return Turn::Winner(self.decide()),
            _ => return Turn::Winner(self.winner),
        };
        if turn.is_multiple_of(TRIALS) { Turn::Untimed(way) } else { Turn::Timed(way) }
    }

    pub fn record(&mut self, way: Way, took: Duration, bytes: usize) {
        let best = &mut self.best[way as usize];
        *best = best.min(took.as_secs_f32() / bytes as f32);
    }

    fn decide(&mut self) -> Way {
        let [usual, other] = std::mem::replace(&mut self.best, [f32::INFINITY; 2]);
        self.winner = if other * HANDICAP < usual { Way::Other } else { Way::Usual };
        self.winner
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_way_gets_nearly_all_turns_and_a_change_is_followed() {
        let mut race = Race::default();
        for faster in [Way::Other, Way::Usual, Way::Other] {
            let mut play = || {
                let turn = race.next_turn();
                if let Turn::Timed(way) = turn {
                    race.record(way, Duration::from_micros(if way == faster { 1 } else { 2 }), 1);
                }
                turn.way()
            };
            (0..PERIOD + 2 * TRIALS).for_each(|_| _ = play());
            assert_eq!((0..PERIOD).filter(|_| play() != faster).count(), TRIALS.into());
        }
    }
}
